"""Conversions of single elements, between all types. Every rounding is to nearest, ties to even.

Floats of up to 8 bits saturate, as the host's quantiser does. Floats become integers by
truncation, and saturate too, with NaN as zero. Integers wrap.
"""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen import errata
from rocke.codegen.state import State
from rocke.codegen.tiles import WORD_BITS, Element, node_of, register_type, unpack
from rocke.dtypes import DType, integer_range
from rocke.formats.minifloats import MINIFLOATS
from rocke.ir.lane import F32, F64, I1, I16, I32, LaneType, Node, signed
from rocke.ir.lane_builder import LaneBuilder

FRACTION_BITS = 23
SMALLEST_SCALE_BITS = 1 << 22  # 2^-127, which is subnormal
_F32_DIGITS = 24
_F64_DIGITS = 53
_BIAS = 127
_MAGNITUDE = 0x7FFFFFFF
_INFINITY = 0x7F800000
_QUIET_NAN = 0x7FC00000
_HIGH_HALVES = 0x07060302  # Byte selectors.
_HALF_TYPES = {DType.FP16: "f16", DType.BF16: "bf16"}
_MAX_DIGITS_DEPTH = 4


def widen(b: LaneBuilder, element: Element, dtype: DType) -> Node:
    """The value of an element, in its register type; for narrow floats that is f32."""
    if dtype is DType.BF16 and isinstance(element, tuple):
        source, index = element
        word = b.slice(b.bitcast(source, "i32"), index // 2)
        high = b.integer("and", word, 0xFFFF0000) if index % 2 else b.integer("shl", word, 16)
        return b.bitcast(high, "f32")
    code = node_of(b, element, dtype)
    if dtype.bits >= WORD_BITS or dtype.kind in ("uint", "bool"):
        return code
    if dtype.kind == "int":
        unused_bits = WORD_BITS - dtype.bits
        return b.integer("ashr", b.integer("shl", code, unused_bits), unused_bits)
    if dtype is DType.FP16:
        return b.convert("fpext", b.bitcast(b.convert("trunc", code, I16), "f16"), F32)
    if dtype is DType.BF16:
        return b.bitcast(b.integer("shl", code, 16), "f32")
    if dtype is DType.E8M0:
        # Code 255 gives infinity, and that times zero is NaN.
        bits = b.integer("umax", b.integer("shl", code, FRACTION_BITS), SMALLEST_SCALE_BITS)
        power = b.bitcast(bits, "f32")
        return b.real("fma", power, 0.0, power)
    return _decode_minifloat(b, code, dtype)


def _decode_minifloat(b: LaneBuilder, code: Node, dtype: DType) -> Node:
    """The f32 value of a float of up to 8 bits.

    Placed in an f32's fields, a code is its value times a power of two, subnormals included.
    """
    spec = MINIFLOATS[dtype]
    magnitude_bits = dtype.bits - 1 if spec.signed else dtype.bits
    sign_bit = 1 << magnitude_bits
    magnitude = b.integer("and", code, sign_bit - 1)
    bits = b.integer("shl", magnitude, FRACTION_BITS - spec.mantissa_bits)
    if dtype is DType.BF8:
        bits = b.select(b.compare("uge", magnitude, 0x7C), b.integer("or", bits, _INFINITY), bits)
    elif spec.nan_code is not None:
        is_nan = b.compare("eq", magnitude if spec.negative_zero else code, spec.nan_code)
        bits = b.select(is_nan, _QUIET_NAN, bits)
    if spec.signed:
        sign = b.integer("shl", b.integer("and", code, sign_bit), WORD_BITS - dtype.bits)
        bits = b.integer("or", bits, sign)
    return b.real("fmul", b.bitcast(bits, "f32"), 2.0 ** (_BIAS - spec.bias))


def inverse_of_e8m0(b: LaneBuilder, code: Node) -> Node:
    """One over a scale that is not NaN. That of the largest is subnormal."""
    bits = b.integer("shl", b.integer("sub", 2 * _BIAS, code), FRACTION_BITS)
    return b.bitcast(b.integer("umax", bits, SMALLEST_SCALE_BITS), "f32")


def _add_rounding_bias(b: LaneBuilder, bits: Node, count: int) -> Node:
    """Add what makes the low `count` bits carry exactly when they round up."""
    odd = b.integer("and", b.integer("lshr", bits, count), 1)
    return b.add(bits, odd, (1 << (count - 1)) - 1)


def _encode_minifloat(b: LaneBuilder, value: Node, dtype: DType) -> Node:
    """The code of the float of up to 8 bits that is nearest to an f32."""
    spec = MINIFLOATS[dtype]
    bits = b.bitcast(value, "i32")
    dropped = FRACTION_BITS - spec.mantissa_bits
    magnitude = b.integer("and", bits, _MAGNITUDE) if spec.signed else b.integer("smax", bits, 0)
    magnitude = b.integer("umin", magnitude, b.term(spec.largest, F32).attr)
    lowest_normal = (_BIAS + 1 - spec.bias) << FRACTION_BITS
    exponent = b.integer("umax", b.integer("and", magnitude, _INFINITY), lowest_normal)
    # Adding a power of two whose last place is the target's makes the FPU do the rounding.
    rounder = b.add(exponent, dropped << FRACTION_BITS)
    rounded = b.real("fadd", b.bitcast(magnitude, "f32"), b.bitcast(rounder, "f32"))
    steps = b.integer("sub", b.bitcast(rounded, "i32"), rounder)
    code = b.add(steps, b.integer("lshr", b.add(exponent, -lowest_normal), dropped))
    if spec.signed:
        sign = b.integer("shl", b.integer("lshr", bits, 31), dtype.bits - 1)
        signed_code = b.integer("or", code, sign)
        if spec.negative_zero:
            code = signed_code
        else:
            code = b.select(b.compare("eq", code, 0), 0, signed_code)
    return b.select(b.compare("uno", value, value), spec.nan_code or 0, code)


def _encode_e8m0(b: LaneBuilder, value: Node) -> Node:
    bits = b.integer("smax", b.bitcast(value, "i32"), 0)
    exponent = b.integer("lshr", _add_rounding_bias(b, bits, FRACTION_BITS), FRACTION_BITS)
    normal = b.integer("umin", exponent, 254)
    # Code 0 is 2^-127, and 3 << 21 is the subnormal half way from there to code 1.
    code = b.select(b.compare("ule", bits, 3 << 21), 0, normal)
    return b.select(b.compare("uno", value, value), 255, code)


def _round_high_bits(b: LaneBuilder, value: Node, dropped: int) -> Node:
    """An f32's bits, rounded at bit `dropped`; the bits below it are left as they fall."""
    rounded = _add_rounding_bias(b, b.bitcast(value, "i32"), dropped)
    return b.select(b.compare("uno", value, value), _QUIET_NAN, rounded)


def round_to_tf32(b: LaneBuilder, value: Node) -> Node:
    return b.bitcast(b.integer("and", _round_high_bits(b, value, 13), -(1 << 13)), "f32")


def narrow(
    state: State, values: Sequence[Node], dtype: DType, is_exact: bool = False
) -> list[Element]:
    """The inverse of `widen`, for one value or for two neighbours.

    `is_exact` says that `dtype` holds the values exactly, so that they need no rounding.
    """
    b = state.b
    if dtype is DType.TF32:
        return [round_to_tf32(b, value) for value in values]
    if dtype.bits >= WORD_BITS or dtype is DType.BOOL:
        return list(values)
    if dtype.is_integer:
        return [b.integer("and", value, (1 << dtype.bits) - 1) for value in values]
    if dtype is DType.BF16 and "bf16_convert" not in state.target.features:
        words = [value if is_exact else _round_high_bits(b, value, 16) for value in values]
        if len(words) == 1:
            return [(words[0], 1)]
        low, high = (b.bitcast(word, "i32") for word in words)
        return unpack(state.backend.permute_bytes(high, low, _HIGH_HALVES), 2)
    if dtype is DType.FP16 and is_exact and len(values) == 2:
        return unpack(state.backend.exact_fp16_pair(*values), 2)
    if dtype in _HALF_TYPES:
        values = [errata.before_rounding(state, value) for value in values]
        halves = b.convert("fptrunc", b.concat(values), LaneType(_HALF_TYPES[dtype], len(values)))
        if len(values) == 2:
            return unpack(halves, 2)
        return [b.convert("zext", b.bitcast(halves, "i16"), I32)]
    if dtype is DType.E8M0:
        return [_encode_e8m0(b, value) for value in values]
    return [_encode_minifloat(b, value, dtype) for value in values]


def _to_f32_rounding_to_odd(b: LaneBuilder, value: Node) -> Node:
    """Round an f64 to f32 such that rounding again gives what one rounding of `value` would."""
    near = b.convert("fptrunc", value, F32)
    back = b.convert("fpext", near, F64)
    bits = b.bitcast(near, "i32")
    overshot = b.compare("ogt", b.real("fabs", back), b.real("fabs", value))
    odd = b.integer("or", b.select(overshot, b.add(bits, -1), bits), 1)
    return b.bitcast(b.select(b.compare("one", back, value), odd, bits), "f32")


def integer_digits(value: Node, is_signed: bool, depth: int = _MAX_DIGITS_DEPTH) -> int:
    """A number n such that the last few operations keep an integer within [-2^n, 2^n)."""
    width = value.type.bits
    if value.op == "const":
        return abs(signed(value.attr, value.type) if is_signed else value.attr).bit_length()
    constant = value.args[-1].constant if value.args else None
    if value.op == "and" and constant is not None:
        return constant.bit_length()
    if (value.op == "lshr" or (value.op == "ashr" and is_signed)) and constant is not None:
        return width - constant
    if value.op in ("add", "sub") and is_signed and depth:
        return min(max(integer_digits(arg, True, depth - 1) for arg in value.args) + 1, width)
    return width


def _integer_rounded_to_odd(b: LaneBuilder, value: Node, is_signed: bool, digits: int) -> Node:
    """Round an integer likewise, to a number that a float of `digits` bits holds exactly."""
    dropped = (1 << (value.type.bits - digits)) - 1
    sticky = b.integer("or", value, b.add(b.integer("and", value, dropped), dropped))
    lowest = -(1 << digits) if is_signed else 0
    fits = b.compare("ult", b.add(value, -lowest), (1 << digits) - lowest)
    return b.select(fits, value, b.integer("and", sticky, ~dropped))


def _integer_to_float(b: LaneBuilder, value: Node, source: DType, target: DType) -> Node:
    """An f32 or f64 that rounds to `target` as the integer does."""
    is_signed, type = source.kind == "int", F64 if target is DType.FP64 else F32
    # Integers that f32 must round are beyond the range of most narrow types.
    rounds_twice = (
        target not in (DType.FP32, DType.FP64)
        and target.largest > 1 << _F32_DIGITS
        and source.bits > _F32_DIGITS
        and integer_digits(value, is_signed) > _F32_DIGITS
    )
    if rounds_twice and source.bits == 64:
        value, type = _integer_rounded_to_odd(b, value, is_signed, _F64_DIGITS), F64
    elif rounds_twice:
        value = _integer_rounded_to_odd(b, value, is_signed, _F32_DIGITS)
    return b.convert("sitofp" if is_signed else "uitofp", value, type)


def _to_integer(b: LaneBuilder, value: Node, dtype: DType) -> Node:
    """Truncate a float towards zero, saturating, with NaN as zero."""
    bounds = integer_range(dtype)
    digits = _F64_DIGITS if value.type == F64 else _F32_DIGITS
    # The largest integer in range that the float type holds.
    top = bounds.stop - max(bounds.stop >> digits, 1)
    number = b.select(b.compare("uno", value, value), 0.0, value)
    clamped = b.real("minnum", b.real("maxnum", number, float(bounds.start)), float(top))
    whole = b.convert("fptosi" if dtype.kind == "int" else "fptoui", clamped, register_type(dtype))
    if top == bounds[-1]:
        return whole
    return b.select(b.compare("ogt", value, float(top)), bounds[-1], whole)


def convert_value(b: LaneBuilder, value: Node, source: DType, target: DType) -> Node:
    """Convert a widened value of `source` to one that `narrow` takes to `target`."""
    if target is DType.BOOL:
        return b.compare("une" if source.is_float else "ne", value, 0)
    if value.type == I1:
        value = b.convert("zext", value, I32)
    is_signed = source.kind == "int"
    if target.is_integer:
        if source.is_float:
            return _to_integer(b, value, target)
        type = register_type(target)
        if type.bits < value.type.bits:
            return b.convert("trunc", value, type)
        return b.convert("sext" if is_signed else "zext", value, type)
    rounds_again = target not in (DType.FP32, DType.FP64)
    if not source.is_float:
        value = _integer_to_float(b, value, source, target)
    if target is DType.FP64:
        return b.convert("fpext", value, F64)
    if value.type == F64 and rounds_again:
        return _to_f32_rounding_to_odd(b, value)
    return b.convert("fptrunc", value, F32)
