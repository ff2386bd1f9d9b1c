"""rk.matmul over the linear layers of real models, against cuBLAS."""

from collections.abc import Iterable
from functools import partial
from math import prod

import torch
from hopper_classes.harness import Case, Class, Run, Trial, sampled_rows, worst_row_error
from hopper_classes.operands import FP8, Operand, random_operand

import rocke as rk

LAYERS = {
    "Llama-3-8B qkv": (6144, 4096),
    "Llama-3-8B down": (4096, 14336),
    "Llama-3-70B o": (8192, 8192),
    "Qwen3-8B gate_up": (24576, 4096),
    "Qwen3-32B qkv": (10240, 5120),
    "DeepSeek-V3 q_a": (1536, 7168),
    "DeepSeek-V3 q_b": (24576, 1536),
    "DeepSeek-V3 kv_b": (32768, 512),
    "DeepSeek-V3 o": (7168, 16384),
    "DeepSeek-V3 shared down": (7168, 2048),
    "DeepSeek-V3 width": (7168, 7168),
    "gpt-oss gate_up": (5760, 2880),
    "gpt-oss down": (2880, 2880),
}
"""N and K, from each model's published configuration."""

COMMON = ["Llama-3-8B qkv", "Llama-3-8B down", "Llama-3-70B o", "Qwen3-8B gate_up"]
FP8_BLOCK_LAYERS = [*(name for name in LAYERS if "DeepSeek" in name), "Qwen3-32B qkv"]
FP8_TENSOR_LAYERS = [*COMMON, "DeepSeek-V3 width"]
WEIGHT_LAYERS = ["gpt-oss gate_up", "gpt-oss down", *COMMON, "DeepSeek-V3 shared down"]
FEW_LAYERS = ["gpt-oss gate_up", "Llama-3-8B down", "Llama-3-70B o"]
DENSE_LAYERS = ["Llama-3-8B qkv", "Llama-3-8B down", "Qwen3-32B qkv", "gpt-oss gate_up"]

DENSE = "bf16", "bf16"
FP8_BLOCKS = "fp8_fp32_128", "fp8_fp32_128x128"
FP8_TENSOR = "fp8", "fp8"
INT4_FORMATS = "u4_fp16_128_zp", "i4_bf16_128", "i4_bf16_32"

BF16_TOLERANCE = 3e-3
FP8_TOLERANCE = 6e-3
"""Hopper's FP8 instructions keep fewer bits of a sum than fp32 has."""

Formats = tuple[str, str]


def peer(formats: Formats, a: Operand, weight: Operand) -> Run:
    if formats[1] in INT4_FORMATS:
        other = random_operand("mxfp4", weight.tensor.shape).tensor.mT
        return partial(rk.matmul, a.tensor, other, out_dtype="bf16")
    if formats not in (FP8_BLOCKS, FP8_TENSOR):
        wide = weight.values.bfloat16().mT
        return partial(torch.matmul, a.tensor, wide)
    x, w = a.tensor, weight.tensor
    if formats == FP8_BLOCKS:
        scales = x.scales.T.contiguous().T, w.scales.T  # cuBLAS wants a's scales column by column.
    else:
        scales = torch.tensor(x.tensor_scale), torch.tensor(w.tensor_scale)
    elements = x.data.view(FP8), w.data.view(FP8).T
    return partial(torch._scaled_mm, *elements, *scales, out_dtype=torch.bfloat16)


def smaller(batch: tuple[int, ...], m: int, n: int, k: int) -> tuple:
    """Sizes with the same remainders. Many rows still make more tiles than the GPU has SMs."""
    if batch:
        return (min(batch[0], 5),), m, n, k
    if m < 1024:
        return (), m, min(n, 512 + n % 256), min(k, 2048 + k % 512)
    return (), 1100, min(n, 4096 + n % 256), min(k, 512 + k % 512)


def product(formats: Formats, batch: tuple[int, ...], m: int, n: int, k: int, small: bool) -> Trial:
    named = None
    if small:
        a, weight = (
            rk.spec(format, (*batch, rows, k), tensor_scale=format in ("fp8", "nvfp4"))
            for format, rows in zip(formats, (m, n), strict=True)
        )
        named = rk.plan_matmul(a, weight.mT, out_dtype="bf16", device="cuda").kernel
        batch, m, n, k = smaller(batch, m, n, k)
    a = random_operand(formats[0], (*batch, m, k))
    weight = random_operand(formats[1], (*batch, n, k))
    rows = sampled_rows(m)
    wanted = a.values[..., rows, :] @ weight.values.mT
    operands = a.tensor, weight.tensor.mT
    return Trial(
        rocke=partial(rk.matmul, *operands, out_dtype="bf16", kernel=named),
        peers=[peer(formats, a, weight)],
        error=lambda result: worst_row_error(result[..., rows, :], wanted),
        tolerance=BF16_TOLERANCE if formats[0] == "bf16" else FP8_TOLERANCE,
        flops=2 * prod(batch) * m * n * k,
        kernel=named or rk.plan_matmul(*operands, out_dtype="bf16").kernel,
        checks_peer=formats[1] not in INT4_FORMATS,
    )


def case(name: str, formats: Formats, m: int, n: int, k: int, batch: tuple[int, ...] = ()) -> Case:
    sizes = "x".join(map(str, (*batch, m, n, k)))
    return Case(f"{sizes} {name}", partial(product, formats, batch, m, n, k))


def over(layers: Iterable[str], formats: Formats, *row_counts: int) -> list[Case]:
    return [case(name, formats, m, *LAYERS[name]) for m in row_counts for name in layers]


def weights_class(format: str, layers: list[str], *row_counts: int) -> Class:
    title = f"bf16 x {format.upper()}, rows: {', '.join(map(str, row_counts))}"
    against = "rocke on MXFP4" if format in INT4_FORMATS else "cuBLAS on bf16"
    return Class(title, against, over(layers, ("bf16", format), *row_counts))


RAGGED_ROWS = 40, 100, 130, 224, 300, 777, 3000
DENSE_CASES = [
    *over(DENSE_LAYERS, DENSE, 1, 16, 128, 512, 2048, 8192),
    case("batched", DENSE, 1024, 1024, 1024, (16,)),
    case("batched, DeepSeek-V3 absorbed kv_b", DENSE, 128, 512, 128, (128,)),
    case("batched, Qwen3-30B experts", DENSE, 256, 1536, 2048, (32,)),
    case("short K, DeepSeek-V3 kv_b", DENSE, 4096, 32768, 512),
    case("short K, LoRA", DENSE, 8192, 4096, 64),
    case("short K", DENSE, 8192, 8192, 256),
]

CLASSES = {
    "fp8-blocks": Class(
        "FP8 with 1x128 and 128x128 scales, many rows",
        "_scaled_mm",
        over(FP8_BLOCK_LAYERS, FP8_BLOCKS, 4096) + over(COMMON[:2], FP8_BLOCKS, 1024),
    ),
    "fp8-blocks-16": Class(
        "FP8 with 1x128 and 128x128 scales, 16 rows",
        "_scaled_mm",
        over(FP8_BLOCK_LAYERS, FP8_BLOCKS, 16),
    ),
    "fp8-tensor": Class(
        "FP8 with tensor scales, 4096 rows", "_scaled_mm", over(FP8_TENSOR_LAYERS, FP8_TENSOR, 4096)
    ),
    "fp8-tensor-16": Class(
        "FP8 with tensor scales, 16 rows", "_scaled_mm", over(FP8_TENSOR_LAYERS, FP8_TENSOR, 16)
    ),
    **{f"mxfp4-{m}": weights_class("mxfp4", WEIGHT_LAYERS, m) for m in (1, 16, 64, 256, 4096)},
    "nvfp4": weights_class("nvfp4", FEW_LAYERS, 16, 256, 4096),
    "mxfp8": weights_class("mxfp8", FEW_LAYERS, 16, 256, 4096),
    **{name: weights_class(name, FEW_LAYERS, 1, 16, 64, 256, 4096) for name in INT4_FORMATS},
    "dense": Class("Dense bf16", "cuBLAS", DENSE_CASES),
    "dense-ragged": Class(
        "Dense bf16, rows that end inside a tile", "cuBLAS", over(FEW_LAYERS, DENSE, *RAGGED_ROWS)
    ),
    "mxfp4-ragged": weights_class("mxfp4", FEW_LAYERS, *RAGGED_ROWS),
}
