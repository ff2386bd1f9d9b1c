"""`rk.attention`, and the cache of its calls."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.jit.target import default_target_name
from rocke.library.attention.calls import Call, run
from rocke.library.attention.plan import best_plan
from rocke.library.attention.problem import problem_of
from rocke.runtime.arrays import empty_like_kind
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.signatures import signatures
from rocke.toolchain.selection import chosen_in_environment
from rocke.validation import brief, real_number, truth


class _KnownCall(NamedTuple):
    call: Call
    shape: tuple[int, ...]
    dtype: DType
    default_scale: float


_calls = LaunchCache[_KnownCall]()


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
    causal = truth(causal, "causal")
    scale = None if scale is None else _finite(scale)
    named = default_target_name() if target is None else target
    settings = causal, scale is not None and scale < 0, named, device, chosen_in_environment()
    exact = signatures((q, k, v))
    entry: CacheEntry[_KnownCall]
    try:
        entry = _calls.entry(settings, *exact)
    except TypeError:  # an option without a hash, which is refused below
        entry = CacheEntry()
    if entry.value:
        call, shape, dtype, default_scale = entry.value
        out = empty_like_kind(q, shape, dtype)
        call.run((q, k, v, out), default_scale if scale is None else scale, device)
        return out

    problem, keys = problem_of(q, k, v, causal, target, device, exact)
    shape = problem.batch, problem.heads, problem.queries, problem.value_size
    out = empty_like_kind(q, shape, problem.dtype)
    if all(shape):
        default_scale = 1 / math.sqrt(problem.key_size or 1)
        scale = default_scale if scale is None else scale
        if new_call := run(best_plan(problem), (q, k, v, out), keys, scale, device):
            entry.value = _KnownCall(new_call, shape, problem.dtype, default_scale)
    return out


def _finite(scale: object) -> float:
    number = real_number(scale)
    if number is None or not math.isfinite(number) or isinstance(scale, bool):
        raise ContractError(f"scale is {brief(scale)}", fix="give a finite number")
    return number
