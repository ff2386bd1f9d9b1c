"""Products with integer weights in groups, with and without zero points."""

import re
from unittest.mock import Mock

import numpy as np
import pytest
from fast_builds import assert_fast
from library.operands import AMD_TARGETS, assert_product, operand, pair, values

import rocke as rk
from rocke.passes.mma import split_k


@pytest.mark.targets(*AMD_TARGETS, "sm_90")
def test_every_target_takes_them(target, device):
    a, b = pair("fp16", "u4_fp16_128_zp", 19, 70, 300)
    assert_product(rk.matmul(a, b, target=target, device=device), a, b)


@pytest.mark.targets("sm_90", "gfx950")
@pytest.mark.parametrize(
    ("a_kind", "b_kind", "m", "n", "k"),
    [
        ("bf16", "i4_bf16_128_zp", 5, 130, 640),
        ("bf16", "i4_fp16_32", 16, 70, 544),
        ("bf16", "u4_fp32_64_zp", 150, 130, 224),
        ("fp16", "u8_fp16_96_zp", 20, 33, 200),
        ("bf16", "i8_bf16_1000_zp", 20, 33, 200),
        ("u4_fp16_32_zp", "i4_bf16_16x64_zp", 20, 33, 77),
        ("mxfp8", "u4_fp16_32_zp", 20, 33, 77),
    ],
)
def test_products(a_kind, b_kind, m, n, k, target, device):
    a, b = pair(a_kind, b_kind, m, n, k)
    assert_product(rk.matmul(a, b, target=target, device=device), a, b)


@pytest.mark.targets("sm_90", "gfx942")
def test_experts(target, device):
    a, b = operand("bf16", (40, 192)), operand("u4_fp16_64_zp", (3, 24, 192)).mT
    offsets, rows = np.int32([0, 7, 7, 30]), np.arange(39, 9, -1, dtype=np.int32)
    found = rk.grouped_matmul(a, b, offsets, rows=rows, target=target, device=device)
    for group, own in ((0, slice(0, 7)), (2, slice(7, 30))):
        assert_product(found[own], a[rows[own]], b[group])


@rk.kernel
def dequantize(w, out, start, stop, limit):
    keep = (rk.arange(64) % 5 != limit)[None, :] if limit is not None else None
    tile = rk.load(w[start:, :stop], (0, 0), (32, 64), mask=keep)
    rk.store(out, (0, 0), tile.T.dequantize(out.dtype).T)


@pytest.mark.targets("sm_90", "gfx950")
@pytest.mark.parametrize(
    ("format", "dtype", "limit"),
    [
        ("u4_fp16_16_zp", "fp16", None),
        ("i4_bf16_8x16_zp", "bf16", None),
        ("i4_fp32_32_zp", "bf16", 2),
        ("u8_fp16_16_zp", "fp32", 4),
    ],
)
def test_what_is_outside_reads_as_zero_whatever_the_zero_point(
    format, dtype, limit, target, device
):
    w, out = operand(format, (22, 50)), np.ones((32, 64), rk.normalize_dtype(dtype).numpy)
    dequantize[1](w, out, 3, 42, limit, target=target, device=device)
    wanted = np.zeros((32, 64))
    wanted[:19, :42] = values(w)[3:, :42]
    if limit is not None:
        wanted[:, limit::5] = 0
    np.testing.assert_array_equal(out, wanted.astype(out.dtype))


@rk.kernel
def carry_and_copy(w, out, steps):
    tile = rk.load(w, (0, 0), (16, 64))
    for step in range(steps):
        rk.store(out, (step * 16, 0), tile)
        tile = rk.load(w, (step * 16 + 16, 0), (16, 64))


@pytest.mark.targets("sm_90", "gfx1201")
def test_a_copy_into_a_wider_tensor_has_zeros_beyond_the_source(target, device):
    w, out = operand("u4_fp16_32_zp", (30, 44)), operand("u4_fp16_32_zp", (30, 64))
    carry_and_copy[1](w, out, 2, target=target, device=device)
    np.testing.assert_array_equal(values(out), np.pad(values(w), ((0, 0), (0, 20))))


@rk.kernel
def on_halves(x, y, out):
    a, b = rk.load(x, (0,), (4096,)), rk.load(y, (0,), (4096,))
    for row, result in enumerate((a + b, a - b, a * b, a - b[:1])):
        rk.store(out, (row, 0), result)


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_arithmetic_on_pairs_rounds_once(dtype, target, device):
    dtype = rk.normalize_dtype(dtype).numpy
    x, y = np.random.default_rng(0).integers(0, 1 << 16, (2, 4096), np.uint16).view(dtype)
    out = np.empty((4, 4096), dtype)
    on_halves[1](x, y, out, target=target, device=device)
    with np.errstate(all="ignore"):
        a, b = x.astype(np.float64), y.astype(np.float64)
        wanted = np.stack([a + b, a - b, a * b, a - b[0]]).astype(dtype)
        np.testing.assert_array_equal(out.astype(np.float32), wanted.astype(np.float32))


@rk.kernel
def differences(x, y, out):
    a, b = (rk.load(each, (0, 0), (16, 128)).data.astype("bf16") for each in (x, y))
    rk.store(out, (0, 0, 0), a - b)
    rk.store(out, (1, 0, 0), (a.view("fp16") - b.view("fp16")).view("bf16"))


@pytest.mark.targets("sm_90", "gfx942", "gfx1201")
@pytest.mark.parametrize("types", [("u4", "u4"), ("i4", "i4"), ("u4", "i4"), ("u8", "i8")])
def test_differences_of_widened_integers(types, target, device):
    bits, bf16 = rk.normalize_dtype(types[0]).bits, rk.normalize_dtype("bf16").numpy
    codes = np.random.default_rng(0).integers(0, 256, (2, 16, 16 * bits), np.uint8)
    x, y = (rk.ScaledTensor(c, None, t, tensor_scale=1) for c, t in zip(codes, types, strict=True))
    out = np.empty((2, 16, 128), bf16)
    differences[1](x, y, out, waves=1, target=target, device=device)
    a, b = x.dequantize(bf16), y.dequantize(bf16)
    np.testing.assert_array_equal(out[0], a - b)
    np.testing.assert_array_equal(out[1].view("f2"), a.view("f2") - b.view("f2"))


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("b_kind", ["u4_fp16_128_zp", "i4_bf16_64_zp", "i4_fp16_32"])
@pytest.mark.parametrize("a_kind", ["bf16", "fp16"])
def test_few_rows_whose_waves_share_each_block(a_kind, b_kind, target, device):
    a, b = pair(a_kind, b_kind, 11, 100, 1120)
    name = f"{a_kind}-16x64x512-w8-s4"
    assert_product(rk.matmul(a, b, kernel=name, target=target, device=device), a, b)


@pytest.mark.parametrize(
    ("format", "m", "n", "k"), [("i4_bf16_32", 512, 7168, 2048), ("i4_bf16_128", 128, 4096, 14336)]
)
def test_choices_for_many_rows_have_loaders_and_do_not_spill(format, m, n, k):
    plan = rk.plan_matmul(rk.spec("bf16", (m, k)), rk.spec(format, (n, k)).T, target="sm_90")
    waves = int(re.search(r"-w(\d+)", plan.kernel)[1])
    assert plan.built.manifest["workgroup_size"][0] == waves * 32 + 128
    assert_fast(plan.built)


STEPS = {
    "scaled": (True, lambda acc, p, q, s: acc + p * s + s * q),
    "term first": (True, lambda acc, p, q, s: q + (p * s + acc)),
    "with a constant": (False, lambda acc, p, q, s: acc + p * s + q + 1),
    "rescaled": (False, lambda acc, p, q, s: acc * s + p + q),
    "a product of two": (False, lambda acc, p, q, s: acc + p * q),
    "squared": (False, lambda acc, p, q, s: acc + p * p + q),
    "its own factor": (False, lambda acc, p, q, s: acc + p + q * (acc / 64)),
}


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("name", STEPS)
def test_only_a_linear_sum_is_shared_along_k(name, target, device, monkeypatch):
    is_linear, step = STEPS[name]
    adds_parts = Mock(wraps=split_k.SumParts)
    monkeypatch.setattr(split_k, "SumParts", adds_parts)

    @rk.kernel
    def sums(a, w, factors, out):
        acc = rk.zeros((16, 64), "fp32")
        for k in range(0, a.shape[1], 256):
            x, y = rk.load(a, (0, k), (16, 256)), rk.load(w, (0, k), (64, 256)).data.astype("bf16")
            p, q = rk.mma(x[:, :128], y[:, :128].T), rk.mma(x[:, 128:], y[:, 128:].T)
            acc = step(acc, p, q, rk.load(factors, (k // 256, 0), (1, 64)))
        rk.store(out, (0, 0), acc)

    rng = np.random.default_rng(0)
    a = rng.integers(-1, 2, (16, 512)).astype(rk.normalize_dtype("bf16").numpy)
    w = rk.quantize(rng.integers(-2, 3, (64, 512)), "i4", tensor_scale=1)
    factors, out = rng.integers(1, 4, (2, 64)).astype(np.float32), np.empty((16, 64), np.float32)
    built = sums.compile(a, w, factors, out, target=target, waves=8)
    built.run(1, a, w, factors, out, device=device)
    p, q, r, s = (
        values(a)[:, k : k + 128] @ values(w)[:, k : k + 128].T for k in range(0, 512, 128)
    )
    np.testing.assert_array_equal(
        out, step(step(np.zeros(out.shape), p, q, factors[0]), r, s, factors[1])
    )
    assert adds_parts.called == is_linear
