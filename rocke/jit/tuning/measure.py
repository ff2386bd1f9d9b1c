"""`measure`: the device time of a function's work, or the model's estimate of it."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from math import ceil
from typing import TYPE_CHECKING

from rocke.dtypes import DType
from rocke.errors import DeviceError, InputError
from rocke.jit.recording import recorder
from rocke.jit.tuning import model
from rocke.jit.tuning.cold_timer import cold_timer
from rocke.runtime.arguments import Argument
from rocke.runtime.gpu.devices import compute_units, current_stream, find_gpu
from rocke.runtime.gpu.driver import Gpu
from rocke.runtime.launch import Counts
from rocke.validation import brief

if TYPE_CHECKING:
    from rocke.jit.built import BuiltKernel

_HEAD_START = 2
"""The GPU is kept busy for this many times as long as the host takes to launch the work."""
_MAX_FLUSHES = 512  # A stream's queue holds about twice as many launches.

_loop_profile = lru_cache(maxsize=256)(model.loop_profile)


def measure(function: Callable[[], object]) -> float:
    """The median seconds that the current GPU takes over `function()`, with cold caches.

    It calls the function many times. Its work must go to the current stream.

    If the function launches on the simulator instead, it is called once, and the result is the
    model's estimate of those launches, which are not run. A warning says so.
    """
    if not callable(function):
        raise InputError(
            f"measure takes a function, not {brief(function)}",
            fix="write rk.measure(lambda: kernel[grid](...))",
        )
    gpu = find_gpu()
    if gpu and gpu.is_capturing(current_stream(gpu)):
        raise DeviceError(
            "nothing can be measured while a graph is captured",
            fix="finish the capture, and measure the graph's replay",
        )
    if estimates := _modelled_launches(function):
        warnings.warn(
            "this time is modelled, not measured, since the launches went to the simulator."
            " Use it only to compare alternatives",
            RuntimeWarning,
            stacklevel=2,
        )
        return sum(estimates)
    if gpu is None:
        raise DeviceError(
            "there is no GPU to measure on, and the function launched no kernel to model",
            fix="launch rocke's kernels in it, on the calling thread; `rocke selftest` says why"
            " no GPU was found",
        )
    return _timed(function, gpu)


def _modelled_launches(function: Callable[[], object]) -> list[float]:
    """Call the function, and estimate each launch that would go to the simulator."""
    estimates = []

    def record(built: BuiltKernel, grid: Counts, arguments: Mapping[str, Argument]) -> bool:
        units = compute_units(built.target)
        profile = _loop_profile(built, model.queued_workgroups(grid, units))
        estimates.append(model.launch_seconds(built, grid, arguments, units, profile))
        # Indices and offsets may decide what later launches do. A product's integers do not.
        types = (arguments[name].type.dtype for name in built._written)
        return not built.atoms and any(dtype in (DType.I32, DType.I64) for dtype in types)

    token = recorder.set(record)
    try:
        function()
    finally:
        recorder.reset(token)
    return estimates


def _timed(function: Callable[[], object], gpu: Gpu) -> float:
    """Flushes keep the GPU busy until all the work is queued, so it never waits for the host."""
    with cold_timer(gpu) as timer:
        flush_seconds = timer.flush_seconds()
        started = time.perf_counter()
        function()
        host_seconds = time.perf_counter() - started
        if host_seconds > _MAX_FLUSHES * flush_seconds:
            warnings.warn(
                f"the function takes {host_seconds:.2f} s on the host, some of which may be"
                " counted. Measure its parts, or the replay of a graph",
                RuntimeWarning,
                stacklevel=3,
            )
        flushes = min(ceil(_HEAD_START * host_seconds / flush_seconds), _MAX_FLUSHES)
        return timer(function, flushes=max(flushes, 1))
