"""Products whose block scales no matrix instruction takes, as a user would write them.

Both compute c = a @ b.T.
"""

import rocke as rk


@rk.kernel
def widened_weights(a, b, c, BM: rk.Const, BN: rk.Const, BK: rk.Const):
    """b has block scales, which go into its elements."""
    row, column = rk.program_id(0) * BM, rk.program_id(1) * BN
    acc = rk.zeros((BM, BN), "fp32")
    for k in range(0, a.shape[1], BK):
        x = rk.load(a, (row, k), (BM, BK))
        w = rk.load(b, (column, k), (BN, BK)).without_tensor_scale()
        acc = rk.mma(x, w.dequantize(a.dtype).T, acc)
    if b.tensor_scale is not None:
        acc = acc * b.tensor_scale
    rk.store(c, (row, column), acc.astype(c.dtype))


@rk.kernel
def scaled_sums(a, b, c, BM: rk.Const, BN: rk.Const, BK: rk.Const):
    """Both have block scales, which go into each block's sum."""
    row, column = rk.program_id(0) * BM, rk.program_id(1) * BN
    acc = rk.zeros((BM, BN), "fp32")
    size = a.format.block_k
    for k in range(0, a.shape[1], BK):
        x = rk.load(a, (row, k), (BM, BK))
        w = rk.load(b, (column, k), (BN, BK)).T
        for block in rk.static_range(BK // size):
            start, end = block * size, (block + 1) * size
            partial = rk.mma(x.data[:, start:end], w.data[start:end, :])
            scales = x.scales[:, block : block + 1] * w.scales[block : block + 1, :]
            acc += partial.astype("fp32") * scales
    rk.store(c, (row, column), acc.astype(c.dtype))
