"""`rk.attention`, `rk.paged_attention` and `rk.varlen_attention`, and the cache of their calls."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.jit.target import default_target_name
from rocke.library.attention.calls import Call, Extras, run
from rocke.library.attention.options import Options, checked_options, count_of
from rocke.library.attention.plan import best_plan
from rocke.library.attention.problem import Inputs, Problem, problem_of
from rocke.library.attention.scores import LOW_CAP
from rocke.library.attention.tables import check_tables
from rocke.runtime.arrays import device_of, empty_like_kind
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.signatures import signatures
from rocke.toolchain.selection import chosen_in_environment
from rocke.validation import MAX_INTEGER


class _KnownCall(NamedTuple):
    problem: Problem
    keys: int
    shape: tuple[int, ...]
    default_scale: float
    has_host_tables: bool
    call: Call | None = None


_calls = LaunchCache[_KnownCall]()


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    sinks: Any = None,
    softcap: float | None = None,
    return_lse: bool = False,
    target: str | ArchTarget | None = None,
    device: str | None = None,
) -> Any:
    """softmax(scale * q @ k.T) @ v on [batch, heads, sequence, head size], in q's dtype.

    k and v may have fewer heads, which groups of q's heads share. `scale` defaults to
    1 / sqrt(head size). The causal mask is aligned bottom-right; rows that see no key are zero.
    With it, a query sees the last `window` keys, its own included. `sinks[head]` is one more logit
    in the denominator. `softcap=c` makes a scaled score c * tanh(score / c). `return_lse` also
    gives the natural logarithm of each row's denominator, in fp32.
    """
    options = checked_options(causal, scale, window, softcap, return_lse)
    inputs = (q, k, v) if sinks is None else (q, k, v, sinks)
    return _attend(inputs, options, target, device)


def paged_attention(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    page_table: Any,
    lengths: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    sinks: Any = None,
    softcap: float | None = None,
    return_lse: bool = False,
    target: str | ArchTarget | None = None,
    device: str | None = None,
) -> Any:
    """As `attention`, over caches of [pages, kv heads, page size, head size], plain or scaled.

    Sequence i has `lengths[i]` keys, its queries' own included, in the pages `page_table[i]`. A
    page in use outside the cache, or a length beyond the table, is refused; on a GPU it gives NaN.
    """
    options = checked_options(causal, scale, window, softcap, return_lse)
    _require(page_table=page_table, lengths=lengths)
    return _attend((q, k_cache, v_cache, sinks, page_table, lengths), options, target, device)


def varlen_attention(
    q: Any,
    k: Any,
    v: Any,
    q_offsets: Any,
    k_offsets: Any,
    *,
    max_queries: int,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    sinks: Any = None,
    softcap: float | None = None,
    return_lse: bool = False,
    target: str | ArchTarget | None = None,
    device: str | None = None,
) -> Any:
    """As `attention`, for sequences that are packed into [tokens, heads, head size].

    Sequence i has the queries from `q_offsets[i]` up to `q_offsets[i + 1]`, at most `max_queries`,
    and likewise its keys. Offsets rise from 0 to the number of tokens.
    """
    options = checked_options(causal, scale, window, softcap, return_lse)
    _require(q_offsets=q_offsets, k_offsets=k_offsets)
    least = 1 if math.prod(getattr(q, "shape", ())) else 0
    inputs = q, k, v, sinks, None, None, q_offsets, k_offsets
    return _attend(inputs, options, target, device, count_of(max_queries, "max_queries", least))


def _require(**arrays: Any) -> None:
    for name, array in arrays.items():
        if array is None:
            raise ContractError(f"{name} is None", fix="pass an array of integers")


def _attend(
    inputs: tuple[Any, ...],
    options: Options,
    target: str | ArchTarget | None,
    device: str | None,
    max_queries: int = MAX_INTEGER,
) -> Any:
    """`inputs` has the first fields of an Inputs, which would be slower to make and to sign."""
    causal, scale, window, softcap, return_lse = options
    named = default_target_name() if target is None else target
    forms = causal, scale is not None and scale < 0, window, softcap, return_lse
    exact = signatures(inputs)
    entry: CacheEntry[_KnownCall]
    try:
        entry = _calls.entry(forms, max_queries, named, device, chosen_in_environment(), *exact)
    except TypeError:  # an option without a hash, which is refused below
        entry = CacheEntry()
    known = entry.value or _new_call(Inputs(*inputs), options, target, device, max_queries, exact)
    problem, keys, shape, default_scale, has_host_tables, call = known
    if has_host_tables:
        check_tables(Inputs(*inputs), problem, window)

    out = empty_like_kind(inputs[0], shape, problem.dtype)
    lse = empty_like_kind(out, shape[:-1], DType.FP32) if return_lse else None
    arrays, extras = (*inputs[:3], out), None
    if len(inputs) > 3 or return_lse or window or softcap:
        sinks, *tables = inputs[3:] or (None,)
        extras = Extras(lse, sinks, window, softcap, *tables)
    scale = default_scale if scale is None else scale
    if call:
        call.run(arrays, scale, device, extras)
    elif all(shape[:-1] if return_lse else shape):
        call = run(best_plan(problem), arrays, keys, scale, device, extras)
        entry.value = _KnownCall(*known[:-1], call)
    return (out, lse) if return_lse else out


def _new_call(
    inputs: Inputs,
    options: Options,
    target: str | ArchTarget | None,
    device: str | None,
    max_queries: int,
    exact: list[Any],
) -> _KnownCall:
    problem, keys = problem_of(inputs, options.causal, target, device, max_queries, exact)
    if options.softcap and options.softcap <= LOW_CAP:
        problem = problem._replace(has_low_cap=True)
    if options.window:
        keys = min(keys, options.window + problem.queries - 1)
    shape, scale = (*problem.rows, problem.value_size), 1 / math.sqrt(problem.key_size or 1)
    has_host_tables = not problem.has_known_keys and device_of(inputs.q) is None
    return _KnownCall(problem, keys, shape, scale, has_host_tables)
