"""Kernels that find scales first and then encode: for any block size, and in fp32 or fp64.

They take the steps of `rocke.formats.quantizer`, one for one.
"""

from __future__ import annotations

from math import inf, nan
from typing import Any

import rocke as rk
from rocke.dtypes import DType, integer_range
from rocke.formats.quantizer import SMALLEST_SCALE, e8m0_rule, element_limit
from rocke.library.quantize.tiles import matrix_of, place_of, place_of_strip


def exact_float(dtype: DType) -> DType:
    """fp32 where it holds every value of `dtype`, else fp64."""
    return DType.FP32 if dtype.bits < 32 or dtype is DType.FP32 else DType.FP64


@rk.kernel
def find_largest(
    x: rk.Tensor, found: rk.Tensor, across: int, tiles: int, down: int, *, TILING: rk.Const
) -> None:
    """Each workgroup stores its largest finite magnitude, and 1 if it met any other value."""
    row_axis, rows, width, _ = TILING
    working = exact_float(x.dtype)
    largest = rk.zeros((rows, width), working)
    others = rk.zeros((rows, width), working)
    for tile in range(rk.program_id(0), tiles, rk.num_programs(0)):
        matrix, i = place_of_strip(tile // across, x, row_axis, down)
        j = tile % across
        values = rk.load(matrix_of(x, matrix), (i * rows, j * width), (rows, width))
        magnitudes = rk.abs(values.astype(working))
        largest = rk.maximum(largest, rk.where(magnitudes < inf, magnitudes, 0))
        others = rk.where(magnitudes < inf, others, 1)
    rk.store(found, (rk.program_id(0), 0), rk.max(largest).astype("fp64"))
    rk.store(found, (rk.program_id(0), 1), rk.max(others).astype("fp64"))


@rk.kernel
def find_scales(
    x: rk.Tensor,
    scales: rk.Tensor,
    zero_points: rk.Tensor | None,
    tensor_scale: rk.Tile,
    block_rows: int,
    block_k: int,
    down: int,
    *,
    TILING: rk.Const,
    FORMAT: rk.Const,
    RULE: rk.Const,
) -> None:
    """A workgroup walks through one block of several rows, or through one block of each row."""
    row_axis, rows, width, _ = TILING
    matrix, i, j = place_of(x, row_axis, down)
    height = block_rows if FORMAT.block_rows > 1 else rows
    top, left = int(i) * height, int(j) * block_k
    own = matrix_of(x, matrix)[top : top + height, left : left + block_k]
    above = below = rk.zeros((rows, width), exact_float(x.dtype))
    for row in range(0, own.shape[0], rows):
        for column in range(0, own.shape[1], width):
            values = rk.load(own, (row, column), (rows, width)).astype(above.dtype)
            if zero_points is None:
                above = rk.maximum(above, rk.abs(values))
            else:
                above, below = rk.maximum(above, values), rk.maximum(below, -values)
    above = _block_maxima(above, FORMAT)
    origin = i * above.shape[0], j
    if zero_points is None:
        codes = _scale_of(above, tensor_scale, FORMAT, RULE)
    else:
        codes, shifts = _scale_and_zero_point(above, _block_maxima(below, FORMAT), FORMAT)
        rk.store(matrix_of(zero_points, matrix), origin, shifts.astype(zero_points.dtype))
    rk.store(matrix_of(scales, matrix), origin, codes.view(scales.dtype))


def _block_maxima(tile: rk.Tile, format: Any) -> rk.Tile:
    of_rows = rk.max(tile, 1, keepdims=True)
    return rk.max(of_rows, 0, keepdims=True) if format.block_rows > 1 else of_rows


def _scale_and_zero_point(above: rk.Tile, below: rk.Tile, format: Any) -> tuple[rk.Tile, rk.Tile]:
    """For blocks that reach this far above and below zero."""
    elements = integer_range(format.element)
    steps = len(elements) - 1
    wanted = above / steps + below / steps
    scale = _nearest(rk.maximum(wanted, SMALLEST_SCALE[format.scale]), format.scale)
    zero_point = rk.minimum(rk.round(below / scale.astype(below.dtype)), steps) + elements.start
    is_finite, poison = wanted < inf, rk.full(scale.shape, nan, format.scale)
    return rk.where(is_finite, scale, poison), rk.where(is_finite, zero_point, 0)


def _scale_of(amax: rk.Tile, tensor_scale: rk.Tile, format: Any, rule: str) -> rk.Tile:
    if format.scale is DType.E8M0:
        fraction_bits = amax.dtype.mantissa_bits
        carry, emax = e8m0_rule(format.element, rule, fraction_bits)
        exponent = (amax.view(f"i{amax.dtype.bits}") + carry) >> fraction_bits
        codes = rk.clip(exponent - (amax.dtype.exponent_bias - 127 + emax), 0, 254)
        scale = codes.astype("u8").view("e8m0")
    else:
        wanted = amax / element_limit(format.element) / tensor_scale.astype(amax.dtype)
        scale = _nearest(rk.maximum(wanted, SMALLEST_SCALE[format.scale]), format.scale)
    return rk.where(amax < inf, scale, rk.full(scale.shape, nan, format.scale))


def _nearest(values: rk.Tile, dtype: DType) -> rk.Tile:
    """Round to nearest even and saturate, which `astype` does only for floats of up to 8 bits."""
    if dtype.is_integer:
        values = rk.round(values)
    elif dtype.bits > 8:
        values = rk.clip(values, -dtype.largest, dtype.largest)
    return values.astype(dtype)


def scales_of_tile(
    scales: rk.Tensor,
    dtype: DType,
    origin: tuple[Any, Any],
    shape: tuple[int, ...],
    block: tuple[Any, Any],
) -> rk.Tile:
    """In a kernel: the compact scale of each element of a tile."""
    rows = (origin[0] + rk.arange(shape[0])) // block[0]
    columns = (origin[1] + rk.arange(shape[1])) // block[1]
    return rk.gather(scales, (rows[:, None], columns[None, :])).view(dtype)


def zero_points_of_tile(zero_points: rk.Tensor, element: DType, *place: Any) -> rk.Tile:
    return scales_of_tile(zero_points, DType.U8, *place).view(element)


@rk.kernel
def encode_blocks(
    x: rk.Tensor,
    scales: rk.Tensor,
    zero_points: rk.Tensor | None,
    data: rk.Tensor,
    tensor_scale: rk.Tile,
    block_rows: int,
    block_k: int,
    down: int,
    *,
    TILING: rk.Const,
    SCALE: rk.Const,
) -> None:
    row_axis, rows, width, _ = TILING
    matrix, i, j = place_of(x, row_axis, down)
    origin, working = (i * rows, j * width), exact_float(x.dtype)
    values = rk.load(matrix_of(x, matrix), origin, (rows, width)).astype(working)
    place = origin, values.shape, (block_rows, block_k)
    scale = scales_of_tile(matrix_of(scales, matrix), SCALE, *place).astype(working)
    quotients = values / (scale * tensor_scale.astype(working))
    if zero_points is not None:
        shifts = zero_points_of_tile(matrix_of(zero_points, matrix), data.dtype, *place)
        quotients = rk.round(quotients) + shifts.astype(working)
    # Neither the NaN scale nor the zero beyond the edge, where spare bits lie, is above zero.
    quotients = rk.where(scale > 0, quotients, 0)
    rk.store(matrix_of(data, matrix), origin, _nearest(quotients, data.dtype))


@rk.kernel
def encode_whole(
    x: rk.Tensor,
    data: rk.Tensor,
    tensor_scale: rk.Tile,
    down: int,
    *,
    TILING: rk.Const,
    HAS_NAN: rk.Const,
) -> None:
    """For an element type with one scale."""
    row_axis, rows, width, _ = TILING
    matrix, i, j = place_of(x, row_axis, down)
    origin, working = (i * rows, j * width), exact_float(x.dtype)
    values = rk.load(matrix_of(x, matrix), origin, (rows, width)).astype(working)
    codes = _nearest(values / tensor_scale.astype(working), data.dtype)
    if HAS_NAN:
        codes = rk.where(rk.abs(values) < inf, codes, rk.full(codes.shape, nan, data.dtype))
    else:
        int(rk.sum(values * 0))  # A NaN or an infinity has no code, and stops the kernel here.
    rk.store(matrix_of(data, matrix), origin, codes)
