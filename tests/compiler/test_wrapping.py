"""Origins and counters that wrap, end to end, against numpy.

The tests run the first seeds. To search further, name a range of them:

    PYTHONPATH=.:tests python -m compiler.test_wrapping 100 200
"""

import random
import re
import sys

import numpy as np
import pytest
from compiler.operands import operand, placed
from language.support import small_integers, spread, window

import rocke as rk

pytestmark = pytest.mark.filterwarnings("ignore::rocke.PerformanceWarning")
TARGETS = ("gfx942", "gfx950", "gfx1250", "sm_90", "gfx1100")
LOWEST, HIGHEST = -(2**31), 2**31 - 1


def wrapped(number):
    return (number - LOWEST) % 2**32 + LOWEST


def count_for(origin, factor):
    """A count, not negative, whose product with `factor` wraps to `origin` or just below it."""
    even = factor & -factor
    return origin // even * pow(factor // even, -1, 2**32) % (2**32 // even) % 2**31


def origins(rng, size, extent):
    """Near each edge of a tensor, and near each end of the integers."""
    near = rng.choice([0, 0, 0, size, size, LOWEST, 2**30])
    return wrapped(near + rng.randint(-2 * extent, extent))


@rk.kernel
def moved(x, y, tile, i, j, F: rk.Const, SHAPE: rk.Const):
    origin = max(i, 0) * F[0], max(j, 0) * F[1]
    rk.store(tile, (0, 0), rk.load(x, origin, SHAPE))
    rk.store(y, origin, rk.full(SHAPE, 9, y.dtype))


@rk.kernel
def summed(a, b, c, i, j, F: rk.Const, SHAPE: rk.Const):
    acc = rk.zeros((SHAPE[0], 32))
    for step in range(6):
        x = rk.load(a, (max(i, 0) * F[0], max(j, 0) * F[1] + step * SHAPE[1]), SHAPE)
        acc = rk.mma(x, rk.load(b, (0, step * SHAPE[1]), (32, SHAPE[1])).T, acc)
    rk.store(c, (0, 0), acc)


def check_seed(seed):
    rng, target = random.Random(seed), TARGETS[seed % len(TARGETS)]
    shape = rng.choice([32, 48, 96]), rng.choice([32, 96])
    factors = tuple(rng.choice([extent, extent, 3 * extent, 3, 6, 24]) for extent in shape)
    sizes = [rng.choice([2 * extent, 3 * extent, extent + 5]) for extent in shape]
    view = rng.choice(["dense", "padded", "padded", "misaligned"])
    x, y = (placed(small_integers(sizes, np.float16, seed), view) for _ in range(2))
    b, c = small_integers((32, 6 * shape[1]), np.float16), np.zeros((shape[0], 32), np.float32)
    tile, options = np.zeros(shape, np.float16), {"F": factors, "SHAPE": shape, "target": target}
    move = moved.compile(x, y, tile, 1, 1, **options)
    add_up = summed.compile(x, b, c, 1, 1, stages=rng.choice([1, 2, 3]), **options)
    for _ in range(8):
        wanted = map(origins, [rng] * 2, sizes, shape)
        counts = list(map(count_for, wanted, factors))
        row, column = (wrapped(n * factor) for n, factor in zip(counts, factors, strict=True))
        y[:] = 0
        move.simulate(1, x, y, tile, *counts)
        np.testing.assert_array_equal(tile, window(x, (row, column), shape))
        np.testing.assert_array_equal(y, window(np.full(shape, 9), (-row, -column), sizes))
        add_up.simulate(1, x, b, c, *counts)
        starts = (wrapped(column + step * shape[1]) for step in range(6))
        strip = np.hstack([window(x, (row, start), shape) for start in starts])
        np.testing.assert_array_equal(c, strip.astype(np.float64) @ b.T)


@pytest.mark.parametrize("seed", range(5))
def test_origins_that_wrap(seed):
    check_seed(seed)


@pytest.mark.parametrize(
    ("gfx", "factors", "origin"),
    [("gfx1250", (3, 8), (-4, 0)), ("gfx1250", (32, 24), (0, -72)), ("gfx942", (32, 3), (0, -67))],
)
def test_a_copy_that_wraps_to_just_before_the_tensor(gfx, factors, origin):
    a, b = small_integers((64, 256), np.float16), small_integers((32, 192), np.float16, 1)
    c, counts = np.zeros((32, 32), np.float32), map(count_for, origin, factors)
    summed[1](a, b, c, *counts, F=factors, SHAPE=(32, 32), target=gfx, stages=3)
    np.testing.assert_array_equal(c, window(a, origin, (32, 192)).astype(np.float64) @ b.T)


@rk.kernel
def counted(out, start, stop, step):
    count = 0
    for _ in range(start, stop, step):
        count += 1
    rk.store(out, 0, count)


def test_counters_at_the_ends_of_the_integers():
    out = np.zeros(1, np.int32)
    built = counted.compile(out, 1, 1, 1, target="gfx950")
    ends = LOWEST, LOWEST + 5, LOWEST + 200, HIGHEST - 200, HIGHEST - 5, HIGHEST
    for step in (64, -64, 2**30, HIGHEST, LOWEST):
        for start, stop in ((a, b) for a in ends for b in ends if len(range(a, b, step)) < 9):
            built.simulate(1, out, start, stop, step)
            assert out[0] == len(range(start, stop, step))


@rk.kernel
def divided(a, b, c, first, STEP: rk.Const, BACK: rk.Const):
    acc = rk.zeros((32, 32))
    for i in range(8):
        x = rk.load(a, (0, ((first + i * STEP) // (STEP // 2) - BACK) * 16), (32, 32))
        acc = rk.mma(x, rk.load(b, (0, 0), (32, 32)), acc)
    rk.store(c, (0, 0), acc)


@pytest.mark.targets("gfx942", "gfx950", "gfx1250")
def test_a_quotient_jumps_where_its_dividend_wraps(target):
    a, b = small_integers((32, 512), np.float16), small_integers((32, 32), np.float16, 1)
    c, step = np.zeros((32, 32), np.float32), 2**20
    divided[1](a, b, c, 2**31 - 5 * step, STEP=step, BACK=2**12 - 10, target=target)
    np.testing.assert_array_equal(c, a[:, :160].reshape(32, 5, 32).sum(1, np.float64) @ b)


@rk.kernel
def copied_blocks(x, y, values, n, BLOCK: rk.Const):
    tile = rk.load(x, (0, n * BLOCK), (4, BLOCK))
    rk.store(values, (0, 0), tile.dequantize())
    rk.store(y, (0, n * BLOCK), tile)


@pytest.mark.parametrize("integer", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("format", "block"), [("fp8_fp32_48", 48), ("fp4_e8m0_3", 6), ("fp6_e8m0_6", 12)]
)
def test_counted_blocks_are_right_or_outside(format, block, integer):
    x, values = rk.quantize(spread((4, 3 * block)), format), np.zeros((4, block), np.float32)
    for origin in (0, block, 2 * block, 3 * block, -block, block // 3, -block // 3):
        y, n = rk.quantize(np.zeros(x.shape), format), count_for(origin, block)
        copied_blocks[1](x, y, values, integer(n), BLOCK=block, target="gfx950")
        np.testing.assert_array_equal(values, window(x.dequantize(), (0, n * block), (4, block)))
        is_copied = np.arange(3 * block) // block == n
        np.testing.assert_array_equal(y.dequantize(), np.where(is_copied, x.dequantize(), 0))


@pytest.mark.parametrize(("format", "block"), [("fp4_e8m0_1", 3), ("fp6_e8m0_2", 6)])
def test_a_tile_may_not_split_a_byte(format, block):
    x, values = rk.quantize(spread((4, 24)), format), np.zeros((4, block), np.float32)
    with pytest.raises(rk.CompileError, match="no whole bytes"):
        copied_blocks.compile(x, x, values, 1, BLOCK=block, target="gfx950")


@rk.kernel
def scaled_sum(a, b, c, values, i, j):
    rk.store(values, (0, 0), rk.load(a, (i * 32, j * 256), (32, 256)).dequantize())
    acc = rk.zeros((32, 32))
    for k in range(0, 768, 256):
        x = rk.load(a, (i * 32, j * 256 + k), (32, 256)).dequantize("bf16")
        acc = rk.mma(x, rk.load(b, (0, k), (32, 256)).T, acc)
    rk.store(c, (0, 0), acc)


@pytest.mark.parametrize(
    ("gfx", "layout", "format", "shape"),
    [
        ("gfx950", "gfx950_shuffled", "fp8/32", (32, 512)),
        ("gfx950", "gfx950_shuffled", "fp4/16", (38, 320)),
        ("gfx1250", "gfx1250_k_tiled", "fp4/32", (38, 320)),
        ("sm_90", "gfx1250_k_tiled", "fp8/32", (32, 512)),
    ],
)
def test_tiles_outside_swizzled_scales_read_none_of_them(gfx, layout, format, shape):
    rng = np.random.default_rng(0)
    (compact, exact), (b, b_exact) = operand(rng, format, shape), operand(rng, "bf16", (32, 768))
    a, marked = (compact.with_scale_layout(layout, row_multiple=256) for _ in range(2))
    compact.scales[:] = 1
    a.scales[compact.with_scale_layout(layout, row_multiple=256).scales != 1] = 0xFF
    marked.scales[:] = 0xFF
    c, values = np.zeros((32, 32), np.float32), np.zeros((32, 256), np.float32)
    built = scaled_sum.compile(a, b, c, values, 1, 1, target=gfx, stages=2)
    near = [(a, i, j) for i, j in ((0, 0), (1, 0), (2, 0), (-1, 0), (0, -1), (0, 1), (1, 2))]
    far = [(marked, i, j) for i, j in ((2**25, 0), (2**26, 0), (0, 2**23), (0, 2**23 - 1))]
    for tensor, i, j in near + far:
        built.simulate(1, tensor, b, c, values, i, j)
        strip = window(exact, (wrapped(i * 32), wrapped(j * 256)), (32, 768))
        np.testing.assert_array_equal(values, strip[:, :256])
        np.testing.assert_array_equal(c, strip @ b_exact.T)


@rk.kernel
def fenced(a, alias, b, c, WHERE: rk.Const):
    rk.store(alias, (0, 0), rk.full((64, 128), 1, "fp16"))
    acc = rk.zeros((64, 64))
    for k in range(0, a.shape[1], 32):
        if WHERE == "body" or k == 0:
            rk.barrier()
        acc = rk.mma(rk.load(a, (0, k), (64, 32)), rk.load(b, (k, 0), (32, 64)), acc)
    rk.store(c, (0, 0), acc)


@pytest.mark.targets("gfx942", "gfx950", "gfx1250")
@pytest.mark.parametrize("where", ["body", "branch"])
def test_a_prefetch_stays_behind_a_barrier(target, where):
    """The simulator has no races in global memory, so this reads the code."""
    a, b, c = rk.spec("fp16", (64, 128)), rk.spec("fp16", (128, 64)), rk.spec("fp32", (64, 64))
    built = fenced.compile(a, a, b, c, WHERE=where, target=target, stages=2)
    events = re.findall(r"call .*?(buffer\.store|buffer\.load|tensor\.load|barrier)", built.llvm_ir)
    after = [event for event in events[events.index("buffer.store") :] if event != "buffer.store"]
    assert after[0] == "barrier"
    assert built.manifest["options"]["stages"] == 2


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, flush=True)
        check_seed(seed)
