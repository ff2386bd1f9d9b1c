"""Safetensors headers, and a writer that streams.

The safetensors package gives numpy no 8-bit or 4-bit floats, and writes only from memory.
"""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from rocke.checkpoints.stored import (
    MAX_HEADER_BYTES,
    SourceFile,
    StoredTensor,
    checked_shape,
    corrupt,
    is_count,
    json_object,
    opened,
    truncated,
)
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.codec import Array
from rocke.integers import align_up

DTYPE_OF = {
    "BOOL": DType.BOOL,
    "F4": DType.FP4,
    "F8_E4M3": DType.FP8,
    "F8_E5M2": DType.BF8,
    "F8_E4M3FNUZ": DType.FP8_FNUZ,
    "F8_E5M2FNUZ": DType.BF8_FNUZ,
    "F8_E8M0": DType.E8M0,
    "BF16": DType.BF16,
    **{f"F{bits}": DType(f"fp{bits}") for bits in (16, 32, 64)},
    **{f"{sign}{n}": DType(f"{sign.lower()}{n}") for sign in "IU" for n in (8, 16, 32, 64)},
}
_BITS = {name: dtype.bits for name, dtype in DTYPE_OF.items()}
_BITS |= {"F6_E2M3": 6, "F6_E3M2": 6, "C64": 64}

_OTHER_FILES = {
    b"version ": ("a Git LFS pointer", "fetch the real file with git lfs pull"),
    b"PK\x03\x04": ("a zip archive, such as torch.save writes", "convert it to safetensors"),
    b"\x93NUMPY": ("a .npy file", "read it with numpy.load"),
    b"GGUF": ("a GGUF file", "give a safetensors file"),
    b"<!DOCTYP": ("a web page", "download the file itself"),
}


def _read_header_bytes(path: Path) -> tuple[SourceFile, bytes]:
    with opened(path) as file:
        source = SourceFile.of(path, file)
        start = file.read(8)
        if len(start) < 8:
            raise truncated(path, "the header's length", 8, source.size)
        length = int.from_bytes(start, "little")
        if length > MAX_HEADER_BYTES:
            for magic, (kind, fix) in _OTHER_FILES.items():
                if start.startswith(magic):
                    raise InputError(f"{path} is {kind}, not a safetensors file", fix=fix)
            raise InputError(
                f"{path} is not a safetensors file: its header would be {length} bytes long",
                fix="check the path; pickled checkpoints are never loaded, as they can run code",
            )
        if 8 + length > source.size:
            raise truncated(path, "the header", 8 + length, source.size)
        return source, file.read(length)


def read_header(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The tensors by name, and the file's metadata."""
    source, text = _read_header_bytes(path)
    header = json_object(text, path, "the header")
    metadata = header.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise corrupt(path, "its metadata is not a table of strings")
    end = 8 + len(text)
    tensors = {name: _entry(source, name, fields, end) for name, fields in header.items()}
    for tensor in sorted(tensors.values(), key=lambda t: (t.offset, t.size_bytes)):
        if tensor.offset != end:
            fault = "overlaps the one before it" if tensor.offset < end else "follows a gap"
            raise corrupt(path, f"tensor {tensor.name!r} {fault}")
        tensor.check_inside_file()
        end += tensor.size_bytes
    if end != source.size:
        raise corrupt(path, f"{source.size - end} bytes follow its last tensor")
    return tensors, metadata


def _entry(source: SourceFile, name: str, fields: object, data_start: int) -> StoredTensor:
    path = source.path
    match fields:
        case {"dtype": str(type), "shape": sizes, "data_offsets": [begin, end]} if (
            is_count(begin) and is_count(end) and begin <= end
        ):
            shape = checked_shape(sizes, path, name)
        case _:
            raise corrupt(path, f"tensor {name!r} lacks a valid dtype, shape or data_offsets")
    tensor = StoredTensor(source, name, type, shape, data_start + begin, end - begin)
    if type in _BITS and math.prod(shape) * _BITS[type] != 8 * tensor.size_bytes:
        raise corrupt(path, f"tensor {tensor} does not take the {end - begin} bytes it is given")
    return tensor


def read_array(tensor: StoredTensor) -> Array:
    """The tensor in its own dtype; FP4 as the bytes that hold it."""
    dtype = DTYPE_OF.get(tensor.type)
    shape = tensor.shape
    if dtype is None or (dtype is DType.FP4 and (not shape or shape[-1] % 2)):
        raise InputError(
            f"rocke cannot read {tensor}",
            fix=f"the types it reads are {', '.join(DTYPE_OF)}, with rows of whole bytes",
        )
    if dtype is DType.FP4:
        return tensor.read_bytes().reshape(*shape[:-1], shape[-1] // 2)
    return tensor.read_bytes().view(dtype.numpy).reshape(shape)


class PlannedTensor(NamedTuple):
    """A tensor that is yet to be written."""

    name: str
    type: str
    shape: tuple[int, ...]
    size_bytes: int

    @classmethod
    def for_codes(cls, name: str, dtype: DType, shape: tuple[int, ...]) -> "PlannedTensor":
        """Plan an array of codes. It is U8 if they are packed, or safetensors lacks their type."""
        type = next((key for key, d in DTYPE_OF.items() if d is dtype and d.bits >= 8), "U8")
        return cls(name, type, shape, math.prod(shape) * _BITS[type] // 8)


class Writer:
    """Writes the header at once, and then takes each tensor piece by piece."""

    def __init__(
        self, file: BinaryIO, tensors: Iterable[PlannedTensor], metadata: dict[str, str]
    ) -> None:
        header: dict[str, object] = {"__metadata__": metadata}
        starts = {}
        end = 0
        # The format allows no gaps, so only widest-first keeps every tensor aligned.
        for tensor in sorted(tensors, key=lambda tensor: -_BITS.get(tensor.type, 8)):
            starts[tensor.name] = end
            end += tensor.size_bytes
            span = [starts[tensor.name], end]
            header[tensor.name] = {
                "dtype": tensor.type,
                "shape": tensor.shape,
                "data_offsets": span,
            }
        text = json.dumps(header, separators=(",", ":")).encode()
        text = text.ljust(align_up(len(text), 8))
        file.write(len(text).to_bytes(8, "little") + text)
        self._file = file
        self._positions = {name: 8 + len(text) + start for name, start in starts.items()}

    def append(self, name: str, piece: Array) -> None:
        self._file.seek(self._positions[name])
        self._positions[name] += self._file.write(np.ascontiguousarray(piece).tobytes())
