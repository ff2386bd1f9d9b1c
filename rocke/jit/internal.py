"""The compile interface for rocke's own library and commands.

Every plain member of `Kernel` and `BuiltKernel` is public for good. What only rocke needs of them
is offered here instead, so that no code outside `jit/` touches their private members.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.files import StrPath
from rocke.ir.assumptions import written_tensors
from rocke.ir.lane import LaneKernel
from rocke.ir.module import Module
from rocke.ir.nodes import Function
from rocke.ir.printer import print_module
from rocke.jit.build import lower
from rocke.jit.built import BuiltKernel
from rocke.jit.definitions import Definition
from rocke.jit.kernel import Kernel
from rocke.runtime.compiled import Build
from rocke.runtime.contract import Contract
from rocke.runtime.launch import Grid, Repeat
from rocke.runtime.launch_cache import CacheEntry
from rocke.toolchain import select


def definition_of(kernel: Kernel) -> Definition:
    """A kernel's name, parameters and defaults."""
    return kernel._definition


def serve_any_size(kernel: Kernel, **axes: int) -> None:
    """Let one build serve all sizes of each named tensor along an axis other than its last."""
    kernel._variants.free_axes.update(axes.items())


def variant(kernel: Kernel, args: Sequence[Any], **keywords: Any) -> BuiltKernel:
    """Compile a kernel, or return the build that it keeps for such arguments.

    It gives no warnings about speed, since the library drops most candidates that earn one.
    """
    variants = kernel._variants
    request = variants.request(args, keywords)
    return variants.cached_build(request, variants.cached_trace(request))


def module_of(built: BuiltKernel) -> Module:
    """The tile IR that was built, with the caller's options."""
    return built._module


def dumps(built: BuiltKernel) -> dict[str, str]:
    """The IR as text after each step of a build, by the step's name."""
    from rocke.ir.lane_printer import print_lane

    module, texts = built._pinned_module(), {}

    def keep(step: str, result: Function | LaneKernel) -> None:
        if isinstance(result, LaneKernel):
            texts[step] = print_lane(result)
        else:
            texts[step] = print_module(
                module._replace(function=result, after=step), locations=False
            )

    lower(module, built.target, built._toolchain.llvm_version, built._build.options, keep)
    return texts


def written_parameters(built: BuiltKernel) -> Collection[str]:
    """The names of the tensors that a kernel writes."""
    return built._written


def parameters_written(kernel: Kernel, keywords: Mapping[str, Any]) -> set[str]:
    """Those that a launch with these keywords would write. It only traces the kernel.

    A tuned kernel's first candidate stands for all.
    """
    variants = kernel._variants
    given = dict(keywords)
    device = variants.pop_options(given, ("device", "emitter")).get("device")
    if kernel._tuner:
        given |= kernel._tuner.space.candidates(given)[0].settings
    traced = variants.cached_trace(variants.request((), given, device))
    return written_tensors(traced.module.function)


def code_of(built: BuiltKernel) -> bytes:
    """The code object, or PTX."""
    return built._build.binary


def saved_files(built: BuiltKernel, path: StrPath) -> list[tuple[StrPath, bytes | str]]:
    """What `built.save(path)` would write: the code first. It warns and refuses as that does."""
    return built._files(path)


def prepared_launch(
    built: BuiltKernel, grid: Grid, args: Sequence[Any], device: str | None
) -> AbstractContextManager[Callable[[], None]]:
    """Yield a function that only launches, for timing. Host arrays go in once, and never back."""
    return built._bare_launch(grid, args, device)


class KeyedLaunch:
    """As `built.run`, for a caller that has looked up its arguments' signatures already.

    Every call must have the signatures of the first.
    """

    __slots__ = ("_built", "_family", "_repeat")

    def __init__(self, built: BuiltKernel, family: CacheEntry[Any] | None = None) -> None:
        self._built = built
        self._family = family or CacheEntry()
        self._repeat: Repeat | None = None

    def resized(self) -> KeyedLaunch:
        """The launch for other arguments with the same layout signatures."""
        return KeyedLaunch(self._built, self._family)

    def run(self, grid: Grid, args: Sequence[Any], device: str | None) -> None:
        if repeat := self._repeat:
            repeat(grid, args)
        else:
            self._repeat = self._built._run_in_family(self._family, grid, args, device, "llvm")


class PortableKernel(NamedTuple):
    """A built kernel in a form that can be pickled and sent to another process."""

    module: Module
    constants: Mapping[str, Any]
    contract: Contract
    build: Build

    @staticmethod
    def of(built: BuiltKernel) -> PortableKernel:
        build = built._build._replace(lowered=None, instructions=())
        return PortableKernel(built._module, built._constants, built.contract, build)

    def restored(self, target: ArchTarget) -> BuiltKernel:
        toolchain = select(None, target)
        return BuiltKernel(
            self.module, self.constants, self.contract, target, toolchain, self.build
        )
