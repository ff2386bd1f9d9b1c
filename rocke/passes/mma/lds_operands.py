"""Leaves in LDS the loaded operands of instructions that read them from there.

Such a load's result becomes a SharedType, which has no thread layout, and the mma takes it as is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from rocke.catalog import MmaOp
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.types import SharedType, TileType
from rocke.passes.simplify import remove_unused

_K_AXIS = {"a": 1, "b": 0}


class LdsOperand(NamedTuple):
    atom: MmaOp
    role: str
    k_axis: int
    """Of the tile as it was loaded."""

    def __str__(self) -> str:
        return self.role


def shaped(value: Value) -> TileType:
    """The type of a tile, be it in registers or left in LDS."""
    type = value.type
    return TileType(type.dtype, type.shape) if isinstance(type, SharedType) else value.tile


def count_uses(function: Function) -> Counter[Value]:
    ops = list(function.body.walk())
    uses = Counter(value for op in ops for value in op.operands)
    uses.update(value for op in ops for block in op.blocks for value in block.yields)
    return uses


def homes(function: Function) -> dict[Op, Block]:
    blocks = [function.body, *(block for op in function.body.walk() for block in op.blocks)]
    return {op: block for block in blocks for op in block.ops}


def _drops_unit_axes(op: Op) -> bool:
    source = op.operands[0] if op.name == "reshape" else None
    if source is None or not (source.op and source.op.name == "load"):
        return False
    return tuple(size for size in source.tile.shape if size > 1) == op.result.tile.shape


def loaded_as_is(product: Op, index: int, home: Mapping[Op, Block]) -> tuple[Op, bool] | None:
    """The load beside an mma that gives an operand, and whether that is its transpose."""
    op, transposed = product.operands[index].op, False
    while op and (op.name in ("transpose", "data") or _drops_unit_axes(op)):
        transposed ^= op.name == "transpose"
        op = op.operands[0].op
    return (op, transposed) if op and op.name == "load" and home[op] is home[product] else None


def keep_operands_in_lds(function: Function) -> None:
    uses, home = count_uses(function), homes(function)
    for op in (op for op in home if op.name == "mma"):
        signature = op.attrs["choice"].atom.signature
        for role in (*signature.lds_operands, *signature.optional_lds_operands):
            _keep(op, role, home, uses)
    remove_unused(function)


def _keep(op: Op, role: str, home: Mapping[Op, Block], uses: Counter[Value]) -> None:
    index = "ab".index(role)
    value, found = op.operands[index], loaded_as_is(op, index, home)
    if found is None or found[0].operands[0].memref.part != "data":
        return
    load, transposed = found
    is_adjacent = value.op is not None and (value.op is load or value.op.operands[0] is load.result)
    if is_adjacent and uses[value] == uses[load.result] == 1:
        load.attrs["operand"] = LdsOperand(
            op.attrs["choice"].atom, role, _K_AXIS[role] ^ transposed
        )
        load.result.type = SharedType(*load.result.tile)
        op.operands[index] = load.result
