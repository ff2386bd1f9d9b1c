"""How a thread layout passes through a view or a reduction."""

from __future__ import annotations

from rocke.integers import trailing_zeros
from rocke.ir.nodes import Op
from rocke.ir.ops import Broadcast, Reduce, Reshape, Slice, Transpose
from rocke.layout.thread import Bit, ThreadLayout, reshaped


def forward(op: Op, layout: ThreadLayout) -> ThreadLayout:
    """The layout of the result, given the operand's."""
    if isinstance(op, Transpose):
        return layout.mapped(lambda bit: (op.order.index(bit[0]), bit[1]))
    if isinstance(op, Reshape):
        return reshaped(layout, op.source.tile.shape, op.shape)
    if isinstance(op, Slice):
        clean = trailing_zeros(op.start | op.size | op.source.tile.shape[op.axis])
        return layout.mapped(lambda bit: None if bit[0] == op.axis and bit[1] >= clean else bit)
    if isinstance(op, Reduce):
        return layout.mapped(lambda bit: _without_axis(bit, op.axis))
    return layout


def backward(op: Op, layout: ThreadLayout) -> ThreadLayout:
    """The layout that an operand needs, given the result's."""
    if isinstance(op, Transpose):
        return layout.mapped(lambda bit: (op.order[bit[0]], bit[1]))
    if isinstance(op, Reshape):
        return reshaped(layout, op.shape, op.source.tile.shape)
    if isinstance(op, Broadcast):
        shape = op.source.tile.shape
        return layout.mapped(lambda bit: bit if shape and shape[bit[0]] > 1 else None)
    return forward(op, layout)


def of_rows(layout: ThreadLayout) -> ThreadLayout:
    """The layout that gives each thread one element for each row of a matrix that it has."""
    return layout.mapped(lambda bit: _without_axis(bit, 1))


def _without_axis(bit: Bit, removed: int) -> Bit | None:
    axis, position = bit
    if axis == removed:
        return None
    return (axis - 1, position) if axis > removed else bit
