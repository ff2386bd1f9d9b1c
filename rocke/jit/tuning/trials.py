"""Builds the candidates for one call, and times them on a GPU or by the model."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.errors import CompileError, ContractError, DeviceError, RockeError
from rocke.ir.module import Module
from rocke.jit.build import build
from rocke.jit.built import BuiltKernel
from rocke.jit.tuning import model
from rocke.jit.tuning.cold_timer import cold_timer
from rocke.jit.tuning.sweep import run_jobs
from rocke.jit.tuning.traces import Reasons, TracedCandidate
from rocke.jit.variants import CompileRequest, Variants
from rocke.runtime.arguments import Argument
from rocke.runtime.compiled import Build
from rocke.runtime.contract import Contract
from rocke.runtime.gpu.devices import current_stream
from rocke.runtime.gpu.driver import Gpu
from rocke.runtime.gpu.launch import streams_of
from rocke.runtime.gpu.trial_copies import trial_copies
from rocke.runtime.launch import Counts, Grid
from rocke.toolchain import select


class NoRoomError(DeviceError):
    """The GPU cannot hold what trials need."""


class _Outcome(NamedTuple):
    build: Build
    profile: model.LoopProfile | None


def _job(
    module: Module, target: ArchTarget, toolchain_name: str | None, known: Build | None, queued: int
) -> _Outcome | RockeError:
    """Build, and profile if there are `queued` workgroups. This may run on another machine.

    It gets tile IR and no Python function, so it does not matter where the kernel was defined.
    """
    try:
        toolchain = select(toolchain_name, target)
        result = known or build(module, target, toolchain)
    except CompileError as error:
        return CompileError(error.fact, fix=error.fix, at=error.at)
    profile = None
    if queued:
        built = BuiltKernel(module, {}, Contract({}, {}, (), ()), target, toolchain, result)
        profile = model.loop_profile(built, queued)
    return _Outcome(_portable(result), profile)


def _portable(result: Build) -> Build:
    return result._replace(lowered=None, instructions=())


class Trials:
    """Candidates that fail are added to `reasons`. Times are in seconds, by label."""

    def __init__(
        self,
        variants: Variants,
        requests: Mapping[TracedCandidate, CompileRequest],
        toolchain_name: str | None,
        executor: Executor | None,
        advance: Callable[[], None],
        reasons: Reasons,
    ) -> None:
        self._variants = variants
        self._requests = requests
        self._toolchain_name = toolchain_name
        self._executor = executor
        self._advance = advance
        self._reasons = reasons

    def modelled(
        self, counts: Mapping[TracedCandidate, Counts], compute_units: int
    ) -> dict[str, float]:
        queued = {each: model.queued_workgroups(counts[each], compute_units) for each in counts}
        return {
            each.label: model.launch_seconds(
                built, counts[each], self._requests[each].arguments, compute_units, profile
            )
            for each, built, profile in self._builds(queued)
        }

    def measured(self, grid: Grid, gpu: Gpu, emitter: str) -> dict[str, float]:
        builts = {each: built for each, built, _ in self._builds({})}
        if not builts:
            return {}
        arguments = next(iter(self._requests.values())).arguments
        written = {name for built in builts.values() for name in built._written}
        seconds, warned = {}, {}
        with _time_trial(gpu, arguments, written) as time:
            for each, built in builts.items():
                # The driver warns of spills as it loads, which matters only for the winner.
                with warnings.catch_warnings(record=True) as warned[each.label]:
                    warnings.simplefilter("always")
                    is_loaded = self._load(each, built, grid, gpu, emitter)
                try:
                    if is_loaded:
                        seconds[each.label] = time(built, built._count(grid), emitter)
                except DeviceError as error:
                    fact = f"while trying {each.label}: {error.fact}"
                    raise DeviceError(fact, fix=error.fix) from None
                self._advance()
        for warning in warned[min(seconds, key=seconds.__getitem__)] if seconds else ():
            warnings.warn(warning.message, stacklevel=2)
        return seconds

    def _load(
        self, candidate: TracedCandidate, built: BuiltKernel, grid: Grid, gpu: Gpu, emitter: str
    ) -> bool:
        try:
            built._count(grid)
            built._load(gpu, emitter)
        except (CompileError, ContractError, DeviceError) as error:
            self._reasons[candidate.label] = error
            return False
        return True

    def _builds(
        self, queued: Mapping[TracedCandidate, int]
    ) -> Iterator[tuple[TracedCandidate, BuiltKernel, model.LoopProfile | None]]:
        variants, jobs = self._variants, []
        for each, request in self._requests.items():
            module = variants.module_to_build(request, each.traced)
            kept = variants.kept_build(request, each.traced)
            known = kept and _portable(kept._build)
            jobs.append((module, request.target, self._toolchain_name, known, queued.get(each, 0)))
        outcomes = run_jobs(_job, jobs, self._executor, self._advance)
        for (each, request), outcome in zip(self._requests.items(), outcomes, strict=True):
            if isinstance(outcome, RockeError):
                self._reasons[each.label] = outcome
            else:
                built = variants.cached_build(request, each.traced, outcome.build)
                yield each, built, outcome.profile


@contextmanager
def _time_trial(
    gpu: Gpu, arguments: Mapping[str, Argument], written: set[str]
) -> Iterator[Callable[[BuiltKernel, Counts, str], float]]:
    """Yield a function that times a build. Each run finds the contents that the caller gave."""
    stream = current_stream(gpu)
    with gpu.current(), ExitStack() as stack:
        for other in streams_of(arguments):
            gpu.order(other, stream)
        try:
            timer = stack.enter_context(cold_timer(gpu))
            copies, restore = stack.enter_context(trial_copies(gpu, arguments, written, stream))
        except DeviceError as error:
            raise NoRoomError(error.fact) from None

        def time(built: BuiltKernel, counts: Counts, emitter: str) -> float:
            if 0 in counts:
                return float("inf")
            loaded = built._load(gpu, emitter)
            restore()
            return timer(partial(loaded.launch, counts, loaded.values(copies), stream), restore)

        yield time
