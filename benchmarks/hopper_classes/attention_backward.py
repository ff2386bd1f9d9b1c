"""Attention's backward pass at the head counts of real models, against cuDNN's."""

from functools import partial

import torch
from hopper_classes.attention import MODELS, Heads, with_cudnn
from hopper_classes.harness import Case, Class, Trial

from rocke.library.attention.backward import attention_backward

TOLERANCE = 8e-3
CHECKED_ROWS = 1024  # At a time, to bound the memory of float64 scores.


def exact(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, top: int = 0):
    """The result and its lse, for one kv head and the queries from `top` on."""
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if causal:
        rows, keys = (torch.arange(size, device=q.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(keys > top + rows[:, None], -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def last_gradients(q, k, v, d_out, causal: bool) -> list[torch.Tensor]:
    """In float64, for the last kv head of the last item."""
    group = q.shape[1] // k.shape[1]
    leaves = [
        it.detach().double().requires_grad_() for it in (q[-1, -group:], k[-1, -1], v[-1, -1])
    ]
    for top in range(0, q.shape[2], CHECKED_ROWS):
        rows = slice(top, top + CHECKED_ROWS)
        out, _ = exact(leaves[0][:, rows], *leaves[1:], causal, top)
        out.backward(d_out[-1, -group:, rows].double())
    return [leaf.grad for leaf in leaves]


def backward(heads: Heads, batch: int, length: int, causal: bool, small: bool) -> Trial:
    if small:
        batch, length = min(batch, 2), 384
    q, d_out = torch.randn(2, batch, heads.count, length, heads.size, dtype=torch.bfloat16)
    k, v = torch.randn(2, batch, heads.kv_count, length, heads.size, dtype=torch.bfloat16)
    out, lse = torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, 0.0, causal)[:2]
    leaves = [each.detach().requires_grad_() for each in (q, k, v)]
    theirs = with_cudnn(*leaves, causal)
    wanted = last_gradients(q, k, v, d_out, causal)

    def error(gradients) -> float:
        dq, dk, dv = gradients[:3]
        found = dq[-1, -(heads.count // heads.kv_count) :], dk[-1, -1], dv[-1, -1]
        return max(float((a - b).norm() / b.norm()) for a, b in zip(found, wanted, strict=True))

    return Trial(
        rocke=partial(attention_backward, q, k, v, out, lse, d_out, causal=causal),
        peers=[partial(torch.autograd.grad, theirs, leaves, d_out, retain_graph=True)],
        error=error,
        tolerance=TOLERANCE,
        flops=(5 if causal else 10) * batch * heads.count * length**2 * heads.size,
    )


def case(model: str, batch: int, length: int, causal: bool) -> Case:
    heads = MODELS[model]
    name = f"{batch}x{heads.count}/{heads.kv_count}x{length}x{heads.size} {model}"
    make = partial(backward, heads, batch, length, causal)
    return Case(f"{name}, causal" if causal else name, make)


SIZES = [
    ("gpt-oss", 2, 4096),
    ("gpt-oss", 8, 1024),
    ("Llama-2-7B", 2, 4096),
    ("Llama-3-8B", 16, 1024),
    ("Llama-3-8B", 1, 8192),
    ("Qwen3-235B", 1, 4096),
]

CLASSES = {
    "backward": Class(
        "Attention's backward pass",
        "cuDNN",
        [case(*sizes, causal) for sizes in SIZES for causal in (False, True)],
    ),
}
