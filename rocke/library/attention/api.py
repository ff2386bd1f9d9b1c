"""`rk.attention`: from a call to the launches of its plan."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rocke.catalog import ArchTarget
from rocke.dtypes import DType, normalize_dtype
from rocke.errors import ContractError
from rocke.library.arrivals import zeroed_counters
from rocke.library.attention.packed import packed_attention
from rocke.library.attention.plan import Plan, best_plan
from rocke.library.attention.prefill import flash_attention
from rocke.library.attention.problem import problem_of
from rocke.library.attention.splits import EXTRA_COLUMNS
from rocke.runtime.arrays import empty_like_kind
from rocke.validation import brief, real_number, truth

_MIN_SCALE = 1e-30  # As good as zero, but a masked score times it is still -inf.
_MAX_SCALE = 2.0**64  # A bf16 score that underflows fp32, times this, is as good as zero.


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    target: str | ArchTarget | None = None,
    device: str | None = None,
) -> Any:
    """softmax(scale * q @ k.T) @ v on [batch, heads, sequence, head size], in q's dtype.

    k and v may have fewer heads, which groups of q's heads share. `scale` defaults to
    1 / sqrt(head size). The causal mask is aligned bottom-right; rows that see no key are zero.
    """
    problem, keys = problem_of(q, k, v, truth(causal, "causal"), target, device)
    if scale is None:
        scale = 1 / math.sqrt(problem.key_size or 1)
    number = real_number(scale)
    if number is None or not math.isfinite(number) or isinstance(scale, bool):
        raise ContractError(f"scale is {brief(scale)}", fix="give a finite number")
    shape = problem.batch, problem.heads, problem.queries, problem.value_size
    out = empty_like_kind(q, shape, q.dtype)
    if all(shape):
        run(best_plan(problem), [q, k, v, out], keys, number, device)
    return out


def run(plan: Plan, arrays: list[Any], keys: int, scale: float, device: str | None = None) -> None:
    """Launch a plan on q, k, v and the output."""
    batch, step = plan.problem.batch, plan.items_per_launch
    if batch <= step:
        _launch(plan, batch, arrays, keys, scale, device)
        return
    for first in range(0, batch, step):
        some = [array[first : first + step] for array in arrays]
        _launch(plan, min(batch - first, step), some, keys, scale, device)


def _launch(
    plan: Plan, items: int, arrays: list[Any], keys: int, scale: float, device: str | None
) -> None:
    q, splits = arrays[0], plan.splits(keys)
    arguments = *arrays, _fp32_scale(scale, q), np.float64(scale)
    if plan.prefill and splits == 1:
        tiles, _, slots, is_persistent, keywords = plan.prefill
        workers = min(items * tiles, slots) if is_persistent else None
        section = plan.section(keys, workers) if keywords["CAUSAL"] else None
        launch = flash_attention[workers or items * tiles]
        launch(*arguments, section, workers, NEGATED=scale < 0, device=device, **keywords)
        return
    tiles, partials, counters = items * plan.packed.tiles, None, None
    if splits > 1:
        shape = tiles, splits, plan.packed.rows, plan.packed.keywords["D"] + EXTRA_COLUMNS
        partials = empty_like_kind(q, shape, DType.FP32)
        counters = zeroed_counters(q, tiles, device)
    launch = packed_attention[tiles * splits]
    launch(*arguments, partials, counters, NEGATED=scale < 0, device=device, **plan.packed.keywords)


def _fp32_scale(scale: float, q: Any) -> float:
    """The magnitude. Where bf16's range leaves no fp32 as good as it, NaN has every row redone."""
    magnitude = abs(scale)
    if _MIN_SCALE <= magnitude <= _MAX_SCALE:
        return magnitude
    if normalize_dtype(q.dtype) is DType.BF16:
        return math.nan
    return min(max(magnitude, _MIN_SCALE), _MAX_SCALE)
