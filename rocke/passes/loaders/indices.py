"""Computes the indices of a load's rows again, in the loaders' lanes that copy them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from rocke.ir.control import AnyLoop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import Convert
from rocke.ir.memory_ops import Gather, Load
from rocke.ir.nodes import Op, Value
from rocke.ir.utils import parent_blocks
from rocke.layout.thread import ThreadLayout
from rocke.passes.layouts.recompute import Recomputation
from rocke.passes.layouts.views import of_rows
from rocke.passes.loaders.addresses import AddressProgram, ProgramCopy
from rocke.passes.simplify import identity


class RowIndices(NamedTuple):
    ops: list[Op]
    """New operations, which still take the scalars and memrefs of the waves that compute."""
    rows: Value

    @property
    def inputs(self) -> list[Value]:
        return [value for op in self.ops for value in op.operands if not value.is_tile]


class _FromScratch(Recomputation):
    """The loaders have none of the other waves' tiles, even those that have the right layout."""

    def in_layout(self, value: Value, layout: ThreadLayout) -> Value | None:
        own, value.layout = value.layout, None
        try:
            return super().in_layout(value, layout)
        finally:
            value.layout = own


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

    again = _FromScratch(from_source, is_cheap=lambda _: True)
    rows = again.in_layout(load.rows, of_rows(plan.layout))
    return RowIndices(again.ops, rows) if rows else None


def place_indices(indices: RowIndices, load: Op, copy: ProgramCopy) -> RowIndices:
    """Put them in front of the loaders' `load`, or of its loop if that does not change them.

    In a loop, what follows their last read of memory is left to be placed behind the wait for a
    stage. Without that branch in between, ptxas waits for each read before it starts the next.
    """
    for op in indices.ops:
        op.operands = [copy.values.get(value, value) for value in op.operands]
    parents = parent_blocks(copy.block)
    block, following = parents[load], load
    own = {*block.arguments, *(value for op in block.ops for value in op.results)}
    loop = next((op for op in parents if isinstance(op, AnyLoop) and op.body is block), None)
    reads = [at for at, op in enumerate(indices.ops) if isinstance(op, Load | Gather)]
    if loop and own.isdisjoint(indices.inputs):
        block, following, reads = parents[loop], loop, []
    at = block.ops.index(following)
    if not (loop and reads):
        block.ops[at:at] = indices.ops
        return RowIndices([], indices.rows)

    # Keys and values have the same pages, which one read can serve.
    earlier = {_key(op): op.result for op in block.ops[:at] if _makes_tile(op)}
    same: dict[Value, Value] = {}
    for op in indices.ops:
        op.operands = [same.get(value, value) for value in op.operands]
        if _makes_tile(op) and (twin := earlier.get(_key(op))):
            same[op.result] = twin
    early, late = indices.ops[: reads[-1] + 1], indices.ops[reads[-1] + 1 :]
    block.ops[at:at] = early  # Those that have twins are unused.
    return RowIndices(late, same.get(indices.rows, indices.rows))


def _makes_tile(op: Op) -> bool:
    return len(op.results) == 1 and op.result.is_tile and not op.blocks


def _key(op: Op) -> Hashable:
    return op.name, op.result.layout, *map(identity, op.operands), *op.attrs.items()
