"""The library against Triton at its best tile, with and without TMA, and the cost of a launch."""

from functools import partial

import torch
import triton
import triton.language as tl
import triton_kernels
from hopper_classes import attention, products
from hopper_classes.harness import Case, Class, Trial, host_seconds, worst_row_error

import rocke as rk

MATMUL_OPTIONS = [
    {"BM": m, "BN": n, "BK": k, "TMA": tma, "num_warps": waves, "num_stages": stages}
    for m, n, k, waves, stages in [
        (128, 256, 64, 8, 3),
        (128, 256, 64, 8, 4),
        (256, 128, 64, 8, 3),
        (256, 128, 64, 8, 4),
        (128, 128, 64, 4, 3),
        (128, 128, 64, 4, 4),
        (128, 128, 128, 8, 3),
    ]
    for tma in (False, True)
]
ATTENTION_OPTIONS = [
    {"BM": m, "BN": n, "TDM": tma, "num_warps": waves, "num_stages": stages}
    for m, n, waves in [(128, 128, 8), (128, 64, 8), (64, 64, 4), (64, 128, 4)]
    for stages in (2, 3)
    for tma in (False, True)
]

triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))


@triton.jit
def triton_matmul(A, B, C, S, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
                  TMA: tl.constexpr):  # fmt: skip
    """C = A @ B.T for square matrices, in bands of 8 rows of tiles, through pointers or TMA."""
    band = 8 * (S // BN)
    row = (tl.program_id(0) // band * 8 + tl.program_id(0) % 8) * BM
    col = tl.program_id(0) % band // 8 * BN
    a_at = triton_kernels.open_tiles(A, S, S, BM, BK, TMA)
    b_at = triton_kernels.open_tiles(B, S, S, BN, BK, TMA)
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(S // BK):
        a, a_at = triton_kernels.next_tile(a_at, S, row, step, BM, BK, TMA)
        b, b_at = triton_kernels.next_tile(b_at, S, col, step, BN, BK, TMA, TRANSPOSE=True)
        acc = tl.dot(a, b, acc)
    tl.store(C + col + triton_kernels.offsets(S, row, BM, BN), acc.to(tl.bfloat16))


@triton.jit
def triton_add(X, Y, OUT, n, STEP: tl.constexpr):
    at = tl.program_id(0) * STEP + tl.arange(0, STEP)
    tl.store(OUT + at, tl.load(X + at, at < n) + tl.load(Y + at, at < n), at < n)


@rk.kernel
def rocke_add(x, y, out, STEP: rk.Const):
    at = rk.program_id(0) * STEP
    rk.store(out, at, rk.load(x, at, STEP) + rk.load(y, at, STEP))


def square_matmul(size: int, small: bool) -> Trial:
    trial = products.product(products.DENSE, (), size, size, size, small)
    a, b = trial.rocke.args

    def with_triton(options: dict) -> torch.Tensor:
        c = torch.empty_like(a)
        triton_matmul[(size * size // options["BM"] // options["BN"],)](a, b.T, c, size, **options)
        return c

    return trial._replace(peers=[partial(with_triton, options) for options in MATMUL_OPTIONS])


def plain_attention(small: bool) -> Trial:
    batch, heads, length, size = (1, 2, 384, 128) if small else (4, 32, 4096, 128)
    q, k, v = torch.randn(3, batch, heads, length, size, dtype=torch.float16)

    def with_triton(options: dict) -> torch.Tensor:
        out = torch.empty_like(q)
        launch = triton_kernels.attention[length // options["BM"], batch * heads]
        launch(q, k, v, out, length, size**-0.5, BK=size, **options)
        return out

    peers = [partial(with_triton, options) for options in ATTENTION_OPTIONS]
    return attention.trial_of(q, k, v, causal=False)._replace(peers=peers)


def launch_cost(_small: bool, size: int = 1024) -> Trial:
    x, y, ours, theirs = torch.randn(4, size)

    def with_rocke() -> torch.Tensor:
        rocke_add[1](x, y, ours, STEP=size)
        return ours

    def with_triton() -> torch.Tensor:
        triton_add[(1,)](x, y, theirs, size, STEP=size)
        return theirs

    wanted = x.double() + y.double()
    return Trial(with_rocke, [with_triton], partial(worst_row_error, wanted=wanted), 1e-7)


CLASSES = {
    "triton": Class(
        "Square bf16 products and fp16 attention",
        "Triton",
        [
            Case("4096x4096x4096", partial(square_matmul, 4096), len(MATMUL_OPTIONS)),
            Case("8192x8192x8192", partial(square_matmul, 8192), len(MATMUL_OPTIONS)),
            Case("attention 4x32x4096x128", plain_attention, len(ATTENTION_OPTIONS)),
        ],
    ),
    "launch": Class(
        "Host time of a cached launch", "Triton", [Case("add", launch_cost, 1)], host_seconds
    ),
}
