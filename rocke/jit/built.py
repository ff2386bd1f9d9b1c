"""A compiled kernel."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocke.catalog import ArchTarget, MmaOp
from rocke.catalog.target import is_nvidia
from rocke.errors import InputError, PerformanceWarning
from rocke.files import StrPath, checked_path, is_stream, write_together
from rocke.formats.torch_state import is_under_dynamo
from rocke.ir.assumptions import written_tensors
from rocke.ir.module import Module
from rocke.ir.nodes import Function
from rocke.ir.printer import print_module
from rocke.jit import manifest
from rocke.jit.build import build, lower
from rocke.jit.emitters import emitter
from rocke.jit.launchable import Launchable
from rocke.jit.recording import recorder
from rocke.machine_code.findings import with_insertions
from rocke.machine_code.reuse import with_hints
from rocke.passes.remarks import Remark
from rocke.properties import cached_property
from rocke.runtime.arguments import Argument
from rocke.runtime.compiled import Build
from rocke.runtime.contract import Contract
from rocke.runtime.launch import (
    Counts,
    Grid,
    grid_counter,
    slots_of,
)
from rocke.runtime.placement import gpu_for
from rocke.toolchain import Toolchain
from rocke.toolchain.selection import for_launch
from rocke.validation import truth

if TYPE_CHECKING:
    from rocke.codegen.compile import Lowered
    from rocke.jit.debugging import Debugger
    from rocke.runtime.gpu.driver import Gpu
    from rocke.runtime.gpu.repeats import Repeater
    from rocke.runtime.simulation import Simulation
    from rocke.sim import Report
    from rocke.timing.assembly import Listing
    from rocke.timing.profile import Profile


class BuiltKernel(Launchable):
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
        function = module.function
        count = grid_counter(function, constants, target, build.resources.max_threads)
        super().__init__(
            contract, target, build, slots_of(function), written_tensors(function), count
        )
        self._given_options = given_options
        self._module = module
        self._constants = constants
        self._toolchain = toolchain
        self._simulations: dict[tuple[str, bool], Simulation] = {}
        self._has_warned = False
        self._is_debug = bool(module.options.get("debug"))

    def __repr__(self) -> str:
        return f"<built {self._module.function.name} for {self._target.target_id}>"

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
            self._contract,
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

    def _text(self, emitter: str) -> str:
        self._check_emitter(emitter)
        return self.hip if emitter == "hip" else self.llvm_ir

    def save(self, path: StrPath) -> None:
        """Write the code object or PTX to `path`, and the manifest beside it, ending in `.json`.

        A pipe or a device gets the code alone.
        """
        write_together(self._files(path))

    def _files(self, path: StrPath) -> list[tuple[StrPath, bytes | str]]:
        """What `save` writes."""
        beside = self._manifest_path(checked_path(path))
        self._warn_unless_ready()
        if self._is_debug:
            self._debugger.warn_of_lost_prints("saved code")
        if beside is None:
            return [(path, self._build.binary)]
        return [(path, self._build.binary), (beside, manifest.as_text(self.manifest))]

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
                stacklevel=4,
            )

    def _warn_if_slow(self, stacklevel: int = 3) -> None:
        """Warn once of spills, and of options that were given and could not be honoured."""
        if self._has_warned:
            return
        self._has_warned = True
        function, spilled = self._module.function, self._build.resources.spilled_bytes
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

    def _for_hardware(self, emitter: str) -> Build:
        """This build; or another, if this is unfit for a GPU or the HIP output was asked for."""
        toolchain = for_launch(self._toolchain, self._target, emitter)
        if toolchain is self._toolchain:
            return self._build
        return build(self._pinned_module(), self._target, toolchain)

    def _launch(
        self,
        grid: Grid,
        args: Sequence[Any],
        given: Sequence[Any],
        positions: Mapping[str, int],
        device: str | None = None,
        emitter: str = "llvm",
    ) -> Repeater | None:
        arguments = self._checked(args)
        gpu = gpu_for(arguments, device)
        self._announce(args, arguments)
        if gpu is None:
            self._run_on_host(grid, arguments, emitter)
            return None
        return self._launch_on(gpu, grid, arguments, given, positions, emitter)

    def _run_on_host(self, grid: Grid, arguments: Mapping[str, Argument], emitter: str) -> None:
        counts, record = self._count(grid), recorder.get()
        if record is None or record(self, counts, arguments):
            self._debugger.warn_of_races(self._debugger.simulate(counts, arguments, emitter))

    def _run_logged(
        self, gpu: Gpu, counts: Counts, arguments: Mapping[str, Argument], emitter: str
    ) -> bool:
        if not (self._is_debug and self._debugger.ops):
            return False
        self._debugger.run_logged(gpu, counts, arguments, emitter)
        return True

    @cached_property
    def _debugger(self) -> Debugger:
        from rocke.jit.debugging import Debugger

        return Debugger(self)

    def simulate(
        self, grid: Grid, *args: Any, emitter: str = "llvm", optimize: bool = False
    ) -> Report:
        """As `run` on the simulator, with a report of traffic, bank conflicts and unwritten output.

        `optimize` runs the IR as LLVM's optimiser leaves it.
        """
        if is_under_dynamo():
            from rocke.runtime.untraced import untraced

            report: Report = untraced(
                self.simulate, grid, *args, emitter=emitter, optimize=optimize
            )
            return report
        optimize = truth(optimize, "optimize")
        arguments = self._checked(args)
        self._announce(args, arguments)
        return self._debugger.simulate(self._count(grid), arguments, emitter, optimize, report=True)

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

    def _with_one_stage(self, function: Function) -> BuiltKernel:
        options = {"waves": self._build.options.waves, "stages": 1}
        module = self._pinned_module()._replace(function=function, options=options)
        target, toolchain = self._target, self._toolchain
        made = build(module, target, toolchain)
        return BuiltKernel(module, self._constants, self._contract, target, toolchain, made)
