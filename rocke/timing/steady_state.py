"""Runs a compute unit until it has settled, and says where the cycles of an iteration go."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rocke.errors import InputError
from rocke.timing.causes import Cause
from rocke.timing.compute_unit import ComputeUnit, Simd, Span, Wave
from rocke.timing.steps import TRACED_ITERATIONS, Kind

_WARM_ITERATIONS = 2
_WARM_ROUND_TRIPS = 3
_MEASURED_ITERATIONS = 4
_MEASURED_ROUND_TRIPS = 12
_DRIFT_FACTOR = 6  # Workgroups drift against each other, so several take longer to average.
_ENOUGH_STEPS = 60_000  # Past this many, a run settles for what it has.
_BLAMELESS = (Cause.MATRIX, Cause.MATRIX_BUSY, Cause.SCALE_FETCH, Cause.BARRIER)


class Blame(NamedTuple):
    cause: Cause
    position: int | None
    origin: int | None


class SteadyState(NamedTuple):
    cycles: float
    """In which every resident wave runs one iteration."""
    matrix_cycles: float
    """Of those, for how many a SIMD's matrix unit is busy."""
    stalls: dict[Blame, float]
    """They add up to the rest."""
    shown: tuple[int, int]
    """The start and the stop of one iteration of one wave."""


def steady_state(unit: ComputeUnit) -> SteadyState:
    lead = max(unit.waves, key=_matrix_cycles)
    starts, latency = lead.iteration_starts, unit.timing.memory_latency_cycles
    factor = _DRIFT_FACTOR if unit.waves[0].workgroup is not unit.waves[-1].workgroup else 1

    def has_run(first: int, iterations: int, round_trips: int, steps: int) -> bool:
        done = len(starts) - 1 - first
        if done < 1:
            return False
        is_long = done >= iterations and starts[-1] - starts[first] >= round_trips * latency
        return is_long or sum(wave.issued for wave in unit.waves) > steps

    unit.run_until(lambda: has_run(0, _WARM_ITERATIONS, _WARM_ROUND_TRIPS, _ENOUGH_STEPS // 3))
    first = len(starts) - 1
    measured = factor * _MEASURED_ITERATIONS
    unit.run_until(lambda: has_run(first, measured, _MEASURED_ROUND_TRIPS, _ENOUGH_STEPS))
    last = len(starts) - 1
    if last - first > TRACED_ITERATIONS:
        last -= (last - first) % TRACED_ITERATIONS
    busy = [simd.runs for simd in unit.simds if simd.runs]

    def is_past_the_end() -> bool:
        """A stall is blamed on the wave that ends it, so that must be known."""
        has_ended = bool(busy) and all(runs[-1].start >= starts[last] for runs in busy)
        return has_ended or len(starts) > last + 1

    unit.run_until(is_past_the_end)
    if unit.is_stuck:
        raise InputError(
            "the waves of this loop wait at a barrier that never opens",
            fix="check that each s_barrier_wait follows its s_barrier_signal",
        )
    start, stop = starts[first], starts[last]
    stalls: dict[Blame, float] = defaultdict(float)
    matrix_cycles = sum(map(_matrix_cycles, unit.waves)) / len(unit.simds)
    if matrix_cycles:
        for simd in unit.simds:
            for blame, cycles in _idle_cycles(unit, simd, start, stop):
                stalls[blame] += cycles / len(unit.simds)
        iterations = (stop - start - sum(stalls.values())) / matrix_cycles
    else:
        for blame, cycles in _blamed(unit, lead, start, stop):
            stalls[blame] += cycles
        iterations = float(np.mean([_progress(wave, start, stop) for wave in unit.waves]))
    stalls = {blame: cycles / iterations for blame, cycles in stalls.items()}
    return SteadyState((stop - start) / iterations, matrix_cycles, stalls, (starts[last - 1], stop))


def _matrix_cycles(wave: Wave) -> float:
    iterations = wave.trace.iterations
    steps = (step for steps in iterations for step in steps if step.kind is Kind.MATRIX)
    return sum(step.unit_cycles for step in steps) / len(iterations)


def _progress(wave: Wave, start: int, stop: int) -> float:
    starts = wave.iteration_starts or [0]
    before, after = np.interp([start, stop], starts, range(len(starts)))
    return float(after - before)


def _idle_cycles(
    unit: ComputeUnit, simd: Simd, start: int, stop: int
) -> Iterator[tuple[Blame, int]]:
    """A gap between two matrix instructions is blamed on the wave that issues the second."""
    if not simd.runs:
        yield Blame(Cause.NO_WAVE, None, None), stop - start
        return
    for run in simd.runs:
        if run.start > start and start < stop:
            yield from _blamed(unit, unit.waves[run.wave], start, min(run.start, stop))
        start = max(start, run.stop)
    yield from _blamed(unit, unit.waves[simd.runs[-1].wave], start, stop)


def _blamed(unit: ComputeUnit, wave: Wave, start: int, stop: int) -> Iterator[tuple[Blame, int]]:
    """Time at a barrier goes to whatever kept the last wave, unless that was useful work."""
    for span, begin, end in spans_between(wave, start, stop):
        blame = Blame(span.cause, span.position, span.origin)
        if span.last_wave in (None, wave.number):
            yield blame, end - begin
            continue
        for late, late_begin, late_end in spans_between(unit.waves[span.last_wave], begin, end):
            cause = Blame(late.cause, late.position, late.origin)
            yield blame if late.cause in _BLAMELESS else cause, late_end - late_begin


def spans_between(wave: Wave, start: int, stop: int) -> Iterator[tuple[Span, int, int]]:
    """Each span with its start and stop, cut to fit. Together they cover all of that time."""
    index = bisect_right(wave.spans, start, key=lambda span: span.stop)
    while start < stop:
        if index < len(wave.spans):
            span = wave.spans[index]
        else:
            span = Span(stop, wave.cause, wave.step.position, wave.step.position)
        yield span, start, min(span.stop, stop)
        start, index = span.stop, index + 1
