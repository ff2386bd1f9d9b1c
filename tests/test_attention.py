import runpy
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from system_tools import ROOT, llvm_tool

import rocke as rk
from rocke.library.attention import flash_attention, tiling

TARGETS = ("gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250", "sm_90")
TOLERANCE = {np.float16: 3e-3, ml_dtypes.bfloat16: 2e-2}


def inputs(dtype, heads, kv_heads, rows, keys, size, batch=1, value_size=None):
    rng = np.random.default_rng(rows + keys)
    shapes = (heads, rows, size), (kv_heads, keys, size), (kv_heads, keys, value_size or size)
    return [rng.normal(size=(batch, *shape)).astype(dtype) for shape in shapes]


def reference(q, k, v, causal=False, scale=None):
    q, k, v = (x.astype(np.float64).repeat(q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    if causal:
        powers *= np.tri(*scores.shape[-2:], k.shape[2] - q.shape[2])
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ v


def assert_close(out, wanted, dtype):
    assert out.dtype == dtype
    np.testing.assert_allclose(out.astype(np.float64), wanted, atol=TOLERANCE[dtype])


@pytest.mark.targets(*TARGETS)
@pytest.mark.parametrize(
    ("dtype", "size", "causal"),
    [
        (np.float16, 64, False),
        (np.float16, 128, True),
        (ml_dtypes.bfloat16, 64, True),
        (ml_dtypes.bfloat16, 128, False),
    ],
)
@pytest.mark.filterwarnings("error")
def test_ragged_grouped_heads(target, device, dtype, size, causal):
    q, k, v = inputs(dtype, 4, 2, 150, 301, size)
    out = rk.attention(q, k, v, causal=causal, target=target, device=device)
    assert_close(out, reference(q, k, v, causal), dtype)


@pytest.mark.parametrize("target", TARGETS)
def test_the_example_is_the_library_kernel_and_is_right_through_each_emitter(target):
    llvm_tool("clang")
    example = runpy.run_path(str(ROOT / "examples/flash_attention.py"))["flash_attention"]
    q, k, v = inputs(np.float16, 2, 1, 70, 133, 64)
    options = {**tiling(rk.ArchTarget.from_gfx(target), 64, 128), "CAUSAL": True, "target": target}
    built, shipped = (f.compile(q, k, v, q, 0.125, **options) for f in (example, flash_attention))
    assert built.isa == shipped.isa
    for how in [{"optimize": True}] + [{"emitter": "hip"}] * (target != "sm_90"):
        out = np.full_like(q, np.nan)
        built.simulate((1, 2), q, k, v, out, 0.125, **how)
        assert_close(out, reference(q, k, v, causal=True), np.float16)


@pytest.mark.targets("gfx950", "gfx1201", "sm_90")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((8, 1, 1, 77, 128, 2), {}),
        ((1, 1, 90, 40, 64), {"causal": True}),
        ((2, 2, 33, 50, 80, 1, 40), {"scale": -0.7}),
        ((1, 1, 20, 70, 256), {"scale": 0.0, "causal": True}),
        ((1, 1, 70, 70, 19), {"scale": 9.0}),
    ],
)
def test_unusual_shapes_and_scales(target, device, shape, options):
    q, k, v = inputs(np.float16, *shape)
    out = rk.attention(q, k, v, **options, target=target, device=device)
    assert_close(out, reference(q, k, v, **options), np.float16)


@pytest.mark.targets(*TARGETS)
def test_nan_in_unused_cache_slots_stays_out(target, device):
    k, v = np.full((2, 1, 1, 16, 64), np.nan, np.float16)
    k[:, :, :3], v[:, :, :3] = 0, np.array([[1], [2], [6]])
    q = np.zeros((1, 1, 1, 64), np.float16)
    out = rk.attention(q, k[:, :, :3], v[:, :, :3], target=target, device=device)
    np.testing.assert_allclose(out, 3, rtol=2e-3)


@pytest.mark.targets("gfx942", "sm_90")
def test_sequence_major_views(target, device):
    q, k, v = (x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in inputs(np.float16, 3, 3, 70, 90, 64))
    assert_close(
        rk.attention(q, k, v, target=target, device=device), reference(q, k, v), np.float16
    )


@pytest.mark.parametrize("most_workgroups", [30, 13])
def test_a_batch_needs_no_other_axis_and_may_overflow_the_first(most_workgroups):
    target = replace(rk.ArchTarget.from_gfx("gfx1201"), max_grid=(most_workgroups, 1, 1))
    q, k, v = inputs(np.float16, 3, 1, 130, 20, 32, batch=5)
    assert_close(rk.attention(q, k, v, target=target), reference(q, k, v), np.float16)


def test_the_kernel_also_takes_tiles_heads_and_batch_as_three_axes():
    q, k, v = inputs(np.float16, 3, 1, 40, 20, 32, batch=2)
    out = np.full_like(q, np.nan)
    flash_attention[2, 3, 2](q, k, v, out, 32**-0.5, BM=32, BN=32, D=32, target="gfx1201")
    assert_close(out, reference(q, k, v), np.float16)


def test_empty_inputs():
    assert rk.attention(*inputs(np.float16, 2, 1, 0, 5, 64), target="gfx950").shape == (1, 2, 0, 64)
    assert not rk.attention(*inputs(np.float16, 2, 1, 5, 0, 64), target="gfx950").any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, k, v: (q[0], k, v), "q is a tensor<fp16, rank=3>"),
        (lambda q, k, v: (q.astype(np.float32), k, v), "q is a tensor<fp32"),
        (lambda q, k, v: (q, k.astype(ml_dtypes.bfloat16), v), "one dtype"),
        (lambda q, k, v: (q, k, v[:, :, :3]), "k and v must agree"),
        (lambda q, k, v: (q[..., :32], k, v), "q and k must agree"),
        (lambda q, k, v: (q[:, :3], k, v), "multiple of k's"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(rk.ContractError, match=message):
        rk.attention(*change(*inputs(np.float16, 4, 2, 8, 8, 64)), target="gfx950")
