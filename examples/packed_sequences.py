"""Projects packed sequences, each by its own matrix. Windows keep every store in its sequence."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def packed_sequences(x, w, offsets, out, BM: rk.Const = 64, BN: rk.Const = 128, BK: rk.Const = 64):
    """x is [tokens, K], w [sequences, N, K], out [tokens, N]."""
    sequence, col = rk.program_id(0), rk.program_id(1) * BN
    own = slice(offsets[sequence], offsets[sequence + 1])
    tokens, weights = x[own], w[sequence]
    for row in range(0, tokens.shape[0], BM):
        acc = rk.zeros((BM, BN))
        for k in range(0, x.shape[1], BK):
            part = rk.load(tokens, (row, k), (BM, BK))
            acc = rk.mma(part, rk.load(weights, (col, k), (BN, BK)).T, acc)
        rk.store(out[own], (row, col), acc.astype(out.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    offsets = np.array([0, 20, 20, 131, 150], np.int32)
    x = rng.normal(size=(150, 208)).astype(np.float16)
    w = rng.normal(size=(4, 144, 208)).astype(np.float16)
    out = np.empty((150, 144), np.float32)
    packed_sequences[4, rk.cdiv(144, 128)](x, w, offsets, out, target=target)

    for weights, own in zip(w, map(slice, offsets, offsets[1:]), strict=True):
        np.testing.assert_allclose(out[own], x[own].astype(float) @ weights.T, atol=1e-3)
    print(f"packed_sequences is right on {target}")
