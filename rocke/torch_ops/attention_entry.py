"""The public attention functions, which reach the library as `matmul_entry`'s do."""

from __future__ import annotations

from typing import Any

from rocke.catalog import ArchTarget
from rocke.formats.torch_state import is_watched
from rocke.library.attention import api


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
    function: Any = api.attention
    if is_watched(q, k, v, sinks):
        from rocke.torch_ops.attention import attention as function
    return function(
        q=q, k=k, v=v,
        causal=causal, scale=scale, window=window, sinks=sinks, softcap=softcap,
        return_lse=return_lse, target=target, device=device,
    )  # fmt: skip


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
    function: Any = api.varlen_attention
    if is_watched(q, k, v, sinks):
        from rocke.torch_ops.attention import varlen_attention as function
    return function(
        q=q, k=k, v=v, q_offsets=q_offsets, k_offsets=k_offsets, max_queries=max_queries,
        causal=causal, scale=scale, window=window, sinks=sinks, softcap=softcap,
        return_lse=return_lse, target=target, device=device,
    )  # fmt: skip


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
    function: Any = api.paged_attention
    if is_watched(q, k_cache, v_cache, sinks):
        from rocke.torch_ops.attention import paged_attention as function
    return function(
        q=q, k_cache=k_cache, v_cache=v_cache, page_table=page_table, lengths=lengths,
        causal=causal, scale=scale, window=window, sinks=sinks, softcap=softcap,
        return_lse=return_lse, target=target, device=device,
    )  # fmt: skip


attention.__doc__ = api.attention.__doc__
varlen_attention.__doc__ = api.varlen_attention.__doc__
paged_attention.__doc__ = api.paged_attention.__doc__
