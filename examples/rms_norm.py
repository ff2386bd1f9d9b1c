"""RMSNorm over rows of any length."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def rms_norm(x, weight, out, eps=1e-6, STEP: rk.Const = 1024):
    """One workgroup for each row: out = x / sqrt(mean(x^2) + eps) * weight."""
    row, squares = rk.program_id(0), rk.zeros(STEP)
    for col in range(0, x.shape[1], STEP):
        squares += rk.load(x, (row, col), STEP).astype("fp32") ** 2
    factor = rk.rsqrt(rk.sum(squares) / x.shape[1] + eps)
    for col in range(0, x.shape[1], STEP):
        result = rk.load(x, (row, col), STEP) * factor * rk.load(weight, col, STEP)
        rk.store(out, (row, col), result.astype(out.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    x, weight = rng.normal(size=(5, 2500)).astype(np.float16), rng.random(2500, np.float32)
    out = np.empty_like(x)
    rms_norm[len(x)](x, weight, out, target=target)

    mean_square = (x.astype(float) ** 2).mean(1, keepdims=True)
    np.testing.assert_allclose(out, x / np.sqrt(mean_square + 1e-6) * weight, 1e-3, 1e-6)
    print(f"rms_norm is right on {target}")
