"""Finds the last of several workgroups to finish, so that it can combine their partial results.

Each workgroup stores its part and then counts itself on a counter, which the last one sets back to
zero. Launches on one stream run in order, so they can all use the same counters.
"""

from __future__ import annotations

from threading import Lock, local
from typing import Any

import numpy as np

import rocke as rk
from rocke.formats import ScaledTensor
from rocke.formats.arrays import is_torch
from rocke.integers import align_up
from rocke.language.memory import ordered_add
from rocke.runtime.arguments import Spec, spec
from rocke.runtime.arrays import address_of, device_of, empty_like_kind, memory_of
from rocke.runtime.gpu.devices import Device, current_stream, open_gpu, torch_stream_reader

_LENGTH = 4096
"""Of every array of counters, unless more are needed. So all have one signature."""
_POOL_LENGTH = 1 << 18
_ALIGNMENT = 64
"""In counters. It is that of a new array."""
_PER_THREAD_STREAM = 2
"""In CUDA and in HIP, this handle names another stream in each thread."""


def is_last(counters: rk.Tensor, index: int, parts: int) -> rk.Tile:
    """In a kernel: whether this is the last of `parts` workgroups to call it with this index.

    If so, it can load what the others stored before their calls.
    """
    last = ordered_add(counters, index, 1) == parts - 1
    if last:
        rk.store(counters, index, 0)
    return last


def counters_spec(count: int) -> Spec:
    """Describes what `zeroed_counters` gives."""
    return spec("i32", (counters_length(count),))


def zeroed_counters(like: Any, count: int, device: str | None = None) -> Any:
    """Counters for the next launch on arrays such as `like`, whose `device` argument this is.

    The first `count` are zero, and no launch that may run at the same time has them. The array may
    be longer; the launch must leave the rest alone.
    """
    if isinstance(like, ScaledTensor):
        like = like.data
    is_tensor = is_torch(like)
    if is_tensor and like.is_cuda:
        ordinal = like.get_device()
        pool = _pools.get(ordinal) or _pools.setdefault(ordinal, _Pool(like))
        return pool.counters(like, count, pool.torch_stream(ordinal))
    place = None if device == "sim" else device_of(like)
    if place is None:
        length = counters_length(count)
        if is_tensor:
            return empty_like_kind(like, (length,), "i32").zero_()
        return np.zeros(length, np.int32)
    key = place, type(like)
    pool = _pools.get(key) or _pools.setdefault(key, _Pool(like))
    stream = memory_of(like).stream
    return pool.counters(like, count, current_stream(pool.gpu) if stream is None else stream)


def counters_length(count: int) -> int:
    return _LENGTH if count <= _LENGTH else 1 << (count - 1).bit_length()


class _Thread(local):
    def __init__(self) -> None:
        self.key = object()  # Unlike a thread's number, it is never used again.


class _Pool:
    """The counters of one GPU and one array library. None is freed: a graph may need it later."""

    def __init__(self, like: Any) -> None:
        place = device_of(like)
        assert place is not None
        self.gpu = open_gpu(place)
        if is_torch(like):
            self.torch_stream = torch_stream_reader()
        self._of_stream: dict[tuple[object, int], Any] = {}
        self._thread = _Thread()
        self._lock = Lock()
        self._kept: list[Any] = []
        self._zeros: Any = None
        self._room = 0
        """How many at the end of `_zeros` nobody has yet."""

    def counters(self, like: Any, count: int, stream: int) -> Any:
        owner: object = stream
        if stream == _PER_THREAD_STREAM:
            owner = self._thread.key
            with self.gpu.current():
                is_capturing = self.gpu.is_capturing(stream)
        else:
            is_capturing = self.gpu.is_capturing(stream)
        if is_capturing:
            return self._for_graph(like, count, stream)
        length = counters_length(count)
        counters = self._of_stream.get((owner, length))
        # A capture cannot refill the pool, so the calls that warm up for it do.
        if counters is None or self._room < _POOL_LENGTH // 2:
            with self._lock:
                if self._room < _POOL_LENGTH // 2 + length:
                    self._refill(like, _POOL_LENGTH + length)
                if counters is None:
                    counters = self._of_stream[owner, length] = self._take(length, length)
        return counters

    def _for_graph(self, like: Any, count: int, stream: int) -> Any:
        """Graphs may be replayed on any streams, so each captured launch has its own."""
        length = counters_length(count)
        with self._lock:
            if self._room >= length:
                return self._take(align_up(count, _ALIGNMENT), length)
        counters = self._cleared(like, length, stream)
        if not is_torch(counters):  # torch keeps a graph's memory for it.
            self._kept.append(counters)
        return counters

    def _take(self, count: int, length: int) -> Any:
        start = self._zeros.shape[0] - self._room
        self._room -= count
        return self._zeros[start : start + length]

    def _cleared(self, like: Any, length: int, stream: int) -> Any:
        array = empty_like_kind(like, (length,), "i32")
        with self.gpu.current():
            self.gpu.clear(address_of(array), length, stream)
        return array

    def _refill(self, like: Any, length: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        def allocate() -> Any:
            zeros = self._cleared(like, length, stream=0)
            with self.gpu.current():
                self.gpu.synchronize(0)
            return zeros

        # A new thread is on the default stream, and outside any memory pool of the caller's.
        # torch.compile warms up in its graphs' pool, where nothing may stay allocated.
        with ThreadPoolExecutor(1) as thread:
            self._zeros = thread.submit(allocate).result()
        self._kept.append(self._zeros)
        self._room = length


_pools: dict[int | tuple[Device, type], _Pool] = {}
"""torch's, by the GPU's number; the others', by the GPU and the class of their arrays."""
