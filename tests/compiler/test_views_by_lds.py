"""Views whose result has no thread layout in common with their operand."""

import numpy as np
import pytest

import rocke as rk


@rk.kernel
def viewed(x, y, SHAPE: rk.Const, view: rk.Const):
    result = view(rk.load(x, (0,) * len(SHAPE), SHAPE))
    rk.store(y, (0,) * result.ndim, result)


def flattened(tile):
    return tile.reshape(1, -1)


def shifted(tile):
    return tile[:, 3:1027]


@pytest.mark.targets("gfx942", "gfx1250", "sm_90")
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.bool_])
@pytest.mark.parametrize(("shape", "view"), [((48, 8, 6), flattened), ((2, 2048), shifted)])
def test_no_lane_holds_the_whole_tile(target, device, dtype, shape, view):
    x = np.random.default_rng(0).integers(0, 2 if dtype is np.bool_ else 999, shape).astype(dtype)
    y = np.zeros_like(view(x))
    built = viewed[1](x, y, SHAPE=shape, view=view, waves=2, target=target, device=device)
    np.testing.assert_array_equal(y, view(x))
    assert built.llvm_ir.count("\n") < 3000


@rk.kernel
def one_head(x, w, out, head):
    acc = rk.zeros((64, 64))
    for k in range(0, x.shape[2], 128):
        rows = rk.load(x, (0, head, k), (64, 1, 128)).reshape(64, 128)
        acc = rk.mma(rows, rk.load(w, (k, 1, head, 0), (128, 1, 1, 64)).reshape(128, 64), acc)
    rk.store(out, (0, 0), acc)


@pytest.mark.targets("gfx942", "gfx950", "gfx1250", "sm_90")
@pytest.mark.parametrize("depth", [384, 301])
def test_a_matrix_with_unit_axes_is_staged(target, device, depth):
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=s).astype(np.float16) for s in ((50, 3, depth), (depth, 2, 3, 56)))
    out = np.empty((50, 56), np.float32)
    built = one_head[1](x, w, out, 2, target=target, device=device)
    np.testing.assert_allclose(out, x[:, 2].astype(float) @ w[:, 1, 2], atol=1e-3)
    assert built.resources["lds_bytes"] >= 2 * 64 * 128 * 2


@rk.kernel
def transposed_each_step(x, w, out):
    acc = rk.zeros((128, 128))
    for k in range(0, x.shape[1], 64):
        acc = rk.mma(rk.load(x, (0, k), (128, 64)), rk.load(w, (0, k), (128, 64)).T, acc.T)
    rk.store(out, (0, 0), acc)


@pytest.mark.targets("gfx942", "sm_90")
def test_a_tile_larger_than_the_free_lds_changes_layout_in_parts(target, device):
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=(128, 256)).astype(np.float16) for _ in range(2))
    out, expected = np.empty((128, 128), np.float32), np.zeros((128, 128))
    transposed_each_step[1](x, w, out, waves=4, stages=2, target=target, device=device)
    for k in range(0, 256, 64):
        expected = expected.T + x[:, k : k + 64].astype(float) @ w[:, k : k + 64].T
    np.testing.assert_allclose(out, expected, atol=1e-3)
