"""Chooses a candidate: rank first, then compile in order until one is accepted."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, Protocol, TypeVar

from rocke.dtypes import DType
from rocke.errors import CompileError, ContractError, RockeError
from rocke.jit.built import BuiltKernel
from rocke.library.matmul.candidate import Candidate, as_planned, methods_for
from rocke.library.matmul.config import Config
from rocke.library.matmul.cost_model import ranked
from rocke.library.matmul.methods import LANES, NATIVE, Method
from rocke.library.matmul.problem import Operands, Problem
from rocke.library.matmul.sizes import STREAM, SplitK, TargetDevice
from rocke.library.matmul.tables import entries_for, missing_table_note
from rocke.passes.mma.select_atoms import NoAtomError

_MAX_KEPT_RANKINGS = 128
_MAX_SPILLING_BUILDS = 6
_MAX_REFUSALS = 24
"""For each method, so that an error that no tile avoids is reported in seconds."""


class Build(Protocol):
    """What the search needs to know of a compiled configuration."""

    config: Config

    @property
    def spilled_bytes(self) -> int: ...


B = TypeVar("B", bound=Build, covariant=True)


class Builder(Protocol[B]):
    def ranked(self, method: Method) -> Sequence[Config]: ...

    def build(self, config: Config) -> B: ...


class Request(NamedTuple):
    problem: Problem
    operands: Operands
    machine: TargetDevice
    split_k: SplitK = None
    native: bool = False

    def methods(self) -> tuple[Method, ...]:
        found = methods_for(self.problem, self.machine.target)
        return found[:1] if self.native else found

    def allows(self, config: Config) -> bool:
        split = STREAM if config.stream_k else config.k_parts
        return self.split_k in (None, split) and (config.method == NATIVE or not self.native)

    def ranked(self, method: Method) -> Sequence[Config]:
        return _ranked_configs(as_planned(self.problem), method, self.machine, self.split_k)

    def build(self, config: Config, builts: Sequence[BuiltKernel] = ()) -> Candidate:
        return Candidate(self.problem, self.operands, config, self.machine.target, builts)


@lru_cache(_MAX_KEPT_RANKINGS)
def _ranked_configs(
    problem: Problem, method: Method, machine: TargetDevice, split_k: SplitK
) -> tuple[Config, ...]:
    return tuple(config for _, config in ranked(problem, method, machine, split_k))


class Selection(NamedTuple):
    candidate: Candidate
    reason: str
    losers: dict[str, str]
    """Why each method or kernel that was tried first lost."""


def named(request: Request, config: Config, built_as: Candidate | None = None) -> Selection:
    if not request.allows(config):
        raise ContractError(
            f"{config} goes against split_k={request.split_k!r}, native={request.native}",
            fix="a named kernel is never replaced: leave those out, or name another",
        )
    if built_as and built_as.target != request.machine.target:
        raise ContractError(
            f"the kernel was built for {built_as.target.target_id},"
            f" not for {request.machine.target.target_id}",
            fix="make a plan for this target, or pass the kernel's name",
        )
    try:
        candidate = request.build(config, built_as.builts if built_as else ())
        if built_as:
            _check_same_arithmetic(built_as, candidate)
    except (CompileError, ContractError) as error:
        raise type(error)(f"the kernel {config} is refused: {error.fact}", fix=error.fix) from None
    _warn_if_spilled(candidate)
    return Selection(candidate, "the caller named it", {})


def _check_same_arithmetic(planned: Candidate, needed: Candidate) -> None:
    """Check what a plan's contract cannot see."""
    old, new = planned.epilogue, needed.epilogue
    if (old.bias_repeats, old.c_repeats) != (new.bias_repeats, new.c_repeats):
        fact = "bias or c is broadcast along other axes than it was built for"
    elif old.dtype is DType.FP32 and new.dtype is DType.FP64:
        fact = "alpha, beta or a tensor scale is too far from 1 for its epilogue in fp32"
    elif planned.problem.accumulator is DType.I32 and needed.problem.accumulator is DType.I64:
        fact = f"K={needed.problem.k} can overflow its sums in i32"
    else:
        return
    raise ContractError(fact, fix="make a plan with these arguments")


def choose(request: Request, use_tables: bool = True) -> Selection:
    search = _Search(request, request)
    for entry, path in entries_for(request.problem, request.machine) if use_tables else ():
        if request.allows(entry.kernel) and (found := search.attempt(entry.kernel)):
            time = entry.microseconds
            basis = "ranked by the model" if time is None else f"measured at {time} us"
            return Selection(found, f"it is in the tuning table {path}, {basis}", search.losers)
    found = search.best()
    reason = "the model ranks it first of those that compile without spills"
    if found.spilled_bytes:
        reason = "it spills least"
    if use_tables:
        reason += missing_table_note()
    return Selection(found, reason, search.losers)


def best_build(request: Request, builder: Builder[B]) -> B:
    """The same search without tables, for other kernels around the same K loop."""
    return _Search(request, builder).best()


def _warn_if_spilled(candidate: Build) -> None:
    if spilled := candidate.spilled_bytes:
        warnings.warn(
            f"the matmul kernel {candidate.config} spills {spilled} bytes a lane to scratch"
            " memory, which is slow. plan_matmul(...).explain() lists the others",
            RuntimeWarning,
            stacklevel=2,
        )


class _Search(Generic[B]):
    def __init__(self, request: Request, builder: Builder[B]) -> None:
        self.request = request
        self.builder = builder
        self.losers: dict[str, str] = {}
        self.spilling: list[B] = []
        self.errors: list[RockeError] = []

    def best(self) -> B:
        request = self.request
        for method in request.methods():
            if found := self.best_of(method):
                self.losers.pop(str(found.config), None)
                if method.name == LANES:
                    warnings.warn(
                        f"{request.machine.target.gfx} has no matrix instruction that is exact for"
                        f" {request.problem}, so it runs without one, which is slow",
                        RuntimeWarning,
                        stacklevel=2,
                    )
                _warn_if_spilled(found)
                return found
        raise self.refusal()

    def attempt(self, config: Config) -> B | None:
        try:
            candidate = self.builder.build(config)
        except (CompileError, ContractError) as error:
            self.errors.append(error)
            lacks_atom = isinstance(error, NoAtomError)
            self.losers[f"{config.method}-*" if lacks_atom else str(config)] = error.fact
            return None
        if not candidate.spilled_bytes:
            return candidate
        self.spilling.append(candidate)
        self.losers[str(config)] = f"it spills {candidate.spilled_bytes} bytes a lane"
        return None

    def best_of(self, method: Method) -> B | None:
        self.spilling = []
        max_errors = len(self.errors) + _MAX_REFUSALS
        for config in self._in_order(method):
            if found := self.attempt(config):
                return found
            is_exhausted = (
                len(self.spilling) >= _MAX_SPILLING_BUILDS or len(self.errors) >= max_errors
            )
            if is_exhausted or f"{method}-*" in self.losers:
                break
        return min(self.spilling, key=lambda candidate: candidate.spilled_bytes, default=None)

    def _in_order(self, method: Method) -> Iterator[Config]:
        """Yield the ranked configurations, but put off those that earlier spills make doubtful.

        One spill puts off all that are at least as large; a second, that tile at every K step.
        """
        later = []
        for config in self.builder.ranked(method):
            larger = [
                spiller.config
                for spiller in self.spilling
                if _outputs_per_wave(config) >= _outputs_per_wave(spiller.config)
            ]
            if len(larger) > 1 or any(config.bk >= other.bk for other in larger):
                later.append(config)
            else:
                yield config
        yield from later

    def refusal(self) -> CompileError:
        request = self.request
        last = self.errors[-1]
        if request.native:
            return CompileError(
                f"native=True, but {last.fact}",
                fix="leave native out: the elements are then widened, or the scales multiplied in,"
                " at no loss of accuracy",
            )
        return CompileError(
            f"no kernel serves {request.problem} on {request.machine.target.gfx}: {last.fact}",
            fix=last.fix,
        )


def _outputs_per_wave(config: Config) -> int:
    return config.bm * config.bn // config.waves
