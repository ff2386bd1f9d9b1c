"""SmolLM2-135M-Instruct in MXFP8 and MXFP4, against the same model with dequantised weights.

Needs `pip install torch transformers`, and downloads 270 MB once. It runs on the simulator.
"""

import argparse
import copy

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rocke as rk

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--target", default="gfx950")
parser.add_argument("--layers", type=int, default=30, help="run only the first so many")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(MODEL)
prompt = tokenizer("The capital of France is", return_tensors="pt")
for format in "mxfp8", "mxfp4":
    plain = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    del plain.model.layers[options.layers :]
    model = rk.nn.quantize_model(copy.deepcopy(plain), format, target=options.target)

    with torch.no_grad():
        for name, layer in model.named_modules():
            if isinstance(layer, rk.nn.Linear):
                plain.get_submodule(name).weight.copy_(torch.as_tensor(layer.weight.dequantize()))
        logits, expected = model(**prompt).logits, plain(**prompt).logits

    error = (logits - expected).abs().max() / expected.abs().max()
    print(f"{format}: next is {tokenizer.decode(logits[0, -1].argmax())!r}, error {error:.1e}")
    assert error < 1e-4
