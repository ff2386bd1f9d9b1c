"""Elementwise operations and reductions, against numpy."""

import itertools
import math
import operator

import numpy as np
import pytest
from language.support import TARGETS, TWO_TARGETS, assert_same_floats, small_integers, spread
from numpy.testing import assert_array_equal

import rocke as rk

COMMON = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge")
}
ON_INTEGERS = {
    name: getattr(operator, name)
    for name in ("floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift")
}


def evaluate(functions, arrays, target, **way):
    """Each function's result on the arrays as tiles, in the type that the language gave it."""

    def results(tensors):
        tiles = [rk.load(t, [0] * a.ndim, a.shape) for t, a in zip(tensors, arrays, strict=False)]
        return [function(*tiles) for function in functions]

    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    with rk.Builder("types", inputs) as builder:
        outputs = [np.zeros(r.shape, r.dtype.numpy) for r in results(builder.parameters)]
    with rk.Builder("values", inputs | {f"y{i}": y for i, y in enumerate(outputs)}) as builder:
        for tensor, result in zip(
            builder.parameters[len(arrays) :], results(builder.parameters), strict=True
        ):
            rk.store(tensor, [0] * result.ndim, result)
    built = builder.kernel().compile(*arrays, *outputs, target=target, waves=way.pop("waves", None))
    built.simulate(1, *arrays, *outputs, **way)
    return outputs


def with_module(module, functions):
    extremes = [module.minimum, module.maximum, lambda a, b: module.where(a < b, a, b)]
    return [*functions, *extremes, lambda a, b: -a, lambda a, b: abs(a), lambda a, b: a**2]


@pytest.mark.parametrize(
    ("name", "target"),
    [*zip(("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"), TARGETS * 2, strict=False)],
)
def test_integers_wrap_divide_and_shift_as_in_numpy(name, target):
    dtype = rk.normalize_dtype(name).numpy
    info = np.iinfo(dtype)
    edges = [
        0,
        1,
        2,
        3,
        7,
        -1,
        -2,
        -7,
        100,
        info.bits - 1,
        info.bits,
        33,
        info.min,
        info.max,
        info.min + 1,
        -64,
    ]
    values = np.array([edge % 2**64 for edge in edges], np.uint64).astype(dtype)
    functions = [*COMMON.values(), *ON_INTEGERS.values(), lambda a, b: ~a]
    functions += [
        lambda a, b: a // 4,
        lambda a, b: a % 8,
        lambda a, b: a // 3,
        lambda a, b: 100 % b,
    ]
    way = {"emitter": "hip"} if name in ("i32", "u8") else {"optimize": name in ("i64", "i16")}
    found = evaluate(with_module(rk, functions), [values[:, None], values], target, **way)
    with np.errstate(all="ignore"):
        for result, function in zip(found, with_module(np, functions), strict=True):
            assert_array_equal(
                result, function(values[:, None], values), str(function), strict=True
            )


@pytest.mark.parametrize(
    ("name", "target"), [*zip(("fp16", "bf16", "fp32", "fp64", "fp32"), TARGETS, strict=True)]
)
def test_floats_round_and_compare_as_in_numpy(name, target):
    edges = [0, 1, -1, 2.5, 2, -5, -2, 0.1, 3, 1e-7, 6e4, 1e-40, np.inf, -np.inf, np.nan, 1 / 3]
    values = np.array(edges).astype(rk.normalize_dtype(name).numpy)
    functions = [*COMMON.values(), operator.truediv]
    ours, theirs = (
        with_module(m, [*functions, lambda a, b, m=m: m.sqrt(a), lambda a, b, m=m: m.floor(a * b)])
        for m in (rk, np)
    )
    found = evaluate(
        ours, [values[:, None], values], target, emitter="hip" if name == "fp32" else "llvm"
    )
    with np.errstate(all="ignore"):
        for result, function in zip(found, theirs, strict=True):
            assert_same_floats(result, function(values[:, None], values))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        *(("i8", "i32", "i32"), ("u8", "i8", "i16"), ("u32", "i32", "i64"), ("bool", "u8", "u8")),
        *(("i64", "fp16", "fp16"), ("fp16", "bf16", "fp32"), ("bf16", "fp64", "fp64")),
        *(("i8", 1, "i8"), ("i8", 1.0, "fp32"), ("bf16", 1.0, "bf16"), ("bool", 1, "i32")),
    ],
)
def test_promotion(a, b, expected):
    with rk.Builder("promotion", {}):
        left, right = rk.zeros((2, 1), a), rk.zeros(3, b) if isinstance(b, str) else b
        assert (left + right).dtype == (right * left).dtype == expected
        assert (rk.zeros(3, "i32") / 2).dtype == "fp32"


def ulps(found, expected):
    return np.abs(found - expected) / np.spacing(np.abs(expected).astype(np.float32))


# Each function's witness, its range, and its bound in units of the last place.
FUNCTIONS = {
    "exp2": (np.exp2, (-126, 127), lambda x: 1),
    "exp": (np.exp, (-87, 88), lambda x: 2 + 1.3 * np.abs(x)),
    "log2": (np.log2, (1e-44, 1e38), lambda x: 1.5),
    "log": (np.log, (1e-44, 1e38), lambda x: 2),
    "sqrt": (np.sqrt, (1e-44, 1e38), lambda x: 0.5),
    "rsqrt": (lambda x: 1 / np.sqrt(x), (1e-44, 1e38), lambda x: 1.5),
    "tanh": (np.tanh, (-12, 12), lambda x: 3),
    "erf": (np.vectorize(math.erf), (-6, 6), lambda x: 3),
}


@rk.kernel
def apply(x, out, FUNCTION: rk.Const):
    at = rk.program_id(0) * 1024
    rk.store(out, at, FUNCTION(rk.load(x, at, 1024)))


@pytest.mark.parametrize(("name", "target"), [*zip(FUNCTIONS, itertools.cycle(TARGETS))])
def test_the_accuracy_of_functions(name, target):
    witness, (low, high), bound = FUNCTIONS[name]
    near = np.geomspace(1e-30, 2, 4096) * np.resize([1, 1 if low > 0 else -1], 4096)
    wide = (np.geomspace if low > 0 else np.linspace)(low, high, 16384)
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1] + [-1] * (low > 0)
    x = np.concatenate([near, wide, np.linspace(0.5, 2, 4096), special]).astype(np.float32)
    out, count = np.empty_like(x), len(special)
    apply[rk.cdiv(x.size, 1024)](x, out, getattr(rk, name), target=target)
    with np.errstate(all="ignore"):
        expected = witness(x.astype(float))
    assert (ulps(out[:-count], expected[:-count]) / bound(x[:-count])).max() <= 1
    is_exact = np.array(special) != 1
    assert_same_floats(out[-count:][is_exact], expected[-count:][is_exact])


@pytest.mark.parametrize("name", ["fp16", "bf16", "bf8"])
def test_a_sum_of_narrow_floats_is_fp32(name):
    @rk.kernel
    def total(x, out):
        rk.atomic_add(out, 0, rk.sum(rk.load(x, (0, 0), (64, 2)), 0))

    x, out = np.full((64, 2), 2048.0), np.zeros(2, np.float32)
    x[0] = 1
    total[1](x.astype(rk.normalize_dtype(name).numpy), out, target="gfx950")
    assert (out == 63 * 2048 + 1).all()


def reductions(module, axes):
    kinds = (module.sum, module.max, module.min)
    return [
        lambda x, f=f, axis=axis: f(x, axis, keepdims=axis == 0) for f in kinds for axis in axes
    ]


@pytest.mark.parametrize(
    ("shape", "name", "waves", "target"),
    [
        ((48, 40), "fp32", 4, "gfx942"),
        ((2, 2048), "fp16", 8, "gfx1201"),
        ((3, 16, 12), "i8", 2, "gfx950"),
        ((256, 4), "i64", 4, "gfx1250"),
        ((7, 5), "fp64", 1, "gfx1100"),
    ],
)
def test_reductions_cross_lanes_and_waves(shape, name, waves, target):
    x = (
        small_integers(shape, int)
        * np.arange(1, shape[0] + 1).reshape(-1, *[1] * (len(shape) - 1))
        % 23
        - 9
    )
    x = x.astype(rk.normalize_dtype(name).numpy)
    axes = [None, -1, *range(len(shape) - 1)]
    found = evaluate(reductions(rk, axes), [x], target, waves=waves)
    for result, function in zip(found, reductions(np, axes), strict=True):
        assert_array_equal(result, function(x.astype(float)).astype(result.dtype), strict=True)


@pytest.mark.parametrize("target", ["gfx942", *TWO_TARGETS])
def test_max_and_min_keep_nan_and_infinity(target):
    x = spread((16, 512))
    x[np.arange(8), np.arange(8) * 65] = np.nan
    x[8, :2], x[9], x[10] = (np.inf, -np.inf), -np.inf, 3e38
    found = evaluate([lambda t: rk.max(t, 1), lambda t: rk.min(t, 1)], [x], target)
    assert_array_equal(found, [x.max(1), x.min(1)])


def test_views_follow_numpy():
    views = [
        lambda x: x.transpose(2, 0, -2),
        lambda x: x.reshape(-1, 6).T,
        lambda x: x[1, :, None, 5:-2],
        lambda x: x[..., -1],
        lambda x: x[2, 7, 11],
    ]
    x = spread((4, 8, 12))
    *found, bits, counted = evaluate(
        [*views, lambda t: t.view("u32"), lambda t: rk.full((2, 6), rk.arange(-2, 4))],
        [x],
        "gfx950",
    )
    for result, view in zip(found, views, strict=True):
        assert_array_equal(result, view(x), strict=True)
    assert_array_equal(bits, x.view(np.uint32))
    assert_array_equal(counted, [range(-2, 4)] * 2)
