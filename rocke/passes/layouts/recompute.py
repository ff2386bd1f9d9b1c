"""Computes a tile again in another layout, from the loads that it comes from."""

from __future__ import annotations

from collections.abc import Callable

from rocke.ir.nodes import Op, Value
from rocke.ir.ops import Arange, Broadcast, Elementwise, Reshape, Transpose
from rocke.ir.utils import clone
from rocke.layout.thread import ThreadLayout
from rocke.passes.layouts.views import backward, forward

# Gives a tile in a layout, or None if it has no way to.
Source = Callable[[Value, ThreadLayout], Value | None]

_MAX_CHAIN = 96


class Recomputation:
    """One attempt. `ops` are to take the place of the conversion, if it succeeds."""

    def __init__(self, from_source: Source, is_cheap: Callable[[Op], bool]) -> None:
        self.from_source = from_source
        self.is_cheap = is_cheap
        self.ops: list[Op] = []
        self._made: dict[tuple[Value, ThreadLayout], Value | None] = {}

    def in_layout(self, value: Value, layout: ThreadLayout) -> Value | None:
        if not value.is_tile or (value.layout and value.layout.threads == layout.threads):
            return value
        if (value, layout) not in self._made and len(self._made) < _MAX_CHAIN:
            self._made[value, layout] = None  # It counts towards the limit from now on.
            result = self.from_source(value, layout) or self._again(value, layout)
            self._made[value, layout] = result
        return self._made.get((value, layout))

    def copy(self, op: Op, layout: ThreadLayout) -> Op | None:
        """An operation like `op` with its result in `layout`, for the caller to place."""
        needed = backward(op, layout)
        if not isinstance(op, Broadcast) and forward(op, needed).threads != layout.threads:
            return None
        operands = {value: self.in_layout(value, needed) for value in op.operands}
        if None in operands.values():
            return None
        copy = clone(op, lambda value: operands[value] or value)
        copy.result.layout = layout
        return copy

    def _again(self, value: Value, layout: ThreadLayout) -> Value | None:
        op = value.op
        if not isinstance(op, Arange | Broadcast | Reshape | Transpose | Elementwise):
            return None
        if not (self.is_cheap(op) and (copy := self.copy(op, layout))):
            return None
        self.ops.append(copy)
        return copy.result
