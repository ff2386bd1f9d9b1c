"""Reads and writes the scales of a tensor that has them in a swizzled layout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from math import gcd, prod

from rocke.dtypes import DType
from rocke.formats.scale_layouts import Digit, digits, logical_order, suits_swizzle, swizzle_tile
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.known import Known
from rocke.ir.memory_ops import Remaining
from rocke.ir.nodes import Value
from rocke.ir.types import Shape, TileType
from rocke.passes.scales import arrays
from rocke.passes.scales.arrays import Place
from rocke.passes.scales.block_scales import BlockScales
from rocke.passes.scales.windows import ceil_div

_I32_LIMIT = 1 << 31


def _part(ir: IRBuilder, tile: Value, axis: int, start: Value, known: Known, size: int) -> Value:
    """The `size` elements from `start`, modulo the tile's length. Each bit chooses a half."""
    while (length := tile.tile.shape[axis]) > size:
        half = length // 2
        low = ir.op("slice", tile, axis=axis, start=0, size=half)
        if known.is_multiple_of(length):
            tile = low
            continue
        high = ir.op("slice", tile, axis=axis, start=half, size=half)
        is_high = ir.op("ne", ir.op("and", start, half), 0)
        tile = ir.op("where", ir.expand(is_high, low.tile.shape), high, low)
    return tile


class SwizzledScales(BlockScales):
    def write(
        self, place: Place, scales: Value, mask: Value | None, whole_row_blocks: bool
    ) -> None:
        indices = self._swizzled_indices(self._indices(place, scales.tile.shape), scales.tile.shape)
        if mask:
            indices[-2] = arrays.or_outside(self.ir, mask, indices[-2])
        self.ir.effect("mem.scatter", self.scales, scales, *indices)

    def _inside(self, indices: Sequence[Value]) -> Value:
        """Whether scales belong to the tensor, rather than to a swizzled buffer's padding."""
        assert self.type.axis is not None
        ir, shape = self.ir, indices[0].tile.shape
        inside = ir.expand(constant(True, DType.BOOL), shape)
        for axis in (self.type.row_axis, self.type.axis):
            count = ir.expand(ceil_div(ir, self.size(axis), self.extents[axis]), shape)
            index, count = (ir.op("bitcast", v, dtype=DType.U32) for v in (indices[axis], count))
            inside = ir.op("and", inside, ir.op("lt", index, count))
        return inside

    def _digits(self) -> tuple[Digit, ...]:
        assert self.type.block
        return digits(self.type.scale_layout, self.type.block.block_k)

    def _axis_of(self, digit: Digit) -> int:
        assert self.type.axis is not None
        return self.type.row_axis if digit.axis == "row" else self.type.axis

    def _swizzled_indices(self, indices: list[Value], shape: Shape) -> list[Value]:
        """Where each scale lies in the buffer's matrix of bytes; outside it for padding."""
        assert self.type.axis is not None
        ir, (first, *others) = self.ir, self._digits()

        def term(digit: Digit, weight: int) -> Value:
            index = ir.with_number("floordiv", indices[self._axis_of(digit)], digit.step)
            if digit.count:
                index = ir.with_number("mod", index, digit.count)
            return ir.with_number("mul", index, weight)

        major = term(first, 1)
        terms = [
            term(digit, prod(inner.count or 1 for inner in others[position + 1 :]))
            for position, digit in enumerate(others)
        ]
        minor = reduce(partial(ir.op, "add"), terms)
        inside = self._inside(indices)
        major = arrays.or_outside(ir, inside, major)
        return [*indices[:-2], major, minor]

    def read(self, place: Place, shape: Shape) -> Value:
        """Load the swizzle tiles that hold these scales. Unaligned tiles fall back to a gather."""
        assert self.type.block and self.type.axis is not None
        ir, row_axis, block_axis = self.ir, self.type.row_axis, self.type.axis
        blocks, sizes = self._in_blocks(place), self._padded(shape)
        tile_shape = swizzle_tile(self.type.scale_layout, self.type.block.block_k)
        units = dict(zip((row_axis, block_axis), tile_shape, strict=True))
        if (
            len(shape) != 2
            or place.indexed_axis is not None
            or not all(
                suits_swizzle(sizes[axis], unit)
                and blocks.known[axis].is_multiple_of(min(sizes[axis], unit))
                for axis, unit in units.items()
            )
        ):
            indices = self._indices(place, shape)
            return ir.op("mem.gather", self.scales, *self._swizzled_indices(indices, shape))
        corner, whole_sizes = Place(list(blocks.coordinates), list(blocks.known)), list(sizes)
        for axis, unit in units.items():
            whole_sizes[axis] = max(sizes[axis], unit)
            if not blocks.known[axis].is_multiple_of(unit):
                corner.coordinates[axis] = self._swizzle_tile_at(place, axis, unit)
                corner.known[axis] = blocks.known[axis].over(unit).times(Known.surely(unit, True))
        tile = self._read_swizzle_tiles(corner, whole_sizes)
        for axis in units:
            along = axis - (self.type.rank - 2)
            tile = _part(ir, tile, along, blocks.coordinates[axis], blocks.known[axis], sizes[axis])
        # Padding may hold any code, NaN too. The memref ends with the last swizzle tile that has
        # data, so only a tile that an edge of the tensor cuts can meet any.
        ragged = [
            axis
            for axis in (row_axis, block_axis)
            if not place.known[axis].is_multiple_of(extent := sizes[axis] * self.extents[axis])
            or not self.assumptions.divisible(self.data.memref, axis, extent)
        ]
        for axis in ragged:  # One mask for each axis, so that a loop along the other hoists it.
            zero = ir.op("bitcast", ir.full(TileType(DType.U8, shape), 0), dtype=tile.tile.dtype)
            tile = ir.op("where", self._before_edge(place, shape, axis), tile, zero)
        return tile

    def _swizzle_tile_at(self, place: Place, axis: int, unit: int) -> Value:
        """Its first row or block. A place in its padding gets one that is far outside."""
        ir, start, elements = self.ir, place.coordinates[axis], unit * self.extents[axis]
        start = ir.op("where", ir.op("lt", start, self.size(axis)), start, _I32_LIMIT - 1)
        return ir.op("mul", ir.op("floordiv", start, elements), unit)

    def _read_swizzle_tiles(self, blocks: Place, sizes: Sequence[int]) -> Value:
        """Load them contiguously. The reshape and transpose only rename registers."""
        assert self.type.axis is not None
        ir, row_axis, block_axis = self.ir, self.type.row_axis, self.type.axis
        rows, columns, in_memory = sizes[row_axis], sizes[block_axis], self._digits()
        major, unit = self._axis_of(in_memory[0]), in_memory[0].step
        minor = block_axis if major == row_axis else row_axis
        first_row = ir.op("floordiv", blocks.coordinates[major], unit)
        offset, offset_known = self._offset_in_row(blocks, minor, unit)
        known = [blocks.known[major].over(unit), offset_known]
        stored = Place([*blocks.coordinates[:-2], first_row, offset], blocks.known[:-2] + known)
        tile = arrays.load(
            ir, self.assumptions, self.scales, stored, (sizes[major] // unit, sizes[minor] * unit)
        )
        radices = tuple(digit.radix(rows, columns) for digit in in_memory)
        tile = ir.op("reshape", tile, shape=radices)
        tile = ir.op("transpose", tile, order=logical_order(in_memory))
        tile = ir.op("reshape", tile, shape=(rows, columns))
        return ir.op("transpose", tile, order=(1, 0)) if block_axis < row_axis else tile

    def _offset_in_row(self, blocks: Place, axis: int, unit: int) -> tuple[Value, Known]:
        """`unit` times a coordinate, such that one outside the tensor does not wrap into it."""
        ir, start, known = self.ir, blocks.coordinates[axis], blocks.known[axis]
        product = known.times(Known.surely(unit, True)).wrapped(32)
        offset, extent = ir.op("mul", start, unit), self.extents[axis]
        # A count of blocks has bits to spare. Needing one more only makes the product negative.
        if unit <= extent or (unit <= 2 * extent and known.non_negative):
            return offset, product
        fits = ir.op("eq", ir.op("floordiv", offset, unit), start)
        multiple = gcd(product.multiple, _I32_LIMIT)
        return ir.op("where", fits, offset, -_I32_LIMIT), product._replace(multiple=multiple)

    def _before_edge(self, place: Place, shape: Shape, axis: int) -> Value:
        """Whether scales lie before the far edge. Those before the near one have read as zero."""
        ir, along, block = self.ir, axis - (self.type.rank - len(shape)), self.extents[axis]
        left = ir.value(Remaining(self.size(axis), place.coordinates[axis], shape[along] * block))
        starts = ir.with_number("mul", ir.coordinates(constant(0), shape, along), block)
        return ir.op("lt", ir.expand(starts, shape), ir.expand(left, shape))
