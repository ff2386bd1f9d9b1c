"""A compiled kernel."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocke.catalog import ArchTarget, MmaOp
from rocke.catalog.target import is_nvidia
from rocke.errors import CompileError, InputError, PerformanceWarning, did_you_mean
from rocke.files import StrPath, checked_path, is_stream, write_atomically
from rocke.ir.assumptions import written_tensors
from rocke.ir.debug_ops import Print, debug_ops
from rocke.ir.module import Module
from rocke.ir.nodes import Function, Op
from rocke.ir.printer import print_module
from rocke.jit import manifest
from rocke.jit.build import build, lower
from rocke.jit.emitters import EMITTERS, emitter
from rocke.jit.recording import recorder
from rocke.machine_code.findings import with_insertions
from rocke.machine_code.reuse import with_hints
from rocke.passes.remarks import Remark
from rocke.properties import cached_property
from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory
from rocke.runtime.compiled import Build
from rocke.runtime.contract import Contract
from rocke.runtime.families import Family
from rocke.runtime.gpu.devices import open_gpu
from rocke.runtime.launch import (
    Counts,
    Grid,
    Repeat,
    check_contents,
    grid_counter,
    slot_value,
    slots_of,
)
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.placement import gpu_for
from rocke.runtime.signatures import layout_signature, signatures
from rocke.toolchain import Toolchain
from rocke.toolchain.selection import for_launch
from rocke.validation import truth

if TYPE_CHECKING:
    from rocke.codegen.compile import Lowered
    from rocke.runtime.gpu.driver import Gpu
    from rocke.runtime.gpu.launch import LoadedKernel
    from rocke.runtime.gpu.repeats import Repeater
    from rocke.runtime.simulation import Simulation
    from rocke.sim import Report
    from rocke.timing.assembly import Listing
    from rocke.timing.profile import Profile


class BuiltKernel:
    """A kernel for one target, one set of argument types and one contract."""

    def __init__(
        self,
        module: Module,
        constants: Mapping[str, Any],
        contract: Contract,
        target: ArchTarget,
        toolchain: Toolchain,
        build: Build,
        given_options: Collection[str] = (),
    ) -> None:
        self._given_options = given_options
        self._module = module
        self._constants = constants
        self._contract = contract
        self._target = target
        self._toolchain = toolchain
        self._build = build
        self._count = grid_counter(module.function, constants, target, build.resources.max_threads)
        self._slots = slots_of(module.function)
        self._written = written_tensors(module.function)
        self._simulations: dict[tuple[str, bool], Simulation] = {}
        self._loaded: dict[tuple[Gpu, str], LoadedKernel] = {}
        self._repeats = LaunchCache[Repeat]()
        self._families: LaunchCache[Family[Repeater]] = LaunchCache()
        self._has_warned = False
        self._is_debug = bool(module.options.get("debug"))

    def __repr__(self) -> str:
        return f"<built {self._module.function.name} for {self._target.target_id}>"

    @property
    def target(self) -> ArchTarget:
        return self._target

    @property
    def contract(self) -> Contract:
        return self._contract

    @property
    def hsaco(self) -> bytes:
        """The code object."""
        self._require_amd("code object")
        return self._build.binary

    @property
    def atoms(self) -> tuple[MmaOp, ...]:
        """The matrix instructions that the kernel uses."""
        return tuple(map(self._target.mma.require, self._build.atom_ids))

    @property
    def resources(self) -> dict[str, int]:
        """Registers and scratch per lane, LDS per workgroup, spills, and modelled occupancy.

        For NVIDIA only the LDS is known.
        """
        return manifest.resources(self._build, self._target)

    @property
    def remarks(self) -> tuple[Remark, ...]:
        """Each slow path that the build took: its place `at`, its `cause`, and `advice`."""
        return self._build.remarks

    @property
    def manifest(self) -> dict[str, Any]:
        """JSON-ready data with all that a C host needs to launch the code object."""
        return manifest.manifest(
            self._module.function,
            self._constants,
            self._build,
            self._target,
            self._toolchain,
            self._is_debug,
        )

    @cached_property
    def _lowered(self) -> Lowered:
        return self._build.lowered or lower(
            self._module, self._target, self._toolchain.llvm_version, self._build.options
        )

    @cached_property
    def llvm_ir(self) -> str:
        return emitter("llvm").emit(self._lowered.kernel, self._toolchain.llvm_version)

    @cached_property
    def hip(self) -> str:
        self._require_amd("HIP output")
        return emitter("hip").emit(self._lowered.kernel, self._toolchain.llvm_version)

    @cached_property
    def isa(self) -> str:
        """The assembly text; for NVIDIA, PTX."""
        if is_nvidia(self._target):
            return self._build.binary.decode(errors="replace")
        assembly = self._toolchain.assembly(self._text(self._toolchain.source), self._target)
        assembly = with_insertions(with_hints(assembly, self._target), self._build.insertions)
        if not self._module.options.get("line_tables"):
            return assembly
        from rocke.jit.source_lines import annotated

        return annotated(assembly, self._with_source_lines(assembly))

    def _with_source_lines(self, assembly: str) -> Listing:
        from rocke.jit.source_lines import listing_of

        return listing_of(assembly, self._module, self._lowered.kernel, self._toolchain)

    def profile(self, *, workgroups: int | None = None) -> Profile:
        """The timing model's account of the main loop: cycles, utilisation and stalls.

        As many workgroups share a compute unit as fit, unless `workgroups` gives fewer.
        """
        from rocke.timing.model import profile_of, require_timing

        require_timing(self._target)
        return profile_of(self._with_source_lines(self.isa), self._target, workgroups=workgroups)

    @cached_property
    def ir(self) -> str:
        """A self-contained `.rk` file that builds the same code object."""
        return print_module(self._pinned_module())

    def _pinned_module(self) -> Module:
        """The module with the options that were chosen, and only the assumptions that were used."""
        chosen = self._build.options
        options = {**self._module.options, "waves": chosen.waves, "stages": chosen.stages}
        if chosen.waves_per_eu:
            options["waves_per_eu"] = chosen.waves_per_eu
        if not chosen.async_copies:
            options["async_copies"] = 0
        return self._module._replace(options=options, assumed=self._build.assumed)

    def _require_amd(self, what: str) -> None:
        if is_nvidia(self._target):
            raise CompileError(
                f"a kernel for {self._target.gfx} has no {what}: only AMD targets do",
                fix="its PTX is in .isa, and its LLVM IR in .llvm_ir",
            )

    def _check_emitter(self, emitter: str) -> None:
        if not isinstance(emitter, str) or emitter not in EMITTERS:
            raise InputError(
                f"unknown emitter {emitter!r}", fix=did_you_mean(str(emitter), EMITTERS)
            )
        if emitter == "hip":
            self._require_amd("HIP output")

    def _text(self, emitter: str) -> str:
        self._check_emitter(emitter)
        return self.hip if emitter == "hip" else self.llvm_ir

    def save(self, path: StrPath) -> None:
        """Write the code object or PTX to `path`, and the manifest beside it, ending in `.json`.

        A pipe or a device gets the code alone.
        """
        beside = self._manifest_path(checked_path(path))
        self._warn_unless_ready()
        self._warn_of_lost_prints("saved code")
        write_atomically(path, self._build.binary)
        if beside is not None:
            write_atomically(beside, json.dumps(self.manifest, indent=2) + "\n")

    def _manifest_path(self, path: StrPath) -> Path | None:
        """Where the manifest goes. Raises InputError for a `path` that `save` must not write to."""
        if is_stream(path):
            return None
        ending, other = (".ptx", ".hsaco") if is_nvidia(self._target) else (".hsaco", ".ptx")
        if Path(path).suffix in (".json", ".py", ".rk", other) or not Path(path).name:
            message = f"{path} is not a valid name for {self._target.gfx}'s code"
            raise InputError(message, fix=f"end it in {ending}")
        beside = Path(path).with_suffix(".json")
        manifest.check_replaceable(beside)
        return beside

    def _warn_unless_ready(self) -> None:
        if not self._toolchain.hardware_ready(self._target):
            warnings.warn(
                "this code object is for reading and simulation, not for hardware:"
                f" {self._target.gfx} needs LLVM {self._target.min_llvm_for_hardware} or later."
                " Install such a clang, and compile again",
                stacklevel=3,
            )

    def _warn_of_lost_prints(self, where: str) -> None:
        if self._is_debug and (prints := [op for op in self._debug_ops if isinstance(op, Print)]):
            warnings.warn(
                f"{prints[0].at or self._module.function.name}: print does nothing in {where},"
                " where asserts only trap. Launch the kernel from Python to see its output",
                stacklevel=3,
            )

    def _warn_if_slow(self, stacklevel: int = 3) -> None:
        """Warn once of spills, and of options that were given and could not be honoured."""
        if self._has_warned:
            return
        self._has_warned = True
        function, spilled = self._module.function, self._build.resources.scratch_bytes
        if spilled:
            warnings.warn(
                f"{function.at or function.name}: {function.name} spills {spilled} bytes a lane to"
                f" scratch memory on {self._target.gfx}, which is slow. Use smaller tiles, more"
                " waves or fewer stages",
                RuntimeWarning,
                stacklevel=stacklevel,
            )
        for name in self._given_options:
            if remark := next((each for each in self.remarks if each.option == name), None):
                message = f"{name}={self._module.options[name]} is not honoured: {remark}"
                warnings.warn(message, PerformanceWarning, stacklevel=stacklevel)

    def _warn_of_races(self, report: Report) -> None:
        if not report.races:
            return
        lines = [
            f"workgroups of {self._module.function.name} race in global memory, so its results on"
            " a GPU depend on their order",
            *map(str, report.races),
            "let one workgroup own each element: store with mask= or through a window, or use an"
            " atomic or a second launch",
        ]
        at = report.races[0].first.at
        file, line = (at.file, at.line) if at else ("<kernel>", 1)
        warnings.warn_explicit("\n  ".join(lines), RuntimeWarning, file, line)

    def _checked(self, args: Sequence[Any]) -> dict[str, Argument]:
        arguments = self._contract._bind(args)
        check_contents(arguments)
        return arguments

    def arguments(self, *args: Any) -> list[Any]:
        """The arrays and numbers of a call, in kernel-argument order. It checks the contract."""
        arguments = self._checked(args)
        values = (slot_value(slot, arguments[slot.parameter]) for slot in self._slots)
        return [value.array if isinstance(value, Memory) else value for value in values]

    def run(self, grid: Grid, *args: Any, device: str | None = None, emitter: str = "llvm") -> None:
        """Check the contract, then launch: host arrays on the simulator, GPU arrays on their GPU.

        With `device` "hip" or "cuda", host arrays are copied to the GPU and back.
        """
        exact = signatures(args)
        entry: CacheEntry[Repeat]
        try:
            entry = self._repeats.entry(device, emitter, *exact)
        except TypeError:  # an option without a hash, which is refused below
            entry = CacheEntry()
        if repeat := entry.value:
            repeat(grid, args)
            return
        families: CacheEntry[Family[Repeater]]
        try:
            families = self._families.entry(device, emitter, *map(layout_signature, exact))
        except TypeError:
            families = CacheEntry()
        entry.value = self._run_in_family(families, grid, args, device, emitter)

    def _run_in_family(
        self,
        families: CacheEntry[Family[Repeater]],
        grid: Grid,
        args: Sequence[Any],
        device: str | None,
        emitter: str,
    ) -> Repeat | None:
        """Launch on a new size. `families` is the entry for the layout signatures of `args`."""
        if families.value and (repeater := families.value.entry(args).value):
            repeat = repeater.repeat(args)
            repeat(grid, args)
            return repeat
        positions = self._contract._positions(args)
        repeater = self._launch(grid, args, args, positions, device, emitter)
        if repeater is None:
            return None
        if repeater.takes_any_i32:
            family = Family["Repeater"](self._contract._divisors(), positions)
            family.entry(args).value = repeater
            families.value = family
        return repeater.repeat(args)

    def _launch(
        self,
        grid: Grid,
        args: Sequence[Any],
        given: Sequence[Any],
        positions: Mapping[str, int],
        device: str | None = None,
        emitter: str = "llvm",
    ) -> Repeater | None:
        """Check and launch. Returns a quick way to launch on values like `given`, if there is one.

        `positions` says where in `given` each of `args` came from.
        """
        arguments = self._checked(args)
        gpu = gpu_for(arguments, device)
        if gpu is None:
            record = recorder.get()
            if record and not record(self, self._count(grid), arguments):
                return None
            report = self._simulate(grid, arguments, emitter, optimize=False, report=False)
            self._warn_of_races(report)
            return None
        counts = self._count(grid)
        if self._is_debug and self._debug_ops and 0 not in counts:
            self._run_logged(gpu, counts, arguments, emitter)
            return None
        loaded = self._load(gpu, emitter)
        if 0 not in counts:
            loaded.run(counts, arguments)
        from rocke.runtime.gpu.repeats import Repeater, can_repeat

        if not can_repeat(arguments, positions):
            return None
        return Repeater(loaded, arguments, given, positions, self._count)

    @contextmanager
    def _bare_launch(
        self, grid: Grid, args: Sequence[Any], device: str | None
    ) -> Iterator[Callable[[], None]]:
        """Yield a function that only launches. Host arrays go in once, and never back."""
        arguments = self._checked(args)
        gpu = gpu_for(arguments, device) or open_gpu("sim")
        with self._load(gpu, "llvm").prepared(self._count(grid), arguments) as launch:
            yield launch

    def _load(self, gpu: Gpu, emitter: str) -> LoadedKernel:
        self._check_emitter(emitter)
        if (gpu, emitter) not in self._loaded:
            from rocke.runtime.gpu.launch import LoadedKernel, check_target

            check_target(self._target, gpu)
            runnable = self._for_hardware(emitter)
            self._loaded[gpu, emitter] = LoadedKernel(gpu, runnable, self._slots, self._written)
        return self._loaded[gpu, emitter]

    def _for_hardware(self, emitter: str) -> Build:
        """This build; or another, if this is unfit for a GPU or the HIP output was asked for."""
        toolchain = for_launch(self._toolchain, self._target, emitter)
        if toolchain is self._toolchain:
            return self._build
        return build(self._pinned_module(), self._target, toolchain)

    def simulate(
        self, grid: Grid, *args: Any, emitter: str = "llvm", optimize: bool = False
    ) -> Report:
        """As `run` on the simulator, with a report of traffic, bank conflicts and unwritten output.

        `optimize` runs the IR as LLVM's optimiser leaves it.
        """
        optimize = truth(optimize, "optimize")
        return self._simulate(grid, self._checked(args), emitter, optimize, report=True)

    def _simulate(
        self,
        grid: Grid,
        arguments: Mapping[str, Argument],
        emitter: str,
        optimize: bool,
        report: bool,
    ) -> Report:
        from rocke.runtime.snapshot import Snapshot, loop_reads_written_memory

        counts, function = self._count(grid), self._module.function
        self._check_emitter(emitter)
        prefetches_output = (
            self._build.options.stages > 1
            and not self._module.after
            and loop_reads_written_memory(function, arguments, self._written)
        )
        if not (self._debug_ops or prefetches_output):
            return self._simulate_code(counts, arguments, emitter, optimize, report)
        before = Snapshot(arguments, self._written)
        if self._debug_ops:
            with self._logging(arguments) as with_logs:
                self._logged._simulate_code(counts, with_logs, emitter, optimize)
            before.restore()
        result = self._simulate_code(counts, arguments, emitter, optimize, report)
        if result.races and prefetches_output:
            # What is prefetched for an iteration that never comes is dropped, and cannot race.
            after = Snapshot(arguments, self._written)
            before.restore()
            races = self._unpipelined._simulate_code(counts, arguments, emitter, optimize).races
            after.restore()
            return replace(result, races=races)
        return result

    def _simulate_code(
        self,
        counts: Counts,
        arguments: Mapping[str, Argument],
        emitter: str,
        optimize: bool,
        report: bool = False,
    ) -> Report:
        from rocke.runtime.simulation import Simulation

        if (emitter, optimize) not in self._simulations:
            function, text = self._module.function, self._text(emitter)
            made = Simulation(function, self._target, self._toolchain, text, emitter, optimize)
            self._simulations[emitter, optimize] = made
        simulation = self._simulations[emitter, optimize]
        return simulation.run(counts, self._build, arguments, self._written, report)

    def _run_logged(
        self, gpu: Gpu, counts: Counts, arguments: Mapping[str, Argument], emitter: str
    ) -> None:
        """Launch, wait and read the logs. A graph cannot wait, so it gets the code that traps."""
        loaded = self._load(gpu, emitter)
        if loaded.is_captured(arguments):
            self._warn_of_lost_prints("a captured graph")
            loaded.run(counts, arguments)
            return
        with self._logging(arguments) as with_logs:
            self._logged._load(gpu, emitter).run(counts, with_logs)

    @contextmanager
    def _logging(self, arguments: Mapping[str, Argument]) -> Iterator[Mapping[str, Argument]]:
        """Yield the arguments of `_logged`. What it has printed is shown after a fault too."""
        from rocke.runtime.kernel_log import KernelLog

        log = KernelLog(self._module.function)
        try:
            yield {**arguments, **log.arguments()}
        finally:
            log.report()

    @cached_property
    def _debug_ops(self) -> Sequence[Op]:
        return debug_ops(self._module.function)

    @cached_property
    def _logged(self) -> BuiltKernel:
        from rocke.passes.log_debug import with_logs

        return self._with_one_stage(with_logs(self._module.function))

    @cached_property
    def _unpipelined(self) -> BuiltKernel:
        return self._with_one_stage(self._module.function)

    def _with_one_stage(self, function: Function) -> BuiltKernel:
        options = {"waves": self._build.options.waves, "stages": 1}
        module = self._pinned_module()._replace(function=function, options=options)
        target, toolchain = self._target, self._toolchain
        made = build(module, target, toolchain)
        return BuiltKernel(module, self._constants, self._contract, target, toolchain, made)
