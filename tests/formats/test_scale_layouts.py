import numpy as np
import pytest
from formats.witnesses import spread
from numpy.testing import assert_array_equal

from rocke.errors import ContractError, RockeError
from rocke.formats import BlockFormat, ScaledTensor, quantize
from rocke.formats.scale_layouts import ScaleLayout, stored_shape

K_TILED, SHUFFLED = "gfx1250_k_tiled", "gfx950_shuffled"


def with_scales(scales, format="mxfp8", block=32):
    data = np.full((*scales.shape[:-1], scales.shape[-1] * block), 0x38, np.uint8)
    return ScaledTensor(data, scales, format)


def published(scales, layout, block, row_multiple, one):
    """The buffer that the vendors' address formulas give, and its padded shape."""
    tile = 128 // block if layout == K_TILED else 8
    row_multiple = max(row_multiple or 1, 32 if layout == SHUFFLED else 1)
    rows, columns = scales.shape
    rows, columns = rows + -rows % row_multiple, columns + -columns % tile
    buffer = np.full(rows * columns, one, np.uint8)
    for (m, k), code in np.ndenumerate(scales):
        if layout == K_TILED:
            buffer[k // tile * rows * tile + m * tile + k % tile] = code
        else:
            within = k % 4 * 64 + m % 16 * 4 + k // 4 % 2 * 2 + m // 16 % 2
            buffer[m // 32 * 32 * columns + k // 8 * 256 + within] = code
    return buffer.reshape(rows, columns)


@pytest.mark.parametrize("source", ["row-wise", "column-wise", "pitched"])
@pytest.mark.parametrize("shape", [(3, 3), (3, 4), (4, 3), (8, 5), (32, 7), (70, 19), (0, 2)])
@pytest.mark.parametrize(
    ("layout", "scale", "block", "row_multiple", "one"),
    [
        (K_TILED, "e8m0", 32, None, 0x7F),
        (K_TILED, "e8m0", 32, 4, 0x7F),
        (K_TILED, "e4m3", 16, None, 0x38),
        (K_TILED, "e5m3", 16, 4, 0x78),
        (SHUFFLED, "e8m0", 32, None, 0x7F),
        (SHUFFLED, "e8m0", 32, 256, 0x7F),
    ],
)
def test_forward_and_back(layout, scale, block, row_multiple, one, shape, source):
    scales = np.random.default_rng(1).integers(0, 0x7F, shape, np.uint8)
    tensor = with_scales(scales, BlockFormat("fp8", scale, block), block)
    if source == "column-wise":
        tensor = ScaledTensor(tensor.data.T.copy(), scales.T.copy(), tensor.format, axis=0)
    elif source == "pitched":
        wide = np.pad(scales, [(0, 0), (0, -shape[1] % 4)], constant_values=0xFF)
        tensor = ScaledTensor(tensor.data, wide[:, : shape[1]], tensor.format)
    swizzled = tensor.with_scale_layout(layout, row_multiple=row_multiple)
    assert_array_equal(swizzled.scales, published(scales, layout, block, row_multiple, one))
    assert swizzled.scales.flags.c_contiguous and swizzled.data is tensor.data
    assert_array_equal(swizzled.with_scale_layout("compact").scales, tensor.scales)


def test_fixed_examples():
    scales = np.add.outer([0x00, 0x10], np.arange(6)).astype(np.uint8)
    found = with_scales(scales).with_scale_layout(K_TILED).scales.tobytes().hex(" ", 4)
    assert found == "00010203 10111213 04057f7f 14157f7f"
    offsets = {(0, 0): 0, (16, 0): 1, (0, 4): 2, (16, 4): 3, (1, 0): 4, (0, 1): 64}
    for place, offset in (offsets | {(17, 6): 135, (33, 2): 388}).items():
        scales = np.zeros((64, 8), np.uint8)
        scales[place] = 1
        assert with_scales(scales).with_scale_layout(SHUFFLED).scales.argmax() == offset


def test_the_stored_matrix_of_bytes():
    shuffled, k_tiled = ScaleLayout(SHUFFLED), ScaleLayout(K_TILED)
    assert stored_shape(shuffled, 32, rows=96, blocks=24) == (3, 768)
    assert stored_shape(shuffled, 32, rows=None, blocks=24) == (None, 768)
    assert stored_shape(k_tiled, 16, rows=5, blocks=24) == (3, 40)
    assert stored_shape(k_tiled, 16, rows=None, blocks=24) == (3, None)


def test_a_list_in_mixed_formats_keeps_its_values_through_every_conversion():
    formats = ["mxfp8", "mxbf6", "nvfp4", BlockFormat("fp4", "e5m3", 32), "bf16_e8m0_16"]
    for n, format in enumerate(formats):
        tensor = quantize(spread((2, 35 + n, 150 - n), seed=n), format, axis=-1 - n % 2)
        wanted = tensor.dequantize()
        for layout in (K_TILED, SHUFFLED, K_TILED, "compact"):
            tensor = tensor.with_scale_layout(layout)
            assert tensor.scale_layout == layout and tensor.with_scale_layout(layout) is tensor
            assert_array_equal(tensor.mT[1].dequantize(), wanted[1].T)


def test_a_transpose_keeps_the_swizzled_buffer():
    tensor = quantize(spread((5, 96)), "mxfp4").with_scale_layout(K_TILED)
    assert tensor.T.scales is tensor.scales
    assert tensor.with_scale_layout(K_TILED, row_multiple=4).scales.shape == (8, 4)


@pytest.mark.parametrize(("layout", "row_multiple"), [(K_TILED, 12), (SHUFFLED, 256)])
def test_a_k_tail_never_reads_the_padding(layout, row_multiple):
    scales = np.repeat(np.uint8([127, 128]), 32 * 9).reshape(64, 9)
    buffer = published(scales, layout, 32, row_multiple, one=0xFF)
    a = ScaledTensor(np.full((64, 144), 0x22, np.uint8), buffer, "mxfp4", scale_layout=layout)
    assert a.dequantize().sum(axis=1).tolist() == [288] * 32 + [576] * 32


@pytest.mark.parametrize(
    ("layout", "scales", "message"),
    [
        (K_TILED, np.zeros((33, 9), np.uint8), r"shape \(33, 12\)"),
        (K_TILED, np.zeros((33, 8), np.uint8), r"shape \(33, 12\)"),
        (K_TILED, np.zeros((32, 12), np.uint8), r"shape \(33, 12\)"),
        (SHUFFLED, np.zeros((48, 16), np.uint8), r"shape \(64, 16\)"),
        (SHUFFLED, np.zeros(1024, np.uint8), r"shape \(64, 16\)"),
        (SHUFFLED, np.zeros((16, 64), np.uint8).T, "contiguous"),
        (SHUFFLED, np.zeros((64, 32), np.uint8)[:, :16], "contiguous"),
    ],
)
def test_buffers_that_do_not_fit_are_refused(layout, scales, message):
    with pytest.raises(ContractError, match=message):
        ScaledTensor(np.zeros((33, 288), np.uint8), scales, "mxfp8", scale_layout=layout)


@pytest.mark.parametrize(
    ("format", "axis", "message"),
    [
        ("fp8_fp32_32", -1, "8-bit scales"),
        ("fp8_e8m0_2x32", -1, "one to a row"),
        ("fp8_e8m0_24", -1, "divides 128"),
        ("mxfp8", 0, "last two axes"),
        ("fp8", -1, "no block scales"),
    ],
)
def test_formats_without_a_swizzle_are_refused(format, axis, message):
    with pytest.raises(ContractError, match=message):
        quantize(spread((2, 4, 64)), format, axis=axis).with_scale_layout(K_TILED)


def test_part_of_a_swizzled_matrix_is_no_view():
    with pytest.raises(RockeError, match="compact"):
        quantize(spread((64, 64)), "mxfp8").with_scale_layout(SHUFFLED)[:32]
