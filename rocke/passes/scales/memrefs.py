"""Reads and writes a tensor as its memrefs: the strided arrays of its data and of its scales."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.formats.block import ScaleLayout, block_extents, swizzle_tile
from rocke.ir.abi import Slot
from rocke.ir.assumptions import Assumptions
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.nodes import Value
from rocke.ir.types import (
    FP32,
    I32,
    MemRefType,
    ScaledType,
    Shape,
    SharedType,
    SizeRule,
    TensorType,
    TileType,
    Type,
)
from rocke.passes.analysis import Known

LDS_PART = "lds"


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
        scales: list[Type] = [type.scales] if type.block else []
        return [TileType(type.dtype, type.shape), *scales, *[FP32] * type.tensor_scale]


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


def memref_size(memref: Value, axis: int) -> Value:
    assert memref.op
    return memref.op.operands[1 + axis]


def argument_memrefs(
    ir: IRBuilder, assumptions: Assumptions, type: TensorType, values: Mapping[Slot, Value]
) -> MemRefs:
    name = next(iter(values)).parameter

    def of(part: str, role: str) -> list[Value]:
        return [value for slot, value in values.items() if (slot.part, slot.role) == (part, role)]

    def memref(part: str, dtype: DType, sizes: Sequence[Value], rules: Sequence[SizeRule]) -> Value:
        packed = part == "data" and type.axis is not None and dtype.bits < 8
        stored = dtype if packed else _stored(dtype)
        kind = MemRefType(name, part, stored, tuple(rules), type.axis if packed else None)
        return ir.unchecked(
            "memref", [*of(part, "pointer"), *sizes, *of(part, "stride")], kind
        ).result

    sizes = of("data", "size")
    data = memref("data", type.dtype, sizes, [SizeRule(axis) for axis in range(type.rank)])
    scales = None
    if type.block and type.is_swizzled:
        row_bytes = prod(swizzle_tile(type.scale_layout, type.block.block_k))
        rules = [SizeRule(None)] * (type.rank - 1) + [SizeRule(None, multiple=row_bytes)]
        scales = memref("scales", type.block.scale, of("scales", "size"), rules)
    elif type.block and type.axis is not None:
        extents = block_extents(type.block, type.rank, type.axis)
        counts = [_ceil_div(ir, size, extent) for size, extent in zip(sizes, extents, strict=True)]
        scales = memref(
            "scales", type.block.scale, counts, list(map(SizeRule, range(type.rank), extents))
        )
    return MemRefs(
        ir, assumptions, type, data, scales, next(iter(of("data", "tensor_scale")), None)
    )


def shared_memrefs(ir: IRBuilder, assumptions: Assumptions, type: SharedType) -> MemRefs:
    dtype = _stored(type.dtype)
    strides = [prod(type.shape[axis + 1 :]) * dtype.bits // 8 for axis in range(type.rank)]
    start = ir.unchecked("shared", [], I32, bytes=prod(type.shape) * dtype.bits // 8).result
    kind = MemRefType("", LDS_PART, dtype, tuple(SizeRule(None, multiple=n) for n in type.shape))
    memref = ir.unchecked("memref", [start, *type.shape, *strides], kind).result
    return MemRefs(ir, assumptions, TensorType(type.dtype, type.rank), memref, None, None)


def _stored(dtype: DType) -> DType:
    """Plain arrays give a whole byte to each bool and to each element narrower than a byte."""
    return DType.U8 if dtype.bits < 8 or dtype is DType.BOOL else dtype


def _ceil_div(ir: IRBuilder, size: Value, divisor: int) -> Value:
    if divisor == 1:
        return size
    return ir.op("add", ir.op("floordiv", ir.op("sub", size, 1), divisor), 1)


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
        self.ir, self.assumptions, self.type = ir, assumptions, type
        self.data, self.scales, self.tensor_scale = data, scales, tensor_scale
        self.sizes = [memref_size(data, axis) for axis in range(type.rank)]

    def _retype(self, tile: Value, dtype: DType) -> Value:
        is_bool = DType.BOOL in (dtype, tile.tile.dtype)
        return self.ir.op("cast" if is_bool else "bitcast", tile, dtype=dtype)

    def _read(self, name: str, memref: Value, place: Place, shape: Shape) -> Value:
        type = TileType(memref.memref.dtype, shape)
        return self.ir.unchecked(
            name, [memref, *place.coordinates], type, known=tuple(place.known)
        ).result

    def _write(self, name: str, memref: Value, place: Place, tile: Value) -> None:
        tile = self._retype(tile, memref.memref.dtype)
        self.ir.unchecked(name, [memref, tile, *place.coordinates], known=tuple(place.known))

    def read(self, name: str, place: Place, type: Type) -> Value | Scaled:
        assert isinstance(type, TileType | ScaledType)
        self._check_start(place)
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

    def write(self, name: str, place: Place, tile: Value | Scaled, type: Type) -> None:
        self._check_start(place)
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

    def _check_start(self, place: Place) -> None:
        block, axis = self.type.block, self.type.axis
        unit = block.block_k if block else {4: 2, 6: 4}.get(self.type.dtype.bits, 1)
        if axis is not None and not place.known[axis].is_multiple_of(unit):
            raise CompileError(
                f"this may not start on a block boundary: along axis {axis}, the origin is not"
                f" known to be a multiple of {unit}",
                fix=f"step by a multiple of {unit}, or count blocks and multiply by {unit}",
            )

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
            return self._write("scatter", memref, self._swizzled_place(indices, shape), scales)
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
        return self._write("store", memref, self._in_blocks(place), scales)

    def _inside(self, indices: Sequence[Value], axes: Sequence[int]) -> Value:
        """Whether scales belong to the tensor, rather than to a swizzled buffer's padding."""
        ir, shape = self.ir, indices[0].tile.shape
        inside = ir.expand(constant(True, DType.BOOL), shape)
        for axis in axes:
            count = ir.expand(_ceil_div(ir, self.sizes[axis], self._extents()[axis]), shape)
            index, count = (ir.op("bitcast", v, dtype=DType.U32) for v in (indices[axis], count))
            inside = ir.op("and", inside, ir.op("lt", index, count))
        return inside

    def _swizzle(self) -> tuple[int, int, int, int]:
        """The row axis and the block axis, and the rows and block columns of a swizzled tile."""
        assert self.type.block and self.type.axis is not None
        tile = swizzle_tile(self.type.scale_layout, self.type.block.block_k)
        return self.type.row_axis, self.type.axis, *tile

    def _swizzled_place(self, indices: list[Value], shape: Shape) -> Place:
        """Where each scale lies in the buffer's matrix of bytes; outside it for padding."""
        ir, (row_axis, block_axis, _, columns) = self.ir, self._swizzle()
        row, column = indices[row_axis], indices[block_axis]

        def digit(index: Value, over: int, radix: int | None, weight: int) -> Value:
            index = ir.with_number("floordiv", index, over)
            return ir.with_number(
                "mul", ir.with_number("mod", index, radix) if radix else index, weight
            )

        if self.type.scale_layout is ScaleLayout.GFX950_SHUFFLED:
            major = digit(row, 32, None, 1)
            terms = [digit(column, 8, None, 256), digit(column, 1, 4, 64), digit(row, 1, 16, 4)]
            terms += [digit(column, 4, 2, 2), digit(row, 16, 2, 1)]
        else:
            major = digit(column, columns, None, 1)
            terms = [digit(row, 1, None, columns), digit(column, 1, columns, 1)]
        minor = terms[0]
        for term in terms[1:]:
            minor = ir.op("add", minor, term)
        inside = self._inside(indices, (row_axis, block_axis))
        major = ir.op("where", inside, major, ir.full(major.tile, -1))
        return Place([*indices[:-2], major, minor], [])

    def _read_swizzled(self, place: Place, shape: Shape) -> Value:
        """Whole swizzled tiles load as they lie, and a free reordering gives them their shape."""
        assert self.scales
        ir, (row_axis, block_axis, tile_rows, tile_columns) = self.ir, self._swizzle()
        blocks, sizes = self._in_blocks(place), self._padded(shape)
        rows, columns = sizes[row_axis], sizes[block_axis]
        if len(shape) != 2 or any(
            sizes[axis] % unit or not blocks.known[axis].is_multiple_of(unit)
            for axis, unit in ((row_axis, tile_rows), (block_axis, tile_columns))
        ):
            indices = self._indices(place, shape)
            return self._read("gather", self.scales, self._swizzled_place(indices, shape), shape)
        if self.type.scale_layout is ScaleLayout.GFX950_SHUFFLED:
            major, minor, unit = row_axis, block_axis, tile_rows
            digits, order = (rows // 32, columns // 8, 4, 16, 2, 2), (0, 5, 3, 1, 4, 2)
        else:
            major, minor, unit = block_axis, row_axis, tile_columns
            digits, order = (columns // unit, rows, unit), (1, 0, 2)  # type: ignore[assignment]
        start = [ir.op("floordiv", blocks.coordinates[major], unit)]
        start.append(ir.op("mul", blocks.coordinates[minor], unit))
        known = [blocks.known[major].over(unit), blocks.known[minor].times(unit)]
        stored = Place(blocks.coordinates[:-2] + start, blocks.known[:-2] + known)
        tile = self._read("load", self.scales, stored, (sizes[major] // unit, sizes[minor] * unit))
        tile = ir.op("transpose", ir.op("reshape", tile, shape=digits), order=order)
        tile = ir.op("reshape", tile, shape=(rows, columns))
        if block_axis < row_axis:
            tile = ir.op("transpose", tile, order=(1, 0))
        # Padding may hold any code, NaN too. Tiles that divide the tensor never mix it with data.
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

    def _before_edge(self, place: Place, shape: Shape, axis: int) -> Value:
        """As `_inside`, but from min(size - origin, extent), which a pipeline hoists."""
        if not place.known[axis].non_negative:
            return self._inside(self._indices(place, shape), [axis])
        ir, along, block = self.ir, axis - (self.type.rank - len(shape)), self._extents()[axis]
        left = ir.op("sub", self.sizes[axis], place.coordinates[axis])
        left = ir.op("minimum", left, shape[along] * block)
        starts = ir.with_number("mul", ir.coordinates(constant(0), shape, along), block)
        return ir.op("lt", ir.expand(starts, shape), ir.expand(left, shape))
