"""Runs the resident waves of one compute unit, step by step, in the order of time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import chain, cycle
from math import ceil
from typing import NamedTuple

from rocke.catalog.timing import Timing
from rocke.timing.causes import Cause
from rocke.timing.memory import SIMDS_PER_PORT, Cache, Lds, LdsPort
from rocke.timing.steps import Kind, Step, WaveTrace


class Span(NamedTuple):
    """What a wave does from the end of the span before until `stop`."""

    stop: int
    cause: Cause
    position: int
    """Of the instruction that runs or waits."""
    origin: int
    """For a wait, the position of the access that it waits for; otherwise `position`."""
    last_wave: int | None = None
    """At a barrier, the wave that arrived last."""


class MatrixRun(NamedTuple):
    start: int
    stop: int
    wave: int


class Line:
    """Waves that wait for one thing. Only the first keeps trying, which saves most of the work."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause
        self.first: Wave | None = None
        self.others: list[tuple[int, int]] = []
        """A heap of ranks and wave numbers."""


class Simd:
    def __init__(self, port: LdsPort, lds_line: Line) -> None:
        self.port = port
        self.lds_line = lds_line
        self.matrix_line = Line(Cause.MATRIX_BUSY)
        self.vector_line = Line(Cause.VECTOR)
        self.packed_line = Line(Cause.PACKED)
        self.runs: list[MatrixRun] = []
        self.matrix_start = 0
        self.matrix_free = 0
        self.slots = ""
        self.vector_free = 0
        self.memory_free = 0
        self.scalar_free = 0

    def next_slot(self, now: int, letters: str) -> int:
        """The first cycle from `now` on whose slot has one of these letters."""
        offset = max(now - self.matrix_start, 0)
        while offset < len(self.slots) and self.slots[offset] not in letters:
            offset += 1
        return self.matrix_start + offset


class Workgroup:
    def __init__(self, lds_base_bytes: int, members: int) -> None:
        self.lds_base_bytes = lds_base_bytes
        self.members = members
        """How many of its waves meet at barriers."""
        self.arrivals: dict[int, int] = defaultdict(int)
        self.releases: dict[int, tuple[int, int]] = {}
        """For each barrier that all have reached: when it opens, and the last wave."""
        self.waiting: list[Wave] = []


class Wave:
    def __init__(self, number: int, trace: WaveTrace, simd: Simd, workgroup: Workgroup) -> None:
        self.number = number
        self.trace = trace
        self.simd = simd
        self.workgroup = workgroup
        self.spans: list[Span] = []
        self.iteration_starts: list[int] = []
        self.issued = 0
        self.priority = 0
        self.rank = 0
        """Of waves that want the same thing in one cycle, the lowest goes first."""
        self.leads: Line | None = None
        self.cause = Cause.BARRIER
        """Why it waits, while it is in a line or at a barrier and so has no span for that yet."""
        self.barriers = 0
        self.ready = 0
        """When it finished issuing its last step."""
        self.completions: dict[str, list[tuple[float, Step]]] = defaultdict(list)
        self.pending_results: list[tuple[int, int, bool]] = []
        """When each is ready, its registers, and whether a matrix instruction gives it."""
        self.steps = chain(trace.before, self._iterations())
        self.step = next(self.steps)

    def _iterations(self) -> Iterator[Step]:
        for steps in cycle(self.trace.iterations):
            self.iteration_starts.append(self.ready)
            yield from steps


class ComputeUnit:
    def __init__(
        self, timing: Timing, simds: int, traces: list[WaveTrace], workgroups: int, lds_bytes: int
    ) -> None:
        self.timing = timing
        self.lds = Lds(timing)
        self.cache = Cache(timing)
        self.global_line = Line(Cause.MEMORY_QUEUE)
        pairs = ceil(simds / SIMDS_PER_PORT)
        ports = [(LdsPort(timing), Line(Cause.LDS_QUEUE)) for _ in range(pairs)]
        self.simds = [Simd(*ports[number % pairs]) for number in range(simds)]
        self.waves: list[Wave] = []
        self._ready: list[tuple[int, bool, int, int]] = []
        self._handlers: dict[Kind, Callable[[Wave, Step, int], None]] = {
            Kind.MATRIX: self._matrix,
            Kind.VECTOR: self._vector,
            Kind.EXCLUSIVE: self._exclusive,
            Kind.SCALAR: self._scalar,
            Kind.PAUSE: self._issue,
            Kind.PRIORITY: self._set_priority,
            Kind.SCALAR_LOAD: self._scalar_load,
            Kind.LDS: self._lds,
            Kind.GLOBAL: self._global,
            Kind.WAIT: self._wait,
            Kind.SIGNAL: self._signal,
            Kind.BARRIER_WAIT: self._barrier_wait,
        }
        for number in range(workgroups):
            self._add_workgroup(number, traces, lds_bytes)

    def _add_workgroup(self, number: int, traces: list[WaveTrace], lds_bytes: int) -> None:
        meeting = [trace for trace in traces if _has_barrier(trace)]
        workgroup = Workgroup(number * lds_bytes, len(meeting))
        for index, trace in enumerate(traces, number * len(traces)):
            if not trace.iterations:
                continue
            if not _has_barrier(trace):
                before = [step for step in trace.before if step.kind is Kind.PRIORITY]
                trace = trace._replace(before=before)
            wave = Wave(len(self.waves), trace, self.simds[index % len(self.simds)], workgroup)
            self.waves.append(wave)
            self._wake(wave, 0)

    def run_until(self, is_done: Callable[[], bool], batch_steps: int = 256) -> None:
        """Stops early if every wave waits at a barrier that will never open."""
        ready, waves, handlers = self._ready, self.waves, self._handlers
        while ready and not is_done():
            for _ in range(batch_steps):
                now, _, _, number = heappop(ready)
                wave = waves[number]
                handlers[wave.step.kind](wave, wave.step, now)
                if not ready:
                    return

    @property
    def is_stuck(self) -> bool:
        return not self._ready

    def _wake(self, wave: Wave, when: int) -> None:
        """In one cycle, matrix and vector instructions go first: by priority, and then the oldest
        wave's. Memory instructions follow, in the order in which they began to wait."""
        is_memory = wave.step.kind is Kind.LDS or wave.step.kind is Kind.GLOBAL
        wave.rank = wave.ready if is_memory else -wave.priority
        heappush(self._ready, (when, is_memory, wave.rank, wave.number))

    def _stand_in(self, line: Line, wave: Wave, now: int, until: float) -> None:
        if wave.leads and wave.leads is not line:
            self._leave_line(wave, now)
        first = line.first
        if first and (first.rank, first.number) < (wave.rank, wave.number):
            heappush(line.others, (wave.rank, wave.number))
            wave.cause = line.cause
            return
        if first:
            first.leads = None
        line.first, wave.leads = wave, line
        self._sleep(wave, until, line.cause, wave.step.position)

    def _leave_line(self, wave: Wave, now: int) -> None:
        line = wave.leads
        assert line
        line.first = wave.leads = None
        if line.others:
            line.first = following = self.waves[heappop(line.others)[1]]
            following.leads = line
            self._sleep(following, now, line.cause, following.step.position)

    def _stall(
        self, wave: Wave, now: int, until: float, cause: Cause, origin: int | None = None
    ) -> None:
        if wave.leads:
            self._leave_line(wave, now)
        self._sleep(wave, until, cause, wave.step.position if origin is None else origin)

    def _sleep(self, wave: Wave, until: float, cause: Cause, origin: int) -> None:
        slot = self.timing.issue_cycles
        when = ceil(until / slot) * slot
        wave.spans.append(Span(when, cause, wave.step.position, origin))
        self._wake(wave, when)

    def _issue(self, wave: Wave, step: Step, now: int) -> None:
        if wave.leads:
            self._leave_line(wave, now)
        wave.ready = now + step.hold_cycles
        wave.issued += 1
        if step.hold_cycles:
            wave.spans.append(Span(wave.ready, step.cause, step.position, step.position))
        wave.step = next(wave.steps)
        self._wake(wave, wave.ready)

    def _matrix(self, wave: Wave, step: Step, now: int) -> None:
        simd, fetch_cycles = wave.simd, step.fetch_cycles
        if now < simd.matrix_free - fetch_cycles:
            return self._stand_in(simd.matrix_line, wave, now, simd.matrix_free - fetch_cycles)
        if now < simd.vector_free:
            return self._stall(wave, now, simd.vector_free, Cause.VECTOR)
        if step.reads and now < (known := self._operands_ready(wave, step, now)):
            return self._stall(wave, now, known, Cause.DEPENDENCY)
        simd.matrix_start = now + fetch_cycles
        simd.matrix_free = simd.matrix_start + int(step.unit_cycles)
        simd.slots = step.slots
        if fetch_cycles:
            position = step.position
            wave.spans.append(Span(simd.matrix_start, Cause.SCALE_FETCH, position, position))
        simd.runs.append(MatrixRun(simd.matrix_start, simd.matrix_free, wave.number))
        if step.writes:
            done = simd.matrix_free + self.timing.vector_latency_cycles - self.timing.issue_cycles
            wave.pending_results.append((done, step.writes, True))
        return self._issue(wave, step, now)

    def _operands_ready(self, wave: Wave, step: Step, now: int) -> int:
        """One matrix instruction can go on accumulating straight after another."""
        wave.pending_results = [result for result in wave.pending_results if result[0] > now]
        for done, registers, is_matrix in reversed(wave.pending_results):
            accumulates = is_matrix and step.kind is Kind.MATRIX and registers == step.writes
            if registers & step.reads and not accumulates:
                return done
        return now

    def _vector(self, wave: Wave, step: Step, now: int) -> None:
        simd = wave.simd
        free = simd.next_slot(max(now, simd.vector_free), "v")
        if now < free:
            return self._stand_in(simd.vector_line, wave, now, free)
        if step.reads and now < (known := self._operands_ready(wave, step, now)):
            return self._stall(wave, now, known, Cause.DEPENDENCY)
        simd.vector_free = now + step.hold_cycles
        if step.writes:
            done = simd.vector_free + self.timing.vector_latency_cycles - self.timing.issue_cycles
            wave.pending_results.append((done, step.writes, False))
        return self._issue(wave, step, now)

    def _exclusive(self, wave: Wave, step: Step, now: int) -> None:
        simd = wave.simd
        after_matrix = simd.matrix_free + self.timing.packed_gap_cycles if simd.runs else 0
        if now < (free := max(after_matrix, simd.vector_free)):
            return self._stand_in(simd.packed_line, wave, now, free)
        simd.vector_free = now + step.hold_cycles
        return self._issue(wave, step, now)

    def _scalar(self, wave: Wave, step: Step, now: int) -> None:
        if now < wave.simd.scalar_free:
            return self._stall(wave, now, wave.simd.scalar_free, step.cause)
        wave.simd.scalar_free = now + self.timing.issue_cycles
        return self._issue(wave, step, now)

    def _set_priority(self, wave: Wave, step: Step, now: int) -> None:
        wave.priority = step.priority
        self._issue(wave, step, now)

    def _scalar_load(self, wave: Wave, step: Step, now: int) -> None:
        self._count(wave, step, now + self.timing.scalar_load_cycles)
        self._issue(wave, step, now)

    def _lds(self, wave: Wave, step: Step, now: int) -> None:
        simd, port = wave.simd, wave.simd.port
        if now < port.queue.has_room_at():
            return self._stand_in(simd.lds_line, wave, now, port.queue.has_room_at())
        free = simd.next_slot(max(now, simd.memory_free, port.issue_free), "mv")
        if now < free:
            return self._stall(wave, now, free, step.cause)
        simd.memory_free = now + step.hold_cycles
        self._count(wave, step, self.lds.access(step, port, wave.workgroup.lds_base_bytes, now))
        return self._issue(wave, step, now)

    def _global(self, wave: Wave, step: Step, now: int) -> None:
        simd = wave.simd
        if now < self.cache.queue.has_room_at():
            return self._stand_in(self.global_line, wave, now, self.cache.queue.has_room_at())
        free = simd.next_slot(max(now, simd.memory_free), "mv")
        if now < free:
            return self._stall(wave, now, free, step.cause)
        simd.memory_free = now + step.hold_cycles
        if step.bank_cycles:
            self.lds.take_copy(step, now)
        self._count(wave, step, self.cache.access(step, now))
        return self._issue(wave, step, now)

    def _count(self, wave: Wave, step: Step, done: float) -> None:
        """A counter falls in the order of issue."""
        completions = wave.completions[step.counter]
        completions.append((max(done, completions[-1][0]) if completions else done, step))

    def _wait(self, wave: Wave, step: Step, now: int) -> None:
        until: float = now
        awaited = None
        for counter, limit in step.limits:
            completions = wave.completions[counter]
            if len(completions) > limit and completions[-limit - 1][0] > until:
                until, awaited = completions[-limit - 1]
        if awaited is None:
            return self._issue(wave, step, now)
        cause = Cause.LDS_WAIT if awaited.kind is Kind.LDS else Cause.MEMORY_WAIT
        return self._stall(wave, now, until, cause, awaited.position)

    def _signal(self, wave: Wave, step: Step, now: int) -> None:
        workgroup = wave.workgroup
        wave.barriers += 1
        workgroup.arrivals[wave.barriers] += 1
        if workgroup.arrivals[wave.barriers] == workgroup.members:
            workgroup.releases[wave.barriers] = now + self.timing.barrier_cycles, wave.number
            waiting, workgroup.waiting = workgroup.waiting, []
            for other in waiting:
                self._wake(other, now)
        self._issue(wave, step, now)

    def _barrier_wait(self, wave: Wave, step: Step, now: int) -> None:
        release = wave.workgroup.releases.get(wave.barriers)
        if release is None:
            wave.workgroup.waiting.append(wave)
            wave.cause = step.cause
        elif now < release[0]:
            opens, last_wave = release
            wave.spans.append(Span(opens, step.cause, step.position, step.position, last_wave))
            self._wake(wave, opens)
        else:
            self._issue(wave, step, now)


def _has_barrier(trace: WaveTrace) -> bool:
    return any(step.kind is Kind.SIGNAL for steps in trace.iterations for step in steps)
