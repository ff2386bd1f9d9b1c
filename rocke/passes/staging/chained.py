"""The overlapped schedule for a loop in which one mma feeds another."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.ir.control import AnyLoop
from rocke.ir.layout_ops import Rescale, TiledMma
from rocke.ir.memory_ops import MemoryAccess
from rocke.ir.nodes import Op
from rocke.ir.ops import Elementwise, Reduce
from rocke.passes.context import Context
from rocke.passes.layouts.origins import is_cheap
from rocke.passes.staging.forecast import Forecast
from rocke.passes.staging.overlap_parts import (
    Plans,
    is_reread,
    keeps_its_place,
    refill_steps,
    ring_stages,
    sources_of,
)
from rocke.passes.staging.schedule import Action, Schedule, Step


def with_first_mmas_ahead(
    loop: AnyLoop, plans: Plans, first: Sequence[TiledMma], context: Context
) -> Schedule | None:
    """For mmas whose results, after some vector work, feed others, as in attention.

    They run an iteration ahead, and so does their vector work up to the first use of a reduction.
    Every mma then has vector work beside it that does not depend on it.
    """
    if not (buffers := ring_stages(plans, context.options.stages)):
        return None
    body = loop.body.ops
    products = sources_of(body, (mma.result for mma in first))
    rescales = [op for op in body if isinstance(op, Rescale)]
    factors = sources_of(body, (op.factor for op in rescales))
    ahead = _with_carried_inputs(loop, products | factors | _first_half(body, first))
    if any(isinstance(op, TiledMma | Rescale) and op not in first for op in ahead):
        return None  # Such as a recurrence through both mmas.
    forecast = Forecast(loop)
    for op in ahead:
        may_be_stale = isinstance(op, MemoryAccess) and not forecast.leaves_alone(op)
        if may_be_stale or keeps_its_place(op, plans, context):
            return None
    early_loads = [load for load in plans if load in ahead]
    late_loads = [load for load in plans if load not in ahead]
    rereads = [op for op in body if op not in ahead and is_reread(op, plans)]
    rest = [op for op in body if op not in ahead and op not in plans and op not in rereads]
    used_late = {value for op in rest for value in op.operands}
    if not early_loads or any(load.result in used_late for load in early_loads):
        return None

    def among(ops: set[Op]) -> list[Op]:
        return [op for op in body if op in ops and op not in plans]

    work = [
        Step(Action.BARRIER, ahead=2),
        Step(Action.READ, early_loads, ahead=2),
        Step(Action.COMPUTE, among(products), ahead=1),
        Step(Action.COMPUTE, [op for op in rest if op not in rescales]),
        Step(Action.COMPUTE, among(ahead - products), ahead=1),
    ]
    has_much_work = any(isinstance(op, Reduce | Rescale) or not is_cheap(op) for op in body)
    if rereads and not late_loads and has_much_work:
        # A tile that both kinds of mma read stays in LDS for two more iterations.
        context.has_deeper_ring = True
        steps = [
            Step(Action.PATCH, early_loads, ahead=2),
            Step(Action.COMPUTE, rescales),
            Step(Action.COMPUTE, early_loads, ahead=1),
            Step(Action.REREAD, rereads),
            *refill_steps(early_loads, plans, buffers, needed_ahead=2),
        ]
        return Schedule(buffers + 2, [*steps, *work], overlaps=True)
    if rereads or not late_loads:
        return None
    steps = [
        Step(Action.PATCH, early_loads, ahead=2),
        Step(Action.PATCH, late_loads),
        Step(Action.COMPUTE, rescales),
        Step(Action.COMPUTE, early_loads, ahead=1),
        *refill_steps(late_loads, plans, buffers, needed_ahead=0),
        Step(Action.BARRIER, ahead=1),
        Step(Action.COMPUTE, late_loads),
        *refill_steps(early_loads, plans, buffers, needed_ahead=2),
    ]
    return Schedule(buffers, [*steps, *work], overlaps=True)


def _first_half(body: Sequence[Op], first: Sequence[TiledMma]) -> set[Op]:
    """What leads to the last elementwise use of a reduction's input; or else of the products."""
    results = {mma.result for mma in first}
    mmas = [op for op in body if isinstance(op, TiledMma) and op not in first]
    between = sources_of(body, (value for mma in mmas for value in (mma.a, mma.b)))
    reduced = {op.source for op in between if isinstance(op, Reduce)}
    inputs = reduced or results
    users = [op for op in between if isinstance(op, Elementwise) and inputs & {*op.operands}]
    return sources_of(body, (op.result for op in users))


def _with_carried_inputs(loop: AnyLoop, ops: set[Op]) -> set[Op]:
    """Add what gives the carried variables that `ops` use their next values."""
    body, following = loop.body.ops, {each.argument: each.following for each in loop.carried()}
    while True:
        carried = [following[value] for op in ops for value in op.operands if value in following]
        more = sources_of(body, carried) - ops
        if not more:
            return ops
        ops = ops | more
