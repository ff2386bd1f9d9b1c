"""Numbers of other classes than int and float work, and wrong types raise rocke's errors."""

import enum

import ml_dtypes
import numpy as np
import pytest

import rocke as rk

X = np.arange(64, dtype=np.float32).reshape(2, 32)
ON = {"target": "gfx950"}


class Count(enum.IntEnum):
    ONE = 1
    HUGE = 2**40


@rk.kernel
def put(out, number):
    rk.store(out, rk.program_id(0), number.astype(out.dtype))


def test_an_int_enum_is_a_scalar_of_the_width_that_it_needs():
    out = np.zeros(1, np.int64)
    for number in Count:
        put[Count.ONE](out, number, **ON)
        assert out[0] == number


@pytest.mark.parametrize("one", [np.int8(1), np.uint64(1), Count.ONE, ml_dtypes.bfloat16(1)])
def test_other_classes_of_numbers(one):
    found = rk.matmul(X, X.T, alpha=one + one, **ON)
    np.testing.assert_array_equal(found, 2 * X @ X.T)
    assert repr(rk.spec("mxfp8", (2, 32), axis=np.int64(1))) == repr(rk.spec("mxfp8", (2, 32)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: rk.matmul(X, X.T, alpha=10**400, **ON),
        lambda: rk.matmul(X[0], X.T, bias=np.float32(1), **ON),
        lambda: rk.matmul(X, X.T, target=X),
        lambda: rk.attention(*[rk.spec("fp16", (1, 1, 4, 32))] * 3, **ON),
        lambda: rk.attention(*[X[None, None].astype("f2")] * 3, causal=X, **ON),
        lambda: put[lambda BM, BN: 1](X[0], 1.0, **ON),
        lambda: rk.load_checkpoint(None),
        lambda: rk.load_kernel("a\0"),
        lambda: rk.parse_kernel(b"rocke 1"),
        lambda: rk.quantize(X, "nvfp4", tensor_scale=10**400),
        lambda: rk.quantize(X, "mxfp8").with_scale_layout(X),
        lambda: rk.ArchTarget.from_gfx("gfx950").mma.ops[0].a_layout().element(0.5, None),
    ],
)
def test_bad_input_raises_a_rocke_error(call):
    with pytest.raises(rk.RockeError):
        call()
