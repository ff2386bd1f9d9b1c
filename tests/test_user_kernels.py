"""Three kernels that the compiler was not built around, written from the manual alone."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import rocke as rk

pytestmark = pytest.mark.targets("gfx950", "gfx1250", "sm_90")


@rk.kernel
def conv2d(x, w, out, stride, pad, BM: rk.Const = 64, BN: rk.Const = 64, BK: rk.Const = 32):
    """out[N, P, Q, K] from x[N, H, W, C] and w[K, R, S, C]. Reads outside x are the padding."""
    _, R, S, C = w.shape
    _, P, Q, _ = out.shape
    pixel, col = (rk.program_id(0) * BM + rk.arange(BM))[:, None], rk.program_id(1) * BN
    n, p, q = pixel // (P * Q), pixel // Q % P, pixel % Q
    acc = rk.zeros((BM, BN), "fp32")
    for r in range(R):
        for s in range(S):
            for c in range(0, C, BK):
                patch = x[n, p * stride + r - pad, q * stride + s - pad, c + rk.arange(BK)]
                taps = rk.load(w, (col, r, s, c), (BN, 1, 1, BK)).reshape((BN, BK))
                acc = rk.mma(patch, taps.T, acc)
    rk.scatter(out, (n, p, q, col + rk.arange(BN)), acc.astype(out.dtype))


@rk.kernel
def swiglu(x, w_gate, w_up, out, BM: rk.Const = 64, BN: rk.Const = 64, BK: rk.Const = 128):
    """out = silu(x @ w_gate.T) * (x @ w_up.T), with block-scaled weights."""
    row, col = rk.program_id(0) * BM, rk.program_id(1) * BN
    gate = up = rk.zeros((BM, BN), "fp32")
    for k in range(0, x.shape[1], BK):
        tokens = rk.load(x, (row, k), (BM, BK))
        gate = rk.mma(tokens, rk.load(w_gate, (col, k), (BN, BK)).dequantize(x.dtype).T, gate)
        up = rk.mma(tokens, rk.load(w_up, (col, k), (BN, BK)).dequantize(x.dtype).T, up)
    rk.store(out, (row, col), (gate / (1 + rk.exp(-gate)) * up).astype(out.dtype))


@rk.kernel
def linear_backward(x, w, dy, dx, dw, db, TILE: rk.Const = 64, BK: rk.Const = 32):
    """The gradients of y = x @ w.T + b. The grid's first memref makes dx, its second dw and db."""
    row, col = rk.program_id(0) * TILE, rk.program_id(1) * TILE
    acc = rk.zeros((TILE, TILE), "fp32")
    if rk.program_id(2) == 0:
        for n in range(0, dy.shape[1], BK):
            acc = rk.mma(rk.load(dy, (row, n), (TILE, BK)), rk.load(w, (n, col), (BK, TILE)), acc)
        rk.store(dx, (row, col), acc.astype(dx.dtype))
    else:
        total = rk.zeros((TILE,), "fp32")
        for m in range(0, dy.shape[0], BK):
            grad = rk.load(dy, (m, row), (BK, TILE))
            acc = rk.mma(grad.T, rk.load(x, (m, col), (BK, TILE)), acc)
            total += rk.sum(grad.astype("fp32"), axis=0)
        rk.store(dw, (row, col), acc.astype(dw.dtype))
        if col == 0:
            rk.store(db, row, total.astype(db.dtype))


def halves(rng, *shape):
    return rng.normal(size=shape).astype(np.float16)


def unwritten(*shape):
    return np.full(shape, np.nan, np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("channels", "stride", "pad"), [(37, 2, 1), (48, 1, 0)])
def test_convolution_as_implicit_gemm(target, device, channels, stride, pad):
    rng = np.random.default_rng(0)
    x, w = halves(rng, 2, 13, 9, channels), halves(rng, 70, 3, 2, channels)
    padded = np.pad(x.astype(float), ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    windows = sliding_window_view(padded, w.shape[1:3], (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("npqcrs,krsc->npqk", windows, w.astype(float))

    out = unwritten(*expected.shape)
    grid = rk.cdiv(out[..., 0].size, 64), rk.cdiv(len(w), 64)
    conv2d[grid](x, w, out, stride, pad, target=target, device=device)
    assert_close(out, expected)


def test_swiglu_on_mxfp4_weights(target, device):
    rng = np.random.default_rng(1)
    m, n, k = 70, 90, 300
    x = rng.normal(size=(m, k)).astype(ml_dtypes.bfloat16)
    magnitudes = np.repeat(2.0 ** rng.integers(-7, -2, (2, n, rk.cdiv(k, 32))), 32, -1)[..., :k]
    weights = [rk.quantize(w, "mxfp4") for w in rng.normal(size=(2, n, k)) * magnitudes]
    gate, up = (x.astype(float) @ w.dequantize(np.float64).T for w in weights)

    out = unwritten(m, n)
    swiglu[rk.cdiv(m, 64), rk.cdiv(n, 64)](x, *weights, out, target=target, device=device)
    assert_close(out, gate / (1 + np.exp(-gate)) * up)


@pytest.mark.parametrize(("m", "n", "k"), [(150, 88, 72), (37, 131, 67)])
def test_linear_backward(target, device, m, n, k):
    rng = np.random.default_rng(2)
    x, w, dy = halves(rng, m, k), halves(rng, n, k), halves(rng, m, n)
    dx, dw, db = unwritten(m, k), unwritten(n, k), unwritten(n)

    grid = rk.cdiv(max(m, n), 64), rk.cdiv(k, 64), 2
    linear_backward[grid](x, w, dy, dx, dw, db, target=target, device=device)
    exact = dy.astype(float)
    assert_close(dx, exact @ w)
    assert_close(dw, exact.T @ x)
    assert_close(db, exact.sum(0))
