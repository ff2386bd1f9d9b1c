"""Picks a tuned kernel's constants and options for a call, and remembers them."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

from rocke.errors import CompileError, ContractError, InputError, PerformanceWarning
from rocke.jit.definitions import Definition
from rocke.jit.tuning import choices, grids
from rocke.jit.tuning.candidates import Space
from rocke.jit.tuning.coverage import covering_grid
from rocke.jit.tuning.shape_classes import quick_class, shape_class
from rocke.jit.tuning.sweep import progress_bar
from rocke.jit.tuning.traces import Reasons, TracedCandidate, Traces, all_out_error, digest_of
from rocke.jit.tuning.trials import NoRoomError, Trials
from rocke.jit.variants import CompileRequest, Variants, trace_key
from rocke.runtime.gpu.devices import compute_units
from rocke.runtime.gpu.launch import check_target, is_captured
from rocke.runtime.launch import Counts, Grid, check_contents, constants_read_by
from rocke.runtime.launch_cache import LaunchCache
from rocke.runtime.placement import gpu_for
from rocke.toolchain.selection import chosen_in_environment

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class Choice(NamedTuple):
    settings: Mapping[str, Any]
    can_repeat: bool
    """Whether it holds for every launch with the same signatures and the same `grid_key`."""
    serves_class: bool
    """Whether it also holds for other sizes of the class."""


class _Call:
    """A launch, or with no grid a compile."""

    def __init__(
        self,
        variants: Variants,
        grid: Grid | None,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        run_options: Mapping[str, Any],
        example: Mapping[str, Any],
    ) -> None:
        self._variants = variants
        self._args = args
        self._keywords = keywords
        self._device = run_options.get("device")
        self.grid = grid
        self.emitter = run_options.get("emitter", "llvm")
        named = variants.pop_options(dict(keywords), ("toolchain",)).get("toolchain")
        self.toolchain_name = named or chosen_in_environment()
        self.example = self.request_for(example)
        self.arguments = self.example.arguments
        self.target = self.example.target
        self.gpu = gpu_for(self.arguments, self._device)
        if grid is not None:
            check_contents(self.arguments)
            if self.gpu:
                check_target(self.target, self.gpu)

    def request_for(self, settings: Mapping[str, Any]) -> CompileRequest:
        return self._variants.request(self._args, {**self._keywords, **settings}, self._device)


class Tuner:
    quick_class = staticmethod(quick_class)

    def __init__(self, definition: Definition, variants: Variants, space: Space) -> None:
        self.space = space
        self._definition = definition
        self._variants = variants
        self._traces = LaunchCache[Traces]()
        self._repeats = LaunchCache[tuple[Choice, Traces]]()
        self._doubts = LaunchCache[tuple[grids.Doubt | None]]()
        self._verdicts = LaunchCache[Reasons]()
        self._chosen: dict[choices.Key, str] = {}
        self._warned: set[str] = set()
        self._has_doubted = False
        self._lock = RLock()  # Threads that met a new class together would time each other.

    def grid_key(self, grid: Any) -> object:
        """What of a grid a repeated launch must have in common with the first."""
        if callable(grid):
            return getattr(grid, "__code__", None) or type(grid)
        if not self._has_doubted:
            return None
        return grid if type(grid) is int else repr(grid)

    def choose(
        self,
        grid: Grid | None,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        run_options: Mapping[str, Any],
        launch: object = None,
    ) -> Choice:
        """Settings whose build exists. A name that the call gives itself is left to it.

        `launch` is one object for all launches that repeat each other.
        """
        repeated = self._repeats.entry(launch)
        if repeated.value and repeated.value[1].is_current():
            return repeated.value[0]
        choice, traces = self._choose(grid, args, keywords, run_options)
        if launch is not None and choice.can_repeat:
            repeated.value = choice, traces
        return choice

    def _choose(
        self,
        grid: Grid | None,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        run_options: Mapping[str, Any],
    ) -> tuple[Choice, Traces]:
        given = {*self._definition.names[: len(args)], *keywords}
        example = {name: items[0] for name, items in self.space.values.items() if name not in given}
        call = _Call(self._variants, grid, args, keywords, run_options, example)
        known = self._traces.entry(tuple(example), *trace_key(call.example))
        traces = known.value
        if traces is None or not traces.is_current():
            traces = Traces(self._variants, self.space.candidates(given), call.request_for)
            known.value = traces
        shapes = shape_class(call.arguments, traces.tiled_axes, traces.steering)
        reasons = dict(traces.refused)
        can_repeat = serves_class = True
        if doubt := self._doubt(call, traces):
            reasons |= self._short_of_work(call, traces, doubt, shapes)
            serves_class = callable(grid) and not doubt.moves_writes
            # A signature has neither an integer's value nor what a grid function returns.
            is_open = callable(grid) or bool(_integers(call, traces))
            can_repeat = not (doubt.moves_writes and is_open)
        while candidates := [each for each in traces.candidates if each.label not in reasons]:
            best, is_final = self._best(call, candidates, shapes, reasons)
            if best and self._builds(call, best, reasons):
                return Choice(best.settings, can_repeat and is_final, serves_class), traces
        raise all_out_error(self._definition.name, reasons)

    def _builds(self, call: _Call, candidate: TracedCandidate, reasons: Reasons) -> bool:
        """Other sizes of a class may need another build of the winner, which may be refused."""
        try:
            self._variants.cached_build(call.request_for(candidate.settings), candidate.traced)
        except CompileError as error:
            reasons[candidate.label] = error
            return False
        return True

    def _doubt(self, call: _Call, traces: Traces) -> grids.Doubt | None:
        if call.grid is None or not traces.candidates:
            return None
        asked = constants_read_by(call.grid, traces.candidates[0].constants)
        known = self._doubts.entry(traces, asked)
        known.value = known.value or (grids.doubt_about(traces.candidates, asked),)
        self._has_doubted |= known.value[0] is not None
        return known.value[0]

    def _short_of_work(
        self, call: _Call, traces: Traces, doubt: grids.Doubt, shapes: str
    ) -> Reasons:
        reasons: Reasons = {}
        counts = self._counts(call, traces.candidates, reasons)
        key: object = shapes, self.grid_key(call.grid)
        if doubt.moves_writes or not callable(call.grid):
            sizes = [each.shape for each in call.arguments.values()]
            key = *sizes, *_integers(call, traces), *counts.values()
        known = self._verdicts.entry(traces, doubt, key)
        if known.value is None:
            known.value = grids.short_of_work(counts, call.arguments, doubt)
        if 0 < len(known.value) < len(counts):
            self._warn(
                f"the grid is too small for some candidates, such as {next(iter(known.value))},"
                f" so they are left out: {doubt.advice}"
            )
        return reasons | known.value

    def _counts(
        self, call: _Call, candidates: Sequence[TracedCandidate], reasons: Reasons
    ) -> dict[TracedCandidate, Counts]:
        """Each one's grid. Without one from the caller, it is the least that covers the tensors."""
        counts = {}
        inferred: dict[str, Counts] = {}
        for each in candidates:
            if call.grid is not None:
                try:
                    counts[each] = grids.counts_of(each, call.grid, call.target)
                except ContractError as error:
                    reasons[each.label] = error
                continue
            if each.code_digest not in inferred:
                function = each.traced.module.function
                inferred[each.code_digest] = covering_grid(function, call.arguments, _units(call))
            counts[each] = inferred[each.code_digest]
        return counts

    def _best(
        self, call: _Call, candidates: Sequence[TracedCandidate], shapes: str, reasons: Reasons
    ) -> tuple[TracedCandidate | None, bool]:
        """The winner, and whether it is for good. With none, all have been added to `reasons`."""
        if len(candidates) == 1:
            return candidates[0], True
        gpu = call.gpu
        by_label = {each.label: each for each in candidates}
        options = {n: v for n, v in call.example.options.items() if n not in candidates[0].settings}
        key = choices.Key(
            kernel=self._definition.name,
            digest=digest_of(candidates, (sorted(options.items()), call.emitter)),
            target=call.target.target_id,
            card=f"{gpu.name}, {gpu.compute_units} compute units" if gpu else "",
            shapes=shapes,
            measured=gpu is not None,
        )
        if label := self._chosen.get(key):
            return by_label[label], True
        with self._lock:
            if label := self._recalled(key, by_label):
                return by_label[label], True
            counts = self._counts(call, candidates, reasons) if call.grid is not None else {}
            if call.grid is not None and all(0 in each for each in counts.values()):
                return next(iter(counts), None), False  # Nothing runs, so nothing can be learnt.
            if gpu and call.grid is not None:
                if not is_captured(gpu, call.arguments):
                    label = self._measured(call, key, counts, reasons)
                    return by_label.get(label), True
                self._warn(
                    "nothing can be timed while a graph is captured, so the graph gets the"
                    " model's choice. Launch it once on such sizes before the capture"
                )
            key = key._replace(measured=False)
            label = self._recalled(key, by_label)
            if not label:
                counts = counts or self._counts(call, candidates, reasons)
                label = self._remember(key, self._try_all(call, counts, reasons, measure=False))
            return by_label.get(label), gpu is None

    def _measured(
        self,
        call: _Call,
        key: choices.Key,
        counts: Mapping[TracedCandidate, Counts],
        reasons: Reasons,
    ) -> str:
        try:
            return self._remember(key, self._try_all(call, counts, reasons, measure=True))
        except NoRoomError as error:
            self._warn(
                f"the GPU has no room for trials ({error.fact}), so this process uses the model's"
                " choice. Launch it once on such sizes while more memory is free"
            )
        seconds = self._try_all(call, counts, reasons, measure=False)
        self._chosen[key] = label = self._remember(key._replace(measured=False), seconds)
        return label

    def _try_all(
        self, call: _Call, counts: Mapping[TracedCandidate, Counts], reasons: Reasons, measure: bool
    ) -> dict[str, float]:
        space = self.space
        requests = {each: call.request_for(each.settings) for each in counts}
        title = f"tuning {self._definition.name}{'' if measure else ' by the model'}"
        with progress_bar(space.progress, title, len(counts) * (2 if measure else 1)) as advance:
            trials = Trials(
                self._variants, requests, call.toolchain_name, space.executor, advance, reasons
            )
            if not measure:
                return trials.modelled(counts, _units(call))
            assert call.gpu and call.grid is not None
            return trials.measured(call.grid, call.gpu, call.emitter)

    def _path(self) -> Path | None:
        return self.space.table or choices.default_path()

    def _recalled(self, key: choices.Key, labels: Mapping[str, TracedCandidate]) -> str:
        """The label that this process or the file has for a key. It is empty if there is none."""
        if not self._chosen.get(key) and (path := self._path()):
            entry = choices.read(path).get(key)
            if entry and entry.choice in labels:
                self._chosen[key] = entry.choice
        return self._chosen.get(key, "")

    def _remember(self, key: choices.Key, seconds: Mapping[str, float]) -> str:
        if not seconds:
            return ""
        entry = choices.Entry.of(seconds)
        self._chosen[key] = entry.choice
        if path := self._path():
            try:
                choices.record(path, key, entry)
            except InputError as error:
                self._warn(f"other processes will tune again: {error.fact}")
        return entry.choice

    def _warn(self, message: str) -> None:
        """Once, and from the line that called the kernel."""
        if message not in self._warned:
            self._warned.add(message)
            level, frame = 1, sys._getframe()
            while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
                level, frame = level + 1, frame.f_back
            warnings.warn(f"{self._definition.name}: {message}", PerformanceWarning, level)


def _integers(call: _Call, traces: Traces) -> list[int]:
    """The call's integers that bear on where workgroups go."""
    numbers = (each.number for name, each in call.arguments.items() if name in traces.placing)
    return [number for number in numbers if isinstance(number, int)]


def _units(call: _Call) -> int:
    return call.gpu.compute_units if call.gpu else compute_units(call.target)
