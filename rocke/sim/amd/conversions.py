"""AMD's conversions of floats of up to 8 bits, and the mode that makes them saturate.

An intrinsic is named cvt[.scale|.scalef32][.pk[N]].RESULT.SOURCE, and is decoded from that name.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction, Operand
from rocke.sim.ops import minifloats
from rocke.sim.ops.lanes import from_lanes
from rocke.sim.values import Array, concatenate, merge_poison, regroup_poison, reinterpret

RULES = Rules()

_WITH_FP8 = ("CDNA3", "CDNA4", "gfx12", "gfx1250")
_EIGHT_BITS, _SIX_BITS, _WIDE = ("fp8", "bf8"), ("fp6", "bf6"), ("f32", "f16", "bf16")
_BYTE_OR_NIBBLE = (*_EIGHT_BITS, "fp4")
_SUB_BYTE_FORMATS = {"fp6": "fp6e2m3", "bf6": "fp6e3m2", "fp4": "fp4e2m1"}
_SET_REGISTER = "llvm.amdgcn.s.setreg"
_FP16_OVFL = 0x5C1  # hwreg(HW_REG_MODE, 23, 1)
_ARBITER_STALL = 0x9A  # hwreg(HW_REG_WAVE_SCHED_MODE, 2, 1)
_MATRIX = re.compile(r"llvm\.amdgcn\.(mfma|smfmac|wmma|swmmac)")
_ROUNDING = ("fptrunc", "sitofp", "uitofp", "fadd", "fsub", "fmul", "fdiv", "call")
_HALF_WAVE = 16


def _names(prefix: str, results: Sequence[str], sources: Sequence[str]) -> list[str]:
    return [f"llvm.amdgcn.{prefix}.{to}.{of}" for to, of in product(results, sources)]


def _format(decoder: Decoder, call: Instruction, spelling: str) -> str:
    if spelling in _EIGHT_BITS:
        return minifloats.fp8_format(spelling, decoder.target.architecture)
    if spelling not in _SUB_BYTE_FORMATS:
        raise Unsupported(call, f"the simulator cannot call {call.detail}")
    return _SUB_BYTE_FORMATS[spelling]


def _power(scale: Array) -> Array:
    """An fp32 scale, of which only the exponent counts, as in E8M0."""
    return minifloats.code_values("e8m0").take((reinterpret(scale, np.uint32) >> 23) & 0xFF)


def _step(
    decoder: Decoder,
    call: Instruction,
    operands: Sequence[Operand],
    compute: Callable[..., Array],
    check: Step | None = None,
) -> Step:
    """As `Decoder.lanewise`, for operands with other numbers of elements than the result."""
    sources, out = decoder.uses(operands), decoder.result(call)

    def step(context: ExecutionContext) -> None:
        if check:
            check(context)
        context.values[out] = compute(*(context.values[vreg] for vreg in sources))
        poisons = (context.poison[vreg] for vreg in sources)
        context.poison[out] = merge_poison(
            regroup_poison(poison, call.type.length) for poison in poisons if poison is not None
        )

    return step


def _decoding(decoder: Decoder, call: Instruction, part: int) -> Callable[[Array], Array]:
    """A function from the codes' operand to the float64 values that a call reads from it."""
    name = _format(decoder, call, call.detail.rpartition(".")[2])
    values, bits, count = minifloats.code_values(name), minifloats.code_bits(name), call.type.length
    packed = call.operands[0].type
    if (part + 1) * count * bits > packed.bits * packed.length:
        raise Unsupported(call, f"{call.detail} selects part {part}, which is beyond its operand")
    return lambda codes: values.take(minifloats.unpack_codes(codes, bits, part * count, count))


def _rounded(values: Array, call: Instruction) -> Array:
    """A code times a power of two is exact in float32, unless it overflows."""
    return values.astype(np.float32).astype(call.type.dtype)


@RULES.add(
    *_names("cvt", ["f32"], _EIGHT_BITS),
    *_names("cvt.pk", ["f32"], _EIGHT_BITS),
    generations=_WITH_FP8,
)
def _widen(decoder: Decoder, call: Instruction) -> Step:
    decode = _decoding(decoder, call, decoder.immediate(call, 1))
    return _step(decoder, call, call.operands[:1], lambda codes: _rounded(decode(codes), call))


@RULES.add(
    *_names("cvt.scalef32.pk", _WIDE, _BYTE_OR_NIBBLE),
    *_names("cvt.scalef32.pk32", _WIDE, _SIX_BITS),
    generations=["CDNA4"],
)
def _widen_by_power(decoder: Decoder, call: Instruction) -> Step:
    decode = _decoding(decoder, call, decoder.immediate(call, 2) if call.operands[2:] else 0)

    def convert(codes: Array, scale: Array) -> Array:
        return _rounded(decode(codes) * _power(scale), call)

    return _step(decoder, call, call.operands[:2], convert)


@RULES.add(
    *_names("cvt.scale.pk8", _WIDE, _BYTE_OR_NIBBLE),
    *_names("cvt.scale.pk16", _WIDE, _SIX_BITS),
    generations=["gfx1250"],
)
def _widen_by_bytes(decoder: Decoder, call: Instruction) -> Step:
    """Lane l takes a byte of lane l % 16: the first, or in the upper half another for 4 and 6 bits.

    Descriptions differ on whether that is byte 1 or 2, so the two must agree.
    """
    if decoder.immediate(call, 2):
        raise Unsupported(call, f"the simulator runs {call.detail} only with the selector 0")
    decode, word = _decoding(decoder, call, 0), decoder.use(call.operands[1])
    lanes = np.arange(decoder.target.wave_size).reshape(1, 1, -1, 1)
    takes_other_byte = (lanes >= _HALF_WAVE) & (not call.detail.endswith(_EIGHT_BITS))

    def bytes_of_lower_half(scales: Array) -> Array:
        return reinterpret(from_lanes(scales, lanes % _HALF_WAVE), np.uint8)

    def check(context: ExecutionContext) -> None:
        if not isinstance(call.operands[1].term, int):
            context.require_whole_waves(call, "a conversion with scales")
        each = bytes_of_lower_half(context.values[word])
        if index := context.first(takes_other_byte & (each[..., 1:2] != each[..., 2:3])):
            raise context.fault(call, index, "bytes 1 and 2 of the scales for this lane differ")

    def convert(codes: Array, scales: Array) -> Array:
        each = bytes_of_lower_half(scales)
        scale = np.where(takes_other_byte, each[..., 1:2], each[..., :1])
        return _rounded(decode(codes) * minifloats.code_values("e8m0").take(scale), call)

    return _step(decoder, call, call.operands[:2], convert, check)


@RULES.add("llvm.amdgcn.cvt.pkrtz")
def _truncate_pair(decoder: Decoder, call: Instruction) -> Step:
    def truncate(low: Array, high: Array) -> Array:
        values = concatenate([low, high])
        nearest = values.astype(np.float16)
        return np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, 0), nearest)

    return _step(decoder, call, call.operands, truncate)


def _is_narrowing(instruction: Instruction) -> bool:
    detail = instruction.detail
    return detail.startswith("llvm.amdgcn.cvt.") and detail.split(".")[-2] in _EIGHT_BITS


def _has_saturating_mode(decoder: Decoder) -> bool:
    entry = next(iter(decoder.program.blocks.values()))
    calls = (instruction for instruction in entry if instruction.detail == _SET_REGISTER)
    return any(decoder.immediate(call, 0) == _FP16_OVFL for call in calls)


@RULES.add(_SET_REGISTER, generations=_WITH_FP8)
def _set_register(decoder: Decoder, call: Instruction) -> None:
    """MODE.FP16_OVFL, for a whole kernel in which it changes only conversions to 8 bits."""
    if decoder.target.isa == "gfx1250" and decoder.immediate(call, 0) == _ARBITER_STALL:
        return  # It changes only when instructions issue.
    if (decoder.immediate(call, 0), decoder.immediate(call, 1)) != (_FP16_OVFL, 1):
        raise Unsupported(call, "the simulator sets no hardware register but MODE.FP16_OVFL")
    blocks = list(decoder.program.blocks.values())
    if call not in blocks[0] or any(map(_is_narrowing, blocks[0][: blocks[0].index(call)])):
        raise Unsupported(call, "the simulator sets MODE.FP16_OVFL only at the start of a kernel")
    for other in (instruction for block in blocks for instruction in block):
        is_half = other.type.kind == "float" and other.type.bits == 16
        if _MATRIX.match(other.detail) or (is_half and other.opcode in _ROUNDING):
            raise Unsupported(other, "MODE.FP16_OVFL is set, and would change how this overflows")


def _encoding(decoder: Decoder, call: Instruction) -> Callable[[Sequence[Array], Array], Array]:
    """A function from one operand of values, or two that alternate, and a divisor to bytes."""
    name = _format(decoder, call, call.detail.split(".")[-2])
    saturates = _has_saturating_mode(decoder)
    # Only there is an infinity known to saturate on a card.
    saturates_infinity = saturates and decoder.target.architecture == "CDNA4"

    def encode(operands: Sequence[Array], divisor: Array) -> Array:
        values = np.stack(np.broadcast_arrays(*operands), axis=-1).astype(np.float64)
        quotients = values.reshape(*values.shape[:3], -1) / divisor
        is_clamped = np.where(np.isinf(quotients), saturates_infinity, saturates)
        codes = minifloats.encode(quotients, name, is_clamped)
        return minifloats.pack_codes(codes, minifloats.code_bits(name))

    return encode


def _with_part(call: Instruction, old: Array, new: Array, part: int) -> Array:
    size, kept = new.shape[-1], reinterpret(old, np.uint8)
    parts = [kept[..., : part * size], new, kept[..., (part + 1) * size :]]
    return reinterpret(concatenate(parts), call.type.dtype)


def _not_poison(old: Operand) -> Operand:
    """The part that is written is defined, so the rest is garbage and not poison."""
    return Operand(old.type, "undef") if old.term == "poison" else old


@RULES.add(*_names("cvt.pk", _EIGHT_BITS, ["f32"]), generations=_WITH_FP8)
def _narrow(decoder: Decoder, call: Instruction) -> Step:
    encode, part = _encoding(decoder, call), decoder.immediate(call, 3)

    def convert(low: Array, high: Array, old: Array) -> Array:
        return _with_part(call, old, encode([low, high], np.ones(1)), part)

    low, high, old, _ = call.operands
    return _step(decoder, call, [low, high, _not_poison(old)], convert)


@RULES.add(*_names("cvt.scalef32.pk", _BYTE_OR_NIBBLE, _WIDE), generations=["CDNA4"])
def _narrow_pair_by_power(decoder: Decoder, call: Instruction) -> Step:
    encode, part = _encoding(decoder, call), decoder.immediate(call, -1)

    def convert(old: Array, scale: Array, *values: Array) -> Array:
        return _with_part(call, old, encode(values, _power(scale)), part)

    old, *values, scale, _ = call.operands
    return _step(decoder, call, [_not_poison(old), scale, *values], convert)


@RULES.add(
    *_names("cvt.scalef32.2xpk16", _SIX_BITS, ["f32"]),
    *_names("cvt.scalef32.pk32", _SIX_BITS, ["f16", "bf16"]),
    generations=["CDNA4"],
)
def _narrow_words_by_power(decoder: Decoder, call: Instruction) -> Step:
    encode = _encoding(decoder, call)

    def convert(*operands: Array) -> Array:
        return reinterpret(encode(operands[:-1], _power(operands[-1])), np.uint32)

    return _step(decoder, call, call.operands, convert)


RULES.add(
    *_names("cvt.scalef32.pk8", _BYTE_OR_NIBBLE, _WIDE),
    *_names("cvt.scalef32.pk16", _SIX_BITS, _WIDE),
    generations=["gfx1250"],
)(_narrow_words_by_power)
