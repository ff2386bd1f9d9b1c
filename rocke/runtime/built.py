"""A compiled kernel."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocke.catalog import ArchTarget, MmaOp
from rocke.errors import ContractError, InputError, did_you_mean
from rocke.files import StrPath, write_atomically
from rocke.ir.abi import Slot
from rocke.ir.facts import written_tensors
from rocke.ir.module import Module
from rocke.ir.printer import print_module
from rocke.runtime import manifest
from rocke.runtime.arrays import Memory
from rocke.runtime.build import EMITTERS, Build, emitter, lower
from rocke.runtime.contract import Contract
from rocke.runtime.launch import Grid, flatten, grid_counts
from rocke.toolchain import Toolchain

if TYPE_CHECKING:
    from rocke.passes.driver import Lowered
    from rocke.runtime.simulation import Simulation
    from rocke.sim import Report

DEVICES = ("sim", "hip", "cuda")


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
    ) -> None:
        self._module, self._constants, self._contract = module, constants, contract
        self._target, self._toolchain, self._build = target, toolchain, build
        self._threads = build.options.waves * target.wave_size
        self._written = written_tensors(module.function)
        self._simulations: dict[tuple[str, bool], Simulation] = {}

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
        return self._build.binary

    @property
    def atoms(self) -> tuple[MmaOp, ...]:
        """The matrix instructions that the kernel uses."""
        return tuple(map(self._target.mma.require, self._build.atom_ids))

    @property
    def resources(self) -> dict[str, int]:
        """Registers and scratch per lane, LDS per workgroup, spills, and modelled occupancy."""
        return manifest.resources(self._build, self._target)

    @property
    def manifest(self) -> dict[str, Any]:
        """JSON-ready data with all that a C host needs to launch the code object."""
        return manifest.manifest(
            self._module.function, self._constants, self._build, self._target, self._toolchain
        )

    @cached_property
    def _lowered(self) -> Lowered:
        return self._build.lowered or lower(
            self._module, self._target, self._toolchain.flavor, self._build.options
        )

    @cached_property
    def llvm_ir(self) -> str:
        return emitter("llvm").emit(self._lowered.kernel, self._toolchain.flavor)

    @cached_property
    def hip(self) -> str:
        return emitter("hip").emit(self._lowered.kernel, self._toolchain.flavor)

    @cached_property
    def isa(self) -> str:
        """The assembly text."""
        return self._toolchain.assembly(self._text(self._toolchain.source), self._target)

    @cached_property
    def ir(self) -> str:
        """A self-contained `.rk` file that builds the same code object."""
        waves, stages, waves_per_eu, async_copies, _ = self._build.options
        options = {"waves": waves, "stages": stages}
        options |= {"waves_per_eu": waves_per_eu} if waves_per_eu else {}
        options |= {} if async_copies else {"async_copies": 0}
        return print_module(self._module._replace(options=options, assumed=self._build.assumed))

    def _text(self, emitter: str) -> str:
        if emitter not in EMITTERS:
            raise InputError(
                f"unknown emitter {emitter!r}", fix=did_you_mean(str(emitter), EMITTERS)
            )
        return self.hip if emitter == "hip" else self.llvm_ir

    def save(self, path: StrPath) -> None:
        """Write the code object to `path`, and its manifest beside it, ending in `.json`."""
        if Path(path).suffix == ".json" or not Path(path).name:
            raise InputError(f"{path} is no name for a code object", fix="end it in .hsaco")
        self._warn_unless_ready()
        write_atomically(path, self.hsaco)
        write_atomically(
            Path(path).with_suffix(".json"), json.dumps(self.manifest, indent=2) + "\n"
        )

    def _warn_unless_ready(self) -> None:
        if not self._toolchain.hardware_ready(self._target):
            warnings.warn(
                f"this code object is for reading and simulation, not for hardware: {self._target.gfx}"
                f" needs LLVM {self._target.min_llvm_for_hardware} or later. Install such a clang, and"
                " compile again",
                stacklevel=3,
            )

    def _flat(self, args: Sequence[Any]) -> list[tuple[Slot, Any]]:
        return flatten(self._module.function, self._contract._bind(args))

    def arguments(self, *args: Any) -> list[Any]:
        """The arrays and numbers of a call, in kernel-argument order. It checks the contract."""
        return [
            value.array if isinstance(value, Memory) else value for _, value in self._flat(args)
        ]

    def run(self, grid: Grid, *args: Any, device: str | None = None, emitter: str = "llvm") -> None:
        """Check the contract, then launch: host arrays on the simulator, GPU arrays on their GPU."""
        if device is not None and device not in DEVICES:
            raise InputError(f"unknown device {device!r}", fix=did_you_mean(str(device), DEVICES))
        if device not in (None, "sim"):
            raise ContractError(f"there is no {device} runtime", fix='use device="sim"')
        self._simulate(grid, args, emitter, optimize=False, report=False)

    def simulate(
        self, grid: Grid, *args: Any, emitter: str = "llvm", optimize: bool = False
    ) -> Report:
        """As `run` on the simulator, with a report of traffic, bank conflicts and unwritten output.

        `optimize` runs the IR as LLVM's optimiser leaves it.
        """
        return self._simulate(grid, args, emitter, optimize, report=True)

    def _simulate(
        self, grid: Grid, args: Sequence[Any], emitter: str, optimize: bool, report: bool
    ) -> Report:
        from rocke.runtime.simulation import Simulation

        counts, flat = grid_counts(grid, self._constants, self._threads), self._flat(args)
        if (emitter, optimize) not in self._simulations:
            made = Simulation(
                self._module.function, self._target, self._text(emitter), emitter, optimize
            )
            self._simulations[emitter, optimize] = made
        return self._simulations[emitter, optimize].run(
            counts, self._threads, flat, self._written, report
        )
