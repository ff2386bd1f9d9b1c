"""Where the true result fits the output, matmul and attention are right at any magnitude."""

import ml_dtypes
import numpy as np
import pytest
from library.operands import operand, values

import rocke as rk
from rocke.library.attention import api
from rocke.library.attention.plan import Plan
from rocke.runtime.launch_cache import LaunchCache

BF16 = ml_dtypes.bfloat16


def sized(kind, shape, exponent, seed):
    """An operand whose values are about 2^exponent."""
    x = operand("fp64", shape, seed) * 2.0**exponent
    if kind in ("bf16", "fp32"):
        return x.astype(rk.normalize_dtype(kind).numpy)
    return rk.quantize(x.astype(np.float32), kind.removeprefix("scaled "))


def assert_close(found, wanted, magnitude):
    assert (abs(found.astype(np.float64) - wanted) <= 2e-6 * magnitude + 2.0**-147).all()


@pytest.mark.parametrize(
    ("target", "a_kind", "a_exponent", "b_kind", "b_exponent", "options"),
    [
        ("gfx950", "bf16", 120, "mxfp8", -120, {"split_k": 2}),
        ("sm_90", "mxfp4", -110, "bf16", 123, {"split_k": "stream"}),
        ("gfx942", "mxfp8", 90, "mxfp4", 90, {"alpha": 2.0**-59}),
        ("gfx1201", "mxfp8", -67, "mxfp8", -67, {}),
        ("gfx950", "fp8_fp32_128", -60, "fp8_fp32_128x128", -62, {}),
        ("gfx1250", "nvfp4", -70, "nvfp4", -70, {"alpha": 1e30}),
        ("gfx942", "scaled fp8", 100, "scaled fp8", 100, {"alpha": -1e-50}),
        ("gfx950", "mxfp8", 100, "mxfp4", 100, {"out_dtype": "fp64"}),
        ("gfx90a", "fp32", -90, "fp32", -90, {"out_dtype": "fp64"}),
        ("gfx1100", "bf16", -80, "bf16", -80, {"alpha": 2.0**59}),
    ],
)
def test_extreme_magnitudes(target, a_kind, a_exponent, b_kind, b_exponent, options):
    a, b = sized(a_kind, (9, 160), a_exponent, 1), sized(b_kind, (11, 160), b_exponent, 2).T
    found, alpha = rk.matmul(a, b, target=target, **options), options.get("alpha", 1)
    assert_close(found, alpha * values(a) @ values(b), abs(alpha * values(a)) @ abs(values(b)))


@pytest.mark.parametrize("layout", ["compact", "gfx950_shuffled", "gfx1250_k_tiled"])
def test_two_block_scales_may_overflow_in_groups_that_add_to_their_output(layout):
    rng = np.random.default_rng(0)

    def tiny_elements_with_huge_scales(*shape):
        codes = rng.integers(0, 3, (*shape, 64), np.uint8)
        scales = rng.integers(191, 194, (*shape, 2), np.uint8)
        return rk.ScaledTensor(codes, scales, "mxfp8").with_scale_layout(layout)

    a, b = tiny_elements_with_huge_scales(13), tiny_elements_with_huge_scales(2, 10).mT
    out = operand("fp32", (13, 10)) * np.float32(1e35)
    wanted = np.vstack([values(a)[:3] @ values(b)[0], values(a)[3:] @ values(b)[1]])
    wanted, magnitude = wanted + out, wanted + abs(out)
    rk.grouped_matmul(a, b, [0, 3, 13], out=out, c=out, target="gfx942")
    assert_close(out, wanted, magnitude)


def test_beta_and_c_beyond_fp32():
    a, c = operand("fp16", (5, 32)), operand("fp64", (5, 5)) * 1e60
    wanted = values(a) @ values(a).T + c * 1e-60
    found = rk.matmul(a, a.T, c=c, beta=1e-60, target="gfx950")
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("target", "split_k"), [("gfx1201", 32), ("gfx950", "stream"), ("sm_90", 32)]
)
def test_integer_sums_beyond_i32_are_exact(target, split_k):
    a = np.random.default_rng(0).integers(252, 256, (3, 35000), np.uint8)
    found = rk.matmul(a, a[:2].T, out_dtype="fp64", split_k=split_k, target=target)
    np.testing.assert_array_equal(found, values(a) @ values(a[:2]).T)


def test_a_plan_refuses_what_its_arithmetic_cannot_hold():
    short, long = np.ones((2, 64), np.uint8), np.ones((2, 40000), np.uint8)
    options = {"out_dtype": "fp32", "target": "gfx1201"}
    plan = rk.plan_matmul(short, short.T, alpha=2, **options)
    with pytest.raises(rk.ContractError, match="can overflow"):
        rk.matmul(long, long.T, alpha=2, kernel=plan, **options)
    with pytest.raises(rk.ContractError, match="too far from 1"):
        rk.matmul(short, short.T, alpha=1e-50, kernel=plan, **options)


@pytest.mark.parametrize(("strides", "overlaps"), [((8, 12), True), ((16, 20), False)])
def test_an_output_may_interleave_but_not_overlap(strides, overlaps):
    a, room = operand("fp16", (4, 32)), np.zeros(64, np.float32)
    out = np.lib.stride_tricks.as_strided(room, (4, 4), strides)
    if overlaps:
        with pytest.raises(rk.ContractError, match="share memory"):
            rk.matmul(a, a.T, out=out, target="gfx950")
    else:
        rk.matmul(a, a.T, out=out, target="gfx950")
        np.testing.assert_allclose(out, values(a) @ values(a).T, atol=1e-4)


def split_keys(monkeypatch, splits):
    monkeypatch.setattr(api, "_calls", LaunchCache())
    monkeypatch.setattr(Plan, "splits", lambda plan, keys: splits)


def assert_attention(q, k, v, scale, causal, target):
    found = rk.attention(q, k, v, scale=scale, causal=causal, target=target)
    scores = values(q) @ values(k).mT * np.sign(scale)
    is_seen = np.tri(*scores.shape[-2:], k.shape[2] - q.shape[2] if causal else k.shape[2], bool)
    peak = scores.max(-1, keepdims=True, where=is_seen, initial=-1e300)
    with np.errstate(over="ignore"):
        weights = np.exp(np.where(is_seen, scores - peak, 0) * abs(scale)) * is_seen
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    bound = 2 * ml_dtypes.finfo(q.dtype).eps * (weights @ abs(values(v)))
    assert (abs(values(found) - weights @ values(v)) <= bound + 1e-7).all()


@pytest.mark.parametrize("target", ["gfx950", "gfx1201", "sm_90"])
@pytest.mark.parametrize(
    ("dtype", "size", "value_size", "scale"),
    [
        (np.float16, 1, 1, -1e308),
        (np.float16, 15000, 1, -0.125),
        (np.float16, 15000, 1, -1e-9),
        (BF16, 1e30, 1, 1e-61),
        (BF16, 1e18, 1, 1e-37),
        (BF16, 1e-30, 1, 1e59),
        (BF16, 1, 7e37, 0.0),
    ],
)
def test_attention_at_extreme_magnitudes(target, dtype, size, value_size, scale):
    rng = np.random.default_rng(0)
    q, k = ((rng.normal(size=(1, n, m, 24)) * size).astype(dtype) for n, m in ((2, 23), (1, 18)))
    v = (abs(rng.normal(size=k.shape)) * value_size).astype(dtype)
    assert_attention(q, k, v, scale, dtype is BF16, target)


@pytest.mark.parametrize("target", ["gfx950", "sm_90"])
@pytest.mark.parametrize(
    ("dtype", "size", "value_size", "scale"),
    [(np.float16, 15000, 1, 0.125), (BF16, 1e30, 1, 1e-61), (BF16, 1, 7e37, 1e-3)],
)
def test_split_keys_at_extreme_magnitudes(target, monkeypatch, dtype, size, value_size, scale):
    split_keys(monkeypatch, 3)
    rng = np.random.default_rng(0)
    q, k = ((rng.normal(size=(1, n, m, 24)) * size).astype(dtype) for n, m in ((1, 2), (1, 70)))
    v = (abs(rng.normal(size=k.shape)) * value_size).astype(dtype)
    assert_attention(q, k, v, scale, True, target)


def test_nan_in_a_query_or_a_key_stays_in_the_rows_that_it_reaches():
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 2, 9, 24)).astype(np.float16)
    q[0, 0, 2, 5], k[0, 1, 6, 0] = np.nan, np.nan
    is_nan = np.isnan(rk.attention(q, k, v, causal=True, target="gfx950")).all(-1)
    assert np.argwhere(is_nan[0]).tolist() == [[0, 2], [1, 6], [1, 7], [1, 8]]


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize(("dtype", "gap", "value"), [(np.float16, 18, 6e4), (BF16, 89, 3e38)])
def test_tiny_weights_of_huge_values_count(monkeypatch, splits, dtype, gap, value):
    split_keys(monkeypatch, splits)
    q, k, v = np.zeros((3, 1, 1, 70, 32), dtype)
    q[..., 0], k[..., 0, 0], v[..., 1:, :] = 1, gap, value
    assert_attention(q[:, :, :2], k, v, 1.0, False, "gfx950")


def test_an_average_of_the_largest_value_is_finite():
    q, k = np.random.default_rng(0).normal(size=(2, 1, 1, 40, 32)).astype(np.float16)
    assert_attention(q, k[:, :, :3], np.full_like(k[:, :, :3], 65504), 0.1, False, "gfx950")
