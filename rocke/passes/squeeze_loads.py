"""Turns a load such as [rows, 1, 1, columns] into one of a matrix, which can be staged.

It reads the same memory through a memref whose axes are in another order.
"""

from __future__ import annotations

from rocke.ir.builder import IRBuilder
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.types import TileType
from rocke.passes.scales.memrefs import LDS_PART


def squeeze_loads(function: Function) -> None:
    memrefs = IRBuilder(at=function.at)
    _squeeze(function.body, memrefs, {})
    # The new memrefs go with the arguments' own, in front of every loop.
    ops = function.body.ops
    first = max((at + 1 for at, op in enumerate(ops) if _is_argument_memref(op)), default=0)
    ops[first:first] = memrefs.block.ops


def _is_argument_memref(op: Op) -> bool:
    return op.name == "memref" and op.result.memref.part != LDS_PART


def _squeeze(block: Block, memrefs: IRBuilder, matrices: dict[Value, Value]) -> None:
    ir = IRBuilder()
    for op in block.ops:
        ir.at = op.at
        for inner in op.blocks:
            _squeeze(inner, memrefs, matrices)
        if op.name == "load" and (matrix := _as_matrix(ir, memrefs, op)):
            op.name, op.operands, op.attrs = "reshape", [matrix], {"shape": op.result.tile.shape}
            matrices[op.result] = matrix
        elif op.name == "reshape":
            op.operands = [matrices.get(op.operands[0], op.operands[0])]
        ir.block.ops.append(op)
    block.ops = ir.block.ops


def _as_matrix(ir: IRBuilder, memrefs: IRBuilder, load: Op) -> Value | None:
    (memref, *origin), (dtype, shape) = load.operands, load.result.tile
    type = memref.memref
    long = [axis for axis, size in enumerate(shape, type.rank - len(shape)) if size > 1]
    if len(shape) < 3 or len(long) != 2 or type.part == LDS_PART:
        return None
    assert memref.op
    order = (*(axis for axis in range(type.rank) if axis not in long), *long)
    pointer, *numbers = memref.op.operands
    moved = [numbers[first + axis] for first in (0, type.rank) for axis in order]
    packed_axis = None if type.packed_axis is None else order.index(type.packed_axis)
    sizes = tuple(type.sizes[axis] for axis in order)
    reordered = type._replace(sizes=sizes, packed_axis=packed_axis, order=order)
    operands = [memrefs.unchecked("memref", [pointer, *moved], reordered).result]
    operands += [origin[axis] for axis in order]
    matrix = TileType(dtype, tuple(size for size in shape if size > 1))
    known = tuple(load.attrs["known"][axis] for axis in order)
    return ir.unchecked("load", operands, matrix, known=known).result
