"""Integer formats with zero points, on the host."""

import pickle

import numpy as np
import pytest
from formats.witnesses import nearest, spread
from numpy.testing import assert_array_equal

import rocke as rk
from rocke.formats import block_format

RANGES = {"u4": (0, 15), "i4": (-8, 7), "u8": (0, 255), "i8": (-128, 127)}


def test_a_value_is_its_element_less_the_zero_point_times_the_scale():
    data, scales = np.uint8([[0x21, 0xF0]]), np.float16([[0.5, -3]])
    unsigned = rk.ScaledTensor(data, scales, "u4_fp16_2_zp", zero_points=np.uint8([[4, 15]]))
    assert unsigned.dequantize().tolist() == [[-1.5, -1, 45, 0]]
    signed = rk.ScaledTensor(data, scales, "i4_fp16_2_zp", zero_points=np.int8([[-8, 7]]))
    assert signed.dequantize().tolist() == [[4.5, 5, 21, 24]]


def test_the_zero_point_is_part_of_the_format():
    format = rk.BlockFormat("u4", "fp16", 128, zero_point=True)
    assert format == "u4_fp16_128_zp" == format.name == str(block_format("UINT4_half_128_ZP"))
    assert format != rk.BlockFormat("u4", "fp16", 128)


def reference(x, format):
    """The documented recipe, block by block in fp32."""
    low, high = RANGES[format.element]
    steps, least = np.float32(high - low), 2.0**-24 if format.scale == "fp16" else 2.0**-126
    values = np.empty(x.shape)
    for row in range(0, x.shape[0], format.block_rows):
        for k in range(0, x.shape[1], format.block_k):
            where = np.s_[row : row + format.block_rows, k : k + format.block_k]
            above, below = (np.float32(max(side.max(), 0)) for side in (x[where], -x[where]))
            scale = nearest([max(above / steps + below / steps, least)], format.scale)[0]
            zero_point = low + min(round(below / np.float32(scale)), high - low)
            elements = np.clip(np.rint(x[where] / np.float32(scale)) + zero_point, low, high)
            values[where] = (elements.astype(np.float64) - zero_point) * scale
    return values


@pytest.mark.parametrize("block", [(16, 1), (7, 3), (10**9, 1)])
@pytest.mark.parametrize("scale", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("element", RANGES)
def test_quantising_follows_the_recipe(element, scale, block):
    x = spread((8, 37), binades=28)
    x[1], x[2], x[3] = abs(x[1]), -abs(x[2]), 0
    format = rk.BlockFormat(element, scale, *block, zero_point=True)
    assert_array_equal(rk.quantize(x, format).dequantize("fp64"), reference(x, format))


@pytest.mark.filterwarnings("error")
def test_blocks_at_the_ends_of_the_range():
    x = np.float32([[3e38, -3e38], [1, np.nan], [-np.inf, 1]])
    tensor = rk.quantize(x, "i8_fp32_2_zp")
    assert np.allclose(tensor.dequantize()[0], x[0], rtol=0.01)
    assert np.isnan(tensor.dequantize()[1:]).all()
    assert not tensor.data[1:].any() and not tensor.zero_points[1:].any()


def test_views_and_copies_keep_their_zero_points():
    tensor = rk.quantize(spread((3, 6, 40)), "u4_bf16_8_zp")
    values = tensor.dequantize()
    assert_array_equal(
        tensor.mT[1:, 8:28, 2::3].dequantize(), values.swapaxes(1, 2)[1:, 8:28, 2::3]
    )
    assert_array_equal(tensor[None, 2].dequantize(), values[None, 2])
    assert_array_equal(pickle.loads(pickle.dumps(tensor)).dequantize(), values)


@pytest.mark.parametrize(
    ("format", "zero_points", "message"),
    [
        ("u4_fp16_4_zp", None, "needs an array"),
        ("u4_fp16_4", np.uint8([[1]]), "has none"),
        ("u4_fp16_4_zp", np.uint8([1]), r"of shape \(1, 1\)"),
        ("i4_fp16_4_zp", np.uint8([[1]]), "array of int8"),
        ("u4_fp16_4_zp", np.uint8([[16]]), "lie from 0 to 15"),
        ("i4_fp16_4_zp", np.int8([[8]]), "lie from -8 to 7"),
    ],
)
def test_refusals(format, zero_points, message):
    with pytest.raises(rk.ContractError, match=message):
        rk.ScaledTensor(np.uint8([[1, 2]]), np.float16([[1]]), format, zero_points=zero_points)
