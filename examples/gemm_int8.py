"""An int8 GEMM with one scale for each row of each operand. The sum is exact, in i32."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def gemm_int8(a, a_scale, b, b_scale, c, BM: rk.Const = 128, BN: rk.Const = 128, BK: rk.Const = 64):
    """c[M, N] = (a[M, K] * a_scale[M, None]) @ (b[N, K] * b_scale[N, None]).T"""
    row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
    acc = rk.zeros((BM, BN), "i32")
    for k in range(0, a.shape[1], BK):
        acc = rk.mma(rk.load(a, (row, k), (BM, BK)), rk.load(b, (col, k), (BN, BK)).T, acc)
    scaled = acc * rk.load(a_scale, row, BM)[:, None] * rk.load(b_scale, col, BN)
    rk.store(c, (row, col), scaled.astype(c.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    M, N, K = 200, 120, 100
    a, b = (rng.integers(-128, 128, (rows, K), np.int8) for rows in (M, N))
    a_scale, b_scale = rng.random(M, np.float32), rng.random(N, np.float32)
    c = np.empty((M, N), np.float32)
    gemm_int8[rk.cdiv(M, 128), rk.cdiv(N, 128)](a, a_scale, b, b_scale, c, target=target)

    np.testing.assert_allclose(c, a.astype(int) @ b.T * np.outer(a_scale, b_scale), rtol=1e-6)
    print(f"gemm_int8 is right on {target}")
