"""Checks rocke on an H100, then times it against Triton, cuBLAS and torch, interleaved in one run.

Needs torch and Triton. Each figure is the median over all rounds, and a round times every
contender in turn, so that clocks and temperature treat them alike.
"""

import sys
import time
from statistics import median

import torch
import triton
import triton.language as tl
import triton_kernels

import rocke as rk

ROUNDS, LAUNCHES = 7, 10
FLUSH_BYTES = 256 << 20

MATMUL_CONFIGS = [
    triton.Config({"BM": m, "BN": n, "BK": k, "TMA": tma}, num_warps=waves, num_stages=stages)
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


@triton.autotune(MATMUL_CONFIGS, key=["S"])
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


ATTENTION_CONFIGS = [
    triton.Config({"BM": m, "BN": n, "TDM": tma}, num_warps=waves, num_stages=stages)
    for m, n, waves in [(128, 128, 8), (128, 64, 8), (64, 64, 4), (64, 128, 4)]
    for stages in (2, 3)
    for tma in (False, True)
]
triton_attention = triton.autotune(ATTENTION_CONFIGS, key=["S"])(triton_kernels.attention)


@triton.jit
def triton_add(X, Y, OUT, n, STEP: tl.constexpr):
    at = tl.program_id(0) * STEP + tl.arange(0, STEP)
    tl.store(OUT + at, tl.load(X + at, at < n) + tl.load(Y + at, at < n), at < n)


@rk.kernel
def rocke_add(x, y, out, STEP: rk.Const):
    at = rk.program_id(0) * STEP
    rk.store(out, at, rk.load(x, at, STEP) + rk.load(y, at, STEP))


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


def check(contenders, wanted, tolerance):
    for name, run in contenders.items():
        error = float((run().double() - wanted).norm() / wanted.norm())
        if not error < tolerance:
            sys.exit(f"{name} is wrong: its relative error is {error:.2g}")


def device_seconds(contenders):
    """L2 is flushed before each launch, by reads, which leave nothing to write back."""
    flush, spans = torch.zeros(FLUSH_BYTES // 4, device="cuda"), {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            for _ in range(LAUNCHES):
                events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
                for _ in range(3):  # Long enough to hide the host's time as well.
                    flush.sum()
                events[0].record()
                run()
                events[1].record()
                spans[name].append(events)
            torch.cuda.synchronize()
    return {name: median(a.elapsed_time(b) for a, b in s) / 1000 for name, s in spans.items()}


def report(title, seconds, flops=None):
    def figure(time):
        return f"{flops / time / 1e12:.0f} TFLOPS" if flops else f"{time * 1e6:.1f} us"

    others = [
        f"{name} {figure(time)} (rocke is {time / seconds['rocke']:.2f}x as fast)"
        for name, time in seconds.items()
        if name != "rocke"
    ]
    print(f"{title}: rocke {figure(seconds['rocke'])}; {'; '.join(others)}", flush=True)


def square_matmul(size):
    a, b = torch.randn(2, size, size, device="cuda", dtype=torch.bfloat16)

    def with_triton():
        c = torch.empty_like(a)
        triton_matmul[lambda meta: (size * size // meta["BM"] // meta["BN"],)](a, b, c, size)
        return c

    contenders = {
        "rocke": lambda: rk.matmul(a, b.T, out_dtype="bf16"),
        "Triton": with_triton,
        "cuBLAS": lambda: a @ b.T,
    }
    check(contenders, a.double() @ b.double().T, 3e-3)
    report(f"bf16 {size}^3", device_seconds(contenders), 2 * size**3)


def gated_mlp(rows=4096, width=4096, depth=4096):
    """Against one product with both weights, which has the same operations in its loop."""
    x = torch.randn(rows, depth, device="cuda", dtype=torch.bfloat16)
    both = torch.randn(2 * width, depth, device="cuda", dtype=torch.bfloat16) * depth**-0.5
    (gate, up), out = both.split(width), x.new_empty(rows, width)

    def fused():
        launch = rocke_gated_mlp[rows // 128, width // 128]
        launch(x, gate, up, out, BM=128, BN=128, BK=64, waves=8, stages=4)
        return out

    wide = x.double() @ both.double().T
    check({"rocke": fused}, torch.nn.functional.silu(wide[:, :width]) * wide[:, width:], 3e-3)
    contenders = {"rocke": fused, "rk.matmul": lambda: rk.matmul(x, both.T, out_dtype="bf16")}
    flops = 4 * rows * width * depth
    report(f"gated MLP {rows}x{width}x{depth}", device_seconds(contenders), flops)


def mxfp4_weights(rows=16, size=8192):
    x = torch.randn(rows, size, device="cuda", dtype=torch.bfloat16)
    host = rk.quantize((torch.randn(size, size) * torch.rand(size, 1)).numpy(), "mxfp4")
    packed = rk.ScaledTensor(
        *(torch.from_numpy(p).cuda() for p in (host.data, host.scales)), "mxfp4"
    ).T
    wide = torch.from_numpy(host.dequantize()).cuda().bfloat16().T
    contenders = {
        "rocke": lambda: rk.matmul(x, packed, out_dtype="bf16"),
        "cuBLAS": lambda: x @ wide,
    }
    check(contenders, x.double() @ wide.double(), 3e-3)
    report(f"{rows} rows x MXFP4 {size}^2", device_seconds(contenders))


def attention(batch=4, heads=32, length=4096, size=128):
    q, k, v = torch.randn(3, batch, heads, length, size, device="cuda", dtype=torch.float16)

    def with_triton():
        out = torch.empty_like(q)
        launch = triton_attention[lambda meta: (length // meta["BM"], batch * heads)]
        launch(q, k, v, out, length, size**-0.5, BK=size)
        return out

    contenders = {
        "rocke": lambda: rk.attention(q, k, v),
        "Triton": with_triton,
        "torch": lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v),
    }
    heads_of = zip(*(x.flatten(0, 1).double() for x in (q, k, v)), strict=True)
    wanted = torch.stack([(a @ b.T * size**-0.5).softmax(-1) @ c for a, b, c in heads_of])
    check(contenders, wanted.view(q.shape), 1e-3)
    flops = 4 * batch * heads * length**2 * size
    report(f"attention {batch}x{heads}x{length}x{size}", device_seconds(contenders), flops)


def launch_cost(size=1024, repeats=500):
    x, y, out = torch.randn(3, size, device="cuda")
    contenders = {
        "rocke": lambda: (rocke_add[1](x, y, out, STEP=size), out)[1],
        "Triton": lambda: (triton_add[(1,)](x, y, out, size, STEP=size), out)[1],
    }
    for name, run in contenders.items():
        out.zero_()
        check({name: run}, (x + y).double(), 1e-7)
    times = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(repeats):
                run()
            times[name].append((time.perf_counter() - started) / repeats)
    report("host time of a cached launch", {name: median(t) for name, t in times.items()})


if __name__ == "__main__":
    triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    square_matmul(4096)
    square_matmul(8192)
    gated_mlp()
    gated_mlp(depth=8192)
    mxfp4_weights()
    attention()
    launch_cost()
