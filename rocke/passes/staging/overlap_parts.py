"""What the overlapped schedules share: what may move in a loop, and the steps of a refill."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import Convert, Repack, ReshapeInLds, SliceInLds
from rocke.ir.memory_ops import Load, MemoryAccess
from rocke.ir.nodes import Effect, Op, Value
from rocke.ir.ops import Reduce
from rocke.ir.scan_ops import AlongAxis, Splice
from rocke.passes.context import Context
from rocke.passes.layouts.views import crosses_waves
from rocke.passes.staging.rereads import crosses_threads, reads_in
from rocke.passes.staging.schedule import Action, Step

Plans = Mapping[Load, CopyPlan]


def keeps_its_place(op: Op, plans: Plans, context: Context) -> bool:
    """Whether an operation branches, writes, or may need a barrier of its own."""
    if op.blocks or op.effects & (Effect.WRITE | Effect.ORDERED):
        return True
    if isinstance(op, MemoryAccess):
        is_global_scalar = op.result.tile.size == 1 and not op.memref.memref.is_in_lds
        return op not in plans and not is_global_scalar
    if isinstance(op, Reduce):
        assert op.source.layout
        return any(bit >= context.lane_bits for bit in op.source.layout.weights(op.axis))
    if isinstance(op, AlongAxis | Splice):
        return crosses_waves(op, context.lane_bits)
    if is_reread(op, plans):
        return False
    if isinstance(op, Convert):
        return crosses_threads(op)
    return bool(op.effects) or isinstance(op, ReshapeInLds | SliceInLds | Repack)


def is_reread(op: Op, plans: Plans) -> bool:
    """Whether this is a conversion or a slice that becomes another read of a load's buffer."""
    load = op.operands[0].op if op.operands else None
    return isinstance(load, Load) and load in plans and reads_in(op, load.result, load.readers)


def sources_of(body: Sequence[Op], values: Iterable[Value]) -> set[Op]:
    """The operations of one iteration that lead to these values."""
    needed, found = set(values), set()
    for op in reversed(body):
        if not needed.isdisjoint(op.results):
            found.add(op)
            needed.update(op.operands)
    return found


def ring_stages(plans: Plans, stages: int) -> int:
    """How many stages the ring has; 0 if they are too few for reads to go ahead."""
    if any(plan.instruction for plan in plans.values()):
        return stages
    # With one, a patch would have to come between a write and the barrier after it.
    return stages - 1 if stages > 2 or all(plan.exact for plan in plans.values()) else 0


def refill_steps(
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
    if any(plans[load].is_tensor_gather for load in copied):
        # Gathers are spread over an iteration and have their own counter, so their wait goes last.
        steps.append(steps.pop(1))
    return [step for step in steps if step.ops]
