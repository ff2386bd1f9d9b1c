"""Attention at the head counts of real models, against cuDNN; its other forms, against itself."""

from functools import partial
from typing import NamedTuple

import torch
from hopper_classes.harness import Case, Class, Trial, sampled_rows, worst_row_error
from torch.nn.attention import SDPBackend, sdpa_kernel

import rocke as rk

TOLERANCE = {torch.bfloat16: 8e-3, torch.float16: 1e-3}
CHECKED_ROWS = 64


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


def in_float64(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int) -> torch.Tensor:
    """The last queries of one causal sequence of [heads, tokens, head size]."""
    k, v = (x.double().repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    scores, keys = q.double() @ k.mT * q.shape[-1] ** -0.5, k.shape[1]
    back = torch.arange(keys - q.shape[1], keys)[:, None] - torch.arange(keys)
    return scores.masked_fill((back < 0) | (back >= window), -torch.inf).softmax(-1) @ v


def paged(heads: Heads, lengths: list[int], page_size: int, format: str, small: bool) -> Trial:
    """Decoding from shuffled pages. The peer reads as many keys, in bf16, from equal sequences."""
    if small:
        lengths = [length // 8 + 5 for length in lengths[:2]]
    batch, columns = len(lengths), rk.cdiv(max(lengths), page_size)
    q = torch.randn(batch, heads.count, 1, heads.size, dtype=torch.bfloat16)
    table = torch.randperm(batch * columns, dtype=torch.int32).view(batch, columns)
    shape = 2, batch * columns, heads.kv_count, page_size, heads.size
    caches = values = list(torch.randn(shape, dtype=torch.bfloat16))
    if format != "bf16":
        caches = [rk.quantize(cache, format) for cache in caches]
        values = [cache.dequantize() for cache in caches]
    own = (x[table[0].long()].transpose(0, 1).flatten(1, 2)[:, : lengths[0]] for x in values)
    wanted = in_float64(q[0], *own, window=lengths[0])
    dense = torch.randn(2, batch, heads.kv_count, sum(lengths) // batch, heads.size, dtype=q.dtype)
    return Trial(
        rocke=partial(rk.paged_attention, q, *caches, table, torch.tensor(lengths).int()),
        peers=[partial(rk.attention, q, *dense)],
        error=lambda result: worst_row_error(result[0], wanted),
        tolerance=TOLERANCE[q.dtype],
        checks_peer=False,
    )


def paged_case(model: str, lengths: list[int], page_size: int, format: str = "bf16") -> Case:
    span = lengths[0] if len(set(lengths)) == 1 else f"{min(lengths)} to {max(lengths)}"
    name = f"{len(lengths)}x{span} {model}, {format} pages of {page_size}"
    return Case(name, partial(paged, MODELS[model], lengths, page_size, format), peer_builds=1)


def windowed(heads: Heads, batch: int, queries: int, keys: int, window: int, small: bool) -> Trial:
    """The peer has no mask, and only as many keys as the window."""
    if small:
        batch, queries, keys = 1, min(queries, 333), window + 333
    q = torch.randn(batch, heads.count, queries, heads.size, dtype=torch.bfloat16)
    k, v = torch.randn(2, batch, heads.kv_count, keys, heads.size, dtype=torch.bfloat16)
    wanted = in_float64(q[0, :, -CHECKED_ROWS:], k[0], v[0], window)
    return Trial(
        rocke=partial(rk.attention, q, k, v, causal=True, window=window),
        peers=[partial(rk.attention, q, k[:, :, :window], v[:, :, :window])],
        error=lambda result: worst_row_error(result[0, :, -CHECKED_ROWS:], wanted),
        tolerance=TOLERANCE[q.dtype],
        flops=4 * batch * heads.count * queries * window * heads.size,
        checks_peer=False,
    )


def packed(heads: Heads, lengths: list[int], small: bool) -> Trial:
    """Causal prefill. The peer takes equal sequences as a batch, and others one by one."""
    lengths = [333, 200] if small else lengths
    q = torch.randn(sum(lengths), heads.count, heads.size, dtype=torch.bfloat16)
    k, v = torch.randn(2, sum(lengths), heads.kv_count, heads.size, dtype=torch.bfloat16)
    offsets = torch.tensor([0, *lengths]).cumsum(0).int()
    last_q, last_k, last_v = (x[-lengths[-1] :].transpose(0, 1) for x in (q, k, v))
    wanted = in_float64(last_q[:, -CHECKED_ROWS:], last_k, last_v, lengths[-1]).transpose(0, 1)
    if len(set(lengths)) == 1:
        batches = [[x.unflatten(0, (len(lengths), -1)).transpose(1, 2) for x in (q, k, v)]]
    else:
        sequences = zip(*(x.split(lengths) for x in (q, k, v)), strict=True)
        batches = [[x.transpose(0, 1)[None] for x in sequence] for sequence in sequences]

    def dense() -> torch.Tensor:
        results = [rk.attention(*batch, causal=True) for batch in batches]
        return results[-1][-1].transpose(0, 1)

    options = {"max_queries": max(lengths), "causal": True}
    return Trial(
        rocke=partial(rk.varlen_attention, q, k, v, offsets, offsets, **options),
        peers=[dense],
        error=lambda result: worst_row_error(result[-CHECKED_ROWS:], wanted),
        tolerance=TOLERANCE[q.dtype],
        flops=2 * heads.count * heads.size * sum(length**2 for length in lengths),
    )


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
UNEVEN = [[16384, *range(256, 3200, 95)], [8192, 7000, 300, 5000, 2000, 6000, 4000, 1000]]
WINDOWED = [
    ("gpt-oss", 2, 8192, 8192, 128),
    ("Llama-3-8B", 2, 8192, 8192, 1024),
    ("Llama-3-8B", 1, 16384, 16384, 4096),
    ("Llama-3-8B", 16, 1, 16384, 4096),
]
PACKED = [[4096] * 4, [1024] * 16, [300, 8000, 77, 1500, 2500, 7, 3000, 1000]]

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
    "paged": Class(
        "Paged decoding",
        "Dense",
        [
            *(paged_case(model, [keys] * batch, 16) for model, batch, keys in DECODING),
            *(paged_case("Llama-3-8B", [4096] * 32, page_size) for page_size in (1, 256)),
            *(paged_case("Llama-3-8B", lengths, 16) for lengths in UNEVEN),
        ],
    ),
    "paged-quantised": Class(
        "Paged decoding from quantised caches",
        "Dense bf16",
        [paged_case("Llama-3-8B", [4096] * 32, 16, name) for name in ("fp8", "mxfp8", "mxfp4")],
    ),
    "windows": Class(
        "Attention with a window",
        "Only the window's keys",
        [
            Case(
                f"{batch}x{queries}x{keys} {model}, window {window}",
                partial(windowed, MODELS[model], batch, queries, keys, window),
                peer_builds=1,
            )
            for model, batch, queries, keys, window in WINDOWED
        ],
    ),
    "packed": Class(
        "Packed sequences",
        "Dense",
        [
            Case(
                f"{len(lengths)} sequences of up to {max(lengths)}, Llama-3-8B",
                partial(packed, MODELS["Llama-3-8B"], lengths),
                peer_builds=1,
            )
            for lengths in PACKED
        ],
    ),
}
