"""Sine and cosine of any f32. They use no approximate instruction, so all targets agree.

An angle becomes a number of quarter turns and a rest, for which two polynomials hold.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

from rocke.codegen.state import State
from rocke.codegen.transcendentals import polynomial
from rocke.ir.lane import F32, F64, I32, I64, Node
from rocke.ir.lane_builder import LaneBuilder

# Least-squares fits in x^2 on Chebyshev nodes, good to 1e-8 for |x| up to 0.875.
_SINE_REST = (-0.166666448, 0.0083315745, -0.000194412016)  # (sin(x) - x) / x^3
_COSINE = (1.0, -0.5, 0.0416666269, -0.00138864806, 2.4345758e-05)

# All parts are positive, which keeps the sign of a zero.
_QUARTER_TURN = tuple(map(float.fromhex, ("0x1.921fb4p0", "0x1.4442d0p-24", "0x1.84698ap-48")))
_ROUNDER = 1.5 * 2**23  # A sum with this is a whole number, which its low bits hold.
_LARGE_EXPONENT = 21  # From 2^21 on, three parts of a quarter turn are too few.
_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB  # times 2^224
_BATCH = 8  # So many angles share a branch. More would keep more registers live across it.


class _Reduced(NamedTuple):
    quarters: Node
    """Only its two lowest bits count."""
    rest: Node


def sines_and_cosines(state: State, angles: Sequence[Node]) -> list[tuple[Node, Node]]:
    """Both for each angle. They share most of their work, and an unused one is removed later."""
    known = state.sines_and_cosines

    def is_in_scope(angle: Node) -> bool:
        region = known[angle][0].region if angle in known else None
        return region is not None and region.open

    missing = [angle for angle in dict.fromkeys(angles) if not is_in_scope(angle)]
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        for angle, reduced in zip(batch, _reduce(state, batch), strict=True):
            known[angle] = _evaluate(state.b, reduced)
    return [known[angle] for angle in angles]


def _reduce(state: State, angles: Sequence[Node]) -> list[_Reduced]:
    b = state.b
    usual = [_reduce_small(b, angle) for angle in angles]
    sizes = [b.real("fabs", angle) for angle in angles]
    limit = 2.0**_LARGE_EXPONENT

    def with_large_angles() -> list[Node]:
        parts: list[Node] = []
        for angle, size, small in zip(angles, sizes, usual, strict=True):
            is_large = b.all([b.compare("oge", size, limit), b.compare("olt", size, math.inf)])
            # With selects, the compiler would interleave these and take many more registers.
            parts += b.branch(is_large, partial(_reduce_large, b, angle), partial(list, small))
        return parts

    any_large = reduce(partial(b.integer, "or"), (b.compare("oge", size, limit) for size in sizes))
    parts = b.branch(
        state.backend.for_wave(any_large),
        with_large_angles,
        lambda: [part for small in usual for part in small],
    )
    return list(map(_Reduced, parts[::2], parts[1::2]))


def _reduce_small(b: LaneBuilder, angle: Node) -> _Reduced:
    """Cody and Waite's method. Infinity gives NaN."""
    shifted = b.real("fma", angle, 2 / math.pi, _ROUNDER)
    quarters = b.real("fsub", shifted, _ROUNDER)
    rest = angle
    for part in _QUARTER_TURN:
        rest = b.real("fma", quarters, -part, rest)
    return _Reduced(b.bitcast(shifted, "i32"), rest)


def _reduce_large(b: LaneBuilder, angle: Node) -> _Reduced:
    """Payne and Hanek's method: multiply by only those bits of 2 / pi that make no whole turns."""
    bits = b.bitcast(angle, "i32")
    exponent = b.integer("and", b.integer("lshr", bits, 23), 0xFF)
    significand = b.convert("zext", b.integer("or", b.integer("and", bits, 2**23 - 1), 2**23), I64)
    high, middle, low = (
        b.mul(significand, b.convert("zext", word, I64))
        for word in _window(b, b.add(exponent, -(127 + _LARGE_EXPONENT)))
    )
    # The angle in units of 2^-64 turns.
    turn = b.add(b.integer("shl", high, 32), middle, b.integer("lshr", low, 32))
    turn = b.select(b.compare("slt", bits, 0), b.integer("sub", 0, turn), turn)
    quarters = b.convert("trunc", b.integer("lshr", b.add(turn, 2**61), 62), I32)
    rest = b.real("fmul", b.convert("sitofp", b.integer("shl", turn, 2), F64), math.pi / 2**65)
    return _Reduced(quarters, b.convert("fptrunc", rest, F32))


def _window(b: LaneBuilder, shift: Node) -> list[Node]:
    """The 96 bits of 2 / pi for an angle whose exponent is `shift` above the least, high first."""
    # A significand's last place is 2^(exponent - 23), and the product has 94 bits of fraction.
    fraction_bits = _LARGE_EXPONENT - 23 + 94 + 4 * 32
    table = _TWO_OVER_PI >> (224 - fraction_bits)
    words = [b.bits(table >> (32 * index)) for index in reversed(range(7))]
    for step in (2, 1):
        skips = b.compare("ne", b.integer("and", shift, 32 * step), 0)
        words = [b.select(skips, *pair) for pair in zip(words[step:], words, strict=False)]
    left = b.integer("and", shift, 31)
    right = b.integer("xor", left, 31)  # And one more, since no shift may move out all 32 bits.
    return [
        b.integer(
            "or",
            b.integer("shl", word, left),
            b.integer("lshr", b.integer("lshr", after, 1), right),
        )
        for word, after in pairwise(words)
    ]


def _evaluate(b: LaneBuilder, reduced: _Reduced) -> tuple[Node, Node]:
    quarters, rest = reduced
    square = b.real("fmul", rest, rest)
    cube = b.real("fma", square, rest, 0.0)  # It is never -0, so that sin(-0) is.
    sine = b.real("fma", polynomial(b, square, _SINE_REST), cube, rest)
    cosine = polynomial(b, square, _COSINE)
    is_odd = b.compare("ne", b.integer("and", quarters, 1), 0)

    def signed(value: Node, quarters: Node) -> Node:
        sign = b.integer("and", b.integer("shl", quarters, 30), 2**31)
        return b.bitcast(b.integer("xor", b.bitcast(value, "i32"), sign), "f32")

    return (
        signed(b.select(is_odd, cosine, sine), quarters),
        signed(b.select(is_odd, sine, cosine), b.add(quarters, 1)),
    )
