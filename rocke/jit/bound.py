"""One of the library's own kernels with its constants and options, for quick launches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from rocke.jit.kernel import Kernel
from rocke.jit.variants import divisors
from rocke.runtime.families import Family
from rocke.runtime.launch import Grid, Repeat
from rocke.runtime.launch_cache import LaunchCache
from rocke.runtime.signatures import layout_signature, signatures
from rocke.toolchain.selection import chosen_in_environment

if TYPE_CHECKING:
    from rocke.runtime.gpu.repeats import Repeater

_MAX_BOUND_KERNELS = 1024


class BoundKernel:
    """As `kernel[grid]`, without a key for the keywords or a look at the state that it read."""

    def __init__(self, kernel: Kernel, keywords: Mapping[str, Any]) -> None:
        self._variants = kernel._variants
        self._keywords = keywords
        self._families: LaunchCache[Family[Repeater]] = LaunchCache()

    def launch(self, grid: Grid, args: Sequence[Any], device: str | None) -> Repeat | None:
        """Compile if need be, and launch. Returns the quick way for the same signatures, if any."""
        layouts = map(layout_signature, signatures(args))
        families = self._families.entry(device, chosen_in_environment(), *layouts)
        if families.value and (repeater := families.value.entry(args).value):
            repeat = repeater.repeat(args)
            repeat(grid, args)
            return repeat
        request = self._variants.request(args, dict(self._keywords), device)
        traced = self._variants.cached_trace(request)
        built = self._variants.cached_build(request, traced)
        built._warn_if_slow()
        positions = built._contract._positions(args)
        repeater = built._launch(grid, args, args, positions, device)
        if repeater is None:
            return None
        if repeater.takes_any_i32:
            families.value = families.value or Family(divisors(request, traced), positions)
            families.value.entry(args).value = repeater
        return repeater.repeat(args)


@lru_cache(_MAX_BOUND_KERNELS)
def bound(kernel: Kernel, **keywords: Any) -> BoundKernel:
    """Callers with the same keywords share one, and so its quick launches."""
    return BoundKernel(kernel, keywords)


class BoundLaunch:
    """A kernel and its grid, which may be 0, for arguments that keep their signatures."""

    def __init__(self, kernel: BoundKernel, grid: int, last_args: tuple[Any, ...] = ()) -> None:
        self._kernel, self._grid, self._last_args = kernel, grid, last_args
        self._repeat: Repeat | None = None

    def __call__(self, args: tuple[Any, ...], device: str | None) -> None:
        args += self._last_args
        if repeat := self._repeat:
            repeat(self._grid, args)
        elif self._grid:
            self._repeat = self._kernel.launch(self._grid, args, device)
