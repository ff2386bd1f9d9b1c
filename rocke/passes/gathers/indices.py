"""How tiles of indices vary along their axes."""

from __future__ import annotations

from rocke.dtypes import DType
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.nodes import Function, Op, Value
from rocke.ir.ops import Arange, Broadcast, Elementwise, Reshape, Slice, Transpose
from rocke.ir.types import Shape

# By how much an element exceeds the one before it, modulo 2**32. None if that is no constant.
Step = int | None

_MAX_CHAIN = 64  # `line` recurses this deep.


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]


def _source_axes(op: Op) -> dict[int, int] | None:
    """For a view that keeps axes whole: the source's axis for each of the result's that varies."""
    if isinstance(op, Transpose):
        return dict(enumerate(op.order))
    if isinstance(op, Broadcast):
        return {axis: axis for axis in long_axes(op.source.tile.shape)}
    if isinstance(op, Reshape):
        old, new = long_axes(op.source.tile.shape), long_axes(op.shape)
        if [op.source.tile.shape[axis] for axis in old] == [op.shape[axis] for axis in new]:
            return dict(zip(new, old, strict=True))
    return None


def _number(value: Value) -> int | None:
    """The constant that fills a tile of integers, if one does."""
    while isinstance(value.op, Broadcast):
        value = value.op.source
    return None if value.constant is None else int(value.constant)


class Indices:
    def __init__(self, function: Function) -> None:
        self._steps: dict[Value, tuple[Step, ...]] = {}
        self._chains: dict[Value, int] = {}
        for op in function.body.walk():
            if op.results and op.result.is_tile:
                chain = 1 + max((self._chains.get(value, 0) for value in op.operands), default=0)
                if chain < _MAX_CHAIN and (steps := self._derive(op)):
                    self._chains[op.result] = chain
                    pairs = zip(steps, op.result.tile.shape, strict=True)
                    self._steps[op.result] = tuple(step if size > 1 else 0 for step, size in pairs)

    def steps(self, value: Value) -> tuple[Step, ...]:
        """One for each axis."""
        return self._steps.get(value) or tuple(None if size > 1 else 0 for size in value.tile.shape)

    def _derive(self, op: Op) -> list[Step] | None:
        axes = range(len(op.result.tile.shape))
        if isinstance(op, Arange):
            return [1]
        if isinstance(op, Slice) and isinstance(op.source.op, Arange):
            return [1]
        if isinstance(op, Elementwise):
            return [self._step_of_elementwise(op, axis) for axis in axes]
        if (sources := _source_axes(op)) is not None:
            steps = self.steps(op.operands[0])
            return [steps[sources[axis]] if axis in sources else 0 for axis in axes]
        return None

    def _step_of_elementwise(self, op: Elementwise, axis: int) -> Step:
        steps = [self.steps(value)[axis] for value in op.operands]
        if all(step == 0 for step in steps):
            return 0
        if op.name not in ("add", "sub", "mul") or op.result.tile.dtype is not DType.I32:
            return None
        left, right = steps
        if left is None or right is None:
            return None
        if op.name != "mul":
            return left + right if op.name == "add" else left - right
        for step, factor in zip(steps, map(_number, reversed(op.operands)), strict=True):
            if step is not None and factor is not None:
                return step * factor
        return None

    def line(self, ir: IRBuilder, value: Value, axis: int | None) -> Value:
        """The elements along `axis`, as a tile of rank 1; or with None, the first as a scalar.

        The steps along all other axes must be known.
        """
        made: dict[tuple[Value, int | None], Value] = {}

        def line_of(value: Value, axis: int | None) -> Value:
            if (value, axis) not in made:
                made[value, axis] = build(value, axis)
            return made[value, axis]

        def build(value: Value, axis: int | None) -> Value:
            op, shape = value.op, () if axis is None else (value.tile.shape[axis],)
            if value.tile.shape == shape or value not in self._steps:
                return ir.op("reshape", value, shape=shape)
            assert op
            if isinstance(op, Arange | Slice):
                return constant(op.start if isinstance(op, Slice) else 0)
            if isinstance(op, Elementwise):
                return ir.op(op.name, *(line_of(each, axis) for each in op.operands), **op.attrs)
            source_axis = None if axis is None else (_source_axes(op) or {}).get(axis)
            return ir.expand(line_of(op.operands[0], source_axis), shape)

        return line_of(value, axis)
