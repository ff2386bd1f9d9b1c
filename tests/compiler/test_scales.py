"""Each scale reaches exactly the products that it belongs to."""

import ml_dtypes
import numpy as np
import pytest
from compiler.gemm_cases import Case, check
from compiler.operands import operand, placed, swizzled

import rocke as rk
from examples.gemm import gemm

ONE = 0x38  # in fp8e4m3


def ones(rows, columns, code=127, block=32):
    data = np.full((rows, columns), ONE, np.uint8)
    scales = np.full((rows, rk.cdiv(columns, block)), code, np.uint8)
    return rk.ScaledTensor(data, scales, rk.BlockFormat("fp8", "e8m0", block))


@pytest.mark.parametrize(("target", "block"), [("gfx1250", 32), ("gfx1250", 16), ("gfx950", 32)])
@pytest.mark.parametrize("side", ["a", "b"])
def test_changing_one_scale_changes_exactly_its_outputs(target, block, side):
    """Every scale of a 64x256 operand in turn, each in its own 64 rows of one tall operand."""
    rng, blocks = np.random.default_rng(0), 256 // block
    cases = [(row, column) for row in range(64) for column in range(blocks)]
    values = rng.integers(1, 4, (64, 256)), rng.integers(1, 4, (16, 256))
    tall, other = ones(64 * len(cases), 256, block=block), ones(16, 256, block=block)
    codes = [each.astype(ml_dtypes.float8_e4m3fn).view(np.uint8) for each in values]
    tall.data[:], other.data[:] = np.tile(codes[0], (len(cases), 1)), codes[1]
    expected = np.tile(values[0] @ values[1].T, (len(cases), 1))
    for number, (row, column) in enumerate(cases):
        tall.scales[64 * number + row, column] = 128
        k = slice(column * block, (column + 1) * block)
        expected[64 * number + row] += values[1][:, k] @ values[0][row, k]

    c = np.zeros(expected.shape, np.float32)
    if side == "a":
        gemm[len(cases), 1](tall, other, c, target=target, BM=64, BN=16, waves=2)
    else:
        gemm[1, len(cases)](other, tall, c.T, target=target, BM=16, BN=64, waves=2)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
@pytest.mark.parametrize("emitter", ["llvm", "hip"])
def test_code_0_is_not_zero_and_code_255_is_nan(target, emitter):
    a, b, c = ones(32, 128, code=0), ones(32, 128, code=254), np.zeros((32, 32), np.float32)
    launch = gemm[1, 1]
    launch(a, b, c, target=target, BM=32, BN=32, emitter=emitter)
    assert (c == 128).all()
    a.scales[3, 2] = 255
    launch(a, b, c, target=target, BM=32, BN=32, emitter=emitter)
    assert np.isnan(c[3]).all()
    assert (np.delete(c, 3, axis=0) == 128).all()


@pytest.mark.parametrize(
    ("target", "layout"),
    [
        ("gfx950", "compact"),
        ("gfx950", "gfx950_shuffled"),
        ("gfx1250", "compact"),
        ("gfx1250", "gfx1250_k_tiled"),
    ],
)
def test_a_k_tail_ignores_what_lies_beyond_it(target, layout):
    def fp4_ones(codes):
        data = placed(np.full((64, 144), 0x22, np.uint8), "padded")
        scales = placed(np.repeat(np.uint8(codes), 32 * 9).reshape(64, 9), "padded")
        tensor = rk.ScaledTensor(data, scales, "mxfp4").with_scale_layout(layout)
        if layout != "compact":
            marks = rk.ScaledTensor(data, np.zeros((64, 9), np.uint8), "mxfp4")
            tensor.scales[marks.with_scale_layout(layout).scales != 0] = 255
        return tensor

    c = np.zeros((64, 64), np.float32)
    gemm[1, 1](fp4_ones([127, 128]), fp4_ones([127, 127]), c, target=target, BM=64, BN=64)
    assert (c[:32] == 288).all()
    assert (c[32:] == 576).all()


@pytest.mark.parametrize(
    ("target", "layout"), [("gfx950", "gfx950_shuffled"), ("gfx1250", "gfx1250_k_tiled")]
)
@pytest.mark.parametrize("depth", [32, 256, 288, 1248, 1312])
def test_whole_tiles_of_swizzled_scales_ignore_their_padding(target, layout, depth):
    rng, operands = np.random.default_rng(depth), []
    for rows in (70, 33):
        data = rng.integers(0, 256, (rows, depth // 2), np.uint8)
        scales = rng.integers(124, 131, (rows, depth // 32), np.uint8)
        tensor, marks = (
            rk.ScaledTensor(data, codes, "mxfp4").with_scale_layout(layout)
            for codes in (scales, np.zeros_like(scales))
        )
        tensor.scales[marks.scales != 0] = 255
        operands.append(tensor)
    (a, b), c = operands, np.zeros((70, 33), np.float32)
    gemm[2, 1](a, b, c, target=target, BM=64, BN=64, BK=256, stages=2)
    np.testing.assert_allclose(c, a.dequantize().astype(float) @ b.dequantize().T, atol=0.05)


@pytest.mark.parametrize(
    "case",
    [
        Case("gfx950", "fp8/32", (256, 256, 640), (256, 256, 128), waves=4),
        Case("gfx950", "fp8/32", (250, 130, 608), (256, 256, 128), waves=8),
        Case("gfx950", "fp4/32", (70, 33, 1312), (64, 64, 128), stages=3, engine="hip"),
        Case("gfx950", "fp8/32", (50, 64, 768), (16, 64, 256)),
        Case("gfx950", "fp8/32", (50, 40, 416), (16, 16, 128), engine="optimised"),
        Case("gfx950", "fp8/32", (64, 64, 352), (64, 64, 64), stages=1),
        Case("gfx1250", "fp8/32", (50, 64, 640), (16, 64, 128)),
    ],
    ids=lambda case: f"{case.target}-{case.format}-{case.tile}",
)
def test_parts_of_swizzle_tiles_are_staged(case):
    built = check(case._replace(scale_layout="gfx950_shuffled", views=("padded",) * 3))
    assert built.remarks == ()  # A gather would have one.


@rk.kernel
def dequantize_from(x, out, first_row, first_block, ROWS: rk.Const, COLUMNS: rk.Const):
    tile = rk.load(x, (first_row * ROWS, first_block * COLUMNS), (ROWS, COLUMNS))
    rk.store(out, (0, 0), tile.dequantize("fp32"))


@pytest.mark.parametrize("layout", ["gfx950_shuffled", "gfx1250_k_tiled"])
@pytest.mark.parametrize(("rows", "columns"), [(16, 32), (4, 64), (1, 128), (64, 64)])
def test_every_part_of_a_swizzle_tile_finds_its_scales(layout, rows, columns):
    x, values = operand(np.random.default_rng(0), "fp8/32", (35, 288))
    x, out = swizzled(x, layout), np.zeros((rows, columns), np.float32)
    around = np.pad(values, ((rows, 2 * rows), (columns, 2 * columns)))
    for row in (-1, 0, 17 // rows, 35 // rows):
        for column in range(-1, 288 // columns + 1):
            dequantize_from[1](x, out, row, column, ROWS=rows, COLUMNS=columns, target="gfx950")
            expected = around[(row + 1) * rows :, (column + 1) * columns :][:rows, :columns]
            np.testing.assert_array_equal(out, expected)


def test_ocp_fp8_is_refused_where_the_hardware_reads_fnuz():
    ocp, fnuz = (rk.spec(name, (128, 128)) for name in ("fp8e4m3", "fp8e4m3fnuz"))
    c = rk.spec("fp32", (128, 128))
    with pytest.raises(rk.CompileError, match="FNUZ"):
        gemm.compile(ocp, ocp, c, target="gfx942")
    with pytest.raises(rk.ContractError, match=r"argument a: .*fp8e4m3fnuz"):
        gemm.compile(fnuz, fnuz, c, target="gfx942").contract.check(ocp, fnuz, c)


def test_scales_that_no_instruction_takes_are_refused_not_dropped():
    a, c = rk.spec("fp8_e8m0_16", (128, 128)), rk.spec("fp32", (128, 128))
    for target in ("gfx950", "gfx1201"):
        with pytest.raises(rk.CompileError, match="has no instruction for"):
            gemm.compile(a, a, c, target=target)
