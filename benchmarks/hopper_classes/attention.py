"""rk.attention at the head counts of real models, against cuDNN."""

from functools import partial
from typing import NamedTuple

import torch
from hopper_classes.harness import Case, Class, Trial, sampled_rows, worst_row_error
from torch.nn.attention import SDPBackend, sdpa_kernel

import rocke as rk

TOLERANCE = {torch.bfloat16: 8e-3, torch.float16: 1e-3}


class Heads(NamedTuple):
    count: int
    kv_count: int
    size: int


MODELS = {
    "Llama-3-8B": Heads(32, 8, 128),
    "Llama-3-70B": Heads(64, 8, 128),
    "Llama-2-7B": Heads(32, 32, 128),
    "Qwen3-235B": Heads(64, 4, 128),
    "gpt-oss": Heads(64, 8, 64),
    "Gemma-2-9B": Heads(16, 8, 256),
}


def with_cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )


def trial_of(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> Trial:
    """It checks sampled rows of every head, in the first and the last item of the batch."""
    batch, heads, queries, size = q.shape
    _, kv_heads, keys, _ = k.shape
    items = sorted({0, batch - 1})
    rows = sampled_rows(queries)
    groups = q[items][:, :, rows].double().view(len(items), kv_heads, -1, size)
    scores = groups @ k[items].double().mT * size**-0.5
    if causal:
        limits = rows.repeat(heads // kv_heads) + keys - queries
        scores.masked_fill_(torch.arange(keys) > limits[:, None], -torch.inf)
    wanted = (scores.softmax(-1) @ v[items].double()).view(len(items), heads, -1, size)
    return Trial(
        rocke=partial(rk.attention, q, k, v, causal=causal),
        peers=[partial(with_cudnn, q, k, v, causal)],
        error=lambda result: worst_row_error(result[items][:, :, rows], wanted),
        tolerance=TOLERANCE[q.dtype],
        flops=(2 if causal else 4) * batch * heads * queries * keys * size,
    )


def attention(
    heads: Heads, batch: int, queries: int, keys: int, causal: bool, small: bool
) -> Trial:
    if small:
        batch = min(batch, 2)
        queries, keys = (1, keys // 8 + 5) if queries == 1 else (333, 333)
    q = torch.randn(batch, heads.count, queries, heads.size, dtype=torch.bfloat16)
    k, v = torch.randn(2, batch, heads.kv_count, keys, heads.size, dtype=torch.bfloat16)
    return trial_of(q, k, v, causal)


def case(model: str, batch: int, queries: int, keys: int, causal: bool = False) -> Case:
    heads = MODELS[model]
    name = f"{batch}x{heads.count}/{heads.kv_count}x{keys}x{heads.size} {model}"
    make = partial(attention, heads, batch, queries, keys, causal)
    return Case(f"{name}, causal" if causal else name, make)


DECODING = [
    ("Llama-3-8B", 32, 4096),
    ("Llama-3-8B", 1, 32768),
    ("Llama-3-8B", 128, 1024),
    ("Llama-3-70B", 8, 8192),
    ("Qwen3-235B", 16, 4096),
    ("Qwen3-235B", 1, 8192),
    ("gpt-oss", 4, 16384),
]
PREFILL = [
    ("gpt-oss", 2, 4096),
    ("Llama-2-7B", 4, 4096),
    ("Llama-3-8B", 16, 1024),
    ("Llama-3-70B", 1, 8192),
    ("Gemma-2-9B", 4, 4096),
]

CLASSES = {
    "decoding": Class(
        "Decoding", "cuDNN", [case(model, batch, 1, keys) for model, batch, keys in DECODING]
    ),
    "attention": Class(
        "Attention",
        "cuDNN",
        [
            case(model, batch, length, length, causal)
            for model, batch, length in PREFILL
            for causal in (False, True)
        ],
    ),
}
