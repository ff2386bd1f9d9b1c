"""Compact scales are copied in bands of rows, and each still meets exactly its own data."""

import re

import numpy as np
import pytest
from compiler.gemm_cases import Case, check
from compiler.operands import operand, output

import rocke as rk
from examples.gemm import gemm
from rocke.ir.copy_plan import Bands
from rocke.jit.internal import dumps
from rocke.passes.staging import bands

# More steps than two wide tiles hold.
LONG = Case("gfx950", "fp8/32", (128, 128, 1408), (128, 128, 128), waves=4, stages=2)
LARGE = LONG._replace(shape=(256, 256, 1152), tile=(256, 256, 128))
HIGHEST = 2**31 - 1


def band_counts(built):
    return [int(n) for n in re.findall(r"bands=\{count=(\d+)", dumps(built)["pipeline"])]


CASES = {
    "whole tiles": (LONG, 4),
    "eight bands": (LARGE._replace(shape=(200, 256, 2304)), 8),
    "waves in turns": (LARGE._replace(waves=8, engine="hip"), 4),
    "ragged rows": (LONG._replace(shape=(129, 37, 1280), scale_view="padded"), 4),
    "unlike depths": (
        LONG._replace(shape=(128, 128, 1152), b_columns=640, scale_view="padded"),
        4,
    ),
    "one step": (LONG._replace(shape=(100, 128, 128), scale_view="padded"), 4),
    "three stages": (LONG._replace(shape=(64, 64, 4480), stages=3, engine="optimised"), 8),
    "rows in threes": (LONG._replace(shape=(190, 100, 1152), tile=(192, 192, 128)), 4),
    "two words": (LONG._replace(format="fp4/32", tile=(128, 128, 256), shape=(70, 128, 2560)), 4),
    "four words": (LONG._replace(format="fp4/32", tile=(128, 128, 512), shape=(9, 99, 2560)), 2),
    "rows that end in a word": (LONG._replace(shape=(70, 128, 1344), scale_view="padded"), 4),
    "in the first wide tile": (LONG._replace(shape=(128, 20, 200), views=("padded",) * 3), 4),
    "far rows": (LONG._replace(shape=(40, 40, 1280), scale_view="far rows"), 4),
    "through registers": (LONG._replace(shape=(40, 128, 1280), scale_view="odd pitch"), 4),
}


@pytest.mark.parametrize("name", CASES)
def test_the_product_is_exact(name):
    case, count = CASES[name]
    assert band_counts(check(case)) == [count, count]


def test_one_wide_tile_too_few_is_caught(monkeypatch):
    monkeypatch.setattr(bands, "Bands", lambda count, tiles: Bands(count, 2))
    with pytest.raises((rk.SimulationError, AssertionError)):
        check(LONG._replace(shape=(64, 64, 2304), stages=3))


@rk.kernel
def part_of_k(a, b, c, first, steps, WHILE: rk.Const):
    acc, start = rk.zeros((128, 128)), first * 128
    if WHILE:
        k, left = start, steps
        while left > 0:
            acc = rk.mma(rk.load(a, (0, k), (128, 128)), rk.load(b, (k, 0), (128, 128)), acc)
            k, left = k + 128, left - 1
    else:
        for k in range(start, start + steps * 128, 128):
            acc = rk.mma(rk.load(a, (0, k), (128, 128)), rk.load(b, (k, 0), (128, 128)), acc)
    rk.store(c, (0, 0), acc)


@pytest.mark.parametrize("is_while", [False, True])
def test_a_loop_may_start_anywhere(is_while):
    rng, c = np.random.default_rng(0), output((40, 24))
    (a, x), (b, w) = (operand(rng, "fp8/32", (n, 1664), "padded", "padded") for n in c.shape)
    built = part_of_k.compile(a, b.T, c, 0, 0, WHILE=is_while, target="gfx950", waves=4)
    assert band_counts(built) == [4, 4]
    for first, steps in ((3, 10), (-5, 8), (11, 4), (2, 0), (HIGHEST // 128 - 3, 3)):
        built.simulate(1, a, b.T, c, first, steps)
        k = slice(max(first, 0) * 128, (first + steps) * 128)
        np.testing.assert_array_equal(c, x[:, k] @ w[:, k].T)


@rk.kernel
def jumping(a, b, c, first):
    acc = rk.zeros((128, 128))
    for step in range(6):
        k = (first + step * 2**27) // 2**27 * 128
        acc = rk.mma(rk.load(a, (0, k), (128, 128)), rk.load(b, (0, k), (128, 128)).T, acc)
    rk.store(c, (0, 0), acc)


def test_an_origin_that_jumps_inside_the_tensor_gets_no_bands():
    """It goes from step 15 to step -16, where a band would still hold the NaN of step 16."""
    rng, c = np.random.default_rng(0), output((16, 16))
    a, x = operand(rng, "fp8/32", (16, 2560))
    a.scales[:, 64:] = 255
    jumping[1](a, a, c, 13 * 2**27, target="gfx950", waves=4)
    np.testing.assert_array_equal(c, x[:, 1664:2048] @ x[:, 1664:2048].T)


@rk.kernel
def beside_an_array(a, b, c):
    kept, acc = rk.shared((64, 64), "fp32"), rk.zeros((256, 256))
    rk.store(kept, (0, 0), rk.full((64, 64), 1.0, "fp32"))
    for k in range(0, a.shape[1], 128):
        acc = rk.mma(rk.load(a, (0, k), (256, 128)), rk.load(b, (0, k), (256, 128)).T, acc)
    rk.store(c, (0, 0), acc)
    rk.store(c, (256, 0), rk.load(kept, (0, 0), (64, 64)))


def test_bands_give_way_to_other_uses_of_lds():
    a, c = rk.spec("mxfp8", (256, 1024)), rk.spec("fp32", (512, 256))
    built = beside_an_array.compile(a, a, c, target="gfx950", waves=4)
    assert band_counts(built) == []
    assert [remark.cause.split()[0] for remark in built.remarks] == ["a.scales", "b.scales"]


def large_gemm(layout, depth=8192, BN=256, **options):
    a, c = rk.spec("mxfp8", (8192, depth), scale_layout=layout), rk.spec("bf16", (8192, 8192))
    return gemm.compile(a, a, c, BM=256, BN=BN, BK=128, target="gfx950", **options)


@pytest.mark.parametrize(
    "options",
    [{"BN": 128, "waves": 4, "stages": 3}, {"depth": 2880, "waves": 8}],
    ids=["little room for bands", "no turns"],
)
def test_scales_that_stay_slow_have_a_remark_whose_advice_helps(options):
    compact, shuffled = (large_gemm(layout, **options) for layout in ("compact", "gfx950_shuffled"))
    assert 'with_scale_layout("gfx950_shuffled")' in compact.remarks[0].advice
    assert shuffled.remarks == ()
    assert shuffled.profile().cycles < 0.8 * compact.profile().cycles


@pytest.mark.parametrize("layout", ["compact", "gfx950_shuffled"])
@pytest.mark.parametrize("waves", [4, 8])
def test_scales_cost_mxfp8_little_by_the_model(layout, waves):
    built = large_gemm(layout, waves=waves)
    assert built.remarks == ()
    assert built.profile().matrix_utilization >= 0.95
