"""Attention's gradients, against torch's autograd in float64."""

import math
from typing import NamedTuple

import pytest

import rocke as rk
from rocke.errors import ContractError
from rocke.jit.target import resolve_target
from rocke.library.attention import backward
from rocke.library.attention.backward import attention_backward, varlen_attention_backward
from rocke.library.attention.backward_products import key_gradients, query_gradients
from rocke.library.attention.backward_tiling import backward_tilings
from rocke.library.attention.problem import problem_of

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


@pytest.mark.targets(*MAIN_TARGETS, "gfx908")
def test_grouped_causal_heads_of_ragged_lengths(target, device):
    check(Sizes(queries=150, keys=171, key_size=40, value_size=24), target, device, causal=True)


@pytest.mark.targets("sm_90")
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


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("units", [2, 5], ids=["cycling", "balanced"])
def test_workgroups_that_take_many_tiles_and_whole_groups(units, target, device, monkeypatch):
    def on_a_small_card(*arguments):
        problem, keys = problem_of(*arguments)
        return problem._replace(compute_units=units), keys

    monkeypatch.setattr(backward, "problem_of", on_a_small_card)
    sizes = Sizes(3, 2, 1, 128 + units, 135)
    check(sizes, target, device, causal=True)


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


def through_both_passes(q, k, v, d_out, target, device):
    place = {"scale": 1.0, "target": target, "device": device}
    q, k, v, d_out = (moved(each.half()[None, None], device) for each in (q, k, v, d_out))
    out, lse = rk.attention(q, k, v, return_lse=True, **place)
    return [each.cpu()[0, 0] for each in attention_backward(q, k, v, out, lse, d_out, **place)[:3]]


@pytest.mark.targets("gfx950")
def test_a_tiny_weight_of_a_huge_gradient_counts(target, device):
    q, k = torch.eye(1, 8), torch.eye(2, 8) * -19
    *_, dv = through_both_passes(q, k, torch.zeros(2, 8), torch.full((1, 8), 6e4), target, device)
    assert dv[0].tolist() == pytest.approx([6e4 * math.exp(-19)] * 8, rel=2e-3)


@pytest.mark.targets("gfx950")
def test_scores_too_large_for_an_fp32_lse_give_nan(target, device):
    q, k = torch.eye(1, 8) * 6e4, torch.eye(2, 8) * 6e4
    gradients = through_both_passes(q, k, torch.ones(2, 8), torch.ones(1, 8), target, device)
    assert all(each.isnan().all() for each in gradients)


@pytest.mark.targets("gfx950")
def test_a_product_that_overflows_does_not_pass_for_a_weight_of_zero(target, device):
    q, k = (moved(x.bfloat16()[None, None], device) for x in (torch.eye(1, 8), -torch.eye(2, 8)))
    arrays, place = (q * 1e20, k * 1e20, k), {"scale": 1e-40, "target": target, "device": device}
    out, lse = rk.attention(*arrays, return_lse=True, **place)
    assert attention_backward(*arrays, out, lse, q, **place).dv.isnan().all()


@pytest.mark.targets(*MAIN_TARGETS)
def test_nothing_spills_or_holds_up_the_mmas(target):
    size = 128
    x, terms = rk.spec("bf16", (2, 8, 1000, size)), rk.spec("fp32", (2, 8, 8, 2, 128))
    for_queries, for_keys, are_apart = backward_tilings(
        resolve_target(target, {}, None), size, size
    )
    for kernel, tiling, outputs in (
        (query_gradients, for_queries, [x]),
        (key_gradients, for_keys, [x, None if are_apart else x]),
    ):
        ahead = {"TERMS_AHEAD": True} if tiling.loads_terms_ahead else {}
        built = kernel.compile(
            x, x, x, x, terms, None, None, 0.1, None, None, *outputs,
            4, 132 if tiling.is_persistent else None,
            CAUSAL=True, BM=tiling.rows, BN=tiling.columns, DK=size, DV=size, **ahead,
            waves=tiling.waves, stages=tiling.stages, target=target,
        )  # fmt: skip
        if target == "sm_90":
            assert built.remarks == ()
            assert built.manifest["workgroup_size"][0] > 32 * tiling.waves, "no loaders"
            assert "wgmma.wait_group.sync.aligned 1" in built.isa
        else:
            assert not built.resources["scratch_bytes"]
            assert not any("overlapped" in str(remark) for remark in built.remarks)
