"""Attention in fp64, without matrix instructions, for the tiles that fp32 cannot compute.

These functions run inside a kernel. No product or sum of 16-bit floats leaves fp64's range.
"""

import math
from typing import Any

from rocke.language import functions as rk, memory

# Few enough that this needs fewer registers than the main loop.
_ROWS, _KEYS = 4, 4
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
    for row in range(top, min(top + height, q.shape[2]), _ROWS):
        queries = memory.load(q, (batch, head, row, 0), (_ROWS, size)).astype("fp64")
        queries = rk.where(scale < 0, -queries, queries)
        limits = rk.full((_ROWS, 1), length)
        if causal:
            limits = rk.minimum(row + 1 + length - q.shape[2] + rk.arange(_ROWS)[:, None], length)
        peak = rk.full((_ROWS, 1), _BELOW_ALL_SCORES, "fp64")
        total, acc = rk.zeros((_ROWS, 1), "fp64"), rk.zeros((_ROWS, size), "fp64")
        for key in range(0, length, _KEYS):
            keys = memory.load(k, (batch, kv_head, key, 0), (_KEYS, size)).astype("fp64")
            is_seen = key + rk.arange(_KEYS) < limits
            scores = rk.where(is_seen, rk.sum(queries[:, None] * keys, 2), _BELOW_ALL_SCORES)
            new_peak = rk.maximum(peak, rk.max(scores, 1, keepdims=True))
            weights = rk.where(is_seen, _exp((scores - new_peak) * rk.abs(scale)), 0)
            decay = _exp((peak - new_peak) * rk.abs(scale))
            total, peak = total * decay + rk.sum(weights, 1, keepdims=True), new_peak
            values = memory.load(v, (batch, kv_head, key, 0), (_KEYS, size)).astype("fp64")
            acc = acc * decay + rk.sum(weights[:, :, None] * values, 1)
        result = acc * rk.where(total == 0, 0, 1 / total)
        memory.store(out, (batch, head, row, 0), result.astype("fp32").astype(out.dtype))


def _exp(x: Any) -> Any:
    """e^x for an fp64 x of at most 0, from fp32's exp2, shifted to reach down to 2^-226."""
    return rk.exp2((x * math.log2(math.e) + _SHIFT).astype("fp32")).astype("fp64") * 2.0**-_SHIFT
