import math
import tracemalloc
from fractions import Fraction

import gfloat
import ml_dtypes
import numpy as np
import pytest
from formats.witnesses import FLOATS, bit_stream, nearest, spread
from gfloat import formats
from numpy.testing import assert_array_equal

from rocke.errors import RockeError
from rocke.formats import FORMAT_NAMES, BlockFormat, quantize, quantizer

RULES = ["floor", "even", "rceil", "ceil"]
MX = {
    "mxfp8": formats.format_info_mxfp8_e4m3,
    "mxbf8": formats.format_info_mxfp8_e5m2,
    "mxfp6": formats.format_info_mxfp6_e2m3,
    "mxbf6": formats.format_info_mxfp6_e3m2,
    "mxfp4": formats.format_info_mxfp4_e2m1,
}
# The magnitude that a block is scaled to, and the element's significant bits.
LIMITS = {name: (float(f.max), f.precision) for name, f in FLOATS.items() if name != "e5m3"}
LIMITS |= {"i8": (127.0, 7), "i4": (7.0, 3), "fp16": (1.0, 11), "bf16": (1.0, 8)}


@pytest.mark.parametrize("name", MX)
def test_mx_bytes_are_gfloats(name):
    x, info = spread((24, 32), binades=30), MX[name]
    x[0], x[1] = 0, x[1] / np.abs(x[1]).max() * 1e-40
    tensor = quantize(x, name)
    for row, data, scale in zip(x.astype(np.float64), tensor.data, tensor.scales, strict=True):
        factor = gfloat.compute_scale_amax(info.etype.emax, row)
        scale_code, *codes = gfloat.encode_block(info, factor, row / factor)
        assert (scale[0], data.tobytes()) == (scale_code, bit_stream(codes, info.element_bits))


def exact_scale_code(amax, element, rule):
    def floor_log2(value):
        guess = value.numerator.bit_length() - value.denominator.bit_length()
        return guess - (Fraction(2) ** guess > value)

    amax, (limit, precision) = Fraction(float(amax)), LIMITS[element]
    emax, last_place = (
        floor_log2(Fraction(limit)),
        Fraction(2) ** (floor_log2(amax) - precision + 1),
    )
    exponent = {
        "floor": floor_log2(amax) - emax,
        "ceil": -floor_log2(1 / amax) - emax,
        "even": floor_log2(round(amax / last_place) * last_place) - emax,
        "rceil": -floor_log2(Fraction(limit) / amax),
    }[rule]
    return min(max(exponent + 127, 0), 254)


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("element", LIMITS)
def test_scale_rules_at_every_threshold(element, rule, source):
    limit, precision = LIMITS[element]
    edges = np.array([1, 2 * math.frexp(limit)[0], 2 - 2.0**-precision])
    edges = np.outer(2.0 ** np.array([-125, -118, -3, 0, 20, 127]), edges).ravel().astype(source)
    amax = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    x = np.outer(amax, np.array([0.3, -1, 0.77, 0], source))
    tensor = quantize(x, BlockFormat(element, "e8m0", 4), rule=rule)
    codes = np.array([[exact_scale_code(value, element, rule)] for value in amax])
    assert_array_equal(tensor.scales, codes)
    scales = 2.0 ** (codes - 127)
    assert_array_equal(tensor.dequantize("fp64"), nearest(x / scales, element) * scales)


@pytest.mark.parametrize(
    ("rule", "codes", "seven"),
    [
        ("floor", [127, 127, 127], 6),
        ("even", [127, 127, 128], 8),
        ("rceil", [127, 128, 128], 8),
        ("ceil", [128, 128, 128], 8),
    ],
)
def test_scale_rules_on_fixed_blocks(rule, codes, seven):
    tensor = quantize(np.repeat(np.float32([5, 6.5, 7]), 32), "mxfp4", rule=rule)
    assert (tensor.scales.tolist(), tensor.dequantize()[-1]) == (codes, seven)


def test_ties_go_to_even():
    tensor = quantize(np.float32([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6]), "mxfp4")
    assert (tensor.scales.tolist(), tensor.data.tobytes().hex(" ")) == ([127], "20 42 64 76")
    for source in (np.float32, np.float64):
        above = np.nextafter(source(0.25), source(1))
        assert quantize(np.array([above, 6], source), "mxfp4").dequantize()[0] == 0.5


def test_elements_saturate_and_never_become_nan():
    assert quantize([465, -511], "mxfp8").dequantize().tolist() == [448, -448]
    assert quantize([65000], "mxbf8").dequantize().tolist() == [57344]
    assert quantize([1e6], BlockFormat("fp4", "e4m3", 32)).dequantize().tolist() == [6 * 448]


SCALE_BYTES = {  # NaN, and the scale of a block of zeros
    "e8m0": ("ff", "00"),
    "e4m3": ("7f", "01"),
    "e5m3": ("ff", "01"),
    "bf16": ("c07f", "8000"),
    "fp32": ("0000c07f", "00008000"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("element", ["fp8", "bf8", "fp4", "i8", "bf16"])
@pytest.mark.parametrize("scale", SCALE_BYTES)
def test_nan_infinity_and_zero_blocks(scale, element):
    x = np.ones((5, 8), np.float32)
    x[:3, 1], x[3, :4] = [-np.nan, np.inf, -np.inf], 0
    tensor = quantize(x, BlockFormat(element, scale, 4))
    nan, zero = SCALE_BYTES[scale]
    assert tensor.scales[:4, 0].tobytes().hex() == nan * 3 + zero
    assert not any(tensor[:4, :4].data.tobytes())
    values = tensor.dequantize()
    assert np.isnan(values[:3, :4]).all() and not values[3, :4].any()
    assert np.abs(values[:, 4:] - 1).max() <= 0.125


def reference(x, format, tensor_scale=1.0):
    """The documented recipe for scales other than E8M0, block by block in fp32."""
    smallest = {"fp8e4m3": 2.0**-9, "e5m3": 2.0**-17, "fp16": 2.0**-24}.get(format.scale, 2.0**-126)
    values, t = np.empty(x.shape), np.float32(tensor_scale)
    for row in range(0, x.shape[0], format.block_rows):
        for k in range(0, x.shape[1], format.block_k):
            where = np.s_[row : row + format.block_rows, k : k + format.block_k]
            wanted = np.abs(x[where]).max() / np.float32(LIMITS[format.element][0]) / t
            scale = np.float32(nearest([max(wanted, smallest)], format.scale)[0])
            values[where] = nearest(x[where] / (scale * t), format.element) * scale * t
    return values


@pytest.mark.parametrize("block", [(16, 1), (7, 3), (128, 128), (10**9, 1)])
@pytest.mark.parametrize("element", ["fp4", "fp6", "fp8fnuz", "i4", "fp16"])
@pytest.mark.parametrize("scale", ["e4m3", "e5m3", "fp32", "bf16", "fp16"])
def test_rounded_scales_follow_the_recipe(scale, element, block):
    x, format = spread((8, 37), binades=14), BlockFormat(element, scale, *block)
    fixed = 1.0 if format.name == "nvfp4" else None
    found = quantize(x, format, tensor_scale=fixed).dequantize("fp64")
    assert_array_equal(found, reference(x, format))


def test_nvfp4_takes_its_tensor_scale_from_the_finite_values():
    x = spread((6, 48)) * np.float32(1e9)
    wanted = np.abs(x).max() / np.float32(6 * 448)
    tensor = quantize(np.vstack([x, np.full(48, np.inf, np.float32)]), "nvfp4")
    assert (tensor.tensor_scale, tensor[:6].scales.max()) == (wanted, 0x7E)
    assert_array_equal(tensor.dequantize("fp64")[:6], reference(x, tensor.format, wanted))
    assert quantize(np.zeros(16), "nvfp4").tensor_scale == 1
    assert quantize(np.full(16, 1e-44, np.float32), "nvfp4").tensor_scale == 2.0**-100


def test_one_scale_for_the_whole_tensor():
    tensor = quantize(np.float32([[-896, 2], [3, np.inf]]), "fp8")
    assert (tensor.format, tensor.scales, tensor.tensor_scale) == ("fp8e4m3", None, 2)
    assert tensor.data.tobytes().hex(" ") == "fe 38 3c 7f"


@pytest.mark.parametrize("format", [*FORMAT_NAMES, "fp6", "fp6_bf16_3x7"])
def test_neither_axis_strides_nor_step_size_change_the_result(format, monkeypatch):
    x = spread((2, 11, 101))
    wanted = quantize(x, format)
    monkeypatch.setattr(quantizer, "_STEP_ELEMS", 40)
    found = quantize(np.ascontiguousarray(x.mT).astype(">f4"), format, axis=1)
    assert (found.shape, found.axis, found.data.strides[1]) == ((2, 101, 11), 1, 1)
    assert_array_equal(found.data.mT, wanted.data)
    assert_array_equal(found.dequantize().mT, wanted.dequantize())


def test_blocks_along_a_leading_axis_and_row_blocks_stay_in_their_matrix():
    x = spread((40, 3, 5))
    wanted = quantize(x.transpose(1, 2, 0), "mxfp4").dequantize().transpose(2, 0, 1)
    assert_array_equal(quantize(x, "mxfp4", axis=0).dequantize(), wanted)
    format = BlockFormat("fp8", "fp32", 4, 2)
    assert_array_equal(quantize(x, format).dequantize("fp64"), [reference(m, format) for m in x])


@pytest.mark.parametrize("source", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, int])
def test_other_input_types_count_by_value(source):
    x = spread((4, 64)).astype(source)
    assert_array_equal(quantize(x, "mxfp6").data, quantize(x.astype(np.float32), "mxfp6").data)


@pytest.mark.parametrize("shape", [(0, 64), (4, 0), (0, 3, 64), (0,)])
@pytest.mark.parametrize("format", ["mxfp6", "nvfp4", "fp8"])
def test_empty_tensors(format, shape):
    assert quantize(np.zeros(shape), format).dequantize().shape == shape


@pytest.mark.parametrize("shape", [(2048, 1024), (2**21,)])
def test_working_memory_is_less_than_the_input(shape):
    x = np.ones(shape, np.float32)
    tracemalloc.start()
    quantize(x, "nvfp4")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize(
    ("x", "format", "options", "message"),
    [
        ([1], "mxfp5", {}, "did you mean mxfp"),
        ([1], "fp32", {}, "cannot quantize to fp32"),
        ([1], "u4_fp16_32", {}, "no negative values"),
        ([1], "fp4_fp16_32_zp", {}, "cannot have zero points"),
        ([1], "u4_e8m0_32_zp", {}, "cannot have zero points"),
        ([1], "mxfp4", {"rule": "ciel"}, "did you mean ceil"),
        ([1], "nvfp4", {"rule": "ceil"}, "chooses E8M0 scales"),
        ([1], "mxfp4", {"axis": 1}, "axis 1 is not an axis"),
        ([1], "mxfp4", {"tensor_scale": 2}, "leave tensor_scale out"),
        ([1], "nvfp4", {"tensor_scale": 0}, "at least"),
        ([1], "fp8_fp32_2x2", {}, "span rows"),
        ([np.nan], "fp4", {}, "NaN or infinity"),
        ([1j], "mxfp4", {}, "complex"),
        ([[1], [1, 2]], "mxfp4", {}, "cannot read this array"),
        (1.0, "mxfp4", {}, "at least one axis"),
        (quantize([1], "mxfp4"), "mxfp4", {}, "quantised already"),
    ],
)
def test_refusals(x, format, options, message):
    with pytest.raises(RockeError, match=message):
        quantize(x, format, **options)
