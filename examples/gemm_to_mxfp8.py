"""A GEMM that quantises its result, ready to be the next layer's operand."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def gemm_to_mxfp8(a, b, c, BM: rk.Const = 128, BN: rk.Const = 128, BK: rk.Const = 64):
    """c[M, N] = quantize(a[M, K] @ b[N, K].T). One store writes the data and the scales."""
    row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
    acc = rk.zeros((BM, BN), "fp32")
    for k in range(0, a.shape[1], BK):
        acc = rk.mma(rk.load(a, (row, k), (BM, BK)), rk.load(b, (col, k), (BN, BK)).T, acc)
    rk.store(c, (row, col), rk.quantize(acc, c.format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    # Sums of small whole numbers are exact, so the bytes must equal the host's.
    M, N, K = 200, 120, 100
    a, b = (rng.integers(-9, 10, (rows, K)).astype(np.float16) for rows in (M, N))
    c = rk.quantize(np.zeros((M, N)), "mxfp8")
    gemm_to_mxfp8[rk.cdiv(M, 128), rk.cdiv(N, 128)](a, b, c, target=target)

    expected = rk.quantize(a.astype(np.float32) @ b.T, "mxfp8")
    np.testing.assert_array_equal(c.data, expected.data)
    np.testing.assert_array_equal(c.scales, expected.scales)
    print(f"gemm_to_mxfp8 is right on {target}")
