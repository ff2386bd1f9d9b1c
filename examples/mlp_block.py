"""One MLP block of SmolLM2-135M-Instruct in MXFP8 and MXFP4, through rk.matmul.

Needs `pip install huggingface_hub`, and downloads 270 MB once. Without --device it runs on the
simulator.
"""

import argparse

import numpy as np

import rocke as rk

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGETS = "gfx942", "gfx950", "gfx1201", "gfx1250"
FORMATS = "mxfp8", "mxfp4"


def load_block(layer=0, tokens=16):
    """A layer's three weights, and as its input some token embeddings after the layer's norm."""
    from huggingface_hub import hf_hub_download

    model = rk.load_checkpoint(hf_hub_download(MODEL, "model.safetensors"))
    prefix = f"model.layers.{layer}"
    weights = [model[f"{prefix}.mlp.{name}_proj.weight"] for name in ("gate", "up", "down")]
    x = np.array(model["model.embed_tokens.weight"][1000 : 1000 + tokens], np.float32)
    x /= np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-5)
    return x * np.array(model[f"{prefix}.post_attention_layernorm.weight"], np.float32), weights


def mlp(x, weights, linear):
    gate, up, down = weights
    gated = linear(x, gate)
    return linear(gated / (1 + np.exp(-gated)) * linear(x, up), down)


def run_block(x, weights, format, target, device=None):
    """The block's output, and its products' worst error against the dequantised float64 ones."""
    errors = []

    def linear(x, weight):
        a, b = rk.quantize(x, format), rk.quantize(weight, format).T
        result = rk.matmul(a, b, target=target, device=device)
        exact = a.dequantize(np.float64) @ b.dequantize(np.float64)
        errors.append(np.abs(result - exact).max() / np.abs(exact).max())
        return result

    return mlp(x, weights, linear), np.max(errors)


def reference_block(x, weights, format=None):
    """The whole block in float64: on dequantised operands, or with no format on the originals."""

    def values(x):
        return rk.quantize(x, format).dequantize(np.float64) if format else x.astype(np.float64)

    return mlp(x, weights, lambda x, weight: values(x) @ values(weight).T)


def distance(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", help=f"default: {', '.join(TARGETS)}")
    parser.add_argument("--device", choices=("sim", "hip", "cuda"))
    options = parser.parse_args()
    x, weights = load_block()
    print("target   format  worst product  block against float64  loss to quantisation")
    for target in options.target or TARGETS:
        for format in FORMATS:
            result, worst = run_block(x, weights, format, target, options.device)
            error = distance(result, reference_block(x, weights, format))
            loss = distance(result, reference_block(x, weights))
            print(f"{target:9}{format:8}{worst:13.1e}{error:23.1e}{loss:22.1e}", flush=True)
            # A hidden value that lies on a rounding tie may quantise the other way.
            assert worst < 1e-5 and error < 1e-3


if __name__ == "__main__":
    main()
