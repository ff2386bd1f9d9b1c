"""The bounds of a run-time loop over `range`, whose counter is i32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.builder import constant
from rocke.ir.nodes import Block, Value
from rocke.ir.types import TileType
from rocke.language.functions import cdiv, maximum, minimum, where
from rocke.language.trace import before_widening, current
from rocke.language.values import Tile, exact_value, type_of, value_of

_WIDE = (DType.U32, DType.I64, DType.U64)
_LIMIT = 2**31
_OVERFLOW = "this range counts beyond i32, the type of counters: loop with while instead"


def range_bounds(bounds: Sequence[Any]) -> list[Value]:
    """Start, stop and step as i32. The kernel stops if that would change the loop."""
    types = [type_of(bound) for bound in bounds]
    are_integers = all(isinstance(t, TileType) and t.dtype.is_integer for t in types)
    if not 1 <= len(bounds) <= 3 or not are_integers or any(getattr(t, "shape", ()) for t in types):
        raise CompileError(
            f"range takes one to three integer scalars, not ({', '.join(map(str, types))})",
            fix="divide with // or rk.cdiv",
        )
    given = [before_widening(exact_value(bound)) for bound in bounds]
    given = [value if value.constant is None else constant(value.constant) for value in given]
    if len(given) == 1:
        given.insert(0, constant(0))
    if len(given) == 2:
        given.append(constant(1))
    if given[2].constant == 0:
        raise CompileError("the step of range is zero", fix="use a step above or below zero")
    narrow = [value_of(_saturated(Tile(value), _LIMIT).astype(DType.I32)) for value in given]
    if any(value.tile.dtype in _WIDE for value in given):
        _require_same_steps([Tile(value) for value in given], [Tile(value) for value in narrow])
    return narrow


def _saturated(bound: Tile, limit: int) -> Tile:
    if bound.dtype in _WIDE and limit < 2**bound.dtype.bits:
        bound = minimum(bound, limit - 1)
    return maximum(bound, -limit) if bound.dtype is DType.I64 else bound


def _require_same_steps(given: list[Tile], narrow: list[Tile]) -> None:
    """A bound beyond i32 is harmless in a loop that is empty, or ends before it gets there."""
    trace = current()
    all_fit: Any = True
    for bound in given:
        if bound.dtype in _WIDE:
            all_fit = Tile(trace.fits(value_of(bound), DType.I32)) & all_fit
    with trace.inside(Block()) as otherwise:
        # Bounds beyond this limit count as equal, so that differences fit in i64.
        start, stop, step = (_saturated(bound, 2**62).astype(DType.I64) for bound in given)
        wide = [bound.astype(DType.I64) for bound in narrow]
        count = _count(start, stop, step)
        is_empty = (count == 0) & (abs(start) < 2**62 - 1)
        steps_alike = (count == _count(*wide)) & ((step == wide[2]) | (count == 1))
        trace.require(value_of(is_empty | ((start == wide[0]) & steps_alike)), _OVERFLOW)
    trace.control("if", [value_of(all_fit)], [Block(), otherwise])


def _count(start: Tile, stop: Tile, step: Tile) -> Tile:
    return maximum(cdiv(where(step < 0, start - stop, stop - start), abs(step)), 0)
