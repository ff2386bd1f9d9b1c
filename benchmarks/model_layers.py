"""Plans the linear layers of DeepSeek-V3, Qwen3 and gpt-oss, with no memory and no GPU.

Every plan must compile without spills onto the target's own instructions for its formats, and at
4096 tokens have tiles of 128x128 or more. Sizes come from each model's published configuration.
"""

import argparse
import sys
import time
from typing import NamedTuple

import rocke as rk


class Layer(NamedTuple):
    name: str
    n: int
    k: int
    activations: str
    weights: str
    experts: int = 0
    experts_per_token: int = 1


def layers(model, activations, weights, shapes, experts=0, experts_per_token=1):
    return [
        Layer(f"{model} {name}", n, k, activations, weights, experts, experts_per_token)
        for name, (n, k) in shapes.items()
    ]


def qwen3_attention(hidden, heads, kv_heads):
    q, kv = 128 * heads, 128 * kv_heads
    return {"q": (q, hidden), "k, v": (kv, hidden), "o": (hidden, q)}


def mlp(hidden, inner, prefix=""):
    return {f"{prefix}gate, up": (inner, hidden), f"{prefix}down": (hidden, inner)}


DEEPSEEK = "DeepSeek-V3", "fp8_fp32_128", "fp8_fp32_128x128"
LATENT_ATTENTION = {
    "q_a": (1536, 7168),
    "q_b": (128 * (128 + 64), 1536),
    "kv_a": (512 + 64, 7168),
    "kv_b": (128 * (128 + 128), 512),
    "o": (7168, 128 * 128),
}
LAYERS = [
    *layers(*DEEPSEEK, LATENT_ATTENTION | mlp(7168, 18432) | mlp(7168, 2048, "shared ")),
    *layers(*DEEPSEEK, mlp(7168, 2048, "experts' "), 256, 8),
    *layers("DeepSeek-V3", "bf16", "bf16", {"router": (256, 7168), "head": (129280, 7168)}),
    *layers("Qwen3-8B", "bf16", "bf16", qwen3_attention(4096, 32, 8) | mlp(4096, 12288)),
    *layers("Qwen3-8B", "bf16", "bf16", {"head": (151936, 4096)}),
    *layers("Qwen3-32B", "mxfp8", "mxfp8", qwen3_attention(5120, 64, 8) | mlp(5120, 25600)),
    *layers("Qwen3-235B", "mxfp4", "mxfp4", qwen3_attention(4096, 64, 4)),
    *layers("Qwen3-235B", "mxfp4", "mxfp4", mlp(4096, 1536, "experts' "), 128, 8),
    *layers("gpt-oss", "bf16", "bf16", {"qkv": (5120, 2880), "o": (2880, 4096)}),
    *layers("gpt-oss", "bf16", "bf16", {"router": (128, 2880), "head": (201088, 2880)}),
    *layers("gpt-oss", "mxfp8", "mxfp4", {"one gate_up": (5760, 2880), "one down": (2880, 2880)}),
    *layers("gpt-oss", "mxfp8", "mxfp4", {"gate_up": (5760, 2880), "down": (2880, 2880)}, 128, 4),
]
TARGETS = "gfx950", "gfx1250"
TOKENS = 1, 16, 4096


def plan(layer, tokens, target):
    experts = (layer.experts,) if layer.experts else ()
    return rk.plan_matmul(
        rk.spec(layer.activations, (tokens * layer.experts_per_token, layer.k)),
        rk.spec(layer.weights, (*experts, layer.n, layer.k)).mT,
        offsets=rk.spec("i32", (layer.experts + 1,)) if experts else None,
        out_dtype="bf16",
        target=target,
    )


def faults(layer, tokens, chosen):
    found = []
    if chosen.built.resources.get("scratch_bytes"):
        found.append("spills")
    # No instruction takes DeepSeek's fp32 scales: the fp8 one runs, and its sums are scaled.
    method = "elements" if layer.weights == DEEPSEEK[2] else "native"
    if not chosen.kernel.startswith(method):
        found.append("not native")
    if tokens >= 4096 and min(chosen.tile[:2]) < 128:
        found.append("small tiles")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", help=f"default: {' and '.join(TARGETS)}")
    failures = count = 0
    started = time.perf_counter()
    for target in parser.parse_args().target or TARGETS:
        for layer in LAYERS:
            for tokens in TOKENS:
                chosen = plan(layer, tokens, target)
                found, used = faults(layer, tokens, chosen), chosen.built.resources
                count, failures = count + 1, failures + bool(found)
                print(
                    f"{target:8}{layer.name:32}{tokens:5} x {layer.n:6} x {layer.k:5}  "
                    f"{chosen.kernel:44}{used.get('vgprs', '?'):>4} registers  {', '.join(found)}",
                    flush=True,
                )
    print(f"{count - failures} of {count} plans pass, in {time.perf_counter() - started:.0f} s")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
