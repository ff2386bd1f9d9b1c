"""Removes common subexpressions and unused operations, and fuses multiplies into adds."""

from __future__ import annotations

from collections.abc import Hashable

from rocke.dtypes import DType
from rocke.ir.nodes import Block, Effect, Function, Op, Value
from rocke.ir.ops import Fma, Reshape
from rocke.ir.scan_ops import Combining
from rocke.ir.utils import all_blocks, clone_block, count_uses, remove_unused, replace
from rocke.passes.context import Context


def simplify(function: Function, context: Context) -> None:
    for op in function.body.walk():
        if isinstance(op, Combining):
            op.combine = clone_block(op.combine, lambda value: value)
            simplify(Function(op.name, op.combine), context)
    _remove_repeats(function.body, {}, {})
    remove_unused(function)
    _fuse_multiply_add(function)
    remove_unused(function)


def identity(value: Value) -> Hashable:
    """What equal operands have in common. Equal constants are different values."""
    return value if value.constant is None else (value.type, repr(value.constant))


def _remove_repeats(block: Block, seen: dict[Hashable, Op], same: dict[Value, Value]) -> None:
    kept: list[Op] = []
    own_keys = []
    for op in block.ops:
        op.operands = [same.get(value, value) for value in op.operands]
        for inner in op.blocks:
            _remove_repeats(inner, seen, same)
        if isinstance(op, Reshape) and op.source.type == op.result.type:
            same[op.result] = op.source
            continue
        if op.effects is Effect.NONE:
            key = (op.name, *map(identity, op.operands), *op.attrs.items())
            if key in seen:
                same.update(zip(op.results, seen[key].results, strict=True))
                continue
            seen[key] = op
            own_keys.append(key)
        kept.append(op)
    block.ops = kept
    block.yields = [same.get(value, value) for value in block.yields]
    for key in own_keys:
        del seen[key]


def _fuse_multiply_add(function: Function) -> None:
    """Done here rather than by LLVM, so that both emitters and every target round alike."""
    uses = count_uses(function.body)
    for block in all_blocks(function.body):
        products = {op.result: op for op in block.ops if op.name == "mul" and uses[op.result] == 1}
        block.ops = [_fused(op, products) for op in block.ops]


def _fused(op: Op, products: dict[Value, Op]) -> Op:
    if op.name not in ("add", "sub") or op.result.tile.dtype not in (DType.FP32, DType.FP64):
        return op
    first, second = op.operands
    for term, addend, negated in ((first, second, "addend"), (second, first, "product")):
        if term in products:
            left, right = products[term].operands
            return replace(op, Fma(left, right, addend, negated if op.name == "sub" else None))
    return op
