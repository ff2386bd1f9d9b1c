"""Converts 4-bit integers to fp16 or bf16 on targets that compute with pairs of those.

In the lowest bits of a power of two whose last place is 1, a code adds its value to that power. A
subtraction takes the power off again, and a zero point with it.
"""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen.backends.nvidia import and_then_xor, pair_arithmetic, prmt
from rocke.codegen.state import State
from rocke.codegen.tiles import Element, piece_of
from rocke.dtypes import DType
from rocke.ir.lane import Node

_BOTH = 0x00010001
_CODES = 0xF * _BOTH
_SIGN = 8
_POWERS = {DType.BF16: 0x4300, DType.FP16: 0x6400}


def widen_int4(
    state: State, elements: Sequence[Element], source: DType, dtype: DType
) -> list[Element]:
    b = state.b
    # With its sign flipped, a signed code is its value plus 8.
    bias = (_POWERS[dtype] | (_SIGN if source is DType.I4 else 0)) * _BOTH
    widened: list[Element] = []
    for element in elements:
        halves, half = _spread(state, element)
        pair = and_then_xor(b, halves, _CODES, bias)
        values = pair_arithmetic(b, "sub", dtype, pair, b.bits(bias))
        state.cast_integers[dtype, (values, half)] = source, (pair, half)
        widened.append((values, half))
    return widened


def _spread(state: State, element: Element) -> tuple[Node, int]:
    """A word with the element lowest in one half, and which. Its neighbour is in the other half."""
    b = state.b
    if isinstance(element, Node):
        return b.mul(element, _BOTH), 0
    source, index = element
    word, byte = piece_of(b, source, index // 8, 4), index % 8 // 2
    if word.op == "zext" and word.args[0].type.bits == 8:
        return b.mul(word, 0x1001), index % 2
    return prmt(b, b.integer("lshr", word, 4), word, 0x4400 + byte * 0x1111), index % 2
