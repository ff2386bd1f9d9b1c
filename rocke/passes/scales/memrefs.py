"""Reads and writes a tensor as its memrefs: the strided arrays of its data and of its scales."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from math import gcd, lcm, prod
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.formats.block import block_extents
from rocke.formats.scale_layouts import Digit, digits, logical_order, suits_swizzle, swizzle_tile
from rocke.ir.assumptions import Assumptions
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.known import Known
from rocke.ir.memory_ops import Allocate, Argument, MemRefSize, Remaining
from rocke.ir.nodes import Value
from rocke.ir.tensor_ops import access_unit
from rocke.ir.types import FP32, ScaledType, Shape, SharedType, TensorType, TileType, Type

_I32_LIMIT = 1 << 31
_MAX_ALIGNMENT = 1 << 10


class Scaled(NamedTuple):
    """The parts of a scaled tile. `scales` has a row for each row of `data`."""

    data: Value
    scales: Value | None
    tensor_scale: Value | None
    whole_row_blocks: bool = False
    """Whether the tile is known to start and end where blocks of several rows do."""

    def parts(self) -> list[Value]:
        return [part for part in (self.data, self.scales, self.tensor_scale) if part]

    @staticmethod
    def part_types(type: Type) -> list[Type]:
        if not isinstance(type, ScaledType):
            return [type]
        types: list[Type] = [TileType(type.dtype, type.shape)]
        if type.block:
            types.append(type.scales)
        if type.tensor_scale:
            types.append(FP32)
        return types


class Place(NamedTuple):
    """An origin, or tiles of indices, and what is known of each coordinate."""

    coordinates: list[Value]
    known: list[Known]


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


def argument_memrefs(ir: IRBuilder, assumptions: Assumptions, tensor: Value) -> MemRefs:
    type = tensor.type
    assert isinstance(type, TensorType)
    data = ir.value(Argument(tensor, "data"))
    scales = ir.value(Argument(tensor, "scales")) if type.block else None
    tensor_scale = ir.op("tensor_scale", tensor) if type.tensor_scale else None
    return MemRefs(ir, assumptions, type, data, scales, tensor_scale)


def shared_memrefs(ir: IRBuilder, assumptions: Assumptions, type: SharedType) -> MemRefs:
    memref = ir.value(Allocate(type.dtype, type.shape))
    return MemRefs(ir, assumptions, TensorType(type.dtype, type.rank), memref, None, None)


def _ceil_div(ir: IRBuilder, size: Value, divisor: int) -> Value:
    if divisor == 1:
        return size
    return ir.op("add", ir.op("floordiv", ir.op("sub", size, 1), divisor), 1)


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


class MemRefs:
    def __init__(
        self,
        ir: IRBuilder,
        assumptions: Assumptions,
        type: TensorType,
        data: Value,
        scales: Value | None,
        tensor_scale: Value | None,
    ) -> None:
        self.ir = ir
        self.assumptions = assumptions
        self.type = type
        self.data = data
        self.scales = scales
        self.tensor_scale = tensor_scale

    def streaming(self) -> MemRefs:
        """The same tensor, for non-temporal accesses. Scales share their cache lines with those of
        other tiles, so they stay as they are.
        """
        assert isinstance(self.data.op, Argument)
        data = self.ir.value(Argument(self.data.op.tensor, "data", streaming=True))
        return MemRefs(self.ir, self.assumptions, self.type, data, self.scales, self.tensor_scale)

    def size(self, axis: int) -> Value:
        return self.ir.value(MemRefSize(self.data, axis))

    def _retype(self, tile: Value, dtype: DType) -> Value:
        is_bool = DType.BOOL in (dtype, tile.tile.dtype)
        return self.ir.op("cast" if is_bool else "bitcast", tile, dtype=dtype)

    def _read(self, name: str, memref: Value, place: Place, shape: Shape) -> Value:
        if name == "gather":
            return self.ir.op("mem.gather", memref, *place.coordinates)
        known = tuple(place.known)
        return self.ir.op("mem.load", memref, *place.coordinates, shape=shape, known=known)

    def _write(self, name: str, memref: Value, place: Place, tile: Value) -> Value | None:
        tile = self._retype(tile, memref.memref.dtype)
        attrs = {} if name.startswith("scatter") else {"known": tuple(place.known)}
        op = self.ir.effect(f"mem.{name}", memref, tile, *place.coordinates, **attrs)
        return op.result if op.results else None

    def read(self, name: str, place: Place, type: Type) -> Value | Scaled:
        assert isinstance(type, TileType | ScaledType)
        place = self._on_boundaries(place, type.shape)
        data = self._retype(self._read(name, self.data, place, type.shape), type.dtype)
        if isinstance(type, TileType):
            return data
        if not type.block:
            return Scaled(data, None, self.tensor_scale)
        shape = type.scales.shape
        scales = (
            self._read_swizzled(place, shape)
            if self.type.is_swizzled
            else self._read_compact(place, shape)
        )
        return Scaled(data, scales, self.tensor_scale, self._on_row_blocks(place, shape))

    def write(self, name: str, place: Place, tile: Value | Scaled) -> Value | None:
        """Gives an atomic's old values."""
        data = tile if isinstance(tile, Value) else tile.data
        place = self._on_boundaries(place, data.tile.shape)
        if isinstance(tile, Value):
            return self._write(name, self.data, place, tile)
        if tile.tensor_scale is not self.tensor_scale:
            raise CompileError(
                "this tile has another tensor scale than the tensor",
                fix="quantise it with tensor_scale=tensor.tensor_scale",
            )
        self._write(name, self.data, place, tile.data)
        if self.scales and tile.scales:
            self._write_scales(self.scales, place, tile.scales, tile.whole_row_blocks)
        return None

    def _on_boundaries(self, place: Place, shape: Shape) -> Place:
        """`place`, now proved to start where blocks and bytes do; or else a refusal."""
        block, axis, unit = self.type.block, self.type.axis, access_unit(self.type)
        if axis is None:
            return place
        nominal, needed = place.known[axis].nominal_multiple, block.block_k if block else unit
        if nominal % needed:
            raise CompileError(
                f"this may not start on a block boundary: along axis {axis}, the origin is not"
                f" known to be a multiple of {needed}",
                fix=f"step by a multiple of {unit}, or count blocks and multiply by {unit}",
            )
        if nominal % unit:  # Its blocks are not whole bytes.
            on_byte = self.ir.op("eq", self.ir.op("mod", place.coordinates[axis], unit), 0)
            message = f"this starts inside a byte: along axis {axis}, use a multiple of {unit}"
            self.ir.effect("assert", on_byte, message=message)
        place = self._multiple_or_outside(place, axis, unit)
        if block and block.block_rows > 1:
            axis, rows = self.type.row_axis, block.block_rows
            if gcd(place.known[axis].nominal_multiple, self._padded(shape)[axis]) % rows == 0:
                place = self._multiple_or_outside(place, axis, rows)
        return place

    def _multiple_or_outside(self, place: Place, axis: int, unit: int) -> Place:
        """A coordinate that is no multiple of `unit` because it has wrapped counts as outside."""
        ir, start, known = self.ir, place.coordinates[axis], place.known[axis]
        if known.is_multiple_of(unit):
            return place
        # The stand-in must be as well aligned as the coordinate is known to be.
        multiple = lcm(unit, gcd(known.multiple, _MAX_ALIGNMENT))
        outside = -(_I32_LIMIT // multiple * multiple)
        is_multiple = ir.op("eq", ir.op("mod", start, unit), 0)
        coordinates, facts = list(place.coordinates), list(place.known)
        coordinates[axis] = ir.op("where", is_multiple, start, outside)
        facts[axis] = known._replace(multiple=multiple, non_negative=False)
        return Place(coordinates, facts)

    def _extents(self) -> tuple[int, ...]:
        assert self.type.block and self.type.axis is not None
        return block_extents(self.type.block, self.type.rank, self.type.axis)

    def _in_blocks(self, place: Place) -> Place:
        pairs = list(zip(place.coordinates, place.known, self._extents(), strict=True))
        return Place(
            [self.ir.op("floordiv", at, extent) for at, _, extent in pairs],
            [known.over(extent) for _, known, extent in pairs],
        )

    def _padded(self, shape: Shape) -> Shape:
        return (1,) * (self.type.rank - len(shape)) + shape

    def _on_row_blocks(self, place: Place, shape: Shape) -> bool:
        axis = self.type.row_axis
        rows = self._extents()[axis] if self.type.rank > 1 else 1
        return rows == 1 or (
            place.known[axis].is_multiple_of(rows) and self._padded(shape)[axis] % rows == 0
        )

    def _indices(self, place: Place, shape: Shape) -> list[Value]:
        """For each axis, the row or block column of every scale in a tile of `shape`."""
        ir, lead, indices = self.ir, self.type.rank - len(shape), []
        for axis, start in enumerate(place.coordinates):
            if axis == self.type.axis:
                start = ir.op("floordiv", start, self._extents()[axis])
            along = start if axis < lead else ir.coordinates(start, shape, axis - lead)
            indices.append(ir.expand(along, shape))
        return indices

    def _read_compact(self, place: Place, shape: Shape) -> Value:
        assert self.scales and self.type.block
        ir, rows, axis = self.ir, self.type.block.block_rows, self.type.row_axis
        if rows == 1:
            return self._read("load", self.scales, self._in_blocks(place), shape)
        height = self._padded(shape)[axis]
        inside_one = rows % height == 0 and place.known[axis].is_multiple_of(height)
        if inside_one or self._on_row_blocks(place, shape):
            stored = list(self._padded(shape))
            stored[axis] = max(height // rows, 1)
            tile = self._read(
                "load", self.scales, self._in_blocks(place), tuple(stored[-len(shape) :])
            )
            return repeat(ir, tile, shape)
        indices = self._indices(place, shape)
        indices[axis] = ir.with_number("floordiv", indices[axis], rows)
        return self._read("gather", self.scales, Place(indices, []), shape)

    def _write_scales(self, memref: Value, place: Place, scales: Value, whole: bool) -> None:
        assert self.type.block
        ir, shape, rows = self.ir, scales.tile.shape, self.type.block.block_rows
        if self.type.is_swizzled:
            indices = self._indices(place, shape)
            self._write("scatter", memref, self._swizzled_place(indices, shape), scales)
            return
        if rows > 1:
            if not (whole and self._on_row_blocks(place, shape)):
                raise CompileError(
                    f"this store may cut through blocks of {rows} rows",
                    fix=f"store a freshly quantised tile, at a multiple of {rows} rows",
                )
            axis = self.type.row_axis - (self.type.rank - len(shape))
            before, count, after = shape[:axis], shape[axis] // rows, shape[axis + 1 :]
            scales = ir.op("reshape", scales, shape=(*before, count, rows, *after))
            scales = ir.op("slice", scales, axis=axis + 1, start=0, size=1)
            scales = ir.op("reshape", scales, shape=(*before, count, *after))
        self._write("store", memref, self._in_blocks(place), scales)

    def _inside(self, indices: Sequence[Value]) -> Value:
        """Whether scales belong to the tensor, rather than to a swizzled buffer's padding."""
        assert self.type.axis is not None
        ir, shape = self.ir, indices[0].tile.shape
        inside = ir.expand(constant(True, DType.BOOL), shape)
        for axis in (self.type.row_axis, self.type.axis):
            count = ir.expand(_ceil_div(ir, self.size(axis), self._extents()[axis]), shape)
            index, count = (ir.op("bitcast", v, dtype=DType.U32) for v in (indices[axis], count))
            inside = ir.op("and", inside, ir.op("lt", index, count))
        return inside

    def _digits(self) -> tuple[Digit, ...]:
        assert self.type.block
        return digits(self.type.scale_layout, self.type.block.block_k)

    def _axis_of(self, digit: Digit) -> int:
        assert self.type.axis is not None
        return self.type.row_axis if digit.axis == "row" else self.type.axis

    def _swizzled_place(self, indices: list[Value], shape: Shape) -> Place:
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
        major = ir.op("where", inside, major, ir.full(major.tile, -1))
        return Place([*indices[:-2], major, minor], [])

    def _read_swizzled(self, place: Place, shape: Shape) -> Value:
        """Load the swizzle tiles that hold these scales. Unaligned tiles fall back to a gather."""
        assert self.scales and self.type.block and self.type.axis is not None
        ir, row_axis, block_axis = self.ir, self.type.row_axis, self.type.axis
        blocks, sizes = self._in_blocks(place), self._padded(shape)
        tile_shape = swizzle_tile(self.type.scale_layout, self.type.block.block_k)
        units = dict(zip((row_axis, block_axis), tile_shape, strict=True))
        if len(shape) != 2 or not all(
            suits_swizzle(sizes[axis], unit)
            and blocks.known[axis].is_multiple_of(min(sizes[axis], unit))
            for axis, unit in units.items()
        ):
            indices = self._indices(place, shape)
            return self._read("gather", self.scales, self._swizzled_place(indices, shape), shape)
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
            if not place.known[axis].is_multiple_of(extent := sizes[axis] * self._extents()[axis])
            or not self.assumptions.divisible(self.data.memref, axis, extent)
        ]
        for axis in ragged:  # One mask for each axis, so that a loop along the other hoists it.
            zero = ir.op("bitcast", ir.full(TileType(DType.U8, shape), 0), dtype=tile.tile.dtype)
            tile = ir.op("where", self._before_edge(place, shape, axis), tile, zero)
        return tile

    def _swizzle_tile_at(self, place: Place, axis: int, unit: int) -> Value:
        """Its first row or block. A place in its padding gets one that is far outside."""
        ir, start, elements = self.ir, place.coordinates[axis], unit * self._extents()[axis]
        start = ir.op("where", ir.op("lt", start, self.size(axis)), start, _I32_LIMIT - 1)
        return ir.op("mul", ir.op("floordiv", start, elements), unit)

    def _read_swizzle_tiles(self, blocks: Place, sizes: Sequence[int]) -> Value:
        """Load them contiguously. The reshape and transpose only rename registers."""
        assert self.scales and self.type.axis is not None
        ir, row_axis, block_axis = self.ir, self.type.row_axis, self.type.axis
        rows, columns, in_memory = sizes[row_axis], sizes[block_axis], self._digits()
        major, unit = self._axis_of(in_memory[0]), in_memory[0].step
        minor = block_axis if major == row_axis else row_axis
        first_row = ir.op("floordiv", blocks.coordinates[major], unit)
        offset, offset_known = self._offset_in_row(blocks, minor, unit)
        known = [blocks.known[major].over(unit), offset_known]
        stored = Place([*blocks.coordinates[:-2], first_row, offset], blocks.known[:-2] + known)
        tile = self._read("load", self.scales, stored, (sizes[major] // unit, sizes[minor] * unit))
        radices = tuple(digit.radix(rows, columns) for digit in in_memory)
        tile = ir.op("reshape", tile, shape=radices)
        tile = ir.op("transpose", tile, order=logical_order(in_memory))
        tile = ir.op("reshape", tile, shape=(rows, columns))
        return ir.op("transpose", tile, order=(1, 0)) if block_axis < row_axis else tile

    def _offset_in_row(self, blocks: Place, axis: int, unit: int) -> tuple[Value, Known]:
        """`unit` times a coordinate, such that one outside the tensor does not wrap into it."""
        ir, start, known = self.ir, blocks.coordinates[axis], blocks.known[axis]
        product = known.times(Known.surely(unit, True)).wrapped(32)
        offset, extent = ir.op("mul", start, unit), self._extents()[axis]
        # A count of blocks has bits to spare. Needing one more only makes the product negative.
        if unit <= extent or (unit <= 2 * extent and known.non_negative):
            return offset, product
        fits = ir.op("eq", ir.op("floordiv", offset, unit), start)
        multiple = gcd(product.multiple, _I32_LIMIT)
        return ir.op("where", fits, offset, -_I32_LIMIT), product._replace(multiple=multiple)

    def _before_edge(self, place: Place, shape: Shape, axis: int) -> Value:
        """Whether scales lie before the far edge. Those before the near one have read as zero."""
        ir, along, block = self.ir, axis - (self.type.rank - len(shape)), self._extents()[axis]
        left = ir.value(Remaining(self.size(axis), place.coordinates[axis], shape[along] * block))
        starts = ir.with_number("mul", ir.coordinates(constant(0), shape, along), block)
        return ir.op("lt", ir.expand(starts, shape), ir.expand(left, shape))
