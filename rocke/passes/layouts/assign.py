"""Gives every tile a thread layout, and inserts a `convert` wherever two disagree.

Layouts spread outwards: first from each mma in program order, then from the remaining loads and
stores, largest first. Tiles made only of scalars and `arange` are remade in each layout instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from rocke.errors import CompileError
from rocke.integers import trailing_zeros
from rocke.ir import limits
from rocke.ir.builder import located
from rocke.ir.mma_plan import ROLES, MmaPlan
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import ELEMENTWISE, READS, VIEWS, WRITES
from rocke.layout.shared import VECTOR_BYTES
from rocke.layout.thread import ThreadLayout, coalesced, reshaped
from rocke.passes.analysis import Flow, control_edges
from rocke.passes.context import Context
from rocke.passes.mma.lds_operands import shaped
from rocke.passes.mma.tiling import Wishes, plan_mma
from rocke.passes.scales.memrefs import LDS_PART

_LONGEST_REMADE_CHAIN = 32
# Each thread bit that a view has no place for doubles a lane's share. Past these, LDS does it.
_MOST_LOST_BITS = 2
_Move = Callable[[ThreadLayout], ThreadLayout | None]


def assign_layouts(function: Function, context: Context) -> None:
    inference = _Inference(function, context)
    inference.run()
    _Rewriter(inference).rewrite(function.body, is_loop=False)


def forward(op: Op, layout: ThreadLayout) -> ThreadLayout:
    """The layout of a view's or a reduction's result, given its operand's."""
    if op.name == "transpose":
        return layout.mapped(lambda bit: (op.attrs["order"].index(bit[0]), bit[1]))
    if op.name == "reshape":
        return reshaped(layout, op.operands[0].tile.shape, op.result.tile.shape)
    if op.name == "slice":
        axis, whole = op.attrs["axis"], op.operands[0].tile.shape[op.attrs["axis"]]
        clean = trailing_zeros(op.attrs["start"] | op.attrs["size"] | whole)
        return layout.mapped(lambda bit: None if bit[0] == axis and bit[1] >= clean else bit)
    if op.name == "reduce":
        axis = op.attrs["axis"]
        return layout.mapped(lambda b: None if b[0] == axis else (b[0] - (b[0] > axis), b[1]))
    return layout


def backward(op: Op, layout: ThreadLayout) -> ThreadLayout:
    """The layout that an operand needs, given the result's."""
    if op.name == "transpose":
        return layout.mapped(lambda bit: (op.attrs["order"][bit[0]], bit[1]))
    if op.name == "reshape":
        return reshaped(layout, op.result.tile.shape, op.operands[0].tile.shape)
    if op.name == "broadcast":
        shape = op.operands[0].tile.shape
        return layout.mapped(lambda bit: bit if shape and shape[bit[0]] > 1 else None)
    return forward(op, layout)


def _lossless(move: Callable[[ThreadLayout], ThreadLayout]) -> _Move:
    def careful(layout: ThreadLayout) -> ThreadLayout | None:
        moved = move(layout)
        return moved if moved.copies_mask == layout.copies_mask else None

    return careful


def accessed_tile(op: Op) -> Value:
    return op.operands[1] if op.name in WRITES else op.result


def memory_axis(op: Op, context: Context) -> int | None:
    """The axis of an access's tile along which its elements are packed, or else adjacent."""
    memref, rank = op.operands[0].memref, len(shaped(accessed_tile(op)).shape)
    axis = memref.packed_axis
    if axis is None:
        axis = memref.rank - 1 if memref.part == LDS_PART else context.assumptions.unit_axis(memref)
    return None if axis is None or axis < memref.rank - rank else axis - (memref.rank - rank)


def whole_bytes_run(op: Op) -> int:
    """How many packed elements a thread must hold side by side, to own whole bytes."""
    return {4: 2, 6: 4}.get(op.operands[0].memref.dtype.bits, 1)


class _Inference:
    def __init__(self, function: Function, context: Context) -> None:
        self.context, self.layouts = context, context.layouts
        self.ops, self.flow = list(function.body.walk()), Flow(function)
        self.has_mma = any(op.name == "mma" for op in self.ops)
        self.remade: dict[Value, int] = {}
        self.edges: dict[Value, list[tuple[Value, _Move]]] = defaultdict(list)
        for op in self.ops:
            if op.name == "arange" or op.name in ELEMENTWISE or op.name in VIEWS:
                tiles = [value for value in op.operands if value.is_tile]
                chain = [self.remade.get(value, _LONGEST_REMADE_CHAIN) for value in tiles]
                if op.result.is_tile and max(chain, default=0) < _LONGEST_REMADE_CHAIN:
                    self.remade[op.result] = max(chain, default=0) + 1
            for source, destination, move in self._edges(op):
                if all(v.is_tile and v not in self.remade for v in (source, destination)):
                    self.edges[source].append((destination, move))

    def _edges(self, op: Op) -> Iterator[tuple[Value, Value, _Move]]:
        alike = list(control_edges(op))
        if op.name in ELEMENTWISE or op.name == "gather":
            alike += [(value, op.result) for value in op.operands]
        elif op.name.startswith("scatter"):
            alike += [(value, op.operands[1]) for value in op.operands[2:]]
        elif op.name == "broadcast":
            yield op.result, op.operands[0], partial(backward, op)
        elif op.name == "reduce":
            yield op.operands[0], op.result, partial(forward, op)
        elif op.name in VIEWS:
            yield op.operands[0], op.result, _lossless(partial(forward, op))
            yield op.result, op.operands[0], _lossless(partial(backward, op))
        for a, b in alike:
            yield a, b, lambda layout: layout
            yield b, a, lambda layout: layout

    def _spread(self, value: Value, layout: ThreadLayout) -> None:
        todo: list[tuple[Value, ThreadLayout | None]] = [(value, layout)]
        for current, given in todo:
            if given and current not in self.layouts and current not in self.remade:
                self.layouts[current] = given
                todo += [(other, move(given)) for other, move in self.edges[current]]

    def run(self) -> None:
        for op in self.ops:
            if op.name == "mma":
                with located(op.at):
                    plan = op.attrs["plan"] = plan_mma(op, self.context, self._wishes(op))
                self._spread(op.result, plan.layout("d"))
                for role, value in zip(ROLES, op.operands, strict=False):
                    if value.is_tile and role not in plan.oriented.atom.signature.lds_operands:
                        self._spread(value, plan.layout(role))
        # Among equals the narrowest type goes first, since it needs the longest runs.
        seeds = [(accessed_tile(op), op) for op in self.ops if op.name in READS | WRITES]
        seeds += [(value, op) for op in self.ops for value in op.results]
        tiles = [(value, op) for value, op in seeds if value.is_tile]
        for value, op in sorted(
            tiles,
            key=lambda s: (-s[0].tile.size, s[1].name not in READS | WRITES, s[0].tile.dtype.bits),
        ):
            if value not in self.layouts and value not in self.remade:
                self._spread(value, self.natural(value, op))

    def natural(self, value: Value, op: Op | None = None) -> ThreadLayout:
        """The layout that suits memory."""
        dtype, shape = value.tile
        axis, least = None, 1
        if op and op.name in ("load", "store", "atomic_add"):
            axis, least = memory_axis(op, self.context), whole_bytes_run(op)
        if axis is None:
            axis = max((at for at, size in enumerate(shape) if size > 1), default=0)
        most = 1 << (8 * VECTOR_BYTES // dtype.bits).bit_length() - 1
        most = 1 if op and op.name.endswith("add") and op.name in WRITES else most
        context = self.context
        return coalesced(shape, axis, range(least, most + 1), context.lane_bits, context.wave_bits)

    def _wishes(self, op: Op) -> Wishes:
        operands = dict(zip(ROLES, op.operands, strict=False))
        # An operand that came from another product matters more than the accumulator's start.
        layouts = {
            role: self.layouts[operands[role]] for role in "cab" if operands[role] in self.layouts
        }
        whole_axis, narrowest = None, None
        for user, index in self.flow.ends(op.result):
            value = user.operands[index]
            if (user.name, index) in (("mma", 0), ("store", 1)):
                narrowest = min(narrowest or 64, value.tile.dtype.bits)
            if value.tile.shape == op.result.tile.shape:
                if user.name == "reduce":
                    whole_axis = "mn"[user.attrs["axis"]]
                elif user.name == "mma" and index < 2:
                    whole_axis = "nm"[index]
        run = 1 << (8 * VECTOR_BYTES // narrowest).bit_length() - 1 if narrowest else 1
        return Wishes(layouts, whole_axis, run, any(map(_is_in_lane_order, op.operands[3:])))


def _is_in_lane_order(scales: Value) -> bool:
    """Whether scales come from a buffer that the host arranged for the atom's own lane order."""
    op = scales.op
    while op and (op.name in VIEWS or op.name == "where"):
        op = op.operands[op.name == "where"].op
    return bool(
        op and op.name == "load" and op.operands[0].memref.sizes[-1].multiple > VECTOR_BYTES
    )


class _Scope(NamedTuple):
    ops: list[Op]
    is_loop: bool
    made: dict[tuple[Value, object], Value]


class _Rewriter:
    def __init__(self, inference: _Inference) -> None:
        self.inference, self.context = inference, inference.context
        self.layouts = inference.layouts
        self.scopes: list[_Scope] = []
        self.depth: dict[Value, int] = {}

    def rewrite(self, block: Block, is_loop: bool, wanted: list[Value] | None = None) -> None:
        scope = _Scope([], is_loop, {})
        self.depth |= dict.fromkeys(block.arguments, len(self.scopes))
        self.scopes.append(scope)
        for op in block.ops:
            if not (op.results and op.result in self.inference.remade):
                with located(op.at):
                    self._rewrite_op(op)
                scope.ops.append(op)
                self.depth |= dict.fromkeys(op.results, len(self.scopes) - 1)
        at = block.ops[-1] if block.ops else None
        for back, model in enumerate(reversed(wanted or ()), 1):
            if model.is_tile:
                block.yields[-back] = self._as(block.yields[-back], self.layouts[model], at)
        block.ops = scope.ops
        self.scopes.pop()

    def _rewrite_op(self, op: Op) -> None:
        if op.blocks:
            if op.name != "if":
                for back, (_, argument, _, result) in enumerate(op.carried(), -len(op.results)):
                    if result.is_tile:
                        self.layouts[result] = self.layouts[argument]
                        op.operands[back] = self._as(op.operands[back], self.layouts[result], op)
            for block in op.blocks:
                self.rewrite(block, op.name != "if", op.results)
        elif op.name == "mma":
            plan: MmaPlan = op.attrs["plan"]
            for index, (role, value) in enumerate(zip(ROLES, op.operands, strict=False)):
                if value.is_tile:
                    by_lds = role in plan.oriented.atom.signature.lds_operands
                    op.operands[index] = self._as(
                        value, self._present(value) if by_lds else plan.layout(role), op
                    )
            self.layouts[op.result] = plan.layout("d")
        elif op.name == "reduce":
            layout = self._present(op.operands[0])
            op.operands = [self._as(op.operands[0], layout, op)]
            self.layouts[op.result] = forward(op, layout)
        elif op.name in READS or op.name in WRITES:
            if accessed_tile(op).is_tile:
                layout = self._for_access(op)
                op.operands = [self._as(value, layout, op) for value in op.operands]
                self.layouts |= dict.fromkeys(op.results, layout)
        elif op.results and any(value.is_tile for value in (op.result, *op.operands)):
            everywhere = ThreadLayout((None,) * trailing_zeros(self.context.threads))
            self._follow_result(op, self.layouts.get(op.result, everywhere))
        for value in op.results:
            if value.is_tile:
                self._check_size(value)

    def _present(self, value: Value) -> ThreadLayout:
        return self.layouts.get(value) or self.inference.natural(value)

    def _check_size(self, value: Value) -> None:
        held = value.tile.size >> sum(bit is not None for bit in self.layouts[value].threads)
        if held > limits.MAX_ELEMS_PER_LANE:
            raise CompileError(
                f"each lane would hold {held} elements of this {value.type},"
                f" over the limit of {limits.MAX_ELEMS_PER_LANE}",
                fix="use smaller tiles, sizes with more factors of two, or more waves",
            )

    def _follow_result(self, op: Op, layout: ThreadLayout) -> None:
        needed = backward(op, layout)
        lost = needed.copies_mask.bit_count() - layout.copies_mask.bit_count()
        if op.name in ("reshape", "slice") and op.operands[0].is_tile and lost > _MOST_LOST_BITS:
            op.name, needed = f"{op.name}_by_lds", self._present(op.operands[0])
            op.operands, self.layouts[op.result] = [self._as(op.operands[0], needed, op)], layout
            return
        op.operands = [self._as(value, needed, op) for value in op.operands]
        self.layouts[op.result] = layout if op.name == "broadcast" else forward(op, needed)

    def _for_access(self, op: Op) -> ThreadLayout:
        tile = accessed_tile(op)
        natural, layout = self.inference.natural(tile, op), self.layouts.get(tile)
        if layout is None or op.name not in ("load", "store"):
            return layout or natural
        axis, shape = memory_axis(op, self.context), tile.tile.shape
        if axis is None:
            return layout
        run = layout.vector_bits(shape, axis, 1 << len(natural.packed))
        if 1 << len(run) < whole_bytes_run(op):
            return natural
        side_by_side = layout.threads[0] == (axis, len(run)) and not self.inference.has_mma
        narrow = len(run) < len(natural.packed) and len(shape) > 1 and not side_by_side
        is_global = op.operands[0].memref.part == "data"
        return natural if op.name == "store" and narrow and is_global else layout

    def _as(self, value: Value, layout: ThreadLayout, user: Op | None) -> Value:
        if not value.is_tile:
            return value
        if value not in self.inference.remade and self.layouts[value].threads == layout.threads:
            return value
        for scope in self.scopes:
            if (value, layout) in scope.made:
                return scope.made[value, layout]
        result, home = Value(value.type, value.name), self.scopes[-1]
        if value in self.inference.remade:
            assert value.op
            op = Op(value.op.name, value.op.operands, [result], value.op.attrs, at=value.op.at)
            self._follow_result(op, layout)
            self.depth[result] = len(self.scopes) - 1
        else:
            # A tile from outside a loop is converted once, in front of it.
            depth = self.depth[value]
            if not any(scope.is_loop for scope in self.scopes[depth + 1 :]):
                depth = len(self.scopes) - 1
            op = Op("convert", [value], [result], at=user.at if user else None)
            home, self.depth[result], self.layouts[result] = self.scopes[depth], depth, layout
        home.ops.append(op)
        self._check_size(result)
        home.made[value, layout] = self._as(result, layout, user)
        return home.made[value, layout]
