"""Times work on a GPU whose caches hold none of its operands, as a model's weights find them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rocke as rk
from rocke.formats.arrays import GPU_KIND_OF
from rocke.jit.internal import prepared_launch, variant
from rocke.runtime.gpu.devices import Device, time_launch
from rocke.runtime.gpu.driver import Gpu

FLUSH_BYTES = 512 << 20
"""Twice the largest cache of any target. Reading it also lasts longer than the host's launches."""
_TILE_WORDS = 8192
_RARE_SUM = 0x5EED1E55
_REPEATS = 25

Timer = Callable[[Callable[[], object]], float]


@rk.kernel
def read_through(words: Any) -> None:
    """Evict by reading, which leaves no dirty lines for the timed kernel to write back."""
    start = rk.program_id(0) * _TILE_WORDS
    # Without a store that depends on them, the loads would be dropped.
    if rk.sum(rk.load(words, start, _TILE_WORDS)) == _RARE_SUM:
        rk.store(words, start, 0)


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


@contextmanager
def cold_timer(gpu: Gpu, repeats: int = _REPEATS) -> Iterator[Timer]:
    """Yield a function that gives the median device seconds of another's work.

    That work must go to the current stream. Before each run, a buffer is read to flush the caches.
    """
    count = FLUSH_BYTES // 4
    device = Device(gpu.kind, gpu.index)
    with gpu.current():
        address = gpu.allocate(FLUSH_BYTES)
    try:
        args = (_DeviceWords(gpu, address, count),)
        built = variant(read_through, args)
        with prepared_launch(built, count // _TILE_WORDS, args, gpu.kind) as flush:
            yield lambda function: time_launch(function, device, repeats, before=flush)
    finally:
        with gpu.current():
            gpu.free(address)
