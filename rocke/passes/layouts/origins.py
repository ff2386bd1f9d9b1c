"""Traces an operand of an mma back to a load that could be read again for it."""

from __future__ import annotations

from typing import NamedTuple

from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Op, Value
from rocke.ir.ops import FLOAT_FUNCTIONS, Elementwise, Slice, Transpose

_COSTLY = (*FLOAT_FUNCTIONS, "div", "floordiv", "mod", "random_bits")
_MAX_CHAIN = 6


class Origin(NamedTuple):
    load: Load
    axis: int
    """The axis of the loaded tile that an axis of the operand comes from."""


def is_cheap(op: Op) -> bool:
    """Whether doing an operation twice costs less than moving its result through LDS."""
    return op.name not in _COSTLY


def is_rereadable(load: Load) -> bool:
    """Whether threads can read a staged tile in any layout. Packed elements share bytes."""
    memref = load.memref.memref
    is_matrix = load.result.is_tile and len(load.shape) == 2
    return is_matrix and memref.part == "data" and memref.packed_axis is None


def origin_of(value: Value, axis: int, chain: int = _MAX_CHAIN) -> Origin | None:
    op = value.op
    if isinstance(op, Load):
        return Origin(op, axis) if is_rereadable(op) else None
    if isinstance(op, Transpose) and chain:
        return origin_of(op.source, op.order[axis], chain - 1)
    if isinstance(op, Slice) and op.axis != axis and chain:
        return origin_of(op.source, axis, chain - 1)
    if isinstance(op, Elementwise) and is_cheap(op) and chain:
        origins = {origin_of(operand, axis, chain - 1) for operand in op.operands} - {None}
        return origins.pop() if len(origins) == 1 else None
    return None
