"""cp.async: each lane copies a vector to shared memory, to land as the lane arrives or waits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Step
from rocke.sim.ops.memory import address_in
from rocke.sim.ptx.assembly import Statement, defined, statement
from rocke.sim.ptx.lds import MBARRIER_BYTES
from rocke.sim.ptx.state import lds_of
from rocke.sim.values import entry_at, intersect

_BYTES = 16


@statement("cp.async.cg.shared(::cta)?.global")
def _lane_copy(decoder: Decoder, found: Statement) -> Step:
    """The last operand is the size of the source, or a predicate that makes that size zero."""
    is_tested = found.arguments[-1][0] == "!"
    if is_tested:
        found = replace(found, arguments=(*found.arguments[:-1], found.arguments[-1][1:]))
    found.require_arguments(1, 1, 1, 1)
    if found.literal(2) != _BYTES:
        raise found.refusal(f"it copies only {_BYTES} bytes")
    call = found.call
    operands = found.operands(0) + found.operands(1) + found.operands(3)
    destination, source, length = decoder.uses(operands)
    cause = decoder.cause(call, "a copy that its lane has not tied to an mbarrier")

    def step(context: ExecutionContext) -> None:
        place = address_in(context, call, destination, _BYTES)
        address = address_in(context, call, source, _BYTES)
        sizes = defined(context, call, length, "the size of the source")
        if is_tested:
            sizes = np.where(sizes != 0, _BYTES, 0)
        if index := context.first(sizes > _BYTES):
            raise context.fault(
                call, index, f"a source of {entry_at(sizes, index)} bytes is too long"
            )
        data = np.zeros((*context.batch.shape, _BYTES), np.uint8)
        for size in np.unique(sizes[(sizes > 0) & (sizes <= _BYTES)]).tolist():
            lanes = intersect(context.mask, sizes == size)
            read = context.state.global_memory.read(context, call, address, size, lanes)
            np.copyto(data[..., :size], read, where=lanes)
        lds_of(context).start_lane_copy(context, call, place, data, cause)

    return step


@statement("cp.async.mbarrier.arrive.noinc.shared(::cta)?.b64")
def _arrive_after_copies(decoder: Decoder, found: Statement) -> Step:
    found.require_arguments(1)
    call, (place,) = found.call, decoder.uses(found.operands(0))

    def step(context: ExecutionContext) -> None:
        lds, address = lds_of(context), address_in(context, call, place, MBARRIER_BYTES)
        lds.land_lane_copies(context)
        lds.use_mbarrier(context, call, address)
        for mbarrier, lanes in lds.mbarriers_at(context, call, address):
            mbarrier.arrive(context, call, lanes, np.zeros(1, int))

    return step


@statement("cp.async.wait_all")
def _wait_for_lane_copies(decoder: Decoder, found: Statement) -> Step:
    found.require_arguments()
    return lambda context: lds_of(context).land_lane_copies(context)
