"""What the instructions compute that addresses and branches are made of.

A value is an int64, or an array of one for each lane. A 32-bit operand arrives without a sign, and
a result is cut to the size of its register afterwards.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

Value = Any
Function = Callable[..., Value]

WORD = 0xFFFF_FFFF


def signed(value: Value, bits: int = 32) -> Value:
    sign = 1 << (bits - 1)
    return ((value & (2 * sign - 1)) ^ sign) - sign


def _on_signed(function: Function, bits: int = 32) -> Function:
    return lambda *values: function(*(signed(value, bits) for value in values))


def _on_low_bits(function: Function, bits: int) -> Function:
    mask = (1 << bits) - 1
    return lambda *values: function(*(value & mask for value in values))


def _as_float(value: Value) -> Value:
    return np.asarray(value).astype(np.uint32).view(np.float32)


def _float_bits(value: Value) -> Value:
    return np.asarray(value, np.float32).view(np.uint32).astype(np.int64)


def _on_floats(function: Function) -> Function:
    return lambda *values: _float_bits(function(*map(_as_float, values)))


def _shift_right_64(value: Value, count: Value) -> Value:
    return (value.astype(np.uint64) >> (count & 63).astype(np.uint64)).astype(np.int64)


def _field(value: Value, start: Value, width: Value) -> Value:
    return (value >> (start & 31)) & ((1 << width) - 1)


def _signed_field(value: Value, start: Value, width: Value) -> Value:
    sign = (1 << width) >> 1
    return (_field(value, start, width) ^ sign) - sign


def _permuted_bytes(high: Value, low: Value, selectors: Value) -> Value:
    result = 0
    for shift in (0, 8, 16, 24):
        selector = (selectors >> shift) & 0xFF
        byte = (((high << 32) | low) >> (8 * (selector & 7))) & 0xFF
        result |= np.where(selector < 8, byte, 0xFF * (selector > 12)) << shift
    return result


def _median(a: Value, b: Value, c: Value) -> Value:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def truth_table(table: int, a: Value, b: Value, c: Value) -> Value:
    """The result of v_bitop3."""
    result = a & 0
    for row in range(8):
        if (table >> row) & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
    return result


# A pattern matches a mnemonic without its `s_` or `v_`, its encoding, and `_co` or `_nc`.
_FUNCTIONS: dict[str, Function] = {
    r"mov_b\d+|accvgpr_\w+": lambda a: a,
    r"movk_i32|sext_i32_i16": lambda a: signed(a, 16),
    r"sext_i32_i8": lambda a: signed(a, 8),
    r"add_[iu]\d+": operator.add,
    r"sub_[iu]\d+": operator.sub,
    r"subrev_[iu]\d+": lambda a, b: b - a,
    r"add3_u32|addc_u32|add_ci_u32": lambda a, b, c: a + b + c,
    r"subb_u32|sub_ci_u32": lambda a, b, c: a - b - c,
    r"addk_i32": lambda a, b: a + signed(b, 16),
    r"mulk_i32": lambda a, b: a * signed(b, 16),
    r"mul_(i32|u64|lo_u\d+)": operator.mul,
    r"mul_hi_u32": lambda a, b: (a * b) >> 32,
    r"mul_hi_i32": _on_signed(lambda a, b: (a * b) >> 32),
    r"mul_u32_u24": _on_low_bits(operator.mul, 24),
    r"mul_i32_i24": _on_signed(operator.mul, 24),
    r"mad_u32_u24": lambda a, b, c: (a & 0xFF_FFFF) * (b & 0xFF_FFFF) + c,
    r"mad_i32_i24": lambda a, b, c: signed(a, 24) * signed(b, 24) + c,
    r"mad_u32_u16": lambda a, b, c: (a & 0xFFFF) * (b & 0xFFFF) + c,
    r"mad_(u64_u32|u32|(legacy_)?u16)": lambda a, b, c: a * b + c,
    r"mad_i64_i32": lambda a, b, c: signed(a) * signed(b) + c,
    r"abs_i32": _on_signed(np.abs),
    r"min_u32": np.minimum,
    r"max_u32": np.maximum,
    r"min_i32": _on_signed(np.minimum),
    r"max_i32": _on_signed(np.maximum),
    r"min3_u32": lambda a, b, c: np.minimum(np.minimum(a, b), c),
    r"min3_i32": _on_signed(lambda a, b, c: np.minimum(np.minimum(a, b), c)),
    r"max3_i32": _on_signed(lambda a, b, c: np.maximum(np.maximum(a, b), c)),
    r"med3_i32": _on_signed(_median),
    r"clz_i32_u32": lambda a: np.where(a == 0, -1, 32 - np.frexp(a)[1]).astype(np.int64),
    r"not_b\d+": operator.invert,
    r"and_b\d+": operator.and_,
    r"or_b\d+": operator.or_,
    r"xor_b\d+": operator.xor,
    r"xnor_b\d+": lambda a, b: ~(a ^ b),
    r"nor_b\d+": lambda a, b: ~(a | b),
    r"nand_b\d+": lambda a, b: ~(a & b),
    r"(andn2|and_not1)_b\d+": lambda a, b: a & ~b,
    r"(orn2|or_not1)_b\d+": lambda a, b: a | ~b,
    r"or3_b32": lambda a, b, c: a | b | c,
    r"xor3_b32": lambda a, b, c: a ^ b ^ c,
    r"and_or_b32": lambda a, b, c: (a & b) | c,
    r"xad_u32": lambda a, b, c: (a ^ b) + c,
    r"bfi_b32": lambda a, b, c: (a & b) | (~a & c),
    r"bitset0_b32": lambda a, b: a & ~(1 << (b & 31)),
    r"bitset1_b32": lambda a, b: a | (1 << (b & 31)),
    r"(brev|bfrev)_b32": lambda a: sum(((a >> bit) & 1) << (31 - bit) for bit in range(32)),
    r"pack_ll_b32_b16": lambda a, b: (a & 0xFFFF) | (b << 16),
    r"perm_b32": _permuted_bytes,
    r"alignbit_b32": lambda a, b, c: ((a << 32) | b) >> (c & 31),
    r"lshl_b32": lambda a, b: a << (b & 31),
    r"lshl_b64": lambda a, b: a << (b & 63),
    r"lshr_b32": lambda a, b: a >> (b & 31),
    r"lshr_b64": _shift_right_64,
    r"ashr_i32": lambda a, b: signed(a) >> (b & 31),
    r"ashr_i64": lambda a, b: a >> (b & 63),
    r"lshlrev_b(16|32)": lambda a, b: b << (a & 31),
    r"lshlrev_b64": lambda a, b: b << (a & 63),
    r"lshrrev_b16": lambda a, b: (b & 0xFFFF) >> (a & 15),
    r"lshrrev_b32": lambda a, b: b >> (a & 31),
    r"lshrrev_b64": lambda a, b: _shift_right_64(b, a),
    r"ashrrev_i16": lambda a, b: signed(b, 16) >> (a & 15),
    r"ashrrev_i32": lambda a, b: signed(b) >> (a & 31),
    r"ashrrev_i64": lambda a, b: b >> (a & 63),
    r"lshl_or_b32": lambda a, b, c: (a << (b & 31)) | c,
    r"lshl_add_u\d+": lambda a, b, c: (a << (b & 31)) + c,
    r"add_lshl_u32": lambda a, b, c: (a + b) << (c & 31),
    r"lshl1_add_u32": lambda a, b: (a << 1) + b,
    r"lshl2_add_u32": lambda a, b: (a << 2) + b,
    r"lshl3_add_u32": lambda a, b: (a << 3) + b,
    r"lshl4_add_u32": lambda a, b: (a << 4) + b,
    r"bfe_u32": _field,
    r"bfe_i32": _signed_field,
    # A division of integers goes through these.
    r"cvt_f32_u32": _float_bits,
    r"cvt_f32_i32": _on_signed(_float_bits),
    r"cvt_[iu]32_f32": lambda a: _as_float(a).astype(np.int64),
    r"(s_)?rcp_(iflag_)?f32": _on_floats(np.reciprocal),
    r"mul_f32": _on_floats(operator.mul),
}

_COMPARISONS: dict[str, Function] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lg": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


@cache
def function_of(name: str) -> Function | None:
    return next((f for pattern, f in _FUNCTIONS.items() if re.fullmatch(pattern, name)), None)


@cache
def comparison_of(name: str) -> Function | None:
    """For a name such as `cmp_lt_i32`."""
    if name in ("bitcmp0_b32", "bitcmp1_b32"):
        return lambda a, b: ((a >> (b & 31)) & 1) == int(name[6])
    found = re.fullmatch(r"cmp([kx]?)_(\w\w)_([iu])(\d+)", name)
    if not found or found[2] not in _COMPARISONS:
        return None
    compare, is_signed, bits = _COMPARISONS[found[2]], found[3] == "i", int(found[4])
    if found[1] == "k" and is_signed:
        return lambda a, b: compare(signed(a), signed(b, 16))
    if bits == 64:
        return compare
    return _on_signed(compare, bits) if is_signed else _on_low_bits(compare, bits)
