"""load_checkpoint: the tensors of safetensors and GGUF files, each with its scales."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from rocke.checkpoints import conventions, gguf_file, layer_state, terms
from rocke.checkpoints.description import Description
from rocke.checkpoints.reading import WeightReader
from rocke.checkpoints.shards import Shards, read_shards
from rocke.checkpoints.stored import StoredTensor, corrupt, is_folder, opened
from rocke.checkpoints.tools.choice import read_description
from rocke.checkpoints.weights import Weight, group_weights
from rocke.errors import InputError, RockeError, did_you_mean
from rocke.files import StrPath, checked_path
from rocke.formats.block import block_format
from rocke.formats.codec import Array
from rocke.formats.tensor import ScaledTensor

_AUXILIARY = re.compile(
    r"weight_shape|_weight_act_(quant|per_tensor)_\w+"
    r"|(\w+_)?(input|output|activation|q|k|v|kv|prob)_(global_)?(scale|zero_point)(_2)?"
)
"""A weight's shape, and the scales of activations and of the KV cache."""
_SCALES_OF_FLOATS = ("weight_scale", "weight_scale_2", "weight_global_scale", "weight_zero_point")

_TensorLoader = Callable[[], ScaledTensor | Array]


class _NoSuchTensorError(InputError, KeyError):
    """An unknown name. It is a KeyError too, so that a checkpoint behaves as a mapping."""


class Checkpoint(Mapping[str, ScaledTensor | Array]):
    """Tensors by name. Each look-up reads one tensor from disk.

    The parts of a weight, such as `qzeros`, are not listed, but their stored names still give them.
    """

    def __init__(
        self,
        path: Path,
        readers: dict[str, _TensorLoader],
        layers: dict[str, layer_state.StoredLayer] | None = None,
        parts: dict[str, StoredTensor] | None = None,
        is_described: bool = False,
    ) -> None:
        self._path = path
        self._readers = readers
        self._layers = layers or {}
        self._parts = parts or {}
        self._is_described = is_described

    def __getitem__(self, name: str) -> ScaledTensor | Array:
        if name not in self and isinstance(name, str) and name in self._parts:
            return conventions.read_unpaired(self._parts[name])
        if name not in self:
            advice = did_you_mean(str(name), self._readers)
            raise _NoSuchTensorError(f"{self._path} has no tensor {name!r}", fix=advice)
        try:
            return self._readers[name]()
        except RockeError as error:
            raise InputError(f"{self._path}: {name}: {error.fact}", fix=error.fix) from None

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        return f"<Checkpoint {self._path}, {len(self)} tensors>"


def stored_activations(checkpoint: Checkpoint, name: str) -> str | None:
    """The format to which the layer with this weight quantised its inputs, if it was saved."""
    layer = checkpoint._layers.get(name)
    return layer.read_header().activations if layer else None


def is_auxiliary(checkpoint: Checkpoint, name: str) -> bool:
    """Whether a model whose activations are not quantised can do without this tensor.

    This holds only once its layer's weight has been read, which may refuse because of it.
    """
    layer, _, attribute = name.rpartition(".")
    if _AUXILIARY.fullmatch(attribute):
        return True
    # A description may leave a weight in floats, beside the scales that it would have had.
    is_leftover = attribute in (*terms.INPUT_FACTORS, *_SCALES_OF_FLOATS)
    return is_leftover and checkpoint._is_described and f"{layer}.weight".lstrip(".") in checkpoint


def load_checkpoint(
    path: StrPath, *, format: object = None, convention: str | None = None
) -> Checkpoint:
    """Open a safetensors file, a folder or index of shards, or a GGUF file.

    A quantised weight comes as one ScaledTensor, any other tensor as a numpy array. The tool's own
    description says how it is stored. Where a file has none and leaves its reading open, the
    look-up fails and asks for `format` or `convention`.
    """
    place = checked_path(path).absolute()
    known_format = None if format is None else block_format(format)
    if convention is not None and str(convention) not in conventions.CONVENTIONS:
        raise InputError(
            f"unknown convention {convention!r}",
            fix=f"choose from {', '.join(conventions.CONVENTIONS)}; the others are recognised",
        )
    if _is_gguf(place):
        tensors = gguf_file.read_headers(place)
        return Checkpoint(place, {n: partial(gguf_file.read_tensor, t) for n, t in tensors.items()})

    shards = read_shards(place)
    stored, entries = shards.tensors, shards.entries
    if convention == "raw":
        unpaired = conventions.read_unpaired
        return Checkpoint(place, {name: partial(unpaired, t) for name, t in stored.items()})
    readers: dict[str, _TensorLoader] = {n: partial(e.read, n, stored) for n, e in entries.items()}
    taken = {part for name, entry in entries.items() for part in (name, *entry.parts)}
    layers = layer_state.find_layers(stored)
    for name, layer in layers.items():
        if name in readers:
            raise corrupt(place, f"two of its tensors would be named {name!r}")
        readers[name] = layer.read
        taken |= {part.name for part in layer if part}
    others = {name: tensor for name, tensor in stored.items() if name not in taken}
    description, weights = described_weights(shards, others, convention)
    reader = WeightReader(description, known_format, convention, shards.elsewhere)
    for weight in weights:
        if weight.name in readers:
            raise corrupt(place, f"both {weight} and another tensor would be named {weight.name!r}")
        readers[weight.name] = partial(reader.read, weight)
    return Checkpoint(place, dict(sorted(readers.items())), layers, others, bool(description))


def described_weights(
    shards: Shards, tensors: dict[str, StoredTensor], convention: str | None = None
) -> tuple[Description | None, list[Weight]]:
    """The checkpoint's description, and the weights that these of its tensors make."""
    try:
        description = read_description(shards, convention)
    except InputError:
        # A damaged config matters only if something needs describing.
        if any(weight.is_coded for weight in group_weights(tensors)):
            raise
        description = None
    named = description.named_weights(tensors) if description else []
    return description, group_weights(tensors, named)


def _is_gguf(path: Path) -> bool:
    if path.suffix.lower() == ".gguf":
        return True
    if is_folder(path):
        return False
    with opened(path) as file:
        return file.read(4) == gguf_file.MAGIC
