"""Small kernels for the tests of the runtime."""

import numpy as np
from runtime.stand_ins import array_at

import rocke as rk

# The `struct` codes of axpy's arguments: x, factor, y and step.
AXPY_CODES = "Qiiqq f Qiiqq i"


def _axpy(x, factor, y, step=3, BLOCK: rk.Const = 32):
    at = rk.program_id(0) * BLOCK, 0
    rk.store(y, at, rk.load(x, at, (BLOCK, 32)) * factor + rk.load(y, at, (BLOCK, 32)) + step)


def fresh_axpy():
    """With no variants or launches remembered."""
    return rk.kernel(_axpy)


def play_axpy(launch):
    """What the GPU would do, from nothing but the launch's bytes."""
    numbers = launch.numbers(AXPY_CODES)
    x, y = (array_at(n[0], "f4", tuple(n[1:3]), tuple(n[3:5])) for n in (numbers, numbers[6:]))
    y[...] = x * np.float32(numbers[5]) + y + numbers[11]


@rk.kernel
def gemm(a, b, c, BM: rk.Const = 64, BN: rk.Const = 64, BK: rk.Const = 128):
    row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
    acc = rk.zeros((BM, BN), "fp32")
    for k in range(0, a.shape[1], BK):
        acc = rk.mma(rk.load(a, (row, k), (BM, BK)), rk.load(b, (col, k), (BN, BK)).T, acc)
    rk.store(c, (row, col), acc.astype(c.dtype))


def integers(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)
