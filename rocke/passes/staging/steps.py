"""Emits one step of a schedule, for one iteration."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rocke.ir.control import Priority
from rocke.ir.layout_ops import TiledMma, WaitForMmas
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Op, Value
from rocke.ir.types import LdsTileType
from rocke.ir.utils import clone, inputs
from rocke.passes.staging.frames import EarlyRead, Frame, Key, Source
from rocke.passes.staging.schedule import Action, Step


def emit_step(step: Step, frame: Frame, iteration: int, copies_past_end: bool) -> None:
    emitter = _StepEmitter(step, frame, iteration, copies_past_end)
    if step.waves is None:
        emitter.emit()
    else:
        with emitter.in_some_waves():
            emitter.emit()


class _StepEmitter:
    def __init__(self, step: Step, frame: Frame, iteration: int, copies_past_end: bool) -> None:
        self.copies_past_end = copies_past_end
        self.step = step
        self.frame = frame
        self.iteration = iteration
        self.ir = frame.ir
        self.ring = frame.ring
        self.loads = [op for op in step.ops if isinstance(op, Load) and op in self.ring.plans]
        self.made: list[Key] = []

    def _get(self, value: Value) -> Value:
        return self.frame.get(value, self.iteration)

    def _set(self, source: Source, value: Value) -> None:
        self.frame.values[source, self.iteration] = value
        self.made.append((source, self.iteration))

    def _origins(self, loads: Sequence[Load]) -> dict[Load, list[Value]]:
        return {load: [self._get(value) for value in load.origin] for load in loads}

    def _memrefs(self, loads: Sequence[Load]) -> dict[Load, Value]:
        return {load: self._get(load.memref) for load in loads}

    def _started(self, in_registers: bool) -> dict[Load, Value]:
        plans = self.ring.plans
        return {
            load: self.frame.get(load, self.iteration)
            for load in self.loads
            if (plans[load].instruction is None) == in_registers and not plans[load].is_rolled
        }

    def _needed(self) -> Value | None:
        """A copy on an mbarrier must not start unless it will be waited for."""
        uses_mbarrier = any(self.ring.plans[load].uses_mbarrier for load in self.loads)
        is_guarded = uses_mbarrier and not self.copies_past_end
        return self.frame.is_reached(self.iteration) if is_guarded else None

    def emit(self) -> None:
        step, ring = self.step, self.ring
        stage = self.frame.stage(self.iteration)
        match step.action:
            case Action.COPY:
                origins, memrefs = self._origins(self.loads), self._memrefs(self.loads)
                started = ring.start(origins, stage, self._needed(), memrefs=memrefs)
                for load, value in started.items():
                    self._set(load, value)
            case Action.LOAD:
                for op in step.ops:
                    self._set(op.result, self.ir.add(clone(op, self._get)).result)
            case Action.WRITE:
                ring.write(self._started(in_registers=True), stage)
            case Action.WAIT:
                ring.wait(self._started(in_registers=False), stage)
            case Action.PATCH:
                ragged = [load for load in self.loads if not ring.plans[load].exact]
                origins, memrefs = self._origins(ragged), self._memrefs(ragged)
                ring.patch(origins, self._started(in_registers=False), stage, memrefs)
            case Action.BARRIER:
                ring.barrier()
            case Action.TURN:
                ring.turn()
            case Action.READ:
                for load in self.loads:
                    self._set(EarlyRead(load), ring.read_early(load, stage))
            case Action.REREAD:
                for op in step.ops:
                    self._reread(op)
            case Action.PRIORITY:
                self.ir.append(Priority(step.amount))
            case Action.FINISH:
                self._finish()
            case Action.COMPUTE | Action.START:
                for op in step.ops:
                    self._compute(op)

    def _compute(self, op: Op) -> None:
        if isinstance(op, Load) and op in self.ring.plans:
            frame, iteration = self.frame, self.iteration
            earlier = [frame.get(EarlyRead(op), iteration)] if op in frame.read_early else []
            copy = self.ring.read(op, frame.stage(iteration), op.result.twin(), earlier)
        elif op.results and (op.result, self.iteration) in self.frame.values:
            return  # It was computed on demand.
        else:
            copy = clone(op, self._get)
        if self.step.action is Action.START:
            assert isinstance(copy, TiledMma) and copy.is_asynchronous
            copy.waits = False
            copy.ends_group = op is self.step.ops[-1]
        self.ir.add(copy)
        for old, new in zip(op.results, copy.results, strict=True):
            self._set(old, new)

    def _reread(self, convert: Op) -> None:
        load = convert.operands[0].op
        assert isinstance(load, Load)
        read = self.ring.read(load, self.frame.stage(self.iteration), convert.result.twin())
        self._set(convert.result, self.ir.add(read).result)

    def _finish(self) -> None:
        running = [self._get(mma.result) for mma in self.step.ops]
        wait = self.ir.append(WaitForMmas(running, pending=self.step.amount))
        for mma, done in zip(self.step.ops, wait.results, strict=True):
            done.layout = mma.result.layout
            self._set(mma.result, done)

    @contextmanager
    def in_some_waves(self) -> Iterator[None]:
        """Put the step into a `waves.only`, whose results are what other steps need of it."""
        assert self.step.waves
        frame, body = self.frame, self.frame.forecast.loop.body
        frame.stage(self.iteration)
        with self.ir.inside(Block()) as block:
            yield
        needed = {*body.yields, *self.loads}
        needed.update(value for op in body.ops if op not in self.step.ops for value in inputs(op))
        keys = [
            key
            for key in self.made
            if key[0] in needed and not isinstance(frame.values[key].type, LdsTileType)
        ]
        block.yields = [frame.values[key] for key in keys]
        inner = {value for op in block.ops for value in op.results}
        frame.values = {key: value for key, value in frame.values.items() if value not in inner}
        first, count = self.step.waves
        results = self.ir.control("waves.only", [], [block], first=first, count=count)
        frame.values.update(zip(keys, results, strict=True))
