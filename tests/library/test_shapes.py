"""Sizes, views, batches, the epilogue, groups, and splitting K."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from library.operands import assert_product, constant, operand, pair, tolerance_for, values

import rocke as rk


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(("m", "n", "k"), [(640, 160, 128), (1824, 16, 128), (16, 160, 2880)])
def test_sizes_that_a_large_tile_does_not_divide(target, device, m, n, k):
    a, b = pair("mxfp8", "mxfp4", m, n, k)
    name = "native-256x128x128-w8-s2-band2-xcd8" if device == "sim" else None
    assert_product(rk.matmul(a, b, kernel=name, target=target, device=device), a, b)


@pytest.mark.targets("gfx942", "gfx1250")
@pytest.mark.parametrize(("format", "k"), [("mxfp4", 65), ("mxfp6", 33), ("fp16", 24)])
def test_a_last_partial_block(target, device, format, k):
    a, b = pair(format, format, 5, 7, k)
    assert_product(rk.matmul(a, b, target=target, device=device), a, b)


@pytest.mark.targets("gfx950", "gfx1250")
@pytest.mark.parametrize("order", ["", "-band3", "-xcd8", "-band4-xcd8", "-band16-xcd3"])
def test_every_order_covers_every_tile(target, device, order):
    a, b = pair("fp16", "fp16", 100, 70, 16)
    out = np.full((100, 70), np.nan, np.float32)
    rk.matmul(a, b, out=out, kernel=f"native-16x16x32-w1-s2{order}", target=target, device=device)
    assert_product(out, a, b)


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "fp8"])
def test_the_strict_stepping_multiplies_without_the_atoms_that_it_lacks(format):
    a, b = pair(format, format, 64, 64, 256)
    how = {"kernel": "native-64x64x128-w1-s2"}
    usual = rk.plan_matmul(a, b, **how, target="gfx1250").built.atoms
    assert not set(usual) & set(rk.ArchTarget.from_gfx("gfx1250-strict").mma.ops)
    assert_product(rk.matmul(a, b, **how, target="gfx1250-strict"), a, b)


def _stored_by_rows(x, by_rows):
    """The same matrix, with its data and scales contiguous along the last axis or the first."""
    copy = np.ascontiguousarray if by_rows else np.asfortranarray
    if not isinstance(x, rk.ScaledTensor):
        return copy(x)
    return rk.ScaledTensor(copy(x.data), copy(x.scales), x.format, shape=x.shape, axis=x.axis)


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(("a_by_rows", "b_by_rows"), [*itertools.product([True, False], repeat=2)])
@pytest.mark.parametrize(("a", "b"), [("fp16", "fp16"), ("mxfp8", "mxfp4"), ("bf16", "mxfp8")])
def test_all_four_forms(target, device, a, b, a_by_rows, b_by_rows):
    a, b = pair(a, b, 32, 48, 128)
    a, b = _stored_by_rows(a, a_by_rows), _stored_by_rows(b, b_by_rows)
    assert_product(rk.matmul(a, b, target=target, device=device), a, b)


@pytest.mark.targets("gfx1250")
@pytest.mark.parametrize(("a", "b"), [("mxfp8", "fp8"), ("mxfp4", "mxfp4"), ("scaled fp8", "bf16")])
def test_exchanged_operands_keep_their_own_scales(target, device, a, b):
    a, b = pair(a, b, 24, 40, 128)
    out = np.empty((24, 40), np.float32)
    rk.matmul(b.T, a.T, out=out.T, target=target, device=device)
    assert_product(out, a, b)


@pytest.mark.targets("gfx942", "gfx1250")
def test_strided_views(target, device):
    a = operand("fp16", (2, 32, 99))[:, ::-2, 3::3]
    b = operand("mxfp8", (2, 40, 96))[:, 4:36:2, 32:64].mT
    buffer = np.full((2, 16, 32), -1, np.float32)
    view = buffer[:, :, :16]
    assert rk.matmul(a, b, out=view, target=target, device=device) is view
    assert_product(view, a, b)
    assert (buffer[:, :, 16:] == -1).all()


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(
    ("a_batch", "b_batch"),
    [((4,), (4,)), ((4,), ()), ((), (4,)), ((2, 1), (3,)), ((3, 1, 2), (2, 1))],
)
def test_every_batch_with_broadcasting(target, device, a_batch, b_batch):
    a, b = pair("mxfp8", "mxfp4", 20, 17, 96, a_batch, b_batch)
    assert_product(rk.matmul(a, b, target=target, device=device), a, b)


@pytest.mark.targets("gfx1250")
def test_data_and_scales_have_their_own_batch_strides(target, device):
    one, other = operand("mxfp8", (16, 128)), operand("mxfp8", (4, 16, 128))
    a = rk.ScaledTensor(np.broadcast_to(one.data, (4, 16, 128)), other.scales, "mxfp8")
    b = rk.ScaledTensor(other.data, np.broadcast_to(one.scales, (4, 16, 4)), "mxfp8").mT
    found = rk.matmul(a, b, target=target, device=device)
    assert_product(found, a, b, tolerance=tolerance_for(target, a, b))


@pytest.mark.targets("gfx950")
def test_vectors_as_in_numpy(target, device):
    where = {"target": target, "device": device}
    x, w = operand("mxfp8", (64,)), operand("mxfp8", (2, 5, 64))
    tolerance = tolerance_for(target, x, w)
    assert_product(rk.matmul(x, w.mT, **where), x, w.mT, tolerance=tolerance)
    bias, out = np.arange(5, dtype=np.float32), np.empty((2, 5), np.float32)
    assert rk.matmul(w, x, bias=bias, out=out, **where) is out
    assert_product(out, w, x, added=bias, tolerance=tolerance)
    assert_product(rk.matmul(x, x, **where), x, x, tolerance=tolerance)


@pytest.mark.parametrize(("a", "b"), [((0, 8), (8, 4)), ((4, 8), (8, 0)), ((0, 4, 8), (8, 4))])
def test_an_empty_result_launches_nothing(a, b, monkeypatch):
    monkeypatch.setattr(rk.BuiltKernel, "run", None)
    a, b = np.ones(a, np.float16), np.ones(b, np.float16)
    assert rk.matmul(a, b, target="gfx950").shape == (a @ b).shape
    assert rk.plan_matmul(a, b, target="gfx950").grid == (0,)


@pytest.mark.targets("gfx1250")
@pytest.mark.parametrize("split_k", [None, 2, "stream"])
def test_an_empty_sum_is_zero(target, device, split_k):
    a, out = rk.quantize(np.ones((4, 0)), "mxfp4"), np.full((4, 4), np.nan, np.float32)
    rk.matmul(a, a.T, out=out, split_k=split_k, target=target, device=device)
    assert (out == 0).all()


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(
    ("out_dtype", "bias_shape", "c_shape"),
    [
        ("fp32", (24,), (2, 20, 24)),
        ("fp16", (20, 1), (20, 24)),
        ("bf16", (2, 1, 24), (1,)),
    ],
)
def test_epilogue(target, device, out_dtype, bias_shape, c_shape):
    a, b = pair("nvfp4", "nvfp4", 20, 24, 64, (2,))
    bias, c = operand("bf16", bias_shape, 3), operand("fp16", c_shape, 4)
    found = rk.matmul(
        a,
        b,
        bias=bias,
        c=c,
        alpha=-0.75,
        beta=2.5,
        out_dtype=out_dtype,
        target=target,
        device=device,
    )
    assert rk.normalize_dtype(found.dtype) == out_dtype
    assert_product(found, a, b, -0.75, 2.5 * values(c) + values(bias))


@pytest.mark.targets("gfx1201")
@pytest.mark.parametrize("split_k", [None, 3, "stream"])
def test_c_may_be_out(target, device, split_k):
    (a, b), out = pair("bf16", "bf16", 40, 24, 200), operand("fp32", (40, 24))
    old = values(out)
    rk.matmul(a, b, out=out, c=out[:], beta=-2, split_k=split_k, target=target, device=device)
    assert_product(out, a, b, added=-2 * old)


@pytest.mark.targets("gfx1201")
def test_beta_is_one_by_default_and_zero_reads_nothing(target, device):
    (a, b), c = pair("bf16", "bf16", 16, 16, 32), operand("fp32", (16, 16))
    assert_product(rk.matmul(a, b, c=c, target=target, device=device), a, b, added=c)
    assert_product(rk.matmul(a, b, c=c * np.nan, beta=0, target=target, device=device), a, b)


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize("split", ["split2", "split5", "split16", "stream1", "stream7", "stream99"])
def test_splitting_k(target, device, split):
    (a, b), bias = pair("scaled fp16", "fp16", 40, 24, 300, (2,)), operand("fp32", (24,))
    name = f"native-32x16x32-w2-s2-band2-xcd2-{split}"
    found = rk.matmul(a, b, bias=bias, out_dtype="bf16", kernel=name, target=target, device=device)
    assert_product(found, a, b, added=bias)


@pytest.mark.targets("gfx942", "gfx1250")
@pytest.mark.parametrize("split_k", [3, "stream"])
def test_splitting_k_keeps_block_scales(target, device, split_k):
    a, b = pair("mxfp8", "mxfp4", 16, 20, 800)
    assert_product(rk.matmul(a, b, split_k=split_k, target=target, device=device), a, b)


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize("split", ["split4", "stream4"])
def test_parts_are_added_in_fp32_and_in_order(target, device, split):
    a, b = np.zeros((16, 128), ml_dtypes.bfloat16), np.ones((128, 16), ml_dtypes.bfloat16)
    a[0, ::32] = 2.0**24, 1, -(2.0**24), 3  # Only left to right does this give 3.
    a[1, ::32] = 4096, 1, -4096, 0
    name = f"native-16x16x32-w1-s2-{split}"
    found = rk.matmul(a, b, out_dtype="bf16", kernel=name, target=target, device=device)
    assert (found[0] == 3).all() and (found[1] == 1).all()


@pytest.mark.targets("gfx950", "gfx1201")
@pytest.mark.parametrize("sizes", [(0, 37, 1, 0, 0, 16, 10, 0), (0, 0, 0, 0, 0, 0, 0, 64)])
def test_groups(target, device, sizes):
    offsets = np.cumsum([0, *sizes])
    (a, b), bias = pair("mxfp8", "mxfp4", 64, 24, 96, (), (8,)), operand("fp32", (8, 24))
    out = operand("fp32", (64, 24))
    old = values(out)
    rk.grouped_matmul(a, b, offsets, out=out, c=out, bias=bias, target=target, device=device)
    for group, rows in enumerate(map(slice, offsets, offsets[1:])):
        assert_product(out[rows], a[rows], b[group], added=old[rows] + bias[group])


@pytest.mark.targets("gfx950")
def test_groups_that_start_inside_a_block_of_rows_or_a_swizzled_tile(target, device):
    for a_kind, b_kind, layout in [
        ("fp8_fp32_16x128", "fp8_fp32_128x128", "compact"),
        ("mxfp4", "mxfp4", "gfx950_shuffled"),
    ]:
        a, b = pair(a_kind, b_kind, 50, 16, 256, (), (2,))
        laid = [x.with_scale_layout(layout) for x in (a, b)]
        found = rk.grouped_matmul(*laid, [0, 21, 50], target=target, device=device)
        tolerance = tolerance_for(target, a, b)
        assert_product(found[:21], values(a)[:21], b[0], tolerance=tolerance)
        assert_product(found[21:], values(a)[21:], b[1], tolerance=tolerance)


def test_offsets_that_no_host_checked_stay_inside_the_arrays():
    a, b = pair("fp16", "fp16", 20, 16, 32, (), (3,))
    offsets, out = np.array([-7, 2**40, 5, 99]), np.zeros((20, 16), np.float32)
    plan = rk.plan_matmul(a, b, offsets=offsets, target="gfx950")
    plan.built.run(plan.grid, a, b, out, None, None, None, None, offsets)
    assert_product(out[:5], a[:5], b[0])


@pytest.mark.targets("gfx950", "gfx1250")
@pytest.mark.parametrize("layout", ["gfx950_shuffled", "gfx1250_k_tiled"])
def test_a_k_tail_with_swizzled_scales(target, device, layout):
    a = constant("mxfp4", 0x2, [[127] * 9] * 32 + [[128] * 9] * 32, 288).with_scale_layout(layout)
    b = constant("mxfp4", 0x2, [[127] * 9] * 64, 288)
    padding = constant("mxfp4", 0x2, [[0] * 9] * 64, 288).with_scale_layout(layout).scales != 0
    a.scales[padding] = 255
    found = rk.matmul(a, b.with_scale_layout(layout).T, target=target, device=device)
    assert (found[:32] == 288).all() and (found[32:] == 576).all()
