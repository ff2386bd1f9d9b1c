"""Shows a kernel's prints, failed asserts and races, for which it runs other builds of it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from rocke.ir.debug_ops import Print, debug_ops
from rocke.properties import cached_property
from rocke.runtime.arguments import Argument
from rocke.runtime.launch import Counts
from rocke.runtime.snapshot import Snapshot, loop_reads_written_memory

if TYPE_CHECKING:
    from rocke.jit.built import BuiltKernel
    from rocke.runtime.gpu.driver import Gpu
    from rocke.sim import Report


class Debugger:
    def __init__(self, built: BuiltKernel) -> None:
        self._built = built
        self._function = built._module.function
        self.ops = debug_ops(self._function)

    def simulate(
        self,
        counts: Counts,
        arguments: Mapping[str, Argument],
        emitter: str,
        optimize: bool = False,
        report: bool = False,
    ) -> Report:
        """Results and the report come from the code that ships, whatever else has to run."""
        built = self._built
        built._check_emitter(emitter)
        prefetches_output = (
            built._build.options.stages > 1
            and not built._module.after
            and loop_reads_written_memory(self._function, arguments, built._written)
        )
        if not (self.ops or prefetches_output):
            return built._simulate_code(counts, arguments, emitter, optimize, report)
        before = Snapshot(arguments, built._written)
        if self.ops:
            with self._logging(arguments) as with_logs:
                self._logged._simulate_code(counts, with_logs, emitter, optimize)
            before.restore()
        result = built._simulate_code(counts, arguments, emitter, optimize, report)
        if result.races and prefetches_output:
            # What is prefetched for an iteration that never comes is dropped, and cannot race.
            after = Snapshot(arguments, built._written)
            before.restore()
            races = self._unpipelined._simulate_code(counts, arguments, emitter, optimize).races
            after.restore()
            return replace(result, races=races)
        return result

    def run_logged(
        self, gpu: Gpu, counts: Counts, arguments: Mapping[str, Argument], emitter: str
    ) -> None:
        """Launch, wait and read the logs. A graph cannot wait, so it gets the code that traps."""
        loaded = self._built._load(gpu, emitter)
        if loaded.is_captured(arguments):
            self.warn_of_lost_prints("a captured graph")
            loaded.run(counts, arguments)
            return
        with self._logging(arguments) as with_logs:
            self._logged._load(gpu, emitter).run(counts, with_logs)

    def warn_of_lost_prints(self, where: str) -> None:
        if prints := [op for op in self.ops if isinstance(op, Print)]:
            warnings.warn(
                f"{prints[0].at or self._function.name}: print does nothing in {where},"
                " where asserts only trap. Launch the kernel from Python to see its output",
                stacklevel=3,
            )

    def warn_of_races(self, report: Report) -> None:
        if not report.races:
            return
        lines = [
            f"workgroups of {self._function.name} race in global memory, so its results on"
            " a GPU depend on their order",
            *map(str, report.races),
            "let one workgroup own each element: store with mask= or through a window, or use an"
            " atomic or a second launch",
        ]
        at = report.races[0].first.at
        file, line = (at.file, at.line) if at else ("<kernel>", 1)
        warnings.warn_explicit("\n  ".join(lines), RuntimeWarning, file, line)

    @contextmanager
    def _logging(self, arguments: Mapping[str, Argument]) -> Iterator[Mapping[str, Argument]]:
        """Yield the arguments of `_logged`. What it has printed is shown after a fault too."""
        from rocke.runtime.kernel_log import KernelLog

        log = KernelLog(self._function)
        try:
            yield {**arguments, **log.arguments()}
        finally:
            log.report()

    @cached_property
    def _logged(self) -> BuiltKernel:
        from rocke.passes.log_debug import with_logs

        return self._built._with_one_stage(with_logs(self._function))

    @cached_property
    def _unpipelined(self) -> BuiltKernel:
        return self._built._with_one_stage(self._function)
