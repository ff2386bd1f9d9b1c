"""Makes packed codes of 4 and 6 bits on targets that have no instructions for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import TypeVar

from rocke.codegen import casts
from rocke.codegen.backends.nvidia import pair_arithmetic
from rocke.codegen.conversions import Block, Converter
from rocke.codegen.state import State
from rocke.codegen.tiles import Element, pack, unpack
from rocke.dtypes import DType
from rocke.ir.lane import Node

T = TypeVar("T")

BYTE_TYPE_OF = {DType.FP6: DType.FP8, DType.BF6: DType.BF8}
"""The 8-bit float with as many mantissa bits."""

_BOTH = 0x00010001
_EACH_BYTE = 0x01010101
_E8M0_BIAS = 127
# Byte selectors.
_EVEN_BYTES, _ODD_BYTES = 0x06040200, 0x07050301
_LOW_HALVES, _HIGH_HALVES = 0x05040100, 0x07060302
_FROM_TRIPLES = (0x05030201, 0x06050302, 0x07060503)

# The code of a magnitude m is the least of 2m, m + 2, m / 2 + 4 and 7, rounded to an integer. The
# offsets are even, so ties still go to the even code.
_FP4_LINES = ((1, 0), (0, 2), (-1, 4))  # The exponent of the slope, and the offset.
_FP4_TOP = 7


def _groups(items: Sequence[T], length: int) -> Iterator[list[T]]:
    """The last group is filled up with copies of the last item."""
    for start in range(0, len(items), length):
        group = list(items[start : start + length])
        yield group + group[-1:] * (length - len(group))


def _codes(state: State, words: Sequence[Node], count: int, is_zero: Node | None) -> list[Element]:
    b = state.b
    kept = [b.select(is_zero, 0, word) if is_zero else word for word in words]
    return unpack(b.concat(kept), count)


def to_fp4(
    state: State,
    values: Sequence[Element],
    source: DType,
    scale: Node | None = None,
    is_zero: Node | None = None,
) -> list[Element]:
    """The code of each value over an E8M0 `scale`; or 0 if `is_zero`, as it must be for a NaN."""
    b, permute = state.b, state.backend.permute_bytes
    in_pairs = source.bits == 16 and scale is not None and "packed_halves" in state.target.features

    def rounded(pair: list[Element]) -> tuple[Node, Node]:
        """Two words, whose halves have the magnitudes' codes lowest and the signs highest."""
        if in_pairs and scale is not None:
            word = pack(b, pair, source)
            return _fp4_of_pair(state, word, source, scale), word
        numbers = [casts.widen(b, each, source) for each in pair]
        low, high = (_fp4_of_fp32(state, number, scale) for number in numbers)
        first, second = (b.bitcast(number, "i32") for number in numbers)
        return permute(high, low, _LOW_HALVES), permute(second, first, _HIGH_HALVES)

    def two_bytes(four: list[Element]) -> Node:
        """In the word's even bytes."""
        (low, low_signs), (high, high_signs) = map(rounded, _groups(four, 2))
        signs = b.integer("lshr", permute(high_signs, low_signs, _ODD_BYTES), 4)
        codes = permute(high, low, _EVEN_BYTES)
        codes = b.integer("or", codes, b.integer("and", signs, 8 * _EACH_BYTE))
        return b.add(codes, b.integer("lshr", codes, 4))

    halves = ([*map(two_bytes, _groups(eight, 4))] for eight in _groups(values, 8))
    words = [permute(high, low, _EVEN_BYTES) for low, high in halves]
    return _codes(state, words, len(values), is_zero)


def _fp4_of_fp32(state: State, value: Node, scale: Node | None) -> Node:
    """Adding a number whose last place is 1 rounds, and leaves the code in the low bits."""
    b, rounder = state.b, float(1 << casts.FRACTION_BITS)
    magnitude = b.real("fabs", value)
    if scale is not None:
        magnitude = b.real("fmul", magnitude, casts.inverse_of_e8m0(b, scale))
    lines = [
        b.real("fma", magnitude, 2.0**exponent, rounder + offset) for exponent, offset in _FP4_LINES
    ]
    top = b.term(rounder + _FP4_TOP, value.type)
    # As integers, positive floats keep their order.
    return reduce(partial(b.integer, "umin"), [b.bitcast(each, "i32") for each in (*lines, top)])


def _fp4_of_pair(state: State, word: Node, dtype: DType, scale: Node) -> Node:
    """The same in both halves. A quotient is exact, unless it is too small or large to matter."""
    b, mantissa_bits, bias = state.b, dtype.mantissa_bits, dtype.exponent_bias

    def power_of_two(exponent: int, last_places: int = 0) -> Node:
        return b.bits((((bias + exponent) << mantissa_bits) + last_places) * _BOTH)

    magnitudes = b.integer("and", word, 0x7FFF * _BOTH)
    for factor in _inverse_in_pairs(state, scale, dtype):
        magnitudes = pair_arithmetic(b, "mul", dtype, magnitudes, factor)
    codes = power_of_two(mantissa_bits, _FP4_TOP)
    for exponent, offset in _FP4_LINES:
        operands = magnitudes, power_of_two(exponent), power_of_two(mantissa_bits, offset)
        codes = pair_arithmetic(b, "min", dtype, codes, pair_arithmetic(b, "fma", dtype, *operands))
    return codes


def _inverse_in_pairs(state: State, scale: Node, dtype: DType) -> list[Node]:
    """Factors whose product is one over the scale, as far as that changes any code."""
    b = state.b
    if dtype is DType.BF16:
        bits = b.bitcast(casts.inverse_of_e8m0(b, scale), "i32")
        return [state.backend.permute_bytes(bits, bits, _HIGH_HALVES)]
    bias, factors = dtype.exponent_bias, []
    exponent = b.integer("sub", _E8M0_BIAS, scale)
    for _ in range(2):
        part = b.integer("smin", b.integer("smax", exponent, 1 - bias), bias)
        factors.append(b.mul(b.add(part, bias), _BOTH << dtype.mantissa_bits))
        exponent = b.integer("sub", exponent, part)
    return factors


def to_six_bits(
    converter: Converter,
    values: Sequence[Element],
    source: DType,
    dtype: DType,
    scale: Node,
    is_zero: Node,
) -> list[Element]:
    """As `to_fp4`, by an instruction that makes `BYTE_TYPE_OF[dtype]` of fp32 and saturates.

    Scaled so that both types' subnormals coincide, a value gets the same code in each.
    """
    state, b = converter.state, converter.b
    shift = 2.0 ** (dtype.exponent_bias - BYTE_TYPE_OF[dtype].exponent_bias)
    factor = b.real("fmul", casts.inverse_of_e8m0(b, scale), shift)

    def three_bytes(four: list[Element]) -> Node:
        quotients = [b.real("fmul", casts.widen(b, each, source), factor) for each in four]
        codes = converter.narrow(Block(None, [*quotients]))
        return _compressed(state, _saturated(state, pack(b, codes, BYTE_TYPE_OF[dtype])))

    words = []
    for sixteen in _groups(values, 16):
        triples = [*map(three_bytes, _groups(sixteen, 4))]
        for at, selectors in enumerate(_FROM_TRIPLES):
            words.append(state.backend.permute_bytes(triples[at + 1], triples[at], selectors))
    return _codes(state, words, len(values), is_zero)


def _saturated(state: State, word: Node) -> Node:
    """Four 8-bit codes as 6-bit ones, in the high bits of each byte."""
    b, signs = state.b, 0x80 * _EACH_BYTE
    raised = b.mul(word, 4)
    too_large = b.integer("and", b.integer("or", b.mul(word, 2), raised), signs)
    all_ones = b.integer("sub", too_large, b.integer("lshr", too_large, 5))
    magnitudes = b.integer("and", b.integer("or", raised, all_ones), 0x7C * _EACH_BYTE)
    return b.integer("or", magnitudes, b.integer("and", word, signs))


def _compressed(state: State, word: Node) -> Node:
    """The high six bits of each byte, side by side in the high three bytes.

    Adding 2**n - 1 times a field moves it up by n, in one multiply-add.
    """
    b = state.b
    pairs = b.add(word, b.mul(b.integer("and", word, 0x00FF * _BOTH), 3))
    return b.add(pairs, b.mul(b.integer("and", pairs, 0xFFFF), 15))
