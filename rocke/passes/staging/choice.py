"""Chooses a loop's schedule, and holds those in which an iteration starts with its barrier."""

from __future__ import annotations

from collections.abc import Mapping

from rocke.ir.control import AnyLoop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import TiledMma
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Op
from rocke.ir.utils import count_uses
from rocke.passes.context import Context
from rocke.passes.staging.overlapped import overlapped_schedule
from rocke.passes.staging.schedule import Action, Schedule, Step


def choose_schedule(loop: AnyLoop, plans: Mapping[Load, CopyPlan], context: Context) -> Schedule:
    if overlapped := overlapped_schedule(loop, plans, context):
        return overlapped
    stages, loads, body = context.options.stages, list(plans), loop.body.ops
    if all(plan.instruction is None for plan in plans.values()):
        return _through_registers(loads, body, stages)
    if running := _mmas_to_leave_running(loop, plans, context):
        return _with_mmas_running(loads, body, running, stages)
    return _with_async_copies(loads, body, stages)


def _through_registers(loads: list[Load], body: list[Op], stages: int) -> Schedule:
    """The registers are one of the stages."""
    arrive = [Step(Action.PATCH, loads), Step(Action.BARRIER)]
    work = [Step(Action.COPY, loads, ahead=stages - 1), Step(Action.COMPUTE, body)]
    if stages == 2:  # There is one buffer, which can be refilled only once it has been read.
        refill = [Step(Action.BARRIER), Step(Action.WRITE, loads, ahead=1)]
        return Schedule(1, [*arrive, *work, *refill])
    return Schedule(stages - 1, [*arrive, Step(Action.WRITE, loads, ahead=stages - 2), *work])


def _with_async_copies(loads: list[Load], body: list[Op], stages: int) -> Schedule:
    steps = [
        Step(Action.PATCH, loads),
        Step(Action.WAIT, loads),
        Step(Action.BARRIER),
        Step(Action.COPY, loads, ahead=stages - 1),
        Step(Action.COMPUTE, body),
        Step(Action.WRITE, loads, ahead=stages - 1),
    ]
    return Schedule(stages, steps)


def _with_mmas_running(
    loads: list[Load], body: list[Op], mmas: list[TiledMma], stages: int
) -> Schedule:
    """An iteration's mmas start first. The refill waits only for those of the one before it."""
    operands = [load for load in loads if any(load.result in mma.operands for mma in mmas)]
    rest = [op for op in body if op not in operands and op not in mmas]
    steps = [
        Step(Action.PATCH, loads),
        Step(Action.WAIT, loads),
        Step(Action.COMPUTE, operands),
        Step(Action.START, mmas),
        Step(Action.FINISH, amount=1),
        Step(Action.BARRIER),
        Step(Action.COPY, loads, ahead=stages - 1),
        Step(Action.COMPUTE, rest),
        Step(Action.WRITE, loads, ahead=stages - 1),
    ]
    return Schedule(stages, steps)


def _mmas_to_leave_running(
    loop: AnyLoop, plans: Mapping[Load, CopyPlan], context: Context
) -> list[TiledMma]:
    """Those that only accumulate, from buffers that are ready without a barrier."""
    ready = {
        load.result
        for load, plan in plans.items()
        if load.operand and plan.uses_mbarrier and plan.exact
    }
    running: set[TiledMma] = set()
    for chain in accumulation_chains(loop):
        if all(mma.a in ready and mma.b in ready for mma in chain):
            running.update(chain)
        else:
            context.remark(
                chain[0].at,
                "each iteration waits for this mma, since an operand does not come straight"
                " from an asynchronous copy",
                "load both operands in the loop from aligned tensors, and use them only in mmas",
            )
    return [op for op in loop.body.ops if isinstance(op, TiledMma) and op in running]


def accumulation_chains(loop: AnyLoop) -> list[list[TiledMma]]:
    """For each carried tile that nothing but asynchronous mmas add to or look at, those mmas."""
    uses, chains = count_uses(loop.body), []
    for carried in loop.carried():
        chain, value = [], carried.following
        while uses[value] == 1 and isinstance(value.op, TiledMma) and value.op.is_asynchronous:
            chain.append(value.op)
            value = value.op.acc
        if chain and value is carried.argument and uses[value] == 1:
            chains.append(chain)
    return chains
