"""PTX's conversions of pairs of 8-bit floats. They saturate, and give 0x7F for any NaN."""

from __future__ import annotations

import numpy as np

from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction
from rocke.sim.ops import minifloats
from rocke.sim.values import Array, concatenate, reinterpret

RULES = Rules()

_FORMATS = {"e4m3x2": "fp8e4m3", "e5m2x2": "bf8e5m2"}


def _format(call: Instruction) -> str:
    if not call.detail.endswith(".rn"):
        raise Unsupported(call, f"the simulator cannot call {call.detail}")
    return next(name for spelling, name in _FORMATS.items() if spelling in call.detail)


@RULES.add(*(f"llvm.nvvm.{pair}.to.f16x2.rn" for pair in _FORMATS))
def _widen(decoder: Decoder, call: Instruction) -> Step:
    values = minifloats.code_values(_format(call)).astype(np.float16)
    return decoder.lanewise(call, lambda pair: values.take(reinterpret(pair, np.uint8)))


@RULES.add(*(f"llvm.nvvm.{wide}.to.{pair}.rn" for wide in ("ff", "f16x2") for pair in _FORMATS))
def _narrow(decoder: Decoder, call: Instruction) -> Step:
    name = _format(call)

    def convert(*operands: Array) -> Array:
        values = concatenate(list(reversed(operands)))  # The first of two goes to the high byte.
        values = np.where(np.isnan(values), np.nan, values)
        return reinterpret(minifloats.encode(values, name, saturates=True), np.uint16)

    return decoder.lanewise(call, convert, mixes_elements=True)
