"""Attention in fp64, without matrix instructions, for the tiles that fp32 cannot compute.

These functions run inside a kernel. No product or sum of 16-bit floats leaves fp64's range.
"""

import math
from typing import Any

from rocke.language import functions as rk, memory

# With one row and so few keys at a time, this needs fewer registers than the main loop.
_KEYS = 4
_BELOW_ALL_SCORES = -1e300
_SHIFT = 100


def attend_in_fp64(
    q: Any, k: Any, v: Any, out: Any, scale: Any,
    origin: Any, kv_head: Any, causal: bool, tile: tuple[int, int],
) -> None:  # fmt: skip
    """Write the tile of `out` at `origin`, which is its batch, head and first row."""
    batch, head, top = origin
    height, size = tile
    length = k.shape[2]
    first_limit = min(top + 1 + length - q.shape[2], length) if causal else length
    # NaN in an input is no reason for this slow pass: the rows that it reaches are NaN already.
    nans = rk.zeros((_KEYS, size), "bool")
    for key in range(0, first_limit - _KEYS + 1, _KEYS):
        keys = memory.load(k, (batch, kv_head, key, 0), (_KEYS, size))
        nans = nans | (keys != keys)
    if rk.max(nans):
        return
    for row in range(top, min(top + height, q.shape[2])):
        query = memory.load(q, (batch, head, row, 0), size).astype("fp64")
        if not rk.max(query != query):
            limit = min(row + 1 + length - q.shape[2], length) if causal else length
            signed = rk.where(scale < 0, -query, query)
            result = _attend(signed, k, v, (batch, kv_head), limit, rk.abs(scale))
            memory.store(out, (batch, head, row, 0), result.astype("fp32").astype(out.dtype))


def _attend(query: Any, k: Any, v: Any, matrix: Any, limit: Any, scale: Any) -> Any:
    """One row of the result, from the first `limit` keys."""
    shape = _KEYS, query.shape[0]
    peak = rk.full((), _BELOW_ALL_SCORES, "fp64")
    total, acc = rk.zeros((), "fp64"), rk.zeros(query.shape, "fp64")
    for key in range(0, limit, _KEYS):
        keys = memory.load(k, (*matrix, key, 0), shape).astype("fp64")
        is_seen = (key + rk.arange(_KEYS) < limit)[:, None]
        scores = rk.where(is_seen, rk.sum(query * keys, 1, keepdims=True), _BELOW_ALL_SCORES)
        new_peak = rk.maximum(peak, rk.max(scores))
        weights = rk.where(is_seen, _exp((scores - new_peak) * scale), 0)
        decay = _exp((peak - new_peak) * scale)
        total, peak = total * decay + rk.sum(weights), new_peak
        values = memory.load(v, (*matrix, key, 0), shape).astype("fp64")
        acc = acc * decay + rk.sum(rk.where(is_seen, weights * values, 0), 0)
    return acc * rk.where(total == 0, 0, 1 / total)


def _exp(x: Any) -> Any:
    """e^x for an fp64 x of at most 0, from fp32's exp2, shifted to reach down to 2^-226."""
    return rk.exp2((x * math.log2(math.e) + _SHIFT).astype("fp32")).astype("fp64") * 2.0**-_SHIFT
