"""Loops one step away from the plain GEMM. Each computes a @ b.T, of shapes [64, K] and [64, K]."""

import numpy as np

import rocke as rk

BK = 64


def step(a, b, k, acc):
    return rk.mma(rk.load(a, (0, k), (64, BK)), rk.load(b, (0, k), (64, BK)).T, acc)


@rk.kernel
def over_range(a, b, c):
    acc = rk.zeros((64, 64), "fp32")
    for k in range(0, a.shape[1], BK):
        acc = step(a, b, k, acc)
    rk.store(c, (0, 0), acc)


@rk.kernel
def carried(a, b, c):
    acc, k = rk.zeros((64, 64), "fp32"), 0
    for _ in range(rk.cdiv(a.shape[1], BK)):
        acc = step(a, b, k, acc)
        k += BK
    rk.store(c, (0, 0), acc)


@rk.kernel
def while_less(a, b, c):
    acc, k = rk.zeros((64, 64), "fp32"), 0
    while k < a.shape[1]:
        acc = step(a, b, k, acc)
        k += BK
    rk.store(c, (0, 0), acc)


@rk.kernel
def rotated(a, b, c):
    """It starts at the second tile, and wraps round by a branch."""
    count = rk.cdiv(a.shape[1], BK)
    acc, tile = rk.zeros((64, 64), "fp32"), 1 % count
    for _ in range(count):
        acc = step(a, b, tile * BK, acc)
        tile += 1
        if tile == count:
            tile = 0
    rk.store(c, (0, 0), acc)


@rk.kernel
def until_a_tile_says(a, b, c):
    """Its end depends on a tile, so no iteration knows whether a later one will run."""
    acc, k, left = rk.zeros((64, 64), "fp32"), 0, rk.full((8, 8), a.shape[1], "i32")
    while rk.max(rk.max(left, 1), 0) > 0:
        acc = step(a, b, k, acc)
        k += BK
        left = left - BK
    rk.store(c, (0, 0), acc)


@rk.kernel
def counting(a, b, c):
    acc, n = rk.zeros((64, 64), "fp32"), 0
    for k in range(0, a.shape[1], BK):
        acc = step(a, b, k, acc)
        n += 1
    rk.store(c, (0, 0), acc + (n - rk.cdiv(a.shape[1], BK)))


@rk.kernel
def two_accumulators(a, b, c):
    top, bottom = rk.zeros((64, 32), "fp32"), rk.zeros((64, 32), "fp32")
    for k in range(0, a.shape[1], BK):
        shared = rk.load(a, (0, k), (64, BK))
        top = rk.mma(shared, rk.load(b, (0, k), (32, BK)).T, top)
        bottom = rk.mma(shared, rk.load(b, (32, k), (32, BK)).T, bottom)
    rk.store(c, (0, 0), top)
    rk.store(c, (0, 32), bottom)


@rk.kernel
def unrolled(a, b, c):
    acc = rk.zeros((64, 64), "fp32")
    for k in range(0, a.shape[1], 2 * BK):
        acc = step(a, b, k + BK, step(a, b, k, acc))
    rk.store(c, (0, 0), acc)


@rk.kernel
def persistent(a, b, c):
    """One loop over the K steps of both halves of c, so that its ring outlives each K loop."""
    acc, column, k = rk.zeros((64, 32), "fp32"), 0, 0
    for _ in range(2 * rk.cdiv(a.shape[1], BK)):
        acc = rk.mma(rk.load(a, (0, k), (64, BK)), rk.load(b, (column, k), (32, BK)).T, acc)
        k += BK
        is_last = k >= a.shape[1]
        if is_last:
            rk.store(c, (0, column), acc)
            acc = rk.zeros((64, 32), "fp32")
        column = rk.where(is_last, column + 32, column)
        k = rk.where(is_last, 0, k)


LOOPS = [over_range, carried, while_less, rotated, until_a_tile_says, counting]
LOOPS += [two_accumulators, unrolled, persistent]


def operands(depth):
    """Small integers, so that every order of summation gives the float64 product exactly."""
    rng = np.random.default_rng(depth)
    a, b = (rng.integers(-3, 5, (64, depth)).astype(np.float16) for _ in range(2))
    return a, b, np.full((64, 64), np.nan, np.float32)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T
