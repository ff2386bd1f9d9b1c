"""The two pre-swizzled scale layouts, forward and back, on [*batch, rows, block columns]."""

import numpy as np

from rocke.errors import ContractError
from rocke.formats.block import BlockFormat, ScaleLayout, ceil_div, swizzle_tile
from rocke.formats.codec import Array, encode


def check_swizzle_applies(layout: ScaleLayout, format: BlockFormat, ndim: int, axis: int) -> None:
    if format.scale.bits != 8 or format.block_rows != 1:
        need = f"8-bit scales, one to a row, which {format} does not have"
    elif ndim < 2 or axis < ndim - 2:
        need = f"blocks along one of a matrix's last two axes, not axis {axis} of {ndim}"
    elif layout is ScaleLayout.GFX1250_K_TILED and 128 % format.block_k:
        need = f"a block size that divides 128, not {format.block_k}"
    else:
        return
    raise ContractError(f"scales: the {layout} layout needs {need}", fix="keep them compact")


def _digits(
    layout: ScaleLayout, block_k: int, rows: int, columns: int
) -> tuple[list[int], list[int]]:
    """The radices that split (row, column) into digits, and those digits' order in memory."""
    if layout is ScaleLayout.GFX950_SHUFFLED:
        return [rows // 32, 2, 16, columns // 8, 2, 4], [0, 3, 5, 2, 4, 1]
    tile = swizzle_tile(layout, block_k)[1]
    return [rows, columns // tile, tile], [1, 0, 2]


def _permute(scales: Array, radices: list[int], order: list[int]) -> Array:
    batch = scales.shape[:-2]
    digits = scales.reshape(*batch, *radices)
    moved = digits.transpose(*range(len(batch)), *(len(batch) + digit for digit in order))
    return np.ascontiguousarray(moved).reshape(scales.shape)


def padded_shape(
    shape: tuple[int, ...], layout: ScaleLayout, block_k: int, row_multiple: int = 1
) -> tuple[int, ...]:
    row_tile, column_tile = swizzle_tile(layout, block_k)
    row_tile = int(np.lcm(row_tile, row_multiple))
    rows, columns = ceil_div(shape[-2], row_tile), ceil_div(shape[-1], column_tile)
    return (*shape[:-2], rows * row_tile, columns * column_tile)


def swizzle(scales: Array, layout: ScaleLayout, format: BlockFormat, row_multiple: int) -> Array:
    """Compact scales of any strides, padded with the code for 1.0 and reordered."""
    shape = padded_shape(scales.shape, layout, format.block_k, row_multiple)
    padded = np.full(shape, encode(1.0, format.scale), np.uint8)
    padded[..., : scales.shape[-2], : scales.shape[-1]] = scales
    return _permute(padded, *_digits(layout, format.block_k, *shape[-2:]))


def unswizzle(buffer: Array, layout: ScaleLayout, block_k: int, rows: int, columns: int) -> Array:
    radices, order = _digits(layout, block_k, *buffer.shape[-2:])
    inverse = [order.index(digit) for digit in range(len(order))]
    padded = _permute(buffer, [radices[digit] for digit in order], inverse)
    return np.ascontiguousarray(padded[..., :rows, :columns])
