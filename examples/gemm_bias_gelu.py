"""A linear layer with its bias and GELU fused into the GEMM."""

import argparse
import math

import numpy as np

import rocke as rk


def gelu(x):
    return 0.5 * x * (1 + rk.erf(x * 0.5**0.5))


@rk.kernel
def gemm_bias_gelu(a, b, bias, c, BM: rk.Const = 128, BN: rk.Const = 128, BK: rk.Const = 64):
    """c[M, N] = gelu(a[M, K] @ b[N, K].T + bias[N])"""
    row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
    acc = rk.zeros((BM, BN), "fp32")
    for k in range(0, a.shape[1], BK):
        acc = rk.mma(rk.load(a, (row, k), (BM, BK)), rk.load(b, (col, k), (BN, BK)).T, acc)
    rk.store(c, (row, col), gelu(acc + rk.load(bias, col, BN)).astype(c.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    M, N, K = 200, 120, 100
    a, b = (rng.normal(0, 0.4, (rows, K)).astype(np.float16) for rows in (M, N))
    bias, c = rng.normal(size=N).astype(np.float32), np.empty((M, N), np.float32)
    gemm_bias_gelu[rk.cdiv(M, 128), rk.cdiv(N, 128)](a, b, bias, c, target=target)

    x = a.astype(float) @ b.astype(float).T + bias
    np.testing.assert_allclose(c, x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)), atol=1e-4)
    print(f"gemm_bias_gelu is right on {target}")
