"""Shares repeated operations, drops unused ones, and fuses multiplies into adds."""

from __future__ import annotations

from collections import Counter
from typing import Any

from rocke.dtypes import DType
from rocke.ir.nodes import Block, Function, Value
from rocke.ir.ops import PURE, READS


def simplify(function: Function) -> None:
    _share(function.body, {}, {})
    remove_unused(function)
    _fuse_multiply_add(function)
    remove_unused(function)


def _identity(value: Value) -> object:
    return value if value.constant is None else (value.type, repr(value.constant))


def _share(block: Block, seen: dict[Any, Value], same: dict[Value, Value]) -> None:
    kept, own = [], []
    for op in block.ops:
        op.operands = [same.get(value, value) for value in op.operands]
        for inner in op.blocks:
            _share(inner, seen, same)
        if op.name == "reshape" and op.operands[0].type == op.result.type:
            same[op.result] = op.operands[0]
            continue
        if op.name in PURE:
            key = (op.name, op.result.type, *map(_identity, op.operands), *op.attrs.items())
            if key in seen:
                same[op.result] = seen[key]
                continue
            seen[key] = op.result
            own.append(key)
        kept.append(op)
    block.ops, block.yields = kept, [same.get(value, value) for value in block.yields]
    for key in own:
        del seen[key]


def remove_unused(function: Function) -> None:
    used: set[Value] = set()

    def sweep(block: Block) -> None:
        used.update(block.yields)
        kept = []
        for op in reversed(block.ops):
            removable = op.name in PURE or op.name in READS or op.name == "shared"
            if not removable or op.result in used:
                kept.append(op)
                used.update(op.operands)
                for inner in op.blocks:
                    sweep(inner)
        block.ops = kept[::-1]

    sweep(function.body)


def _fuse_multiply_add(function: Function) -> None:
    """Done here rather than by LLVM, so that both emitters and every target round alike."""
    uses = Counter(value for op in function.body.walk() for value in op.operands)
    uses.update(value for op in function.body.walk() for b in op.blocks for value in b.yields)

    def fuse(block: Block) -> None:
        here = set(block.ops)
        for op in block.ops:
            for inner in op.blocks:
                fuse(inner)
            if op.name in ("add", "sub") and op.result.tile.dtype in (DType.FP32, DType.FP64):
                for index, term in enumerate(op.operands):
                    if term.op and term.op in here and term.op.name == "mul" and uses[term] == 1:
                        negated = ("addend", "product")[index] if op.name == "sub" else None
                        op.name, op.attrs = "fma", {"negated": negated}
                        op.operands = [*term.op.operands, op.operands[1 - index]]
                        break

    fuse(function.body)
