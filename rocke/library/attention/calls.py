"""The launch of a plan for one number of keys: its kernel, its grid and its temporary arrays."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from rocke.dtypes import DType
from rocke.jit.bound import BoundKernel
from rocke.jit.kernel import Kernel
from rocke.library.arrivals import zeroed_counters
from rocke.library.attention.packed import packed_attention
from rocke.library.attention.plan import Plan
from rocke.library.attention.prefill import flash_attention
from rocke.library.attention.splits import EXTRA_COLUMNS
from rocke.runtime.arrays import empty_like_kind
from rocke.runtime.launch import Repeat

_MIN_SCALE = 1e-30  # As good as zero, but a masked score times it is still -inf.
_MAX_SCALE = 2.0**64  # A bf16 score that underflows fp32, times this, is as good as zero.


class Call:
    """Serves arrays of the same signatures, and scales of the same sign, time after time."""

    def __init__(self, plan: Plan, items: int, keys: int, is_negated: bool) -> None:
        """`items` is the size of the batch, which one grid must hold."""
        self._dtype = plan.problem.dtype
        self._repeat: Repeat | None = None
        self._partials_shape: tuple[int, ...] = ()
        self._last_arguments: tuple[int | None, int | None] = None, None
        splits = plan.splits(keys)
        if plan.prefill and splits == 1:
            kernel, launch = flash_attention, plan.prefill
            workers = min(items * launch.tiles, launch.slots) if launch.is_persistent else None
            section = None
            if plan.problem.causal:
                cycling = workers and plan.cycling_workers(items * launch.tiles, workers)
                workers = cycling or workers
                section = None if cycling else plan.section(keys, workers)
            self._grid = workers or items * launch.tiles
            self._last_arguments = section, workers
        else:
            kernel, launch = packed_attention, plan.packed
            self._grid = items * launch.tiles * splits
            if splits > 1:
                columns = plan.problem.head_size + EXTRA_COLUMNS
                self._partials_shape = items * launch.tiles, splits, launch.rows, columns
        self._kernel = _bound(kernel, NEGATED=is_negated, **launch.keywords)

    def run(self, arrays: tuple[Any, ...], scale: float, device: str | None) -> None:
        """Launch on q, k, v and the output."""
        last: tuple[Any, Any] = self._last_arguments
        if shape := self._partials_shape:
            q = arrays[0]
            last = empty_like_kind(q, shape, DType.FP32), zeroed_counters(q, shape[0], device)
        arguments = *arrays, self._in_fp32(scale), np.float64(scale), *last
        if repeat := self._repeat:
            repeat(self._grid, arguments)
        else:
            self._repeat = self._kernel.launch(self._grid, arguments, device)

    def _in_fp32(self, scale: float) -> float:
        """The magnitude. Where bf16's range leaves no fp32 as good, NaN has every row redone."""
        magnitude = abs(scale)
        if _MIN_SCALE <= magnitude <= _MAX_SCALE:
            return magnitude
        if self._dtype is DType.BF16:
            return math.nan
        return min(max(magnitude, _MIN_SCALE), _MAX_SCALE)


@cache
def _bound(kernel: Kernel, **keywords: Any) -> BoundKernel:
    return BoundKernel(kernel, keywords)


def run(
    plan: Plan, arrays: tuple[Any, ...], keys: int, scale: float, device: str | None = None
) -> Call | None:
    """Launch on q, k, v and the output. Returns the call, unless the batch took several."""
    batch, step = plan.problem.batch, plan.items_per_launch
    if batch <= step:
        call = Call(plan, batch, keys, scale < 0)
        call.run(arrays, scale, device)
        return call
    for first in range(0, batch, step):
        some = tuple(array[first : first + step] for array in arrays)
        Call(plan, min(batch - first, step), keys, scale < 0).run(some, scale, device)
    return None
