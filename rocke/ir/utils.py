"""Ways to inspect and rewrite tile IR that many passes need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from rocke.ir.nodes import Block, Effect, Function, Op, Value


def all_blocks(root: Block) -> Iterator[Block]:
    """A block and those nested in it."""
    yield root
    for op in root.walk():
        yield from op.blocks


def count_uses(root: Block) -> Counter[Value]:
    uses: Counter[Value] = Counter()
    for block in all_blocks(root):
        uses.update(block.yields)
        for op in block.ops:
            uses.update(op.operands)
    return uses


def parent_blocks(root: Block) -> dict[Op, Block]:
    return {op: block for block in all_blocks(root) for op in block.ops}


def inputs(op: Op) -> list[Value]:
    """The values from outside an operation that it uses, in its blocks too."""
    found = list(op.operands)
    for block in op.blocks:
        own = {*block.arguments, *(value for inner in block.ops for value in inner.results)}
        used = [*(value for inner in block.ops for value in inputs(inner)), *block.yields]
        found += [value for value in used if value not in own]
    return found


def replace(old: Op, new: Op) -> Op:
    """Hand `old`'s results and place over to `new`, which the caller puts where `old` was."""
    new.at = old.at
    return new.define(old.results)


def clone(op: Op, outside: Callable[[Value], Value]) -> Op:
    """A copy with results of its own. `outside` gives the stand-in for each of its inputs."""
    copy = type(op).create(op.name, [outside(value) for value in op.operands], op.attrs)
    copy.at = op.at
    copy.with_blocks(*(clone_block(block, outside) for block in op.blocks))
    return copy.define([value.twin() for value in op.results])


def clone_block(block: Block, outside: Callable[[Value], Value]) -> Block:
    own = {value: value.twin() for value in block.arguments}
    copy = Block(list(own.values()))

    def stand_in(value: Value) -> Value:
        return own.get(value) or outside(value)

    for op in block.ops:
        copy.ops.append(clone(op, stand_in))
        own.update(zip(op.results, copy.ops[-1].results, strict=True))
    copy.yields = [stand_in(value) for value in block.yields]
    return copy


def clone_function(function: Function) -> Function:
    return Function(function.name, clone_block(function.body, lambda value: value), function.at)


def remove_unused(function: Function) -> None:
    used: set[Value] = set()
    must_run = Effect.WRITE | Effect.ORDERED

    def sweep(block: Block) -> None:
        used.update(block.yields)
        kept = []
        for op in reversed(block.ops):
            if op.effects & must_run or not used.isdisjoint(op.results):
                kept.append(op)
                used.update(op.operands)
                for inner in op.blocks:
                    sweep(inner)
        block.ops = kept[::-1]

    sweep(function.body)
