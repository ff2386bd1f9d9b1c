"""An origin with a tile of indices. numpy and the host's quantiser are the witnesses."""

import numpy as np
import pytest
from language.support import assert_same_floats, picked, small_integers, spread
from numpy.testing import assert_array_equal

import rocke as rk


def some_rows(count, size, seed=0):
    """All different, and a few of them outside."""
    return (np.random.default_rng(seed).permutation(size + 6)[:count] - 3).astype("i4")


def indices_of(origin, axis, rows, shape):
    """For each of the tensor's axes, the index of every element of the tile."""
    axes = list(range(len(origin) - len(shape), len(origin)))
    axes[0] = min(axes[0], axis)
    grid = dict(zip(axes, np.indices(shape), strict=True))
    return np.broadcast_arrays(
        *(rows[grid[a]] if a == axis else at + grid.get(a, 0) for a, at in enumerate(origin))
    )


def with_rows(origin, axis, rows):
    return (*origin[:axis], rows, *origin[axis + 1 :])


@rk.kernel
def move(x, order, tile_out, y, ORIGIN: rk.Const, AXIS: rk.Const, SHAPE: rk.Const, N: rk.Const):
    at = with_rows(ORIGIN, AXIS, rk.load(order, 0, N))
    tile = rk.load(x, at, SHAPE, fill=9)
    rk.store(tile_out, (0,) * len(SHAPE), tile)
    rk.store(y, at, tile)


PLAIN = [
    ((70, 50), (0, 8), 0, (32, 64), "f2"),
    ((70, 50), (-3, 0), 1, (64, 24), "f4"),
    ((40, 3, 32), (0, 1, 0), 0, (20, 1, 32), "f2"),
    ((40, 3, 32), (0, 2, 0), 0, (16, 32), "i1"),
    ((40, 3, 30), (0, 1, 0), 0, (12, 3, 40), "f4"),
    ((3, 40, 5, 16), (1, 0, 1, 0), 1, (2, 8, 4, 16), "f2"),
    ((5, 9, 40), (2, 1, 0), 2, (7, 13), "f8"),
    ((100,), (0,), 0, (48,), "i8"),
    ((30, 4), (0, 2), 0, (16,), "u1"),
    ((30, 40), (0, 0), 0, (1, 64), "f4"),
]


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(("sizes", "origin", "axis", "shape", "dtype"), PLAIN)
def test_plain_tensors(sizes, origin, axis, shape, dtype, target, device):
    x = small_integers(sizes, dtype)
    count = shape[max(axis - (len(sizes) - len(shape)), 0)]
    rows, fill = some_rows(count, sizes[axis]), np.array(9).astype(dtype)
    tile, y = np.zeros(shape, dtype), np.zeros_like(x)
    move[1](x, rows, tile, y, origin, axis, shape, count, target=target, device=device)
    indices = indices_of(origin, axis, rows, shape)
    assert_array_equal(tile, picked(x, indices, fill))
    touched = np.isin(np.arange(x.size), picked(np.arange(x.size).reshape(sizes), indices, -1))
    assert_array_equal(y, np.where(touched.reshape(sizes), x, 0))


@rk.kernel
def dequantize(x, order, out, ORIGIN: rk.Const, AXIS: rk.Const, N: rk.Const, SHAPE: rk.Const):
    tile = rk.load(x, with_rows(ORIGIN, AXIS, rk.load(order, 0, N)), SHAPE)
    rk.store(out, (0,) * len(SHAPE), tile.dequantize())


SCALED = [
    ("mxfp8", "compact", (70, 96), -1, (0, 32), 0, (32, 128)),
    ("mxfp4", "compact", (40, 3, 64), -1, (0, 1, 0), 0, (16, 64)),
    ("mxfp6", "compact", (40, 3, 64), -1, (0, 0, 0), 0, (8, 4, 64)),
    ("nvfp4", "compact", (96, 50), 0, (32, 0), 1, (64, 24)),
    ("mxfp4", "gfx950_shuffled", (70, 256), -1, (0, 0), 0, (32, 256)),
    ("mxfp8", "gfx1250_k_tiled", (5, 33, 128), -1, (0, 32, 0), 0, (4, 2, 128)),
    ("fp8_fp32_16x32", "compact", (70, 64), -1, (0, 0), 0, (48, 64)),
    ("fp8_fp32_16x32", "compact", (6, 40, 64), -1, (0, 16, 0), 0, (4, 16, 32)),
    ("mxfp8", "compact", (70, 32), -1, (0, 0), 0, (64, 32)),
]


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(("format", "layout", "sizes", "along", "origin", "axis", "shape"), SCALED)
def test_scaled_loads(format, layout, sizes, along, origin, axis, shape, target, device):
    x = rk.quantize(spread(sizes), format, axis=along).with_scale_layout(layout)
    count = shape[max(axis - (len(sizes) - len(shape)), 0)]
    rows, out = some_rows(count, sizes[axis]), np.full(shape, np.nan, "f4")
    dequantize[1](x, rows, out, origin, axis, count, shape, target=target, device=device)
    assert_same_floats(out, picked(x.dequantize(), indices_of(origin, axis, rows, shape)))


@rk.kernel
def quantize_rows(x, order, out):
    tile = rk.load(x, (0, 0), (32, 256))
    scaled = rk.quantize(tile, out.format, tensor_scale=out.tensor_scale)
    rk.store(out, (rk.load(order, 0, 32), *[1] * (out.ndim - 2), 0), scaled)


@pytest.mark.targets("gfx1250")
@pytest.mark.parametrize(
    ("format", "layout", "middle"),
    [("mxfp4", "compact", ()), ("mxfp6", "compact", (2,)), ("mxfp8", "gfx950_shuffled", ())],
)
def test_scaled_stores(format, layout, middle, target, device):
    x, before, rows = spread((32, 160)), spread((40, *middle, 160), seed=1), some_rows(32, 40)
    out, inside = rk.quantize(before, format).with_scale_layout(layout), (rows >= 0) & (rows < 40)
    quantize_rows[1](x, rows, out, target=target, device=device)
    before[(rows[inside], *[1] * len(middle))] = x[inside]
    assert_same_floats(out.dequantize(), rk.quantize(before, format).dequantize())


@rk.kernel
def product(x, order, w, out, HEADS: rk.Const = ()):
    rows, acc = rk.load(order, 0, 64), rk.zeros((64, 64))
    for k in range(0, w.shape[1], 128):
        acc = rk.mma(rk.load(x, (rows, *HEADS, k), (64, 128)), rk.load(w, (0, k), (64, 128)).T, acc)
    rk.store(out, (0, 0), acc)


@pytest.mark.targets("gfx950", "gfx1250", only=True)
def test_data_and_scales_are_prefetched(target, device):
    x = rk.quantize(small_integers((90, 2, 384), "f4"), "mxfp8")
    w = rk.quantize(small_integers((64, 384), "f4", seed=1), "mxfp4")
    rows, out = some_rows(64, 90), np.zeros((64, 64), "f4")
    built = product.compile(x, rows, w, out, HEADS=(1,), target=target)
    built.run(1, x, rows, w, out, device=device)
    gathered = picked(x.dequantize(), (rows[:, None], 1, np.arange(384)))
    assert_array_equal(out, gathered.astype(float) @ w.dequantize().T)
    assert not [remark for remark in built.remarks if "prefetched" in remark.cause]


@pytest.mark.parametrize(
    ("origin", "shape", "message"),
    [
        (lambda rows: (0, rows), (32, 32), "part elements from their block"),
        (lambda rows: (rows, 0), (16, 32), "32 indices along axis 0 do not suit"),
        (lambda rows: (rows, rows), (32, 32), "at most one tile of rank 1"),
        (lambda rows: (rows[:, None], 0), (32, 32), "at most one tile of rank 1"),
    ],
)
def test_refusals(origin, shape, message):
    x = rk.quantize(spread((64, 64)), "mxfp8")
    with pytest.raises(rk.CompileError, match=message), rk.Builder("k", {"x": x}) as b:
        rk.load(b.parameters[0], origin(rk.arange(32)), shape)
