"""Turns a load such as [rows, 1, 1, columns] into one of a matrix, which can be staged.

It reads the same memory through a memref whose axes are in another order.
"""

from __future__ import annotations

from rocke.ir.builder import IRBuilder
from rocke.ir.memory_ops import Argument, Load
from rocke.ir.nodes import Block, Function, Value
from rocke.ir.ops import Reshape
from rocke.ir.utils import replace
from rocke.passes.context import Context
from rocke.passes.hoist_memrefs import hoist_memrefs


def squeeze_loads(function: Function, context: Context) -> None:
    memrefs = IRBuilder(at=function.at)
    _squeeze(function.body, memrefs, {})
    # The new memrefs go with the arguments' own, in front of every loop.
    ops = function.body.ops
    first = next((at for at, op in enumerate(ops) if not isinstance(op, Argument)), len(ops))
    ops[first:first] = memrefs.block.ops
    hoist_memrefs(function)


def _squeeze(block: Block, memrefs: IRBuilder, matrices: dict[Value, Value]) -> None:
    ir = IRBuilder()
    for op in block.ops:
        ir.at = op.at
        for inner in op.blocks:
            _squeeze(inner, memrefs, matrices)
        if isinstance(op, Load) and (matrix := _as_matrix(ir, memrefs, op)):
            matrices[op.result] = matrix
            ir.block.ops.append(replace(op, Reshape(matrix, op.shape)))
            continue
        if isinstance(op, Reshape):
            op.source = matrices.get(op.source, op.source)
        ir.block.ops.append(op)
    block.ops = ir.block.ops


def _as_matrix(ir: IRBuilder, memrefs: IRBuilder, load: Load) -> Value | None:
    argument, rank = load.memref.op, load.memref.memref.rank
    long_axes = [axis for axis, size in enumerate(load.shape, rank - len(load.shape)) if size > 1]
    if len(load.shape) < 3 or len(long_axes) != 2 or not isinstance(argument, Argument):
        return None
    if load.rows:
        return None
    order = (*(axis for axis in range(rank) if axis not in long_axes), *long_axes)
    return ir.value(
        Load(
            (ir if argument.operands[1:] else memrefs).value(argument.in_order(order)),
            [load.origin[axis] for axis in order],
            tuple(size for size in load.shape if size > 1),
            tuple(load.known[axis] for axis in order),
        )
    )
