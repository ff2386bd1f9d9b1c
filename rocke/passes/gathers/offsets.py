"""Joins several indices of each row, such as a page and a slot in it, into the row's offset."""

from __future__ import annotations

from rocke.dtypes import DType
from rocke.ir.assumptions import MAX_ALIGNMENT_BYTES, Assumptions
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.memory_ops import FAR_OFFSET, ByOffset, MemRefSize, MemRefStride
from rocke.ir.nodes import Value
from rocke.ir.types import TileType


def by_offset(
    ir: IRBuilder, assumptions: Assumptions, memref: Value, origin: list[Value]
) -> tuple[Value, list[Value]]:
    """The memref and the origin of an access with only one tile of indices.

    The offsets have 64 bits unless the array is under 2 GiB.
    """
    wide, shape = not assumptions.small(memref.memref), origin[-2].tile.shape
    type = TileType(DType.I64 if wide else DType.I32, shape)
    offsets, inside = ir.full(type, 0), ir.expand(constant(True, DType.BOOL), shape)
    for axis, index in enumerate(origin):
        if index.is_tile:
            size = ir.expand(ir.value(MemRefSize(memref, axis)), shape)
            stride = ir.expand(ir.value(MemRefStride(memref, axis, wide)), shape)
            steps = ir.op("cast", index, dtype=type.dtype) if wide else index
            offsets = ir.op("add", offsets, ir.op("mul", steps, stride))
            unsigned = (ir.op("bitcast", value, dtype=DType.U32) for value in (index, size))
            inside = ir.op("and", inside, ir.op("lt", *unsigned))
    lead = [constant(0) if index.is_tile else index for index in origin[:-2]]
    # Even a masked lane's address must be aligned.
    outside = ir.full(type, FAR_OFFSET if wide else -MAX_ALIGNMENT_BYTES)
    return ir.value(ByOffset(memref)), [*lead, ir.op("where", inside, offsets, outside), origin[-1]]
