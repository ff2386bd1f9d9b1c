"""Attention for one new token a sequence, over a key-value cache that lies in pages."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def paged_attention(
    q, keys, values, pages, lengths, out, scale,
    GROUP: rk.Const = 16, PAGE: rk.Const = 16, STEP: rk.Const = 32, D: rk.Const = 64,
):  # fmt: skip
    """q and out are [sequence, kv head, head in its group, D]; a group has up to GROUP heads.

    keys and values are [page, kv head, PAGE, D], and pages[sequence] lists a sequence's pages.
    A page in use that lies outside the cache or the table gives the sequence NaN.
    """
    sequence, head = rk.program_id(0), rk.program_id(1)
    length, query = lengths[sequence], rk.load(q, (sequence, head, 0, 0), (GROUP, D))
    peak, total, acc = rk.full((GROUP, 1), -3e38), rk.zeros((GROUP, 1)), rk.zeros((GROUP, D))
    for start in range(0, length, STEP):
        token = start + rk.arange(STEP)
        listed = rk.gather(pages, (sequence, token // PAGE), fill=-1)
        # Unused slots may hold NaN, and 0 * NaN is NaN. Page -1 is outside, so it reads as zero.
        page = rk.where(token < length, listed, -1)
        where = (page[:, None], head, token[:, None] % PAGE, rk.arange(D))
        scores = rk.mma(query, rk.gather(keys, where).T) * scale
        scores = rk.where((page >= 0) & (page < keys.shape[0]), scores, np.nan)
        scores = rk.where(token < length, scores, -np.inf)
        new_peak = rk.maximum(peak, rk.max(scores, 1, keepdims=True))
        weights, decay = rk.exp(scores - new_peak), rk.exp(peak - new_peak)
        total, peak = total * decay + rk.sum(weights, 1, keepdims=True), new_peak
        acc = rk.mma(weights.astype(values.dtype), rk.gather(values, where), acc * decay)
    result = rk.where(total == 0, 0, acc / total)
    rk.store(out, (sequence, head, 0, 0), result.astype(out.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    lengths, pages = np.array([90, 3], np.int32), rng.permutation(12).reshape(2, 6)
    q = rng.normal(size=(2, 2, 4, 64)).astype(np.float16)
    keys, values = rng.normal(size=(2, 12, 2, 16, 64)).astype(np.float16)
    out = np.empty_like(q)
    paged_attention[2, 2](q, keys, values, pages, lengths, out, 0.125, waves=1, target=target)

    for i, length in enumerate(lengths):
        k, v = (np.hstack(cache[pages[i]]).astype(float)[:, :length] for cache in (keys, values))
        powers = np.exp(q[i] @ k.mT * 0.125)
        np.testing.assert_allclose(out[i], powers / powers.sum(2, keepdims=True) @ v, atol=3e-3)
    print(f"paged_attention is right on {target}")
