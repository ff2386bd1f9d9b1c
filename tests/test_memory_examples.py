"""The examples of indexed rows, masks and windows, against float64 products."""

import numpy as np
import pytest
from fast_builds import assert_fast
from language.support import small_integers
from numpy.testing import assert_array_equal

import rocke as rk

TARGETS = ("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90")


@pytest.mark.targets(*TARGETS)
def test_convolution(runs, target):
    stride, padding = (2, 1) if TARGETS.index(target) % 2 else (1, 2)
    x, w = small_integers((2, 9, 11, 80), "f2"), small_integers((48, 2, 3, 80), "f2", seed=1)
    height, width = (9 + 2 * padding - 2) // stride + 1, (11 + 2 * padding - 3) // stride + 1
    padded = np.pad(x.astype(float), [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)])
    expected = sum(
        padded[:, dy::stride, dx::stride][:, :height, :width] @ w[:, dy, dx].T
        for dy, dx in np.ndindex(2, 3)
    ).reshape(-1, 48)
    out = np.empty(expected.shape, "f4")
    args = x.reshape(-1, 80), w, out, 9, 11, stride, padding
    for built in runs("convolution", rk.cdiv(len(out), 128), args, out):
        assert_array_equal(out, expected)
        assert_fast(built)


@pytest.mark.targets(*TARGETS)
def test_packed_sequences(runs):
    x, w = small_integers((150, 80), "f2"), small_integers((4, 144, 80), "f2", seed=1)
    offsets, out = np.array([2, 20, 20, 131, 145], "i4"), np.empty((150, 144), "f2")
    x[:2] = x[145:] = np.nan
    expected = np.full(out.shape, np.nan)  # As `runs` leaves it.
    for weights, own in zip(w, map(slice, offsets, offsets[1:]), strict=True):
        expected[own] = x[own].astype(float) @ weights.T
    for built in runs("packed_sequences", (4, 2), (x, w, offsets, out), out):
        assert_array_equal(out, expected)
        assert (out[:2].view("u2") == 0xFFFF).all() and (out[145:].view("u2") == 0xFFFF).all()
        assert_fast(built)
