"""Values, operations and functions of the tile IR: SSA with structured control flow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rocke.errors import Location
from rocke.ir.types import MemRefType, TileType, Type

Number = bool | int | float


class Value:
    """A result, a block argument, or a scalar `constant`, which belongs to no block."""

    __slots__ = ("constant", "name", "op", "type")

    def __init__(self, type: Type, name: str = "", constant: Number | None = None) -> None:
        self.type, self.name, self.constant = type, name, constant
        self.op: Op | None = None  # The operation of which this is a result or a block argument.

    @property
    def tile(self) -> TileType:
        assert isinstance(self.type, TileType), self.type
        return self.type

    @property
    def memref(self) -> MemRefType:
        assert isinstance(self.type, MemRefType), self.type
        return self.type

    @property
    def is_tile(self) -> bool:
        """Whether this is a plain tile of rank 1 or more."""
        return isinstance(self.type, TileType) and bool(self.type.shape)


@dataclass(eq=False, slots=True)
class Block:
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every operation in program order, each before those nested in it."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


class Op:
    __slots__ = ("at", "attrs", "blocks", "name", "operands", "results")

    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Value] = (),
        attrs: dict[str, Any] | None = None,
        blocks: Sequence[Block] = (),
        at: Location | None = None,
    ) -> None:
        self.name, self.attrs, self.at = name, attrs or {}, at
        self.operands, self.results, self.blocks = list(operands), list(results), list(blocks)
        for value in (*results, *(value for block in blocks for value in block.arguments)):
            value.op = self

    @property
    def result(self) -> Value:
        return self.results[0]

    def carried(self) -> Iterator[tuple[Value, Value, Value, Value]]:
        """For a loop: each value's start, its name in the body, its next value and its result."""
        count = len(self.results)
        body = self.blocks[0]
        for back in range(count, 0, -1):
            yield (
                self.operands[-back],
                body.arguments[-back],
                body.yields[-back],
                self.results[-back],
            )


@dataclass(eq=False, slots=True)
class Function:
    name: str
    body: Block
    at: Location | None = None

    @property
    def parameters(self) -> list[Value]:
        return self.body.arguments
