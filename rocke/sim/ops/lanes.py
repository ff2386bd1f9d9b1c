"""Lane and workgroup ids, and moves between lanes, whichever vendor's intrinsic asks for them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Step
from rocke.sim.llvm.program import Instruction
from rocke.sim.values import Array, uniform, unless_clean, worst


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
    """Each lane reads operand `data` of the lane that the selectors name, which must be active."""
    source, out = decoder.use(call.operands[data]), decoder.result(call)
    slots = decoder.uses([call.operands[n] for n in selectors])
    cause = decoder.cause(call, "it is read from an inactive lane")
    last_lane = decoder.target.wave_size - 1

    def step(context: ExecutionContext) -> None:
        lanes = source_lanes(*(context.values[slot].astype(np.int64) for slot in slots)) & last_lane
        poison = context.poison[source]
        if context.mask is not None and context.mask.shape[2] > 1:
            poison = worst((poison, ~context.mask * cause))
        context.values[out] = from_lanes(context.values[source], lanes)
        poison = None if poison is None else unless_clean(from_lanes(poison, lanes))
        context.poison[out] = worst((poison, *(context.poison[slot] for slot in slots)))

    return step
