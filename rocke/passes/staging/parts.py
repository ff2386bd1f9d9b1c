"""Reads a slice of a staged tile from its buffer, in a layout that the whole could not have."""

from __future__ import annotations

from collections.abc import Collection

from rocke.ir.builder import IRBuilder
from rocke.ir.layout_ops import Convert, SliceInLds
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Value
from rocke.ir.ops import Broadcast, Elementwise, Slice, Transpose
from rocke.layout.thread import ThreadLayout
from rocke.passes.layouts.origins import is_cheap
from rocke.passes.layouts.views import backward

_MAX_CHAIN = 8


def slice_from_load(
    ir: IRBuilder, op: Slice, layout: ThreadLayout, staged: Collection[Load]
) -> Value | None:
    """The slice in `layout`, from leading parts of staged loads. None if it has other sources.

    Each part is a `layout.slice` of its load, which becomes another read of the buffer.
    """
    stop, period = op.start + op.size, layout.period(op.axis)
    if op.start % period or op.size % period:
        return None

    def laid_out(value: Value, layout: ThreadLayout) -> Value:
        value.layout = layout
        return value

    def leading(value: Value, axis: int, layout: ThreadLayout, chain: int) -> Value | None:
        source = value.op
        if source in staged:
            return laid_out(ir.value(SliceInLds(value, axis, 0, stop)), layout)
        if isinstance(source, Broadcast) and source.source.is_scalar:
            shape = tuple(stop if at == axis else size for at, size in enumerate(source.shape))
            return laid_out(ir.value(Broadcast(source.source, shape)), layout)
        if not (chain and isinstance(source, Convert | Transpose | Elementwise)):
            return None
        own_axis = source.order[axis] if isinstance(source, Transpose) else axis
        needed = backward(source, layout)
        operands = [leading(each, own_axis, needed, chain - 1) for each in source.operands]
        parts = [each for each in operands if each]
        if len(parts) < len(operands) or not is_cheap(source):
            return None
        if isinstance(source, Convert):
            return parts[0]
        return laid_out(ir.op(source.name, *parts, **source.attrs), layout)

    part = leading(op.source, op.axis, layout, _MAX_CHAIN)
    if part is None or not op.start:
        return part
    return laid_out(ir.value(Slice(part, op.axis, op.start, op.size)), layout)
