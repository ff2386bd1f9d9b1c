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
        if _serves_only(load, of_load, counts):
            load.operand = of_load[0].operand
            load.result.type = load.infer()
            for use in of_load:
                setattr(use.mma, use.operand.role, load.result)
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
    """Whether nothing else needs the tile, and one layout in LDS suits all of these uses."""
    is_alike = len({(use.value, use.operand) for use in uses}) == 1
    value = uses[0].value
    return (
        is_alike
        and counts[value] == len(uses)
        and (value is load.result or counts[load.result] == 1)
    )
