"""A Llama decoder with MXFP4 weights, rocke's attention, and fused kernels between the products.

Needs torch. As a script it decodes one token with a tiny model, on the simulator.
"""

import argparse
import copy
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F

import rocke as rk

EPS = 1e-5


class Sizes(NamedTuple):
    """The defaults are Llama-3-8B's."""

    layers: int = 32
    hidden: int = 4096
    intermediate: int = 14336
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    vocabulary: int = 128256


@rk.kernel
def add_rms_norm(
    x: rk.Tensor, update: rk.Tensor, weight: rk.Tensor, out: rk.Tensor, WIDTH: rk.Const
) -> None:
    """x += update, and then out = RMSNorm(x). One workgroup takes a row, of at most WIDTH."""
    at = rk.program_id(0), 0
    factors = rk.load(weight, 0, WIDTH)
    total = rk.load(x, at, WIDTH) + rk.load(update, at, WIDTH)
    rk.store(x, at, total)
    wide = total.astype("fp32")
    normed = wide * rk.rsqrt(rk.sum(wide * wide) / x.shape[1] + EPS)
    rk.store(out, at, (normed * factors).astype(out.dtype))


@rk.kernel
def rope_and_append(
    qkv: rk.Tensor, positions: rk.Tensor, frequencies: rk.Tensor, keys: rk.Tensor,
    values: rk.Tensor, D: rk.Const,
) -> None:  # fmt: skip
    """Turn q in place, and put the turned k and v in the caches. One workgroup takes a head.

    qkv is [batch, heads + 2 * kv heads, D], and a cache is [batch, kv heads, capacity, D].
    """
    sequence, head = rk.program_id(0), rk.program_id(1)
    position, kv_heads = positions[sequence], keys.shape[1]
    k_head = head - (qkv.shape[1] - 2 * kv_heads)
    a, b = (rk.load(qkv, (sequence, head, at), D // 2) for at in (0, D // 2))
    angle = position.astype("fp32") * rk.load(frequencies, 0, D // 2)
    sin, cos = rk.sin(angle), rk.cos(angle)
    for at, plain, turned in (0, a, a * cos - b * sin), (D // 2, b, a * sin + b * cos):
        # Stores outside a tensor are dropped, so just one of these takes effect.
        rk.store(qkv, (sequence, head, at), turned.astype(qkv.dtype), mask=k_head < 0)
        rk.store(keys, (sequence, k_head, position, at), turned.astype(keys.dtype))
        rk.store(values, (sequence, k_head - kv_heads, position, at), plain)


@rk.kernel
def swiglu(gate: rk.Tensor, up: rk.Tensor, out: rk.Tensor, STEP: rk.Const) -> None:
    """out = silu(gate) * up."""
    at = rk.program_id(0), rk.program_id(1) * STEP
    gated = rk.load(gate, at, STEP).astype("fp32")
    rk.store(out, at, (gated * rk.sigmoid(gated) * rk.load(up, at, STEP)).astype(out.dtype))


class TorchGlue:
    """What runs between the products of one step, in torch's own kernels."""

    def __init__(self, positions, frequencies, dtype):
        angles = positions[:, None, None] * frequencies
        self.cos = angles.cos().repeat(1, 1, 2).to(dtype)
        self.sin = torch.cat([-angles.sin(), angles.sin()], -1).to(dtype)
        self.slots = positions.long()[:, None, None, None]

    def add_rms_norm(self, x, update, weight):
        return F.rms_norm(x.add_(update), weight.shape, weight, EPS)

    def rope_and_append(self, qkv, keys, values):
        _batch, kv_heads, _capacity, head_size = keys.shape
        qk, v = qkv[:, :-kv_heads], qkv[:, -kv_heads:]
        qk = torch.addcmul(qk * self.cos, qk.roll(head_size // 2, -1), self.sin)
        slots = self.slots.expand(-1, kv_heads, 1, head_size)
        keys.scatter_(2, slots, qk[:, -kv_heads:, None])
        values.scatter_(2, slots, v[:, :, None])
        return qk[:, :-kv_heads]

    def swiglu(self, gate, up):
        return F.silu(gate) * up


class FusedGlue:
    """The same, in one kernel each."""

    def __init__(self, positions, frequencies, dtype, target=None):
        self.positions, self.frequencies, self.target = positions, frequencies, target

    def add_rms_norm(self, x, update, weight):
        out = torch.empty_like(x)
        add_rms_norm[len(x)](x, update, weight, out, len(weight), waves=8, target=self.target)
        return out

    def rope_and_append(self, qkv, keys, values):
        batch, all_heads, head_size = qkv.shape
        args = qkv, self.positions, self.frequencies, keys, values, head_size
        rope_and_append[batch, all_heads](*args, waves=1, target=self.target)
        return qkv[:, : -2 * keys.shape[1]]

    def swiglu(self, gate, up):
        out, step = gate.new_empty(gate.shape), 1024
        swiglu[len(out), rk.cdiv(out.shape[1], step)](gate, up, out, step, target=self.target)
        return out


class Layer(torch.nn.Module):
    def __init__(self, sizes, linear):
        super().__init__()
        self.qkv = linear(sizes.hidden, (sizes.heads + 2 * sizes.kv_heads) * sizes.head_size)
        self.out = linear(sizes.heads * sizes.head_size, sizes.hidden)
        self.gate_up = linear(sizes.hidden, 2 * sizes.intermediate)
        self.down = linear(sizes.intermediate, sizes.hidden)
        self.norms = torch.nn.Parameter(torch.rand(2, sizes.hidden) + 0.5)

    def forward(self, x, update, keys, values, glue, attend):
        """Add the last layer's update to x, and return this layer's."""
        qkv = self.qkv(glue.add_rms_norm(x, update, self.norms[0]))
        q = glue.rope_and_append(qkv.unflatten(1, (-1, keys.shape[-1])), keys, values)
        update = self.out(attend(q[:, :, None], keys, values).flatten(1))
        gate, up = self.gate_up(glue.add_rms_norm(x, update, self.norms[1])).chunk(2, -1)
        return self.down(glue.swiglu(gate, up))


class Decoder(torch.nn.Module):
    """A model with random weights. `linear(in_features, out_features)` makes its layers."""

    def __init__(self, sizes, linear):
        super().__init__()
        self.embedding = torch.nn.Embedding(sizes.vocabulary, sizes.hidden)
        self.layers = torch.nn.ModuleList(Layer(sizes, linear) for _ in range(sizes.layers))
        self.norm = torch.nn.Parameter(torch.rand(sizes.hidden) + 0.5)
        self.lm_head = torch.nn.Linear(sizes.hidden, sizes.vocabulary, bias=False)

    def forward(self, tokens, caches, glue, attend):
        """The logits after one more token for each sequence. `caches` is [layers, 2, ...]."""
        update = self.embedding(tokens)
        x = torch.zeros_like(update)
        for layer, (keys, values) in zip(self.layers, caches, strict=True):
            update = layer(x, update, keys, values, glue, attend)
        return self.lm_head(glue.add_rms_norm(x, update, self.norm))


def rope_frequencies(head_size):
    return 500000 ** -(torch.arange(0, head_size, 2) / head_size)


def random_mxfp4(in_features, out_features):
    """Random codes and scales, which about keep the size of the inputs."""
    codes = torch.randint(256, (out_features, in_features // 2), dtype=torch.uint8)
    usual = 127 - round(math.log2(4 * in_features**0.5))
    blocks = out_features, in_features // 32
    scales = torch.randint(usual - 1, usual + 2, blocks, dtype=torch.uint8)
    return rk.ScaledTensor(codes, scales, "mxfp4")


def dequantized(weight, dtype):
    """A torch.nn.Linear with the values of an MXFP4 weight, decoded by torch."""
    magnitudes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    values = magnitudes + [-magnitude for magnitude in magnitudes]
    pairs = torch.tensor([(low, high) for high in values for low in values], dtype=dtype)
    scales = weight.with_scale_layout("compact").scales
    blocks = pairs[weight.data.int()].view(*scales.shape, 32)
    blocks *= torch.exp2(scales - 127.0).to(dtype)[..., None]
    layer = torch.nn.Linear(*weight.shape[::-1], bias=False, device="meta")
    layer.weight = torch.nn.Parameter(blocks.flatten(1))
    return layer


def make_models(sizes, target=None, quantize_head=False):
    """One random model twice: with MXFP4 weights, and with the same values in bf16."""
    model = Decoder(sizes, lambda *shape: rk.nn.Linear(random_mxfp4(*shape), target=target))
    if quantize_head:
        model.lm_head = rk.nn.Linear(random_mxfp4(sizes.hidden, sizes.vocabulary), target=target)
    model.bfloat16().requires_grad_(False)
    # The copy shares all that is not quantised.
    twins = {id(parameter): parameter for parameter in model.parameters()}
    for layer in model.modules():
        if isinstance(layer, rk.nn.Linear):
            twins[id(layer)] = dequantized(layer.weight, torch.bfloat16).requires_grad_(False)
    return model, copy.deepcopy(model, twins)


def random_caches(sizes, batch, capacity):
    """Keys are large enough for each query to prefer some of them."""
    shape = sizes.layers, 2, batch, sizes.kv_heads, capacity, sizes.head_size
    return torch.empty(shape, dtype=torch.bfloat16).normal_(std=1.5)


def torch_attention(length):
    """Over the first `length` keys of each sequence."""
    return lambda q, keys, values: F.scaled_dot_product_attention(
        q, keys[:, :, :length], values[:, :, :length], enable_gqa=True
    )


def rocke_attention(length, target=None):
    """The same. For one graph to serve every length, rk.paged_attention reads them on the GPU."""
    return lambda q, keys, values: rk.attention(
        q, keys[:, :, :length], values[:, :, :length], target=target
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target = parser.parse_args().target

    torch.manual_seed(0)
    sizes, tokens, position = Sizes(2, 128, 128, 4, 2, 32, 50), torch.tensor([3, 41, 7]), 9
    model, plain = make_models(sizes, target, quantize_head=True)
    caches = random_caches(sizes, len(tokens), 16)
    step = torch.full((3,), position), rope_frequencies(sizes.head_size), torch.bfloat16

    attend = rocke_attention(position + 1, target)
    logits = model(tokens, caches.clone(), FusedGlue(*step, target), attend)
    expected = plain(tokens, caches, TorchGlue(*step), torch_attention(position + 1))
    assert (logits - expected).norm() < 0.03 * expected.norm()
    print(f"decoder is right on {target}")
