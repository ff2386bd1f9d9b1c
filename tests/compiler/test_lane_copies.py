"""Indexed rows and windows in loader waves, which copy them with cp.async."""

import numpy as np
import pytest
from compiler.machine_code import plant
from compiler.test_loader_waves import has_loaders, integers, product
from sim.ptx_harness import aligned

import rocke as rk
from rocke.errors import SimulationError

pytestmark = pytest.mark.targets("sm_90", only=True)


def rows_of(x, indices):
    inside = (indices >= 0) & (indices < len(x))
    return np.where(inside[:, None], x[indices % len(x)], 0)


@rk.kernel
def gathered(a, rows, b, out, BM: rk.Const, BK: rk.Const):
    for top in range(0, rows.shape[0], BM):
        own, acc = rk.load(rows, top, BM, fill=-1), rk.zeros((BM, 64))
        for k in range(0, a.shape[1], BK):
            x = rk.load(a, (own, k), (BM, BK))
            acc = rk.mma(x, rk.load(b, (0, k), (64, BK)).T, acc)
        rk.store(out, (top, 0), acc)


def gathered_case(height, step, depth, target):
    a, b = (integers(rows, 400, seed=rows) for rows in (90, 64))
    a[:, depth:] = np.nan
    rows = np.random.default_rng(0).integers(-3, 93, 150).astype(np.int32)
    rows[7], rows[8] = -(2**31), 2**31 - 1
    arguments = a[:, :depth], rows, b[:, :depth], aligned(np.full((150, 64), 9, np.float32))
    built = gathered.compile(*arguments, BM=height, BK=step, waves=4, stages=3, target=target)
    return built, arguments, product(rows_of(a[:, :depth], rows), b[:, :depth])


@pytest.mark.parametrize(
    ("height", "step", "depth"), [(128, 64, 320), (64, 128, 395), (48, 32, 136), (16, 64, 257)]
)
def test_rows_outside_and_a_ragged_k_are_zeros(height, step, depth, target, device):
    built, arguments, expected = gathered_case(height, step, depth, target)
    built.run(1, *arguments, device=device)
    np.testing.assert_array_equal(arguments[-1], expected)
    assert has_loaders(built) and "cp.async.cg" in built.isa
    assert not [remark for remark in built.remarks if "wgmma" not in remark.cause]


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"cp\.async\.mbarrier\.arrive\.noinc(\S+)", r"mbarrier.arrive\1 _,", "poison"),
        (r"fence\.proxy\.async\.shared::cta;", "fence.mbarrier_init.release.cluster;", "fence"),
    ],
)
def test_the_simulator_finds_copies_that_are_not_published(pattern, replacement, message, target):
    built, arguments, _ = gathered_case(64, 64, 320, target)
    plant(built, pattern, replacement)
    with pytest.raises(SimulationError, match=message):
        built.run(1, *arguments)


@rk.kernel
def paged(q, keys, values, table, out, length):
    queries, acc = rk.load(q, (0, 0), (64, 64)), rk.zeros((64, 64))
    for start in range(0, length, 64):
        at = start + rk.arange(64)
        slots = rk.where(at < length, table[at // 4] * 4 + at % 4, -1)
        scores = rk.mma(queries, rk.load(keys, (slots, 0), (64, 64)).T)
        acc = rk.mma(scores.astype("fp16"), rk.load(values, (slots, 0), (64, 64)), acc)
    rk.store(out, (0, 0), acc)


def test_indices_may_change_in_every_iteration(target, device):
    q, keys, values = integers(64, 64), integers(400, 64, seed=1), integers(400, 64, seed=2)
    table, length = np.random.default_rng(0).permutation(100).astype(np.int32), 333
    out = aligned(np.zeros((64, 64), np.float32))
    options = {"waves": 4, "stages": 3, "target": target, "device": device}
    built = paged[1](q, keys, values, table, out, length, **options)
    slots = (table[:, None] * 4 + np.arange(4)).ravel()[:length]
    np.testing.assert_array_equal(out, product(q, keys[slots]) @ values[slots])
    assert has_loaders(built) and built.remarks == ()


@rk.kernel
def rewritten_indices(a, rows, b, out):
    rk.store(rows, 0, 63 - rk.arange(64))
    own, acc = rk.load(rows, 0, 64), rk.zeros((64, 64))
    for k in range(0, a.shape[1], 64):
        x = rk.gather(a, (own[:, None], k + rk.arange(64)))
        acc = rk.mma(x, rk.load(b, (0, k), (64, 64)).T, acc)
    rk.store(out, (0, 0), acc)


def test_indices_that_the_kernel_writes_stay_with_its_waves(target, device):
    a, b, out = integers(64, 256), integers(64, 256, seed=1), aligned(np.zeros((64, 64), "f4"))
    rows = np.zeros(64, np.int32)
    built = rewritten_indices[1](a, rows, b, out, waves=4, target=target, device=device)
    np.testing.assert_array_equal(out, product(a[::-1], b))
    assert any("through registers" in remark.cause for remark in built.remarks)


@rk.kernel
def packed(a, offsets, b, out, BM: rk.Const, BK: rk.Const):
    """Each sequence has its own rows, and its own number of columns."""
    for at in range(offsets.shape[0] - 1):
        start, stop = offsets[at], offsets[at + 1]
        own, weights = a[start:stop, : 200 + 27 * at], b[:, : 200 + 27 * at]
        for top in range(0, own.shape[0], BM):
            acc = rk.zeros((BM, 64))
            for k in range(0, own.shape[1], BK):
                x, w = rk.load(own, (top, k), (BM, BK)), rk.load(weights, (0, k), (64, BK))
                acc = rk.mma(x, w.T, acc)
            rk.store(out[start:stop], (top, 0), acc)


@pytest.mark.parametrize(("height", "step"), [(128, 64), (64, 128), (16, 16)])
def test_lanes_copy_the_tiles_that_a_window_cuts(height, step, target, device):
    offsets = np.array([3, 140, 140, 145, 273], np.int32)
    a, b = aligned(np.full((280, 320), np.nan, np.float16)), integers(64, 320)
    out = aligned(np.full((280, 64), 9, np.float32))
    expected = out.copy()
    for at, rows in enumerate(map(slice, offsets, offsets[1:])):
        depth = 200 + 27 * at
        a[rows, :depth] = integers(280, depth)[rows]
        expected[rows] = product(a[rows, :depth], b[:, :depth])
    options = {"BM": height, "BK": step, "waves": 4, "stages": 3}
    built = packed[1](a, offsets, b, out, **options, target=target, device=device)
    np.testing.assert_array_equal(out, expected)
    assert has_loaders(built) and "cp.async.bulk.tensor" in built.isa
