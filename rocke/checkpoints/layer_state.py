"""What the `state_dict` of an `rk.nn.Linear` holds: its arrays, and a versioned header.

A state dict has only tensors, so the header is JSON in a tensor of bytes.
"""

import json
from typing import Any, NamedTuple

from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.stored import StoredTensor
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.block import BlockFormat, checked_format, tensor_format
from rocke.formats.scale_layouts import ScaleLayout, scale_layout_of
from rocke.formats.tensor import ScaledTensor
from rocke.validation import Table, check_version

VERSION = 1
MODULE = "quantized"
"""The child of a layer under which its keys lie."""
CODES, SCALES, ZERO_POINTS, HEADER = "codes", "scales", "zero_points", "header"
ARRAYS = CODES, SCALES, ZERO_POINTS
_MAX_HEADER_BYTES = 4096


class Header(NamedTuple):
    format: BlockFormat | DType
    shape: tuple[int, ...]
    scale_layout: ScaleLayout
    tensor_scale: float | None
    activations: str | None

    def encode(self) -> bytes:
        fields = self._asdict() | {"format": str(self.format)}
        return json.dumps({"version": VERSION, **fields}).encode()

    @staticmethod
    def decode(text: bytes) -> "Header":
        try:
            document = json.loads(text[:_MAX_HEADER_BYTES])
        except (ValueError, RecursionError):
            raise InputError("the header is not JSON", fix="save the state again") from None
        check_version(document, "version", VERSION, "a layer's state")
        # An unknown field might change what the bytes mean, so it is never ignored.
        table = Table(document, ("version", *Header._fields))
        table.require(*Header._fields)
        activations = table.optional("activations", str)
        return Header(
            tensor_format(table.get("format", str)),
            tuple(table.get("shape", list)),
            scale_layout_of(table.get("scale_layout", str)),
            table.optional("tensor_scale", float),
            None if activations is None else str(checked_format(activations, "floor")),
        )

    def weight(self, codes: Any, scales: Any, zero_points: Any) -> ScaledTensor:
        return ScaledTensor(
            codes,
            scales,
            self.format,
            shape=self.shape,
            tensor_scale=self.tensor_scale,
            scale_layout=self.scale_layout,
            zero_points=zero_points,
        )


class StoredLayer(NamedTuple):
    """The parts of one layer's weight in a safetensors file."""

    header: StoredTensor
    codes: StoredTensor | None
    scales: StoredTensor | None
    zero_points: StoredTensor | None

    def read_header(self) -> Header:
        return Header.decode(self.header.read_bytes().tobytes())

    def read(self) -> ScaledTensor:
        header = self.read_header()
        if self.codes is None:
            raise InputError(f"{self.header.name} has no {CODES} beside it", fix="save all keys")
        arrays = self.codes, self.scales, self.zero_points
        return header.weight(*(array and read_array(array) for array in arrays))


def find_layers(stored: dict[str, StoredTensor]) -> dict[str, StoredLayer]:
    """Each layer among a file's tensors, by the name that its weight has in `torch.nn.Linear`."""
    layers = {}
    for name, header in stored.items():
        *path, part = name.split(".")
        if part == HEADER and path[-1:] == [MODULE] and header.type == "U8":
            beside = name.removesuffix(HEADER)
            arrays = (stored.get(beside + array) for array in ARRAYS)
            layers[".".join([*path[:-1], "weight"])] = StoredLayer(header, *arrays)
    return layers
