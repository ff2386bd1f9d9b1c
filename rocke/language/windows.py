"""Subscripts of a tensor that give another tensor, and branches that choose between those."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import EllipsisType
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.builder import constant
from rocke.ir.nodes import Block, Value
from rocke.ir.tensor_ops import NO_STOP, TensorPart, TensorWindow, whole_tensor, windowed_type
from rocke.ir.types import TensorType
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


def branch(condition: Value, blocks: Sequence[Block]) -> list[Value]:
    """Append an `if` of these two blocks. In place of a window, they yield its bounds."""
    trace, pairs = current(), list(zip(*(block.yields for block in blocks), strict=True))
    choices = [_choice(*pair) for pair in pairs]
    for side, block in enumerate(blocks):
        block.yields = []
        for pair, choice in zip(pairs, choices, strict=True):
            steps = (step[side].operands[1:] for step in choice.steps) if choice else [[pair[side]]]
            block.yields += [value for operands in steps for value in operands]
    chosen, results = iter(trace.control("if", [condition], blocks)), []
    for choice in choices:
        result = choice.tensor if choice else next(chosen)
        for step, _ in choice.steps if choice else ():
            operands = [next(chosen) for _ in step.operands[1:]]
            result = trace.op(step.name, result, *operands, axis=step.axis)
        results.append(result)
    return results


def empty_like(tensor: Value, hidden: Collection[Value]) -> Value:
    """A window that `branch` can pair with this one, made without the `hidden` values."""
    op = tensor.op
    if not (isinstance(op, TensorPart) and tensor in hidden):
        return tensor
    zeros = [0] * len(op.operands[1:])
    return current().op(op.name, empty_like(op.tensor, hidden), *zeros, axis=op.axis)


class _Choice(NamedTuple):
    """Two windows, as subscripts of one tensor that differ only in their operands."""

    tensor: Value
    steps: list[tuple[TensorPart, TensorPart]]


def _subscripts(tensor: Value) -> list[TensorPart]:
    op = tensor.op
    return [*_subscripts(op.tensor), op] if isinstance(op, TensorPart) else []


def _choice(first: Value, second: Value) -> _Choice | None:
    """None unless they are windows of one tensor, and lack the same axes."""
    tensor = whole_tensor(first)
    if not isinstance(first.type, TensorType) or tensor is not whole_tensor(second):
        return None
    left, right, steps = _subscripts(first), _subscripts(second), []
    while left and right and left[0] is right[0]:
        tensor, left, right = left[0].result, left[1:], right[1:]
    while left or right:
        if left and right and (left[0].name, left[0].axis) == (right[0].name, right[0].axis):
            steps.append((left.pop(0), right.pop(0)))
        elif left and isinstance(left[0], TensorWindow):
            steps.append((left[0], _whole(left.pop(0))))
        elif right and isinstance(right[0], TensorWindow):
            steps.append((_whole(right[0]), right.pop(0)))
        else:
            return None
    return _Choice(tensor, steps)


def _whole(like: TensorPart) -> TensorWindow:
    """A window along the same axis that leaves nothing out."""
    return TensorWindow(like.tensor, like.axis, constant(0), constant(NO_STOP))
