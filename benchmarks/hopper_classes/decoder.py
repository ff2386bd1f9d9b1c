"""One decoding step of examples/decoder.py at Llama-3-8B's sizes, replayed from a graph.

The peer has the same values in bf16, and runs only torch's kernels. Both sides fuse qkv and
gate/up, and have the embedding and the caches in bf16; also the head, except in
one class. Each graph is captured for one number of keys.
"""

import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from hopper_classes.harness import Case, Class, Run, Trial, worst_row_error
from torch.nn.attention import SDPBackend, sdpa_kernel

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/decoder.py")))

KEYS = 1024
TOLERANCE = 0.06
"""Both sides round to bf16 after each kernel of 32 layers. Unrelated logits would give 1.4."""


def captured(step: Run) -> Run:
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()

    def replay(_keeps_arrays_alive: Run = step) -> torch.Tensor:
        graph.replay()
        return logits

    return replay


def decode(batch: int, glue: str, quantize_head: bool, small: bool) -> Trial:
    sizes = example.Sizes(layers=1, vocabulary=1024) if small else example.Sizes()
    model, plain = example.make_models(sizes, quantize_head=quantize_head)
    caches = example.random_caches(sizes, batch, KEYS)
    tokens = torch.randint(sizes.vocabulary, (batch,))
    positions = torch.full((batch,), KEYS - 1, dtype=torch.int32)
    place = positions, example.rope_frequencies(sizes.head_size), torch.bfloat16

    def step(decoder: torch.nn.Module, glue: type, attend: Callable[..., torch.Tensor]) -> Run:
        return captured(lambda: decoder(tokens, caches, glue(*place), attend))

    peers = []
    for backend in SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION:
        with sdpa_kernel(backend):
            peers.append(step(plain, example.TorchGlue, example.torch_attention(KEYS)))
    expected = peers[0]().double()
    return Trial(
        rocke=step(model, getattr(example, glue), example.rocke_attention(KEYS)),
        peers=peers,
        error=lambda logits: worst_row_error(logits, expected),
        tolerance=TOLERANCE,
    )


CLASSES = {
    name: Class(
        f"Decoding Llama-3-8B in MXFP4, {title}",
        "bf16 on torch",
        [Case(f"batch {batch}", partial(decode, batch, glue, head)) for batch in (1, 16)],
    )
    for name, glue, head, title in [
        ("decoder", "FusedGlue", False, "with fused kernels between the products"),
        ("decoder-mxfp4-head", "FusedGlue", True, "with those kernels, and the head in MXFP4 too"),
        ("decoder-torch-glue", "TorchGlue", False, "with torch's kernels between the products"),
    ]
}
