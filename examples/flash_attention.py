"""Flash attention, causal or not, with grouped heads.

`rk.attention` runs this loop. It also packs and splits the work of few queries, orders the tiles,
and adds a second pass for scores and values too large for the loop.
"""

import argparse
import math

import numpy as np

import rocke as rk


@rk.kernel
def flash_attention(
    q, k, v, out, scale,
    CAUSAL: rk.Const = False, BM: rk.Const = 128, BN: rk.Const = 64, D: rk.Const = 128,
):  # fmt: skip
    """softmax(scale * q @ k.T) @ v on [batch, heads, sequence, head size], for scale > 0."""
    # The grid is (row tiles * heads * batch,), or within a target's limits those three as axes.
    tiles = max(rk.cdiv(q.shape[2], BM), 1)
    row, matrix = rk.program_id(0) % tiles * BM, rk.program_id(0) // tiles
    head = matrix % q.shape[1] + rk.program_id(1)
    batch = matrix // q.shape[1] + rk.program_id(2)
    kv_head, length = head // (q.shape[1] // k.shape[1]), k.shape[2]
    queries, scale = rk.load(q, (batch, head, row, 0), (BM, D)), scale * math.log2(math.e)

    # Each row sees the keys before its limit. Blocks that all rows see whole need no mask.
    limits, first_limit, last_limit = rk.full((BM, 1), length), length, length
    if CAUSAL:
        first_limit = row + 1 + length - q.shape[2]
        limits = rk.minimum(first_limit + rk.arange(BM)[:, None], length)
        last_limit = min(first_limit + BM - 1, length)
    unmasked = max(min(first_limit, length), 0) // BN * BN

    # The largest weight is at least 2^headroom and not 1, so that small ones survive in v's dtype.
    # It may grow by 2^slack before its row's peak moves, so that acc seldom needs rescaling.
    headroom, slack = 12 if v.dtype.largest < 2**16 else 40, 3.75
    # A finite start avoids inf - inf in rows that have seen no key yet.
    peak, total, acc = rk.full((BM, 1), -1e38), rk.zeros((BM, 1)), rk.zeros((BM, D))
    for start, stop, masked in ((0, unmasked, False), (unmasked, last_limit, True)):
        for key in range(start, stop, BN):
            scores = rk.mma(queries, rk.load(k, (batch, kv_head, key, 0), (BN, D)).T)
            if masked:
                scores = rk.where(key + rk.arange(BN) < limits, scores, -math.inf)
            highest = rk.max(scores, 1, keepdims=True) * scale - headroom
            new_peak = rk.where(highest <= peak + slack, peak, highest)
            weights, decay = rk.exp2(scores * scale - new_peak), rk.exp2(peak - new_peak)
            total, peak = total * decay + rk.sum(weights, 1, keepdims=True), new_peak
            values = rk.load(v, (batch, kv_head, key, 0), (BN, D))
            acc = rk.mma(weights.astype(v.dtype), values, acc * decay)
    result = acc * rk.where(total == 0, 0, 1 / total)
    rk.store(out, (batch, head, row, 0), result.astype(out.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    q = rng.normal(size=(1, 4, 150, 64)).astype(np.float16)
    k, v = rng.normal(size=(2, 1, 2, 200, 64)).astype(np.float16)
    out = np.empty_like(q)
    flash_attention[rk.cdiv(150, 128) * 4](q, k, v, out, 0.125, CAUSAL=True, D=64, target=target)

    k, v = k.repeat(2, 1).astype(float), v.repeat(2, 1).astype(float)
    powers = np.exp(0.125 * q @ k.mT) * np.tri(150, 200, 50)
    np.testing.assert_allclose(out, powers / powers.sum(-1, keepdims=True) @ v, atol=2e-3)
    print(f"flash attention is right on {target}")
