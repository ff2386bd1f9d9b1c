"""Subscripts of a tensor that give another tensor: slices, and integers that drop an axis."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.builder import constant
from rocke.ir.nodes import Value
from rocke.ir.tensor_ops import NO_STOP, windowed_type
from rocke.language.trace import before_widening, current

Subscript = Value | slice | EllipsisType | None


def window_of(tensor: Value, subscripts: Sequence[Subscript]) -> Value:
    """The parts of a slice are values or None."""
    trace, rank, items = current(), windowed_type(tensor).rank, list(subscripts)
    if None in items:
        raise CompileError("a tensor cannot get a new axis", fix="index the loaded tile with None")
    if Ellipsis in items:
        dots = items.index(Ellipsis)
        items[dots : dots + 1] = [slice(None)] * (rank - len(items) + 1)
    if len(items) > rank or Ellipsis in items:
        raise CompileError(
            f"these subscripts are too many for a {tensor.type}",
            fix="give at most one for each axis, and at most one ...",
        )
    axis = 0
    for item in items:
        if isinstance(item, slice):
            tensor = _sliced(tensor, axis, item)
            axis += 1
        elif isinstance(item, Value):
            tensor = trace.op("select", tensor, _checked(item, "an index"), axis=axis)
    return tensor


def _checked(value: Value, what: str) -> Value:
    if not (value.is_scalar and value.tile.dtype.is_integer):
        fix = "give an integer scalar; divide with //"
        if value.is_tile:
            fix = "read indexed rows with rk.load(tensor, (rows, column), shape)"
        raise CompileError(f"{what} of a window is a {value.type}", fix=fix)
    if (value.constant or 0) < 0:
        raise CompileError(
            f"{what} of a window is {value.constant}, but a tensor does not count from its end",
            fix="subtract from tensor.shape[axis], or clamp with max(..., 0)",
        )
    return value


def _sliced(tensor: Value, axis: int, item: slice) -> Value:
    if item.step is not None and item.step.constant != 1:
        raise CompileError(
            "a window has no step", fix="pass a strided view of the array, or use indexed rows"
        )
    if item.start is None and item.stop is None:
        return tensor
    trace = current()
    start, stop = (
        before_widening(_checked(constant(default) if bound is None else bound, "a bound"))
        for bound, default in ((item.start, 0), (item.stop, NO_STOP))
    )
    stop = _narrowed(stop, NO_STOP)
    if _is_wide(start):  # One beyond i32 leaves nothing.
        start = trace.with_number("maximum", start, 0)
        stop = trace.op("where", trace.fits(start, DType.I32), stop, 0)
    return trace.op("window", tensor, _narrowed(start, 0), stop, axis=axis)


def _is_wide(bound: Value) -> bool:
    return bound.tile.dtype.bits >= 32 and bound.tile.dtype is not DType.I32


def _narrowed(bound: Value, if_too_large: int) -> Value:
    trace = current()
    if not _is_wide(bound):
        return trace.op("cast", bound, dtype=DType.I32)
    bound = trace.with_number("maximum", bound, 0)
    narrow = trace.op("cast", bound, dtype=DType.I32)
    return trace.op("where", trace.fits(bound, DType.I32), narrow, if_too_large)
