"""The host's time for a size that is new to the process, of which a server meets many."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import torch
from hopper_classes import attention
from hopper_classes.harness import Case, Class, Run, Trial, worst_row_error
from hopper_classes.operands import random_operand
from hopper_classes.products import BF16_TOLERANCE, FP8_BLOCKS, FP8_TOLERANCE
from torch.nn.attention import SDPBackend, sdpa_kernel

import rocke as rk

MAX_ROWS = 512
STALL_SECONDS = 1e-3


class Sweep:
    """Makes each call once, and times it. Its result is the last row of each call's."""

    def __init__(self, calls: Sequence[Run]) -> None:
        self.calls = calls
        self.seconds: list[float] = []

    def __call__(self) -> torch.Tensor:
        rows = []
        for call in self.calls:
            started = time.perf_counter()
            result = call()
            self.seconds.append(time.perf_counter() - started)
            rows.append(result.flatten(0, -2)[-1].clone())
            torch.cuda.synchronize()
        return torch.stack(rows)


def first_call_seconds(sweeps: Sequence[Sweep]) -> list[float]:
    """Sizes are new only once, so these are the times of the calls that were checked."""
    seconds = sweeps[0].seconds
    stalls = sum(each > STALL_SECONDS for each in seconds)
    print(f"  {len(seconds)} sizes take {sum(seconds):.2f} s, with {stalls} stalls over 1 ms:")
    return [median(sweep.seconds) for sweep in sweeps]


def trial_of(ours: list[Run], theirs: list[Run], wanted: torch.Tensor, tolerance: float) -> Trial:
    return Trial(Sweep(ours), [Sweep(theirs)], partial(worst_row_error, wanted=wanted), tolerance)


def sizes_up_to(count: int, small: bool) -> range:
    return range(1, count + 1, 37 if small else 1)


def rows(formats: tuple[str, str], n: int, k: int, small: bool) -> Trial:
    a = random_operand(formats[0], (MAX_ROWS, k))
    weight = random_operand(formats[1], (512 if small else n, k))
    sizes = sizes_up_to(MAX_ROWS, small)
    b, wide_a, wide_b = weight.tensor.mT, a.values.bfloat16(), weight.values.bfloat16().mT
    return trial_of(
        [partial(rk.matmul, a.tensor[:m], b, out_dtype="bf16") for m in sizes],
        [partial(torch.matmul, wide_a[:m], wide_b) for m in sizes],
        a.values[[m - 1 for m in sizes]] @ weight.values.mT,
        FP8_TOLERANCE if formats == FP8_BLOCKS else BF16_TOLERANCE,
    )


def batches(small: bool) -> Trial:
    a, b = torch.randn(2, 256, 128, 128, dtype=torch.bfloat16)
    sizes = sizes_up_to(len(a), small)
    return trial_of(
        [partial(rk.matmul, a[:count], b[:count], out_dtype="bf16") for count in sizes],
        [partial(torch.matmul, a[:count], b[:count]) for count in sizes],
        (a[:, -1:].double() @ b.double())[[count - 1 for count in sizes], 0],
        BF16_TOLERANCE,
    )


def groups(small: bool, count: int = 8, n: int = 1536, k: int = 2048) -> Trial:
    a = torch.randn(MAX_ROWS, k, dtype=torch.bfloat16)
    b = torch.randn(count, n, k, dtype=torch.bfloat16).mT
    sizes = sizes_up_to(MAX_ROWS, small)
    offsets = {m: (torch.arange(count + 1) * m // count).int() for m in sizes}
    return trial_of(
        [partial(rk.grouped_matmul, a[:m], b, offsets[m], out_dtype="bf16") for m in sizes],
        [partial(torch._grouped_mm, a[:m], b, offsets[m][1:]) for m in sizes],
        a[[m - 1 for m in sizes]].double() @ b[-1].double(),
        BF16_TOLERANCE,
    )


def with_flash_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """cuDNN would build a graph for each length."""
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def keys(prefix: Callable[[torch.Tensor, int], torch.Tensor], small: bool) -> Trial:
    q = torch.randn(2, 32, 1, 128, dtype=torch.bfloat16)
    k, v = torch.randn(2, 2, 8, 1280, 128, dtype=torch.bfloat16)
    lengths = [1024 + more for more in sizes_up_to(256, small)]
    calls = [(q, prefix(k, length), prefix(v, length)) for length in lengths]
    scores = k[-1, -1].double() @ q[-1, -1, 0].double() * 128**-0.5
    return trial_of(
        [partial(rk.attention, *call) for call in calls],
        [partial(with_flash_attention, *call) for call in calls],
        torch.stack([scores[:n].softmax(0) @ v[-1, -1, :n].double() for n in lengths]),
        attention.TOLERANCE[q.dtype],
    )


def sliced(cache: torch.Tensor, length: int) -> torch.Tensor:
    return cache[:, :, :length]


def copied(cache: torch.Tensor, length: int) -> torch.Tensor:
    return cache[:, :, :length].contiguous()


CASES = [
    Case("rows of bf16, Qwen3-8B o", partial(rows, ("bf16", "bf16"), 4096, 4096)),
    Case("rows of bf16 x MXFP4, gpt-oss o", partial(rows, ("bf16", "mxfp4"), 2880, 4096)),
    Case("rows of FP8 blocks, DeepSeek-V3 experts", partial(rows, FP8_BLOCKS, 4096, 7168)),
    Case("batch sizes", batches),
    Case("rows in 8 groups", groups),
    Case("keys, in slices of a cache", partial(keys, sliced)),
    Case("keys, in contiguous caches", partial(keys, copied)),
]
CLASSES = {"new-sizes": Class("Host time of a new size", "torch", CASES, first_call_seconds)}
