"""Calls that are refused before any launch, with the operand and the rule."""

import numpy as np
import pytest
from library.operands import assert_product, operand, pair

import rocke as rk

A, B = pair("fp16", "fp16", 8, 12, 32)
INTEGERS = pair("i8", "i8", 8, 12, 32)
MX = operand("mxfp8", (32, 32))
OUT = np.zeros((8, 12), np.float32)


@pytest.fixture
def no_launch(monkeypatch):
    monkeypatch.setattr(rk.BuiltKernel, "run", None)


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((A, B.T), {}, r"cannot multiply a=\[8, 32\] by b=\[12, 32\]\n.* b.mT"),
        ((MX, MX), {}, r"b: its blocks run along N, not along K\n.*rk.quantize\(.*axis=-2"),
        ((MX.T, MX.T), {}, r"a: its blocks run along M, not along K\n.*axis=-1"),
        ((rk.quantize(np.ones((2, 8, 32)), "mxfp4", axis=0), B), {}, "along a batch axis"),
        ((np.stack([A] * 2), np.stack([B] * 3)), {}, "batches .* do not broadcast"),
        ((A.tolist(), B), {}, "argument a: a list is not an array"),
        ((A, 2.0), {}, "b is a number"),
        ((A, None), {}, "argument b"),
        ((np.ones((), np.float16), B), {}, r"a has shape \[\]"),
        ((A.astype(np.int64), B), {}, "a is i64, which matmul does not take"),
        ((A.astype(np.complex64), B), {}, "argument a: unknown dtype"),
        ((rk.spec("fp16", (8, 32)), B), {}, "a is a spec"),
        ((A, B), {"out": OUT.T}, r"out has shape \[12, 8\]"),
        ((A, B), {"out": OUT, "out_dtype": "bf16"}, "out is fp32, but out_dtype is bf16"),
        ((A, B), {"out": np.broadcast_to(OUT[0], (8, 12))}, "argument out: .* read-only"),
        ((MX, MX.T), {"out": MX}, "out is a scaled tensor"),
        ((A, B), {"out_dtype": "i32"}, "summed in fp32 has no output in i32"),
        ((A, B), {"out_dtype": "fp8"}, "no output in fp8e4m3"),
        ((A, B), {"bias": OUT[:, 0]}, r"bias has shape \[8\], which does not broadcast"),
        ((A, B), {"c": np.stack([OUT] * 2)}, "c has shape"),
        ((A, B), {"beta": 0.5}, "beta is 0.5, but there is no c"),
        ((A, B), {"alpha": OUT}, "alpha is a ndarray, not a number"),
        (INTEGERS, {"alpha": 0.5}, "alpha is 0.5, but the output is i32"),
        (INTEGERS, {"bias": OUT[0]}, "bias is fp32, but the output is i32"),
        ((A, B), {"split_k": 0}, "split_k is 0"),
        ((A, B), {"split_k": True}, "split_k is True"),
        ((A, B), {"split_k": [2]}, r"split_k is \[2\]"),
        ((A, B), {"kernel": "fastest"}, "'fastest' names no matmul kernel"),
        ((A, B), {"device": "tpu"}, "unknown device"),
        ((A, B), {"target": "gfx95"}, "did you mean gfx950"),
        ((A, B), {"target": None}, "there is no target"),
    ],
)
def test_refusals(args, keywords, message, no_launch):
    with pytest.raises(rk.RockeError, match=message):
        rk.matmul(*args, **{"target": "gfx950", **keywords})


@pytest.mark.parametrize("shape", [(16, 2), (16, 0), (3, 16)])
def test_scales_that_do_not_cover_k_never_become_an_operand(shape):
    with pytest.raises(rk.ContractError, match=r"needs scales of shape \(16, 3\)"):
        rk.ScaledTensor(np.zeros((16, 65), np.uint8), np.zeros(shape, np.uint8), "mxfp8")


def test_a_plan_needs_every_size():
    with pytest.raises(rk.ContractError, match="a size of a is only named"):
        rk.plan_matmul(rk.spec("fp16", ("M", 32)), B, target="gfx950")


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([3, 5], "2 groups need 3"),
        ([0, 5, 7], "must rise from 0 to a's 8 rows"),
        ([1, 5, 8], "must rise"),
        (np.array([0, 9, 8], np.int32), "must rise"),
        (np.array([0.0, 5, 8]), "offsets is fp64"),
        ([0, 2.5, 8], "pass an array of integers"),
        (None, "offsets is None"),
    ],
)
def test_bad_offsets(offsets, message, no_launch):
    with pytest.raises(rk.ContractError, match=message):
        rk.grouped_matmul(A, np.stack([B] * 2), offsets, target="gfx950")


def test_out_may_lie_between_an_input_s_rows_but_not_on_them():
    buffer, b = operand("fp16", (16, 64)), operand("fp16", (16, 16))
    a = buffer[:, :16]
    assert_product(rk.matmul(a, b, out=buffer[:, 16:32], target="gfx950"), a, b)
    # The same shapes and alignment, so this call finds its plan ready.
    with pytest.raises(rk.ContractError, match="out overlaps a"):
        rk.matmul(a, b, out=buffer[:, 8:24], target="gfx950")
    with pytest.raises(rk.ContractError, match="out overlaps c"):
        rk.matmul(a, b, out=buffer[:, 16:32], c=buffer[:, 16:32].T, target="gfx950")
