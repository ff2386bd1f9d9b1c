"""Reads and writes a tensor's block scales. A tile of them has a row for each row of data."""

from __future__ import annotations

from abc import ABC, abstractmethod

from rocke.errors import CompileError
from rocke.formats.block import block_extents
from rocke.ir.assumptions import Assumptions
from rocke.ir.builder import IRBuilder
from rocke.ir.known import Known
from rocke.ir.memory_ops import MemRefSize
from rocke.ir.nodes import Value
from rocke.ir.types import Shape, TensorType
from rocke.passes.scales import arrays
from rocke.passes.scales.arrays import Place


def repeat(ir: IRBuilder, tile: Value, shape: Shape) -> Value:
    """Each element repeated along each axis, to fill `shape`."""
    own = tile.tile.shape
    if own == shape:
        return tile
    narrow, wide = [], []
    for old, new in zip(own, shape, strict=True):
        narrow += [old] if old == new else [old, 1]
        wide += [old] if old == new else [old, new // old]
    spread = ir.op("broadcast", ir.op("reshape", tile, shape=tuple(narrow)), shape=tuple(wide))
    return ir.op("reshape", spread, shape=shape)


class BlockScales(ABC):
    """A place is that of the data, and a shape that of the scales."""

    def __init__(
        self, ir: IRBuilder, assumptions: Assumptions, type: TensorType, data: Value, scales: Value
    ) -> None:
        assert type.block and type.axis is not None
        self.ir = ir
        self.assumptions = assumptions
        self.type = type
        self.data = data
        self.scales = scales
        self.extents = block_extents(type.block, type.rank, type.axis)

    @abstractmethod
    def read(self, place: Place, shape: Shape) -> Value: ...

    @abstractmethod
    def write(
        self, place: Place, scales: Value, mask: Value | None, whole_row_blocks: bool
    ) -> None: ...

    def size(self, axis: int) -> Value:
        return self.ir.value(MemRefSize(self.data, axis))

    def _in_blocks(self, place: Place) -> Place:
        for axis, extent in enumerate(self.extents):
            if extent > 1:
                start = self.ir.with_number("floordiv", place.coordinates[axis], extent)
                place = place.moved(axis, start, place.known[axis].over(extent))
        return place

    def _padded(self, shape: Shape) -> Shape:
        return (1,) * (self.type.rank - len(shape)) + shape

    def on_row_blocks(self, place: Place, shape: Shape) -> bool:
        axis = self.type.row_axis
        rows = self.extents[axis] if self.type.rank > 1 else 1
        return rows == 1 or (
            place.known[axis].is_multiple_of(rows) and self._padded(shape)[axis] % rows == 0
        )

    def _indices(self, place: Place, shape: Shape) -> list[Value]:
        return [self.index(place, shape, axis) for axis in range(self.type.rank)]

    def index(self, place: Place, shape: Shape, axis: int) -> Value:
        """The row or the block column of every scale in a tile."""
        origin = list(place.coordinates)
        if axis == self.type.axis:
            origin[axis] = self.ir.op("floordiv", origin[axis], self.extents[axis])
        return arrays.positions(self.ir, origin, shape, axis)


class CompactScales(BlockScales):
    def read(self, place: Place, shape: Shape) -> Value:
        assert self.type.block
        ir, rows, axis = self.ir, self.type.block.block_rows, self.type.row_axis
        if rows == 1:
            return arrays.load(ir, self.assumptions, self.scales, self._in_blocks(place), shape)
        if place.indexed_axis == axis:  # An index past the last row may still be in its block.
            indices = place.coordinates[axis]
            indices = arrays.or_outside(ir, arrays.is_below(ir, indices, self.size(axis)), indices)
            blocks = self._in_blocks(place.moved(axis, indices, Known()))
            return arrays.load(ir, self.assumptions, self.scales, blocks, shape)
        height = self._padded(shape)[axis]
        inside_one = rows % height == 0 and place.known[axis].is_multiple_of(height)
        if inside_one or self.on_row_blocks(place, shape):
            stored = list(self._padded(shape))
            stored[axis] = max(height // rows, 1)
            blocks = self._in_blocks(place)
            return repeat(
                ir,
                arrays.load(
                    ir, self.assumptions, self.scales, blocks, tuple(stored[-len(shape) :])
                ),
                shape,
            )
        each = self._indices(place, shape)
        each[axis] = ir.with_number("floordiv", each[axis], rows)
        return ir.op("mem.gather", self.scales, *each)

    def write(
        self, place: Place, scales: Value, mask: Value | None, whole_row_blocks: bool
    ) -> None:
        assert self.type.block
        if (rows := self.type.block.block_rows) > 1:
            if not (whole_row_blocks and self.on_row_blocks(place, scales.tile.shape)):
                raise CompileError(
                    f"this store may cut through blocks of {rows} rows",
                    fix=f"store a freshly quantised tile, at a multiple of {rows} rows",
                )
            scales, mask = self._first_rows(scales, rows), mask and self._first_rows(mask, rows)
        arrays.store(self.ir, "store", self.scales, self._in_blocks(place), scales, mask)

    def _first_rows(self, tile: Value, rows: int) -> Value:
        ir, shape = self.ir, tile.tile.shape
        axis = self.type.row_axis - (self.type.rank - len(shape))
        before, count, after = shape[:axis], shape[axis] // rows, shape[axis + 1 :]
        tile = ir.op("reshape", tile, shape=(*before, count, rows, *after))
        tile = ir.op("slice", tile, axis=axis + 1, start=0, size=1)
        return ir.op("reshape", tile, shape=(*before, count, *after))
