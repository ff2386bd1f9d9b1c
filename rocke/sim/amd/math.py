"""AMD's arithmetic and byte intrinsics."""

from __future__ import annotations

import numpy as np

from rocke.sim.decoder import Decoder, Rules, Step
from rocke.sim.llvm.program import Instruction
from rocke.sim.ops.arithmetic import rounded
from rocke.sim.ops.intrinsics import APPROXIMATED, flushing, in_double, max_number, min_number
from rocke.sim.values import Array, reinterpret

RULES = Rules()


@RULES.add(*(f"llvm.amdgcn.{name}" for name in APPROXIMATED))
def _transcendental(decoder: Decoder, call: Instruction) -> Step:
    """Compute an approximate function. The float32 forms flush denormals, whatever the mode."""
    function = in_double(APPROXIMATED[call.detail.split(".")[2]])
    return decoder.lanewise(call, flushing(function) if call.type.bits == 32 else function)


@RULES.add("llvm.amdgcn.fmed3")
def _median(decoder: Decoder, call: Instruction) -> Step:
    def median(a: Array, b: Array, c: Array) -> Array:
        low = min_number(a, b)
        high = max_number(a, b)
        has_nan = np.isnan(a) | np.isnan(b) | np.isnan(c)
        return np.where(has_nan, min_number(low, c), max_number(low, min_number(high, c)))

    return decoder.lanewise(call, rounded(median, call.type))


@RULES.add("llvm.amdgcn.perm")
def _permute_bytes(decoder: Decoder, call: Instruction) -> Step:
    def permute(high: Array, low: Array, selector: Array) -> Array:
        both_words = (high.astype(np.uint64) << 32) | low
        picks = reinterpret(selector, np.uint8)
        result = (both_words >> (8 * (picks & 7))) & 255
        if (picks > 7).any():
            sign = ((both_words >> (16 * (picks & 3) + 15)) & 1) * 255
            special = np.where(picks < 12, sign, np.where(picks == 12, 0, 255).astype(np.uint64))
            result = np.where(picks > 7, special, result)
        return reinterpret(result.astype(np.uint8), np.uint32)

    return decoder.lanewise(call, permute)
