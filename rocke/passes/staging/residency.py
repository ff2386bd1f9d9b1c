"""Estimates, before any register is allocated, how many waves will share a SIMD in a loop."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from rocke.ir.control import AnyLoop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import TiledMma
from rocke.ir.nodes import Value
from rocke.layout.lane import REGISTER_BITS
from rocke.passes.context import Context

# For operands on their way from LDS, and for addresses.
_WORKING_REGISTERS = 96
# Of this many waves, one nearly always has an mma ready while the others do vector work.
_ENOUGH_WAVES = 3


def waves_hide_each_other(loop: AnyLoop, plans: Iterable[CopyPlan], context: Context) -> bool:
    """Whether a wave would only lose by spending registers on running some mmas ahead.

    Where an mma holds its wave, only the other waves can work beside it.
    """
    if "mma_holds_wave" not in context.target.features:
        return False
    mmas = [op for op in loop.body.ops if isinstance(op, TiledMma)]
    made = {value for op in loop.body.ops for value in op.results}
    invariants = {value for mma in mmas for value in (mma.a, mma.b) if value not in made}
    bits = sum(map(bits_per_lane, [*invariants, *(mma.result for mma in mmas)]))
    lds_bytes = context.options.stages * sum(plan.size_bytes for plan in plans)
    registers = bits // REGISTER_BITS + _WORKING_REGISTERS
    return context.resident_waves(lds_bytes, registers) >= _ENOUGH_WAVES


def bits_per_lane(value: Value) -> int:
    assert value.layout
    return prod(value.layout.local_shape(value.tile.shape)) * value.tile.dtype.bits
