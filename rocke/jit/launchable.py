"""Launches machine code. Nothing here needs the kernel's IR or a compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rocke.catalog import ArchTarget
from rocke.catalog.target import is_nvidia
from rocke.errors import CompileError, InputError, did_you_mean
from rocke.formats.torch_state import is_under_dynamo
from rocke.ir.abi import Slot
from rocke.jit.emitters import EMITTERS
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
    slot_value,
)
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.placement import gpu_for
from rocke.runtime.signatures import layout_signature, signatures
from rocke.runtime.torch_writes import announce_launch

if TYPE_CHECKING:
    from rocke.runtime.gpu.driver import Gpu
    from rocke.runtime.gpu.launch import LoadedKernel
    from rocke.runtime.gpu.repeats import Repeater


class Runnable(ABC):
    """Runs on arguments that keep a contract, and remembers the quick way for like ones."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._repeats = LaunchCache[Repeat]()
        self._families: LaunchCache[Family[Repeater]] = LaunchCache()

    @property
    def contract(self) -> Contract:
        return self._contract

    def run(self, grid: Grid, *args: Any, device: str | None = None, emitter: str = "llvm") -> None:
        """Check the contract, then launch: host arrays on the simulator, GPU arrays on their GPU.

        With `device` "hip" or "cuda", host arrays are copied to the GPU and back.
        """
        if is_under_dynamo():
            from rocke.runtime.untraced import untraced

            untraced(self.run, grid, *args, device=device, emitter=emitter)
            return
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
            family = families.value or Family["Repeater"](self._divisors(args), positions)
            family.entry(args).value = repeater
            families.value = family
        return repeater.repeat(args)

    def _divisors(self, args: Sequence[Any]) -> list[tuple[str, int, int]]:
        """Each tensor, axis and divisor that may decide what becomes of arguments like these."""
        return self._contract._divisors()

    @abstractmethod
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


class Launchable(Runnable):
    """Machine code and its contract. `count` turns a grid into counts that it can launch."""

    def __init__(
        self,
        contract: Contract,
        target: ArchTarget,
        build: Build,
        slots: Sequence[Slot],
        written: Collection[str],
        count: Callable[[Grid], Counts],
    ) -> None:
        super().__init__(contract)
        self._target = target
        self._build = build
        self._slots = slots
        self._written = written
        self._count = count
        self._loaded: dict[tuple[Gpu, str], LoadedKernel] = {}

    @property
    def target(self) -> ArchTarget:
        return self._target

    @property
    def hsaco(self) -> bytes:
        """The code object."""
        self._require_amd("code object")
        return self._build.binary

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

    def _checked(self, args: Sequence[Any]) -> dict[str, Argument]:
        arguments = self._contract._bind(args)
        check_contents(arguments)
        return arguments

    def _announce(self, args: Sequence[Any], arguments: Mapping[str, Argument]) -> None:
        """Tell torch of the writes that a launch on these checked arguments will make."""
        given = {
            **self._contract._defaults,
            **{name: args[at] for name, at in self._contract._positions(args).items()},
        }
        arrays = {name: given[name] for name, each in arguments.items() if each.memrefs}
        announce_launch(self._build.resources.name, arrays, self._written)

    def arguments(self, *args: Any) -> list[Any]:
        """The arrays and numbers of a call, in kernel-argument order. It checks the contract."""
        arguments = self._checked(args)
        values = (slot_value(slot, arguments[slot.parameter]) for slot in self._slots)
        return [value.array if isinstance(value, Memory) else value for value in values]

    def _launch_on(
        self,
        gpu: Gpu,
        grid: Grid,
        arguments: Mapping[str, Argument],
        given: Sequence[Any],
        positions: Mapping[str, int],
        emitter: str,
    ) -> Repeater | None:
        """The rest of `_launch`, once the arguments are checked and the GPU is known."""
        counts = self._count(grid)
        if 0 not in counts and self._run_logged(gpu, counts, arguments, emitter):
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

    @abstractmethod
    def _for_hardware(self, emitter: str) -> Build:
        """The build to load on a GPU."""

    def _run_logged(
        self, gpu: Gpu, counts: Counts, arguments: Mapping[str, Argument], emitter: str
    ) -> bool:
        """Take a launch whose prints and asserts need another build. Says whether it did."""
        return False
