"""Converts fp4 to fp16 or bf16 on targets that multiply pairs of those, by moving its bits.

In the lowest places of the exponent, a code is its value times a power of two, subnormals included.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from rocke.codegen.backends.nvidia import pair_arithmetic, prmt
from rocke.codegen.casts import narrow
from rocke.codegen.state import State
from rocke.codegen.tiles import Element, node_of, pack, piece_of, vector_of
from rocke.dtypes import DType
from rocke.ir.lane import Node

_BOTH = 0x00010001
_SIGN_ONLY = 8  # In a selector of prmt: fill the byte with the sign of the one selected.
_HIGH_BITS = 0x80808080
_EXPONENT_SHIFT = 7
_ONE_IN_BF16 = 0x3F80
_SMALLEST_SCALE_IN_BF16 = 0x0040


class _Fields(NamedTuple):
    shift: int
    """From the top of the low byte to the code's place."""
    mask: int
    correction: int
    """The bits of the power of two that gives the value."""


_FIELDS = {DType.BF16: _Fields(2, 0x81C0, 0x7E80), DType.FP16: _Fields(5, 0x8E00, 0x7400)}


def shift_fp4(
    state: State, elements: Sequence[Element], dtype: DType, factors: Sequence[Node] = ()
) -> list[Element]:
    """Each of `factors` is a pair of `dtype`, by which its element is multiplied."""
    b, correction = state.b, state.b.bits(_FIELDS[dtype].correction * _BOTH)
    expanded: list[Element] = []
    for at, element in enumerate(elements):
        placed, half = _placed(state, element, dtype)
        pair = pair_arithmetic(b, "mul", dtype, placed, correction)
        expanded.append(
            (pair_arithmetic(b, "mul", dtype, pair, factors[at]) if factors else pair, half)
        )
    return expanded


def _word_of(state: State, element: Element, per_word: int) -> tuple[Node, int]:
    """The word that holds an element, and its index there."""
    source, index = element if isinstance(element, tuple) else (element, 0)
    return piece_of(state.b, source, index // per_word, 4), index % per_word


def _placed(state: State, element: Element, dtype: DType) -> tuple[Node, int]:
    """The two codes of an element's byte in their places, and which half has the element."""
    b, fields = state.b, _FIELDS[dtype]
    word, index = _word_of(state, element, 8)
    # Each half gets one code at the top of its low byte, and copies of its sign above that.
    byte = index // 2
    selectors = (byte | (byte | _SIGN_ONLY) << 4) * 0x0101 + 0x4400
    halves = prmt(b, word, b.integer("shl", word, 4), selectors)
    return b.integer("and", b.integer("shl", halves, fields.shift), fields.mask * _BOTH), index % 2


def _in_both_halves(state: State, word: Node, half: int) -> Node:
    b = state.b
    return b.bitcast(b.concat([b.slice(b.bitcast(word, "i16"), half)] * 2), "i32")


def _two_scales(state: State, scale: Element) -> tuple[Node, int]:
    """An E8M0 code and its neighbour in bf16's exponents, and which half has the first."""
    word, index = _word_of(state, scale, 4)
    both = prmt(state.b, 0, word, 0x4140 + index // 2 * 0x0202)
    return state.b.integer("shl", both, _EXPONENT_SHIFT), index % 2


def scale_mxfp4(state: State, codes: Sequence[Element], scales: Sequence[Element]) -> list[Element]:
    """To bf16. While a lane's scales are at most 1, they take the correction in and save a step."""
    b, dtype = state.b, DType.BF16
    # One result for each byte and scale, from whichever of its elements comes last.
    places = [(*_word_of(state, code, 8), scale) for code, scale in zip(codes, scales, strict=True)]
    chosen = {(word, index // 2, scale): at for at, (word, index, scale) in enumerate(places)}

    def in_one_step() -> list[Node]:
        raised = _FIELDS[dtype].correction - _ONE_IN_BF16
        pairs = []
        for at in chosen.values():
            both, half = _two_scales(state, scales[at])
            factor = _in_both_halves(state, b.add(both, raised * _BOTH), half)
            pairs.append(
                pair_arithmetic(b, "mul", dtype, _placed(state, codes[at], dtype)[0], factor)
            )
        return pairs

    def in_two_steps() -> list[Node]:
        factors = [e8m0_as_pair(state, scales[at]) for at in chosen.values()]
        scaled = shift_fp4(state, [codes[at] for at in chosen.values()], dtype, factors)
        return [*map(vector_of, scaled)]

    words = dict.fromkeys(_word_of(state, scale, 4)[0] for scale in scales)
    above_one = b.integer("and", reduce(partial(b.integer, "or"), words), _HIGH_BITS)
    results = b.branch(b.compare("eq", above_one, 0), in_one_step, in_two_steps)
    pairs = dict(zip(chosen, results, strict=True))
    return [(pairs[word, index // 2, scale], index % 2) for word, index, scale in places]


def e8m0_as_pair(state: State, scale: Element) -> Node:
    """The scale in bf16, twice. Neighbours are converted together."""
    b, (both, half) = state.b, _two_scales(state, scale)
    powers = pair_arithmetic(b, "max", DType.BF16, both, b.bits(_SMALLEST_SCALE_IN_BF16 * _BOTH))
    # Code 255 gives infinity, and that times zero is NaN.
    powers = pair_arithmetic(b, "fma", DType.BF16, powers, b.bits(0), powers)
    return _in_both_halves(state, powers, half)


def as_pair(state: State, factor: Element, dtype: DType) -> Node:
    """An fp32 that `dtype` holds exactly, twice."""
    value = node_of(state.b, factor, DType.FP32)
    return pack(state.b, narrow(state, [value, value], dtype, is_exact=True), dtype)
