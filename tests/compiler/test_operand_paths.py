"""Masked, gathered and windowed operands take the fast path, or the build says why not."""

import numpy as np
import pytest
from compiler.test_lane_copies import rows_of
from compiler.test_loader_waves import has_loaders, integers, product
from sim.ptx_harness import aligned

import rocke as rk


def causes(built):
    return " ".join(remark.cause for remark in built.remarks)


@rk.kernel
def experts(x, w, rows, out, seen, KEEPS_OLD: rk.Const):
    for expert in range(w.shape[0]):
        own, acc = rk.load(rows[expert], 0, 64, fill=-1), rk.zeros((64, 32))
        for k in range(0, x.shape[1], 64):
            weights = rk.load(w[expert], (0, k), (32, 64))
            acc = rk.mma(rk.load(x, (own, k), (64, 64)), weights.T, acc)
        old = rk.atomic_add(out, (own, 0), acc)
        if KEEPS_OLD:
            rk.store(seen, (0, 0), old)


@pytest.mark.targets("sm_90", only=True)
@pytest.mark.parametrize("keeps_old", [False, True])
def test_only_an_atomic_whose_result_is_used_holds_loaders_back(keeps_old, target, device):
    x, w = integers(70, 192), integers(96, 192, seed=1).reshape(3, 32, 192)
    rows = np.random.default_rng(0).integers(0, 70, (3, 50)).astype(np.int32)
    out, seen = (aligned(np.ones((70, 32), np.float32)) for _ in range(2))
    expected = out.copy()
    for own, weights in zip(rows, w, strict=True):
        np.add.at(expected, own, product(x[own], weights))
    options = {"KEEPS_OLD": keeps_old, "waves": 4, "target": target, "device": device}
    built = experts[1](x, w, rows, out, seen, **options)
    np.testing.assert_array_equal(out, expected)
    assert has_loaders(built) != keeps_old


@rk.kernel
def masked(a, b, out, stop, IS_TRIANGLE: rk.Const):
    acc = rk.zeros((64, 64))
    for k in range(0, a.shape[1], 64):
        limit = rk.arange(64)[:, None] if IS_TRIANGLE else stop
        x = rk.load(a, (0, k), (64, 64), mask=k + rk.arange(64) < limit)
        acc = rk.mma(x, rk.load(b, (0, k), (64, 64)).T, acc)
    rk.store(out, (0, 0), acc)


MATRIX, RESULT = rk.spec("fp16", (64, 256)), rk.spec("fp32", (64, 64))


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize("is_triangle", [False, True])
def test_a_mask_that_is_left_on_an_operand_has_a_remark(is_triangle, target):
    built = masked.compile(MATRIX, MATRIX, RESULT, 100, IS_TRIANGLE=is_triangle, target=target)
    assert ("costs a select" in causes(built)) == is_triangle


@pytest.mark.parametrize(("waves", "stages"), [(2, 3), (4, 3), (2, 1)])
def test_cut_tiles_that_are_not_prefetched_have_a_remark(waves, stages):
    options = {"IS_TRIANGLE": False, "waves": waves, "stages": stages, "target": "sm_90"}
    built = masked.compile(MATRIX, MATRIX, RESULT, 100, **options)
    assert ("cuts are not prefetched" in causes(built)) == ((waves, stages) == (2, 3))


@rk.kernel
def whole_pages(q, cache, table, out):
    acc = rk.zeros((64, 64))
    for first in range(0, table.shape[0], 4):
        keys = rk.load(cache, (rk.load(table, first, 4), 0, 0), (4, 16, 64))
        acc = rk.mma(rk.load(q, (0, 0), (64, 64)), keys.reshape((64, 64)).T, acc)
    rk.store(out, (0, 0), acc)


def test_an_operand_of_several_pages_has_a_remark():
    cache, table = rk.spec("fp16", (20, 16, 64)), rk.spec("i32", (8,))
    built = whole_pages.compile(MATRIX, cache, table, RESULT, target="gfx950")
    assert "not staged or prefetched" in causes(built)


@rk.kernel
def gathered_keys(q, cache, table, out, length):
    queries = rk.load(q, (0, 0), (64, 64))
    for start in range(0, length, 64):
        at = (start + rk.arange(64))[:, None]
        keys = rk.gather(cache[:, 1], (table[at // 8], at % 8, rk.arange(64)), mask=at < length)
        rk.store(out, (0, start), rk.mma(queries, keys.T))


@pytest.mark.targets("sm_90", only=True)
def test_gathered_rows_serve_wgmma_as_its_second_operand(target, device):
    q, cache = integers(64, 64), integers(320, 64, seed=1).reshape(20, 2, 8, 64)
    table = np.random.default_rng(0).permutation(20).astype(np.int32)
    out = aligned(np.ones((64, 192), np.float32))
    built = gathered_keys[1](q, cache, table, out, 150, waves=4, target=target, device=device)
    keys = rows_of(cache[table, 1].reshape(-1, 64)[:150], np.arange(192))
    np.testing.assert_array_equal(out, product(q, keys))
    assert has_loaders(built) and "wgmma" in built.isa and built.remarks == ()
