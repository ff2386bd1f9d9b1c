"""Values, operations and functions of the tile IR: SSA with structured control flow."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cache
from inspect import get_annotations
from typing import Any, ClassVar, Self, dataclass_transform, get_type_hints

from rocke.errors import Location
from rocke.ir.types import MemRefType, TileType, Type
from rocke.layout.thread import ThreadLayout

Number = bool | int | float


class Value:
    """A result, a block argument, or a scalar `constant`, which belongs to no block."""

    __slots__ = ("constant", "layout", "name", "op", "type")

    def __init__(self, type: Type, name: str = "", constant: Number | None = None) -> None:
        self.type = type
        self.name = name
        self.constant = constant
        self.op: Op | None = None  # The operation of which this is a result or a block argument.
        self.layout: ThreadLayout | None = None  # Tiles have one once layouts are assigned.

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

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.type, TileType) and not self.type.shape

    def twin(self) -> Value:
        """A new value with the same type, name and layout."""
        value = Value(self.type, self.name)
        value.layout = self.layout
        return value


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


class Effect(Flag):
    """What an operation does besides computing its results."""

    NONE = 0
    READ = auto()
    """It reads the tensor or array that its operands lead to."""
    WRITE = auto()
    ALLOCATE = auto()
    """Its result is new memory, so two such operations are never the same."""
    ORDERED = auto()
    """It must run, and keep its place among the others that are ordered."""


# Every operation by name. Those of a kernel's source have no dot; only passes make the others.
OPERATIONS: dict[str, type[Op]] = {}
_REQUIRED = object()


@dataclass_transform(eq_default=False)
class Op:
    """An operation. A subclass declares one, or a family with the same operands.

    Its fields of type `Value` are operands, as is a last one of type `list[Value]`. Its other
    fields are attributes. Builder, verifier, printer and parser all follow from that:

        class Load(Op, names="mem.load", effects=Effect.READ):
            memref: Value
            origin: list[Value]
            shape: Shape

            def infer(self) -> Type: ...
    """

    names: ClassVar[tuple[str, ...]] = ()
    effects: ClassVar[Effect] = Effect.NONE
    block_count: ClassVar[int] = 0
    fields: ClassVar[tuple[str, ...]] = ()
    operand_names: ClassVar[tuple[str, ...]] = ()
    has_operand_list: ClassVar[bool] = False
    defaults: ClassVar[Mapping[str, Any]] = {}

    name: str
    operands: list[Value]
    attrs: dict[str, Any]
    results: list[Value]
    blocks: list[Block]
    at: Location | None

    def __init_subclass__(
        cls, names: str | Sequence[str] = (), effects: Effect | None = None, blocks: int = 0
    ) -> None:
        cls.names = (names,) if isinstance(names, str) else tuple(names)
        cls.effects = cls.effects if effects is None else effects
        cls.block_count = blocks or cls.block_count
        OPERATIONS.update(dict.fromkeys(cls.names, cls))
        for name, annotation in get_annotations(cls).items():
            cls.fields += (name,)
            if annotation in ("Value", "list[Value]"):
                assert not cls.has_operand_list, "only the last operand may be a list"
                cls.has_operand_list = annotation != "Value"
                position = len(cls.operand_names)
                cls.operand_names += (name,)
                setattr(
                    cls, name, _operand(slice(position, None) if cls.has_operand_list else position)
                )
            else:
                default = cls.__dict__.get(name, _REQUIRED)
                if default is not _REQUIRED:
                    cls.defaults = {**cls.defaults, name: default}
                setattr(cls, name, _attribute(name, default))

    def __init__(self, *args: Any, **keywords: Any) -> None:
        given = dict(zip(self.fields, args, strict=False)) | keywords
        operands = [given.pop(name) for name in self.operand_names]
        if self.has_operand_list:
            operands += operands.pop()
        self._set(self.names[0], operands, given)

    @classmethod
    def create(cls, name: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Self:
        """An operation from its parts, for code that handles every kind alike."""
        op = cls.__new__(cls)
        op._set(name, operands, attrs)
        return op

    def _set(self, name: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> None:
        self.name = name
        self.operands = list(operands)
        self.attrs = dict(attrs)
        self.results = []
        self.blocks = []
        self.at = None

    def infer(self) -> Type | list[Type] | None:
        """The type of the result; a list, for several. It refuses operands that do not suit."""
        return None

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def label(self) -> str:
        """The name as text has it."""
        return self.name if "." in self.name else f"tile.{self.name}"

    def define(self, results: Sequence[Value]) -> Self:
        """Make these values its results. Whatever uses them then uses this operation."""
        self.results = list(results)
        for value in results:
            value.op = self
        return self

    def with_blocks(self, *blocks: Block) -> Self:
        self.blocks = list(blocks)
        for block in blocks:
            for value in block.arguments:
                value.op = self
        return self


def _operand(position: int | slice) -> property:
    def assign(op: Op, value: Any) -> None:
        op.operands[position] = value

    return property(lambda op: op.operands[position], assign)


def _attribute(name: str, default: object) -> property:
    def assign(op: Op, value: object) -> None:
        op.attrs[name] = value

    return property(lambda op: op.attrs.get(name, default), assign)


@cache
def attribute_types(operation: str) -> dict[str, Any]:
    """The annotation of each attribute of the operation with this name."""
    kind = OPERATIONS[operation]
    types: dict[str, Any] = {}
    for declaring in reversed(kind.__mro__):
        own = get_annotations(declaring)
        names = [name for name in own if name in kind.fields and name not in kind.operand_names]
        holder = type("Attributes", (), {"__annotations__": {name: own[name] for name in names}})
        types |= get_type_hints(holder, vars(sys.modules[declaring.__module__]))
    return types


@dataclass(eq=False, slots=True)
class Function:
    name: str
    body: Block
    at: Location | None = None

    @property
    def parameters(self) -> list[Value]:
        return self.body.arguments
