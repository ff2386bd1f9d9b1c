"""Scaled loads and stores, and quantising in a kernel. The host's quantiser is the witness."""

import itertools

import numpy as np
import pytest
from language.support import TARGETS, assert_same_floats, spread, window
from numpy.testing import assert_array_equal

import rocke as rk

NAMED = ("mxfp8", "mxbf8", "mxfp6", "mxbf6", "mxfp4", "nvfp4")
OTHERS = (
    *("fp8e4m3fnuz_e8m0_32", "i8_e8m0_16", "i4_bf16_32", "fp4_e5m3_16", "fp8_fp32_16x32"),
    *("bf16_e8m0_32", "fp16_fp32_8", "fp6_e8m0_4x16", "i8_fp32_24", "bf8e5m2fnuz_fp32_1"),
)
SWIZZLES = ("gfx950_shuffled", "gfx1250_k_tiled")


def on_targets(cases):
    """The cases take turns on the targets."""
    return [(*case, target) for case, target in zip(cases, itertools.cycle(TARGETS))]


@rk.kernel
def dequantize(x, out, ROWS: rk.Const, COLUMNS: rk.Const, FIRST: rk.Const = (0, 0)):
    at = rk.program_id(0) * ROWS, rk.program_id(1) * COLUMNS
    tile = rk.load(x, (at[0] + FIRST[0], at[1] + FIRST[1]), (ROWS, COLUMNS))
    rk.store(out, at, tile.dequantize(out.dtype))


@rk.kernel
def quantize(
    x, out, ROWS: rk.Const, COLUMNS: rk.Const, AXIS: rk.Const = -1, RULE: rk.Const = "floor"
):
    at = rk.program_id(0) * ROWS, rk.program_id(1) * COLUMNS
    tile = rk.load(x, at, (ROWS, COLUMNS))
    scaled = rk.quantize(tile, out.format, axis=AXIS, rule=RULE, tensor_scale=out.tensor_scale)
    rk.store(out, at, scaled)


def launch(kernel, x, out, tile, **options):
    kernel[tuple(map(rk.cdiv, out.shape, tile))](x, out, *tile, **options)


def check_dequantize(x, tile, target, dtype=np.float32, first=(0, 0)):
    out = np.full([n + 5 for n in x.shape], np.nan, dtype)
    launch(dequantize, x, out, tile, FIRST=first, target=target)
    expected = window(x.dequantize(dtype), first, out.shape)
    if np.isnan(expected).any():  # The rest of a last, partial block shares its NaN scale.
        out, expected = (y[: x.shape[0], : x.shape[1]] for y in (out, expected))
    assert_same_floats(out, expected)


def check_quantize(values, format, tile, target, layout="compact", axis=-1, rule="floor"):
    expected = rk.quantize(values, format, axis=axis, rule=rule)
    out = rk.quantize(np.ones_like(values), format, axis=axis, tensor_scale=expected.tensor_scale)
    out, expected = out.with_scale_layout(layout), expected.with_scale_layout(layout)
    launch(quantize, values, out, tile, AXIS=axis, RULE=rule, target=target)
    assert out.scales.tobytes() == expected.scales.tobytes()
    assert out.data.tobytes() == expected.data.tobytes()


def hard_values(shape):
    """Ties, zeros, subnormals, the largest floats, and blocks that hold NaN or infinity."""
    x = spread(shape)
    x[0] = np.resize(
        [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6, np.nextafter(0.25, 1, dtype="f4")], x[0].shape
    )
    x[1], x[2], x[3] = 0, -0.0, x[3] * 1e-40
    x[4, 3], x[5, 40], x[6, -1] = np.nan, np.inf, -np.inf
    x[7:10] = np.resize([1, -1e-6, 0.3], x[0].shape) * np.array([[5], [6.5], [7]])
    return x


@pytest.mark.parametrize(("format", "target"), on_targets((f,) for f in NAMED + OTHERS))
def test_dequantize_equals_the_host(format, target):
    check_dequantize(rk.quantize(hard_values((37, 107)), format), (16, 96), target)


@pytest.mark.parametrize(
    ("format", "dtype", "target"),
    on_targets(
        [("mxfp4", "bf16"), ("mxfp4", "fp16"), ("nvfp4", "fp64"), ("fp8", "bf16"), ("i4", "fp32")]
    ),
)
def test_dequantize_rounds_as_the_host(format, dtype, target):
    x = rk.quantize(spread((32, 256)), format)
    check_dequantize(x, (32, 128), target, rk.normalize_dtype(dtype).numpy)


def test_an_inexact_product_is_rounded_once():
    # Each product lies just beside a tie of fp16, and rounding it to fp32 would land on the tie.
    ties = (1 + (2 * np.arange(256) + 1) * 2.0**-11) * np.resize([1, 1, -1, -1], 256)
    scales = (ties / 3).astype(np.float32).reshape(8, 32)
    x = rk.ScaledTensor(np.full((8, 32), 3, np.uint8), scales, "i8_fp32_1")
    assert (x.dequantize("fp16") != x.dequantize().astype(np.float16)).any()
    check_dequantize(x, (8, 32), "gfx942", np.float16)


@pytest.mark.parametrize(
    ("format", "target"), on_targets((f,) for f in ("mxfp4", "mxfp6", "fp8_fp32_16x32"))
)
def test_blocks_may_run_down_the_columns(format, target):
    values = hard_values((107, 45))
    check_dequantize(rk.quantize(values, format, axis=0), (64, 32), target)
    check_quantize(values, format, (64, 32), target, axis=0)


@pytest.mark.parametrize(
    ("rows", "first", "target"), on_targets([(4, 0), (32, -16), (24, 0), (16, -3), (1, 7)])
)
def test_blocks_of_several_rows_load_from_any_row(rows, first, target):
    x = rk.quantize(spread((50, 100)), "fp8_fp32_16x32")
    check_dequantize(x, (rows, 64), target, first=(first, -32))


@pytest.mark.parametrize(
    ("layout", "shape", "tile", "target"),
    on_targets(
        (layout, *sizes)
        for layout in SWIZZLES
        for sizes in [((64, 512), (32, 256)), ((45, 288), (64, 256)), ((45, 300), (8, 96))]
    ),
)
def test_swizzled_scales_load_whatever_their_padding_holds(layout, shape, tile, target):
    x = rk.quantize(spread(shape), "mxfp4").with_scale_layout(layout)
    marks = rk.quantize(np.zeros(shape), "mxfp4").with_scale_layout(layout)
    x.scales[marks.scales != 0] = 255
    check_dequantize(x, tile, target)
    if shape == (45, 288):
        check_dequantize(x.T, tile[::-1], target, first=(-256, -32))


@pytest.mark.parametrize(("format", "target"), on_targets((f,) for f in NAMED + OTHERS))
def test_quantize_gives_the_bytes_of_the_host(format, target):
    values = hard_values((37, 107))
    if format != "nvfp4":
        values[11, :3] = np.finfo(np.float32).max, -1e38, 1e30
    check_quantize(values, format, (16, 96), target)


@pytest.mark.parametrize(
    ("format", "rule", "target"),
    on_targets(itertools.product(NAMED[:5], ("ceil", "even", "rceil"))),
)
def test_every_scale_rule_gives_the_bytes_of_the_host(format, rule, target):
    values = hard_values((64, 64))
    values[11, :3] = np.finfo(np.float32).max, -1e38, 1e30
    check_quantize(values, format, (4, 64), target, rule=rule)


@pytest.mark.parametrize(
    ("layout", "format", "target"), on_targets(itertools.product(SWIZZLES, ("mxfp8", "nvfp4")))
)
def test_stores_to_swizzled_scales_leave_the_padding(layout, format, target):
    check_quantize(spread((45, 300), dtype=np.float16), format, (16, 64), target, layout)


@pytest.mark.parametrize(
    ("layout", "target"), on_targets((name,) for name in ("compact", *SWIZZLES))
)
def test_a_scaled_tile_is_copied_with_its_scales(layout, target):
    @rk.kernel
    def copy(x, out):
        at = rk.program_id(0), rk.program_id(1) * 32, 0
        rk.store(out, at, rk.load(x, at, (32, 256)))

    x = rk.quantize(spread((3, 40, 131)), "mxfp6")
    for source, destination in ((layout, "compact"), ("compact", layout)):
        out = rk.quantize(np.ones(x.shape), "mxfp6").with_scale_layout(destination)
        copy[3, 2](x.with_scale_layout(source), out, target=target)
        assert_array_equal(out.data, x.data)
        assert_array_equal(out.scales, x.with_scale_layout(destination).scales)


@pytest.mark.parametrize("target", ["gfx950", "gfx1201"])
def test_data_scales_and_slices_of_a_scaled_tile(target):
    @rk.kernel
    def parts(x, data, scales, piece):
        tile = rk.load(x, (0, 0), (16, 128))
        rk.store(data, (0, 0), tile.data.astype("fp32") * tile.tensor_scale)
        rk.store(scales, (0, 0), tile.scales.view("u8"))
        rk.store(piece, (0, 0), tile[3:9, 32:80].T.dequantize())
        rk.store(piece, (48, 0), tile.without_tensor_scale()[:2, :16].dequantize())

    x = rk.quantize(spread((16, 128)), "nvfp4")
    data, scales = np.empty((16, 128), np.float32), np.empty((16, 8), np.uint8)
    piece = np.empty((50, 6), np.float32)
    parts[1](x, data, scales, piece, target=target)
    codes = np.stack([x.data & 15, x.data >> 4], -1).reshape(16, 128)
    values = codes.view(rk.normalize_dtype("fp4").numpy).astype(np.float32)
    assert_array_equal(data, values * np.float32(x.tensor_scale))
    assert_array_equal(scales, x.scales)
    assert_array_equal(piece[:48], x.dequantize()[3:9, 32:80].T)
    assert_array_equal(
        piece[48:], rk.ScaledTensor(x.data, x.scales, x.format, tensor_scale=1).dequantize()[:2, :6]
    )


def test_a_block_boundary_is_proved_through_wide_integers_and_masks():
    @rk.kernel
    def pick(x, blocks, out):
        block = blocks[rk.program_id(0)]
        rk.store(out, (rk.program_id(0), 0), rk.load(x, (0, block * 32), 32).dequantize())
        rk.store(out, (rk.program_id(0), 32), rk.load(x, (0, (block * 40) & -32), 32).dequantize())

    x, out = rk.quantize(spread((1, 256)), "mxfp4"), np.empty((2, 64), np.float32)
    pick[2](x, np.array([5, 2**32 + 1], np.int64), out, target="gfx942")
    assert_array_equal(out, [x.dequantize()[0, 160:224], np.zeros(64)])


def test_a_scaled_tile_is_carried_through_loops_and_branches():
    @rk.kernel
    def last(x, out, steps):
        tile = rk.load(x, (0, 0), (8, 64))
        for step in range(steps):
            if step % 2:
                tile = rk.load(x, (step, step * 32), (8, 64))
        rk.store(out, (0, 0), tile.dequantize())

    x, out = rk.quantize(spread((16, 256)), "nvfp4"), np.empty((8, 64), np.float32)
    last[1](x, out, 5, target="gfx942")
    assert_array_equal(out, x.dequantize()[3:11, 96:160])


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_a_freshly_quantised_tile_feeds_mma(target):
    @rk.kernel
    def product(a, b, c):
        x = rk.quantize(rk.load(a, (0, 0), (32, 128)), "mxfp8")
        rk.store(c, (0, 0), rk.mma(x, rk.load(b, (0, 0), (32, 128)).T))

    a, b, c = (
        spread((32, 128)),
        rk.quantize(spread((32, 128), 1), "mxfp4"),
        np.empty((32, 32), "f4"),
    )
    product[1](a, b, c, target=target)
    expected = rk.quantize(a, "mxfp8").dequantize(np.float64) @ b.dequantize().T
    np.testing.assert_allclose(c, expected, atol=1e-6 * np.abs(expected).max())
