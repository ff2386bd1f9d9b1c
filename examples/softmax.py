"""Softmax over rows of any length, in two passes."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def softmax(x, out, ROWS: rk.Const = 4, STEP: rk.Const = 512):
    row = rk.program_id(0) * ROWS
    # A finite start avoids inf - inf where a row begins with masked entries.
    peak, total = rk.full((ROWS, 1), -3e38), rk.zeros((ROWS, 1))
    for col in range(0, x.shape[1], STEP):
        part = rk.load(x, (row, col), (ROWS, STEP), fill=-np.inf).astype("fp32")
        new_peak = rk.maximum(peak, rk.max(part, 1, keepdims=True))
        total = total * rk.exp(peak - new_peak) + rk.sum(rk.exp(part - new_peak), 1, keepdims=True)
        peak = new_peak
    for col in range(0, x.shape[1], STEP):
        part = rk.load(x, (row, col), (ROWS, STEP)).astype("fp32")
        rk.store(out, (row, col), (rk.exp(part - peak) * (1 / total)).astype(out.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    x = rng.normal(0, 5, (10, 1300)).astype(np.float32)
    out = np.empty_like(x)
    softmax[rk.cdiv(len(x), 4)](x, out, target=target)

    powers = np.exp(x.astype(float))
    np.testing.assert_allclose(out, powers / powers.sum(1, keepdims=True), rtol=1e-5)
    print(f"softmax is right on {target}")
