"""Which loads go through LDS."""

from __future__ import annotations

from math import prod

from rocke.ir.layout_ops import TiledMma
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Function
from rocke.passes.analysis import Flow

_MIN_STAGED_ELEMS = 32


def staged_loads(function: Function, through_conversions: bool = False) -> set[Load]:
    """The loads of matrices that feed an mma, or that are to be read in several layouts."""
    ops = list(function.body.walk())
    mmas = [op for op in ops if isinstance(op, TiledMma)]
    operands = [value for op in mmas for value in (op.a, op.b, *op.scales)]
    feeding = Flow(function, through_conversions).sources(operands, through_mmas=False)
    # Scales that a loop applies to its partial results are prefetched with their data.
    for block in (block for op in ops for block in op.blocks):
        feeding.update(load.result for load in scales_beside_mmas(block))
    matrices = (op for op in ops if isinstance(op, Load) and _is_global_matrix(op))
    return {
        load
        for load in matrices
        if load.readers or (load.result in feeding and prod(load.shape) >= _MIN_STAGED_ELEMS)
    }


def scales_beside_mmas(block: Block) -> list[Load]:
    if not any(isinstance(op, TiledMma) for op in block.ops):
        return []
    loads = (op for op in block.ops if isinstance(op, Load) and _is_global_matrix(op))
    return [load for load in loads if load.memref.memref.is_of_blocks]


def _is_global_matrix(load: Load) -> bool:
    return len(load.shape) == 2 and not load.memref.memref.is_in_lds
