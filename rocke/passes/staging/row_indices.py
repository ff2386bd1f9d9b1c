"""Gives the indices of rows to the threads that use them, by loading them there if it can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from rocke.integers import trailing_zeros
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.control import AnyLoop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import Convert
from rocke.ir.memory_ops import Gather, Load, Store, Window
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import Elementwise, View
from rocke.ir.utils import all_blocks, remove_unused
from rocke.layout.thread import ThreadLayout, from_bits
from rocke.passes.context import Context
from rocke.passes.layouts.recompute import Recomputation, Source
from rocke.passes.layouts.views import of_rows
from rocke.passes.staging.forecast import Forecast


class LaidOut(NamedTuple):
    """Builds operations on vectors that all have one layout."""

    ir: IRBuilder
    layout: ThreadLayout

    def op(self, name: str, *operands: Value, **attrs: Any) -> Value:
        result = self.ir.op(name, *operands, **attrs)
        result.layout = self.layout
        return result

    def full(self, scalar: Value, size: int) -> Value:
        return self.op("broadcast", scalar, shape=(size,))


def index_layout(plan: CopyPlan, thread_bits: int) -> ThreadLayout:
    """Where a copy wants the indices of its rows. For a tensor copy, every wave has them all."""
    if plan.layout.threads:
        return of_rows(plan.layout)
    lane_bits = min(thread_bits - trailing_zeros(plan.waves), trailing_zeros(plan.shared.rows))
    return from_bits([(0, bit) for bit in range(lane_bits)], thread_bits)


def has_holes(ir: IRBuilder, indices: Value, size: Value) -> Value:
    """Whether an index outside a tensor of `size` rows comes before one that is inside."""
    assert indices.layout
    tiles, (count,) = LaidOut(ir, indices.layout), indices.tile.shape
    before, last = tiles.full(constant(-1), count), tiles.full(constant(count), count)
    is_below = tiles.op("lt", indices, tiles.full(size, count))
    inside = tiles.op("and", tiles.op("gt", indices, before), is_below)
    places = tiles.op("arange", size=count)
    last_inside = ir.op("reduce", tiles.op("where", inside, places, before), kind="max", axis=0)
    first_outside = ir.op("reduce", tiles.op("where", inside, last, places), kind="min", axis=0)
    return ir.op("lt", first_outside, last_inside)


def recompute_changing_rows(ir: IRBuilder, loop: AnyLoop, plans: Mapping[Load, CopyPlan]) -> None:
    """Compute the indices that a loop makes in the layouts of their copies, before it is pipelined.

    Afterwards they would come from an earlier iteration, whose loads cannot be repeated.
    `ir` stands in front of the loop, where it converts the vectors that come from there.
    """
    own = {*loop.body.arguments, *(value for op in loop.body.ops for value in op.results)}
    changing = [load for load in plans if load.rows in own]
    if not changing:
        return

    def from_outside(value: Value, layout: ThreadLayout) -> Value | None:
        if value in own:
            return None
        converted = ir.value(Convert(value))
        converted.layout = layout
        return converted

    reload, forecast = _Reload(from_outside), Forecast(loop)
    indices = {value for value in own if value.is_tile and forecast.knows(value)}
    for load in changing:
        rows = load.rows
        assert rows and rows.layout
        moved = reload.in_layout(rows, index_layout(plans[load], len(rows.layout.threads)))
        load.operands = [(moved or rows) if value is rows else value for value in load.operands]
    # The same indices may also serve a mask, or a load of one value for each row.
    for op in loop.body.ops:
        if isinstance(op, Convert) and op.source in indices and op.result.layout:
            op.source = reload.in_layout(op.source, op.result.layout) or op.source
    reload.place(loop.body)
    remove_unused(Function("", loop.body, loop.at))


def reload_row_indices(function: Function, context: Context) -> None:
    ops = list(function.body.walk())
    accesses = (op for op in ops if isinstance(op, Load | Store | Window))
    if not (rows := [value for op in accesses for value in op.origin if value.is_tile]):
        return
    feeding, reloaded = _sources(rows, ops), {}
    for convert in (op for op in ops if isinstance(op, Convert) and op.result in feeding):
        assert convert.result.layout
        reload = _Reload(lambda value, layout: None)
        if moved := reload.in_layout(convert.source, convert.result.layout):
            reload.place(function.body)
            reloaded[convert.result] = moved
            convert.source = moved  # Now it changes nothing.
    for op in function.body.walk():
        op.operands = [reloaded.get(value, value) for value in op.operands]
    remove_unused(function)


def _sources(indices: list[Value], ops: list[Op]) -> set[Value]:
    """The tiles that lead to these indices, also through the loops that carry them."""
    loops = (op for op in ops if isinstance(op, AnyLoop))
    carried = {each.argument: each for loop in loops for each in loop.carried()}
    found, todo = set(), list(indices)
    while todo:
        value = todo.pop()
        if value in found or not value.is_tile:
            continue
        found.add(value)
        if value in carried:
            todo += [carried[value].initial, carried[value].following]
        elif isinstance(value.op, Elementwise | View | Gather):
            todo += value.op.operands
    return found


class _Reload(Recomputation):
    """Each new operation follows the one that it repeats, so a load sees the same memory."""

    def __init__(self, given: Source) -> None:
        super().__init__(self._from_source, is_cheap=lambda _: True)
        self._given = given
        self._following: dict[Op, list[Op]] = defaultdict(list)

    def copy(self, op: Op, layout: ThreadLayout) -> Op | None:
        if copy := super().copy(op, layout):
            self._following[op].append(copy)
        return copy

    def place(self, root: Block) -> None:
        for block in list(all_blocks(root)):
            block.ops = [each for op in block.ops for each in (op, *self._following.get(op, ()))]

    def _from_source(self, value: Value, layout: ThreadLayout) -> Value | None:
        op = value.op
        if given := self._given(value, layout):
            return given
        if isinstance(op, Convert):
            return self.in_layout(op.source, layout)
        if not isinstance(op, Load | Gather) or op.memref.memref.packed_axis is not None:
            return None
        copy = None if op.rows else self.copy(op, layout)
        return copy.result if copy else None
