"""Tells a tile's own elements from its padding, in each lane."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen.addressing import LaneMemRef
from rocke.codegen.state import State
from rocke.ir.lane import I1, Node
from rocke.ir.types import Shape, SizeRule
from rocke.layout.thread import Coordinates, ThreadLayout


def is_below(state: State, layout: ThreadLayout, axis: int, start: int, extent: int) -> Node:
    """Whether a register's coordinate, which is `start` in thread 0, is less than `extent`.

    It is a constant for all registers but those that the end of the extent falls between.
    """
    last = start + sum(layout.weights(axis).values())
    if last < extent or start >= extent:
        return state.b.bits(int(last < extent), I1)
    return state.b.compare("ult", state.coordinate(layout, axis), extent - start)


def is_unpadded(state: State, layout: ThreadLayout, start: Coordinates, extents: Shape) -> Node:
    """As `is_below`, along every axis."""
    pairs = enumerate(zip(start, extents, strict=True))
    return all_of(state, [is_below(state, layout, axis, *pair) for axis, pair in pairs])


def all_of(state: State, conditions: Sequence[Node]) -> Node:
    """As the builder's `all`, but a constant where one of the conditions is false."""
    if any(condition.constant == 0 for condition in conditions):
        return state.b.bits(0, I1)
    return state.b.all([condition for condition in conditions if condition.constant is None])


def clamped(
    state: State, memref: LaneMemRef, origin: Sequence[Node], shape: Shape, extents: Shape
) -> LaneMemRef:
    """The memref as if it ended where the padding of the tile at `origin` starts."""
    b, sizes, rules = state.b, list(memref.sizes), list(memref.type.sizes)
    for axis, (size, extent) in enumerate(zip(shape, extents, strict=True), -len(shape)):
        if extent < size:
            # In this order nothing overflows.
            start = b.integer("smin", origin[axis], b.add(sizes[axis], -extent))
            sizes[axis] = b.integer("smax", b.add(start, extent), 0)
            rules[axis] = SizeRule(None)
    return memref._replace(type=memref.type._replace(sizes=tuple(rules)), sizes=sizes)
