"""Loads the indices of rows in the threads that use them, rather than converting their layout."""

from __future__ import annotations

from collections import defaultdict

from rocke.ir.layout_ops import Convert
from rocke.ir.memory_ops import Gather, Load, Store, Window
from rocke.ir.nodes import Function, Op, Value
from rocke.ir.utils import all_blocks, remove_unused
from rocke.layout.thread import ThreadLayout
from rocke.passes.context import Context
from rocke.passes.layouts.recompute import Recomputation


def reload_row_indices(function: Function, context: Context) -> None:
    users = [op for op in function.body.walk() if isinstance(op, Load | Store | Window)]
    converts = dict.fromkeys(
        rows.op for op in users for rows in op.origin if isinstance(rows.op, Convert)
    )
    if not converts:
        return
    # What is to follow each operation. A new load follows the old one, and so sees the same memory.
    following: dict[Op, list[Op]] = defaultdict(list)
    reloaded: dict[Value, Value] = {}
    for convert in converts:
        attempt = _Reload(convert)
        if attempt.result:
            reloaded[convert.result] = attempt.result
            for op, new in attempt.following.items():
                following[op] += new
    for op in users:
        op.operands = [reloaded.get(value, value) for value in op.operands]
    for block in all_blocks(function.body):
        block.ops = [each for op in block.ops for each in (op, *following.get(op, ()))]
    remove_unused(function)


class _Reload:
    def __init__(self, convert: Convert) -> None:
        assert convert.result.layout
        self.following: dict[Op, list[Op]] = defaultdict(list)
        self.recomputation = Recomputation(self._from_source, is_cheap=lambda _: True)
        self.result = self.recomputation.in_layout(convert.source, convert.result.layout)
        self.following[convert] = self.recomputation.ops

    def _from_source(self, value: Value, layout: ThreadLayout) -> Value | None:
        op = value.op
        if isinstance(op, Convert):
            return self.recomputation.in_layout(op.source, layout)
        if not isinstance(op, Load | Gather) or op.memref.memref.packed_axis is not None:
            return None
        if op.rows:
            return None
        # The indices of a gather must come before it.
        indices = Recomputation(self._from_source, is_cheap=lambda _: True)
        outer, self.recomputation = self.recomputation, indices
        copy = indices.copy(op, layout)
        self.recomputation = outer
        if copy:
            self.following[op] += [*indices.ops, copy]
        return copy.result if copy else None
