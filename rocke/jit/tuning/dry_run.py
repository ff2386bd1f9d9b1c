"""Follows a kernel's integers over a whole launch: how often each block runs, and where it goes.

Values are numpy arrays whose last three axes are the grid's. Each `for` loop adds an axis in front.
Broadcasting keeps them small, since few values depend on every axis.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rocke.dtypes import DType
from rocke.formats.codec import Array
from rocke.ir.control import AnyLoop, For, If, Loop
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import Arange, Cast, Compare, NumPrograms, ProgramId, Size, View
from rocke.ir.tensor_ops import TensorAccess, TensorPart, TensorSelect, whole_axis
from rocke.ir.types import TensorType, TileType
from rocke.jit.tuning.accesses import access_of
from rocke.runtime.arguments import Argument
from rocke.runtime.launch import Counts

_MAX_ELEMS = 1 << 22
_MAX_WHILE_STEPS = 4096
# What stands for a size that is only named, and for bounds that the data decides.
_GUESSED_SIZE = 4096
_GUESSED_SPAN = 1024
_GUESSED_TRIPS = 16
_RARE_SHARE = 1e-9  # Not zero, since what such a branch reaches still counts.


class Bounds(NamedTuple):
    """The least and the greatest element of a tile. For a scalar they are one object."""

    low: Array
    high: Array


class Span(NamedTuple):
    """What a window or an access has of one axis of a tensor."""

    start: Array
    size: Array


class Visit(NamedTuple):
    """The boxes of a tensor that one operation accesses. An axis that is unknown has None."""

    op: Op
    tensor: str
    box: list[Span | None]
    weight: Array
    """Zero where the operation does not run."""


_OF_SCALARS: dict[str, Callable[..., Any]] = {
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "abs": np.abs,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "where": np.where,
}
# These are at their least and greatest where their operands are.
_OF_TILES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
}


def sizes_of(argument: Argument) -> list[int]:
    return [_GUESSED_SIZE if size is None else size for size in argument.shape]


def _exactly(number: Any) -> Bounds:
    array = np.asarray(number).astype(np.int64, copy=False)
    return Bounds(array, array)


def _fits(*arrays: Array) -> bool:
    return prod(np.broadcast_shapes(*(array.shape for array in arrays))) <= _MAX_ELEMS


def _is_integer(value: Value) -> bool:
    return isinstance(value.type, TileType) and not value.type.dtype.is_float


class DryRun:
    """`runs` has each block's executions in each workgroup, and `visits` every access.

    `launched` workgroups run, by default those of the grid. With `reads_data`, integers that are
    loaded from host arrays are known.
    """

    def __init__(
        self,
        function: Function,
        arguments: Mapping[str, Argument],
        grid: Counts,
        launched: Counts | None = None,
        reads_data: bool = False,
    ) -> None:
        self.runs: dict[Block, Array] = {}
        self.visits: list[Visit] = []
        self._arguments = arguments
        self._grid = grid
        self._launched = launched or grid
        self._reads_data = reads_data
        self._while_steps = 0
        self._known: dict[Value, Bounds | None] = {}
        for parameter in filter(_is_integer, function.parameters):
            number = arguments[parameter.name].number if parameter.name in arguments else None
            self._known[parameter] = None if number is None else _exactly(number)
        self._spans: dict[Value, list[Span | None]] = {}
        for parameter in function.parameters:
            if isinstance(parameter.type, TensorType):
                given = arguments.get(parameter.name)
                sizes = sizes_of(given) if given else [_GUESSED_SIZE] * parameter.type.rank
                self._spans[parameter] = [Span(np.array(0), np.array(size)) for size in sizes]
        with np.errstate(all="ignore"):
            self._block(function.body, np.ones((1, 1, 1)))

    def _bounds(self, value: Value) -> Bounds | None:
        if value.constant is not None and _is_integer(value):
            return _exactly(value.constant)
        return self._known.get(value)

    def _scalar(self, value: Value) -> Array | None:
        bounds = self._bounds(value)
        return bounds.low if bounds and bounds.low is bounds.high else None

    def _block(self, block: Block, weight: Array) -> None:
        loop_axes = tuple(range(weight.ndim - 3))
        self.runs[block] = self.runs.get(block, 0) + weight.sum(loop_axes)
        for op in block.ops:
            if isinstance(op, For):
                self._for(op, weight)
            elif isinstance(op, Loop):
                self._while(op, weight)
            elif isinstance(op, If):
                self._if(op, weight)
            elif isinstance(op, TensorPart):
                self._take_part(op)
            elif isinstance(op, TensorAccess):
                self._visit(op, weight)
            elif len(op.results) == 1 and _is_integer(op.result):
                self._known[op.result] = self._computed(op)

    def _computed(self, op: Op) -> Bounds | None:
        if isinstance(op, ProgramId):
            count = self._launched[op.axis]
            shape = [-1 if axis == op.axis else 1 for axis in range(3)]
            return _exactly(np.arange(count).reshape(shape)) if count <= _MAX_ELEMS else None
        if isinstance(op, NumPrograms):
            return _exactly(self._grid[op.axis])
        if isinstance(op, Size):
            span = self._spans[op.tensor][whole_axis(op.tensor, op.axis)]
            return span and _exactly(span.size)
        if isinstance(op, Arange):
            return Bounds(np.array(0), np.array(op.size - 1))
        operands = [bounds for value in op.operands if (bounds := self._bounds(value))]
        if len(operands) < len(op.operands) or not _fits(*(each.low for each in operands)):
            return None
        is_bool = op.result.tile.dtype is DType.BOOL
        if isinstance(op, View) or (isinstance(op, Cast) and not is_bool):
            return operands[0]
        if op.name == "neg":
            return _combined(np.subtract, _exactly(0), *operands)
        if op.name in _OF_TILES:
            return _combined(_OF_TILES[op.name], *operands)
        if any(each.low is not each.high for each in operands):
            return None
        scalars = [each.low for each in operands]
        if op.name in _OF_SCALARS:
            return _exactly(_OF_SCALARS[op.name](*scalars))
        if op.name == "not":
            return _exactly(scalars[0] == 0 if is_bool else ~scalars[0])
        return _exactly(scalars[0] != 0) if isinstance(op, Cast) else None

    def _take_part(self, op: TensorPart) -> None:
        spans = self._spans[op.result] = list(self._spans[op.tensor])
        axis = whole_axis(op.tensor, op.axis)
        start, stop = self._scalar(op.operands[1]), self._scalar(op.operands[-1])
        if start is None or stop is None:
            spans[axis] = None
        else:
            last = stop if isinstance(op, TensorSelect) else stop - 1
            spans[axis] = _within(spans[axis], Bounds(start, last))

    def _visit(self, op: TensorAccess, weight: Array) -> None:
        access = access_of(op)
        if access is None or access.tensor not in self._arguments:
            return
        box = list(self._spans[op.tensor])
        for own_axis, value in enumerate(access.coordinates):
            axis, bounds = whole_axis(op.tensor, own_axis), self._bounds(value)
            ends = bounds and Bounds(bounds.low, bounds.high + access.extents[own_axis] - 1)
            box[axis] = _within(box[axis], ends)
        self.visits.append(Visit(op, access.tensor, box, weight))
        if self._reads_data and not access.is_write and op.result.is_scalar:
            self._known[op.result] = _loaded(self._arguments[access.tensor], box)

    def _if(self, op: If, weight: Array) -> None:
        condition = self._scalar(op.condition)
        if condition is not None and not _fits(condition, weight):
            condition = None
        guess = _RARE_SHARE if _is_fallback(op) else 0.5
        share = guess if condition is None else condition
        taken, other = op.blocks
        self._block(taken, weight * share)
        self._block(other, weight * (1 - share))
        for result, *sides in zip(op.results, taken.yields, other.yields, strict=True):
            scalars = [condition, *map(self._scalar, sides)]
            known = [each for each in scalars if each is not None]
            is_known = len(known) == len(scalars) and _fits(*known)
            self._known[result] = _exactly(np.where(*known)) if is_known else None

    def _for(self, op: For, weight: Array) -> None:
        start, stop, step = map(self._scalar, (op.start, op.stop, op.step))
        self._known.update(dict.fromkeys(op.body.arguments))
        if start is None or stop is None or step is None or not _fits(start, stop, step, weight):
            trips = _GUESSED_TRIPS if step is None else np.ceil(_GUESSED_SPAN / max(step.max(), 1))
            self._block(op.body, weight * trips)
            return
        counts = np.maximum(-((start - stop) // step), 0) * (weight > 0).any()
        most = int(counts.max())
        if most * np.broadcast(counts, weight).size > _MAX_ELEMS:
            self._block(op.body, weight * counts)
            return
        iteration = np.arange(max(most, 1)).reshape(-1, *[1] * weight.ndim)
        self._known[op.counter] = _exactly(start + iteration * step)
        for initial, argument, following, _ in op.carried():
            first, increase = self._bounds(initial), self._increase(argument, following)
            if first and increase is not None and _fits(first.low, increase, iteration):
                self._known[argument] = _combined(np.add, first, _exactly(iteration * increase))
        self._block(op.body, weight * (iteration < counts))

    def _increase(self, argument: Value, following: Value) -> Array | None:
        """What each iteration adds to a carried value, if that is a constant."""
        op = following.op
        if op is None or op.name != "add" or op.operands[0] is not argument:
            return None
        added = op.operands[1]
        while isinstance(added.op, View):
            added = added.op.source
        return None if added.constant is None else self._scalar(added)

    def _while(self, op: Loop, weight: Array) -> None:
        values = [self._bounds(value) for value in op.initial]
        while weight.any():
            self._known.update(zip(op.body.arguments, values, strict=True))
            self._block(op.body, weight)
            self._while_steps += 1
            is_too_long = self._while_steps > _MAX_WHILE_STEPS
            goes_on = self._goes_on(op.goes_on)
            if goes_on is None or not _fits(goes_on, weight) or is_too_long:
                self._known.update(dict.fromkeys(op.body.arguments))
                self._block(op.body, weight * (_GUESSED_TRIPS - 1))
                return
            weight = weight * goes_on
            values = [self._bounds(value) for value in op.yielded()]

    def _goes_on(self, condition: Value) -> Array | None:
        """A loop that the data may end early, as by `break`, counts as running to its own end."""
        known, op = self._scalar(condition), condition.op
        if known is None and op is not None and op.name == "and":
            return next(
                (part for part in map(self._goes_on, op.operands) if part is not None), None
            )
        return known


def _is_fallback(op: If) -> bool:
    """Whether it is a loop that runs only for some floats, such as one that mends an overflow."""
    taken, other = op.blocks
    test = op.condition.op
    while test is not None and test.name == "not":
        test = test.operands[0].op
    tests_floats = isinstance(test, Compare) and not _is_integer(test.left)
    return tests_floats and not other.ops and any(isinstance(it, AnyLoop) for it in taken.walk())


def _within(span: Span | None, bounds: Bounds | None) -> Span | None:
    """The part of a span between coordinates that count from its start."""
    if span is None or bounds is None or not _fits(*span, *bounds):
        return None
    start = np.clip(bounds.low, 0, span.size)
    return Span(span.start + start, np.clip(bounds.high + 1, start, span.size) - start)


def _loaded(argument: Argument, box: Sequence[Span | None]) -> Bounds | None:
    """The integer in a box of one element, if it is on the host. An empty box gives zero."""
    array = argument.memrefs["data"].array
    spans = [span for span in box if span]
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iub" or not array.size:
        return None
    if len(spans) < len(box) or not _fits(*(span.start for span in spans)):
        return None
    index = (np.minimum(span.start, n - 1) for span, n in zip(spans, array.shape, strict=True))
    return _exactly(array[tuple(index)] * prod(span.size for span in spans))


def _combined(function: Callable[..., Any], left: Bounds, right: Bounds) -> Bounds:
    if left.low is left.high and right.low is right.high:
        return _exactly(function(left.low, right.low))
    corners = [function(x, y) for x in left for y in right]
    return Bounds(reduce(np.minimum, corners), reduce(np.maximum, corners))
