"""Moves memrefs, and what computes their bounds, out of the blocks that do not change them."""

from __future__ import annotations

from collections.abc import Collection

from rocke.ir.assumptions import written_tensors
from rocke.ir.control import AnyLoop
from rocke.ir.memory_ops import Argument, Gather, Load
from rocke.ir.nodes import Block, Effect, Function, Op, Value
from rocke.ir.tensor_ops import Barrier


def hoist_memrefs(function: Function) -> None:
    _hoist(function.body, written_tensors(function))


def _hoist(block: Block, written: Collection[str]) -> None:
    ops: list[Op] = []
    for op in block.ops:
        for inner in op.blocks:
            _hoist(inner, written)
            if any(isinstance(each, Argument) for each in inner.ops):
                moved = _invariant_memrefs(op, inner, written)
                ops += [each for each in inner.ops if each in moved]
                inner.ops = [each for each in inner.ops if each not in moved]
        ops.append(op)
    block.ops = ops


def _invariant_memrefs(owner: Op, block: Block, written: Collection[str]) -> set[Op]:
    # A barrier may order a read after stores through another argument.
    may_read = isinstance(owner, AnyLoop) and not any(
        isinstance(op, Barrier) for op in block.walk()
    )

    def can_move(op: Op) -> bool:
        if isinstance(op, Load | Gather) and op.result.is_scalar:
            memref = op.memref.memref
            return may_read and not (memref.is_in_lds or memref.tensor in written)
        return op.effects is Effect.NONE

    changing = set(block.arguments)
    for op in block.ops:
        if not (can_move(op) and changing.isdisjoint(op.operands)):
            changing.update(op.results)
    found: set[Op] = set()
    needed: set[Value] = set()
    for op in reversed(block.ops):
        is_memref = isinstance(op, Argument) and op.result not in changing
        if is_memref or not needed.isdisjoint(op.results):
            found.add(op)
            needed.update(op.operands)
    return found
