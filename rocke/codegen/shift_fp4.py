"""Converts fp4 to fp16 or bf16 on targets that multiply pairs of those, by moving its bits.

In the lowest places of the exponent, a code is its value times a power of two, subnormals included.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocke.codegen.backends.nvidia import pair_arithmetic, prmt
from rocke.codegen.casts import narrow
from rocke.codegen.state import State
from rocke.codegen.tiles import Element, node_of, pack, piece_of
from rocke.dtypes import DType
from rocke.ir.lane import Node

_BOTH = 0x00010001
_SIGN_ONLY = 8  # In a selector of prmt: fill the byte with the sign of the one selected.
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
    b, fields = state.b, _FIELDS[dtype]
    expanded: list[Element] = []
    for at, element in enumerate(elements):
        source, index = element if isinstance(element, tuple) else (element, 0)
        word, byte = b.slice(b.bitcast(source, "i32"), index // 8), index % 8 // 2
        # Each half gets one code at the top of its low byte, and copies of its sign above that.
        selectors = (byte | (byte | _SIGN_ONLY) << 4) * 0x0101 + 0x4400
        halves = prmt(b, word, b.integer("shl", word, 4), selectors)
        placed = b.integer("and", b.integer("shl", halves, fields.shift), fields.mask * _BOTH)
        pair = pair_arithmetic(b, "mul", dtype, placed, b.bits(fields.correction * _BOTH))
        if factors:
            pair = pair_arithmetic(b, "mul", dtype, pair, factors[at])
        expanded.append((pair, index % 2))
    return expanded


def e8m0_as_pair(state: State, scale: Element) -> Node:
    """The scale in bf16, twice. Neighbours are converted together."""
    b = state.b
    source, index = scale if isinstance(scale, tuple) else (scale, 0)
    word, first = piece_of(b, source, index // 4, 4), index % 4 // 2 * 2
    both = b.integer("shl", prmt(b, 0, word, 0x4140 + first * 0x0101), 7)
    powers = pair_arithmetic(b, "max", DType.BF16, both, b.bits(_SMALLEST_SCALE_IN_BF16 * _BOTH))
    # Code 255 gives infinity, and that times zero is NaN.
    powers = pair_arithmetic(b, "fma", DType.BF16, powers, b.bits(0), powers)
    half = b.slice(b.bitcast(powers, "i16"), index % 2)
    return b.bitcast(b.concat([half, half]), "i32")


def as_pair(state: State, factor: Element, dtype: DType) -> Node:
    """An fp32 that `dtype` holds exactly, twice."""
    value = node_of(state.b, factor, DType.FP32)
    return pack(state.b, narrow(state, [value, value], dtype, is_exact=True), dtype)
