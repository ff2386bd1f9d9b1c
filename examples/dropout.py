"""Dropout with no stored mask: the same seed gives the same mask, so it is its own gradient."""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def dropout(x: rk.Tensor, out: rk.Tensor, p: float, seed: int, BLOCK: rk.Const = 2048) -> None:
    """Zero each element of a vector with probability p, and scale the others by 1 / (1 - p)."""
    start = rk.program_id(0) * BLOCK
    values = rk.load(x, start, BLOCK).astype("fp32")
    is_kept = rk.random_uniform(seed, start + rk.arange(BLOCK)) >= p
    rk.store(out, start, rk.where(is_kept, values * (1 / (1 - p)), 0).astype(out.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    x = rng.uniform(1, 2, (37, 1001)).astype(np.float16)
    out = np.empty_like(x)
    dropout[rk.cdiv(x.size, 2048)](x.reshape(-1), out.reshape(-1), 0.25, 1234, target=target)

    np.testing.assert_allclose((out == 0).mean(), 0.25, atol=0.01)
    np.testing.assert_allclose(out[out != 0], x[out != 0] / 0.75, 1e-3)
    print(f"dropout is right on {target}")
