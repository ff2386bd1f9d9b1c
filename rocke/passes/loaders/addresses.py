"""The part of a kernel that decides which loads run, and where they read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import NamedTuple

from rocke.ir.control import AnyLoop, For, If, Loop
from rocke.ir.memory_ops import Load, MemoryAccess, MemoryWrite, OrderedAdd
from rocke.ir.nodes import Block, Effect, Function, Op, Value
from rocke.ir.tensor_ops import Barrier
from rocke.ir.types import LdsTileType
from rocke.ir.utils import clone, count_uses


class ProgramCopy(NamedTuple):
    block: Block
    loads: dict[Op, Op]
    values: dict[Value, Value]
    """These two give the copy of each original."""


class AddressProgram:
    """Scalars that follow from the arguments and from memory that the kernel leaves alone, with
    the loops and branches around them. Any wave can run it, and as far ahead as it likes.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        ops = list(function.body.walk())
        self.owners = {inner: op for op in ops for block in op.blocks for inner in block.ops}
        written = [op.memref.memref for op in ops if isinstance(op, MemoryWrite)]
        self.written = {memref.name for memref in written}
        # The library's counters share their memory with no other argument.
        counters = {op.memref.memref.name for op in ops if isinstance(op, OrderedAdd)}
        self.written_dtypes = {
            memref.dtype for memref in written if not (memref.is_in_lds or memref.name in counters)
        }
        # All waves run these together, before any of them can store.
        self.opening = set(takewhile(lambda op: not (op.blocks or op.effects & Effect.WRITE), ops))
        self.fenced = self._behind_fences(ops)
        self.ops: set[Op] = set()
        self.values: set[Value] = set()

    def around(self, op: Op) -> list[Op]:
        """The loops and branches that hold an operation, from the innermost out."""
        owner = self.owners.get(op)
        return [owner, *self.around(owner)] if owner else []

    def _behind_fences(self, ops: list[Op]) -> set[Op]:
        """What may run after a barrier or an atomic, which can order it after others' stores."""
        uses = count_uses(self.function.body)
        first = next((op for op in ops if _is_fence(op, uses)), None)
        if first is None:
            return set()
        loops = [op for op in self.around(first) if isinstance(op, AnyLoop)]
        return set(ops[ops.index(loops[-1] if loops else first) :])

    def leaves_alone(self, access: MemoryAccess) -> bool:
        memref = access.memref.memref
        return not (memref.is_in_lds or memref.name in self.written or access in self.fenced)

    def can_repeat(self, op: Op) -> bool:
        """Whether another wave could run this operation by itself, and at any time."""
        if any(
            isinstance(it.type, LdsTileType) or it.is_tile for it in (*op.operands, *op.results)
        ):
            return False
        if isinstance(op, MemoryAccess):
            is_early = op in self.opening and self.leaves_alone(op)
            return op.effects is Effect.READ and (is_early or self.can_read_late(op))
        return op.effects is Effect.NONE

    def can_read_late(self, access: MemoryAccess) -> bool:
        """A loader that lags could see a later store, made through another argument."""
        return self.leaves_alone(access) and access.memref.memref.dtype not in self.written_dtypes

    def include(self, loads: Iterable[Op], scalars: Iterable[Value]) -> bool:
        """Add these scalars and all that the loads need. If that takes any tile, add nothing."""
        ops, values = set(self.ops), set(self.values)
        todo = list(scalars)

        def add(op: Op) -> None:
            for each in (op, *self.around(op)):
                if each not in ops:
                    ops.add(each)
                    todo.extend(_deciding(each))

        for load in loads:
            add(load)
        while todo:
            value = todo.pop()
            if value in values or value.op is None:
                continue
            values.add(value)
            if value.is_tile or not (value.op.blocks or self.can_repeat(value.op)):
                return False
            add(value.op)
            todo += _handed_to(value, value.op)
        self.ops, self.values = ops, values
        return True

    def copy(self, ops: Iterable[Op], loads: Collection[Op]) -> ProgramCopy:
        """The program's share of these outermost operations."""
        copier = _Copier(self, loads)
        return ProgramCopy(copier.block(Block(ops=list(ops)), []), copier.loads, copier.twins)


def _is_fence(op: Op, uses: Counter[Value]) -> bool:
    """An atomic tells the workgroup nothing about others unless its result is used."""
    is_observed = op.effects & Effect.WRITE and any(uses[result] for result in op.results)
    return isinstance(op, Barrier) or bool(is_observed)


def _deciding(op: Op) -> list[Value]:
    """What an operation needs whichever of its results are wanted."""
    if isinstance(op, For):
        return [op.start, op.stop, op.step]
    if isinstance(op, Load) and op.rows:  # Its indices are computed apart.
        return [value for value in op.operands if value is not op.rows]
    return [op.goes_on] if isinstance(op, Loop) else op.operands


def _handed_to(value: Value, op: Op) -> list[Value]:
    """What a loop or a branch hands on as this argument or result."""
    if isinstance(op, AnyLoop):
        own = (each for each in op.carried() if value in (each.argument, each.result))
        return list(next(own, ()))
    return [block.yields[op.results.index(value)] for block in op.blocks]


class _Copier:
    def __init__(self, program: AddressProgram, loads: Collection[Op]) -> None:
        self.program = program
        self.wanted_loads = loads
        self.loads: dict[Op, Op] = {}
        self.twins: dict[Value, Value] = {}

    def _get(self, value: Value) -> Value:
        return self.twins.get(value, value)

    def _define(self, values: list[Value]) -> list[Value]:
        self.twins |= {value: value.twin() for value in values}
        return [self.twins[value] for value in values]

    def block(self, old: Block, yields: list[Value], arguments: Iterable[Value] = ()) -> Block:
        new = Block(self._define(list(arguments)))
        new.ops = [self._op(op) for op in old.ops if op in self.program.ops]
        new.yields = [self._get(value) for value in yields]
        return new

    def _op(self, op: Op) -> Op:
        if not op.blocks:
            copy = clone(op, self._get)
            self.twins.update(zip(op.results, copy.results, strict=True))
            if op in self.wanted_loads:
                self.loads[op] = copy
            return copy
        kept = [at for at, value in enumerate(op.results) if value in self.program.values]
        if isinstance(op, AnyLoop):
            carried = [each for at, each in enumerate(op.carried()) if at in kept]
            bounds = _deciding(op) if isinstance(op, For) else []
            counter = [op.counter] if isinstance(op, For) else []
            goes_on = [op.goes_on] if isinstance(op, Loop) else []
            operands = [*bounds, *(each.initial for each in carried)]
            yields = [*goes_on, *(each.following for each in carried)]
            blocks = [self.block(op.body, yields, [*counter, *(each.argument for each in carried)])]
        else:
            assert isinstance(op, If)
            operands = [op.condition]
            blocks = [self.block(block, [block.yields[at] for at in kept]) for block in op.blocks]
        copy = type(op).create(op.name, [self._get(value) for value in operands], op.attrs)
        copy.at = op.at
        return copy.with_blocks(*blocks).define(self._define([op.results[at] for at in kept]))
