from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from formats.witnesses import from_hex, spread
from numpy.testing import assert_array_equal
from system_tools import python_package

from rocke.errors import ContractError, RockeError
from rocke.formats import BlockFormat, ScaledTensor, ScaleMode, quantize


def u8(*shape, fill=0):
    return np.full(shape, fill, np.uint8)


def test_scale_extremes():
    a_scales = u8(4, 4)
    a_scales[3, 2] = 255
    a = ScaledTensor(u8(4, 128, fill=0x38), a_scales, "mxfp8")
    b = ScaledTensor(u8(2, 128, fill=0x38), u8(2, 4, fill=254), "mxfp8")
    assert_array_equal(a.dequantize() @ b.T.dequantize(), [[128] * 2] * 3 + [[np.nan] * 2])


def test_float64_is_exact_where_float32_cannot_be():
    assert ScaledTensor(from_hex("7E"), from_hex("FE"), "mxfp8").dequantize(float) == 448 * 2.0**127
    scale, second = np.float32([1 / 3]), float(np.float32(0.1))
    tensor = ScaledTensor(from_hex("3F"), scale, "fp8_fp32_1", tensor_scale=second)
    exact = Fraction(15, 8) * Fraction(scale.item()) * Fraction(second)
    assert Fraction(tensor.dequantize(np.float64).item()) == exact
    assert tensor.dequantize("bf16").dtype == ml_dtypes.bfloat16


def test_a_partial_block_and_a_partial_byte():
    tensor = ScaledTensor(u8(1, 33, fill=0xF2), np.uint8([[127, 128, 129]]), "mxfp4", shape=(1, 65))
    assert tensor.dequantize()[0, [0, 31, 32, 64]].tolist() == [1, -6, 2, 4]


def test_arrays_are_never_copied():
    data, scales = np.zeros((4, 256), ml_dtypes.float8_e4m3fn), u8(4, 8, fill=127)
    tensor = ScaledTensor(data[:, :64], scales.view(ml_dtypes.float8_e8m0fnu)[:, :2], "mxfp8")
    assert (tensor.data.dtype, tensor.data.strides, tensor.T.scales.strides) == (
        np.uint8,
        (256, 1),
        (1, 8),
    )
    view = tensor[1:].T[32:]
    data[2, 33], scales[2, 1] = 3, 128
    assert view.dequantize()[1, 1] == 6


def test_scale_modes():
    scaled = ScaledTensor(from_hex("38 C0"), None, "fp8", tensor_scale=np.float32([0.5]))
    assert (scaled.dequantize().tolist(), type(scaled.tensor_scale)) == ([0.5, -1], float)
    operands = [u8(2), ScaledTensor(u8(2), None, "fp4"), scaled, quantize([1], "nvfp4")]
    assert [ScaleMode.of(operand) for operand in operands] == ["none", "none", "tensor", "block"]


KEYS = np.s_[1, -1, ::-2, 1:1, None, np.int64(2)]
KEYS += np.s_[(0, slice(2, 7)), (..., slice(32, 71)), (None, ..., slice(4, None), slice(64, 999))]


@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("format", ["mxfp6", "nvfp4", "fp4", "bf16_fp32_2x8"])
def test_indexing_and_transposing_commute_with_dequantize(format, key):
    tensor = quantize(spread((3, 9, 75)), format)
    wanted = tensor.dequantize()[key]
    assert_array_equal(tensor[key].dequantize(), wanted, strict=True)
    assert_array_equal(tensor[key].mT.dequantize(), wanted.mT, strict=True)


def test_indexing_follows_the_block_axis():
    tensor = quantize(spread((3, 70, 5)), "mxfp4", axis=1)
    assert (tensor[1].axis, tensor[None].axis, tensor[..., 2].axis) == (0, 2, 1)
    assert_array_equal(tensor[1, 32:, 2].dequantize(), tensor.dequantize()[1, 32:, 2])
    assert len(list(tensor)) == 3


@pytest.mark.parametrize(
    ("data", "scales", "format", "options", "message"),
    [
        (u8(4, 65), u8(4, 2), "mxfp8", {}, r"(?s)\(4, 3\), not \(4, 2\).*K=65"),
        (u8(4, 64), u8(4, 0), "mxfp8", {}, r"\(4, 2\), not \(4, 0\)"),
        (u8(4, 64), u8(2, 4), "mxfp8", {}, "look transposed"),
        (u8(4, 64), u8(4, 4), "mxfp8", {}, "slice any padding off"),
        (u8(4, 64), u8(1, 2), "mxfp8", {}, r"not \(1, 2\)"),
        (u8(4, 64), u8(8), "mxfp8", {}, r"not \(8,\)"),
        (u8(4, 64), None, "mxfp8", {}, "scales: a NoneType is not an array"),
        (u8(4, 64), u8(4, 2), "fp8", {}, "no block scales"),
        (u8(4, 64), np.ones((4, 2), np.float32), "mxfp8", {}, "scales: the array is fp32"),
        (u8(4, 64), np.ones((4, 2), ">f4"), "fp8_fp32_32", {}, "bytes are swapped"),
        (u8(4, 64), u8(4, 2), "mxfp4", {"shape": (4, 64)}, r"stored as \(4, 32\)"),
        (u8(4, 64), u8(4, 2), "mxfp8", {"shape": (256,)}, "does not describe"),
        (u8(4, 64), u8(4, 2), "mxfp8", {"axis": 2}, "axis 2"),
        (u8(4), None, "fp8", {"tensor_scale": np.nan}, "one finite"),
        (u8(4), None, "fp8", {"tensor_scale": np.ones(4)}, "one finite"),
        (u8(32).view(ml_dtypes.float8_e4m3fnuz), u8(1), "mxfp8", {}, "is fp8e4m3fnuz"),
        (u8(16).view(ml_dtypes.float4_e2m1fn), u8(1), "mxfp4", {}, "one element to a byte"),
        (u8(32), u8(1), "bf16_e8m0_32", {}, "data: the array is u8"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(data, scales, format, options, message):
    with pytest.raises(ContractError, match=message):
        ScaledTensor(data, scales, format, **options)


@pytest.mark.parametrize(
    ("format", "use", "message"),
    [
        ("mxfp4", lambda t: t[..., 16:], "splits a block"),
        ("mxfp4", lambda t: t[..., ::2], "splits a block"),
        ("mxfp4", lambda t: t[..., 0], "splits a block"),
        ("fp4", lambda t: t[..., 1:], "splits a block or a byte"),
        ("fp8_fp32_2x8", lambda t: t[:, 1:], "along axis 1"),
        ("mxfp4", lambda t: t[[0, 1]], "not an index"),
        ("mxfp4", lambda t: t[0, 0, :, :], "not an index"),
        ("mxfp4", lambda t: t.T, r"use \.mT"),
        ("mxfp4", lambda t: t[0, 0].mT, "needs two axes"),
        ("mxfp4", lambda t: t.dequantize("i32"), "cannot dequantize to i32"),
        ("mxfp4", np.asarray, "dequantize"),
    ],
)
def test_views_that_would_lose_a_scale_are_refused(format, use, message):
    with pytest.raises(RockeError, match=message):
        use(quantize(spread((2, 4, 64)), format))


class GpuArray:
    """Has what the array libraries have in common, and no memory that the host could read."""

    def __init__(self, twin):
        self._twin, self.shape, self.dtype = twin, twin.shape, twin.dtype

    def __dlpack__(self, **_):
        raise AssertionError("the memory was asked for")

    __array__ = __dlpack__

    def __dlpack_device__(self):
        return 10, 0

    def __getitem__(self, key):
        return GpuArray(self._twin[key])

    def swapaxes(self, a, b):
        return GpuArray(self._twin.swapaxes(a, b))


def test_gpu_arrays_give_views():
    tensor = ScaledTensor(GpuArray(u8(2, 8, 32)), GpuArray(u8(2, 8, 2)), "mxfp4")[1, 2:].T
    assert (tensor.shape, tensor.data.shape, tensor.scales.shape) == ((64, 6), (32, 6), (2, 6))


def test_cpu_torch_tensors():
    torch = python_package("torch")
    x = torch.from_numpy(spread((5, 96))).bfloat16().requires_grad_()
    host = quantize(x, "mxfp4")
    assert_array_equal(host.data, quantize(x.detach().float().numpy(), "mxfp4").data)
    tensor = ScaledTensor(
        torch.from_numpy(host.data).view(torch.float4_e2m1fn_x2),
        torch.from_numpy(host.scales).view(torch.float8_e8m0fnu),
        BlockFormat(torch.float4_e2m1fn_x2, torch.float8_e8m0fnu, 32),
        tensor_scale=torch.tensor(2.0),
    )
    view = tensor[1:].T.with_scale_layout("gfx950_shuffled")
    assert (view.data.dtype, view.scales.dtype) == (torch.uint8, torch.uint8)
    assert_array_equal(view.dequantize(), 2 * host.dequantize()[1:].T)
