"""Concatenation, stacking and slices with a step, against numpy."""

import re

import numpy as np
import pytest
from language.support import small_integers, spread
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy.testing import assert_array_equal

import rocke as rk

THREE = pytest.mark.targets("gfx942", "gfx1250", "sm_90")


@rk.kernel
def applied(x, y, SHAPE: rk.Const, view: rk.Const):
    result = view(rk, rk.load(x, (0,) * len(SHAPE), SHAPE))
    rk.store(y, (0,) * result.ndim, result)


def check(view, shape, dtype, target, device, **options):
    x = spread(shape) > 0 if dtype is np.bool_ else spread(shape).astype(dtype)
    expected = view(np, x)
    y = np.zeros(expected.shape, dtype)
    built = applied[1](x, y, SHAPE=shape, view=view, target=target, device=device, **options)
    assert_array_equal(y.astype(float), expected.astype(float))
    return built


def access_bytes(built):
    """The size of each instruction that loads from or stores to global memory."""
    if built.target.gfx == "sm_90":
        found = re.findall(r"\b(?:ld|st)\.global\S*?(?:\.v(\d))?\.[bfu](\d+)\s", built.isa)
        return {int(count or 1) * int(bits) // 8 for count, bits in found}
    names = re.findall(r"(?:buffer|global)_(?:load|store)_(\w+)", built.isa)
    return {16 if name in ("dwordx4", "b128") else name for name in names}


RENAMINGS = {
    "even": lambda m, x: x[:, ::2],
    "odd": lambda m, x: x[:, 1::2],
    "interleaved": lambda m, x: m.stack([-x[:, 1::2], x[:, ::2]], -1).reshape(x.shape),
    "half-turned": lambda m, x: m.concatenate([-x[:, 64:], x[:, :64]], 1),
    "of-96": lambda m, x: m.concatenate([x[:, 48:96], -x[:, :48]], 1),
    "unequal": lambda m, x: m.concatenate([x, x[:, 32:64]], 1),
    "rows": lambda m, x: m.concatenate([x[32:], x[:16]], 0),
}


@THREE
@pytest.mark.parametrize("name", RENAMINGS)
def test_these_only_rename_registers(target, device, name):
    built = check(RENAMINGS[name], (64, 128), bfloat16, target, device)
    assert built.remarks == ()
    assert built.resources["lds_bytes"] == 0
    assert not re.search("shfl|dpp|ds_|permlane", built.isa)
    assert access_bytes(built) == {16}


@THREE
@pytest.mark.parametrize(
    ("shape", "dtype", "uses_lds"),
    [((16, 64), np.float16, False), ((2048,), np.float64, True), ((8, 32), np.bool_, False)],
)
def test_a_reversal_takes_lds_only_across_waves(target, device, shape, dtype, uses_lds):
    built = check(lambda m, x: x[..., ::-1], shape, dtype, target, device)
    assert built.remarks == ()
    assert bool(built.resources["lds_bytes"]) == uses_lds


ODD = {
    "thirds": ((3, 1000), np.float32, lambda m, x: x[::-2, 7:-5:3]),
    "backwards": ((1001,), np.int8, lambda m, x: x[-2:3:-4]),
    "ragged": ((5, 333), np.float16, lambda m, x: m.concatenate([x[:, 9:], x, x[:, :2]], -1)),
    "bools": ((700,), np.bool_, lambda m, x: m.concatenate([x, ~x[::-1]])),
    "codes": ((6, 10, 12), float8_e4m3fn, lambda m, x: m.stack([x, x[::-1], x[:, ::-1]], 2)),
    "scalars": ((9,), np.float32, lambda m, x: m.stack([x[at] for at in (8, 0, 3, 3, 1, 2, 7, 5)])),
}


@pytest.mark.targets("gfx942", "sm_90")
@pytest.mark.parametrize("name", ODD)
def test_odd_sizes_and_steps(target, device, name):
    shape, dtype, view = ODD[name]
    check(view, shape, dtype, target, device)


def test_a_detour_through_lds_has_a_remark():
    built = check(lambda m, x: x[1::3], (4096,), np.float32, "gfx950", "sim")
    assert ["detour through LDS" in remark.cause for remark in built.remarks] == [True]


def test_a_vector_that_a_join_shortens_has_a_remark():
    built = check(
        lambda m, x: m.stack([x, x[::-1]], 1), (25, 32), np.float32, "gfx950", "sim", waves=1
    )
    assert access_bytes(built) != {16}
    assert ["narrow accesses" in remark.cause for remark in built.remarks] == [True]


@rk.kernel
def joined_then_gated(a, rope, w, out):
    acc = rk.zeros((64, 128))
    for row in range(0, a.shape[0], 64):
        both = rk.concatenate(
            [rk.load(a, (row, 0), (64, 128)), rk.load(rope, (row, 0), (64, 32))], 1
        )
        acc = rk.mma(both, rk.load(w, (0, 0), (128, 160)).T, acc)
    rk.store(out, (0, 0), acc[:, ::2] * 3 - acc[:, 1::2])


@pytest.mark.targets("gfx942", "gfx1100", "gfx1250", "sm_90")
def test_beside_an_mma(target, device):
    shapes = (128, 128), (128, 32), (128, 160)
    a, rope, w = (small_integers(shape, np.float16, seed) for seed, shape in enumerate(shapes))
    out = np.zeros((64, 64), np.float32)
    built = joined_then_gated[1](a, rope, w, out, target=target, device=device, stages=1)
    acc = (np.hstack([a, rope]).astype(float) @ w.T).reshape(2, 64, 128).sum(0)
    assert_array_equal(out, acc[:, ::2] * 3 - acc[:, 1::2])
    assert not any("detour" in remark.cause for remark in built.remarks)


@rk.kernel
def gate_rows(x, w, out):
    weights = rk.load(w, (0, 0), (96, 128))[1::2]
    rk.store(out, (0, 0), rk.mma(rk.load(x, (0, 0), (32, 128)), weights.T))


@pytest.mark.targets("gfx950", only=True)
def test_scales_follow_a_step_across_blocks(target, device):
    x, w = rk.quantize(spread((32, 128)), "mxfp8"), rk.quantize(spread((96, 128), 1), "mxfp4")
    out = np.zeros((32, 48), np.float32)
    gate_rows[1](x, w, out, target=target, device=device)
    expected = x.dequantize("fp64") @ w.dequantize("fp64")[1::2].T
    np.testing.assert_allclose(out, expected, atol=1e-5 * np.abs(expected).max())


def test_types_promote_and_the_text_round_trips():
    x, out = np.arange(6, dtype=np.int16), np.zeros(9, np.float32)
    with rk.Builder("joined", {"x": x, "out": out}) as b:
        tile = rk.load(b.parameters[0], (0,), (6,))
        rk.store(b.parameters[1], (0,), rk.concatenate([tile[::-1], rk.stack([0.5, tile[2], 7])]))
    text = b.kernel().compile(x, out, target="gfx950").ir
    rk.parse_kernel(text)[1](x, out, target="gfx950")
    assert_array_equal(out, [5, 4, 3, 2, 1, 0, 0.5, 2, 7])


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda m, x: x[:, ::0], "step is 0"),
        (lambda m, x: x[:, 2:5:-1], "empty"),
        (lambda m, x: m.concatenate([x, x.T], 0), "cannot be joined along axis 0"),
        (lambda m, x: m.concatenate([x, x[0]], 1), "cannot be joined along axis 1"),
        (lambda m, x: m.concatenate([x, x], 2), "axis 2 is outside a rank of 2"),
        (lambda m, x: m.concatenate(x, 0), "a list or a tuple"),
        (lambda m, x: m.concatenate([x[0, 0], x[0, 1]]), "use rk.stack"),
        (lambda m, x: m.quantize(m.full((4, 32), 1.0), "mxfp8")[:, ::2], "cuts blocks"),
        (lambda m, x: m.stack([m.quantize(m.full((32,), 1.0), "mxfp8")]), "drop the scales"),
        (lambda m, x: m.stack([]), "at least one"),
        (lambda m, x: m.stack([x, x[:2]]), "one shape"),
    ],
)
def test_mistakes(view, message):
    x = rk.spec("fp32", (4, 8))
    with pytest.raises(rk.CompileError, match=message):
        applied.compile(x, x, SHAPE=(4, 8), view=view, target="gfx950")
