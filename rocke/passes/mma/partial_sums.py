"""Finds the mmas whose results are only scaled and added to a loop's accumulator."""

from __future__ import annotations

from rocke.ir.control import AnyLoop
from rocke.ir.nodes import Function, Op, Value
from rocke.ir.ops import AnyMma, Broadcast, Elementwise
from rocke.ir.utils import count_uses

MAX_PIECE_ELEMS = 64
"""How much of such a result a lane holds at a time, beside the whole accumulator."""


def partial_sums(function: Function) -> set[Op]:
    uses, found = count_uses(function.body), set[Op]()
    for loop in (op for op in function.body.walk() if isinstance(op, AnyLoop)):
        added = {value for value in loop.yielded() if isinstance(value.op, Elementwise)}
        for op in reversed(loop.body.ops):
            if added.isdisjoint(op.results):
                continue
            if isinstance(op, Elementwise):
                added.update(value for value in op.operands if uses[value] == 1)
            elif isinstance(op, AnyMma) and is_zero(op.acc):
                found.add(op)
    return found


def is_zero(tile: Value) -> bool:
    return isinstance(tile.op, Broadcast) and tile.op.source.constant == 0
