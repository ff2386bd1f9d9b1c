"""A kernel written by hand, against the library."""

from functools import partial

import torch
from hopper_classes.harness import Case, Class, Trial, sampled_rows, worst_row_error
from hopper_classes.products import BF16_TOLERANCE

import rocke as rk


@rk.kernel
def rocke_gated_mlp(x, gate, up, out, BM: rk.Const, BN: rk.Const, BK: rk.Const):
    """silu(x @ gate.T) * (x @ up.T), with the origin along K in a carried variable."""
    row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
    gated, value = rk.zeros((BM, BN), "fp32"), rk.zeros((BM, BN), "fp32")
    k = 0
    for _ in range(rk.cdiv(x.shape[1], BK)):
        tile = rk.load(x, (row, k), (BM, BK))
        gated = rk.mma(tile, rk.load(gate, (col, k), (BN, BK)).T, gated)
        value = rk.mma(tile, rk.load(up, (col, k), (BN, BK)).T, value)
        k += BK
    rk.store(out, (row, col), (gated / (1 + rk.exp(-gated)) * value).astype(out.dtype))


def gated_mlp(depth: int, small: bool) -> Trial:
    """The peer is one product with both weights, which has the same operations in its loop."""
    rows, width, depth = (256, 256, depth // 16) if small else (4096, 4096, depth)
    x = torch.randn(rows, depth, dtype=torch.bfloat16)
    both = torch.randn(2 * width, depth, dtype=torch.bfloat16) * depth**-0.5
    gate, up = both.split(width)
    out = x.new_empty(rows, width)

    def fused() -> torch.Tensor:
        launch = rocke_gated_mlp[rows // 128, width // 128]
        launch(x, gate, up, out, BM=128, BN=128, BK=64, waves=8, stages=4)
        return out

    sample = sampled_rows(rows)
    wide = x[sample].double() @ both.double().T
    gated = torch.nn.functional.silu(wide[:, :width]) * wide[:, width:]
    return Trial(
        rocke=fused,
        peers=[partial(rk.matmul, x, both.T, out_dtype="bf16")],
        error=lambda result: worst_row_error(result[sample], gated if result is out else wide),
        tolerance=2 * BF16_TOLERANCE,  # A few large products make most of a gated row.
        flops=4 * rows * width * depth,
    )


CLASSES = {
    "gated-mlp": Class(
        "A gated MLP in one kernel",
        "rk.matmul",
        [Case(f"4096x4096x{k}", partial(gated_mlp, k), peer_builds=1) for k in (4096, 8192)],
    )
}
