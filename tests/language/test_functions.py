"""Sines, roundings and the other small functions, against numpy and CPython."""

import numpy as np
import pytest
from language.support import TARGETS, assert_same_floats, small_integers
from numpy.testing import assert_allclose, assert_array_equal

import rocke as rk

EDGES = [0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, -0.3, 0.49999997, 1e-7, 7.2, -1e4, 2**23 + 1, 1e30]
EDGES += [np.inf, -np.inf, np.nan]
# Three lie very near a multiple of pi / 2. The last two have the largest errors below 2^21.
HARD_ANGLES = [252.89820861816406, 52516.43359375, 16367173 * 2.0**72, 504847.6875, 2045744]

some_targets = pytest.mark.targets("gfx950", "gfx1201", "sm_90")


def numbers(values, name):
    with np.errstate(over="ignore"):
        return np.array(values, float).astype(rk.normalize_dtype(name).numpy)


@rk.kernel
def apply(x, out, FUNCTIONS: rk.Const, SIZE: rk.Const = 1024):
    at = rk.program_id(0) * SIZE
    for row, function in enumerate(FUNCTIONS):
        rk.store(out, (row, at), function(rk.load(x, at, SIZE)))


def applied(functions, x, target, device, dtype=None):
    out = np.empty((len(functions), x.size), dtype or x.dtype)
    apply[rk.cdiv(x.size, 1024)](x, out, functions, target=target, device=device)
    return out


def ulps(found, expected):
    return np.abs(found - expected) / np.spacing(np.abs(expected).astype(np.float32))


def angles():
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 0x7F800000, 8192, np.uint32).view(np.float32)
    turns = np.rint(np.geomspace(1, 2**23, 4096)) * np.pi / 2
    x = np.concatenate([rng.uniform(0, 2**21, 4096), turns, any_bits, HARD_ANGLES])
    return (x * rng.choice([-1, 1], x.size)).astype(np.float32)


@some_targets
def test_sine_and_cosine_are_accurate_for_any_angle(target, device):
    x = angles()
    found = applied((rk.sin, rk.cos), x, target, device)
    assert ulps(found, np.array([np.sin(x.astype(float)), np.cos(x.astype(float))])).max() <= 2.5
    special = numbers([0, -0.0, 1e-42, np.inf, -np.inf, np.nan], "fp32")
    with np.errstate(invalid="ignore"):
        expected = np.sin(special), np.cos(special)
    assert_same_floats(applied((rk.sin, rk.cos), special, target, device), expected)


@some_targets
def test_sines_have_the_same_bits_everywhere(target, device):
    x, functions = angles()[::5], (rk.sin, rk.cos)
    expected = np.empty((2, x.size), np.float32)
    built = apply.compile(x, expected, functions, 256, target="gfx942", waves=1)
    built.simulate(rk.cdiv(x.size, 256), x, expected, emitter="hip")
    assert_array_equal(applied(functions, x, target, device), expected)


@some_targets
def test_sines_in_a_loop_beside_mmas(target, device):
    @rk.kernel
    def features(a, b, out):
        acc = rk.zeros((64, 24))
        for k in range(0, a.shape[1], 32):
            x = rk.load(a, (0, k), (64, 32))
            wave = rk.sin(x) if k % 64 == 0 else rk.cos(x)
            acc = rk.mma(wave * rk.cos(x), rk.load(b, (0, k), (24, 32)).T, acc)
        rk.store(out, (0, 0), acc + rk.sin(a.shape[1]))

    a, b = small_integers((61, 96), "f2") * 999, small_integers((23, 96), "f2", 1)
    out, x = np.empty((61, 23), np.float32), a.astype(float)
    features[1](a, b, out, target=target, device=device)
    wave = np.where(np.arange(96) // 32 == 1, np.cos(x), np.sin(x))
    assert_allclose(out, wave * np.cos(x) @ b.T + np.sin(96), atol=0.05)


@some_targets
def test_sigmoid(target, device):
    x = np.linspace(-87, 40, 4096, dtype=np.float32)
    (found,) = applied((rk.sigmoid,), x, target, device)
    assert (ulps(found, 1 / (1 + np.exp(-x.astype(float)))) <= 3 + 1.3 * np.maximum(-x, 0)).all()
    ends = numbers([-np.inf, -3e38, -200, 200, np.inf, np.nan], "bf16")
    assert_same_floats(applied((rk.sigmoid,), ends, target, device), [[0, 0, 0, 1, 1, np.nan]])


def roundings(module):
    def clip(low, high):
        return lambda x: module.clip(x, low, high)

    bounds = [(-1, 2), (None, 2), (-1, None), (None, None), (3, 1), (np.nan, 1)]
    return module.ceil, module.round, *(clip(*each) for each in bounds)


@some_targets
@pytest.mark.parametrize("name", ["fp16", "fp32", "fp64"])
def test_roundings_and_clip_follow_numpy(name, target, device):
    x = numbers(EDGES, name)
    found = applied(roundings(rk), x, target, device)
    assert_same_floats(found, [function(x) for function in roundings(np)])


def test_round_leaves_integers_alone():
    x = np.array([2**31 - 1, -(2**24) - 1, 3], np.int32)
    assert_array_equal(applied((rk.round,), x, "gfx950", "sim"), [x])


@pytest.mark.parametrize("name", ["bf16", "fp64", "fp8", "i32"])
def test_isnan(name):
    x = numbers([1, 0, 7] if name == "i32" else EDGES, name)
    found = applied((rk.isnan,), x, "gfx950", "sim", bool)
    assert_array_equal(found, [np.isnan(x.astype(float))])


@some_targets
def test_pythons_round_gives_an_integer(target, device):
    @rk.kernel
    def whole(x, out):
        for at in range(x.shape[0]):
            rk.store(out, (at, 0), round(x[at]))
            rk.store(out, (at, 1), round(at / 2 + 2**40))

    x, out = numbers(EDGES[:13], "fp32"), np.empty((13, 2), np.int64)
    whole[1](x, out, target=target, device=device)
    assert out.tolist() == [[round(each), round(at / 2 + 2**40)] for at, each in enumerate(x)]


@rk.kernel
def grid_sizes(out):
    x, y, z = (rk.program_id(axis) for axis in range(3))
    for at in range(x, out.shape[2], rk.num_programs(0)):
        size = rk.num_programs(0) * 100 + rk.num_programs(1) * 10 + rk.num_programs(2)
        rk.atomic_add(out, (z, y, at), size)


@pytest.mark.targets("gfx908", *TARGETS, "sm_90")
def test_num_programs(target, device):
    out = np.zeros((2, 3, 11), np.int32)
    built = grid_sizes.compile(out, target=target, waves=2)
    built.run((5, 3, 2), out, device=device)
    assert (out == 532).all()
    if device == "sim" and target != "sm_90":
        built.simulate((4, 3, 2), out, emitter="hip")
        built.simulate((7, 3, 2), out, optimize=True)
        assert (out == 532 + 432 + 732).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: rk.num_programs(3), "no axis 3"),
        (lambda: rk.sin(rk.zeros(4, "fp64")), "only fp32 accuracy"),
        (lambda: rk.round(rk.zeros(4, "fp8")), "no arithmetic"),
        (lambda: round(rk.program_id(0) / 3, 2), "number of digits"),
        (lambda: rk.clip(rk.shared(4)), "needs a tile"),
        (lambda: rk.isnan(None), "not a tile"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(rk.CompileError, match=message), rk.Builder("wrong", {}):
        mistake()
