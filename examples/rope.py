"""Rotary position embedding, for pairs that are neighbours or half a head apart."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def rope(
    x: rk.Tensor, positions: rk.Tensor, frequencies: rk.Tensor, out: rk.Tensor,
    D: rk.Const = 128, INTERLEAVED: rk.Const = False, TOKENS: rk.Const = 2, HEADS: rk.Const = 8,
) -> None:  # fmt: skip
    """x is [tokens, heads, D], and `out` may be x. Pair i turns by position * frequencies[i]."""
    token, head = rk.program_id(0) * TOKENS, rk.program_id(1) * HEADS
    if INTERLEAVED:
        pairs = rk.load(x, (token, head, 0), (TOKENS, HEADS, D))
        a, b = pairs[..., ::2], pairs[..., 1::2]
    else:
        a, b = (rk.load(x, (token, head, at), (TOKENS, HEADS, D // 2)) for at in (0, D // 2))
    position = rk.load(positions, token, TOKENS).astype("fp32")
    angle = position[:, None, None] * rk.load(frequencies, 0, D // 2)
    sin, cos = rk.sin(angle), rk.cos(angle)
    a, b = (a * cos - b * sin).astype(out.dtype), (a * sin + b * cos).astype(out.dtype)
    if INTERLEAVED:
        rk.store(out, (token, head, 0), rk.stack([a, b], -1).reshape(TOKENS, HEADS, D))
    else:
        rk.store(out, (token, head, 0), a)
        rk.store(out, (token, head, D // 2), b)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    x, positions = rng.normal(size=(9, 5, 128)).astype(np.float32), rng.integers(0, 10**6, 9)
    frequencies, out = (500000 ** -(np.arange(64) / 64)).astype(np.float32), np.empty_like(x)
    rope[rk.cdiv(9, 2), rk.cdiv(5, 8)](x, positions, frequencies, out, target=target)

    angles = positions[:, None, None].astype(np.float32) * frequencies
    turned = (x[..., :64] + 1j * x[..., 64:]) * np.exp(1j * angles.astype(float))
    np.testing.assert_allclose(out, np.concatenate([turned.real, turned.imag], -1), atol=1e-6)
    print(f"rope is right on {target}")
