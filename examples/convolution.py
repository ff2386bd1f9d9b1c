"""A 2-D convolution with padding and stride, as a GEMM whose rows are read where they lie."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def convolution(
    x,
    w,
    out,
    height,
    width,
    stride,
    padding,
    BM: rk.Const = 128,
    BN: rk.Const = 64,
    BC: rk.Const = 64,
):
    """x is [pixels, channels], w [filters, rows, columns, channels], out [pixels, filters]."""
    _, taps_y, taps_x, channels = w.shape
    out_height = (height + 2 * padding - taps_y) // stride + 1
    out_width = (width + 2 * padding - taps_x) // stride + 1
    first, filter = rk.program_id(0) * BM, rk.program_id(1) * BN
    pixel = first + rk.arange(BM)
    line = pixel // out_width
    top, left = line % out_height * stride - padding, pixel % out_width * stride - padding
    corner = (line // out_height * height + top) * width + left
    acc, chunks = rk.zeros((BM, BN)), rk.cdiv(channels, BC)
    # One loop over taps and channels, so that every load is prefetched.
    for step in range(taps_y * taps_x * chunks):
        tap, channel = step // chunks, step % chunks * BC
        dy, dx = tap // taps_x, tap % taps_x
        inside = (top + dy >= 0) & (top + dy < height) & (left + dx >= 0) & (left + dx < width)
        patch = rk.load(x, (corner + dy * width + dx, channel), (BM, BC), mask=inside[:, None])
        acc = rk.mma(patch, rk.load(w[:, dy, dx], (filter, channel), (BN, BC)).T, acc)
    rk.store(out, (first, filter), acc.astype(out.dtype))


def reference(x, w, stride, padding):
    """For x of [images, height, width, channels]."""
    padded = np.pad(x.astype(float), [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, w.shape[1:3], axis=(1, 2))
    return np.einsum("nyxcrs,frsc->nyxf", patches[:, ::stride, ::stride], w.astype(float))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    x = rng.normal(size=(2, 17, 21, 80)).astype(np.float16)
    w = rng.normal(size=(48, 3, 3, 80)).astype(np.float16)
    expected = reference(x, w, stride=2, padding=1).reshape(-1, 48)
    out = np.empty(expected.shape, np.float32)
    grid = rk.cdiv(len(out), 128), rk.cdiv(len(w), 64)
    convolution[grid](x.reshape(-1, 80), w, out, 17, 21, 2, 1, target=target)

    np.testing.assert_allclose(out, expected, atol=1e-3)
    print(f"convolution is right on {target}")
