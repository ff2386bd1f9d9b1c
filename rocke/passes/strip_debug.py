"""Takes prints and asserts out of the code that ships, with all that only they need."""

from __future__ import annotations

from rocke.ir.control import Control
from rocke.ir.debug_ops import Check, DebugOp, debug_ops
from rocke.ir.module import Module
from rocke.ir.nodes import Block, Effect, Op, Value
from rocke.ir.utils import all_blocks, clone_function
from rocke.language.trace import Trace


def as_shipped(module: Module) -> Module:
    """With the option `debug`, asserts stay, and trap."""
    if not debug_ops(module.function):
        return module
    function = clone_function(module.function)
    for block in list(all_blocks(function.body)):
        trace = Trace(None)
        for op in block.ops:
            trace.at = op.at
            if isinstance(op, Check) and module.options.get("debug"):
                trace.require(op.condition, "the assertion fails")
            elif not isinstance(op, DebugOp):
                trace.add(op)
        block.ops = trace.block.ops
    _sweep(function.body, set())
    return module._replace(function=function)


def _sweep(block: Block, used: set[Value]) -> None:
    """Unlike `remove_unused`, it also removes the loops and branches that are left idle."""
    used.update(block.yields)
    kept = []
    for op in reversed(block.ops):
        if _must_run(op) or not used.isdisjoint(op.results):
            kept.append(op)
            used.update(op.operands)
            for inner in op.blocks:
                _sweep(inner, used)
    block.ops = kept[::-1]


def _must_run(op: Op) -> bool:
    if isinstance(op, Control):
        return any(_must_run(inner) for block in op.blocks for inner in block.ops)
    return bool(op.effects & (Effect.WRITE | Effect.ORDERED))
