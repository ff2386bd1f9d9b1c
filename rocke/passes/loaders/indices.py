"""Computes the indices of a load's rows again, in the one loader wave that copies them."""

from __future__ import annotations

from typing import NamedTuple

from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import Convert
from rocke.ir.memory_ops import Gather, Load
from rocke.ir.nodes import Op, Value
from rocke.layout.thread import ThreadLayout
from rocke.passes.layouts.recompute import Recomputation
from rocke.passes.layouts.views import of_rows
from rocke.passes.loaders.addresses import AddressProgram


class RowIndices(NamedTuple):
    ops: list[Op]
    """New operations, which still take the scalars and memrefs of the waves that compute."""
    rows: Value

    @property
    def inputs(self) -> list[Value]:
        return [value for op in self.ops for value in op.operands if not value.is_tile]


def row_indices(load: Load, plan: CopyPlan, program: AddressProgram) -> RowIndices | None:
    """None unless they follow, element by element, from scalars and from unchanging memory."""
    assert load.rows

    def from_source(value: Value, layout: ThreadLayout) -> Value | None:
        op = value.op
        if isinstance(op, Convert):
            return again.in_layout(op.source, layout)
        if not isinstance(op, Load | Gather) or op.rows or not program.can_read_late(op):
            return None
        if op.memref.memref.packed_axis is not None or not (copy := again.copy(op, layout)):
            return None
        again.ops.append(copy)
        return copy.result

    again = Recomputation(from_source, is_cheap=lambda _: True)
    rows = again.in_layout(load.rows, of_rows(plan.layout))
    return RowIndices(again.ops, rows) if rows else None
