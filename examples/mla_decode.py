"""Multi-head latent attention for one new token a sequence. Keys and values are the same rows."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def mla_decode(
    q, cache, pages, lengths, out, scale,
    HEADS: rk.Const = 16, PAGE: rk.Const = 64, STEP: rk.Const = 32,
    LATENT: rk.Const = 512, ROTARY: rk.Const = 64,
):  # fmt: skip
    """q is [sequence, head, LATENT + ROTARY], and out [sequence, head, LATENT].

    cache is [slot, LATENT + ROTARY], and pages[sequence] lists a sequence's runs of PAGE slots.
    """
    sequence, head = rk.program_id(0), rk.program_id(1) * HEADS
    length, query = lengths[sequence], rk.load(q, (sequence, head, 0), (HEADS, LATENT + ROTARY))
    peak, total = rk.full((HEADS, 1), -3e38), rk.zeros((HEADS, 1))
    acc = rk.zeros((HEADS, LATENT))
    for start in range(0, length, STEP):
        token = start + rk.arange(STEP)
        # Unused slots may hold NaN, and 0 * NaN is NaN. Slot -1 is outside, so it reads as zero.
        slots = rk.where(token < length, pages[sequence, token // PAGE] * PAGE + token % PAGE, -1)
        rows = rk.load(cache, (slots, 0), (STEP, LATENT + ROTARY))
        # Every wave computes all scores, and then its own columns of the output from them.
        scores = rk.mma(query, rows.T, wave_grid=(1, 1)) * scale
        scores = rk.where(token < length, scores, -np.inf)
        new_peak = rk.maximum(peak, rk.max(scores, 1, keepdims=True))
        weights, decay = rk.exp(scores - new_peak), rk.exp(peak - new_peak)
        total, peak = total * decay + rk.sum(weights, 1, keepdims=True), new_peak
        acc = rk.mma(weights.astype(cache.dtype), rows[:, :LATENT], acc * decay)
    result = rk.where(total == 0, 0, acc / total)
    rk.store(out, (sequence, head, 0), result.astype(out.dtype))


def options_for(target):
    """A wgmma has 64 rows, and 64 KiB of LDS hold too few steps of 32 tokens."""
    if target == "sm_90":
        return {"HEADS": 64, "STEP": 32, "waves": 8}
    return {"HEADS": 16, "STEP": 32 if target in ("gfx950", "gfx1250") else 16, "waves": 4}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    lengths, pages = np.array([90, 3], np.int32), rng.permutation(4).reshape(2, 2).astype(np.int32)
    q = rng.normal(size=(2, 20, 576)).astype(np.float16)
    cache = rng.normal(size=(4 * 64, 576)).astype(np.float16)
    out = np.empty((2, 20, 512), np.float16)
    options = options_for(target)
    grid = 2, rk.cdiv(20, options["HEADS"])
    mla_decode[grid](q, cache, pages, lengths, out, 0.04, target=target, **options)

    for i, length in enumerate(lengths):
        rows = np.vstack(cache.reshape(4, 64, 576)[pages[i]]).astype(float)[:length]
        powers = np.exp(q[i] @ rows.T * 0.04)
        wanted = powers / powers.sum(1, keepdims=True) @ rows[:, :512]
        np.testing.assert_allclose(out[i], wanted, atol=3e-3)
    print(f"mla_decode is right on {target}")
