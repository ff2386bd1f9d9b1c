"""Where a window lies in its tensor."""

from __future__ import annotations

from collections.abc import Mapping
from math import gcd
from typing import NamedTuple

from rocke.ir.builder import IRBuilder, constant
from rocke.ir.known import Known
from rocke.ir.memory_ops import Argument, MemRefSlice
from rocke.ir.nodes import Value
from rocke.ir.tensor_ops import NO_STOP
from rocke.ir.types import Cut


class Span(NamedTuple):
    """A window along one axis. If its size is 0, its start may be anything."""

    start: Value
    size: Value
    cut: Cut

    def in_blocks(self, ir: IRBuilder, block: int) -> Span:
        """It must start on a block. A last one that is only partly inside counts."""
        start, stop, has_stop = self.cut
        cut = Cut(start // block, stop // block if stop % block == 0 else 1, has_stop)
        return Span(ir.op("floordiv", self.start, block), ceil_div(ir, self.size, block), cut)


def ceil_div(ir: IRBuilder, size: Value, divisor: int) -> Value:
    if divisor == 1:
        return size
    return ir.op("add", ir.op("floordiv", ir.op("sub", size, 1), divisor), 1)


def whole_span(size: Value) -> Span:
    return Span(constant(0), size, Cut(0, 0, has_stop=False))


def part_of(ir: IRBuilder, outer: Span, start: Value, stop: Value, cut: Cut) -> Span:
    """`start` must not be negative. Both bounds count from the start of `outer`."""
    end = outer.size
    if stop.constant != NO_STOP:
        end = ir.op("minimum", ir.op("maximum", stop, 0), end)
    size = ir.op("maximum", ir.op("sub", end, start), 0)
    stops = [outer.cut.stop_multiple]
    if cut.has_stop:
        stops += [outer.cut.start_multiple, cut.stop_multiple]
    both = Cut(
        gcd(outer.cut.start_multiple, cut.start_multiple),
        gcd(*stops),
        outer.cut.has_stop or cut.has_stop,
    )
    return Span(ir.op("add", outer.start, start), size, both)


def known_start(span: Span) -> Known:
    return Known.surely(span.cut.start_multiple, non_negative=True)


def sliced(ir: IRBuilder, memref: Value, spans: Mapping[int, Span]) -> Value:
    """A part of an argument's whole array."""
    if not spans:
        return memref
    argument = memref.op
    assert isinstance(argument, Argument)
    bounds = [value for axis in sorted(spans) for value in (spans[axis].start, spans[axis].size)]
    cuts = tuple((axis, spans[axis].cut) for axis in sorted(spans))
    attrs = argument.attrs | {"cuts": cuts}
    return ir.value(MemRefSlice.create("mem.slice", [argument.tensor, *bounds], attrs))
