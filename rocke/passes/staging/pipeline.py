"""Software pipelining: each trip of a loop starts the loads of a later one.

With asynchronous copies a trip is: wait, barrier, start step i + stages - 1, compute step i.
Through registers, one stage is the registers themselves, and writing them to LDS ends the trip.

Edges stay out of the loop without a second copy of its body. An outer loop computes the masks and
offsets, and how many trips they stay valid; the inner loop runs those trips and only advances.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rocke.dtypes import DType
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.nodes import Block, Op, Value
from rocke.ir.ops import PURE, READS, WRITES
from rocke.ir.types import I32, TileType
from rocke.passes.context import Context
from rocke.passes.scales.memrefs import LDS_PART, memref_size
from rocke.passes.staging.ring import Advance, Origins, StagedLoads


def pipeline(
    ir: IRBuilder, loop: Op, loads: list[Op], context: Context, stage_rest: Callable[[Block], None]
) -> bool:
    """Emit `loop` with those of `loads` prefetched that can be. False if there are none."""
    forecast = _Forecast(loop)
    chosen = [load for load in loads if forecast.can_load_early(load)]
    if chosen:
        _Pipeline(ir, loop, StagedLoads(ir, chosen, context), forecast, stage_rest).emit()
    return bool(chosen)


class _Forecast:
    """The scalars of a loop's body that can be computed for any trip, from its counter alone."""

    def __init__(self, loop: Op) -> None:
        body = loop.blocks[0]
        self.counter, step = body.arguments[0], loop.operands[2].constant
        self.written = {op.operands[0].memref.name for op in body.walk() if op.name in WRITES}
        # A barrier by hand may order these loads after stores through another argument.
        self.is_fenced = bool(self.written) and any(op.name == "barrier" for op in body.walk())
        self.unknown = set(body.arguments[1:])
        self.ops: list[Op] = []
        self.slopes: dict[Value, int | None] = {self.counter: None if step is None else int(step)}
        for op in body.ops:
            computable = op.name in PURE or (op.name in READS and self.can_load_early(op))
            is_scalar = (
                computable and isinstance(op.result.type, TileType) and not op.result.is_tile
            )
            if is_scalar and self.unknown.isdisjoint(op.operands):
                self.ops.append(op)
                self.slopes[op.result] = self._slope(op)
            else:
                self.unknown.update(op.results)

    def can_load_early(self, load: Op) -> bool:
        memref = load.operands[0]
        unchanged = memref.memref.name not in self.written and memref.memref.part != LDS_PART
        return unchanged and not self.is_fenced and self.unknown.isdisjoint(load.operands)

    def _slope(self, op: Op) -> int | None:
        """How much a value grows each trip, if that is a constant."""
        slopes = [self.slopes.get(value, 0) for value in op.operands]
        if all(slope == 0 for slope in slopes):
            return 0
        if len(slopes) != 2 or slopes[0] is None or slopes[1] is None or op.result.type != I32:
            return None
        a, b = slopes[0], slopes[1]
        left, right = (int(value.constant or 0) for value in op.operands)
        if op.name == "mul" and (left or right):
            return a * right + b * left
        if op.name == "floordiv" and right > 0 and a % right == 0:
            return a // right
        return {"add": a + b, "sub": a - b}.get(op.name)

    def step(self, load: Op) -> tuple[int, ...] | None:
        """How far an origin moves each trip, if forwards along at most one axis."""
        slopes = [self.slopes.get(value, 0) for value in load.operands[1:]]
        known = tuple(slope for slope in slopes if slope is not None and 0 <= slope < 1 << 24)
        return known if len(known) == len(slopes) and sum(map(bool, known)) <= 1 else None

    def origins(self, ir: IRBuilder, origins: Origins, counter: Value) -> Origins:
        values = {self.counter: counter}
        for op in self.ops:
            operands = [values.get(value, value) for value in op.operands]
            clone = Op(op.name, operands, [Value(op.result.type)], op.attrs, at=op.at)
            values[op.result] = ir.add(clone).result
        return [[values.get(value, value) for value in origin] for origin in origins]


class _Pipeline:
    def __init__(
        self,
        ir: IRBuilder,
        loop: Op,
        staged: StagedLoads,
        forecast: _Forecast,
        stage_rest: Callable[[Block], None],
    ) -> None:
        self.ir, self.loop, self.staged, self.forecast = ir, loop, staged, forecast
        self.stage_rest, self.layouts = stage_rest, staged.context.layouts
        self.start, self.stop, self.step = loop.operands[:3]
        self.ahead = staged.context.options.stages - 1
        self.own_origins = [load.operands[1:] for load in staged.loads]
        # Past two stages, registers hold one step across trips, and are written at a trip's start.
        self.holds_registers = not staged.async_copies and self.ahead > 1
        self.ring_values = (staged.slots > 1) * (3 if staged.arrivals else 2)
        self.running = self._product_left_running()

    def _product_left_running(self) -> Op | None:
        """A loop that only accumulates one product from LDS need not wait for it in the trip."""
        body, staged = self.loop.blocks[0], self.staged
        known = {*staged.loads, *self.forecast.ops}
        rest = [op for op in body.ops if op not in known]
        if len(rest) != 1 or staged.fences_stores or staged.arrivals < len(staged.loads):
            return None
        (op,), loaded = rest, [load.result for load in staged.loads if "operand" in load.attrs]
        from_lds = op.name == "mma" and all(value in loaded for value in op.operands[:2])
        return (
            op
            if from_lds and op.operands[2:] == body.arguments[1:] and op.results == body.yields
            else None
        )

    def _counter(self, first: Value, trips: Value | int) -> Value:
        return self.ir.op("add", first, self.ir.op("mul", trips, self.step))

    def _origins(self, first: Value, trips: int) -> Origins:
        return self.forecast.origins(self.ir, self.own_origins, self._counter(first, trips))

    def _fresh(self, values: Sequence[Value]) -> list[Value]:
        return self._like([Value(value.type, value.name) for value in values], values)

    def _like(self, values: list[Value], models: Sequence[Value]) -> list[Value]:
        pairs = zip(values, models, strict=True)
        self.layouts |= {value: self.layouts[model] for value, model in pairs if model.is_tile}
        return values

    def _is_needed(self, counter: Value, trips: int) -> Value:
        """Whether the loop goes on for that many trips; in 64 bits, where nothing wraps."""
        ir, bounds = self.ir, (counter, self.stop, self.step, constant(trips), constant(0))
        now, stop, step, count, zero = (ir.op("cast", n, dtype=DType.I64) for n in bounds)
        later = ir.op("add", now, ir.op("mul", step, count))
        backwards = ir.op("and", ir.op("lt", step, zero), ir.op("gt", later, stop))
        return ir.op("where", ir.op("gt", step, zero), ir.op("lt", later, stop), backwards)

    def emit(self) -> None:
        staged, held = self.staged, []
        for step in range(self.ahead):
            slot, needed = (
                constant(step * staged.slot_bytes),
                self._is_needed(self.start, step),
            )
            held = staged.issue(self._origins(self.start, step), slot, needed=needed)
            if not (self.holds_registers and step == self.ahead - 1):
                staged.commit(held, slot)
                held = []
        # The slot to read, the slot to write, and the phase of the first one's signal.
        ring = [*map(constant, (0, (staged.slots - 1) * staged.slot_bytes, 0))][: self.ring_values]
        starts = [*ring, *held, *self.loop.operands[3:]]
        models = [*ring, *held, *self.loop.results]
        steps = [self.forecast.step(load) for load in staged.loads]
        # A copy engine that handles the edges by itself leaves nothing to peel.
        if None in steps or (self.step.constant or 0) <= 0 or staged.arrivals:
            op = self._plain_loop(starts, models)
        else:
            op = self._loop_of_runs(starts, models, [step or () for step in steps])
        if self.running:
            self.ir.add(Op("stage.finish", op.results[-1:], self.loop.results, at=self.ir.at))
        else:
            op.results[len(op.results) - len(self.loop.results) :] = self.loop.results
            for result in self.loop.results:
                result.op = op
        staged.release(copies_in_flight=True)

    def _close(
        self, name: str, operands: Sequence[Value | int], blocks: list[Block], models: list[Value]
    ) -> Op:
        self._like(self.ir.control(name, operands, blocks), models)
        return self.ir.block.ops[-1]

    def _read_slot(self, state: Sequence[Value]) -> Value:
        return state[0] if self.staged.slots > 1 else constant(0)

    def _state(self, models: list[Value]) -> list[Value]:
        """The inner loop's arguments: the ring's, then the original loop's own."""
        own = self.loop.blocks[0].arguments[1:]
        return self._fresh(models[: len(models) - len(own)]) + own

    def _plain_loop(self, starts: list[Value], models: list[Value]) -> Op:
        counter, state = Value(I32), self._state(models)
        with self.ir.inside(Block([counter, *state])) as body:
            if self.staged.arrivals:
                self.staged.await_signal(state[0], state[2])
            self.staged.patch(self._origins(counter, 0), self._read_slot(state))
            body.yields = self._trip(counter, state, self._origins(counter, self.ahead), None)
        return self._close("for", [*self.loop.operands[:3], *starts], [body], models)

    def _loop_of_runs(
        self, starts: list[Value], models: list[Value], steps: list[tuple[int, ...]]
    ) -> Op:
        ir = self.ir
        first, outer = Value(I32), self._fresh(models)
        with ir.inside(Block()) as entered:
            with ir.inside(Block([first, *outer])) as runs:
                self.staged.patch(self._origins(first, 0), self._read_slot(outer))
                origins = self._origins(first, self.ahead)
                left = self._count(ir.op("sub", ir.op("sub", self.stop, first), 1), self.step)
                length = self._run_length(left, first, origins, steps)
                self._fix_remainders(self._origins(first, 0))
                trip, state = Value(I32), self._state(models)
                advance = Advance(trip, steps, ir.op("shr", left, 31))
                with ir.inside(Block([trip, *state])) as body:
                    body.yields = self._trip(self._counter(first, trip), state, origins, advance)
                inner = self._close("for", [0, length, 1, *outer], [body], models)
                inner.attrs["runs"] = True
                runs.yields = [
                    ir.op("lt", length, left),
                    self._counter(first, length),
                    *inner.results,
                ]
            entered.yields = self._close(
                "loop", [self.start, *starts], [runs], [first, *models]
            ).results[1:]
        runs_at_all = ir.op("lt", self.start, self.stop)
        return self._close("if", [runs_at_all], [entered, Block(yields=starts)], models)

    def _fix_remainders(self, current: Origins) -> None:
        """How much of a tile is inside, min(size - origin, extent), holds for a whole run."""
        remainders: dict[tuple[Value, Value, object], Value] = {
            (memref_size(memref, len(own) - back), own[-back], staging.shared.shape[-back]): now[
                -back
            ]
            for memref, staging, own, now in zip(
                self.staged.memrefs, self.staged.stagings, self.own_origins, current, strict=True
            )
            for back in (1, 2)
        }
        for op in self.forecast.ops:
            left = op.operands[0].op if op.name == "minimum" else None
            if left and left.name == "sub":
                origin = remainders.get(
                    (left.operands[0], left.operands[1], op.operands[1].constant)
                )
                if origin:
                    op.operands[0] = self.ir.op("sub", left.operands[0], origin)

    def _count(self, room: Value, step: Value | int) -> Value:
        """How many of 0, step, 2 * step ... are at most `room`."""
        return self.ir.op("add", self.ir.op("floordiv", room, step), 1)

    def _run_length(
        self, left: Value, first: Value, origins: Origins, steps: list[tuple[int, ...]]
    ) -> Value:
        """For how many trips every prefetched tile keeps its edges, and no tile needs a patch."""
        ir, staged, length = self.ir, self.staged, left
        current = self._origins(first, 0)
        for index, (memref, origin, step) in enumerate(
            zip(staged.memrefs, origins, steps, strict=True)
        ):
            staging = staged.stagings[index]
            extents = (1,) * (len(step) - 2) + staging.shared.shape
            for axis in (axis for axis, moves in enumerate(step) if moves):
                room = ir.op(
                    "sub", ir.op("sub", memref_size(memref, axis), extents[axis]), origin[axis]
                )
                steady = ir.op(
                    "where", ir.op("ge", origin[axis], 0), self._count(room, step[axis]), 1
                )
                length = ir.op("minimum", length, steady)
            if not staging.exact:
                length = ir.op("where", staged.crosses_edge(index, current[index]), 1, length)
        return ir.op("maximum", length, 1)

    def _trip(
        self, counter: Value, state: list[Value], origins: Origins, advance: Advance | None
    ) -> list[Value]:
        ir, staged, body = self.ir, self.staged, self.loop.blocks[0]
        ring = state[: self.ring_values]
        held = state[self.ring_values : len(state) - len(self.loop.results)]
        read, write = ring[:2] or (constant(0), constant(0))
        staged.in_trip = staged.async_copies > staged.arrivals
        for load in staged.loads:
            staged.turn_into_read(load, read)
        self.stage_rest(body)
        work = [Op("add", [counter, constant(0)], [body.arguments[0]], at=ir.at), *body.ops]
        if self.running:
            # This trip's product starts first; the refill waits only for the one before it.
            self.running.attrs["waits"] = False
            ir.block.ops += work
            ir.unchecked("stage.await_earlier_product", [])
        staged.publish(pending=self.ahead - 1)
        if staged.in_trip:
            ir.unchecked("stage.trip", [])
        if self.holds_registers:
            staged.commit(held, write, movable=True)
        fetched = staged.issue(origins, write, advance, self._is_needed(counter, self.ahead))
        if not self.running:
            ir.block.ops += work
        if not self.holds_registers:
            if not ring:
                staged.publish(pending=0)
            staged.commit(fetched, write)
        return [*self._next_ring(ring), *fetched * self.holds_registers, *body.yields]

    def _next_ring(self, ring: list[Value]) -> list[Value]:
        ir, staged = self.ir, self.staged
        if not ring:
            return []
        read, write, *phase = ring
        wraps = ir.op("eq", read, (staged.slots - 1) * staged.slot_bytes)
        following = ir.op("where", wraps, 0, ir.op("add", read, staged.slot_bytes))
        flipped = [ir.op("xor", bit, ir.op("cast", wraps, dtype=DType.I32)) for bit in phase]
        return [write if staged.slots == 2 else following, read, *flipped]
