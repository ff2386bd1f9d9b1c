"""Turns a loop and a schedule into a ring, a prologue and a pipelined loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn

from rocke.errors import CompileError
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.control import AnyLoop, For, Loop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import TiledMma, WaitForMmas
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Effect, Value
from rocke.ir.types import I32
from rocke.passes.context import Context
from rocke.passes.staging.copy_request import plan_copy
from rocke.passes.staging.forecast import Forecast
from rocke.passes.staging.frames import EarlyRead, Frame, Key, Source
from rocke.passes.staging.placement import best_placement
from rocke.passes.staging.ring import Ring, Stage
from rocke.passes.staging.schedule import Action, Schedule, Step
from rocke.passes.staging.steps import emit_step


def expand(
    ir: IRBuilder,
    forecast: Forecast,
    plans: Mapping[Load, CopyPlan],
    schedule: Schedule,
    context: Context,
) -> None:
    """Append the pipelined form of the forecast's loop. It takes over that loop's results."""
    _check(schedule, forecast.loop)
    parts = [_plans_of(step, plans, context) for step in schedule.of(Action.COPY)]
    _check_arrivals(schedule, parts)
    placement = best_placement(parts, schedule.stages, forecast.loop.body.ops, context)

    def emit() -> list[Value]:
        ring = Ring(ir, placement, schedule.stages, *schedule.unpublished(), schedule.overlaps)
        results = _Expander(ring, forecast, schedule).emit()
        ring.release()
        return results

    loop = forecast.loop
    if isinstance(loop, For) and (loop.step.constant or 0) > 0 and _multiplies_ahead(schedule):
        with ir.inside(Block()) as entered:
            entered.yields = emit()
        skipped = Block(yields=loop.initial)
        results = ir.control("if", [ir.op("lt", loop.start, loop.stop)], [entered, skipped])
    else:
        results = emit()
    for new, old in zip(results, loop.results, strict=True):
        _take_place(new, old)


def _multiplies_ahead(schedule: Schedule) -> bool:
    """Whether the prologue is worth skipping for a loop that does not run."""
    ahead = (op for step in schedule.of(Action.COMPUTE) if step.ahead for op in step.ops)
    return any(isinstance(op, TiledMma) for op in ahead)


def _plans_of(step: Step, plans: Mapping[Load, CopyPlan], context: Context) -> dict[Load, CopyPlan]:
    loads = [load for load in plans if load in step.ops]
    if step.waves:
        return {load: plan_copy(load, context, step.waves.size) for load in loads}
    return {load: plans[load] for load in loads}


def _check(schedule: Schedule, loop: AnyLoop) -> None:
    steps = schedule.of(Action.COMPUTE, Action.START)
    for op in loop.body.ops:
        if not any(each.effects & Effect.WRITE for each in Block(ops=[op]).walk()):
            continue
        if [step.ahead for step in steps if op in step.ops] != [0]:
            raise CompileError(
                f"the schedule would not run this {op.label} exactly once in each iteration",
                fix="put it into one step, which is not ahead",
                at=op.at,
            )


def _check_arrivals(schedule: Schedule, parts: list[dict[Load, CopyPlan]]) -> None:
    for load, plan in (item for part in parts for item in part.items()):
        needed = [Action.WAIT if plan.instruction else Action.WRITE]
        if not plan.exact:
            needed.append(Action.PATCH)
        for action in needed:
            if not any(load in step.ops for step in schedule.of(action)):
                raise CompileError(
                    f"the plan of this load needs a {action.name} step, which the schedule lacks",
                    fix="add one before the load is read",
                    at=load.at,
                )


def _refuse_order(key: Key) -> NoReturn:
    source, _ = key
    if isinstance(source, EarlyRead):
        source = source.load
    op = source.op if isinstance(source, Value) else source
    raise CompileError(
        "the schedule uses this before it is computed",
        fix="move its step in front of its users, or further ahead",
        at=op.at if op else None,
    )


class _Expander:
    def __init__(self, ring: Ring, forecast: Forecast, schedule: Schedule) -> None:
        self.ir = ring.ir
        self.ring = ring
        self.forecast = forecast
        self.loop = forecast.loop
        self.schedule = schedule
        # How far ahead each value and each token is first made.
        self.made_ahead: dict[Source, int] = {}
        for step in schedule.of(Action.COPY):
            self.made_ahead |= {op: step.ahead for op in step.ops if isinstance(op, Load)}
        for step in schedule.of(Action.LOAD, Action.COMPUTE, Action.START):
            self.made_ahead |= {value: step.ahead for op in step.ops for value in op.results}
        self.read_early = {op for step in schedule.of(Action.READ) for op in step.ops}
        for step in schedule.of(Action.READ):
            loads = (op for op in step.ops if isinstance(op, Load))
            self.made_ahead |= {EarlyRead(load): step.ahead for load in loads}
        # The new loop's arguments for what one iteration leaves to a later one.
        self.in_transit: dict[Key, Value] = {}
        self.prologue = self._prologue_frame()
        # Copies on mbarriers stop at the loop's end, unless that cannot be foreseen or a step ahead
        # needs them.
        is_open = isinstance(self.loop, Loop) and not forecast.knows(self.loop.goes_on)
        self.copies_past_end = is_open or any(step.ahead for step in schedule.of(Action.WAIT))

    def _prologue_frame(self) -> Frame:
        values: dict[Key, Value] = {
            (each.argument, 0): each.initial for each in self.loop.carried()
        }
        if isinstance(self.loop, For):
            values[self.loop.counter, 0] = self.loop.start
        furthest = max(step.ahead for step in self.schedule.steps)
        stages = {iteration: self.ring.stage(iteration) for iteration in range(furthest + 1)}
        return Frame(
            self.ring, self.forecast, values, stages, _refuse_order, self.read_early, constant(0)
        )

    def emit(self) -> list[Value]:
        """Emit everything, and give the values of the old loop's results."""
        steps, first = self.schedule.steps, self.prologue
        self.ring.fill_first_bands(
            {load: [first.get(at, 0) for at in load.origin] for load in self.ring.banded}
        )
        for behind in range(max(step.ahead for step in steps), 0, -1):
            for step in steps:
                if step.ahead >= behind:
                    emit_step(step, self.prologue, step.ahead - behind, self.copies_past_end)
        for step in self.schedule.before:
            emit_step(step, self.prologue, step.ahead, self.copies_past_end)
        return self._epilogue(self._loop())

    def _cursor(self, first: Stage, last: Stage) -> list[Value]:
        """A loop's place in the ring: the offsets of the first and last stage, and the phase."""
        offsets = [first.offset, last.offset] if self.ring.stages > 1 else []
        return [*offsets, first.phase] if self.ring.has_mbarriers else offsets

    def _stages_at(self, cursor: list[Value]) -> dict[int, Stage]:
        """The inverse of `_cursor`. The last stage has no phase, so it serves only for copies."""
        zero = constant(0)
        first, last = cursor[:2] if self.ring.stages > 1 else (zero, zero)
        stages = {0: Stage(first, cursor[-1] if self.ring.has_mbarriers else zero)}
        # The next iteration's stage needs its phase, as does that of every wait.
        needs_phase = max(1, *(step.ahead for step in self.schedule.steps if _may_wait(step)))
        if not self.ring.has_mbarriers or needs_phase < self.ring.stages - 1:
            stages[self.ring.stages - 1] = Stage(last, zero)
        return stages

    def _carry(self, key: Key) -> Value:
        source, iteration = key
        if iteration >= self.made_ahead.get(source, 0):
            _refuse_order(key)
        self.in_transit[key] = self.prologue.get(source, iteration).twin()
        return self.in_transit[key]

    def _loop(self) -> Frame:
        """Emit the loop, and return the frame that stands after its last iteration."""
        ring, loop = self.ring, self.loop
        first_cursor = self._cursor(ring.stage(0), ring.stage(ring.stages - 1))
        cursor = [Value(I32) for _ in first_cursor]
        own = {argument: argument.twin() for argument in loop.body.arguments}
        values: dict[Key, Value] = {(argument, 0): twin for argument, twin in own.items()}
        stages = self._stages_at(cursor)
        count = [Value(I32)] if ring.banded else []
        frame = Frame(ring, self.forecast, values, stages, self._carry, self.read_early, *count)
        with self.ir.inside(Block()) as body:
            for step in self.schedule.steps:
                emit_step(step, frame, step.ahead, self.copies_past_end)
            body.yields = self._yields(frame)
        carried = list(loop.carried())
        bounds = [loop.start, loop.stop, loop.step] if isinstance(loop, For) else []
        body.arguments = [
            *([own[loop.counter]] if isinstance(loop, For) else []),
            *cursor,
            *count,
            *self.in_transit.values(),
            *(own[each.argument] for each in carried),
        ]
        initial = [
            *first_cursor,
            *(constant(0) for _ in count),
            *(self.prologue.get(*key) for key in self.in_transit),
            *(each.initial for each in carried),
        ]
        results = iter(self.ir.control(loop.name, [*bounds, *initial], [body]))
        last_cursor = [next(results) for _ in (*cursor, *count)][: len(cursor)]
        keys: list[Key] = [*self.in_transit, *((each.argument, 0) for each in carried)]
        values = dict(zip(keys, results, strict=True))
        stages = {0: self._stages_at(last_cursor)[0]}
        return Frame(ring, self.forecast, values, stages, _refuse_order, self.read_early)

    def _yields(self, frame: Frame) -> list[Value]:
        goes_on = [frame.get(self.loop.goes_on, 0)] if isinstance(self.loop, Loop) else []
        own = [frame.get(each.following, 0) for each in self.loop.carried()]
        in_transit: list[Value] = []
        while len(in_transit) < len(self.in_transit):  # Asking for one may add another.
            source, iteration = list(self.in_transit)[len(in_transit)]
            in_transit.append(frame.get(source, iteration + 1))
        following = frame.stage(1)
        count = [following.iteration] if following.iteration else []
        return [*goes_on, *self._cursor(following, frame.stage(0)), *count, *in_transit, *own]

    def _epilogue(self, frame: Frame) -> list[Value]:
        started = {op.result for step in self.schedule.of(Action.START) for op in step.ops}
        started -= {op.result for step in self.schedule.of(Action.FINISH) for op in step.ops}
        results, running = [], []
        for each in self.loop.carried():
            results.append(frame.get(each.argument, 0))
            results[-1].layout = each.result.layout
            if each.following in started:
                running.append(results[-1])
        if running:
            wait = self.ir.append(WaitForMmas(running, pending=0))
            for value, done in zip(running, wait.results, strict=True):
                done.layout = value.layout
                results[results.index(value)] = done
        if self.copies_past_end:
            self._wait_for_surplus(frame)
        for step in self.schedule.after:
            emit_step(step, frame, step.ahead, self.copies_past_end)
        return results

    def _wait_for_surplus(self, frame: Frame) -> None:
        """Copies that were started past the end must arrive before their mbarriers go."""
        for (source, iteration), _ in sorted(self.in_transit.items(), key=lambda item: item[0][1]):
            if isinstance(source, Load) and self.ring.plans[source].uses_mbarrier:
                self.ring.wait({source: frame.get(source, iteration)}, frame.stage(iteration))


def _may_wait(step: Step) -> bool:
    return step.action not in (Action.COPY, Action.LOAD, Action.WRITE)


def _take_place(new: Value, old: Value) -> None:
    """Make `old`, which has users, the result that `new` is."""
    assert new.op
    new.op.define([old if value is new else value for value in new.op.results])
