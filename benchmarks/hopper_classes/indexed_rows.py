"""A product whose rows are gathered or in windows, against the same kernel on plain rows."""

from functools import partial

import torch
from hopper_classes.harness import Case, Class, Trial, sampled_rows, worst_row_error
from hopper_classes.products import BF16_TOLERANCE

import rocke as rk


@rk.kernel
def rocke_product(x, rows, height, w, out, BM: rk.Const, BN: rk.Const, BK: rk.Const):
    """x[rows] @ w.T. With a `height`, each tile reads a window of that many rows."""
    top, left = rk.program_id(1) * BM, rk.program_id(0) * BN
    own = top if rows is None else rk.load(rows, top, BM, fill=-1)
    if height is not None:
        x, own = x[top : top + height], 0
    acc = rk.zeros((BM, BN))
    for k in range(0, x.shape[1], BK):
        acc = rk.mma(rk.load(x, (own, k), (BM, BK)), rk.load(w, (left, k), (BN, BK)).T, acc)
    rk.store(out, (top, left), acc.astype(out.dtype))


def trial(
    shape: tuple[int, ...], tile: tuple[int, ...], stages: int, missing: int | None, small: bool
) -> Trial:
    """Gathered rows; or windows that lack `missing` of a tile's rows, zeros for the peer."""
    m, n, k = (size // 8 for size in shape) if small else shape
    x, w = (torch.randn(size, k, dtype=torch.bfloat16) for size in (m, n))
    (bm, bn, bk), sample, out = tile, sampled_rows(m), x.new_empty(m, n)
    if missing is None:
        rows, height = torch.randperm(m, dtype=torch.int32), None
        in_order = x[rows]
    else:
        rows, height = None, bm - missing
        in_order, sample = (
            x * (torch.arange(m) % bm < height)[:, None],
            sample[sample % bm < height],
        )
    wanted = in_order[sample].double() @ w.double().T

    def run(*operand: object) -> torch.Tensor:
        launch = rocke_product[rk.cdiv(n, bn), rk.cdiv(m, bm)]
        launch(*operand, w, out, BM=bm, BN=bn, BK=bk, waves=min(bm // 16, 8), stages=stages)
        return out

    return Trial(
        rocke=partial(run, x, rows, height),
        peers=[partial(run, in_order, None, None)],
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


def case(shape: tuple[int, ...], tile: tuple[int, ...], stages: int, missing: int | None) -> Case:
    name = "{}x{}x{} by {}x{}x{}, {} stages".format(*shape, *tile, stages)
    name += ", cut" if missing else ""
    return Case(name, partial(trial, shape, tile, stages, missing), peer_builds=1)


CLASSES = {
    "indexed-rows": Class(
        "bf16 with gathered rows", "plain rows", [case(*each, None) for each in PRODUCTS]
    ),
    "windowed-rows": Class(
        "bf16 with rows in windows",
        "plain rows",
        [case(*each, missing) for missing in (0, 5) for each in PRODUCTS[::2]],
    ),
}
