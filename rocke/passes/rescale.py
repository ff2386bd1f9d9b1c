"""Finds where a loop rescales an accumulator as a running maximum moves, as softmax does.

The factor is then one in most iterations, and a wave whose factors are all one can skip the work.
"""

from __future__ import annotations

from rocke.dtypes import DType
from rocke.ir.control import AnyLoop
from rocke.ir.layout_ops import Rescale, TiledMma
from rocke.ir.nodes import Function, Op, Value
from rocke.ir.ops import Broadcast, Elementwise, View
from rocke.ir.utils import inputs, remove_unused, replace
from rocke.passes.context import Context

# A test and a branch cost about as much as this many multiplications for each factor.
_MIN_ELEMENTS_PER_FACTOR = 8


def skip_rescaling(function: Function, context: Context) -> None:
    if {"overlapped_loops", "loader_waves"}.isdisjoint(context.target.features):
        return
    for loop in (op for op in function.body.walk() if isinstance(op, AnyLoop)):
        products = {op.acc.op for op in loop.body.ops if isinstance(op, TiledMma)}
        for op in [op for op in loop.body.ops if op in products]:
            if rescale := _as_rescale(op, loop):
                loop.body.ops.remove(op)
                _insert_early(replace(op, rescale), loop)
                remove_unused(function)


def _as_rescale(op: Op, loop: AnyLoop) -> Rescale | None:
    if op.name != "mul" or op.result.tile.dtype is not DType.FP32:
        return None
    for tile, spread in (op.operands, op.operands[::-1]):
        if tile in loop.body.arguments and isinstance(spread.op, Broadcast):
            factor = spread.op.source
            is_few = factor.is_tile and _held(factor) * _MIN_ELEMENTS_PER_FACTOR <= _held(tile)
            if is_few and _is_decay(factor, loop):
                return Rescale(tile, factor)
    return None


def _held(value: Value) -> int:
    """How many of a tile's elements one thread has."""
    assert value.layout
    return len(value.layout.groups(value.tile.shape))


def _is_decay(factor: Value, loop: AnyLoop) -> bool:
    """Whether it is an exponential of something that a carried variable leads to."""
    while isinstance(factor.op, View):
        factor = factor.op.source
    if factor.op is None or factor.op.name not in ("exp", "exp2"):
        return False
    seen, todo = set(), [factor]
    while todo:
        value = todo.pop()
        if value not in seen and isinstance(value.op, Elementwise | View):
            todo += value.op.operands
        seen.add(value)
    return any(each.argument in seen and each.argument.is_tile for each in loop.carried())


def _insert_early(rescale: Op, loop: AnyLoop) -> None:
    """Its branch cuts the iteration in two, so it goes in front of all that it does not need."""
    ops, needed = loop.body.ops, set(rescale.operands)
    before: list[Op] = []
    for op in reversed(ops):
        if not needed.isdisjoint(op.results) or (before and op.effects):
            before.append(op)
            needed.update(inputs(op))
    loop.body.ops = [*reversed(before), rescale, *(op for op in ops if op not in before)]
