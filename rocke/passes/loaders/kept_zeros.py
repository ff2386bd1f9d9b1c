"""Finds the copies whose rows beyond the tensor need not be made zero again."""

from __future__ import annotations

from collections.abc import Mapping

from rocke.ir.builder import IRBuilder, constant
from rocke.ir.control import AnyLoop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Op, Value
from rocke.ir.types import I32
from rocke.passes.loaders.groups import sources
from rocke.passes.staging.ring import Ring


def mark_kept_zeros(
    loading: Block, plans: Mapping[Op, CopyPlan], rings: Mapping[Op, Ring]
) -> dict[Op, Value]:
    """For each load that keeps its rows through a loop: whether it has filled every stage once.

    Such loops are given a count of their iterations.
    """
    has_zeros: dict[Op, Value] = {}
    for loop in [op for op in loading.walk() if isinstance(op, AnyLoop)]:
        loads = [op for op in loop.body.ops if op in plans and _keeps_rows(op, plans[op], loop)]
        if loads:
            stages = max(rings[load].stages for load in loads)
            has_zeros |= dict.fromkeys(loads, _has_run(loop, stages))
    return has_zeros


def _keeps_rows(load: Op, plan: CopyPlan, loop: AnyLoop) -> bool:
    assert isinstance(load, Load)
    if plan.is_by_lanes or not plan.uses_mbarrier:
        return False
    deciding = sources(loop.body, [load.memref, load.origin[-1 - plan.axis]])
    return deciding.isdisjoint(loop.body.arguments)


def _has_run(loop: AnyLoop, iterations: int) -> Value:
    """In the loop's body, whether this many iterations lie before."""
    ir, count = IRBuilder(at=loop.at), Value(I32)
    has_run = ir.op("eq", count, iterations)
    following = ir.op("where", has_run, count, ir.op("add", count, 1))
    loop.body.ops[:0] = ir.block.ops
    loop.operands.append(constant(0))
    loop.body.arguments.append(count)
    loop.body.yields = [*loop.body.yields, following]
    loop.with_blocks(loop.body).define([*loop.results, Value(I32)])
    return has_run
