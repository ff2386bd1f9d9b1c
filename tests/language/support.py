"""What the language's tests share."""

import linecache

import numpy as np

TARGETS = ("gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
# One target for each wave size. They also differ in every feature that lowering asks about.
TWO_TARGETS = ("gfx950", "gfx1100")


def spread(shape, seed=0, dtype=np.float32):
    """Values whose size changes every few elements, so that no two blocks share a scale."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(-5, 6, [-(-size // 16) for size in shape])
    for axis in range(len(shape)):
        coarse = coarse.repeat(16, axis)
    exponents = coarse[tuple(map(slice, shape))] + rng.integers(-2, 3, (*shape[:-1], 1))
    return (rng.standard_normal(shape) * np.exp2(exponents)).astype(dtype)


def small_integers(shape, dtype, seed=0):
    """Values whose sums and products are exact, in whatever order they are taken."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def window(array, origin, shape, fill=0):
    """What a load must give: the tile in the array's last axes, and `fill` outside it."""
    sizes = (1,) * (array.ndim - len(shape)) + tuple(shape)
    indices = np.ix_(*(start + np.arange(n) for start, n in zip(origin, sizes, strict=True)))
    return picked(array, indices, fill).reshape(shape)


def picked(array, indices, fill=0):
    """What a gather must give."""
    indices = np.broadcast_arrays(*indices)
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(indices, array.shape, strict=True)], 0)
    result = np.full(inside.shape, fill, array.dtype)
    result[inside] = array[tuple(index[inside] for index in indices)]
    return result


def assert_same_floats(found, expected):
    """Equal values and equal signs of zero. Any NaN matches any other."""
    with np.errstate(invalid="ignore"):
        found, expected = (np.asarray(x).astype(np.float64) for x in (found, expected))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def define(source, names, file="generated.py"):
    """Run Python source as if it were a file, and give the names that it defined."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"__name__": "generated", **names}
    exec(compile(source, file, "exec"), names)
    return names
