"""The swizzles as kernels, held to the host's, and the GEMM's use of each layout."""

import itertools

import numpy as np
import pytest
from library.operands import assert_product, operand, pair

import rocke as rk
from rocke.library.convert_scales import convert_scales

SWIZZLES = "gfx1250_k_tiled", "gfx950_shuffled"
SHAPES = (3, 3), (3, 4), (4, 3), (8, 5), (32, 7), (70, 19)


def numbered(rows, columns, format="mxfp8", block=32):
    """No two neighbouring scales are alike, and none is the padding's."""
    scales = (np.arange(rows * columns) % 53 + 1).astype(np.uint8).reshape(rows, columns)
    data = np.zeros((rows, columns * block // (2 if "4" in format else 1)), np.uint8)
    return rk.ScaledTensor(data, scales, format)


def assert_same(found, wanted):
    assert (found.scale_layout, found.shape, found.axis) == (
        wanted.scale_layout,
        wanted.shape,
        wanted.axis,
    )
    np.testing.assert_array_equal(found.scales, wanted.scales, strict=True)


@pytest.mark.targets("gfx1250")
@pytest.mark.parametrize("layout", SWIZZLES)
@pytest.mark.parametrize("by_columns", [False, True])
def test_forward_and_back(target, device, layout, by_columns):
    where = {"target": target, "device": device}
    for shape, row_multiple in itertools.product(SHAPES, (None, 4)):
        tensor = numbered(*shape).T if by_columns else numbered(*shape)
        swizzled = convert_scales(tensor, layout, row_multiple=row_multiple, **where)
        assert_same(swizzled, tensor.with_scale_layout(layout, row_multiple=row_multiple))
        assert convert_scales(swizzled, layout, **where) is swizzled
        assert_same(convert_scales(swizzled, "compact", **where), tensor)


@pytest.mark.targets("gfx1250")
def test_fixed_bytes_from_a_source_with_a_padded_pitch(target, device):
    room = np.full((2, 8), 0xFF, np.uint8)
    room[:, :6] = [range(0x06), range(0x10, 0x16)]
    tensor = rk.ScaledTensor(np.zeros((2, 192), np.uint8), room[:, :6], "mxfp8")
    found = convert_scales(tensor, SWIZZLES[0], target=target, device=device).scales
    assert found.tobytes().hex(" ", 4) == "00010203 10111213 04057f7f 14157f7f"


@pytest.mark.targets("gfx950")
def test_a_list_in_mixed_formats_and_layouts(target, device):
    tensors = [
        numbered(8, 5, "nvfp4", 16),
        numbered(4, 3, "fp4_e5m3_32"),
        operand("mxfp6", (2, 3, 5, 96)).with_scale_layout(SWIZZLES[1]),
    ]
    found = convert_scales(tensors, SWIZZLES[0], target=target, device=device)
    for converted, tensor, one in zip(found, tensors, (0x38, 0x78, 0x7F), strict=True):
        assert_same(converted, tensor.with_scale_layout(SWIZZLES[0]))
        assert converted.scales.flat[-1] == one and converted.data is tensor.data


@pytest.mark.parametrize("tensor", [np.ones((4, 32)), operand("fp8_fp32_128", (4, 128))])
def test_what_has_no_byte_scales_has_no_swizzle(tensor):
    with pytest.raises(rk.ContractError, match="scales"):
        convert_scales(tensor, SWIZZLES[0], target="gfx950")


@pytest.mark.targets("gfx942", "gfx950", "gfx1250")
@pytest.mark.parametrize("layouts", [SWIZZLES, SWIZZLES[::-1]])
def test_the_gemm_reads_swizzled_scales_as_they_are(target, device, layouts):
    a, b = pair("mxfp8", "mxfp4", 33, 40, 320, (2,))
    laid = [x.with_scale_layout(layout) for x, layout in zip((a, b), layouts, strict=True)]
    assert rk.plan_matmul(*laid, target=target).workspace_bytes == 0
    assert_product(rk.matmul(*laid, target=target, device=device), a, b)


@pytest.mark.parametrize(
    ("built_for", "given"), [*itertools.permutations(("compact", *SWIZZLES), 2)]
)
def test_matmul_converts_a_layout_that_a_compiled_kernel_refuses(built_for, given):
    a, b = pair("mxfp8", "mxfp8", 32, 64, 256)
    plan = rk.plan_matmul(a, b.with_scale_layout(built_for), target="gfx950")
    other = b.with_scale_layout(given)
    assert sorted(other.scales.shape) == sorted(b.scales.shape)
    with pytest.raises(rk.ContractError, match="argument b: the scale layout"):
        plan.built.run(plan.grid, a, other, np.empty((32, 64), np.float32))
    assert_product(rk.matmul(a, other, kernel=plan), a, b)
