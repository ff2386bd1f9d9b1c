"""Lane and workgroup ids, and moves between lanes, whichever vendor's intrinsic asks for them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Step
from rocke.sim.llvm.program import Instruction
from rocke.sim.values import Array, merge_poison, poison_or_none, poison_where, uniform


def thread_id(decoder: Decoder, call: Instruction) -> Step:
    def ids(context: ExecutionContext) -> Array:
        _, waves, lanes = context.batch.shape
        if not call.detail.endswith("x"):
            return uniform(0, np.uint32)
        return np.arange(waves * lanes, dtype=np.uint32).reshape(1, waves, lanes, 1)

    return decoder.computed(call, ids)


def group_id(decoder: Decoder, call: Instruction) -> Step:
    def ids(context: ExecutionContext) -> Array:
        column = context.batch.group_ids[:, "xyz".index(call.detail[-1])].astype(np.uint32)
        return (column[:1] if (column == column[0]).all() else column).reshape(-1, 1, 1, 1)

    return decoder.computed(call, ids)


def from_lanes(value: Array, lanes: Array) -> Array:
    """For each lane, the value of the lane that `lanes` names."""
    if value.shape[2] == 1:
        return value
    if lanes.shape[:2] == (1, 1):
        return value.take(lanes.ravel(), axis=2)
    return np.take_along_axis(value, lanes, axis=2)


def shuffle(
    decoder: Decoder,
    call: Instruction,
    data: int,
    selectors: list[int],
    source_lanes: Callable[..., Array],
) -> Step:
    """The step in which each lane reads operand `data` of the lane that the selectors name.

    A read from an inactive lane gives poison.
    """
    source = decoder.use(call.operands[data])
    out = decoder.result(call)
    vregs = decoder.uses([call.operands[n] for n in selectors])
    cause = decoder.cause(call, "it is read from an inactive lane")
    last_lane = decoder.target.wave_size - 1

    def step(context: ExecutionContext) -> None:
        lanes = source_lanes(*(context.values[vreg].astype(np.int64) for vreg in vregs)) & last_lane
        poison = context.poison[source]
        if context.mask is not None and context.mask.shape[2] > 1:
            poison = merge_poison((poison, poison_where(~context.mask, cause)))
        context.values[out] = from_lanes(context.values[source], lanes)
        poison = None if poison is None else poison_or_none(from_lanes(poison, lanes))
        context.poison[out] = merge_poison((poison, *(context.poison[vreg] for vreg in vregs)))

    return step
