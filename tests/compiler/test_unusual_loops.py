"""Loops that no library kernel has, against float64. Every product is exact in fp32."""

import re

import numpy as np
import pytest
from compiler.operands import operand, output

import rocke as rk

TILE = (64, 64)
every_copy = pytest.mark.targets("gfx942", "gfx950", "gfx1100", "gfx1250", "sm_90")
every_ring = pytest.mark.targets("gfx942", "gfx950", "sm_90")


def operands(depth, view="padded"):
    rng = np.random.default_rng(depth)
    return *operand(rng, "fp16", (64, depth), view), *operand(rng, "fp16", (64, depth), view)


def tile_at(values, column, fill=0.0):
    columns = np.arange(64) + column
    inside = (columns >= 0) & (columns < values.shape[1])
    return np.where(inside, values[:, columns.clip(0, values.shape[1] - 1)], fill)


def product_at(a, b, columns):
    return sum((tile_at(a, k) @ tile_at(b, k).T for k in columns), np.zeros(TILE))


@rk.kernel
def ranged(a, b, c, start, stop, step, STEP: rk.Const = None, UNIT: rk.Const = 1):
    acc = rk.zeros(TILE, "fp32")
    for k in range(start * UNIT, stop, step * UNIT if STEP is None else STEP):
        acc = rk.mma(rk.load(a, (0, k), TILE), rk.load(b, (0, k), TILE).T, acc)
    rk.store(c, (0, 0), acc)


@every_copy
@pytest.mark.parametrize(
    ("unit", "step", "stages"), [(64, 64, 2), (8, 40, 3), (1, 64, 2), (64, None, 4), (8, -72, 3)]
)
def test_any_range(target, device, unit, step, stages):
    a, left, b, right = operands(251)
    options = {"STEP": step, "UNIT": unit, "stages": stages, "target": target, "device": device}
    for start, stop, by in [(-3, 400, 1), (1, unit, 1), (1, unit + 1, 2), (3, -100, -1)]:
        c = output(TILE)
        ranged[1](a, b, c, start, stop, by, **options)
        columns = range(start * unit, stop, step or by * unit)
        np.testing.assert_array_equal(c, product_at(left, right, columns))


@every_ring
def test_a_prefetch_past_the_largest_integer(target, device):
    (a, left, b, right), c = operands(64), output(TILE)
    ranged[1](a, b, c, 0, 64, 0, STEP=1 << 30, UNIT=64, stages=4, target=target, device=device)
    np.testing.assert_array_equal(c, left @ right.T)


@rk.kernel
def nested(a, b, c, pages, passes, USE: rk.Const):
    acc, previous = rk.zeros(TILE, "fp32"), rk.zeros(TILE, "fp16")
    own = rk.shared(TILE, "fp16")
    for turn in range(3):
        if turn < passes:
            for k in range(0, a.shape[1], 64):
                x, w = rk.load(a, (0, k), TILE), rk.load(b, (0, pages[k // 64] * 64), TILE)
                if USE == "shared by products":
                    acc = rk.mma(w.T, x, rk.mma(x, x.T, acc))
                elif USE == "carried":
                    acc, previous = rk.mma(w, previous.T, acc), x
                elif USE == "in branches":
                    acc = rk.mma(w, x, acc) if k == 64 else rk.mma(x, w.T, acc)
                elif USE == "added atomically":
                    rk.atomic_add(c, (0, 0), rk.mma(x, w.T))
                elif USE == "reduced":
                    part = rk.mma(x, w.T)
                    acc += part.T + rk.sum(part, 0, keepdims=True)
                else:
                    rk.barrier()
                    rk.store(own, (0, 0), x)
                    rk.barrier()
                    acc = rk.mma(rk.load(own, (0, 1), TILE), w.T, acc)
    rk.atomic_add(c, (0, 0), acc)


USES = {
    "shared by products": lambda x, w, previous, k: x @ x.T + w.T @ x,
    "carried": lambda x, w, previous, k: w @ previous.T,
    "in branches": lambda x, w, previous, k: w @ x if k == 64 else x @ w.T,
    "added atomically": lambda x, w, previous, k: x @ w.T,
    "reduced": lambda x, w, previous, k: w @ x.T + (x @ w.T).sum(0),
    "through own LDS": lambda x, w, previous, k: tile_at(x, 1) @ w.T,
}


@every_ring
@pytest.mark.parametrize("use", USES)
def test_paged_loop_inside_a_loop_and_a_branch(target, device, use):
    (a, left, b, right), c = operands(250), np.zeros(TILE, np.float32)
    pages = np.array([2, -1, 3, 0], np.int32)
    nested[1](a, b, c, pages, 2, USE=use, stages=3, waves=4, target=target, device=device)
    expected, previous = np.zeros(TILE), np.zeros(TILE)
    for k in [*range(0, 250, 64)] * 2:
        x = tile_at(left, k)
        expected += USES[use](x, tile_at(right, pages[k // 64] * 64), previous, k)
        previous = x
    np.testing.assert_array_equal(c, expected)


@rk.kernel
def filled(a, b, c):
    acc = rk.zeros(TILE, "fp32")
    for k in range(-64, a.shape[1] + 128, 48):
        x, w = rk.load(a, (0, k), TILE, fill=1.0), rk.load(b, (0, k), TILE, fill=2.0)
        acc = rk.mma(x, w.T, acc) + rk.minimum(a.shape[1] - k, 64)
    rk.store(c, (0, 0), acc)


@every_copy
def test_fills_and_remainders_of_overlapping_tiles(target, device):
    (a, left, b, right), c = operands(443), output(TILE)
    built = filled[1](a, b, c, stages=3, target=target, device=device)
    trips = range(-64, 443 + 128, 48)
    parts = (tile_at(left, k, 1) @ tile_at(right, k, 2).T + min(443 - k, 64) for k in trips)
    np.testing.assert_array_equal(c, sum(parts))
    assert rk.parse_kernel(built.ir).compile().isa == built.isa


@rk.kernel
def rewritten(a, b, c, DEPTH: rk.Const = 64):
    rk.store(a, (0, 0), rk.full((16, 16), 1.0, "fp16"))
    rk.store(c, (0, 0), rk.mma(rk.load(a, (0, 0), (32, DEPTH)), rk.load(b, (0, 0), (16, DEPTH)).T))


@every_copy
def test_a_staged_load_sees_an_earlier_store(target, device):
    (a, left, b, right), c = operands(64), output((32, 16))
    rewritten[1](a, b, c, waves=2, target=target, device=device)
    left[:16, :16] = 1
    np.testing.assert_array_equal(c, left[:32] @ right[:16].T)


def test_tma_waits_for_an_earlier_global_store():
    a, _, b, _ = operands(64)
    ptx = rewritten.compile(a, b, output((32, 16)), target="sm_90").isa
    between = ptx[ptx.index("st.global") : ptx.index("cp.async.bulk")]
    assert re.search(r"fence\.proxy\.async(\.global)?;", between)


def test_a_rolled_copy_waits_for_an_earlier_store():
    a, b = operands(512, "strided")[0], operands(512)[2]
    isa = rewritten.compile(a, b, output((32, 16)), DEPTH=512, waves=2, target="gfx1100").isa
    assert "vscnt" in isa[isa.index("buffer_store") : isa.index("buffer_load_u16")]


@rk.kernel
def page(a, c, index, ROWS: rk.Const):
    rk.store(c, (0, 0), rk.load(a, ((index + 1) * ROWS, 0), (ROWS, 16)))


@every_copy
def test_a_wrapped_origin_stays_inside_the_tensor(target, device):
    (a, values), c = operand(np.random.default_rng(0), "fp32", (96, 16)), output((96, 16))
    page[1](a, c, (1 << 32) // 96, ROWS=96, target=target, device=device)  # Row 32, once wrapped.
    assert not c[64:].any()
    assert not c.any() or np.array_equal(c[:64], values[32:])


@rk.kernel
def shifted(a, c, index):
    rk.store(c, (0,), rk.load(a, ((index + 1) * 256,), (256,)))


@pytest.mark.targets("gfx942", "gfx950")
def test_a_signed_origin_gives_no_constant_to_the_immediate(target):
    """With index = -1 the lane's offset would be negative, which these targets do not wrap."""
    isa = shifted.compile(*np.zeros((2, 1024), np.float32), -1, target=target).isa
    assert not re.search(r"buffer_load.* offset:1024", isa)


@rk.kernel
def starts_from_a_sum(a, w, out):
    """The first mma gives `total` a layout with other vectors than those of the second."""
    total, other = rk.zeros((32, 16)), rk.zeros((16, 16))
    for k in range(0, a.shape[0], 32):
        x = rk.load(a, (k, 0), (32, 16))
        other = rk.mma(x.T, x * 2, other)
        total = rk.mma(x, rk.load(w, (0, 0), (16, 16)), total + x)
    rk.store(out, (0, 0), total)
    rk.store(out, (32, 0), other)


def test_a_carried_tile_that_is_packed_in_two_ways():
    rng = np.random.default_rng(0)
    a, w = (rng.integers(-4, 5, (rows, 16)).astype(np.float16) for rows in (96, 16))
    out, x = np.zeros((48, 16), np.float32), a.astype(np.float64)
    starts_from_a_sum[1](a, w, out, target="gfx950", waves=1)
    total = (x @ w + x).reshape(3, 32, 16).sum(axis=0)
    np.testing.assert_array_equal(out, np.concatenate([total, 2 * x.T @ x]))
