"""One linear layer of a real checkpoint, quantised, compiled and simulated.

Its input is rows of the model's embedding table. The HIP output needs a clang to be simulated.

    python examples/checkpoint_layer.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import difflib
import sys
from pathlib import Path

import numpy as np
from demo import multiply

import rocke as rk


def fetch(model):
    """The path of a local checkpoint, or of a download from the Hugging Face hub."""
    if Path(model).exists():
        return model
    try:
        from huggingface_hub import snapshot_download

        return snapshot_download(model, allow_patterns=["*.safetensors*", "config.json"])
    except ImportError:
        sys.exit(f"{model} is no file, and a download needs: pip install huggingface_hub")
    except (
        Exception
    ) as error:  # The hub's client passes on those of whichever HTTP library it uses.
        sys.exit(f"{model} is no file, and could not be downloaded: {error}")


def matrix(checkpoint, name):
    if name not in checkpoint:
        nearest = difflib.get_close_matches(name, list(checkpoint), cutoff=0)
        sys.exit(f"the checkpoint has no {name}; it has {', '.join(nearest)}")
    tensor = checkpoint[name]
    if tensor.ndim != 2:
        sys.exit(f"{name} is {list(tensor.shape)}, not a matrix")
    return tensor.dequantize() if isinstance(tensor, rk.ScaledTensor) else tensor


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a safetensors file, a folder of them, or a hub id")
    parser.add_argument("--layer", default="model.layers.0.mlp.up_proj.weight")
    parser.add_argument("--embedding", default="model.embed_tokens.weight")
    parser.add_argument("--rows", type=int, default=200, help="how many tokens to take")
    parser.add_argument("--format", default="mxfp8")
    parser.add_argument("--targets", nargs="+", default=["gfx1250", "gfx950"])
    parser.add_argument("--emitters", nargs="+", default=["llvm", "hip"], choices=["llvm", "hip"])
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder to write to")
    options = parser.parse_args()
    if options.rows < 1:
        parser.error("--rows must be 1 or more")

    checkpoint = rk.load_checkpoint(fetch(options.model))
    weight, table = matrix(checkpoint, options.layer), matrix(checkpoint, options.embedding)
    if weight.shape[1] != table.shape[1]:
        sys.exit(f"{options.layer} takes {weight.shape[1]} features, not {table.shape[1]}")
    x = table[np.random.default_rng(0).integers(0, len(table), options.rows)]
    a, b = rk.quantize(x, options.format), rk.quantize(weight, options.format)

    exact = x.astype(np.float64) @ weight.astype(np.float64).T
    loss = np.linalg.norm(a.dequantize(np.float64) @ b.dequantize(np.float64).T - exact)
    print(f"{options.layer}: {options.format} changes its output by", end=" ")
    print(f"{loss / np.linalg.norm(exact):.1%} (RMS)")
    right = [multiply(a, b, target, options.out, options.emitters) for target in options.targets]
    return 0 if all(right) else "a result is wrong"


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (rk.RockeError, OSError) as error:
        sys.exit(f"checkpoint_layer: {error}")
