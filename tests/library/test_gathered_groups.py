"""`rk.grouped_matmul` with `rows`, against numpy's indexing in float64."""

import ml_dtypes
import numpy as np
import pytest

import rocke as rk
from rocke.library.matmul import api

OFFSETS = np.array([0, 19, 19, 45], np.int32)


def operand(format, *shape):
    rng = np.random.default_rng(shape)
    plain = rng.normal(size=shape) * np.exp2(rng.integers(-3, 3, (*shape[:-1], 1)))
    if format == "bf16":
        plain = plain.astype(ml_dtypes.bfloat16)
        return plain, plain.astype(np.float64)
    scaled = rk.quantize(plain, format)
    return scaled, scaled.dequantize(np.float64)


def reference(a, w, offsets, rows):
    groups = np.repeat(np.arange(len(w)), np.diff(offsets))
    return np.einsum("ik,ink->in", a[rows], w[groups])


def assert_close(found, wanted):
    errors = np.linalg.norm(found - wanted, axis=1)
    assert (errors <= 1e-3 * np.linalg.norm(wanted, axis=1)).all()


@pytest.mark.targets("gfx942", "gfx950", "gfx1250", "sm_90")
@pytest.mark.parametrize(
    "formats", [("bf16", "bf16"), ("mxfp8", "mxfp4"), ("fp8_fp32_128", "fp8_fp32_128x128")]
)
def test_rows_choose_from_a(target, device, formats):
    (a, a_values), (w, w_values) = operand(formats[0], 13, 160), operand(formats[1], 3, 40, 160)
    rows = np.random.default_rng(0).integers(0, 13, 90)[::2]
    found = rk.grouped_matmul(a, w.mT, OFFSETS, rows, target=target, device=device)
    assert_close(found, reference(a_values, w_values, OFFSETS, rows))


def test_new_sizes_with_an_epilogue():
    w, w_values = operand("bf16", 3, 24, 32)
    bias = np.arange(72, dtype=np.float32).reshape(3, 24)
    for tokens, count in ((45, 45), (100, 40), (7, 61), (7, 0)):
        (a, a_values), offsets = operand("bf16", tokens, 32), np.array([0, 0, count // 3, count])
        rows, c = [7 * i % tokens for i in range(count)], operand("bf16", count, 24)[0]
        found = rk.grouped_matmul(a, w.mT, offsets, rows, bias=bias, c=c, alpha=2, target="gfx950")
        terms = bias.repeat(np.diff(offsets), 0) + c.astype(np.float64)
        assert_close(found, 2 * reference(a_values, w_values, offsets, rows) + terms)


@pytest.mark.targets("gfx950", "sm_90")
def test_sums_beyond_fp32_are_redone_from_the_same_rows(target, device):
    a, w = (
        (operand("bf16", *shape)[1] * 2.0**70).astype(ml_dtypes.bfloat16)
        for shape in ((5, 32), (2, 8, 32))
    )
    offsets, rows = np.array([0, 3, 12]), np.arange(12) * 3 % 5
    found = rk.grouped_matmul(a, w.mT, offsets, rows, alpha=2.0**-140, target=target, device=device)
    wanted = reference(a.astype(np.float64), w.astype(np.float64), offsets, rows)
    assert_close(found, wanted * 2.0**-140)


@pytest.mark.targets("gfx950", "sm_90")
def test_a_row_outside_a_is_refused_or_gives_nan(target, device, monkeypatch):
    (a, a_values), (w, w_values) = operand("bf16", 13, 160), operand("bf16", 3, 40, 160)
    rows, bad = np.arange(45) % 13, [2, 18, 44]
    wanted = reference(a_values, w_values, OFFSETS, rows)
    rows[bad] = 13, -1, 2**32
    with pytest.raises(rk.ContractError, match=r"rows\[2\] is 13, and a has 13 rows"):
        rk.grouped_matmul(a, w.mT, OFFSETS, rows, target=target, device=device)
    monkeypatch.setattr(api, "_check_rows", lambda *_: None)  # As for arrays on a GPU.
    found = rk.grouped_matmul(a, w.mT, OFFSETS, rows, target=target, device=device)
    assert np.isnan(found[bad]).all()
    assert_close(np.delete(found, bad, 0), np.delete(wanted, bad, 0))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros(45, np.float32), r"rows is fp32\[45\]"),
        (np.zeros((45, 1), np.int32), r"rows is i32\[45, 1\]"),
        (np.zeros(44, np.int32), "to the length of rows, 44"),
    ],
)
def test_refusals(rows, message):
    a, w = operand("bf16", 45, 32)[0], operand("bf16", 3, 8, 32)[0]
    with pytest.raises(rk.ContractError, match=message):
        rk.grouped_matmul(a, w.mT, OFFSETS, rows, target="gfx950")


@pytest.mark.parametrize(
    ("target", "format"), [("sm_90", "bf16"), ("gfx950", "bf16"), ("gfx950", "mxfp8")]
)
def test_large_products_take_no_slow_path(target, format):
    a, w = rk.spec(format, (4096, 2048)), rk.spec(format, (32, 1536, 2048))
    indices = {"offsets": rk.spec("i32", (33,)), "rows": rk.spec("i64", (16384,))}
    plan = rk.plan_matmul(a, w.mT, **indices, out_dtype="bf16", target=target)
    assert plan.built.remarks == ()
