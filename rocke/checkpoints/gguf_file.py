"""Reads the plain tensors and the MXFP4 blocks of GGUF files.

The gguf package could do it, but it parses all the metadata, and takes seconds for a vocabulary.
"""

import math
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from rocke.checkpoints.safetensors_file import DTYPE_OF, read_array
from rocke.checkpoints.shards import missing_shard, numbered_series
from rocke.checkpoints.stored import (
    MAX_HEADER_BYTES,
    MAX_RANK,
    SourceFile,
    StoredTensor,
    checked_shape,
    corrupt,
    opened,
    truncated,
)
from rocke.errors import InputError
from rocke.formats.codec import Array, pack
from rocke.formats.tensor import ScaledTensor
from rocke.integers import align_up

MAGIC = b"GGUF"

# The plain types have the same names as in safetensors. The rest are here for messages.
_TYPE_NAMES = {0: "F32", 1: "F16", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 30: "BF16"}
_TYPE_NAMES |= {39: "MXFP4", 2: "Q4_0", 8: "Q8_0", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K"}
_BLOCK_ELEMS, _BLOCK_BYTES = 32, 17

_SPLIT_KEYS = ("split.no", "split.count", "split.tensors.count")

_UINT32, _STRING, _ARRAY = 4, 8, 9
_VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_MAX_NESTING = 8


class _TensorInfo(NamedTuple):
    """A tensor as the header lists it. The size is 0 for a type that rocke cannot read."""

    name: str
    type: str
    shape: tuple[int, ...]
    offset: int
    size_bytes: int


class _Header:
    """A cursor in the header. It checks each length against the file's size before reading."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.source = SourceFile.of(path, file)
        self.position = 0
        self._file = file

    def require(self, count: int) -> None:
        end = self.position + count
        if end > MAX_HEADER_BYTES:
            raise corrupt(self.source.path, f"its header would be over {MAX_HEADER_BYTES} bytes")
        if end > self.source.size:
            raise truncated(self.source.path, "a field of the header", end, self.source.size)

    def take(self, count: int) -> bytes:
        self.require(count)
        self.position += count
        return self._file.read(count)

    def integer(self, size_bytes: int) -> int:
        return int.from_bytes(self.take(size_bytes), "little")

    def string(self) -> str:
        return self.take(self.integer(8)).decode(errors="replace")

    def skip_values(self, type: int, count: int, depth: int = 0) -> None:
        if type in _VALUE_BYTES:
            self.take(count * _VALUE_BYTES[type])
        elif type not in (_STRING, _ARRAY):
            raise corrupt(self.source.path, f"its metadata has a value of unknown type {type}")
        elif depth > _MAX_NESTING:
            raise corrupt(self.source.path, f"its metadata nests over {_MAX_NESTING} arrays deep")
        else:
            self.require(8 * count)
            for _ in range(count):
                if type == _STRING:
                    self.take(self.integer(8))
                else:
                    self.skip_values(self.integer(4), self.integer(8), depth + 1)


def _check_version(path: Path, version: int) -> None:
    if version and version % 2**24 == 0:
        raise InputError(f"{path} is a big-endian GGUF file", fix="use the little-endian one")
    if version not in (2, 3):
        raise InputError(
            f"{path} is GGUF version {version}, and rocke reads versions 2 and 3",
            fix="upgrade rocke" if version > 3 else "convert the model again",
        )


def read_headers(path: Path) -> dict[str, StoredTensor]:
    """The tensors of a file, or of all the parts of a split one."""
    own, split = _read_header(path)
    count = split.get("split.count", 0)
    if count <= 1:
        return own
    series = numbered_series(path)
    if len(series) != count or path not in series:
        raise InputError(
            f"{path} is one of {count} parts, and its name does not lead to the others",
            fix=f"name them as they were written, such as model-00001-of-{count:05}.gguf",
        )
    tensors: dict[str, StoredTensor] = {}
    for number, part in enumerate(series):
        if not part.exists():
            raise missing_shard(part, f"{path.name} is one of {count}")
        held, stated = (own, split) if part == path else _read_header(part)
        if stated != split | {"split.no": number}:
            raise corrupt(part, f"it is not part {number + 1} of the model in {path.name}")
        if twice := min(held.keys() & tensors.keys(), default=None):
            raise corrupt(part, f"an earlier part has a tensor named {twice!r} too")
        tensors |= held
    if (total := split.get("split.tensors.count", len(tensors))) != len(tensors):
        raise corrupt(path, f"its parts hold {len(tensors)} tensors, and it states {total}")
    return tensors


def _read_header(path: Path) -> tuple[dict[str, StoredTensor], dict[str, int]]:
    """One file's tensors, and what it says of the parts of its model."""
    split = {}
    with opened(path) as file:
        header = _Header(path, file)
        if header.take(4) != MAGIC:
            raise corrupt(path, "it does not start with the letters GGUF")
        _check_version(path, header.integer(4))
        tensor_count = header.integer(8)
        key_count = header.integer(8)
        header.require(24 * tensor_count + 13 * key_count)
        alignment = 32
        for _ in range(key_count):
            key = header.string()
            type = header.integer(4)
            if key in _SPLIT_KEYS and type in _VALUE_BYTES:
                split[key] = header.integer(_VALUE_BYTES[type])
            elif key != "general.alignment":
                header.skip_values(type, 1)
            elif type != _UINT32 or (alignment := header.integer(4)).bit_count() != 1:
                raise corrupt(path, "general.alignment is not a 32-bit power of two")
        infos = [_read_tensor_info(header) for _ in range(tensor_count)]
    data_start = align_up(header.position, alignment)
    tensors: dict[str, StoredTensor] = {}
    end = 0
    for info in sorted(infos, key=lambda info: (info.offset, info.size_bytes)):
        name = info.name
        if name in tensors:
            raise corrupt(path, f"it has two tensors named {name!r}")
        if info.offset < end or info.offset % alignment:
            raise corrupt(path, f"tensor {name!r} is misaligned or overlaps the one before it")
        end = info.offset + info.size_bytes
        tensors[name] = StoredTensor(
            header.source, name, info.type, info.shape, data_start + info.offset, info.size_bytes
        )
        tensors[name].check_inside_file()
    return tensors, split


def _read_tensor_info(header: _Header) -> _TensorInfo:
    path = header.source.path
    name = header.string()
    rank = header.integer(4)
    if rank > MAX_RANK:
        raise corrupt(path, f"tensor {name!r} has {rank} axes")
    # GGUF lists the fastest axis first.
    shape = checked_shape([header.integer(8) for _ in range(rank)][::-1], path, name)
    number = header.integer(4)
    offset = header.integer(8)
    type = _TYPE_NAMES.get(number, f"type {number}")
    size = 0
    if type in DTYPE_OF:
        size = math.prod(shape) * DTYPE_OF[type].bits // 8
    elif type == "MXFP4":
        if not shape or shape[-1] % _BLOCK_ELEMS:
            raise corrupt(path, f"the rows of MXFP4 tensor {name!r} are not whole blocks")
        size = math.prod(shape) // _BLOCK_ELEMS * _BLOCK_BYTES
    return _TensorInfo(name, type, shape, offset, size)


def read_tensor(tensor: StoredTensor) -> ScaledTensor | Array:
    if tensor.type in DTYPE_OF:
        return read_array(tensor)
    if tensor.type != "MXFP4":
        raise InputError(
            f"rocke cannot read {tensor}",
            fix="of GGUF's quantised types it reads MXFP4; the gguf package decodes the others",
        )
    *outer, count = tensor.shape
    blocks = tensor.read_bytes().reshape(*outer, count // _BLOCK_ELEMS, _BLOCK_BYTES)
    # Byte j of a block holds elements j and j + 16.
    codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], axis=-1)
    return ScaledTensor(pack(codes.reshape(tensor.shape), 4), blocks[..., 0].copy(), "mxfp4")
