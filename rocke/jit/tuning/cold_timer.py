"""Times work on a GPU whose caches hold none of its operands, as a model's weights find them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import cast

from rocke.formats.arrays import GPU_KIND_OF
from rocke.jit.definitions import PythonDefinition
from rocke.jit.variants import Variants
from rocke.language import functions, memory
from rocke.language.values import Tensor
from rocke.runtime.gpu.devices import Device, time_launch
from rocke.runtime.gpu.driver import Gpu

FLUSH_BYTES = 512 << 20
"""Twice the largest cache of any target. Reading it also lasts longer than the host's launches."""
_TILE_WORDS = 8192
_RARE_SUM = 0x5EED1E55
_REPEATS = 25


def read_through(words: Tensor) -> None:
    """Evict by reading, which leaves no dirty lines for the timed kernel to write back."""
    start = functions.program_id(0) * _TILE_WORDS
    # Without a store that depends on them, the loads would be dropped.
    if functions.sum(memory.load(words, start, _TILE_WORDS)) == _RARE_SUM:
        memory.store(words, start, 0)


_flush_variants = Variants(PythonDefinition(cast(FunctionType, read_through)))


class _DeviceWords:
    """Offers memory from the driver as an array of i32."""

    def __init__(self, gpu: Gpu, address: int, count: int) -> None:
        device_type = min(type for type, kind in GPU_KIND_OF.items() if kind == gpu.kind)
        self.__dlpack_device__ = lambda: (device_type, gpu.index)
        self.__cuda_array_interface__ = {
            "version": 3,
            "typestr": "<i4",
            "shape": (count,),
            "data": (address, False),
        }


class Timer:
    """Gives the median device seconds of a function's work, which must go to the current stream."""

    def __init__(self, gpu: Gpu, flush: Callable[[], None], repeats: int) -> None:
        self._device = Device(gpu.kind, gpu.index)
        self._flush = flush
        self._repeats = repeats

    def __call__(
        self,
        function: Callable[[], object],
        prepare: Callable[[], None] = lambda: None,
        flushes: int = 1,
    ) -> float:
        """Before each run come `prepare` and the flushes, which are not timed."""

        def before() -> None:
            prepare()
            for _ in range(flushes):
                self._flush()

        return time_launch(function, self._device, self._repeats, before)

    def flush_seconds(self) -> float:
        return time_launch(self._flush, self._device, repeats=3)


@contextmanager
def cold_timer(gpu: Gpu, repeats: int = _REPEATS) -> Iterator[Timer]:
    """Yield a timer that reads a buffer before each run, to flush the caches."""
    count = FLUSH_BYTES // 4
    with gpu.current():
        address = gpu.allocate(FLUSH_BYTES)
    try:
        args = (_DeviceWords(gpu, address, count),)
        request = _flush_variants.request(args, {})
        built = _flush_variants.cached_build(request, _flush_variants.cached_trace(request))
        with built._bare_launch(count // _TILE_WORDS, args, gpu.kind) as flush:
            yield Timer(gpu, flush, repeats)
    finally:
        with gpu.current():
            gpu.free(address)
