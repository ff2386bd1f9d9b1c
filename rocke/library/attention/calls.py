"""The launch of a plan for one number of keys: its kernel, its grid and its temporary arrays."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rocke.dtypes import DType
from rocke.jit.bound import bound
from rocke.library.arrivals import zeroed_counters
from rocke.library.attention import order, schedule
from rocke.library.attention.packed import packed_attention
from rocke.library.attention.plan import Launch, Plan
from rocke.library.attention.prefill import flash_attention
from rocke.library.attention.problem import Problem
from rocke.library.attention.splits import EXTRA_COLUMNS
from rocke.runtime.arrays import empty_like_kind
from rocke.runtime.launch import Repeat

_MIN_SCALE = 1e-30  # As good as zero, but a masked score times it is still -inf.
MAX_SCALE = 2.0**64  # A bf16 score that underflows fp32, times this, is as good as zero.
_MIN_SOFTCAP, _MAX_SOFTCAP = 2.0**-40, 2.0**60


class Extras(NamedTuple):
    """The optional arguments of both kernels."""

    lse: Any = None
    sinks: Any = None
    window: int | None = None
    softcap: float | None = None
    page_table: Any = None
    lengths: Any = None
    q_offsets: Any = None
    k_offsets: Any = None


class Call:
    """Serves arrays of the same signatures, and scales of the same sign, time after time."""

    def __init__(self, plan: Plan, items: int, keys: int, is_negated: bool) -> None:
        """`items` is the size of the batch, which one grid must hold."""
        self._problem = plan.problem
        self._partials_shape: tuple[int, ...] = ()
        self._counters = 0
        self._order: tuple[int | None, int | None] = None, None
        self._for_packed: tuple[int | None, ...] = ()
        self._repeat: Repeat | None = None
        splits = plan.splits(keys)
        if plan.prefill and splits == 1:
            kernel, launch = flash_attention, plan.prefill
            self._grid = self._plan_prefill(plan, launch, items, keys)
        else:
            kernel, launch = packed_attention, plan.packed
            self._grid = self._plan_packed(plan, items, keys, splits)
        self._kernel = bound(kernel, NEGATED=is_negated, **launch.keywords)

    def _plan_prefill(self, plan: Plan, launch: Launch, items: int, keys: int) -> int:
        """Returns the grid."""
        problem, tiles = plan.problem, items * launch.tiles
        if problem.tokens is not None:
            tiles = problem.heads * order.packed_tiles(problem.tokens, items, launch.keywords["BM"])
        workers = min(tiles, launch.slots) if launch.is_persistent else None
        section = None
        if problem.causal:
            cycling = None
            if workers and problem.has_known_keys:
                cycling = order.cycling_workers(tiles, launch.tiles // problem.heads, workers)
            workers = cycling or workers
            section = None if cycling else plan.section(keys, workers)
        self._order = section, workers
        return workers or tiles

    def _plan_packed(self, plan: Plan, items: int, keys: int, splits: int) -> int:
        """Returns the grid."""
        problem, launch = plan.problem, plan.packed
        row = launch.rows, problem.head_size + EXTRA_COLUMNS
        shares = plan.shares(items, keys)
        self._for_packed = None if problem.tokens is None else problem.queries, shares or None
        self._counters = items * launch.tiles
        if shares:
            units = schedule.unit_count(items, shares)
            self._partials_shape = launch.tiles, units, *row
            return units * launch.tiles
        if splits > 1:
            self._partials_shape = items * launch.tiles, splits, *row
        return items * launch.tiles * splits

    def run(
        self,
        arrays: tuple[Any, ...],
        scale: float,
        device: str | None,
        extras: Extras | None = None,
    ) -> None:
        """Launch on q, k, v and the output."""
        q = arrays[0]
        last: tuple[Any, Any] = self._order
        if shape := self._partials_shape:
            last = empty_like_kind(q, shape, DType.FP32), zeroed_counters(q, self._counters, device)
        in_fp32 = _in_fp32(scale, extras.softcap if extras else None, self._problem)
        arguments = *arrays, in_fp32, np.float64(scale), *last
        if extras:
            arguments += extras + self._for_packed
        if repeat := self._repeat:
            repeat(self._grid, arguments)
        else:
            self._repeat = self._kernel.launch(self._grid, arguments, device)


def least_scale(softcap: float | None) -> float:
    """Below it, a product that overflows fp32 could count."""
    return _MIN_SCALE * max(softcap or 1, 1)


def _in_fp32(scale: float, softcap: float | None, problem: Problem) -> float:
    """The magnitude. Where the inputs' range leaves no fp32 as good, NaN has every row redone."""
    magnitude = abs(scale)
    if softcap and not _MIN_SOFTCAP <= softcap <= _MAX_SOFTCAP:
        return math.nan
    if least_scale(softcap) <= magnitude <= MAX_SCALE:
        return magnitude
    if problem.dtype is DType.BF16 or problem.is_quantized:
        return math.nan
    return min(max(magnitude, _MIN_SCALE), MAX_SCALE)


def run(
    plan: Plan, arrays: tuple[Any, ...], keys: int, scale: float, device: str | None = None,
    extras: Extras | None = None,
) -> Call | None:  # fmt: skip
    """Launch on q, k, v and the output. Returns the call, unless the batch took several."""
    problem, step = plan.problem, plan.items_per_launch
    if problem.batch <= step or problem.tokens is not None:
        call = Call(plan, problem.batch, keys, scale < 0)
        call.run(arrays, scale, device, extras)
        return call
    for first in range(0, problem.batch, step):
        items = slice(first, first + step)
        q, k, v, out = arrays
        k, v = (k, v) if problem.page_size else (k[items], v[items])
        own = extras and _of_items(extras, items)
        call = Call(plan, min(problem.batch - first, step), keys, scale < 0)
        call.run((q[items], k, v, out[items]), scale, device, own)
    return None


def _of_items(extras: Extras, items: slice) -> Extras:
    arrays = {name: getattr(extras, name) for name in ("lse", "page_table", "lengths")}
    return extras._replace(**{name: x[items] for name, x in arrays.items() if x is not None})
