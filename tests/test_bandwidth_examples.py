"""Dropout, cross-entropy and RoPE at ragged sizes, with no slow path and no spill."""

import runpy
import sys

import numpy as np
import pytest
from fast_builds import assert_fast
from language.numpy_philox import random_bits
from language.support import spread
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from system_tools import ROOT

import rocke as rk

every_target = pytest.mark.targets("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90")


@pytest.fixture
def half(target):
    """bf16, where the target has an instruction that rounds to it."""
    return np.float16 if target in ("gfx942", "gfx1201") else bfloat16


@every_target
def test_dropout(half, runs):
    x, out = spread((5003,), dtype=half), np.empty(5003, half)
    seed = 2**63 + 2**40 + 7
    is_kept = (random_bits(seed, np.arange(x.size)) >> 8) / 2**24 >= 0.5
    for built in runs("dropout", 3, (x, out, 0.5, seed), out):
        assert_array_equal(out.astype(float), np.where(is_kept, 2 * x.astype(float), 0))
        assert_fast(built)


def logits_and_labels(classes, dtype):
    """The rows lie in longer ones, which are aligned and otherwise hold NaN."""
    logits = np.full((4, rk.cdiv(classes + 1, 8) * 8), np.nan, dtype)[:, :classes]
    logits[...] = np.random.default_rng(0).normal([[-40], [0], [9], [200]], 4, logits.shape)
    logits[2, :5000] = -np.inf
    return logits, np.array([classes - 1, -100, 6000, 0])


@every_target
def test_cross_entropy(runs):
    logits, labels = logits_and_labels(9001, bfloat16)
    out, wide = np.empty((2, 4), np.float32), logits.astype(float)
    lse = np.logaddexp.reduce(wide, 1)
    loss = np.where(labels == -100, 0, lse - wide[range(4), labels])
    for built in runs("cross_entropy", 4, (logits, labels, *out, -100), out):
        assert_allclose(out, [loss, lse], 1e-6)
        assert_fast(built)
    labels[0] = 9001
    built.simulate(4, logits, labels, *out, -100)
    assert np.isnan(out[0]).tolist() == [True, False, False, False]


@every_target
def test_the_gradient_of_cross_entropy_in_place(half, target, device):
    kernel = runpy.run_path(str(ROOT / "examples" / "cross_entropy.py"))["cross_entropy_gradient"]
    logits, labels = logits_and_labels(9001, half)
    lse, weights = np.logaddexp.reduce(logits.astype(float), 1), np.float32([0.5, 1, -2, 3])
    expected = np.exp(logits.astype(float) - lse[:, None]) - (np.arange(9001) == labels[:, None])
    expected *= np.where(labels == -100, 0, weights)[:, None]
    args = logits, labels, lse.astype(np.float32), weights, logits, -100
    built = kernel.compile(*args, target=target)
    built.run((4, 3), *args, device=device)
    assert_allclose(logits.astype(float), expected, 2**-7, 1e-7)
    assert_fast(built)


@every_target
@pytest.mark.parametrize(("size", "interleaved"), [(80, False), (128, True)])
def test_rope(size, interleaved, half, runs):
    x = np.random.default_rng(0).normal(size=(5, 11, size)).astype(half)
    positions, out = np.array([0, 1, 4097, 10**6, 2**23]), np.empty_like(x)
    frequencies = (500000 ** -(np.arange(0, size, 2) / size)).astype(np.float32)
    first = np.arange(0, size, 2) if interleaved else np.arange(size // 2)
    second = first + (1 if interleaved else size // 2)
    angles = (positions[:, None, None].astype(np.float32) * frequencies).astype(float)
    turned = (x[..., first].astype(float) + 1j * x[..., second].astype(float)) * np.exp(1j * angles)
    args = x, positions, frequencies, out
    for built in runs("rope", (3, 2), args, out, D=size, INTERLEAVED=interleaved):
        assert_allclose(out[..., first].astype(float), turned.real, 2**-8, 1e-6)
        assert_allclose(out[..., second].astype(float), turned.imag, 2**-8, 1e-6)
        assert_fast(built)


@pytest.mark.parametrize("name", ["dropout", "cross_entropy", "rope"])
def test_an_example_runs_as_a_script(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--target", "gfx950"])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out == f"{name} is right on gfx950\n"
