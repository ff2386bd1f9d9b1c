"""No helper overflows where its result fits, and nothing is narrowed in silence."""

import ml_dtypes
import numpy as np
import pytest
from language.support import TWO_TARGETS

import rocke as rk

INTEGERS = [np.uint8, np.int8, np.int16, np.uint32, np.int32, np.uint64, np.int64]


@rk.kernel
def apply(out, a, b, F: rk.Const):
    rk.store(out, 0, F(a, b).astype(out.dtype))


def result(function, a, b, dtype=np.float64, size=1):
    out = np.zeros(size, dtype)
    apply[1](out, a, b, function, target="gfx950")
    return out[0] if size == 1 else out


@pytest.mark.parametrize("dtype", INTEGERS)
def test_cdiv_at_the_ends_of_a_type(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, 0, 10, limits.max - 1, limits.max]
    for divisor in (3, 64, *([-7] if limits.min else [])):
        expected = [-(-value // divisor) for value in values]
        for other in (lambda b: b, lambda b, divisor=divisor: divisor):
            function = lambda a, b, other=other: rk.cdiv(rk.load(a, 0, 6), other(b))  # noqa: E731
            found = result(function, np.array(values, dtype), dtype(divisor), dtype, 6)
            assert found.tolist() == expected
        assert [int(rk.cdiv(dtype(value), divisor)) for value in values] == expected


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_an_operand_beyond_a_float_type_does_not_become_infinite_or_zero(dtype):
    x = np.array([60000, 3, -512, 0.5], dtype)
    functions = [lambda t, n: t / n, lambda t, n: t / 128256, lambda t, n: t * 1e-7]
    functions += [lambda t, n: n - t, lambda t, n: t / 1e39]
    for function in functions:
        found = result(lambda a, n, f=function: f(rk.load(a, 0, 4), n), x, 128256, size=4)
        with np.errstate(over="ignore"):
            expected = function(x.astype(float), 128256).astype(dtype).astype(float)
        np.testing.assert_allclose(found, expected, rtol=2**-7)


def test_integers_and_floats_compare_exactly():
    assert result(lambda a, b: a > b, 2**24 + 1, np.float32(2**24))
    assert not result(lambda a, b: a == b, 2049, np.float16(2048))
    assert result(lambda a, b: int(a) > b, 2**33, 5)


def test_python_floats_keep_their_bits_beside_fp64():
    x = np.array([1.0, 3.0])

    def masked(a, b):
        return rk.load(a, 0, 2) * rk.where(rk.arange(2) > 0, 0.1, 0.7) * b

    assert result(masked, x, 0.3, size=2).tolist() == [0.7 * 0.3, 3 * 0.1 * 0.3]


def test_released_programs_keep_their_32_bit_types():
    @rk.kernel
    def store(integers, floats, a, b):
        rk.store(integers, 0, rk.arange(2) + int(a))
        rk.store(floats, 0, float(b) * (0.5 if a > 0 else 2.0))

    integers, floats = np.zeros(2, np.int32), np.zeros(1, np.float32)
    store[1](integers, floats, np.int64(7), np.float64(0.1), target="gfx950")
    assert integers.tolist() == [7, 8] and floats[0] == np.float32(0.05)
    with pytest.raises(rk.ContractError, match=r"test_narrowing.py:\d+.*does not fit in i32"):
        store[1](integers, floats, np.int64(2**31), np.float64(0.1), target="gfx950")


@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_int_of_a_float_that_no_integer_holds_stops_the_kernel(value):
    with pytest.raises(rk.ContractError, match="NaN, or of a float beyond i64"):
        result(lambda a, b: int(a), np.float32(value), 0)


@pytest.mark.parametrize("origin", [np.uint32(2**32 - 2), np.uint64(2**64 - 2), 2**32, -(2**32)])
def test_a_coordinate_beyond_i32_is_outside(origin):
    x = np.arange(1, 9, dtype=np.float32)
    assert not result(lambda a, b: rk.load(a, b, 4), x, origin, size=4).any()
    assert not result(
        lambda a, b: rk.load(a, int(b) if b < 2**40 else b, 4), x, 2**32, size=4
    ).any()


@rk.kernel
def total(out, bounds):
    count = last = 0
    for i in range(bounds[0], bounds[1], bounds[2]):
        count, last = count + 1, i
    rk.store(out, 0, count)
    rk.store(out, 1, last)


@pytest.mark.parametrize("target", [*TWO_TARGETS, "gfx1250", "sm_90"])
def test_a_range_of_wide_bounds_is_right_or_stops(target):
    out, bounds = np.zeros(2, np.int32), np.zeros(3, np.int64)
    built = total.compile(out, bounds, target=target)
    built = rk.parse_kernel(built.ir).compile() if target == "gfx950" else built
    for given in [(2, 9, 3), (2**40, 5, 1), (0, 2**31, 2**30), (3, 2**50, 2**51), (0, -(2**40), 1)]:
        bounds[:] = given
        built.run(1, out, bounds)
        assert out.tolist() == [len(range(*given)), [0, *range(*given)][-1]]
    for given in [(2**33, 2**33 + 3, 1), (0, 2**33, 2**30), (2**62, 2**62 + 1, 1)]:
        bounds[:] = given
        with pytest.raises(rk.ContractError, match="counts beyond i32"):
            built.run(1, out, bounds)
    if target == "gfx1100":
        with pytest.raises(rk.ContractError, match="counts beyond i32"):
            built.run(1, out, bounds, emitter="hip")
