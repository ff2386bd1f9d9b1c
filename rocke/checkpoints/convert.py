"""Quantises a whole checkpoint, a few megabytes at a time."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rocke.checkpoints import native
from rocke.checkpoints.checkpoint import read_shards
from rocke.checkpoints.conventions import group_weights
from rocke.checkpoints.safetensors_file import DTYPE_OF, PlannedTensor, Writer
from rocke.checkpoints.stored import StoredTensor
from rocke.dtypes import DType
from rocke.errors import InputError, RockeError, did_you_mean
from rocke.files import atomic_writer
from rocke.formats.block import (
    BlockFormat,
    checked_format,
    compact_scale_shape,
    data_shape,
    element_of,
    needs_tensor_scale,
)
from rocke.formats.codec import Array
from rocke.formats.quantizer import (
    largest_magnitude,
    quantize,
    tensor_scale_for,
)

_PIECE_ELEMS = 1 << 19
_COPY_BYTES = 1 << 22


class QuantizationStats(NamedTuple):
    """The error of one quantised tensor. The figures leave out the `nan_count` NaN results."""

    name: str
    shape: tuple[int, ...]
    relative_rms: float
    largest: float
    nan_count: int


class Conversion:
    """A checked plan to quantise the matrices of a checkpoint and copy its other tensors."""

    def __init__(self, source: Path, format: object, rule: str, skip: Sequence[str] = ()) -> None:
        self._format = checked_format(format, rule)
        self._rule = rule
        shards = read_shards(source)
        self.tensors = shards.tensors
        self._metadata = shards.metadata
        scaled = [name for name, weight in group_weights(self.tensors).items() if weight.parts]
        if done := [*shards.entries, *scaled]:
            raise InputError(
                f"{source} is quantised already: {done[0]} has scales",
                fix="start from the original weights, since errors would add up",
            )
        for pattern in skip:
            if not any(fnmatchcase(name, pattern) for name in self.tensors):
                raise InputError(
                    f"no tensor of {source} matches {pattern!r}",
                    fix=f"a pattern covers the whole name; {did_you_mean(pattern, self.tensors)}",
                )
        self.entries = {
            name: self._entry(tensor)
            for name, tensor in self.tensors.items()
            if _is_float_matrix(tensor) and not any(fnmatchcase(name, p) for p in skip)
        }
        if not self.entries:
            raise InputError(
                f"{source} has nothing to quantise",
                fix="give a file with float tensors of 16 bits or more, and two or more axes",
            )
        self.total_bytes = sum(tensor.size_bytes for tensor in self.tensors.values())

    def _entry(self, tensor: StoredTensor) -> native.QuantizedEntry:
        names = [f"{tensor.name}_scale", f"{tensor.name}_scale_2"]
        scales = names.pop(0) if isinstance(self._format, BlockFormat) else None
        tensor_scale = names.pop(0) if needs_tensor_scale(self._format) else None
        for name in (scales, tensor_scale):
            if name in self.tensors:
                raise InputError(
                    f"the scales of {tensor.name} would replace the tensor {name}",
                    fix=f"skip {tensor.name}",
                )
        return native.QuantizedEntry(self._format, tensor.shape, scales, tensor_scale)

    def _planned_tensors(self) -> Iterator[PlannedTensor]:
        format = self._format
        element = element_of(format)
        for name, tensor in self.tensors.items():
            entry = self.entries.get(name)
            shape = tensor.shape
            axis = len(shape) - 1
            if entry is None:
                yield PlannedTensor(name, tensor.type, shape, tensor.size_bytes)
                continue
            yield PlannedTensor.for_codes(name, element, data_shape(shape, element, axis))
            if entry.scales and isinstance(format, BlockFormat):
                grid = compact_scale_shape(shape, format, axis)
                yield PlannedTensor.for_codes(entry.scales, format.scale, grid)
            if entry.tensor_scale:
                yield PlannedTensor.for_codes(entry.tensor_scale, DType.FP32, ())

    def write(
        self,
        destination: Path,
        advance: Callable[[int], None],
        report: Callable[[QuantizationStats], None],
    ) -> int:
        """Write the new checkpoint, atomically, and return its size in bytes.

        `advance` gets each count of source bytes that is done, and `report` each tensor's error.
        """
        sources = {tensor.file.path for tensor in self.tensors.values()}
        metadata = self._metadata | {native.METADATA_KEY: native.describe(self.entries, self._rule)}
        with atomic_writer(destination) as file:
            if destination.is_dir():
                raise InputError(f"{destination} is a folder", fix="name the file to write")
            if destination.exists() and any(map(destination.samefile, sources)):
                raise InputError(f"{destination} is the input", fix="write to another file")
            writer = Writer(file, self._planned_tensors(), metadata)
            for name, tensor in self.tensors.items():
                if name not in self.entries:
                    _copy(tensor, writer, advance)
                    continue
                try:
                    stats = self._quantize(tensor, writer, advance)
                except RockeError as error:
                    raise InputError(f"{name}: {error.fact}", fix=error.fix) from None
                report(stats)
            return file.seek(0, os.SEEK_END)

    def _quantize(
        self, tensor: StoredTensor, writer: Writer, advance: Callable[[int], None]
    ) -> QuantizationStats:
        entry = self.entries[tensor.name]
        format = self._format
        block_rows = format.block_rows if isinstance(format, BlockFormat) else 1
        tensor_scale = None
        if entry.tensor_scale:
            amax = max(map(largest_magnitude, _pieces(tensor, 1)))
            tensor_scale = tensor_scale_for(amax, format)
            writer.append(entry.tensor_scale, np.array(tensor_scale, np.float32))
        signal = noise = largest = 0.0
        nan_count = 0
        for piece in _pieces(tensor, block_rows):
            scaled = quantize(piece, format, rule=self._rule, tensor_scale=tensor_scale)
            writer.append(tensor.name, scaled.data)
            if entry.scales:
                writer.append(entry.scales, scaled.scales)
            with np.errstate(invalid="ignore", over="ignore"):
                exact = piece.astype(np.float64)
                difference = scaled.dequantize(np.float64) - exact
                lost = np.isnan(difference)
                exact[lost] = difference[lost] = 0
                signal += float(np.square(exact).sum())
                noise += float(np.square(difference).sum())
            largest = max(largest, float(np.abs(difference).max()))
            nan_count += int(np.count_nonzero(lost))
            advance(piece.nbytes)
        relative_rms = math.sqrt(noise / signal) if signal else 0.0
        return QuantizationStats(tensor.name, tensor.shape, relative_rms, largest, nan_count)


def _is_float_matrix(tensor: StoredTensor) -> bool:
    is_wide_float = tensor.type in ("F16", "BF16", "F32", "F64")
    return is_wide_float and len(tensor.shape) >= 2 and tensor.size_bytes > 0


def _pieces(tensor: StoredTensor, block_rows: int) -> Iterator[Array]:
    """Read a tensor in pieces of whole rows. No piece splits a block of `block_rows` rows."""
    dtype = DTYPE_OF[tensor.type].numpy
    count = tensor.shape[-1]
    all_rows = math.prod(tensor.shape[:-1])
    row_bytes = count * dtype.itemsize
    matrix_rows = tensor.shape[-2] if block_rows > 1 else all_rows
    step = block_rows * max(_PIECE_ELEMS // (count * block_rows), 1)
    for first in range(0, all_rows, matrix_rows):
        for row in range(0, matrix_rows, step):
            rows = min(step, matrix_rows - row)
            content = tensor.read_bytes((first + row) * row_bytes, rows * row_bytes)
            yield content.view(dtype).reshape(rows, count)


def _copy(tensor: StoredTensor, writer: Writer, advance: Callable[[int], None]) -> None:
    for start in range(0, tensor.size_bytes, _COPY_BYTES):
        content = tensor.read_bytes(start, min(_COPY_BYTES, tensor.size_bytes - start))
        writer.append(tensor.name, content)
        advance(content.size)
