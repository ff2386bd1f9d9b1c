"""Keeps the tensors' edges out of a pipelined loop, without a second copy of its body.

The loop becomes two. The outer one computes the masks and offsets of the copies, and for how many
iterations they stay valid. The inner one runs that segment of iterations, and only advances.
A copy that does not move by a constant step keeps its masks in the inner loop.
"""

from __future__ import annotations

from collections.abc import Iterator

from rocke.dtypes import DType
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.control import AnyLoop, For, If, Loop
from rocke.ir.memory_ops import Advance, MemRefSize, Remaining, Window
from rocke.ir.nodes import Block, Effect, Function, Op, Value
from rocke.ir.ops import Arithmetic
from rocke.ir.ring_ops import Copy, Fetch, Patch, Transfer
from rocke.ir.types import BOOL, I32, Shape
from rocke.ir.utils import clone, remove_unused
from rocke.passes.context import Context
from rocke.passes.staging.forecast import Forecast

_MAX_STEP = 1 << 24
_MAX_I32 = (1 << 31) - 1


def peel_edges(function: Function, context: Context) -> None:
    if any(isinstance(op, Transfer) for op in function.body.walk()):
        _visit(function.body)
        remove_unused(function)


def _visit(block: Block) -> None:
    ir = IRBuilder()
    for op in block.ops:
        ir.at = op.at
        if isinstance(op, AnyLoop) and (peeler := _Peeler(ir, op)).applies():
            peeler.emit()
            continue
        for inner in op.blocks:
            _visit(inner)
        ir.add(op)
    block.ops = ir.block.ops


def _window(transfer: Transfer) -> Window:
    assert isinstance(transfer.window.op, Window)
    return transfer.window.op


def _is_patching(op: Op) -> bool:
    return isinstance(op, If) and any(isinstance(inner, Patch) for inner in op.blocks[0].ops)


class _Peeler:
    def __init__(self, ir: IRBuilder, loop: AnyLoop) -> None:
        self.ir = ir
        self.loop = loop
        self.forecast = Forecast(loop)
        transfers = [op for op in loop.body.ops if isinstance(op, Copy | Fetch)]
        self.transfers = [op for op in transfers if self._step(_window(op)) is not None]
        self.irregular = [op for op in transfers if op not in self.transfers]
        self.patches = [op for op in loop.body.ops if _is_patching(op)]
        # The values of a segment's first iteration, as the outer loop has them.
        self.first: dict[Value, Value] = {}

    def applies(self) -> bool:
        loop = self.loop
        if not self.transfers or any(op.ring.op in loop.body.ops for op in self.transfers):
            return False
        # An engine with mbarriers handles the edges by itself, which leaves nothing to peel.
        if any(op.allocation.has_mbarriers for op in self.transfers):
            return False
        if isinstance(loop, For) and (loop.step.constant or 0) <= 0:
            return False
        # A patch can move to the outer loop only if nothing comes before it in an iteration.
        ordered = [op for op in loop.body.ops if op.effects & (Effect.ORDERED | Effect.WRITE)]
        if ordered[: len(self.patches)] != self.patches:
            return False
        # Nothing says for how long an irregular copy needs no patch, unless it has bands.
        return all(op.plan.exact or op.plan.bands for op in self.irregular)

    def _slope(self, value: Value) -> int | None:
        slope = self.forecast.slope(value)
        return slope if slope is not None and 0 <= slope < _MAX_STEP else None

    def _step(self, window: Window) -> Shape | None:
        """How far a window moves in each iteration, if forwards along at most one axis."""
        if self._slope(window.memref) != 0:
            return None
        slopes = [self._slope(value) for value in window.origin]
        step = tuple(slope for slope in slopes if slope is not None)
        moving = [slope for slope in step if slope]
        return step if len(step) == len(slopes) and len(moving) <= 1 else None

    def _at_first(self, value: Value) -> Value:
        if self.forecast.is_invariant(value):
            return value
        for op in self.forecast.slice_of(value):
            if op.result not in self.first:
                copy = self.ir.add(clone(op, lambda operand: self.first.get(operand, operand)))
                self.first.update(zip(op.results, copy.results, strict=True))
        return self.first[value]

    def emit(self) -> None:
        ir, loop = self.ir, self.loop
        if isinstance(loop, For):
            with ir.inside(Block()) as entered:
                entered.yields = self._outer_loop([loop.start, *loop.initial])[1:]
            skipped = Block(yields=loop.initial)
            ir.control("if", [ir.op("lt", loop.start, loop.stop)], [entered, skipped])
        else:
            self._outer_loop(loop.operands)
        ir.block.ops[-1].define(loop.results)

    def _outer_loop(self, initial: list[Value]) -> list[Value]:
        ir, loop = self.ir, self.loop
        self.first = {argument: argument.twin() for argument in loop.body.arguments}
        state = list(self.first.values())
        with ir.inside(Block(state)) as segments:
            for patch in self.patches:
                ir.add(clone(patch, self._at_first))
            windows = {op: self._at_first(op.window) for op in self.transfers}
            if isinstance(loop, For):
                segments.yields = self._counted_segment(loop, windows, state)
            else:
                segments.yields = self._open_segment(windows, state)
        return ir.control("loop", initial, [segments])

    def _counted_segment(
        self, loop: For, windows: dict[Copy | Fetch, Value], state: list[Value]
    ) -> list[Value]:
        ir, (start, *carried) = self.ir, state

        def counter(iterations: Value) -> Value:
            return ir.op("add", start, ir.op("mul", iterations, loop.step))

        # Unsigned, since a negative start can put the stop more than 2**31 away.
        span = self._unsigned(ir.op("sub", ir.op("sub", loop.stop, start), 1))
        later = ir.op("floordiv", span, self._unsigned(loop.step))
        most = ir.op("minimum", later, constant(_MAX_I32 - 1, DType.U32))
        left = ir.op("add", ir.op("bitcast", most, dtype=DType.I32), 1)
        length = self._length(left)
        iteration, zero = Value(I32), ir.op("shr", left, 31)
        with ir.inside(Block([iteration, *loop.body.arguments[1:]])) as body:
            ir.append(_sum(start, ir.op("mul", iteration, loop.step))).define([loop.counter])
            self._body(windows, iteration, zero)
            body.yields = loop.body.yields
        results = ir.control("control.do_for", [0, length, 1, *carried], [body])
        return [ir.op("le", self._unsigned(length), later), counter(length), *results]

    def _open_segment(self, windows: dict[Copy | Fetch, Value], state: list[Value]) -> list[Value]:
        """The inner loop also ends where the old one does, and then hands that on."""
        ir, loop = self.ir, self.loop
        assert isinstance(loop, Loop)
        length = self._length(constant(_MAX_I32))
        iteration, zero = Value(I32), ir.op("shr", length, 31)
        with ir.inside(Block([iteration, Value(BOOL), *loop.body.arguments])) as body:
            self._body(windows, iteration, zero)
            following = ir.op("add", iteration, 1)
            goes_on = ir.op("and", loop.goes_on, ir.op("lt", following, length))
            body.yields = [goes_on, following, *loop.body.yields]
        return ir.control("loop", [0, constant(True, DType.BOOL), *state], [body])[1:]

    def _remainders(self) -> Iterator[tuple[Remaining, int]]:
        """Those that stay the same while their tile is clear of the edge, each with its slope."""
        for op in self.loop.body.ops:
            if not (isinstance(op, Remaining) and self._slope(op.size) == 0):
                continue
            if slope := self._slope(op.origin):
                yield op, slope

    def _unsigned(self, value: Value) -> Value:
        return self.ir.op("bitcast", value, dtype=DType.U32)

    def _count(self, room: Value, step: Value | int) -> Value:
        """How many of 0, step, 2 * step ... are at most `room`."""
        return self.ir.op("add", self.ir.op("floordiv", room, step), 1)

    def _clear_for(self, size: Value, origin: Value, extent: int, step: int) -> Value:
        """For how many iterations a tile that moves by `step` stays clear of both edges."""
        ir = self.ir
        room = ir.op("sub", ir.op("sub", size, extent), origin)
        starts_inside = ir.op("lt", self._unsigned(origin), self._unsigned(size))
        return ir.op("where", starts_inside, self._count(room, step), 1)

    def _unwrapped_for(self, value: Value) -> Value:
        """For how many iterations, at least, a growing value does not wrap."""
        ir, slope = self.ir, self.forecast.slope(value)
        assert slope
        room = ir.op("sub", _MAX_I32, ir.op("maximum", self._at_first(value), 1))
        return self._count(room, slope)

    def _length(self, longest: Value) -> Value:
        """For how many iterations every tile keeps its edges, and no tile needs a patch."""
        ir, length = self.ir, longest
        moving: list[Value] = []
        for window in map(_window, self.transfers):
            extents = (1,) * (len(window.origin) - 2) + window.shape
            for axis, step in enumerate(self._step(window) or ()):
                if step:
                    moving.append(window.origin[axis])
                    size = ir.value(MemRefSize(self._at_first(window.memref), axis))
                    origin = self._at_first(window.origin[axis])
                    length = ir.op(
                        "minimum", length, self._clear_for(size, origin, extents[axis], step)
                    )
        for op, slope in self._remainders():
            size, origin = self._at_first(op.size), self._at_first(op.origin)
            length = ir.op("minimum", length, self._clear_for(size, origin, op.extent, slope))
            self._at_first(op.result)
            moving.append(op.origin)
        # A quotient jumps where its dividend wraps. An origin meets an edge before it can wrap.
        dividends = (each for origin in moving for each in self.forecast.dividends(origin))
        for value in dict.fromkeys(each for each in dividends if each not in moving):
            length = ir.op("minimum", length, self._unwrapped_for(value))
        # A patched tile trails its buffer's copies, so it cannot reach an edge before they do.
        for patch in self.patches:
            length = ir.op("where", self._at_first(patch.operands[0]), 1, length)
        return ir.op("maximum", length, 1)

    def _body(self, windows: dict[Copy | Fetch, Value], iteration: Value, zero: Value) -> None:
        ir, fixed = self.ir, {op for op, _ in self._remainders()}
        for op in self.loop.body.ops:
            if isinstance(op, Copy | Fetch) and op in windows:
                step = self._step(_window(op))
                assert step is not None
                op.window = ir.value(Advance(windows[op], iteration, zero, step))
            if op in fixed:
                ir.append(_sum(self.first[op.result], constant(0))).define(op.results)
            elif op not in self.patches:
                ir.add(op)


def _sum(left: Value, right: Value) -> Op:
    """An addition that is not folded, so that an existing value can become its result."""
    return Arithmetic.create("add", [left, right], {})
