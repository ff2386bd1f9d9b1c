"""Finds the values of a loop's body that can be computed iterations ahead of the rest."""

from __future__ import annotations

from collections.abc import Collection

from rocke.dtypes import DType
from rocke.ir.control import AnyLoop, For, If
from rocke.ir.memory_ops import MemoryAccess, MemoryWrite
from rocke.ir.nodes import Effect, Op, Value
from rocke.ir.tensor_ops import Barrier
from rocke.ir.types import I32, MemRefType
from rocke.ir.utils import inputs


class Forecast:
    """Scalars and vectors of indices that follow from each other, and from memory that the loop
    leaves alone. A carried variable counts if its next value does.
    """

    def __init__(self, loop: AnyLoop, loaded_ahead: Collection[Op] = ()) -> None:
        """Steps of their own run the loads that are `loaded_ahead`, so no slice has them."""
        self.loop = loop
        self.loaded_ahead = loaded_ahead
        body = loop.body
        self.counter = loop.counter if isinstance(loop, For) else None
        self.following = {each.argument: each.following for each in loop.carried()}
        self.written = {op.memref.memref.name for op in body.walk() if isinstance(op, MemoryWrite)}
        # A barrier by hand may order these loads after stores through another argument.
        self.has_barrier = any(isinstance(op, Barrier) for op in body.walk())
        self.is_fenced = bool(self.written) and self.has_barrier
        self._inputs = {op: inputs(op) for op in body.ops if self._can_run_early(op)}
        self._own = {*body.arguments, *(value for op in body.ops for value in op.results)}
        self._unknown = self._unknown_from(
            {value for value in self.following if not _is_small(value)}
        )
        self._slopes: dict[Value, int | None] = {}

    def _unknown_from(self, arguments: set[Value]) -> set[Value]:
        """What cannot be computed ahead, if these arguments cannot."""
        unknown = set(arguments)
        while True:
            for op in self.loop.body.ops:
                if op not in self._inputs or not unknown.isdisjoint(self._inputs[op]):
                    unknown.update(op.results)
            more = {value for value, following in self.following.items() if following in unknown}
            if more <= unknown:
                return unknown
            unknown |= more

    def _can_run_early(self, op: Op) -> bool:
        if not (op.results and all(map(_is_small, op.results))):
            return False
        if isinstance(op, If):
            return all(self._can_run_early(inner) for block in op.blocks for inner in block.ops)
        if isinstance(op, MemoryAccess):
            return self.leaves_alone(op)
        return op.effects is Effect.NONE

    def leaves_alone(self, access: MemoryAccess) -> bool:
        """Whether the loop cannot change what this reads."""
        memref = access.memref.memref
        return not (memref.is_in_lds or memref.name in self.written or self.is_fenced)

    def is_invariant(self, value: Value) -> bool:
        return value not in self._own

    def knows(self, value: Value) -> bool:
        return value not in self._unknown

    def slice_of(self, value: Value) -> list[Op]:
        """The operations of one iteration that lead to a value, in program order."""
        needed, found = {value}, []
        for op in reversed(self.loop.body.ops):
            if not needed.isdisjoint(op.results) and op not in self.loaded_ahead:
                found.append(op)
                needed.update(inputs(op))
        return found[::-1]

    def needs_only_counter(self, values: list[Value]) -> bool:
        """Whether scalar arithmetic on the counter of a `for` gives all of these."""
        branches = (op for op in self.loop.body.ops if op.blocks)
        others = {*self.following, *(value for op in branches for value in op.results)}
        others.update(value for value in self._own if value.is_tile)
        return self.counter is not None and self._unknown_from(others).isdisjoint(values)

    def slope(self, value: Value) -> int | None:
        """How much a value grows in each iteration, if that is a constant.

        It holds modulo 2**32, and only while none of the value's `dividends` wraps.
        """
        if not self._slopes:
            self._find_slopes()
        return 0 if self.is_invariant(value) else self._slopes.get(value)

    def dividends(self, value: Value) -> list[Value]:
        """The growing values that are divided on the way to one that has a slope."""
        quotients = (op for op in self.slice_of(value) if op.name == "floordiv")
        return [op.operands[0] for op in quotients if self.slope(op.result)]

    def _find_slopes(self) -> None:
        if isinstance(self.loop, For):
            step = self.loop.step.constant
            self._slopes[self.loop.counter] = None if step is None else int(step)
        for argument in self.following:
            self._slopes[argument] = self._increment(argument)
        for op in self._inputs:
            self._slopes |= dict.fromkeys(op.results, self._slope_of(op))

    def _increment(self, argument: Value) -> int | None:
        """The sum of the constants that lead from a carried variable to its next value."""
        value, total = self.following[argument], 0
        while value is not argument:
            op = value.op
            if (
                value.type != I32
                or self.is_invariant(value)
                or not op
                or op.name not in ("add", "sub")
            ):
                return None
            left, right = op.operands
            if right.constant is not None:
                total += int(right.constant) if op.name == "add" else -int(right.constant)
                value = left
            elif left.constant is not None and op.name == "add":
                total += int(left.constant)
                value = right
            else:
                return None
        return total

    def _slope_of(self, op: Op) -> int | None:
        slopes = [0 if self.is_invariant(v) else self._slopes.get(v) for v in self._inputs[op]]
        if all(slope == 0 for slope in slopes):
            return 0
        if op.name not in ("add", "sub", "mul", "floordiv") or op.result.type != I32:
            return None
        a, b = slopes
        if a is None or b is None:
            return None
        left, right = (int(value.constant or 0) for value in op.operands)
        if op.name == "mul" and (left or right):
            return a * right + b * left
        if op.name == "floordiv" and right > 0 and 0 < a < 2**31 and a % right == 0:
            return a // right
        return {"add": a + b, "sub": a - b}.get(op.name)


def _is_small(value: Value) -> bool:
    """Whether a value is cheap to compute twice: a scalar, a window of a tensor, or a vector of
    indices or their mask.
    """
    if not value.is_tile:
        return value.is_scalar or isinstance(value.type, MemRefType)
    dtype = value.tile.dtype
    return is_vector(value) and (dtype.is_integer or dtype is DType.BOOL)


def is_vector(value: Value) -> bool:
    """Whether it is a tile with at most one axis that is longer than 1."""
    return value.is_tile and value.tile.size == max(value.tile.shape)
