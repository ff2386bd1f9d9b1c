"""LLVM's target-independent intrinsics, other than those that touch memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from rocke.sim.context import TRAPPED, ExecutionContext
from rocke.sim.decoder import Decoder, Rule, Rules, Step, Unsupported, Violation
from rocke.sim.llvm import program as ir
from rocke.sim.llvm.program import Instruction, Type
from rocke.sim.ops.arithmetic import Function, overflow, rounded, wrapping
from rocke.sim.values import (
    Array,
    from_bytes,
    merge_poison,
    narrow,
    signed,
    sum_for_narrowing,
    to_bytes,
    widen,
    wrap,
)

RULES = Rules()


def _signed_zero_aware(choose: Function, zeros: Function) -> Function:
    """A minimum or maximum for which -0 is below +0. Equal operands differ at most in sign."""

    def compute(a: Array, b: Array) -> Array:
        # numpy's fmin and fmax may return a signalling NaN, and multiplying quiets it.
        result = choose(a * 1, b * 1)
        equal = a == b
        if not equal.any():
            return result
        bits = f"u{a.itemsize}"
        return np.where(equal, zeros(a.view(bits), b.view(bits)).view(a.dtype), result)

    return compute


min_number = _signed_zero_aware(np.fmin, np.bitwise_or)
max_number = _signed_zero_aware(np.fmax, np.bitwise_and)


def _round_half_away(value: Array) -> Array:
    integral = np.trunc(value)
    return np.where(np.abs(value - integral) >= 0.5, integral + np.sign(value), integral)


def in_double(function: Function) -> Function:
    """A function computed in float64, since numpy's float32 ones vary with the CPU."""
    return lambda *values: function(*(v.astype(np.float64) for v in values)).astype(values[0].dtype)


def flushing(function: Function) -> Function:
    """A float32 function that takes and gives zero in place of a denormal."""

    def flush(value: Array) -> Array:
        return np.where(np.abs(value) < np.finfo(np.float32).tiny, value * 0, value)

    return lambda value: flush(function(flush(value)))


# What GPUs have approximate instructions for.
APPROXIMATED: dict[str, Function] = {
    "exp2": np.exp2,
    "log": np.log2,
    "rcp": np.reciprocal,
    "rsq": lambda value: 1 / np.sqrt(value),
    "sqrt": np.sqrt,
}
_FLOAT: dict[str, Function] = {
    "fabs": np.abs,
    "copysign": np.copysign,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": _round_half_away,
    **dict.fromkeys(("rint", "nearbyint", "roundeven"), np.rint),
    "sqrt": np.sqrt,
    "canonicalize": lambda value: value * 1,
    **dict.fromkeys(("minnum", "minimumnum"), min_number),
    **dict.fromkeys(("maxnum", "maximumnum"), max_number),
    "minimum": _signed_zero_aware(np.minimum, np.bitwise_or),
    "maximum": _signed_zero_aware(np.maximum, np.bitwise_and),
    "exp10": in_double(lambda value: 10.0**value),
    "pow": in_double(np.power),
    **{
        name: in_double(getattr(np, name))
        for name in ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "tanh")
    },
}


def _fused_multiply_add(type: Type) -> Function:
    def exact(a: float, b: float, c: float) -> float:
        try:
            return float(Fraction(a) * Fraction(b) + Fraction(c)) or a * b + c
        except (OverflowError, ValueError):
            return a * b + c

    if type.bits == 64:
        return np.vectorize(exact, otypes=[np.float64])
    return lambda a, b, c: narrow(
        sum_for_narrowing(a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)),
        type.dtype,
    )


def _load_exponent(type: Type) -> Function:
    def compute(value: Array, exponent: Array) -> Array:
        power = signed(exponent, ir.integer(8 * exponent.itemsize)).astype(np.int64)
        power = np.clip(power, -4096, 4096).astype(np.int32)
        return narrow(np.ldexp(value.astype(np.float64), power), type.dtype)

    return compute


def _on_signed(function: Function) -> Callable[[Type], Function]:
    return lambda type: lambda *values: wrap(function(*(signed(v, type) for v in values)), type)


def _bits(value: Array, type: Type) -> Array:
    """The bits of each element along a new last axis, lowest first."""
    flat = np.unpackbits(to_bytes(value, type), -1, type.bits * type.length, bitorder="little")
    return flat.reshape(*value.shape, type.bits)


def _count(of: Function) -> Callable[[Type], Function]:
    return lambda type: lambda value: wrap(of(_bits(value, type)).sum(axis=-1), type)


def _reverse(unit: int) -> Callable[[Type], Function]:
    def reverse(value: Array, type: Type) -> Array:
        bits = _bits(value, type).reshape(*value.shape, -1, unit)[..., ::-1, :]
        return from_bytes(np.packbits(bits.reshape(*value.shape[:3], -1), -1, "little"), type)

    return lambda type: lambda value: reverse(value, type)


def _funnel_shift(left: bool) -> Callable[[Type], Function]:
    def shift(high: Array, low: Array, amount: Array, type: Type) -> Array:
        amount = amount % type.bits
        up = amount if left else type.bits - amount
        return wrap((high << up) | (low >> (type.bits - up)), type)

    return lambda type: lambda high, low, amount: shift(high, low, amount, type)


def _saturating(opcode: str, is_signed: bool) -> Callable[[Type], Function]:
    def build(type: Type) -> Function:
        compute = wrapping(opcode, type)
        wrapped = overflow(opcode, type, is_signed)
        ones = (1 << type.bits) - 1
        unsigned_limit = ones if opcode == "add" else 0

        def saturate(a: Array, b: Array) -> Array:
            result = compute(a, b)
            limit = (a >> (type.bits - 1)) + (ones >> 1) if is_signed else unsigned_limit
            return np.where(wrapped(a, b, result), limit, result)

        return saturate

    return build


def _saturating_shift(is_signed: bool) -> Callable[[Type], Function]:
    def build(type: Type) -> Function:
        ones = (1 << type.bits) - 1

        def shift(value: Array, amount: Array) -> Array:
            result = wrap(value << amount, type)
            if not is_signed:
                return np.where(result >> amount == value, result, ones)
            is_exact = signed(result, type) >> signed(amount, type) == signed(value, type)
            return np.where(is_exact, result, (value >> (type.bits - 1)) + (ones >> 1))

        return shift

    return build


# Each entry makes the function for the type of the first operand.
_BY_TYPE: dict[str, Callable[[Type], Function]] = {
    "fma": _fused_multiply_add,
    "fmuladd": _fused_multiply_add,
    "ldexp": _load_exponent,
    "umin": lambda type: np.minimum,
    "umax": lambda type: np.maximum,
    "smin": _on_signed(np.minimum),
    "smax": _on_signed(np.maximum),
    "ctpop": _count(lambda bits: bits),
    "bswap": _reverse(8),
    "bitreverse": _reverse(1),
    "ushl.sat": _saturating_shift(is_signed=False),
    "sshl.sat": _saturating_shift(is_signed=True),
    "fshl": _funnel_shift(left=True),
    "fshr": _funnel_shift(left=False),
    **{f"{s}{op}.sat": _saturating(op, s == "s") for s in "su" for op in ("add", "sub")},
}
# These have a second operand that makes one input poison.
_WITH_POISON_FLAG: dict[str, Callable[[Type], Function]] = {
    "abs": _on_signed(np.abs),
    "ctlz": _count(lambda bits: bits[..., ::-1].cumsum(axis=-1) == 0),
    "cttz": _count(lambda bits: bits.cumsum(axis=-1) == 0),
}


def _float_rule(function: Function) -> Rule:
    return lambda decoder, call: decoder.lanewise(call, rounded(function, call.type))


def _typed_rule(build: Callable[[Type], Function]) -> Rule:
    return lambda decoder, call: decoder.lanewise(call, build(call.type))


RULES.table.update({f"llvm.{name}": _float_rule(f) for name, f in _FLOAT.items()})
RULES.table.update({f"llvm.{name}": _typed_rule(build) for name, build in _BY_TYPE.items()})


@RULES.add(*(f"llvm.{name}" for name in _WITH_POISON_FLAG))
def _with_poison_flag(decoder: Decoder, call: Instruction) -> Step:
    name = call.detail.split(".")[1]
    excluded = 1 << (call.type.bits - 1) if name == "abs" else 0
    violation: Violation | None = None
    if decoder.immediate(call, 1):
        violation = Violation(
            lambda a, r: a == excluded, f"{call.detail} is given the value it excludes"
        )
    return decoder.lanewise(call, _WITH_POISON_FLAG[name](call.type), violation, arity=1)


@RULES.add("llvm.scmp", "llvm.ucmp")
def _three_way_compare(decoder: Decoder, call: Instruction) -> Step:
    type = call.operands[0].type

    def compare(a: Array, b: Array) -> Array:
        if call.detail.startswith("llvm.s"):
            a = signed(a, type)
            b = signed(b, type)
        return wrap(np.select([a > b, a < b], [1, -1], 0), call.type)

    return decoder.lanewise(call, compare)


@RULES.add(*(f"llvm.{s}{op}.with.overflow" for s in "su" for op in ("add", "sub", "mul")))
def _with_overflow(decoder: Decoder, call: Instruction) -> Step:
    name = call.detail.split(".")[1]
    type = call.operands[0].type
    compute = wrapping(name[1:], type)
    wrapped = overflow(name[1:], type, name[0] == "s")
    vregs = decoder.uses(call.operands)
    out = decoder.result(call)

    def step(context: ExecutionContext) -> None:
        a, b = (context.values[vreg] for vreg in vregs)
        result = compute(a, b)
        context.values[out] = result, np.broadcast_to(wrapped(a, b, result), result.shape)
        context.poison[out] = (merge_poison(context.poison[vreg] for vreg in vregs),) * 2

    return step


@RULES.add("llvm.is.fpclass", "llvm.amdgcn.class")
def _classify(decoder: Decoder, call: Instruction) -> Step:
    type = call.operands[0].type
    fraction_bits = {ir.HALF: 10, ir.BFLOAT: 7, ir.FLOAT: 23, ir.DOUBLE: 52}[
        type.members[0] if type.members else type
    ]

    def classify(value: Array, wanted: Array) -> Array:
        size = np.abs(widen(value))
        bits = np.abs(value).view(f"u{value.itemsize}")
        quiet = (bits >> (fraction_bits - 1)) & 1
        # The classes count outwards from the zeros: subnormal, normal, infinite.
        distance = np.select([np.isinf(size), (bits >> fraction_bits) > 0, size > 0], [3, 2, 1], 0)
        bit = np.where(np.signbit(value), 5 - distance, 6 + distance)
        return np.asarray(
            ((wanted >> np.where(np.isnan(size), quiet.astype(np.int64), bit)) & 1) != 0
        )

    return decoder.lanewise(call, classify)


@RULES.add("llvm.vector.reduce")
def _reduce_vector(decoder: Decoder, call: Instruction) -> Step:
    name = call.detail.split(".")[3]
    type = call.type
    floats: dict[str, Function] = {"fadd": np.add, "fmul": np.multiply}
    floats |= {"fmin": min_number, "fmax": max_number}
    combine: Function
    if name in ("add", "mul"):
        combine = wrapping(name, type)
    elif name in ("and", "or", "xor"):
        combine = getattr(np, f"bitwise_{name}")
    elif name in _BY_TYPE:
        combine = _BY_TYPE[name](type)
    elif name in floats or name[1:] in _FLOAT:
        combine = rounded(floats.get(name) or _FLOAT[name[1:]], type)
    else:
        raise Unsupported(call, f"the simulator cannot call {call.detail}")

    def fold(*operands: Array) -> Array:
        return reduce(combine, [v[..., n : n + 1] for v in operands for n in range(v.shape[3])])

    return decoder.lanewise(call, fold, mixes_elements=True)


@RULES.add("llvm.experimental.cttz.elts")
def _count_trailing_zero_elements(decoder: Decoder, call: Instruction) -> Step:
    def count(vector: Array) -> Array:
        zeros = (vector != 0).cumsum(axis=-1) == 0
        return wrap(zeros.sum(axis=-1, keepdims=True), call.type)

    violation: Violation | None = None
    if decoder.immediate(call, 1):
        violation = Violation(
            lambda vector, _: ~vector.any(axis=-1, keepdims=True),
            f"{call.detail} is given the vector of zeros that it excludes",
        )
    return decoder.lanewise(call, count, violation, arity=1, mixes_elements=True)


@RULES.add("llvm.get.active.lane.mask")
def _active_lane_mask(decoder: Decoder, call: Instruction) -> Step:
    steps = np.arange(call.type.length, dtype=np.uint64)
    return decoder.lanewise(
        call, lambda base, end: (base < end) & (steps < end - base), mixes_elements=True
    )


@RULES.add("llvm.vector.reverse")
def _reverse_vector(decoder: Decoder, call: Instruction) -> Step:
    return decoder.lanewise(call, lambda vector: vector[..., ::-1].copy(), mixes_elements=True)


@RULES.add("llvm.fptosi.sat", "llvm.fptoui.sat")
def _saturating_conversion(decoder: Decoder, call: Instruction) -> Step:
    bits = call.type.bits
    low = -(1 << (bits - 1)) if call.detail.startswith("llvm.fptosi") else 0
    high = low + (1 << bits) - 1

    def convert(number: float) -> int:
        whole = 0 if number != number else int(min(max(number, low), high))
        return whole % (1 << bits)

    each = np.vectorize(convert, otypes=[np.uint64])
    return decoder.lanewise(call, lambda value: wrap(each(value.astype(np.float64)), call.type))


@RULES.add("llvm.expect", "llvm.ssa.copy")
def _expect(decoder: Decoder, call: Instruction) -> Step:
    return decoder.lanewise(call, lambda value: value, arity=1)


@RULES.add("llvm.assume")
def _assume(decoder: Decoder, call: Instruction) -> Step:
    claim = decoder.use(call.operands[0])

    def step(context: ExecutionContext) -> None:
        context.refuse_poison(call, context.poison[claim], "the assumption")
        if index := context.first(~context.values[claim]):
            raise context.fault(call, index, "an assumption given to LLVM is false")

    return step


@RULES.add("llvm.trap")
def _trap(decoder: Decoder, call: Instruction) -> Step:
    def step(context: ExecutionContext) -> None:
        raise context.fault(call, context.leader(), TRAPPED)

    return step


@RULES.add("llvm.lifetime", "llvm.dbg", "llvm.donothing", "llvm.sideeffect")
def no_effect(decoder: Decoder, call: Instruction) -> None:
    """The rule for a hint, which leaves no step."""


@RULES.add("asm")
def _inline_assembly(decoder: Decoder, call: Instruction) -> Step | None:
    """Run empty assembly, which only steers register allocation and returns its tied operand."""
    constraints = [c for c in call.flags[0].split(",") if not c.startswith("~")]
    if not call.detail and call.type is ir.VOID:
        return None
    if call.detail or "0" not in constraints:
        raise Unsupported(call, f'the simulator cannot run asm "{call.detail}", "{call.flags[0]}"')
    tied = call.operands[constraints.index("0") - 1]
    return decoder.lanewise(replace(call, operands=(tied,)), lambda value: value)


@RULES.add("llvm.arithmetic.fence")
def _arithmetic_fence(decoder: Decoder, call: Instruction) -> Step:
    return decoder.lanewise(call, lambda value: value)
