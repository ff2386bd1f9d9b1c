"""Windows of tensors. numpy's slices are the witness, and NaN lies beyond every edge."""

import numpy as np
import pytest
from language.support import assert_same_floats, picked, small_integers, spread, window
from numpy.testing import assert_array_equal

import rocke as rk

BOUNDS = [(5, 30), (-4, 12), (33, 90), (20, 20), (30, 7), (50, 60), (0, -3)]


def clamped(start, stop):
    return slice(max(start, 0), max(stop, 0))


def inner(x, start, stop):
    return x[start:stop, ..., 3:][2:, :, :20]


@rk.kernel
def read_and_write(x, bounds, tiles, sizes, y):
    for case in range(bounds.shape[0]):
        start, stop = bounds[case, 0], bounds[case, 1]
        if case != 3:
            part = inner(x, start, stop)
            tile = rk.load(part, (-1, 1, -2), (32, 2, 32), fill=-7)
            rk.store(tiles[case], (0, 0, 0), tile)
            rk.store(sizes, (case, 0), part.shape[0] * 100 + part.shape[2])
            rk.store(inner(y[case], start, stop)[:, 1], (-1, -2), tile[:, 0] + 10)


@pytest.mark.targets("gfx950", "gfx1201", "sm_90")
@pytest.mark.parametrize(("index", "order"), [("i4", "C"), ("i8", "F")])
def test_bounds_are_clamped(index, order, target, device):
    x, bounds = np.array(small_integers((40, 3, 30), "f4"), order=order), np.array(BOUNDS, index)
    if index == "i8":
        bounds[2, 1], bounds[5] = 2**32 + 1, (2**32, 2**33)
    tiles, sizes = np.zeros((7, 32, 2, 32), "f4"), np.zeros((7, 1), "i4")
    y = np.zeros((7, *x.shape), "f4")
    read_and_write[1](x, bounds, tiles, sizes, y, target=target, device=device)
    for case in (0, 1, 2, 4, 5, 6):
        rows = clamped(*bounds[case])
        part, written = inner(x, rows.start, rows.stop), np.zeros_like(x)
        assert_array_equal(tiles[case], window(part, (-1, 1, -2), (32, 2, 32), -7))
        assert sizes[case] == part.shape[0] * 100 + part.shape[2]
        inner(written, rows.start, rows.stop)[:31, 1] = part[:31, 1] + 10
        assert_array_equal(y[case], written)


@rk.kernel
def other_accesses(x, order, out, counts, start, stop, head):
    part, rows = x[start:stop, head], rk.load(order, 0, 16)
    rk.store(out[0], (0, 0), rk.load(part, (rows, 0), (16, 8), fill=5))
    rk.store(out[1], (0, 0), part[rows[:, None], rk.arange(8)])
    rk.scatter(out[2, 4:9], (rows[:, None] % 16, rk.arange(8)), part[1, 2])
    rk.atomic_add(counts[start:stop], rows, 1)


@pytest.mark.targets("gfx942", "sm_90")
@pytest.mark.parametrize("head", [1, 3])
def test_gathers_rows_and_atomics(head, target, device):
    x, rows = small_integers((20, 3, 8), "f4") + 20, np.arange(16, dtype="i4")[::-1] - 2
    out, counts = np.zeros((3, 16, 8), "f4"), np.zeros(20, "i4")
    other_accesses[1](x, rows, out, counts, 6, 15, head, target=target, device=device)
    indices = rows[:, None], head, np.arange(8)
    assert_array_equal(out[0], picked(x[6:15], indices, 5))
    assert_array_equal(out[1], picked(x[6:15], indices))
    assert_array_equal(out[2, 4:9], picked(x, (7, head, 2)))
    assert not out[2, :4].any() and not out[2, 9:].any()
    assert_array_equal(counts, [0] * 6 + [1] * 9 + [0] * 5)


def some_rows(x, n):
    if n > 7:
        return x[1, n:]
    return x[0][2:][:n] if n > 5 else x[n]


@rk.kernel
def chosen(x, out):
    n = rk.program_id(0)
    if n % 2:
        x = x[..., 1:5]
    own = some_rows(x, n)
    rk.store(out[n], (0, 0), rk.load(own, (0, 0), (16, 8), fill=9))


@pytest.mark.targets("gfx950")
def test_a_branch_may_choose_a_window(target, device):
    x, out = small_integers((6, 12, 7), "i4"), np.zeros((10, 16, 8), "i4")
    chosen[10](x, out, target=target, device=device)
    for n in range(10):
        own = some_rows(x[..., 1:5] if n % 2 else x, n)
        assert_array_equal(out[n], window(own, (0, 0), (16, 8), 9))


@rk.kernel
def dequantize(x, out, start, stop, first_block, end, STEP: rk.Const):
    part = x[1, start * STEP : stop, first_block * 32 : end]
    rk.store(out, (0, 0), rk.load(part, (0, 0), (64, 256)).dequantize())


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(
    ("format", "layout", "step"),
    [
        ("mxfp4", "compact", 1),
        ("mxfp6", "compact", 1),
        ("mxfp8", "gfx950_shuffled", 1),
        ("mxfp8", "gfx950_shuffled", 32),
        ("mxfp4", "gfx1250_k_tiled", 1),
        ("fp8_fp32_16x32", "compact", 1),
        ("fp8_fp32_16x32", "compact", 32),
    ],
)
def test_scales_follow(format, layout, step, target, device):
    values, rows = spread((2, 96, 288)), slice(32 if step > 1 else 19, 75)
    values[:, :16], values[:, 80:], values[..., :64], values[..., 224:] = [np.nan] * 4
    x, out = rk.quantize(values, format).with_scale_layout(layout), np.ones((64, 256), "f4")
    dequantize[1](x, out, rows.start // step, 75, 2, 205, step, target=target, device=device)
    assert_same_floats(out, window(x.dequantize()[1, rows, 64:205], (0, 0), out.shape))


@rk.kernel
def quantize(x, out, start, stop, blocks):
    tile = rk.quantize(rk.load(x, (0, 0), (64, 128)), out.format)
    rk.store(out[start:stop, 32 : blocks * 32], (0, 0), tile)


@pytest.mark.targets("gfx1250")
@pytest.mark.parametrize("layout", ["compact", "gfx950_shuffled", "gfx1250_k_tiled"])
def test_scaled_stores(layout, target, device):
    x, before = spread((64, 128)), spread((70, 160), seed=1)
    out = rk.quantize(before, "mxfp4").with_scale_layout(layout)
    quantize[1](x, out, 11, 50, 4, target=target, device=device)
    before[11:50, 32:128] = x[:39, :96]
    assert_same_floats(out.dequantize(), rk.quantize(before, "mxfp4").dequantize())


@rk.kernel
def grouped(a, b, offsets, c, first, last, BM: rk.Const = 64):
    """Each workgroup takes every group of rows, and a window of K."""
    for group in range(offsets.shape[0] - 1):
        start, stop = offsets[group], offsets[group + 1]
        for row in range(0, stop - start, BM):
            acc = rk.zeros((BM, 64))
            for k in range(0, last - first * 32, 128):
                x = rk.load(a[start:stop, first * 32 : last], (row, k), (BM, 128))
                w = rk.load(b[group, :, first * 32 : last], (0, k), (64, 128))
                acc = rk.mma(x, w.T, acc)
            rk.store(c[start:stop], (row, 0), acc.astype(c.dtype))


@pytest.mark.targets("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90")
def test_a_persistent_product(target, device):
    is_scaled = target in ("gfx950", "gfx1250")
    a, b = small_integers((150, 384), "f2"), small_integers((3, 64, 384), "f2", seed=1)
    a[:3], a[140:], a[:, :32], a[:, 352:], b[..., :32], b[..., 352:] = [np.nan] * 6
    offsets, c = np.array([3, 74, 74, 140], "i4"), np.full((150, 64), 7, "f2")
    given = [rk.quantize(each, "mxfp8") if is_scaled else each for each in (a, b)]
    grouped[1](*given, offsets, c, 1, 333, target=target, device=device)
    expected = np.full_like(c, 7)
    for group, rows in enumerate(map(slice, offsets, offsets[1:])):
        expected[rows] = a[rows, 32:333].astype(float) @ b[group, :, 32:333].T
    assert_array_equal(c, expected)


@rk.kernel
def over_pieces(a, b, pieces, c):
    """The windows change in every iteration of the loop that prefetches them."""
    acc = rk.zeros((64, 64))
    for piece in range(pieces.shape[0] - 1):
        rows = slice(pieces[piece], pieces[piece + 1])
        x, w = (rk.load(each[rows], (0, 0), (64, 64)) for each in (a, b))
        acc = rk.mma(x.T, w, acc * 2)
    rk.store(c, (0, 0), acc)


@pytest.mark.targets("gfx942", "gfx950", "gfx1250", "sm_90")
def test_windows_that_a_loop_changes_are_prefetched(target, device):
    a, b = small_integers((200, 64), "f2"), small_integers((200, 64), "f2", seed=1)
    pieces, c = np.array([2, 40, 104, 105, 105, 160], "i4"), np.zeros((64, 64), "f4")
    built, expected = over_pieces.compile(a, b, pieces, c, target=target), 0
    built.run(1, a, b, pieces, c, device=device)
    for rows in map(slice, pieces, pieces[1:]):
        expected = 2 * expected + a[rows].T.astype(float) @ b[rows]
    assert_array_equal(c, expected)
    assert not [remark for remark in built.remarks if "prefetched" in remark.cause]


@pytest.mark.targets("gfx950", "gfx1250")
def test_a_window_costs_its_loop_nothing(target):
    @rk.kernel
    def product(a, b, c, start, stop, IS_CUT: rk.Const):
        row, acc = rk.program_id(0) * 128, rk.zeros((128, 128))
        for k in range(0, a.shape[1], 64):
            x = rk.load(a[start:stop] if IS_CUT else a, (row, k), (128, 64))
            acc = rk.mma(x, rk.load(b, (0, k), (128, 64)).T, acc)
        rk.store(c, (row, 0), acc)

    a, c = rk.spec("bf16", (4096, 4096)), rk.spec("fp32", (4096, 128))
    plain, cut = (product.compile(a, a, c, 3, 9, IS_CUT=is_cut, target=target) for is_cut in (0, 1))
    assert cut.remarks == ()
    assert cut.profile().cycles <= 1.02 * plain.profile().cycles


@pytest.mark.targets("sm_90", only=True)
@pytest.mark.parametrize("options", [{"waves": 2}, {"stages": 1}])
def test_tma_without_loaders(options, target, device):
    a, b = small_integers((200, 64), "f2"), small_integers((200, 64), "f2", seed=1)
    pieces, c = np.array([2, 70, 104, 104, 190], "i4"), np.zeros((64, 64), "f4")
    built, expected = over_pieces.compile(a, b, pieces, c, target=target, **options), 0
    built.run(1, a, b, pieces, c, device=device)
    for rows in map(slice, pieces, pieces[1:]):
        expected = 2 * expected + a[rows][:64].T.astype(float) @ b[rows][:64]
    assert_array_equal(c, expected)
    assert "cp.async.bulk.tensor" in built.isa and "setmaxnreg" not in built.isa
    assert not [remark for remark in built.remarks if "through registers" in remark.cause]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, q, n: x[:-1], "does not count from its end"),
        (lambda x, q, n: x[-1, :], "does not count from its end"),
        (lambda x, q, n: x[::2], "no step"),
        (lambda x, q, n: x[:, :, :], "too many"),
        (lambda x, q, n: x[:, None], "new axis"),
        (lambda x, q, n: x[: n / 2], "a bound of a window is a fp"),
        (lambda x, q, n: x[rk.arange(4), :], r"an index of a window is a i32\[4\]"),
        (lambda x, q, n: rk.shared((4, 4))[1:], "only a tensor argument has windows"),
        (lambda x, q, n: q[:, 3], "part elements from their block"),
        (lambda x, q, n: rk.load(q[:, n:], (0, 0), (4, 32)), "window's start is not known"),
        (
            lambda x, q, n: rk.store(q[:, :n], (0, 0), rk.load(q, (0, 0), (4, 32))),
            "part of a block",
        ),
    ],
)
def test_refusals(use, message):
    given = {"x": spread((8, 64)), "q": rk.quantize(spread((8, 64)), "mxfp8"), "n": 3}
    with pytest.raises(rk.CompileError, match=message):
        with rk.Builder("k", given) as b:
            use(*b.parameters)
        b.kernel().compile(*given.values(), target="gfx950")
