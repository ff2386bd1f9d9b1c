"""A product with indexed rows, as in a mixture of experts, and its dense twin."""

import rocke as rk


@rk.kernel
def expert_product(a, b, c, tokens, experts, BM: rk.Const, BN: rk.Const, BK: rk.Const):
    """c[i] = a[tokens[i]] @ b[experts[i // BM]].T. With None for `tokens`, it takes a[i]."""
    row, column = rk.program_id(0) * BM, rk.program_id(1) * BN
    expert = experts[rk.program_id(0)]
    rows = row if tokens is None else rk.load(tokens, (row,), (BM,))
    acc = rk.zeros((BM, BN), "fp32")
    for k in range(0, a.shape[1], BK):
        x = rk.load(a, (rows, k), (BM, BK))
        w = rk.load(b, (expert, column, k), (BN, BK))
        acc = rk.mma(x, w.T, acc)
    rk.store(c, (row, column), acc.astype(c.dtype))
