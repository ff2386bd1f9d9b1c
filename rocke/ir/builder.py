"""Appends checked operations to a block, and folds what is known already."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rocke.dtypes import DType, integer_range
from rocke.errors import CompileError, Location
from rocke.ir import limits
from rocke.ir.nodes import Block, Number, Op, Value
from rocke.ir.registry import declaration
from rocke.ir.types import I32, Shape, TileType
from rocke.ir.verify import result_types

Operand = Value | int
_Op = TypeVar("_Op", bound=Op)

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "minimum": min,
    "maximum": max,
}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


def constant(number: Number, dtype: DType = DType.I32) -> Value:
    if dtype.is_float:
        number = float(min(max(number, -(10**308)), 10**308) if type(number) is int else number)
    elif dtype is DType.BOOL:
        number = bool(number)
    elif isinstance(number, float) or int(number) not in integer_range(dtype):
        bounds = integer_range(dtype)
        raise CompileError(
            f"{number} does not fit in {dtype} ({bounds[0]} to {bounds[-1]})",
            fix="convert the tile first with .astype, to a type that holds it",
        )
    else:
        number = int(number)
    return Value(TileType(dtype), constant=number)


class IRBuilder:
    def __init__(self, block: Block | None = None, at: Location | None = None) -> None:
        self.block = block or Block()
        self.at = at
        self._depth = 0
        self._count = 0

    def add(self, op: _Op) -> _Op:
        """Append an operation as it is."""
        self._count += 1
        if self._count > limits.MAX_OPERATIONS:
            raise CompileError(
                f"the kernel has more than the limit of {limits.MAX_OPERATIONS} operations",
                fix="use a run-time loop instead of unrolling",
                at=self.at,
            )
        self.block.ops.append(op)
        return op

    def append(self, op: _Op) -> _Op:
        """Check a new operation, give it its results and the present place, and append it."""
        op.at = self.at
        return self.add(op.define([Value(type) for type in result_types(op)]))

    def value(self, op: Op) -> Value:
        return self.append(op).result

    def effect(self, name: str, /, *operands: Operand, **attrs: Any) -> Op:
        return self.append(declaration(name).create(name, _values(operands), attrs))

    def op(self, name: str, /, *operands: Operand, **attrs: Any) -> Value:
        values = _values(operands)
        return _fold(name, values, attrs) or self.effect(name, *values, **attrs).result

    def expand(self, value: Value, shape: Shape) -> Value:
        """Broadcast as numpy does, adding axes in front."""
        own = value.tile.shape
        if own and len(own) < len(shape):
            value = self.op("reshape", value, shape=(1,) * (len(shape) - len(own)) + own)
        return self.op("broadcast", value, shape=shape)

    def with_number(self, name: str, value: Value, number: Number) -> Value:
        """A binary operation between a tile and a number of its type."""
        return self.op(name, value, self.full(value.tile, number))

    def full(self, type: TileType, number: Number) -> Value:
        return self.expand(constant(number, type.dtype), type.shape)

    def coordinates(self, start: Value, shape: Shape, axis: int) -> Value:
        """start, start + 1, ... along `axis`, in a tile whose other sizes are 1."""
        steps = self.op("arange", size=shape[axis])
        steps = self.op("add", steps, self.expand(start, steps.tile.shape))
        lone = tuple(size if index == axis else 1 for index, size in enumerate(shape))
        return self.op("reshape", steps, shape=lone)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        if self._depth >= limits.MAX_NESTING:
            raise CompileError(
                f"loops and branches nest deeper than the limit of {limits.MAX_NESTING}",
                fix="flatten them",
                at=self.at,
            )
        outer, at = self.block, self.at
        self.block = block
        self._depth += 1
        try:
            yield block
        finally:
            self.block, self.at = outer, at
            self._depth -= 1

    def control(
        self, name: str, operands: Sequence[Operand], blocks: Sequence[Block], **attrs: Any
    ) -> list[Value]:
        """A loop or a branch around finished blocks. Its results keep the yields' layouts."""
        op = declaration(name).create(name, _values(operands), attrs).with_blocks(*blocks)
        op.at = self.at
        yields = blocks[0].yields[1:] if name == "loop" else blocks[0].yields
        results = [Value(value.type) for value in yields]
        for result, value in zip(results, yields, strict=True):
            result.layout = value.layout
        return self.add(op.define(results)).results


def _values(operands: Sequence[Operand]) -> list[Value]:
    return [value if isinstance(value, Value) else constant(value) for value in operands]


def _fold(name: str, operands: list[Value], attrs: dict[str, Any]) -> Value | None:
    if name in _FOLDS and [value.type for value in operands] == [I32, I32]:
        left, right = (value.constant for value in operands)
        if left is not None and right is not None:
            return constant((_FOLDS[name](int(left), int(right)) + 2**31) % 2**32 - 2**31)
        if right is not None and right == _RIGHT_IDENTITY.get(name):
            return operands[0]
        if (name, left) in (("add", 0), ("mul", 1)):
            return operands[1]
    elif len(operands) == 1 and isinstance(type := operands[0].type, TileType):
        unchanged = {
            "cast": {"dtype": type.dtype},
            "bitcast": {"dtype": type.dtype},
            "broadcast": {"shape": type.shape},
            "reshape": {"shape": type.shape},
            "transpose": {"order": tuple(range(len(type.shape)))},
        }
        if unchanged.get(name) == attrs:
            return operands[0]
    return None
