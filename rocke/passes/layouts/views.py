"""How a thread layout passes through a view or a reduction."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rocke.integers import trailing_zeros
from rocke.ir.layout_ops import ConcatenateInLds, StridedSliceInLds
from rocke.ir.nodes import Op, Value
from rocke.ir.ops import Broadcast, Reduce, Reshape, Slice, Transpose
from rocke.ir.scan_ops import AlongAxis, Fold, Sort, Splice
from rocke.layout.thread import Bit, ThreadLayout, reshaped
from rocke.passes.layouts.selection import selected_layout


class Move(NamedTuple):
    """How a layout changes on its way from one tile to another."""

    change: Callable[[ThreadLayout], ThreadLayout] = lambda layout: layout
    must_keep_threads: bool = False
    """Whether a layout stops here if some of its threads would come to hold copies."""

    def __call__(self, layout: ThreadLayout) -> ThreadLayout | None:
        moved = self.change(layout)
        is_lossy = self.must_keep_threads and moved.copies_mask != layout.copies_mask
        return None if is_lossy else moved


def forward(op: Op, layout: ThreadLayout) -> ThreadLayout:
    """The layout of the result, given the operand's."""
    if isinstance(op, Transpose):
        return layout.mapped(lambda bit: (op.order.index(bit[0]), bit[1]))
    if isinstance(op, Reshape):
        return reshaped(layout, op.source.tile.shape, op.shape)
    if isinstance(op, Slice):
        clean = trailing_zeros(op.start | op.size | op.source.tile.shape[op.axis])
        return layout.mapped(lambda bit: None if bit[0] == op.axis and bit[1] >= clean else bit)
    if isinstance(op, Splice):
        return _spliced(op, layout, is_forward=True)
    if isinstance(op, Reduce | Fold):
        return layout.mapped(lambda bit: _without_axis(bit, op.axis))
    if isinstance(op, Sort) and not op.keeps_shape:
        return selected_layout(op, layout)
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
    if isinstance(op, Splice):
        return _spliced(op, layout, is_forward=False)
    return forward(op, layout)


def _spliced(op: Splice, layout: ThreadLayout, is_forward: bool) -> ThreadLayout:
    """A step of 2**n moves each bit by n places. Bits that a start or an end cuts make copies."""
    axis, pieces = op.spliced_axis, op.pieces()
    step = pieces[0].step
    shift = trailing_zeros(step)
    clean = trailing_zeros(op.result.tile.shape[axis]) if abs(step) == 1 << shift else 0
    for piece in pieces:
        # Going backwards, a thread's neighbours lie below the start rather than above it.
        edge = (piece.start >> shift) + (step < 0)
        whole = piece.source.tile.shape[axis]
        cuts = trailing_zeros(edge | piece.offset | whole)
        clean = min(clean, cuts, trailing_zeros(whole) - shift)

    def move(bit: Bit) -> Bit | None:
        if bit[0] != axis:
            return bit
        in_result = bit[1] - shift if is_forward else bit[1]
        if not 0 <= in_result < clean:
            return None
        return axis, in_result if is_forward else in_result + shift

    return layout.mapped(move)


def crosses_waves(op: AlongAxis | Splice, lane_bits: int) -> bool:
    """Whether its waves exchange elements through LDS, and so meet at barriers."""
    if isinstance(op, ConcatenateInLds | StridedSliceInLds):
        return True
    if isinstance(op, Splice) and op.pieces()[0].step > 0:
        return False
    layout = op.operands[0].layout
    assert layout
    return any(bit >= lane_bits for bit in layout.weights(op.attrs["axis"]))


def held_elements(value: Value, layout: ThreadLayout) -> int:
    """How many of the tile's a lane holds."""
    return value.tile.size >> sum(bit is not None for bit in layout.threads)


def of_rows(layout: ThreadLayout) -> ThreadLayout:
    """The layout that gives each thread one element for each row that it has, along axis 0."""
    return layout.mapped(lambda bit: None if bit[0] else bit)


def _without_axis(bit: Bit, removed: int) -> Bit | None:
    axis, position = bit
    if axis == removed:
        return None
    return (axis - 1, position) if axis > removed else bit
