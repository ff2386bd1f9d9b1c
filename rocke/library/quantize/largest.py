"""Finds a tensor's largest magnitude by a kernel, and waits for it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rocke.dtypes import DType
from rocke.formats.arrays import host_array
from rocke.library.quantize.launches import Launch, Where, strides_of
from rocke.library.quantize.tiles import row_axis_of, tiling_for
from rocke.library.quantize.two_passes import find_largest
from rocke.runtime.arrays import empty_like_kind, memory_of
from rocke.runtime.gpu.devices import current_stream, open_gpu

_MAX_WORKGROUPS = 2048


class Largest(NamedTuple):
    magnitude: float
    """Among the finite values, or 0."""
    all_finite: bool


class LargestFinder:
    """Serves arrays of one signature, which have two axes or more and are not empty."""

    def __init__(self, x: Any, where: Where) -> None:
        shape, strides = tuple(x.shape), strides_of(x)
        tiling = tiling_for(row_axis_of(shape, strides), shape[-1])
        if abs(strides[tiling.row_axis]) < abs(strides[-1]):
            tiling = tiling._replace(rows=tiling.width, width=tiling.rows)
        self._launch = launch = Launch(find_largest, tiling, shape, where)
        self._tiles = launch.across * launch.strips
        launch.grid = min(self._tiles, _MAX_WORKGROUPS), 1, 1

    def __call__(self, x: Any) -> Largest:
        found = empty_like_kind(x, (self._launch.grid[0], 2), DType.FP64)
        self._launch(x, found, self._launch.across, self._tiles)
        magnitude, others = _on_host(found).max(axis=0)
        return Largest(float(magnitude), not others)


def _on_host(array: Any) -> Any:
    memory = memory_of(array)
    if memory.device is None:
        return host_array(array, "quantize()")
    copy = np.empty(tuple(array.shape), np.float64)
    gpu = open_gpu(memory.device)
    with gpu.current():
        gpu.synchronize(current_stream(gpu) if memory.stream is None else memory.stream)
        gpu.copy_out(copy.ctypes.data, memory.address, copy.nbytes)
    return copy


def is_capturing(array: Any) -> bool:
    """Whether a launch on this array would go into a graph."""
    memory = memory_of(array)
    if memory.device is None:
        return False
    gpu = open_gpu(memory.device)
    with gpu.current():
        return gpu.is_capturing(current_stream(gpu) if memory.stream is None else memory.stream)
