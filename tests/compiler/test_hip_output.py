"""The HIP emitter's own hazards: names that C++ claims, and variables that are overwritten."""

import numpy as np
import pytest

import rocke as rk


@rk.kernel
def main(double, lds, thread, i32, rk_min, v0, NULL, größe):
    values = rk.load(double, 0, 64) + thread + 2 * i32 + 4 * rk_min + 8 * v0 + 16 * NULL
    rk.store(lds, 0, values + 32 * größe)


def test_any_python_name_will_do():
    x, y = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    built = main[1](x, y, 1, 3, 5, 7, 11, 13, target="gfx942", emitter="hip")
    assert np.array_equal(y, x + 1 + 6 + 20 + 56 + 176 + 416)
    assert built.hip.isascii()


@rk.kernel
def rotate(out, count):
    a, b, c = rk.arange(64), rk.arange(64) * 2, rk.arange(64) + 5
    for _ in range(count):
        a, b, c = b, a + c, a
    rk.store(out, (0, 0), a)
    rk.store(out, (1, 0), b)
    rk.store(out, (2, 0), c)


@pytest.mark.parametrize("count", [0, 1, 7])
def test_carried_values_change_at_once(count):
    a, b, c = np.arange(64), np.arange(64) * 2, np.arange(64) + 5
    for _ in range(count):
        a, b, c = b, a + c, a
    out = np.zeros((3, 64), np.int32)
    rotate[1](out, count, target="gfx942", emitter="hip")
    assert np.array_equal(out, [a, b, c])


@rk.kernel
def last_two(a, out, count):
    x = rk.load(a, (0, 0), (16, 16))
    start = rk.mma(x, x.T)
    older, newer = start, start
    for _ in range(count):
        older, newer = newer, rk.mma(x, x.T, newer)
    rk.store(out, (0, 0), start)
    rk.store(out, (16, 0), older)
    rk.store(out, (32, 0), newer)


def test_an_accumulator_that_is_still_needed_is_not_updated_in_place():
    a = np.random.default_rng(0).integers(-3, 4, (16, 16)).astype(np.float16)
    out = np.zeros((48, 16), np.float32)
    last_two[1](a, out, 3, target="gfx942", emitter="hip")
    product = a.astype(np.float64) @ a.T
    assert np.array_equal(out, np.vstack([product, 3 * product, 4 * product]))


@rk.kernel
def shifted(x, start):
    shared = rk.shared(6, "u8")
    rk.store(shared, 0, rk.load(x, 0, 6))
    rk.barrier()
    rk.store(x, 0, rk.load(shared, start, 6))


def test_no_pointer_leaves_lds_on_the_way_to_an_element():
    x = np.arange(1, 7, dtype=np.uint8)
    shifted[1](x, -1, target="gfx942", emitter="hip")
    assert x.tolist() == [0, 1, 2, 3, 4, 5]
