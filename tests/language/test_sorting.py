"""sort, topk, argmax and argmin against numpy, with ties, NaN, infinities and both zeros."""

import numpy as np
import pytest
from language.support import assert_same_floats
from language.test_scans import TWO, applied, check
from ml_dtypes import bfloat16

import rocke as rk
from rocke.jit.internal import dumps


def awkward(shape, dtype):
    """Many ties, the type's extremes, and in the first half of the elements NaN of both signs."""
    rng = np.random.default_rng(0)
    x = rng.integers(-30, 30, shape).astype(dtype)
    if dtype is np.bool_:
        return rng.random(shape) < 0.3
    if np.issubdtype(dtype, np.integer):
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        special = [-np.nan, np.nan, np.inf, -np.inf, *[-0.0] * 8]
    x.flat[rng.choice(x.size // 2, len(special), replace=False)] = np.array(special, dtype)
    return x


def exact(x):
    """numpy does not order bfloat16's NaN."""
    return x.astype(float) if x.dtype == bfloat16 else x


@TWO
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((1024,), 0, np.float32),
        ((3, 96), -1, bfloat16),
        ((21, 8), 0, np.int64),
        ((2, 5, 6), 1, np.uint8),
        ((100,), 0, np.float64),
    ],
)
def test_sort(target, device, shape, axis, dtype):
    x = awkward(shape, dtype)
    rising = np.sort(exact(x), axis).astype(dtype)

    def both_ways(tile):
        return rk.sort(tile, axis), rk.sort(tile, axis, descending=True)

    found = np.zeros((2, *shape), dtype)
    applied[1](x, *found, SHAPE=shape, function=both_ways, target=target, device=device)
    np.testing.assert_array_equal(exact(found), exact(np.stack([rising, np.flip(rising, axis)])))


@TWO
@pytest.mark.parametrize(
    ("shape", "k", "axis", "dtype"),
    [
        ((16, 256), 8, 1, np.float32),
        ((1500,), 50, 0, np.float16),
        ((60, 4), 6, 0, np.float64),
        ((4, 24), 24, -1, np.int32),
        ((3, 20), 19, 1, np.int8),
        ((2, 300), 1, 1, np.bool_),
    ],
)
def test_topk(target, device, shape, k, axis, dtype):
    x = awkward(shape, dtype)
    # Backwards, a stable sort puts the lowest index of equal values last.
    order = shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    expected = order.take(range(k), axis)
    values, indices = np.zeros(expected.shape, dtype), np.zeros(expected.shape, np.int32)
    function = lambda tile: rk.topk(tile, k, axis)  # noqa: E731
    built = applied[1](x, values, indices, shape, function, target=target, device=device)
    np.testing.assert_array_equal(indices, expected)
    assert_same_floats(values, np.take_along_axis(x, expected, axis))
    assert not any("detour" in remark.cause for remark in built.remarks)


def test_the_two_zeros_tie_and_keep_their_signs():
    x = np.array([-1, -0.0, 0.0, -0.0, -np.nan, 0.0, np.nan, -2], np.float32)
    values, indices = np.zeros(6, np.float32), np.zeros(6, np.int32)
    applied[1](x, values, indices, (8,), lambda tile: rk.topk(tile, 6, 0), target="gfx1201")
    assert indices.tolist() == [4, 6, 1, 2, 3, 5]
    assert_same_floats(values, x[indices])


def test_padded_operations_read_back_and_run_from_hip():
    def ranked(tile):
        joined = rk.concatenate([tile[:, 0:90:3], rk.cumsum(tile, 1)[:, ::-1]], 1)
        return rk.topk(joined - rk.reduce(rk.minimum, tile, 1)[:, None], 6, 1)

    x = awkward((4, 100), np.int32) % 1000
    values, indices = np.zeros((2, 4, 6), np.int32)
    built = applied.compile(x, values, indices, x.shape, ranked, target="gfx942")
    again = rk.parse_kernel(dumps(built)["assign-layouts"]).compile()
    assert again.resources == built.resources
    again.simulate(1, x, values, indices, emitter="hip")
    joined = np.hstack([x[:, 0:90:3], x.cumsum(1)[:, ::-1]]) - x.min(1, keepdims=True)
    np.testing.assert_array_equal(indices, np.argsort(-joined, 1, kind="stable")[:, :6])
    np.testing.assert_array_equal(values, np.take_along_axis(joined, indices, 1))


def test_a_few_cost_far_less_than_all():
    def build(k):
        x, y, z = rk.spec("fp32", (16, 256)), rk.spec("fp32", (16, k)), rk.spec("i32", (16, k))
        return applied.compile(x, y, z, (16, 256), lambda t: rk.topk(t, k, 1), target="gfx950")

    few, whole = build(8), build(256)
    assert few.resources["lds_bytes"] == whole.resources["lds_bytes"] == 0
    assert 3 * few.llvm_ir.count("\n") < whole.llvm_ir.count("\n")


@TWO
@pytest.mark.parametrize(
    ("axis", "keepdims", "dtype"),
    [(1, False, bfloat16), (None, True, np.uint64), (0, True, np.float32), (None, False, np.bool_)],
)
def test_argmax_and_argmin(target, device, axis, keepdims, dtype):
    x = awkward((6, 333), dtype)
    expected = [
        f(exact(x), axis, keepdims=keepdims).astype(np.int32) for f in (np.argmax, np.argmin)
    ]

    def both(tile):
        return rk.argmax(tile, axis, keepdims=keepdims), rk.argmin(tile, axis, keepdims=keepdims)

    check(both, x, expected, target=target, device=device)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: rk.topk(t, 9, 1), "k is 9, and axis 1 has 8"),
        (lambda t: rk.topk(t, 0, 1), "give 1 to 8"),
        (lambda t: rk.topk(t, t[0, 0], 1), "k must be known at compile time"),
        (lambda t: rk.sort(t, 0, t[0, 0] > 0), "True or False"),
        (lambda t: rk.sort(t.astype("fp8"), 0), "has no arithmetic, so no sort"),
        (lambda t: rk.argmax(t, (0, 1)), "give one axis"),
        (lambda t: rk.argmin(t, -3), "outside a rank of 2"),
    ],
)
def test_mistakes(function, message):
    x = rk.spec("i32", (4, 8))
    with pytest.raises(rk.CompileError, match=message):
        applied.compile(x, x, x, SHAPE=(4, 8), function=function, target="gfx950")
