"""load_checkpoint: the tensors of safetensors and GGUF files, each with its scales."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rocke.checkpoints import conventions, gguf_file, layer_state, native, safetensors_file
from rocke.checkpoints.stored import MAX_HEADER_BYTES, StoredTensor, corrupt, json_object, opened
from rocke.errors import InputError, RockeError, did_you_mean
from rocke.files import StrPath, checked_path, read_text
from rocke.formats.block import block_format
from rocke.formats.codec import Array
from rocke.formats.tensor import ScaledTensor

_TensorLoader = Callable[[], ScaledTensor | Array]


class _NoSuchTensorError(InputError, KeyError):
    """An unknown name. It is a KeyError too, so that a checkpoint behaves as a mapping."""


class Checkpoint(Mapping[str, ScaledTensor | Array]):
    """Tensors by name. Each look-up reads one tensor from disk."""

    def __init__(
        self,
        path: Path,
        readers: dict[str, _TensorLoader],
        layers: dict[str, layer_state.StoredLayer] | None = None,
    ) -> None:
        self._path = path
        self._readers = readers
        self._layers = layers or {}

    def __getitem__(self, name: str) -> ScaledTensor | Array:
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


def load_checkpoint(
    path: StrPath, *, format: object = None, convention: str | None = None
) -> Checkpoint:
    """Open a safetensors file, a folder or index of shards, or a GGUF file.

    A quantised weight comes as one ScaledTensor, any other tensor as a numpy array. Where a file
    leaves its reading open, the look-up fails and asks for `format` or `convention`.
    """
    place = checked_path(path).absolute()
    known_format = None if format is None else block_format(format)
    if convention is not None and str(convention) not in conventions.CONVENTIONS:
        raise InputError(
            f"unknown convention {convention!r}",
            fix=f"choose from {', '.join(conventions.CONVENTIONS)}; the others are recognised",
        )
    if _is_gguf(place):
        tensors = gguf_file.read_header(place)
        return Checkpoint(place, {n: partial(gguf_file.read_tensor, t) for n, t in tensors.items()})

    shards = read_shards(place)
    stored, entries = shards.tensors, shards.entries
    if convention == "raw":
        unpaired = conventions.read_unpaired
        return Checkpoint(place, {name: partial(unpaired, t) for name, t in stored.items()})
    readers: dict[str, _TensorLoader] = {n: partial(e.read, n, stored) for n, e in entries.items()}
    taken = {part for name, e in entries.items() for part in (name, e.scales, e.tensor_scale)}
    layers = layer_state.find_layers(stored)
    for name, layer in layers.items():
        if name in readers:
            raise corrupt(place, f"two of its tensors would be named {name!r}")
        readers[name] = layer.read
        taken |= {part.name for part in layer if part}
    others = {name: tensor for name, tensor in stored.items() if name not in taken}
    has_codes = any(tensor.type in conventions.CODE_TYPES for tensor in others.values())
    config = _quantization_config(place) if has_codes else {}
    hints = conventions.Hints(config, convention, known_format)
    for name, weight in conventions.group_weights(others).items():
        if name in readers:
            raise corrupt(place, f"both {weight} and a tensor of rocke's would be named {name!r}")
        readers[name] = partial(conventions.read_weight, weight, hints)
    return Checkpoint(place, dict(sorted(readers.items())), layers)


def _is_gguf(path: Path) -> bool:
    if path.suffix.lower() == ".gguf":
        return True
    if _is_folder(path):
        return False
    with opened(path) as file:
        return file.read(4) == gguf_file.MAGIC


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:
        return False  # Opening it will say why.


def _read_json(path: Path) -> dict[str, Any]:
    return json_object(read_text(path, MAX_HEADER_BYTES), path, "it")


def _quantization_config(path: Path) -> dict[str, Any]:
    """The quantization_config of the config.json beside a checkpoint; empty if it has none."""
    file = (path if _is_folder(path) else path.parent) / "config.json"
    config = _read_json(file).get("quantization_config") if file.is_file() else None
    return config if isinstance(config, dict) else {}


def _visible_files(folder: Path, pattern: str) -> list[Path]:
    """What matches, less hidden litter such as macOS's `._` files and editors' locks."""
    found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("._"))
    return [path for path in found if not path.name.startswith(".")] or found


def _shard_paths(path: Path) -> list[Path]:
    if _is_folder(path):
        indexes = _visible_files(path, "*.safetensors.index.json")
        found = indexes or _visible_files(path, "*.safetensors")
        if not found:
            raise InputError(f"{path} has no safetensors files", fix="name the checkpoint's file")
        if len(indexes) > 1:
            names = ", ".join(index.name for index in indexes)
            raise InputError(f"{path} has several checkpoints", fix=f"name one of {names}")
        return _shard_paths(indexes[0]) if indexes and indexes[0].is_file() else found
    if path.suffix != ".json":
        return [path]
    shard_of = _read_json(path).get("weight_map")
    if not isinstance(shard_of, dict):
        raise InputError(f"{path} has no weight_map", fix="name a *.safetensors.index.json file")
    for name in shard_of.values():
        if not isinstance(name, str) or not name.isprintable() or Path(name).name != name:
            raise corrupt(path, f"the shard {name!r} is not the name of a file in its folder")
    return [path.parent / name for name in sorted(set(shard_of.values()))]


class Shards(NamedTuple):
    """The headers of a safetensors checkpoint, merged."""

    tensors: dict[str, StoredTensor]
    metadata: dict[str, str]
    entries: dict[str, native.QuantizedEntry]


def read_shards(path: Path) -> Shards:
    merged = Shards(tensors={}, metadata={}, entries={})
    for shard in _shard_paths(path):
        tensors, metadata = safetensors_file.read_header(shard)
        if twice := min(tensors.keys() & merged.tensors.keys(), default=None):
            raise InputError(
                f"both {merged.tensors[twice].file.path} and {shard} hold {twice!r}",
                fix="name one file, or an index of the shards",
            )
        merged.tensors.update(tensors)
        merged.metadata.update(metadata)
        if native.METADATA_KEY in metadata:
            merged.entries.update(native.parse(metadata[native.METADATA_KEY], shard, tensors))
    return merged
