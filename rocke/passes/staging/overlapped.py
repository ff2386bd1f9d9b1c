"""The schedules in which no mma waits for a barrier: its operands were read in front of it.

Each has two barriers in an iteration. Every buffer is refilled behind the first that follows its
reads, so a wait always leaves later copies in flight.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from rocke.catalog.timing import timing_of
from rocke.ir.control import AnyLoop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import Convert, Repack, Rescale, ReshapeInLds, SliceInLds, TiledMma
from rocke.ir.memory_ops import Load, MemoryAccess
from rocke.ir.nodes import Effect, Op, Value
from rocke.ir.ops import Elementwise, Reduce
from rocke.passes.context import Context
from rocke.passes.layouts.origins import is_cheap
from rocke.passes.remarks import SHUFFLE_SCALES
from rocke.passes.staging.forecast import Forecast
from rocke.passes.staging.pace import instruction_count, matrix_cycles
from rocke.passes.staging.residency import bits_per_lane, waves_hide_each_other
from rocke.passes.staging.schedule import Action, Schedule, Step, Waves

# With fewer instructions in an iteration, memory sets the pace and there is nothing to hide under.
_MIN_INSTRUCTIONS = 16

Plans = Mapping[Load, CopyPlan]


def overlapped_schedule(loop: AnyLoop, plans: Plans, context: Context) -> Schedule | None:
    """One of these schedules, if the loop suits any."""
    body, stages = loop.body.ops, context.options.stages
    mmas = [op for op in body if isinstance(op, TiledMma)]
    if not (context.options.overlaps and "overlapped_loops" in context.target.features):
        return None
    if sum(map(instruction_count, mmas)) < _MIN_INSTRUCTIONS or any(
        plan.is_rolled for plan in plans.values()
    ):
        return None
    last = body.index(mmas[-1])
    if obstacle := next((op for op in body[:last] if _keeps_its_place(op, plans, context)), None):
        _remark_on(obstacle, context)
        return None
    feeding = _sources(body, (value for mma in mmas for value in (mma.a, mma.b, *mma.scales)))
    chained = [mma for mma in mmas if mma in feeding]
    if chained and waves_hide_each_other(loop, plans.values(), context):
        return None
    if chained and (schedule := _with_first_mmas_ahead(loop, plans, chained, context)):
        return schedule
    if rescale := next((op for op in body if isinstance(op, Rescale)), None):
        _remark_on(rescale, context)
        return None
    is_plain = not any(_keeps_its_place(op, plans, context) for op in body[last:])
    if is_plain and not chained and _has_long_turns(mmas, context):
        unsuited = [load for load, plan in plans.items() if not (plan.instruction and plan.exact)]
        if not (unsuited or context.options.saves_registers):
            return _ping_pong(body, plans, mmas, context) or _reading_ahead(body, plans, stages)
        if unsuited and all(load.memref.memref.has_compact_scales for load in unsuited):
            cause = (
                "waves do not take turns, since rows of these scales are not whole, aligned words"
            )
            context.remark(unsuited[0].at, cause, f"use half as many waves, or {SHUFFLE_SCALES}")
    return _reading_ahead(body, plans, stages, _copied_first(plans, mmas, context))


def _remark_on(obstacle: Op, context: Context) -> None:
    context.remark(
        obstacle.at,
        "barriers and reads are not overlapped with this loop's mmas, since this comes first"
        " and branches, accesses memory or exchanges data between waves",
        "move it behind the last mma, or out of the loop",
    )


def _has_long_turns(mmas: Sequence[TiledMma], context: Context) -> bool:
    """Whether each SIMD has two waves, whose turns would each cover half of a copy's round trip."""
    target, options, timing = context.target, context.options, timing_of(context.target)
    if "ping_pong" not in target.features or not timing:
        return False
    cycles = sum(instruction_count(mma) * timing.atom_rate(mma.atom).cycles for mma in mmas)
    return options.waves == 2 * target.simds_per_cu and cycles >= timing.memory_latency_cycles


def _copied_first(plans: Plans, mmas: Sequence[TiledMma], context: Context) -> list[Load]:
    """Scales can use the time before the first barrier, in which memory would idle.

    They are then an iteration less far ahead, so half of one must cover their round trip.
    """
    timing = timing_of(context.target)
    if not timing or matrix_cycles(mmas, context) < 2 * timing.memory_latency_cycles:
        return []
    scales = (load for load in plans if load.memref.memref.part == "scales")
    return [load for load in scales if plans[load].counted_copies and plans[load].exact]


def _keeps_its_place(op: Op, plans: Plans, context: Context) -> bool:
    """Whether an operation branches, writes, or may need a barrier of its own."""
    if op.blocks or op.effects & (Effect.WRITE | Effect.ORDERED):
        return True
    if isinstance(op, MemoryAccess):
        is_global_scalar = op.result.tile.size == 1 and not op.memref.memref.is_in_lds
        return op not in plans and not is_global_scalar
    if isinstance(op, Reduce):
        assert op.source.layout
        return any(bit >= context.lane_bits for bit in op.source.layout.weights(op.axis))
    if isinstance(op, Convert) and not _is_reread(op, plans):
        assert op.source.layout and op.result.layout
        pairs = zip(op.source.layout.threads, op.result.layout.threads, strict=True)
        return any(old is not None and old != new for old, new in pairs)
    return bool(op.effects) or isinstance(op, ReshapeInLds | SliceInLds | Repack)


def _is_reread(op: Op, plans: Plans) -> bool:
    """Whether this is a conversion that becomes another read of a load's buffer."""
    if not (isinstance(op, Convert) and isinstance(op.source.op, Load) and op.source.op in plans):
        return False
    assert op.result.layout
    return any(layout.threads == op.result.layout.threads for layout in op.source.op.readers)


def _sources(body: Sequence[Op], values: Iterable[Value]) -> set[Op]:
    """The operations of one iteration that lead to these values."""
    needed, found = set(values), set()
    for op in reversed(body):
        if not needed.isdisjoint(op.results):
            found.add(op)
            needed.update(op.operands)
    return found


def _buffers(plans: Plans, stages: int) -> int:
    """How many stages the ring has; 0 if they are too few for reads to go ahead."""
    if any(plan.instruction for plan in plans.values()):
        return stages
    # With one, a patch would have to come between a write and the barrier after it.
    return stages - 1 if stages > 2 or all(plan.exact for plan in plans.values()) else 0


def _refill(
    loads: Sequence[Load],
    plans: Plans,
    buffers: int,
    needed_ahead: int,
    started: Sequence[Load] = (),
) -> list[Step]:
    """Fill the buffers that were read last, and complete those that are read next."""
    copied = [load for load in loads if plans[load].instruction]
    fetched = [load for load in loads if not plans[load].instruction]
    ahead = needed_ahead + buffers - 1
    steps = [
        Step(Action.COPY, [load for load in copied if load not in started], ahead),
        Step(Action.WAIT, copied, needed_ahead),
        Step(Action.WRITE, fetched, ahead),
        Step(Action.COPY, fetched, ahead + 1),
    ]
    return [step for step in steps if step.ops]


def _reading_ahead(
    body: Sequence[Op], plans: Plans, stages: int, early: Sequence[Load] = ()
) -> Schedule:
    """One barrier frees a stage early in its iteration; the other publishes the next one late."""
    loads, rest = list(plans), Step(Action.COMPUTE, [op for op in body if op not in plans])
    if not (buffers := _buffers(plans, stages)):
        arrive = [Step(Action.PATCH, loads), Step(Action.BARRIER), Step(Action.COMPUTE, loads)]
        refill = [Step(Action.BARRIER), *_refill(loads, plans, buffers=1, needed_ahead=1)]
        return Schedule(1, [*arrive, *refill, rest], overlaps=True)
    steps = [
        Step(Action.PATCH, [load for load in loads if load not in early], ahead=1),
        Step(Action.COMPUTE, loads),
        *([Step(Action.COPY, early, ahead=buffers - 1)] if early else []),
        Step(Action.BARRIER),
        *_refill(loads, plans, buffers, needed_ahead=1, started=early),
        Step(Action.BARRIER, ahead=1),
        Step(Action.READ, loads, ahead=1),
        rest,
    ]
    return Schedule(buffers, steps, overlaps=True)


def _ping_pong(
    body: Sequence[Op], plans: Plans, mmas: Sequence[TiledMma], context: Context
) -> Schedule | None:
    """Half of the waves run a barrier behind, so each SIMD has one that multiplies and one that
    uses memory.

    One operand is read whole in the first of two turns, and refilled in the second. The other is
    read in both, and refilled in the next iteration's first.
    """
    stages, half = context.options.stages, context.options.waves // 2
    sides = [[mma.a for mma in mmas], [mma.b for mma in mmas]]
    larger = _sources(body, max(sides, key=lambda side: sum(map(bits_per_lane, set(side)))))
    streamed = [load for load in plans if load in larger and load.memref.memref.part == "data"]
    held = [load for load in plans if load not in streamed]
    if not (streamed and held):
        return None
    steps = [
        Step(Action.COMPUTE, held),
        Step(Action.READ, streamed),
        Step(Action.COPY, streamed, ahead=stages - 1),
        Step(Action.TURN),
        Step(Action.COMPUTE, streamed),
        Step(Action.COPY, held, ahead=stages),
        Step(Action.WAIT, list(plans), ahead=1),
        Step(Action.TURN, ahead=1),
        Step(Action.COMPUTE, [op for op in body if op not in plans]),
    ]
    first, second = (Step(Action.BARRIER, waves=Waves(start, half)) for start in (0, half))
    after = [first, Step(Action.PRIORITY, amount=0)]
    return Schedule(stages, steps, before=[second], after=after, overlaps=True)


def _with_first_mmas_ahead(
    loop: AnyLoop, plans: Plans, first: Sequence[TiledMma], context: Context
) -> Schedule | None:
    """For mmas whose results, after some vector work, feed others, as in attention.

    They run an iteration ahead, and so does their vector work up to the first use of a reduction.
    Every mma then has vector work beside it that does not depend on it.
    """
    if not (buffers := _buffers(plans, context.options.stages)):
        return None
    body = loop.body.ops
    products = _sources(body, (mma.result for mma in first))
    rescales = [op for op in body if isinstance(op, Rescale)]
    factors = _sources(body, (op.factor for op in rescales))
    ahead = _with_carried_inputs(loop, products | factors | _first_half(body, first))
    if any(isinstance(op, TiledMma | Rescale) and op not in first for op in ahead):
        return None  # Such as a recurrence through both mmas.
    forecast = Forecast(loop)
    for op in ahead:
        may_be_stale = isinstance(op, MemoryAccess) and not forecast.leaves_alone(op)
        if may_be_stale or _keeps_its_place(op, plans, context):
            return None
    early_loads = [load for load in plans if load in ahead]
    late_loads = [load for load in plans if load not in ahead]
    rereads = [op for op in body if op not in ahead and _is_reread(op, plans)]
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
            *_refill(early_loads, plans, buffers, needed_ahead=2),
        ]
        return Schedule(buffers + 2, [*steps, *work], overlaps=True)
    if rereads or not late_loads:
        return None
    steps = [
        Step(Action.PATCH, early_loads, ahead=2),
        Step(Action.PATCH, late_loads),
        Step(Action.COMPUTE, rescales),
        Step(Action.COMPUTE, early_loads, ahead=1),
        *_refill(late_loads, plans, buffers, needed_ahead=0),
        Step(Action.BARRIER, ahead=1),
        Step(Action.COMPUTE, late_loads),
        *_refill(early_loads, plans, buffers, needed_ahead=2),
    ]
    return Schedule(buffers, [*steps, *work], overlaps=True)


def _first_half(body: Sequence[Op], first: Sequence[TiledMma]) -> set[Op]:
    """What leads to the last elementwise use of a reduction's input; or else of the products."""
    results = {mma.result for mma in first}
    mmas = [op for op in body if isinstance(op, TiledMma) and op not in first]
    between = _sources(body, (value for mma in mmas for value in (mma.a, mma.b)))
    reduced = {op.source for op in between if isinstance(op, Reduce)}
    inputs = reduced or results
    users = [op for op in between if isinstance(op, Elementwise) and inputs & {*op.operands}]
    return _sources(body, (op.result for op in users))


def _with_carried_inputs(loop: AnyLoop, ops: set[Op]) -> set[Op]:
    """Add what gives the carried variables that `ops` use their next values."""
    body, following = loop.body.ops, {each.argument: each.following for each in loop.carried()}
    while True:
        carried = [following[value] for op in ops for value in op.operands if value in following]
        more = _sources(body, carried) - ops
        if not more:
            return ops
        ops = ops | more
