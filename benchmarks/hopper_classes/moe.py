"""A mixture of experts, against the same bf16 layer made from `torch._grouped_mm`.

Both sides are replayed from CUDA graphs, so neither pays for its host time.
"""

from functools import partial

import torch
from hopper_classes.harness import Case, Class, Run, Trial, sampled_rows, worst_row_error
from torch.nn.functional import silu

import rocke as rk

MODELS = {"gpt-oss-20b": (2880, 2880, 32, 4), "Qwen3-30B-A3B": (2048, 768, 128, 8)}
"""H, I, the experts, and each token's choices."""
TOLERANCE = 1e-2
_FP4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def torch_moe(x, gate_up, down, experts, weights):
    tokens, choices = experts.shape
    ids, order = experts.flatten().sort()
    all_ids = torch.arange(len(down), device=x.device)
    ends = torch.searchsorted(ids, all_ids, right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // choices], gate_up.mT, ends).chunk(2, 1)
    results = torch._grouped_mm(silu(gate) * up, down.mT, ends)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (results[places].view(tokens, choices, -1) * weights[..., None]).sum(1)


def captured(run: Run) -> Run:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = run()

    def replay() -> torch.Tensor:
        graph.replay()
        return out

    replay.arrays = run  # The graph does not keep its inputs alive.
    return replay


def random_weights(format: str, *shape: int) -> tuple[object, torch.Tensor]:
    """The weights in this format, and their values in bf16."""
    if format == "bf16":
        plain = torch.randn(shape, dtype=torch.bfloat16).mul_(shape[-1] ** -0.5)
        return plain, plain
    codes = torch.randint(256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8)
    scales = torch.randint(119, 122, (*shape[:-1], shape[-1] // 32), dtype=torch.uint8)
    table = torch.tensor(_FP4 + [-value for value in _FP4], dtype=torch.bfloat16)
    plain = table[torch.stack([codes & 15, codes >> 4], -1).int()].view(*scales.shape, 32)
    plain *= torch.exp2(scales.float() - 127).bfloat16()[..., None]
    return rk.ScaledTensor(codes, scales, format), plain.view(shape)


def random_tokens(tokens: int, hidden: int, count: int, choices: int) -> tuple[torch.Tensor, ...]:
    logits, experts = torch.randn(tokens, count).topk(choices)
    return torch.randn(tokens, hidden).bfloat16(), experts, logits.softmax(1).bfloat16()


def error_of(found, x, gate_up, down, experts, weights) -> float:
    sample = sampled_rows(len(x))
    x, experts, weights = x[sample].double(), experts[sample], weights[sample].double()
    wanted = torch.zeros_like(x)
    for expert in experts.unique().tolist():
        gate, up = (x @ gate_up[expert].double().T).chunk(2, 1)
        share = (weights * (experts == expert)).sum(1, keepdim=True)
        wanted += share * ((silu(gate) * up) @ down[expert].double().T)
    return worst_row_error(found[sample], wanted)


def trial(model: str, format: str, tokens: int, small: bool) -> Trial:
    """The kernels depend on all sizes, so `small` changes nothing."""
    hidden, inner, count, choices = MODELS[model]
    gate_up, plain_gate_up = random_weights(format, count, 2 * inner, hidden)
    down, plain_down = random_weights(format, count, hidden, inner)
    x, *routing = random_tokens(tokens, hidden, count, choices)
    plain = x, plain_gate_up, plain_down, *routing
    return Trial(
        rocke=captured(partial(rk.moe, x, gate_up, down, *routing)),
        peers=[captured(partial(torch_moe, *plain))],
        error=lambda found: error_of(found, *plain),
        tolerance=TOLERANCE,
        flops=6 * tokens * choices * hidden * inner,
    )


def cases(format: str, counts: tuple[int, ...]) -> list[Case]:
    return [
        Case(f"{model}, {tokens} tokens", partial(trial, model, format, tokens))
        for model in MODELS
        for tokens in counts
    ]


CLASSES = {
    "moe": Class("bf16 experts", "torch._grouped_mm", cases("bf16", (1, 16, 128, 512, 2048, 8192))),
    "moe-mxfp4": Class(
        "MXFP4 experts", "torch._grouped_mm in bf16", cases("mxfp4", (1, 16, 256, 1024))
    ),
}
