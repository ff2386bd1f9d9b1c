"""Quantises a whole checkpoint, a few megabytes at a time."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from rocke.checkpoints import layer_state, native
from rocke.checkpoints.checkpoint import described_weights
from rocke.checkpoints.safetensors_file import DTYPE_OF, PlannedTensor, Writer
from rocke.checkpoints.shards import Shards, read_shards
from rocke.checkpoints.stored import StoredTensor
from rocke.checkpoints.weights import parts_of
from rocke.dtypes import DType
from rocke.errors import InputError, RockeError, did_you_mean
from rocke.files import atomic_writer
from rocke.formats.block import (
    BlockFormat,
    checked_format,
    compact_scale_shape,
    data_shape,
    element_of,
    has_zero_points,
    needs_tensor_scale,
    zero_point_dtype,
)
from rocke.formats.codec import Array
from rocke.formats.quantizer import (
    largest_magnitude,
    quantize,
    tensor_scale_for,
)
from rocke.formats.tensor import ScaledTensor

_ROW = re.compile(r"_row(?=(_zp)?$)", re.IGNORECASE)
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
    """A checked plan to quantise the matrices of a checkpoint and copy its other tensors.

    It writes rocke's own format. A subclass can choose, name and store the matrices otherwise.
    """

    def __init__(self, source: Path, format: str, rule: str, skip: Sequence[str] = ()) -> None:
        # "row" in place of a block's size stands for the length of each matrix's rows.
        self.is_per_row = _ROW.search(format) is not None
        self.format = checked_format(_ROW.sub("_1", format), rule)
        self._rule = rule
        self.shards = read_shards(source)
        self.tensors = self.shards.tensors
        if sign := _sign_of_quantization(self.shards):
            raise InputError(
                f"{source} is quantised already: {sign}",
                fix="start from the original weights, since errors would add up",
            )
        for pattern in skip:
            if not any(fnmatchcase(name, pattern) for name in self.tensors):
                raise InputError(
                    f"no tensor of {source} matches {pattern!r}",
                    fix=f"a pattern covers the whole name; {did_you_mean(pattern, self.tensors)}",
                )
        self.chosen = [
            name
            for name, tensor in self.tensors.items()
            if self._takes(tensor) and not any(fnmatchcase(name, pattern) for pattern in skip)
        ]
        if not self.chosen:
            raise InputError(f"{source} has nothing to quantise", fix=self._wanted())
        self._plans = {name: self._plan(self.tensors[name]) for name in self.chosen}
        for name, plan in self._plans.items():
            if clash := next((t for t in plan if t.name != name and t.name in self.tensors), None):
                raise InputError(
                    f"the scales of {name} would replace the tensor {clash.name}",
                    fix=f"skip {name}",
                )
        self.total_bytes = sum(tensor.size_bytes for tensor in self.tensors.values())

    def write(
        self,
        destination: Path,
        advance: Callable[[int], None],
        report: Callable[[QuantizationStats], None],
    ) -> int:
        """Write the new checkpoint, atomically, and return the size of its tensors' file in bytes.

        `advance` gets each count of source bytes that is done, and `report` each tensor's error.
        """
        planned = [
            part
            for name, tensor in self.tensors.items()
            for part in self._plans.get(name)
            or [PlannedTensor(name, tensor.type, tensor.shape, tensor.size_bytes)]
        ]
        with self._opened(destination) as file:
            writer = Writer(file, planned, self._metadata())
            for name, tensor in self.tensors.items():
                if name not in self._plans:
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
        format = self._format_of(tensor)
        tensor_scale = None
        if needs_tensor_scale(format):
            tensor_scale = tensor_scale_for(self._largest_magnitude(tensor), format)
        self._write_once(writer, tensor, tensor_scale)
        signal = noise = largest = 0.0
        nan_count = 0
        for piece in _pieces(tensor, self._rows_together()):
            scaled = quantize(piece, format, rule=self._rule, tensor_scale=tensor_scale)
            self._write_rows(writer, tensor, scaled)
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

    def _format_of(self, tensor: StoredTensor) -> BlockFormat | DType:
        if self.is_per_row and isinstance(self.format, BlockFormat):
            return replace(self.format, block_k=tensor.shape[-1])
        return self.format

    def _takes(self, tensor: StoredTensor) -> bool:
        return _is_float_matrix(tensor)

    def _wanted(self) -> str:
        return "give a file with float tensors of 16 bits or more, and two or more axes"

    def _rows_together(self) -> int:
        """No piece of a matrix may split so many rows."""
        return self.format.block_rows if isinstance(self.format, BlockFormat) else 1

    def _largest_magnitude(self, tensor: StoredTensor) -> float:
        return max(map(largest_magnitude, _pieces(tensor, 1)))

    def _entry(self, tensor: StoredTensor) -> native.QuantizedEntry:
        format = self._format_of(tensor)
        names = [f"{tensor.name}_scale", f"{tensor.name}_scale_2"]
        scales = names.pop(0) if isinstance(format, BlockFormat) else None
        tensor_scale = names.pop(0) if needs_tensor_scale(format) else None
        zero_points = f"{tensor.name}_zero_point" if has_zero_points(format) else None
        return native.QuantizedEntry(format, tensor.shape, scales, tensor_scale, zero_points)

    def _plan(self, tensor: StoredTensor) -> list[PlannedTensor]:
        format, shape, scales, tensor_scale, zero_points = self._entry(tensor)
        element, axis = element_of(format), len(shape) - 1
        plan = [PlannedTensor.for_codes(tensor.name, element, data_shape(shape, element, axis))]
        if scales and isinstance(format, BlockFormat):
            grid = compact_scale_shape(shape, format, axis)
            plan.append(PlannedTensor.for_codes(scales, format.scale, grid))
            if zero_points:
                plan.append(PlannedTensor.for_codes(zero_points, zero_point_dtype(format), grid))
        if tensor_scale:
            plan.append(PlannedTensor.for_codes(tensor_scale, DType.FP32, ()))
        return plan

    def _metadata(self) -> dict[str, str]:
        entries = {name: self._entry(self.tensors[name]) for name in self.chosen}
        return self.shards.metadata | {native.METADATA_KEY: native.describe(entries, self._rule)}

    def _opened(self, destination: Path) -> AbstractContextManager[BinaryIO]:
        return _new_file(destination, {tensor.file.path for tensor in self.tensors.values()})

    def _write_once(self, writer: Writer, tensor: StoredTensor, tensor_scale: float | None) -> None:
        if name := self._entry(tensor).tensor_scale:
            writer.append(name, np.array(tensor_scale, np.float32))

    def _write_rows(self, writer: Writer, tensor: StoredTensor, rows: ScaledTensor) -> None:
        entry = self._entry(tensor)
        writer.append(tensor.name, rows.data)
        if entry.scales:
            writer.append(entry.scales, rows.scales)
        if entry.zero_points:
            writer.append(entry.zero_points, rows.zero_points)


@contextmanager
def _new_file(destination: Path, sources: set[Path]) -> Iterator[BinaryIO]:
    with atomic_writer(destination) as file:
        if destination.is_dir():
            raise InputError(
                f"{destination} is a folder",
                fix="name the file to write; a folder is written only from a model's folder with"
                " a config.json, in the convention compressed-tensors",
            )
        if destination.exists() and any(map(destination.samefile, sources)):
            raise InputError(f"{destination} is the input", fix="write to another file")
        yield file


def _sign_of_quantization(shards: Shards) -> str | None:
    """A config alone is no sign, since dequantised models often keep theirs."""
    if own := [*shards.entries, *layer_state.find_layers(shards.tensors)]:
        return f"{own[0]} has scales"
    description, weights = described_weights(shards, shards.tensors)
    for weight in weights:
        if weight.parts or (weight.is_coded and len(weight.data.shape) > 1):
            return f"{weight} holds codes"
        if description and weight.name.endswith("weight") and parts_of(weight.name, shards.tensors):
            return f"{description.source} says so, and {weight.name} has scales"
    # One shard may hold only the scales of codes that are in another.
    for name in shards.elsewhere:
        if name.endswith(("weight_packed", "qweight", "qdata")) or parts_of(name, shards.tensors):
            return f"{name}, in {shards.elsewhere[name]}, has scales"
    return None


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
