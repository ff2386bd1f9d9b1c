"""Each example at ragged sizes: through both emitters, after LLVM's optimiser, and on a GPU."""

import math
import runpy
import sys

import numpy as np
import pytest
from language.support import TARGETS, small_integers, spread
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from system_tools import ROOT

import rocke as rk

M, N, K = 70, 100, 150
SCRIPTS = (
    *("gemm_bias_gelu", "gemm_int8", "gemm_mxfp4_weights", "gemm_to_mxfp8"),
    *("softmax", "rms_norm", "paged_attention"),
)

every_target = pytest.mark.targets(*TARGETS, "sm_90")


def assert_near(found, expected, tolerance):
    """Relative to each row's largest value."""
    scale = np.abs(expected).max(-1, keepdims=True) + 1e-30
    assert_allclose(found.astype(float) / scale, expected / scale, rtol=0, atol=tolerance)


@every_target
def test_gemm_bias_gelu(runs):
    a, b = (spread((rows, K), rows, np.float16) / 16 for rows in (M, N))
    bias, c = spread((N,)), np.empty((M, N), np.float32)
    x = a.astype(float) @ b.astype(float).T + bias
    for _ in runs("gemm_bias_gelu", (2, 2), (a, b, bias, c), c, BM=64, BN=64):
        assert_near(c, x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)), 1e-5)


@every_target
def test_gemm_int8(runs):
    a, b = (np.random.default_rng(rows).integers(-128, 128, (rows, K), np.int8) for rows in (M, N))
    a_scale, b_scale, c = spread((M,)), spread((N,), 1), np.empty((M, N), np.float32)
    for _ in runs("gemm_int8", (2, 2), (a, a_scale, b, b_scale, c), c, BM=64, BN=64):
        assert_allclose(c, a.astype(int) @ b.T * np.outer(a_scale, b_scale), rtol=1e-6)


@every_target
def test_gemm_mxfp4_weights(runs):
    x, w = spread((M, K + 1), dtype=bfloat16), rk.quantize(spread((N, K + 1), 1), "mxfp4")
    c = np.empty((M, N), np.float32)
    for _ in runs("gemm_mxfp4_weights", (2, 2), (x, w, c), c, BN=64, BK=64):
        assert_near(c, x.astype(float) @ w.dequantize("fp64").T, 1e-5)


@every_target
def test_gemm_to_mxfp8(runs):
    # Whole numbers times a power of two for each row: the sums are exact, and the scales differ.
    a, b = (
        small_integers((rows, K), "f2", rows)
        * np.exp2(np.arange(rows) // 11 % 7, dtype="f2")[:, None]
        for rows in (M, N)
    )
    c, expected = rk.quantize(np.zeros((M, N)), "mxfp8"), rk.quantize(a.astype("f4") @ b.T, "mxfp8")
    for _ in runs("gemm_to_mxfp8", (2, 2), (a, b, c), c, BM=64, BN=64):
        assert_array_equal(c.data, expected.data)
        assert_array_equal(c.scales, expected.scales)


@every_target
def test_softmax(runs):
    x, out = spread((7, 701)) - 1000, np.empty((7, 701), np.float32)
    x[2, :600] = -np.inf
    powers = np.exp(x.astype(float) - x.max(1, keepdims=True))
    for _ in runs("softmax", 2, (x, out), out):
        assert_near(out, powers / powers.sum(1, keepdims=True), 1e-6)


@every_target
def test_rms_norm(runs):
    x, weight = spread((3, 1501), dtype=bfloat16), spread((1501,), 1, bfloat16)
    out, mean_square = np.empty(x.shape, np.float32), (x.astype(float) ** 2).mean(1, keepdims=True)
    for _ in runs("rms_norm", 3, (x, weight, out, 0.25), out):
        assert_allclose(
            out, x.astype(float) / np.sqrt(mean_square + 0.25) * weight.astype(float), 1e-5
        )


@every_target
def test_paged_attention_ignores_unused_slots_but_not_wrong_pages(runs):
    rng = np.random.default_rng(0)
    lengths, pages = np.array([70, 3, 0], np.int32), rng.permutation(15).reshape(3, 5)
    q, out = rng.normal(size=(3, 2, 5, 64)).astype(np.float16), np.empty((3, 2, 5, 64), np.float32)
    keys, values = np.full((2, 15, 2, 16, 64), np.nan, np.float16)
    expected = np.zeros(out.shape)
    for sequence, length in enumerate(lengths[:2]):
        k, v = rng.normal(size=(2, 2, length, 64)).astype(np.float16)
        slots = pages[sequence, np.arange(length) // 16], slice(None), np.arange(length) % 16
        keys[slots], values[slots] = k.swapaxes(0, 1), v.swapaxes(0, 1)
        powers = np.exp(q[sequence].astype(float) @ k.mT / 8)
        expected[sequence] = powers / powers.sum(2, keepdims=True) @ v
    arguments = q, keys, values, pages, lengths, out, 1 / 8
    for _ in runs("paged_attention", (3, 2), arguments, out):
        assert_near(out, expected, 1e-3)
    pages[0, 2], pages[1, 0] = 15, -1
    next(runs("paged_attention", (3, 2), arguments, out))
    assert np.isnan(out[:2]).all()
    assert not out[2].any()


@every_target
def test_the_hand_written_text(runs):
    a, b = (spread((rows, K), rows, np.float16) for rows in (M, N))
    c = np.empty((M, N), np.float32)
    for _ in runs("gemm_relu", (2, 2), (a, b, c), c):
        assert_near(c, np.maximum(a.astype(float) @ b.astype(float).T, 0), 1e-5)


@pytest.mark.parametrize(("name", "gfx"), [*zip(SCRIPTS, TARGETS * 2, strict=False)])
def test_an_example_runs_as_a_script(name, gfx, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--target", gfx])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out == f"{name} is right on {gfx}\n"
