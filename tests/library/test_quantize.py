"""The kernels that quantise and dequantise, against the host, byte for byte."""

import ml_dtypes
import numpy as np
import pytest

import rocke as rk
from rocke.library.quantize.api import dequantize, quantize

BF16 = ml_dtypes.bfloat16
SHUFFLED, K_TILED = "gfx950_shuffled", "gfx1250_k_tiled"


def awkward(shape, dtype, finite=False, seed=0):
    """Rows of very different sizes, with ties, zeros of both signs, extremes and subnormals."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iub":
        bits = rng.integers(-(2**62), 2**62, shape) >> rng.integers(0, 60, (*shape[:-1], 1))
        return (bits % 3 if dtype is bool else bits).astype(dtype)
    info = ml_dtypes.finfo(dtype)
    lowest, highest = max(info.minexp - info.nmant, -170), min(info.maxexp - 3, 170)
    values = rng.standard_normal(shape)
    values = np.where(rng.random(shape) < 0.5, np.round(values * 16) / 16, values)
    values *= np.exp2(rng.integers(lowest, highest, (*shape[:-1], 1)))
    x = values.astype(dtype)
    specials = [0.0, -0.0, info.max, -info.max, info.smallest_subnormal]
    specials += [] if finite else [np.nan, -np.nan, np.inf, -np.inf]
    if x.size > 200:
        x.flat[rng.choice(x.size, len(specials), replace=False)] = specials
    return x


def raw(array):
    return np.ascontiguousarray(array).view(np.uint8)


def assert_same(found, wanted):
    assert repr(found) == repr(wanted)
    for mine, hosts in ((found.scales, wanted.scales), (found.data, wanted.data)):
        if hosts is not None:
            assert (mine.dtype, mine.shape) == (hosts.dtype, hosts.shape)
            np.testing.assert_array_equal(raw(mine), raw(hosts))


def assert_same_values(found, wanted):
    """Bit for bit, but for the choice among NaNs."""
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(wanted)
        np.testing.assert_array_equal(np.isnan(found), is_nan)
    np.testing.assert_array_equal(raw(found[~is_nan]), raw(wanted[~is_nan]))


@pytest.fixture(autouse=True)
def new_arrays_hold_rubbish(monkeypatch):
    """So that a byte which no kernel writes shows."""
    from rocke.library.quantize import quantizers

    def spoilt(model, shape, dtype):
        array = made(model, shape, dtype)
        if isinstance(array, np.ndarray):
            array.view(np.uint8)[...] = 0xA5
        return array

    made = quantizers.empty_like_kind
    monkeypatch.setattr(quantizers, "empty_like_kind", spoilt)


def check(x, format, target, device, values=None, **options):
    wanted = rk.quantize(x, format, **options)
    assert_same(quantize(x, format, target=target, device=device, **options), wanted)
    if values:
        found = dequantize(wanted, values, target=target, device=device)
        assert_same_values(found, wanted.dequantize(values))


# The format, the input's type and shape, the type to dequantise to, and the options.
CASES = [
    ("mxfp8", BF16, (37, 300), "bf16", {}),
    ("mxfp4", BF16, (37, 301), "bf16", {"rule": "even", "scale_layout": SHUFFLED}),
    ("mxfp4", np.float16, (70, 80), "fp16", {"axis": 0, "scale_layout": K_TILED}),
    ("mxfp6", np.float32, (3, 17, 67), "fp32", {"rule": "rceil"}),
    ("mxbf6", np.float16, (2, 45, 19), None, {"rule": "ceil", "axis": 1}),
    ("mxbf8", np.float32, (33, 2, 3), "fp64", {"axis": 0}),
    ("nvfp4", BF16, (2, 9, 50), "bf16", {"scale_layout": K_TILED}),
    ("fp4_e5m3_32", np.float32, (20, 70), None, {"tensor_scale": 0.3}),
    ("fp8", np.float16, (20, 70), "fp16", {}),
    ("bf16", np.float32, (333,), None, {"tensor_scale": 1e-9}),
    ("fp8_fp32_16x16", BF16, (2, 40, 50), "bf16", {}),
    ("fp8_fp32_100", np.float32, (20, 100), "fp16", {}),
    ("i4_bf16_3x5", np.float32, (20, 33), "bf16", {"axis": 0}),
    ("fp6_e8m0_7", np.float64, (20, 33), "fp32", {"scale_layout": SHUFFLED, "rule": "even"}),
    ("i8_e4m3_300", np.int64, (5, 700), None, {"tensor_scale": 3e9}),
    ("i8", np.int16, (5, 70), None, {}),
]


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{np.dtype(case[1])}")
def test_each_kind_of_format(case, target, device):
    format, dtype, shape, values, options = case
    check(awkward(shape, dtype), format, target, device, values, **options)
