"""Transcendental functions of f32, from the hardware's exp2, log2 and reciprocal.

The polynomials are least-squares fits on Chebyshev nodes, each good to better than 1e-8.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rocke.codegen.state import State
from rocke.ir.lane import Node
from rocke.ir.lane_builder import LaneBuilder

_ERF_OVER_X = (  # In x^2, for |x| up to 1.
    *(1.12837917, -0.376126269, 0.112835975, -0.0268543303),
    *(0.00518931368, -0.000801886301, 7.88250371e-05),
)
_LOG2_ERFC = (  # For x from 1 to 4, beyond which erf rounds to 1.
    *(0.000276239451, -1.62965951, -0.913500926, -0.15645857),
    *(0.0363943016, -0.0060753433, 0.000638545871, -3.14366237e-05),
)
_TANH_OVER_X = (  # In x^2, for |x| up to 0.625.
    *(1.0, -0.333332617, 0.133311506, -0.0537226978, 0.0205957077, -0.00566478299),
)


def polynomial(b: LaneBuilder, x: Node, coefficients: Sequence[float]) -> Node:
    """Evaluate a polynomial, given its coefficients from the constant up, by Horner's rule."""
    total = b.term(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = b.real("fma", total, x, coefficient)
    return total


def _odd(b: LaneBuilder, x: Node, border: float, near: Sequence[float], far: Node) -> Node:
    """An odd function: a polynomial near zero, and beyond `border` the value `far` of |x|."""
    small = b.real("fmul", polynomial(b, b.real("fmul", x, x), near), x)
    large = b.select(b.compare("olt", x, 0.0), b.real("fneg", far), far)
    return b.select(b.compare("ogt", b.real("fabs", x), border), large, small)


def _exp2(state: State, x: Node) -> Node:
    return state.backend.approximate("exp2", x)


def _exp(state: State, x: Node) -> Node:
    return _exp2(state, state.b.real("fmul", x, math.log2(math.e)))


def _log2(state: State, x: Node) -> Node:
    b = state.b
    # The instruction takes a subnormal for zero, so those are scaled up first.
    is_subnormal = b.compare("olt", x, 2.0**-126)
    scale = b.select(is_subnormal, b.term(2.0**32, x.type), 1.0)
    logarithm = state.backend.approximate("log2", b.real("fmul", x, scale))
    return b.real("fsub", logarithm, b.select(is_subnormal, b.term(32.0, x.type), 0.0))


def _log(state: State, x: Node) -> Node:
    return state.b.real("fmul", _log2(state, x), math.log(2))


def _tanh(state: State, x: Node) -> Node:
    b = state.b
    growth = _exp2(state, b.real("fmul", b.real("fabs", x), 2 * math.log2(math.e)))
    far = b.real("fma", state.backend.approximate("rcp", b.real("fadd", growth, 1.0)), -2.0, 1.0)
    return _odd(b, x, 0.625, _TANH_OVER_X, far)


def _erf(state: State, x: Node) -> Node:
    b = state.b
    clamped = b.real("minnum", b.real("fabs", x), 4.0)
    far = b.real("fsub", 1.0, _exp2(state, polynomial(b, clamped, _LOG2_ERFC)))
    return _odd(b, x, 1.0, _ERF_OVER_X, far)


def _sigmoid(state: State, x: Node) -> Node:
    b = state.b
    decay = _exp2(state, b.real("fmul", x, -math.log2(math.e)))
    return state.backend.approximate("rcp", b.real("fadd", decay, 1.0))


def _rsqrt(state: State, x: Node) -> Node:
    return state.b.real("fdiv", 1.0, state.b.real("sqrt", x))


FUNCTIONS: dict[str, Callable[[State, Node], Node]] = {
    "exp2": _exp2,
    "exp": _exp,
    "log2": _log2,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
    "sigmoid": _sigmoid,
    "rsqrt": _rsqrt,
}
