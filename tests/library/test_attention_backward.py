"""Attention's gradients, against torch's autograd in float64."""

import math
from typing import NamedTuple

import pytest

from rocke.errors import ContractError
from rocke.library.attention.backward import attention_backward, varlen_attention_backward

torch = pytest.importorskip("torch")

TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 1.5e-2}
MAIN_TARGETS = "gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90"


class Sizes(NamedTuple):
    batch: int = 1
    heads: int = 2
    kv_heads: int = 1
    queries: int = 70
    keys: int = 90
    key_size: int = 32
    value_size: int = 32


def forward(q, k, v, sinks, causal=False, scale=None, window=None, softcap=None):
    """The result and its lse, for [..., heads, sequence, size]."""
    k, v = (each.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    queries, keys = scores.shape[-2:]
    behind = torch.arange(queries)[:, None] + keys - queries - torch.arange(keys)
    if causal:
        scores = scores.masked_fill((behind < 0) | (behind >= (window or math.inf)), -math.inf)
    extra = torch.tensor(-1e30) if sinks is None else sinks[:, None, None]
    scores = torch.cat([scores, extra.expand(*scores.shape[:-1], 1)], -1)
    lse = scores.logsumexp(-1)
    return scores.softmax(-1)[..., :-1] @ v, lse.masked_fill(lse < -1e29, -math.inf)


def random(shape, dtype):
    """A view with NaN around it."""
    *outer, rows, size = shape
    whole = torch.full((*outer, rows + 1, size + 8), math.nan, dtype=dtype)
    return whole[..., :rows, :size].copy_(torch.randn(shape) + 0.3)


def moved(array, device):
    """With the same strides, and the same memory around it."""
    if array is None or device == "sim":
        return array
    whole = array.as_strided((array.untyped_storage().nbytes() // array.itemsize,), (1,), 0)
    return whole.cuda().as_strided(array.shape, array.stride(), array.storage_offset())


def compare(run, witness, inputs, d_out, d_lse, device):
    leaves = [None if it is None else it.double().requires_grad_() for it in inputs]
    out, lse = witness(*leaves)
    loss = (out * d_out.double().nan_to_num()).sum()
    if d_lse is not None:
        loss += (lse.nan_to_num(neginf=0) * d_lse).sum()
    wanted = torch.autograd.grad(loss, [it for it in leaves if it is not None])
    *qkv, sinks = inputs
    arrays = *qkv, out.detach().to(d_out.dtype), lse.detach().float(), d_out, d_lse
    found = run(*(moved(it, device) for it in arrays), sinks=moved(sinks, device))
    assert (found.d_sinks is None) == (sinks is None)
    for name, got, want, given in zip(found._fields, found, wanted, inputs, strict=False):
        assert (got.shape, got.dtype) == (given.shape, given.dtype), name
        if want.numel():
            allowed = TOLERANCE[d_out.dtype] * float(want.abs().max())
            torch.testing.assert_close(got.cpu().double(), want, rtol=0, atol=allowed)
    return found


def check(sizes, target, device, dtype=torch.float16, has_sinks=False, d_out=None, **options):
    torch.manual_seed(0)
    batch, heads, kv_heads, queries, keys, key_size, value_size = sizes
    q = random((batch, heads, queries, key_size), dtype)
    k, v = (random((batch, kv_heads, keys, size), dtype) for size in (key_size, value_size))
    d_out = random((batch, heads, queries, value_size), dtype) if d_out is None else d_out
    sinks = torch.randn(heads) + 2 if has_sinks else None
    d_lse = torch.randn(batch, queries, heads).mT if has_sinks else None
    place = {"target": target, "device": device}
    return compare(
        lambda *arrays, sinks: attention_backward(*arrays, sinks=sinks, **options, **place),
        lambda *leaves: forward(*leaves, **options),
        (q, k, v, sinks), d_out, d_lse, device,
    )  # fmt: skip


@pytest.mark.targets(*MAIN_TARGETS, "gfx908", "gfx1100")
def test_grouped_causal_heads_of_ragged_lengths(target, device):
    check(Sizes(queries=150, keys=171, key_size=40, value_size=24), target, device, causal=True)


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        (Sizes(2, 4, 2, 33, 140), {"scale": -0.3, "dtype": torch.bfloat16}),
        (Sizes(queries=200, keys=45), {"causal": True}),
        (Sizes(1, 1, 1, 330, 350), {"causal": True, "window": 270}),
        (Sizes(), {"causal": True, "window": 5, "softcap": 1.5, "has_sinks": True}),
        (Sizes(1, 1, 1, 20, 37, 256, 136), {}),
    ],
    ids=["negative scale", "rows that see nothing", "long window", "all options", "large heads"],
)
def test_options(sizes, options, target, device):
    check(sizes, target, device, **options)


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize("empty", ["batch", "queries", "keys"])
def test_empty_arrays(empty, target, device):
    check(Sizes(queries=3, keys=5)._replace(**{empty: 0}), target, device, has_sinks=True)


@pytest.mark.targets("sm_90")
def test_expanded_and_transposed_gradients(target, device):
    sizes = Sizes(queries=20, keys=9)
    for d_out in (torch.ones(()).half().expand(1, 2, 20, 32), torch.randn(1, 2, 32, 20).half().mT):
        check(sizes, target, device, d_out=d_out)


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize("options", [{}, {"causal": True, "window": 40}], ids=["plain", "window"])
def test_packed_sequences_with_unused_tokens_around_them(options, target, device):
    torch.manual_seed(1)
    q_offsets, k_offsets = [3, 20, 20, 155, 160, 190], [2, 135, 140, 200, 200, 231]
    q, d_out = (random((195, 2, 32), torch.float16) for _ in range(2))
    k, v = (random((240, 1, 32), torch.float16) for _ in range(2))
    for array, offsets in ((q, q_offsets), (d_out, q_offsets), (k, k_offsets), (v, k_offsets)):
        array[: offsets[0]] = array[offsets[-1] :] = math.nan

    def witness(q, k, v, sinks):
        out, lse = torch.zeros_like(q), torch.zeros_like(q[..., 0])
        for at in range(len(q_offsets) - 1):
            rows, keys = slice(*q_offsets[at : at + 2]), slice(*k_offsets[at : at + 2])
            own = (each.transpose(0, 1) for each in (q[rows], k[keys], v[keys]))
            out[rows], lse[rows] = (it.transpose(0, 1) for it in forward(*own, sinks, **options))
        return out, lse

    def run(*arrays, sinks):
        q_at, k_at = (moved(torch.tensor(it).int(), device) for it in (q_offsets, k_offsets))
        return varlen_attention_backward(
            *arrays, q_offsets=q_at, k_offsets=k_at, max_queries=135, sinks=sinks, **options,
            target=target, device=device,
        )  # fmt: skip

    sinks = torch.randn(2) if options else None
    compare(run, witness, (q, k, v, sinks), d_out, torch.randn(195, 2), device)


def test_a_gradient_of_another_shape_is_refused():
    q = torch.zeros(1, 2, 3, 8).half()
    with pytest.raises(ContractError, match=r"d_out is fp16 of \[1, 2, 2, 8\]"):
        attention_backward(q, q, q, q, torch.zeros(1, 2, 3), q[:, :, :2], target="gfx950")
