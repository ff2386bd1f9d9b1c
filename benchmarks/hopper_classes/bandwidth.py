"""The examples that memory limits, against a device copy that moves as many bytes."""

import runpy
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
from hopper_classes.harness import Case, Class, Run, Trial, sampled_rows, worst_row_error
from hopper_classes.products import BF16_TOLERANCE

import rocke as rk

EXAMPLES = Path(__file__).parents[2] / "examples"
DROP_RATE = 0.1
# Each kernel's tile and waves.
DROPOUT = {"BLOCK": 2048, "waves": 4}
LOSS = {"STEP": 4096, "waves": 4}
GRADIENT = {"STEP": 4096, "waves": 4}
ROPE = {"TOKENS": 2, "HEADS": 8, "waves": 4}


@cache
def example(name: str) -> dict[str, rk.Kernel]:
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def against_copy(
    run: Run, moved_bytes: int, error: Callable[[torch.Tensor], float], tolerance: float
) -> Trial:
    """The copy reads half of `moved_bytes`, and writes the other half."""
    source = torch.randn(moved_bytes // 8, dtype=torch.float32)
    copy = torch.empty_like(source)
    return Trial(
        rocke=run,
        peers=[partial(copy.copy_, source)],
        error=lambda result: 0.0 if result is copy else error(result),
        tolerance=tolerance,
    )


def dropout(size: int, small: bool) -> Trial:
    size = size % 2**20 + 2**20 if small else size
    x = torch.rand(size, dtype=torch.bfloat16) + 1
    out, kernel = torch.empty_like(x), example("dropout")["dropout"]

    def run() -> torch.Tensor:
        kernel[rk.cdiv(size, DROPOUT["BLOCK"])](x, out, DROP_RATE, 1234, **DROPOUT)
        return out

    def error(result: torch.Tensor) -> float:
        """Of the last elements: their values, or the share that was dropped."""
        found, wanted = result[-(2**20) :], x[-(2**20) :].double() / (1 - DROP_RATE)
        is_kept = found != 0
        share = 1 - float(is_kept.double().mean())
        return max(worst_row_error(found, wanted * is_kept), abs(share - DROP_RATE))

    return against_copy(run, 2 * x.nbytes, error, BF16_TOLERANCE)


def logits_and_labels(rows: int, classes: int, pitch: int) -> tuple[torch.Tensor, torch.Tensor]:
    logits = torch.randn(rows, pitch, dtype=torch.bfloat16).mul_(4)[:, :classes]
    return logits, torch.randint(classes, (rows,))


def loss(rows: int, classes: int, pitch: int, small: bool) -> Trial:
    rows = 16 if small else rows
    logits, labels = logits_and_labels(rows, classes, pitch)
    out, lse = torch.empty(rows), torch.empty(rows)
    kernel = example("cross_entropy")["cross_entropy"]

    def run() -> torch.Tensor:
        kernel[rows](logits, labels, out, lse, -100, **LOSS)
        return out

    sample = sampled_rows(rows)
    wanted = torch.nn.functional.cross_entropy(
        logits[sample].double(), labels[sample], reduction="none"
    )
    return against_copy(
        run, 2 * rows * classes, lambda result: worst_row_error(result[sample], wanted), 1e-5
    )


def gradient(rows: int, classes: int, pitch: int, small: bool) -> Trial:
    rows = 16 if small else rows
    logits, labels = logits_and_labels(rows, classes, pitch)
    out, weights = logits.new_empty(rows, pitch)[:, :classes], torch.ones(rows)
    lse = torch.cat([part.float().logsumexp(1) for part in logits.split(1024)])
    kernel = example("cross_entropy")["cross_entropy_gradient"]

    def run() -> torch.Tensor:
        grid = rows, rk.cdiv(classes, GRADIENT["STEP"])
        kernel[grid](logits, labels, lse, weights, out, -100, **GRADIENT)
        return out

    sample = sampled_rows(rows)
    wanted = logits[sample].double().softmax(1)
    wanted[torch.arange(len(sample)), labels[sample]] -= 1
    # One or two large entries make most of a row, so their roundings do not average out.
    return against_copy(
        run, 4 * rows * classes, lambda result: worst_row_error(result[sample], wanted), 2**-7
    )


def rope(tokens: int, heads: int, size: int, interleaved: bool, small: bool) -> Trial:
    tokens = tokens % 64 + 64 if small else tokens
    x = torch.randn(tokens, heads, size, dtype=torch.bfloat16)
    positions = torch.randint(10**6, (tokens,))
    frequencies = 500000.0 ** (torch.arange(0, size, 2) / -size)
    out, kernel = torch.empty_like(x), example("rope")["rope"]

    def run() -> torch.Tensor:
        grid = rk.cdiv(tokens, ROPE["TOKENS"]), rk.cdiv(heads, ROPE["HEADS"])
        kernel[grid](x, positions, frequencies, out, D=size, INTERLEAVED=interleaved, **ROPE)
        return out

    sample, axis = sampled_rows(tokens), -1 if interleaved else -2
    angles = (positions[sample, None, None].float() * frequencies).double()
    a, b = x[sample].double().unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
    turned = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
    wanted = torch.stack(turned, axis).flatten(1)

    def error(result: torch.Tensor) -> float:
        return worst_row_error(result[sample].flatten(1), wanted)

    return against_copy(run, 2 * x.nbytes, error, BF16_TOLERANCE)


# Rows, classes, and the distance between rows. The last case's rows are not aligned to 16 bytes.
LOGITS = [
    *((4096, 128256, 128256), (4099, 151936, 151936), (16384, 32000, 32000)),
    *((8192, 50257, 50304), (8192, 50257, 50257)),
]
HEADS = [
    *((32768, 32, 128, False), (32768, 32, 128, True), (131071, 8, 128, False)),
    *((30001, 28, 128, False), (32768, 64, 64, True), (32768, 32, 80, False)),
]

CLASSES = {
    "dropout": Class(
        "examples/dropout.py in bf16",
        "a copy",
        [Case(f"{size} elements", partial(dropout, size)) for size in (2**26, 2**29, 200_000_003)],
    ),
    "cross-entropy": Class(
        "examples/cross_entropy.py in bf16",
        "a copy",
        [
            Case("{} of {}x{}, pitch {}".format(trial.__name__, *sizes), partial(trial, *sizes))
            for trial in (loss, gradient)
            for sizes in LOGITS
        ],
    ),
    "rope": Class(
        "examples/rope.py in bf16",
        "a copy",
        [Case("{}x{}x{}, interleaved={}".format(*sizes), partial(rope, *sizes)) for sizes in HEADS],
    ),
}
