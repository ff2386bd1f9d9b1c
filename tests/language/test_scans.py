"""Scans and reductions by any function, against numpy and loops in Python."""

import operator
import re

import numpy as np
import pytest
from language.support import small_integers, spread
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import rocke as rk

# Their lanes exchange by swaps, by DPP with permutes, and by shuffles.
THREE = pytest.mark.targets("gfx950", "gfx1250", "sm_90")
TWO = pytest.mark.targets("gfx950", "sm_90")


@rk.kernel
def applied(x, y, z, SHAPE: rk.Const, function: rk.Const):
    results = function(rk.load(x, (0,) * len(SHAPE), SHAPE))
    for out, result in zip((y, z), results, strict=False):
        rk.store(out, (0,) * out.ndim, result)


def check(function, x, expected, **launch):
    """`function` gives one or two tiles, and `expected` their values and types."""
    found = [np.zeros(np.shape(each) or (1,), each.dtype) for each in (*expected, expected[0])]
    built = applied[1](x, *found[:2], SHAPE=x.shape, function=function, **launch)
    for ours, theirs in zip(found, expected, strict=False):
        assert_array_equal(ours.astype(float) if ours.dtype == bfloat16 else ours, theirs)
    return built


def compose(first, second):
    """Of two maps x -> a * x + b. It does not commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def composed(a, b, axis):
    a, b = (np.moveaxis(each, axis, 0).copy() for each in (a, b))
    for at in range(1, len(a)):
        a[at : at + 1], b[at : at + 1] = compose((a[at - 1 : at], b[at - 1 : at]), (a[at], b[at]))
    return np.moveaxis(a, 0, axis), np.moveaxis(b, 0, axis)


def integers(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype)


CASES = [
    ((2501,), 0, np.int32),
    ((12, 100), 1, np.uint8),
    ((37, 16), 0, np.int64),
    ((3, 21, 4), -2, np.int16),
    ((8, 1), 1, np.int32),
]


@THREE
@pytest.mark.parametrize(("shape", "axis", "dtype"), CASES)
def test_order_is_kept_and_padding_never_shows(target, device, shape, axis, dtype):
    x = integers(shape, dtype)
    _, offsets = composed(x | 3, x + 1, axis)

    def both(tile):
        pair = tile | 3, tile + 1  # So that padding, which loads as zero, is no identity.
        return rk.scan(compose, pair, axis)[1], rk.reduce(compose, pair, axis)[1]

    check(both, x, [offsets, offsets.take(-1, axis)], target=target, device=device)


@TWO
@pytest.mark.parametrize(
    ("dtype", "wide"), [(bfloat16, np.float32), (np.bool_, np.int32), (np.float64, np.float64)]
)
def test_cumsum_widens_as_sum_does(target, device, dtype, wide):
    x = small_integers((6, 333), dtype)
    expected = [np.cumsum(x.astype(wide), axis, wide) for axis in (0, 1)]
    check(lambda t: (rk.cumsum(t, 0), rk.cumsum(t, -1)), x, expected, target=target, device=device)


@TWO
@pytest.mark.parametrize(("shape", "axis"), [((1100,), 0), ((7, 50), 1), ((50, 7), 0)])
def test_padding_stays_out_of_a_function_that_commutes(target, device, shape, axis):
    x = integers(shape, np.int32)
    expected = [(x + 1).sum(axis, np.int32)]
    check(
        lambda t: [rk.reduce(operator.add, t + 1, axis)], x, expected, target=target, device=device
    )


def test_a_sum_keeps_negative_zero_and_later_nan_to_itself():
    x = np.full(256, -0.0, np.float32)
    x[200] = np.nan
    y = np.zeros_like(x)
    applied[1](x, y, y.copy(), SHAPE=x.shape, function=lambda t: [rk.cumsum(t, 0)], target="gfx942")
    assert_array_equal(y, np.cumsum(x))
    assert np.signbit(y[:200]).all()


@THREE
def test_only_waves_meet_in_lds(target, device):
    x = small_integers((16, 256), np.float32)
    function = lambda t: (rk.cumsum(t, 1), rk.reduce(rk.maximum, t, 1))  # noqa: E731
    built = check(function, x, [x.cumsum(1), x.max(1)], target=target, device=device)
    assert (built.remarks, built.resources["lds_bytes"]) == ((), 0)
    assert re.search("shfl" if target == "sm_90" else "dpp", built.isa)


@rk.kernel
def restart_at_flags(flag_a, total_a, flag_b, total_b):
    if flag_b:
        return flag_b, total_b
    return flag_a, total_a + total_b


@rk.kernel
def functions_of_all_kinds(x, limits, segments, bounded, modulus):
    for row in range(x.shape[0]):
        tile = rk.load(x, (row, 0), (96,))
        if row != 1:
            rk.store(segments, (row, 0), rk.scan(restart_at_flags, [tile % 7 == 0, tile], 0)[1])
        product = rk.reduce(lambda a, b: a * b % modulus, tile, 0)
        sums = rk.scan(lambda a, b: min(a + b, limits[row]), tile, 0)  # noqa: B023
        rk.store(bounded, (row, 0), sums + product)


@TWO
def test_functions_may_branch_and_use_scalars(target, device):
    x = np.random.default_rng(0).integers(1, 100, (3, 96), np.int32)
    limits = np.array([1000, 2500, 77], np.int32)
    segments, bounded = np.zeros_like(x), np.zeros_like(x)
    functions_of_all_kinds[1](x, limits, segments, bounded, 101, target=target, device=device)
    products = np.prod(x.astype(object), 1, keepdims=True) % 101
    assert_array_equal(bounded, np.minimum(x.cumsum(1), limits[:, None]) + products)
    for row in (0, 2):
        parts = np.split(x[row], np.flatnonzero(x[row] % 7 == 0))
        assert_array_equal(segments[row], np.concatenate([part.cumsum() for part in parts]))


@rk.kernel
def of_a_product(a, b, sums, best, ranks):
    acc = rk.zeros((64, 48))
    for k in range(0, a.shape[1], 32):
        acc = rk.mma(rk.load(a, (0, k), (64, 32)), rk.load(b, (0, k), (48, 32)).T, acc)
    rk.store(sums, (0, 0), rk.cumsum(rk.cumsum(acc, 0), 1))
    rk.store(best, (0, 0), rk.topk(acc, 5, 1)[1])
    rk.store(ranks, (0, 0), rk.sort(acc, 0))


@pytest.mark.targets("gfx942", "gfx1100", "sm_90")
def test_in_the_layout_of_an_mma(target, device):
    a, b = (small_integers((rows, 64), np.float16, rows) for rows in (64, 48))
    sums, ranks = np.zeros((2, 64, 48), np.float32)
    best = np.zeros((64, 5), np.int32)
    built = of_a_product[1](a, b, sums, best, ranks, target=target, device=device)
    product = a.astype(float) @ b.T
    assert_array_equal(sums, product.cumsum(0).cumsum(1))
    assert_array_equal(best, np.argsort(-product, 1, kind="stable")[:, :5])
    assert_array_equal(ranks, np.sort(product, 0))
    assert not any("detour" in remark.cause for remark in built.remarks)


def test_the_builder_and_the_text_form():
    x, out = spread((4, 100)), np.zeros((2, 4), np.float32)
    with rk.Builder("moments", {"x": x, "out": out, "scale": 1.0}) as b:
        source, result, scale = b.parameters
        tile = rk.load(source, (0, 0), (4, 100))
        square, peak = rk.reduce(
            lambda a, b: (a[0] + b[0], rk.maximum(a[1], b[1]) * scale), (tile * tile, tile), 1
        )
        rk.store(result, (0, 0), rk.stack([square, peak]))
    text = b.kernel().compile(x, out, 1.0, target="gfx950").ir
    again = rk.parse_kernel(text).compile(x, out, 1.0, target="gfx950")
    assert again.ir == text
    again.simulate(1, x, out, 1.0, emitter="hip")
    assert_allclose(out, [(x.astype(float) ** 2).sum(1), x.max(1)], rtol=1e-6)


TEXT = """rocke 1
kernel @k(%x: tensor<i32, rank=1>, %n: i32) {{
  %t = tile.load(%x, 0, shape=[64])
  %s = tile.scan(%t, axis=0) {}
  tile.store(%x, %s, 0)
}}"""


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("", "takes one function"),
        ("(%a) { yield %a }", "takes 2 arguments"),
        ("(%a, %b) { yield %a, %b }", "yields"),
        ("(%a, %b) { %c = tile.add(%a, %n) yield %c }", "uses n from outside"),
        ("(%a, %b) { %c = tile.program_id(axis=0) yield %c }", "holds tile.program_id"),
    ],
)
def test_mistakes_in_text(function, message):
    with pytest.raises(rk.CompileError, match=message):
        rk.parse_kernel(TEXT.format(function))


def with_loop(a, b):
    for _ in range(b):
        a += 1
    return a


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: rk.cumsum(t, 2), "axis 2 is outside a rank of 2"),
        (lambda t: rk.cumsum(t, None), "give one axis"),
        (lambda t: rk.cumsum(t[0, 0], 0), "not a scalar"),
        (lambda t: rk.scan(t, 0, max), "the function comes first"),
        (lambda t: rk.scan(3, t, 0), "not a function"),
        (lambda t: rk.scan(max, (), 0), "at least one"),
        (lambda t: rk.scan(lambda a: a, t, 0), "two parameters"),
        (lambda t: rk.scan(lambda a, b, c: a, (t, t), 0), "or 4 parameters"),
        (lambda t: rk.scan(lambda a, b: a[0], (t, t), 0), r"1 value\(s\) for 2"),
        (lambda t: rk.scan(lambda a, b: a / b, t, 0), "returns a fp32 for elements of i32"),
        (lambda t: rk.reduce(lambda a, b: a + t, t, 0), "only scalars"),
        (lambda t: rk.reduce(lambda a, b: None, t, 0), "None is not"),
        (lambda t: rk.reduce(with_loop, t, 0), "cannot hold this for"),
        (lambda t: rk.reduce(compose, (t, t.T), 0), "do not broadcast"),
    ],
)
def test_mistakes(function, message):
    x = rk.spec("i32", (4, 8))
    with pytest.raises(rk.CompileError, match=message) as caught:
        applied.compile(x, x, x, SHAPE=(4, 8), function=function, target="gfx950")
    assert caught.value.at.file == __file__


@TWO
def test_down_the_columns_only_the_totals_of_runs_cross_threads(target, device):
    x = small_integers((64, 64), np.float32)
    built = check(lambda t: [rk.cumsum(t, 0)], x, [x.cumsum(0)], target=target, device=device)
    # One total for each of 64 columns and 4 waves.
    assert built.resources["lds_bytes"] == 64 * 4 * 4 and built.remarks == ()
