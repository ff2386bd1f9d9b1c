"""Gathers and scatters of whole rows get the accesses of loads and stores, however spelled."""

import re

import numpy as np
import pytest
from language.support import picked, small_integers

import rocke as rk


def usual(x, rows, k, depth):
    return rk.gather(x, (rows[:, None], k + rk.arange(depth)))


def subscripted(x, rows, k, depth):
    return x[rows.reshape(-1, 1), (rk.arange(8, 8 + depth)[None, :] - 8) + k]


def transposed(x, rows, k, depth):
    return rk.gather(x, (rows[None, :], (k + rk.arange(depth))[:, None])).T


def after_broadcasting(x, rows, k, depth):
    zeros = rk.zeros((rows.shape[0], depth), "i32")
    columns = 2 * (zeros + rk.arange(depth)) - rk.arange(depth) + k
    return rk.gather(x, ((zeros + rows[:, None] * 2) // 2, columns))


def of_a_middle_axis(x, rows, k, depth):
    return rk.gather(x, (rows[:, None], 1, k + rk.arange(depth)))


@rk.kernel
def product(x, w, order, out, GATHER: rk.Const = usual, SHAPE: rk.Const = (64, 64, 64)):
    m, n, depth = SHAPE
    rows, acc = rk.load(order, 0, m), rk.zeros((m, n))
    for k in range(0, w.shape[1], depth):
        acc = rk.mma(GATHER(x, rows, k, depth), rk.load(w, (0, k), (n, depth)).T, acc)
    rk.store(out, (0, 0), acc)


@rk.kernel
def moving_columns(x, w, order, out):
    rows, columns, acc = rk.load(order, 0, 64)[:, None], rk.arange(64), rk.zeros((64, 64))
    for k in range(0, w.shape[1], 64):
        acc = rk.mma(x[rows, columns], rk.load(w, (0, k), (64, 64)).T, acc)
        columns += 64
    rk.store(out, (0, 0), acc + (columns - rk.arange(64) - rk.cdiv(w.shape[1], 64) * 64))


def check_product(kernel, target, depth=208, index="i4", **options):
    m, n, _ = options.get("SHAPE", (64, 64, 64))
    x, w = small_integers((90, depth), "f2"), small_integers((n, depth), "f2", seed=1)
    order = np.random.default_rng(2).integers(-5, 95, m).astype(index)
    if index == "i8":
        order[3] = 2**32 + 1
    expected = picked(x, (order[:, None], np.arange(depth))).astype(float) @ w.T
    if options.get("GATHER") is of_a_middle_axis:
        x = np.stack([x + 1, x], axis=1)
    out = np.zeros((m, n), np.float32)
    built = kernel.compile(x, w, order, out, target=target, **options)
    report = built.simulate(1, x, w, order, out)
    np.testing.assert_array_equal(out, expected)
    return built, report


def assert_copied_directly(built):
    assert built.remarks == () and built.manifest["options"]["stages"] > 1
    assert "ds_write" not in built.isa and "buffer_load_ushort" not in built.isa


@pytest.mark.parametrize(
    "gather", [usual, subscripted, transposed, after_broadcasting, of_a_middle_axis]
)
def test_every_spelling_is_copied_directly(gather):
    built, report = check_product(product, "gfx950", GATHER=gather)
    assert_copied_directly(built)
    assert report.reads.lds_conflict_cycles == 0


def test_columns_that_a_loop_carries_and_wide_indices():
    assert_copied_directly(check_product(moving_columns, "gfx950", index="i8", stages=3)[0])


@pytest.mark.parametrize(
    ("target", "shape", "options"),
    [
        ("gfx950", (16, 32, 32), {}),
        ("gfx950", (40, 20, 48), {"stages": 3}),
        ("gfx950", (32, 32, 256), {"stages": 1}),
        ("gfx942", (64, 64, 64), {}),
        ("gfx1100", (24, 32, 32), {"GATHER": transposed}),
        ("gfx1250", (64, 64, 64), {"stages": 3}),
        ("sm_90", (64, 64, 64), {}),
    ],
)
def test_other_targets_and_shapes(target, shape, options):
    built, _ = check_product(product, target, SHAPE=shape, **options)
    assert not any(re.search("narrow|detour|prefetched", each.cause) for each in built.remarks)


@pytest.mark.parametrize(
    ("target", "depth", "stages"), [("gfx950", 202, 2), ("gfx950", 201, 3), ("gfx1201", 77, 1)]
)
def test_rows_that_end_inside_a_vector_keep_wide_accesses(target, depth, stages):
    built, _ = check_product(product, target, depth=depth, stages=stages)
    assert not any("narrow" in remark.cause for remark in built.remarks)


def of_two_axes(x, rows, k, depth):
    return rk.gather(x, (rows[:, None], rows[:, None] % 2, k + rk.arange(depth)))


def test_two_indexed_axes_are_staged_in_a_tensor_over_two_gib():
    x, w = rk.spec("fp16", (1 << 22, 2, 256)), rk.spec("fp16", (64, 256))
    arguments = x, w, rk.spec("i32", (64,)), rk.spec("fp32", (64, 64))
    built = product.compile(*arguments, GATHER=of_two_axes, target="gfx950")
    assert not any("gather is not staged" in remark.cause for remark in built.remarks)


@rk.kernel
def paged(p, cache, table, out):
    """The rows change in each iteration, and are the K of the product."""
    acc = rk.zeros((32, 64))
    for start in range(0, p.shape[1], 32):
        tokens = start + rk.arange(32)
        rows = table[tokens // 8] * 8 + tokens % 8
        acc = rk.mma(rk.load(p, (0, start), (32, 32)), cache[rows[:, None], rk.arange(64)], acc)
    rk.store(out, (0, 0), acc)


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
def test_rows_from_a_page_table(target):
    p, cache = small_integers((32, 128), "f2"), small_integers((160, 64), "f2", seed=1)
    table, out = np.random.default_rng(0).permutation(20).astype("i4"), np.zeros((32, 64), "f4")
    built = paged[1](p, cache, table, out, target=target)
    rows = (table[:16, None] * 8 + np.arange(8)).ravel()
    np.testing.assert_array_equal(out, p.astype(float) @ cache[rows])
    assert built.remarks == () and built.manifest["options"]["stages"] == 2


@rk.kernel
def short_rows(p, x, order, out):
    values = x[rk.load(order, 0, 64)[:, None], rk.arange(16)]
    rk.store(out, (0, 0), rk.mma(rk.load(p, (0, 0), (32, 64)), values))


def test_rows_whose_best_swizzle_would_mix_them():
    p, x = small_integers((32, 64), "f2"), small_integers((64, 16), "f2", seed=1)
    order, out = np.random.default_rng(0).permutation(64).astype("i4"), np.zeros((32, 16), "f4")
    short_rows[1](p, x, order, out, target="gfx950")
    np.testing.assert_array_equal(out, p.astype(float) @ x[order])


@rk.kernel
def move_rows(x, sources, targets, out, first, SHAPE: rk.Const, STEP: rk.Const = 1):
    count, width = SHAPE
    columns = first + rk.arange(width) * STEP
    tile = rk.gather(x, (rk.load(sources, 0, count)[:, None], columns), fill=7)
    rk.scatter(out, (rk.load(targets, 0, count)[None, :], columns[:, None]), tile.T)


def check_move(target, shape, width, first, dtype="f2", step=1):
    rng, (count, length) = np.random.default_rng(0), shape
    x, out = rng.integers(0, 100, (30, width)).astype(dtype), np.zeros((count, width), dtype)
    sources = rng.integers(-3, 33, count).astype("i4")
    targets = (rng.permutation(count + 4)[:count] - 2).astype("i4")
    columns, expected = first + np.arange(length) * step, out.copy()
    columns = columns[(columns >= 0) & (columns < width)]
    for source, row in zip(sources, targets, strict=True):
        if 0 <= row < count:
            expected[row, columns] = picked(x, (source, columns), fill=7)
    built = move_rows[1](x, sources, targets, out, first, SHAPE=shape, STEP=step, target=target)
    np.testing.assert_array_equal(out, expected)
    return built


@pytest.mark.parametrize(("width", "first"), [(256, 0), (203, 3), (100, -5)])
def test_rows_that_feed_no_mma_move_in_wide_accesses(width, first):
    built = check_move("gfx942", (32, 128), width, first)
    assert "buffer_load_dwordx4" in built.isa and "buffer_store_dwordx4" in built.isa
    assert built.remarks == () and built.resources["lds_bytes"] == 0


@pytest.mark.parametrize(
    ("target", "shape", "dtype"), [("gfx1201", (7, 90), "u1"), ("sm_90", (12, 33), "f8")]
)
def test_rows_of_odd_sizes(target, shape, dtype):
    check_move(target, shape, 80, 2, dtype)


def test_columns_with_gaps_stay_a_gather_and_are_remarked_on():
    built = check_move("gfx950", (32, 64), 128, 0, step=2)
    assert sum("one element for each index" in remark.cause for remark in built.remarks) == 2


@rk.kernel
def beside_full_lds(x, w, order, out):
    array = rk.shared(15000, "fp32")
    rk.store(array, 0, 1.0)
    rows = rk.load(order, 0, 64)
    rk.store(out, (0, 0), rk.mma(usual(x, rows, 0, 64), usual(w, rk.arange(64), 0, 64).T))


def test_a_gather_stays_if_lds_has_no_room_for_it():
    built, _ = check_product(beside_full_lds, "gfx942", depth=64)
    assert any("gathered rows are not staged" in remark.cause for remark in built.remarks)
