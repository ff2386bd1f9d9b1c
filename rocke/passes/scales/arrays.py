"""Accesses to one memref, with its axes put in the order that the access needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.ir.assumptions import Assumptions
from rocke.ir.builder import IRBuilder
from rocke.ir.known import Known
from rocke.ir.memory_ops import Argument, Load
from rocke.ir.nodes import Value
from rocke.ir.ops import Reshape
from rocke.ir.types import Shape, TileType
from rocke.passes.gathers.offsets import by_offset


class Place(NamedTuple):
    """An origin, and what is known of each coordinate. Some may be tiles of indices.

    Its tile lies in the last axes.
    """

    coordinates: list[Value]
    known: list[Known]
    skipped: tuple[int, ...] = ()
    """Axes along which the tile has size 1, and which the kernel's own tile lacks."""

    @property
    def indexed_axis(self) -> int | None:
        return next((axis for axis, at in enumerate(self.coordinates) if at.is_tile), None)

    def moved(self, axis: int, coordinate: Value, known: Known) -> Place:
        coordinates, facts = list(self.coordinates), list(self.known)
        coordinates[axis], facts[axis] = coordinate, known
        return self._replace(coordinates=coordinates, known=facts)


def positions(ir: IRBuilder, origin: Sequence[Value], shape: Shape, axis: int) -> Value:
    """The coordinate along one axis of each element of the tile at `origin`."""
    start, along = origin[axis], axis - (len(origin) - len(shape))
    if start.is_tile:
        lone = tuple(size if at == along else 1 for at, size in enumerate(shape))
        start = ir.op("reshape", start, shape=lone)
    elif along >= 0:
        start = ir.coordinates(start, shape, along)
    return ir.expand(start, shape)


def is_below(ir: IRBuilder, index: Value, size: Value) -> Value:
    """Whether 0 <= index < size, for a scalar size."""
    operands = index, ir.expand(size, index.tile.shape)
    return ir.op("lt", *(ir.op("bitcast", value, dtype=DType.U32) for value in operands))


def or_outside(ir: IRBuilder, counts: Value, index: Value) -> Value:
    return ir.op("where", counts, index, ir.full(index.tile, -1))


def or_zero(ir: IRBuilder, counts: Value, tile: Value) -> Value:
    """The tile where it counts, and elsewhere bits that are zero."""
    dtype, shape = tile.tile
    if dtype.is_float and dtype.bits <= 8:
        zero = ir.op("bitcast", ir.full(TileType(DType.U8, shape), 0), dtype=dtype)
    else:
        zero = ir.full(tile.tile, 0)
    return ir.op("where", counts, tile, zero)


def reshaped(ir: IRBuilder, tile: Value, shape: Shape) -> Value:
    """This undoes the reshape of a rearranged load, so that an mma can take the load itself."""
    load = tile.op.source.op if isinstance(tile.op, Reshape) else None
    if isinstance(load, Load) and (load.rows or load.memref.memref.order):
        tile = load.result
    return ir.op("reshape", tile, shape=shape)


def _reordered(ir: IRBuilder, memref: Value, order: Shape) -> Value:
    if order == tuple(range(len(order))):
        return memref
    assert isinstance(memref.op, Argument)
    return ir.value(memref.op.in_order(order))


class _Arrangement(NamedTuple):
    memref: Value
    origin: list[Value]
    known: tuple[Known, ...]
    shape: Shape
    order: Shape
    """The access's axes, as a transposition of the same axes in the tensor's order."""


def _arranged(ir: IRBuilder, memref: Value, place: Place, shape: Shape) -> _Arrangement:
    """Skipped axes go in front of the tile. Indexed rows come first in it."""
    rank, indexed = len(place.coordinates), place.indexed_axis
    sizes = dict(enumerate(shape, rank - len(shape)))
    axes = [axis for axis in sizes if axis not in place.skipped]
    if indexed is not None:
        others = [axis for axis in axes if axis != indexed]
        axes = [indexed, *([axis for axis in others if sizes[axis] > 1] or others[-1:])]
    order = (*(axis for axis in range(rank) if axis not in axes), *axes)
    return _Arrangement(
        _reordered(ir, memref, order),
        [place.coordinates[axis] for axis in order],
        tuple(place.known[axis] for axis in order),
        tuple(sizes[axis] for axis in axes),
        tuple(sorted(axes).index(axis) for axis in axes),
    )


def load(
    ir: IRBuilder, assumptions: Assumptions, memref: Value, place: Place, shape: Shape
) -> Value:
    at = _arranged(ir, memref, place, shape)
    if sum(coordinate.is_tile for coordinate in at.origin) > 1:
        memref, origin = by_offset(ir, assumptions, at.memref, at.origin)
        known = (*[Known()] * (len(origin) - 1), at.known[-1])
        at = at._replace(memref=memref, origin=origin, known=known)
    tile = ir.value(Load(at.memref, at.origin, at.shape, at.known))
    back = tuple(at.order.index(axis) for axis in range(len(at.order)))
    return ir.op("reshape", ir.op("transpose", tile, order=back), shape=shape)


def masked_load(ir: IRBuilder, memref: Value, place: Place, shape: Shape, mask: Value) -> Value:
    """The mask and the result lack the skipped axes. No coordinate may be a tile."""
    at = _arranged(ir, memref, place, shape)
    return ir.op("mem.masked_load", at.memref, *at.origin, mask, known=at.known)


def store(
    ir: IRBuilder, name: str, memref: Value, place: Place, tile: Value, mask: Value | None = None
) -> Value | None:
    """Gives an atomic's old values, without the skipped axes."""
    at = _arranged(ir, memref, place, tile.tile.shape)
    unordered = tuple(size for _, size in sorted(zip(at.order, at.shape, strict=True)))

    def arrange(value: Value) -> Value:
        while isinstance(value.op, Reshape) and place.skipped and value.tile.shape != unordered:
            value = value.op.source
        return ir.op("transpose", ir.op("reshape", value, shape=unordered), order=at.order)

    operands, attrs = [at.memref, arrange(tile), *at.origin], {}
    if mask:
        operands.append(arrange(mask))
        attrs = {"masked": True}
    op = ir.effect(f"mem.{name}", *operands, known=at.known, **attrs)
    return op.result if op.results else None
