"""One of the library's own kernels with its constants and options, for quick launches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
