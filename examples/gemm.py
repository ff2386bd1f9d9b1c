"""The plain GEMM. One source serves fp16, bf16, fp8 and every block-scaled format."""

import rocke as rk


@rk.kernel
def gemm(a, b, c, BM: rk.Const = 128, BN: rk.Const = 128, BK: rk.Const = 128):
    """c[M, N] = a[M, K] @ b[N, K].T, for plain and block-scaled operands alike."""
    row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
    acc = rk.zeros((BM, BN), "fp32")
    for k in range(0, a.shape[1], BK):
        x = rk.load(a, (row, k), (BM, BK))
        w = rk.load(b, (col, k), (BN, BK))
        acc = rk.mma(x, w.T, acc)
    rk.store(c, (row, col), acc.astype(c.dtype))
