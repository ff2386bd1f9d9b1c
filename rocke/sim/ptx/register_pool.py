"""setmaxnreg, by which the warpgroups of a workgroup pass registers to each other."""

from __future__ import annotations

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Gate
from rocke.sim.ptx.assembly import Statement, statement
from rocke.sim.ptx.engine import require_whole_warpgroups
from rocke.sim.ptx.ordering import WARPGROUP_WAVES
from rocke.sim.ptx.state import ordering_of
from rocke.sim.values import Array, first_true

_REGISTER_FILE = 65536
_COUNTS = range(24, 257, 8)


@statement("setmaxnreg.(inc|dec).sync.aligned.u32")
def _set_register_count(decoder: Decoder, found: Statement) -> Gate:
    found.require_arguments(1)
    call = found.call
    count = found.literal(0)
    if count not in _COUNTS:
        raise found.refusal(f"the count must be a multiple of 8 from 24 to 256, not {count}")
    increases = ".inc." in found.opcode
    share = _REGISTER_FILE // (decoder.program.max_threads * decoder.program.resident_groups)
    at_launch = min(share - share % _COUNTS.step, _COUNTS[-1])

    def arrive(context: ExecutionContext) -> None:
        require_whole_warpgroups(context, call, "setmaxnreg")
        ordering = ordering_of(context)
        waves = ordering.active_waves(context)
        change = count - at_launch - ordering.extra_registers
        if index := first_true(waves & (change < 0 if increases else change > 0)):
            message = f"{found.opcode} cannot go from {count - change[index]} registers to {count}"
            raise context.fault(call, index, message)
        if increases:
            ordering.awaited_registers[waves] = change[waves]
        else:
            ordering.extra_registers[waves] += change[waves]

    def passing(context: ExecutionContext) -> Array | None:
        ordering = ordering_of(context)
        awaited, extra = ordering.awaited_registers, ordering.extra_registers
        for first in range(0, ordering.waves, WARPGROUP_WAVES):
            warpgroup = slice(first, first + WARPGROUP_WAVES)
            granted = extra.sum(axis=1) + awaited[:, warpgroup].sum(axis=1) <= 0
            extra[granted, warpgroup] += awaited[granted, warpgroup]
            awaited[granted, warpgroup] = 0
        served = np.asarray(awaited == 0)[:, :, None, None]
        return served if context.first(~served) else None

    return Gate(arrive, passing)
