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
