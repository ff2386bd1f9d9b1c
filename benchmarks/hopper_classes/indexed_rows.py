"""A product whose rows are gathered, against the same kernel on rows that lie in order."""

from functools import partial

import torch
from hopper_classes.harness import Case, Class, Trial, sampled_rows, worst_row_error
from hopper_classes.products import BF16_TOLERANCE

import rocke as rk


@rk.kernel
def rocke_product(x, rows, w, out, BM: rk.Const, BN: rk.Const, BK: rk.Const):
    """x[rows] @ w.T. Workgroups that run together share rows and columns."""
    top, left = rk.program_id(1) * BM, rk.program_id(0) * BN
    own = top if rows is None else rk.load(rows, top, BM, fill=-1)
    acc = rk.zeros((BM, BN))
    for k in range(0, x.shape[1], BK):
        acc = rk.mma(rk.load(x, (own, k), (BM, BK)), rk.load(w, (left, k), (BN, BK)).T, acc)
    rk.store(out, (top, left), acc.astype(out.dtype))


def gathered(shape: tuple[int, ...], tile: tuple[int, ...], stages: int, small: bool) -> Trial:
    m, n, k = (size // 8 for size in shape) if small else shape
    x, w = (torch.randn(size, k, dtype=torch.bfloat16) for size in (m, n))
    rows = torch.randperm(m, dtype=torch.int32)
    in_order, out = x[rows], x.new_empty(m, n)
    (bm, bn, bk), sample = tile, sampled_rows(m)
    wanted = in_order[sample].double() @ w.double().T

    def run(x: torch.Tensor, rows: torch.Tensor | None) -> torch.Tensor:
        launch = rocke_product[rk.cdiv(n, bn), rk.cdiv(m, bm)]
        launch(x, rows, w, out, BM=bm, BN=bn, BK=bk, waves=min(bm // 16, 8), stages=stages)
        return out

    return Trial(
        rocke=partial(run, x, rows),
        peers=[partial(run, in_order, None)],
        error=lambda result: worst_row_error(result[sample], wanted),
        tolerance=BF16_TOLERANCE,
        flops=2 * m * n * k,
    )


PRODUCTS = [
    ((4096, 4096, 4096), (128, 256, 64), 4),
    ((4096, 4096, 4096), (128, 128, 64), 3),
    ((4096, 4096, 4096), (128, 128, 64), 5),
    ((8192, 5760, 2880), (128, 256, 64), 4),
    ((8192, 1536, 2048), (256, 128, 64), 4),
    ((16384, 2048, 768), (128, 256, 64), 4),
    ((1000, 4096, 14336), (128, 256, 64), 3),
    ((512, 4096, 4096), (64, 128, 128), 4),
]


def case(shape: tuple[int, ...], tile: tuple[int, ...], stages: int) -> Case:
    name = "{}x{}x{} in tiles of {}x{}x{}, {} stages".format(*shape, *tile, stages)
    return Case(name, partial(gathered, shape, tile, stages), peer_builds=1)


CLASSES = {
    "indexed-rows": Class(
        "bf16 with gathered rows", "rows in order", [case(*product) for product in PRODUCTS]
    )
}
