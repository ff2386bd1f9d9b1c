"""Atomics other than the adds of test_memory.py. numpy's `ufunc.at` is the witness."""

import ml_dtypes
import numpy as np
import pytest
from language.support import TARGETS, assert_same_floats, small_integers, window
from numpy.testing import assert_array_equal
from system_tools import llvm_tool

import rocke as rk

DTYPES = ("i4", "u4", "i8", "u8", "f4", "f8")


def numbers(shape, dtype, seed):
    """Of both signs, or with the top bit set."""
    with np.errstate(all="ignore"):
        return (small_integers(shape, "i8", seed) * 1001).astype(dtype)


@rk.kernel
def updates(values, places, cells, old):
    at = rk.program_id(0) * 48
    tile, index = rk.load(values, at, 48), rk.load(places, at, 48)
    rk.atomic_max(cells[0], index, tile)
    rk.atomic_min(cells, (1, index), tile)
    rk.store(old[0], at, rk.atomic_max(cells[2], at, tile))
    rk.store(old[1], at, rk.atomic_exchange(cells[3], at, tile, mask=index != 2))
    rk.store(old[2], at, rk.atomic_compare_exchange(cells[4], at, tile, 77))


def check_updates(dtype, run):
    values, before = numbers(96, dtype, 0), numbers((5, 96), dtype, 1)
    places, old = (
        small_integers(96, "i4", 2) * np.arange(96, dtype="i4") // 20,
        np.ones((3, 96), dtype),
    )
    if values.dtype.kind == "f":
        values[[5, 60]], before[:3, [1, 3]] = (np.nan, -np.nan), (np.nan, -np.nan)
        before[4][before[4] == 0] = 1
    cells, expected, inside = before.copy(), before.copy(), places >= 0
    run(values, places, cells, old)
    with np.errstate(invalid="ignore"):
        np.maximum.at(expected[0], places[inside], values[inside])
        np.minimum.at(expected[1], places[inside], values[inside])
    expected[2] = np.maximum(before[2], values)
    expected[3] = np.where(places != 2, values, before[3])
    expected[4] = np.where(before[4] == values, 77, before[4])
    assert_array_equal(cells, expected)
    assert_array_equal(old, [before[2], np.where(places != 2, before[3], 0), before[4]])


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize("dtype", DTYPES)
def test_updates(dtype, target, device):
    check_updates(dtype, lambda *args: updates[2](*args, target=target, device=device))


@pytest.mark.parametrize(
    ("dtype", "target"), list(zip(("i4", "f8", "u8", "f4"), ("gfx908", *TARGETS[2:]), strict=True))
)
def test_hip_and_text_agree(dtype, target, tmp_path):
    llvm_tool("clang")

    def run(*args):
        (tmp_path / "k.rk").write_text(updates.compile(*args, target=target).ir)
        rk.load_kernel(tmp_path / "k.rk").compile(*args, target=target).simulate(
            2, *args, emitter="hip"
        )

    check_updates(dtype, run)


@rk.kernel
def add_rows(x, order, out, old):
    rows = rk.load(order, 0, 16)
    tile = rk.load(x, (0, 0), (16, 24))
    rk.store(old, (0, 0), rk.atomic_add(out, (rows, 1), tile, mask=rows[:, None] != 4))


@pytest.mark.targets("gfx908", "gfx1250", "sm_90")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_adding_rows_of_16_bits(dtype, target, device):
    x, rows = small_integers((16, 24), dtype), np.arange(16, dtype="i4") % 13 - 1
    out, old = small_integers((11, 21), dtype, seed=1), np.ones((16, 24), dtype)
    before, counts = out.astype(float), (rows >= 0) & (rows < 11) & (rows != 4)
    expected = before.copy()
    np.add.at(expected[:, 1:], rows[counts], x[counts, :20].astype(float))
    add_rows[1](x, rows, out, old, target=target, device=device)
    assert_same_floats(out, expected)
    assert_same_floats(old[3:13, :20], np.where(counts[3:13, None], before[rows[3:13] % 11, 1:], 0))


@rk.kernel
def add_products(a, order, out, old):
    x = rk.load(a, (0, 0), (64, 64))
    product = rk.mma(x, x.T).astype(out.dtype)
    rk.store(old, (0, 0), rk.atomic_add(out[0], (0, 2), product))
    rk.atomic_add(out[1], (rk.load(order, 0, 64), 0), product[:, :32])


@pytest.mark.parametrize(
    ("dtype", "target"), [(np.float16, "gfx1201"), (ml_dtypes.bfloat16, "gfx950")]
)
@pytest.mark.parametrize("emitter", ["llvm", "hip"])
def test_aligned_pairs_take_one_instruction(dtype, target, emitter):
    if emitter == "hip":
        llvm_tool("clang")
    a, rows = small_integers((64, 64), dtype) // 3, np.arange(64, dtype="i4")[::-1] - 3
    a, out, old = a.astype(dtype), small_integers((2, 61, 48), dtype), np.ones((64, 64), dtype)
    before, product = out.astype(float), a.astype(float) @ a.astype(float).T
    built = add_products.compile(a, rows, out, old, target=target)
    built.simulate(1, a, rows, out, old, emitter=emitter)
    assert "atomic_pk_add" in built.isa and "cmpswap" not in built.isa
    assert_array_equal(old, window(before[0], (0, 2), (64, 64)))
    before[0, :, 2:] += product[:61, :46]
    before[1, :, :32] += product[60::-1, :32]
    assert_array_equal(out, before)


def test_indices_that_have_always_broadcast_still_do():
    out = np.zeros((4, 4), "i4")
    with pytest.warns(RuntimeWarning, match="To add rows"), rk.Builder("k", {"out": out}) as b:
        rk.atomic_add(b.parameters[0], (rk.arange(4), 1), rk.arange(16).reshape(4, 4))
    b.kernel()[1](out, target="gfx950", device="sim")
    assert_array_equal(out[:, 1], np.arange(16).reshape(4, 4).sum(0))


@rk.kernel
def locked(lock, total):
    while rk.atomic_compare_exchange(lock, (0,) * lock.ndim, 0, 1) != 0:
        pass
    rk.store(total, 0, rk.load(total, 0, 300) + rk.arange(300) * rk.program_id(0))
    rk.atomic_exchange(lock, (0,) * lock.ndim, 0)


@pytest.mark.targets("gfx950", "gfx1201", "sm_90")
@pytest.mark.parametrize(("dtype", "shape"), [("i4", (1,)), ("i8", ())])
def test_a_lock(dtype, shape, target, device):
    lock, total, groups = (
        np.zeros(shape, dtype),
        np.zeros(300, "i4"),
        5 if device == "sim" else 2000,
    )
    built = locked.compile(lock, total, target=target)
    if device == "sim":
        assert built.simulate(groups, lock, total).races == ()
    else:
        built.run(groups, lock, total, device=device)
    assert_array_equal(total, np.arange(300) * sum(range(groups)))


def test_other_types_are_refused():
    x = np.zeros(4, "f2")
    with pytest.raises(rk.CompileError, match="has no atomic max"), rk.Builder("k", {"x": x}) as b:
        rk.atomic_max(b.parameters[0], 0, 1.0)
