"""MXFP4 weights with bf16 activations. bf16 holds every scaled weight exactly."""

import argparse

import numpy as np
from ml_dtypes import bfloat16

import rocke as rk


@rk.kernel
def gemm_mxfp4_weights(x, w, c, BM: rk.Const = 64, BN: rk.Const = 128, BK: rk.Const = 128):
    """c[M, N] = x[M, K] @ w[N, K].T"""
    row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
    acc = rk.zeros((BM, BN), "fp32")
    for k in range(0, x.shape[1], BK):
        weights = rk.load(w, (col, k), (BN, BK)).dequantize(x.dtype)
        acc = rk.mma(rk.load(x, (row, k), (BM, BK)), weights.T, acc)
    rk.store(c, (row, col), acc.astype(c.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    M, N, K = 50, 200, 288
    x, w = rng.normal(size=(M, K)).astype(bfloat16), rk.quantize(rng.normal(size=(N, K)), "mxfp4")
    c = np.empty((M, N), np.float32)
    gemm_mxfp4_weights[rk.cdiv(M, 64), rk.cdiv(N, 128)](x, w, c, target=target)

    np.testing.assert_allclose(c, x.astype(float) @ w.dequantize().T, atol=1e-3)
    print(f"gemm_mxfp4_weights is right on {target}")
