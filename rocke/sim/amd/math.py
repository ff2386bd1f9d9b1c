"""AMD's arithmetic, byte and 8-bit float intrinsics."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction, Operand
from rocke.sim.ops import minifloats
from rocke.sim.ops.arithmetic import rounded
from rocke.sim.ops.intrinsics import APPROXIMATED, flushing, in_double, max_number, min_number
from rocke.sim.values import Array, concatenate, reinterpret

RULES = Rules()

_WITH_FP8 = ("CDNA3", "CDNA4", "gfx12", "gfx1250")


@RULES.add(*(f"llvm.amdgcn.{name}" for name in APPROXIMATED))
def _transcendental(decoder: Decoder, call: Instruction) -> Step:
    """The float32 forms take and give zero in place of a denormal, whatever the mode."""
    function = in_double(APPROXIMATED[call.detail.split(".")[2]])
    return decoder.lanewise(call, flushing(function) if call.type.bits == 32 else function)


@RULES.add("llvm.amdgcn.fmed3")
def _median(decoder: Decoder, call: Instruction) -> Step:
    def median(a: Array, b: Array, c: Array) -> Array:
        low, high = min_number(a, b), max_number(a, b)
        has_nan = np.isnan(a) | np.isnan(b) | np.isnan(c)
        return np.where(has_nan, min_number(low, c), max_number(low, min_number(high, c)))

    return decoder.lanewise(call, rounded(median, call.type))


@RULES.add("llvm.amdgcn.perm")
def _permute_bytes(decoder: Decoder, call: Instruction) -> Step:
    def permute(high: Array, low: Array, selector: Array) -> Array:
        both_words = high.astype(np.uint64) << 32 | low
        picks = reinterpret(selector, np.uint8)
        result = both_words >> 8 * (picks & 7) & 255
        if (picks > 7).any():
            sign = (both_words >> 16 * (picks & 3) + 15 & 1) * 255
            special = np.where(picks < 12, sign, np.where(picks == 12, 0, 255).astype(np.uint64))
            result = np.where(picks > 7, special, result)
        return reinterpret(result.astype(np.uint8), np.uint32)

    return decoder.lanewise(call, permute)


def _fp8_format(decoder: Decoder, call: Instruction) -> str:
    if call.detail.endswith("e5m3"):
        raise Unsupported(call, f"the simulator cannot call {call.detail}")
    spelling = "bf8" if "bf8" in call.detail else "fp8"
    return minifloats.fp8_format(spelling, decoder.target.architecture)


@RULES.add(
    *(f"llvm.amdgcn.cvt.{pk}f32.{f8}" for pk in ("", "pk.") for f8 in ("fp8", "bf8")),
    generations=_WITH_FP8,
)
def _from_fp8(decoder: Decoder, call: Instruction) -> Step:
    values = minifloats.code_values(_fp8_format(decoder, call)).astype(np.float32)
    count = call.type.length
    first = decoder.immediate(call, 1) * count
    if first > 3:
        raise Unsupported(call, f"{call.detail} selects byte {first} of a word")
    return decoder.lanewise(
        call,
        lambda word: values.take(reinterpret(word, np.uint8)[..., first : first + count]),
        arity=1,
    )


@RULES.add("llvm.amdgcn.cvt.pk.fp8.f32", "llvm.amdgcn.cvt.pk.bf8.f32", generations=_WITH_FP8)
def _to_fp8(decoder: Decoder, call: Instruction) -> Step:
    name, shift = _fp8_format(decoder, call), 16 * decoder.immediate(call, 3)

    def convert(low: Array, high: Array, old: Array) -> Array:
        pair = reinterpret(minifloats.encode(concatenate([low, high]), name), np.uint16)
        return np.asarray(pair.astype(np.uint32) << shift | old & 0xFFFF0000 >> shift)

    low, high, old, _ = call.operands
    if old.term == "poison":
        # The half that is written is sound, so the other is rubbish and not poison.
        call = replace(call, operands=(low, high, Operand(old.type, "undef")))
    return decoder.lanewise(call, convert, arity=3)
