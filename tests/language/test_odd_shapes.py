"""Tiles of odd sizes are padded inside the compiler. Nothing of that may show in a result.

Inputs have NaN all around their tiles, and outputs a guard value. The witness is numpy.
"""

import os
import random
import re
from enum import IntEnum

import numpy as np
import pytest
from language.support import TARGETS, define, small_integers, spread, window

import rocke as rk

ALL_TARGETS = (*TARGETS, "sm_90")
SEEDS = range(*map(int, os.environ.get("ROCKE_TEST_ODD_SEEDS", "0,24").split(",")))
GUARD = 77


def placed(tile, origin, shape, around):
    """An array of `shape` with the part of `tile` at `origin` that falls inside it."""
    array = np.full(shape, around, tile.dtype)
    indices = np.indices(tile.shape) + np.reshape(origin, (-1, *[1] * tile.ndim))
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(indices, shape, strict=True)], 0)
    array[tuple(index[inside] for index in indices)] = tile[inside]
    return array


def random_place(rng, shape):
    """An origin and a tensor's shape: an exact fit, aligned room to spare, or edges anywhere."""
    kind = rng.randrange(4)
    if kind == 0:
        return (0,) * len(shape), shape
    if kind == 1:
        return (0,) * len(shape), tuple(n // 16 * 16 + 16 for n in shape)
    origin = tuple(rng.choice([0, 1, 8] if kind == 2 else [0, 3, -1, -8]) for _ in shape)
    spare = [1, 5, 16] if kind == 2 else [-3, -1, 0, 2]
    sizes = (at + n + rng.choice(spare) for at, n in zip(origin, shape, strict=True))
    return origin, tuple(max(size, 1) for size in sizes)


def random_step(rng, tile):
    """Lines of a kernel that change `t`, and what they make of it."""
    shape, axis = tile.shape, rng.randrange(tile.ndim)
    size, kind = shape[axis], rng.choice(["sum", "max", "min"])
    reduced = getattr(tile, kind)(axis, keepdims=True)
    order = rng.sample(range(tile.ndim), tile.ndim)
    start = rng.choice([0, rng.randrange(size)])
    stop = rng.choice([size, start + 1, rng.randrange(start, size) + 1])
    rows = rng.choice([n for n in range(1, tile.size + 1) if tile.size % n == 0])
    lone = [size if at == axis else 1 for at in range(tile.ndim)]
    steps = [
        (f"t = t - rk.{kind}(t + 9, {axis}, keepdims=True)",
         tile - getattr(tile + 9, kind)(axis, keepdims=True)),
        (f"t = t - rk.{kind}(t, {axis}, keepdims=True)", tile - reduced),
        (f"t = t + rk.{kind}(t - 9)", tile + getattr(tile - 9, kind)()),
        (f"t = rk.{kind}(t, {axis}, keepdims=True)", reduced),
        (f"t = t.transpose({order})", tile.transpose(order)),
        (f"t = t[{':, ' * axis}{start}:{stop}]", tile.take(range(start, stop), axis)),
        (f"t = t.reshape({rows}, -1)", tile.reshape(rows, -1)),
        ("t = t.reshape(-1)", tile.reshape(-1)),
        (f"t = t + rk.arange({size}).reshape({lone})", tile + np.arange(size).reshape(lone)),
        ("for i in range(two):\n        t = t + i + 1", tile + 3),
        ("if two > 1:\n        t = 1 - t", 1 - tile),
        (f"s = rk.shared({shape}, t.dtype)\n    rk.store(s, {(0,) * tile.ndim}, t)\n"
         f"    rk.barrier()\n    t = rk.load(s, {(0,) * tile.ndim}, {shape})", tile),
    ]  # fmt: skip
    return rng.choice(steps)


def indices_of(origin, shape):
    lones = ([n if at == axis else 1 for at, n in enumerate(shape)] for axis in range(len(shape)))
    parts = zip(origin, shape, lones, strict=True)
    return f"({''.join(f'{at} + rk.arange({n}).reshape({lone}), ' for at, n, lone in parts)})"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_on_odd_tiles(seed):
    rng = random.Random(seed)
    sizes = rng.choice(
        [
            [[65, 250, 1000, 1023, 1026, 2880]],
            [[1, 3, 7, 12, 33], [5, 24, 31, 72, 100]],
            [[63, 100, 250], [1, 3, 6, 16]],
            [[1, 3, 5], [2, 7, 9], [1, 11, 40]],
        ]
    )
    shape = tuple(map(rng.choice, sizes))
    stored, working = rng.choice(
        [("f4", "fp32"), ("f2", "fp32"), ("i1", "i32"), ("i4", "i32"), ("f8", "fp64")]
    )
    origin, tensor_shape = random_place(rng, shape)
    around = np.nan if stored[0] == "f" else 100
    x = placed(small_integers(shape, stored, seed), origin, tensor_shape, around)
    tile = window(x, origin, shape).astype(np.float64)
    reads = [f"rk.load(x, {origin}, {shape})"] * 3 + [f"rk.gather(x, {indices_of(origin, shape)})"]
    lines = [f"t = {rng.choice(reads)}.astype('{working}')"]
    for _ in range(rng.randrange(5)):
        line, following = random_step(rng, tile)
        if np.abs(following).max() * following.size < 2**24:  # So that every sum is exact.
            lines, tile = [*lines, line], following
    origin, tensor_shape = random_place(rng, tile.shape)
    write = rng.choice(["store"] * 4 + ["scatter", "atomic_add", "atomic_add"])
    is_indexed = write == "scatter" or (write == "atomic_add" and rng.random() < 0.5)
    place = indices_of(origin, tile.shape) if is_indexed else origin
    lines.append(f"rk.{write}(out, {place}, t.astype('i32').astype(out.dtype))")
    dtype = "i4" if write == "atomic_add" else rng.choice(["i1", "i2", "i4", "i8"])
    out = np.full(tensor_shape, GUARD, dtype)
    expected = (tile + (GUARD if write == "atomic_add" else 0)).astype(np.int64).astype(dtype)
    source = "def program(x, out, two):\n" + "".join(f"    {line}\n" for line in lines)
    kernel = rk.kernel(define(source, {"rk": rk}, f"odd_{seed}.py")["program"])
    kernel[1](x, out, 2, target=ALL_TARGETS[seed % 6], waves=rng.choice([None, None, 1, 4]))
    np.testing.assert_array_equal(out, placed(expected, origin, tensor_shape, GUARD), source)


@rk.kernel
def product(a, b, c, steps, SHAPE: rk.Const, STRIDE: rk.Const, FORM: rk.Const):
    """Each step along K leaves out the columns from the tile's end up to the stride."""
    m, n, k = SHAPE
    acc = rk.zeros((m, n), "fp32")
    for step in range(steps):
        x = rk.load(a, (0, step * STRIDE), (m, k))
        if FORM == "b_by_rows":
            w = rk.load(b, (step * STRIDE, 0), (k, n))
        else:
            w = rk.load(b, (0, step * STRIDE), (n, k)).T
        if FORM == "computed":  # Its padding is 0 / 0.
            x = x * x / x
        if FORM == "dequantized":
            x, w = x.dequantize("bf16"), w.dequantize("bf16")
        acc = rk.mma(x, w, acc)
    rk.store(c, (0, 0), acc)


def check_product(a, b, x, w, used, shape, stride, form, **options):
    (m, n, _), c = shape, np.full((shape[0] + 3, shape[1] + 5), GUARD, np.float32)
    built = product[1](a, b, c, 3, SHAPE=shape, STRIDE=stride, FORM=form, **options)
    x, w = x[:m, used].astype(np.float64), w[:n, used].astype(np.float64)
    error = np.abs(c - placed(x @ w.T, (0, 0), c.shape, GUARD))
    assert (error <= 1e-5 * placed(np.abs(x) @ np.abs(w).T, (0, 0), c.shape, 0)).all()
    return built


@pytest.mark.parametrize("seed", SEEDS)
def test_products_of_any_shape(seed):
    rng = random.Random(seed)
    shape = m, n, k = tuple(
        map(rng.choice, ([1, 5, 16, 40, 64, 100], [1, 8, 20, 32, 72], [1, 7, 24, 32, 40, 50]))
    )
    form = rng.choice(["plain", "plain", "b_by_rows", "computed"])
    stride = rng.choice([k, k + 3, k // 16 * 16 + 16])
    depth = 3 * stride - (0 if form == "computed" else rng.choice([0, 0, 1, k // 2]))
    used = np.arange(depth) % stride < k
    x, w = (small_integers((rows + 3, depth), np.float16, seed + rows) for rows in (m, n + 5))
    x[x == 0] = 5
    x[m:], x[:, ~used], w[n:], w[:, ~used] = np.nan, np.nan, np.nan, np.nan
    b = np.ascontiguousarray(w.T) if form == "b_by_rows" else w
    options = {"waves": rng.choice([None, None, 1, 4]), "stages": rng.choice([None, 1, 3])}
    check_product(x, b, x, w, used, shape, stride, form, target=ALL_TARGETS[seed % 6], **options)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_block_scaled_products_of_any_shape(seed):
    rng = random.Random(seed)
    target = rng.choice(["gfx950", "gfx1250", ALL_TARGETS[seed % 6]])
    form = "plain" if target in ("gfx950", "gfx1250") else "dequantized"
    shape = m, n, k = tuple(map(rng.choice, ([1, 5, 32, 40], [1, 8, 32, 72], [32, 96, 128, 160])))
    stride = rng.choice([k, k + 32])
    used = np.arange(3 * stride) % stride < k
    x, w = (spread((rows + 3, 3 * stride), seed + rows) for rows in (m, n + 5))
    x[m:], x[:, ~used], w[n:], w[:, ~used] = np.nan, np.nan, np.nan, np.nan
    a, b = (rk.quantize(each, rng.choice(["mxfp8", "mxfp4", "mxfp6"])) for each in (x, w))
    check_product(a, b, a.dequantize(), b.dequantize(), used, shape, stride, form, target=target)


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_padded_operands_are_still_prefetched(target):
    a, c = rk.spec("fp16", (256, 960)), rk.spec("fp32", (256, 256))
    built = product.compile(a, a, c, 3, SHAPE=(40, 72, 24), STRIDE=24, FORM="plain", target=target)
    assert built.manifest["options"]["stages"] == 2
    assert not [each for each in built.remarks if "prefetched" in each.cause]


@rk.kernel
def attend(q, k, v, out, M: rk.Const, N: rk.Const, D: rk.Const):
    scores = rk.mma(rk.load(q, (0, 0), (M, D)), rk.load(k, (0, 0), (N, D)).T) / 16
    weights = rk.exp(scores - rk.max(scores, 1, keepdims=True))
    mixed = rk.mma(weights.astype("fp16"), rk.load(v, (0, 0), (N, D)))
    rk.store(out, (0, 0), mixed / rk.sum(weights, 1, keepdims=True))


@pytest.mark.parametrize(
    ("target", "m", "n", "d"), [("gfx950", 1, 50, 24), ("gfx1201", 5, 9, 40), ("sm_90", 60, 70, 72)]
)
def test_a_padded_result_feeds_reductions_and_the_next_mma(target, m, n, d):
    q, k, v = (small_integers((rows, d), np.float16, i) for i, rows in enumerate((m, n, n)))
    out = np.full((80, 80), GUARD, np.float32)
    inputs = (placed(each, (0, 0), (80, 80), np.nan) for each in (q, k, v))
    attend[1](*inputs, out, M=m, N=n, D=d, target=target)
    weights = np.exp(q.astype(np.float64) @ k.T / 16)
    expected = weights @ v / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(out, placed(expected, (0, 0), out.shape, GUARD), atol=5e-3)


@rk.kernel
def requantize(x, out, back, SHAPE: rk.Const):
    rk.store(out, (0, 0), rk.quantize(rk.load(x, (0, 0), SHAPE), out.format))
    rk.store(back, (0, 0), rk.load(out, (0, 0), SHAPE).dequantize())


@pytest.mark.parametrize(
    ("target", "format", "shape"),
    [("gfx950", "mxfp4", (1, 2880)), ("gfx1250", "mxfp6", (7, 160)), ("sm_90", "mxfp8", (33, 96))],
)
def test_quantising_odd_tiles(target, format, shape):
    whole = (shape[0] + 1, shape[1] + 64)
    tile, before = spread(shape), rk.quantize(spread(whole, seed=1), format)
    expected, back = before.dequantize(), np.full(whole, GUARD, np.float32)
    expected[: shape[0], : shape[1]] = values = rk.quantize(tile, format).dequantize()
    requantize[1](placed(tile, (0, 0), whole, np.nan), before, back, SHAPE=shape, target=target)
    np.testing.assert_array_equal(before.dequantize(), expected)
    np.testing.assert_array_equal(back, placed(values, (0, 0), whole, GUARD))


@rk.kernel
def normalize(x, out, WIDTH: rk.Const):
    row = rk.load(x, (rk.program_id(0), 0), WIDTH).astype("fp32")
    rk.store(out, (rk.program_id(0), 0), (row * (1 / rk.sum(row))).astype(out.dtype))


@pytest.mark.parametrize(
    ("dtype", "width"),
    [("fp32", 1023), ("fp16", 1000), ("fp16", 2880), ("fp16", 5120), ("fp32", 50257)],
)
def test_a_row_costs_each_lane_its_share(dtype, width):
    x = rk.spec(dtype, (8, width))
    built = normalize.compile(x, x, WIDTH=width, target="gfx950")
    threads = 64 * built.manifest["options"]["waves"]
    vectors = -(-width * int(dtype[2:]) // 128 // threads)
    for access in ("load", "store"):
        widths = re.findall(rf"buffer_{access}_(\w+)", built.isa)
        assert vectors - 1 <= widths.count("dwordx4") <= vectors
        assert len(widths) <= vectors + 2  # The last, partial vector goes in pieces.
    assert built.resources["vgprs"] <= 32 + 12 * vectors
    assert not built.resources["scratch_bytes"] and built.remarks == ()


@pytest.mark.parametrize(("width", "padded"), [(2880, 4096), (3584, 4096), (7168, 8192)])
def test_a_row_costs_a_lane_little_more_than_the_next_power_of_two(width, padded):
    x = rk.spec("bf16", (8, width))
    own, other = (
        len(re.findall(r"^\t[a-z]", normalize.compile(x, x, WIDTH=n, target="gfx950").isa, re.M))
        for n in (width, padded)
    )
    assert own <= 1.25 * other


@rk.kernel
def ends(x, out, WIDTH: rk.Const):
    row = rk.load(x, 0, WIDTH) + 1
    rk.store(out, 0, row[WIDTH - 3 :] * row[5])


def test_a_small_slice_of_a_row_that_lds_cannot_hold():
    x, out = np.arange(20001, dtype=np.int32), np.full(4, GUARD, np.int32)
    ends[1](x, out, WIDTH=x.size, target="gfx942")
    np.testing.assert_array_equal(out, [*(x[-3:] + 1) * 6, GUARD])


@rk.kernel
def fills_lds(x, out):
    array = rk.shared(16384, "fp32")
    rk.store(array, 0, rk.sum(rk.load(x, 0, 127)))
    rk.barrier()
    rk.store(out, 0, rk.load(array, 0, 1))


def test_a_row_stays_in_each_lane_if_lds_has_no_room_to_reduce_it():
    x, out = small_integers(200, np.float32), np.zeros(1, np.float32)
    built = fills_lds[1](x, out, target="gfx942", waves=2)
    assert out[0] == x[:127].sum()
    assert any("not spread" in each.cause for each in built.remarks)


def test_options_may_be_integers_of_any_type():
    x, count = rk.spec("fp32", (8, 512)), IntEnum("Count", "ONE TWO")

    def build(**options):
        kernel = rk.kernel(normalize.__wrapped__)
        return kernel.compile(x, x, WIDTH=512, target="gfx950", **options)

    plain = build(waves=4, stages=1, waves_per_eu=2)
    other = build(waves=np.int64(4), stages=count.ONE, waves_per_eu=np.uint8(2))
    assert (other.isa, repr(other.manifest)) == (plain.isa, repr(plain.manifest))


@pytest.mark.parametrize(
    ("target", "layout", "shape"),
    [("gfx950", "gfx950_shuffled", (96, 8, 256)), ("gfx1250", "gfx1250_k_tiled", (5, 40, 96))],
)
def test_padded_tiles_with_swizzled_scales(target, layout, shape):
    m, n, k = shape
    x, w = spread((128, 3 * k)), spread((64, 3 * k), seed=1)
    x[m:], w[n:] = np.nan, np.nan
    a, b = (rk.quantize(each, "mxfp4").with_scale_layout(layout) for each in (x, w))
    every = slice(None)
    check_product(a, b, a.dequantize(), b.dequantize(), every, shape, k, "plain", target=target)


@rk.kernel
def one_product(a, b, c, SHAPE: rk.Const, ATOM: rk.Const, GRID: rk.Const):
    m, n, k = SHAPE
    x, w = rk.load(a, (0, 0), (m, k)), rk.load(b, (0, 0), (n, k)).T
    rk.store(c, (0, 0), rk.mma(x, w, atom=ATOM, wave_grid=GRID).astype(c.dtype))


@pytest.mark.parametrize(
    ("target", "dtype", "shape", "atom", "grid"),
    [
        ("sm_90", "f2", (100, 60, 40), None, None),
        ("sm_90", "i1", (3, 5, 7), None, None),
        ("gfx942", "f4", (7, 9, 3), None, None),
        ("gfx950", "f2", (40, 8, 24), (32, 32, 16), (2, 2)),
        ("gfx1100", "i1", (112, 112, 16), None, None),
    ],
)
def test_other_types_and_named_atoms_are_padded(target, dtype, shape, atom, grid):
    m, n, k = shape
    a, b = (small_integers((128, 64), dtype, seed) for seed in range(2))
    c = np.full((128, 128), GUARD, np.float32)
    one_product[1](a, b, c, SHAPE=shape, ATOM=atom, GRID=grid, target=target)
    expected = a[:m, :k].astype(np.float64) @ b[:n, :k].T
    np.testing.assert_array_equal(c, placed(expected, (0, 0), c.shape, GUARD))


@rk.kernel
def quantized_product(a, b, c):
    x = rk.load(a, (0, 0), (5, 96))
    x = rk.quantize(x * x / x, "mxfp8")  # The blocks of its padding get NaN for a scale.
    rk.store(c, (0, 0), rk.mma(x, rk.load(b, (0, 0), (8, 96)).T))


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_the_scales_of_computed_padding_are_masked(target):
    x, b = spread((5, 96)), rk.quantize(spread((8, 96), seed=1), "mxfp8")
    c = np.zeros((5, 8), np.float32)
    quantized_product[1](x, b, c, target=target)
    x, w = rk.quantize(x * x / x, "mxfp8").dequantize().astype(np.float64), b.dequantize().T
    assert (np.abs(c - x @ w) <= 1e-5 * np.abs(x) @ np.abs(w)).all()


def test_a_share_that_is_too_large_for_a_lane_is_refused():
    x = rk.spec("fp32", (8, 999_999))
    with pytest.raises(rk.CompileError, match="each lane would hold"):
        normalize.compile(x, x, WIDTH=999_999, target="gfx950", waves=1)


@rk.kernel
def less_one_row(x, y, out):
    first, second = rk.load(x, (0, 0), (64, 32)), rk.load(y, (0, 0), (64, 32)).astype("fp16")
    rk.store(out, (0, 0, 0), first - (second * first[1:2, :])[1:2, :])
    rk.store(out, (1, 0, 0), second)


def test_one_row_of_a_computed_tile_does_not_make_every_lane_compute_it_all():
    x, y = small_integers((64, 32), "f2"), small_integers((64, 32), "i1", seed=1)
    out = np.empty((2, 64, 32), "f2")
    built = less_one_row[1](x, y, out, target="gfx942", waves=4)
    np.testing.assert_array_equal(out, [x - y[1] * x[1], y])
    assert built.llvm_ir.count("= fsub") <= 16
