"""Flash attention."""

from __future__ import annotations

import math
from typing import Any

import rocke as rk

_LOG2_E = math.log2(math.e)


@rk.kernel
def flash_attention(
    q: Any, k: Any, v: Any, out: Any, scale: Any,
    CAUSAL: rk.Const = False, BM: rk.Const = 128, BN: rk.Const = 64, D: rk.Const = 128,
) -> None:  # fmt: skip
    """softmax(scale * q @ k.T) @ v on [batch, heads, sequence, head size], for scale >= 0."""
    row, head, batch = rk.program_id(0) * BM, rk.program_id(1), rk.program_id(2)
    kv_head, length = head // (q.shape[1] // k.shape[1]), k.shape[2]
    queries, scale = rk.load(q, (batch, head, row, 0), (BM, D)), scale * _LOG2_E

    # Each row sees the keys before its limit. Blocks that all rows see whole need no mask.
    limits, first_limit, last_limit = rk.full((BM, 1), length), length, length
    if CAUSAL:
        first_limit = row + 1 + length - q.shape[2]
        limits = rk.minimum(first_limit + rk.arange(BM)[:, None], length)
        last_limit = min(first_limit + BM - 1, length)
    unmasked = max(min(first_limit, length), 0) // BN * BN

    # A finite start keeps exp2 away from inf - inf in rows that have seen no key yet.
    peak, total, acc = rk.full((BM, 1), -1e38), rk.zeros((BM, 1)), rk.zeros((BM, D))
    for start, stop, masked in ((0, unmasked, False), (unmasked, last_limit, True)):
        for key in range(start, stop, BN):
            scores = rk.mma(queries, rk.load(k, (batch, kv_head, key, 0), (BN, D)).T)
            if masked:
                scores = rk.where(key + rk.arange(BN) < limits, scores, -math.inf)
            new_peak = rk.maximum(peak, rk.max(scores, 1, keepdims=True) * scale)
            weights, decay = rk.exp2(scores * scale - new_peak), rk.exp2(peak - new_peak)
            total, peak = total * decay + rk.sum(weights, 1, keepdims=True), new_peak
            values = rk.load(v, (batch, kv_head, key, 0), (BN, D))
            acc = rk.mma(weights.astype(v.dtype), values, acc * decay)
    rk.store(
        out, (batch, head, row, 0), (acc * rk.where(total == 0, 0, 1 / total)).astype(out.dtype)
    )
