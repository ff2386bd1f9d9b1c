"""Leaves in LDS the loaded operands of instructions that read them from there.

Such a load's result becomes an LdsTileType, which has no thread layout. The mma takes it as it is.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from rocke.ir.layout_ops import TiledMma
from rocke.ir.memory_ops import LdsOperand, Load
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import Transpose
from rocke.ir.utils import count_uses, parent_blocks, remove_unused
from rocke.passes.context import Context
from rocke.passes.layouts.inference import memory_axis

_K_AXIS = {"a": 1, "b": 0}


class _Use(NamedTuple):
    mma: TiledMma
    value: Value
    """The load's result, or its transpose."""
    operand: LdsOperand


def keep_operands_in_lds(function: Function, context: Context) -> None:
    counts, parents = count_uses(function.body), parent_blocks(function.body)
    uses: dict[Load, list[_Use]] = defaultdict(list)
    for op in parents:
        if isinstance(op, TiledMma):
            signature = op.atom.signature
            for role in (*signature.lds_operands, *signature.optional_lds_operands):
                _note_use(op, role, parents, uses)
    for load, of_load in uses.items():
        if _serves_only(load, of_load, counts) and (operand := _for_all(load, of_load, context)):
            load.operand = operand
            load.result.type = load.infer()
            for use in of_load:
                setattr(use.mma, use.operand.role, load.result)
                if use.operand.k_axis != operand.k_axis:
                    use.mma.flipped += (use.operand.role,)
    remove_unused(function)


def _note_use(
    mma: TiledMma, role: str, parents: Mapping[Op, Block], uses: dict[Load, list[_Use]]
) -> None:
    value: Value = getattr(mma, role)
    load, k_axis = value.op, _K_AXIS[role]
    if isinstance(load, Transpose):
        load, k_axis = load.source.op, 1 - k_axis
    is_beside = isinstance(load, Load) and parents[load] is parents[mma]
    if is_beside and isinstance(load, Load) and load.memref.memref.part == "data":
        uses[load].append(_Use(mma, value, LdsOperand(mma.atom, role, k_axis)))


def _serves_only(load: Load, uses: list[_Use], counts: Counter[Value]) -> bool:
    """Whether nothing else needs the tile."""
    expected = Counter(use.value for use in uses)
    expected[load.result] += len(expected.keys() - {load.result})
    return all(counts[value] == count for value, count in expected.items())


def _for_all(load: Load, uses: list[_Use], context: Context) -> LdsOperand | None:
    """The use whose layout in LDS suits all the others, if there is one."""
    operands = list(dict.fromkeys(use.operand for use in uses))
    if len(operands) == 1:
        return operands[0]
    axis = memory_axis(load, context)
    transposed = [operand for operand in operands if operand.k_axis != axis]
    if axis is None or not all(each.can_transpose(load) for each in transposed):
        return None
    return min(transposed or operands, key=lambda operand: operand.span_bytes(load, axis))
