"""The values of a scaled tensor, by a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import rocke as rk
from rocke.dtypes import DType
from rocke.formats import BlockFormat, ScaledTensor, ScaleLayout
from rocke.formats.tensor import assembled, swapped
from rocke.library.convert_scales import ScaleCopy
from rocke.library.quantize.launches import Launch, Where, codes_of, strides_of
from rocke.library.quantize.tiles import (
    MAX_BLOCK_ELEMS,
    matrix_of,
    place_of,
    row_axis_of,
    tiling_for,
)
from rocke.library.quantize.two_passes import scales_of_tile
from rocke.runtime.arrays import empty_like_kind


@rk.kernel
def dequantize_tiles(
    source: rk.Tensor,
    scales: rk.Tensor | None,
    out: rk.Tensor,
    tensor_scale: rk.Tile | None,
    block_rows: int,
    block_k: int,
    down: int,
    across: int,
    *,
    TILING: rk.Const,
    SCALE: rk.Const,
) -> None:
    """`source` has its own block scales, unless a tile cannot hold whole blocks."""
    row_axis, rows, width = TILING
    matrix, i, j = place_of(rk.program_id(0), out, row_axis, down, across)
    origin = i * rows, j * width
    tile = rk.load(matrix_of(source, matrix), origin, (rows, width))
    # The host rounds to bf16 by way of fp32, which holds a product with a byte exactly.
    rounds_twice = out.dtype is DType.BF16
    if scales is None and tensor_scale is None:
        is_wide = SCALE is not None and SCALE.bits > 8
        values = tile.dequantize("fp32" if rounds_twice and is_wide else out.dtype)
    else:
        values = tile.dequantize("fp64")
        if scales is not None:
            own, block = matrix_of(scales, matrix), (block_rows, block_k)
            values *= scales_of_tile(own, SCALE, origin, tile.shape, block).astype("fp64")
        if tensor_scale is not None:
            values *= tensor_scale
        if rounds_twice:
            values = values.astype("fp32")
    rk.store(matrix_of(out, matrix), origin, values.astype(out.dtype))


def plan(tensor: ScaledTensor, dtype: DType, where: Where) -> Callable[[ScaledTensor], Any]:
    """A function that dequantises tensors of this one's signature."""
    if tensor.ndim == 1:
        of_matrix = plan(tensor[None], dtype, where)
        return lambda vector: of_matrix(vector[None])[0]
    if (axis := tensor.axis) != tensor.ndim - 1:
        along_last = plan(swapped(tensor, axis, tensor.ndim - 1), dtype, where)
        return lambda each: along_last(swapped(each, axis, each.ndim - 1)).swapaxes(axis, -1)
    if 0 in tensor.shape:
        return lambda empty: empty_like_kind(empty, empty.shape, dtype)
    return _Dequantizer(tensor, dtype, where)


class _Dequantizer:
    def __init__(self, tensor: ScaledTensor, dtype: DType, where: Where) -> None:
        format, shape, layout = tensor.format, tensor.shape, tensor.scale_layout
        block_rows, block_k, scale = 1, 1, None
        if isinstance(format, BlockFormat):
            block_rows, block_k, scale = format.block_rows, format.block_k, format.scale
        self._dtype = dtype
        self._where = where
        self._gathers = block_k.bit_count() > 1 or max(block_k, block_rows) > MAX_BLOCK_ELEMS
        self._to_compact = None
        if self._gathers and layout is not ScaleLayout.COMPACT:
            self._to_compact = ScaleCopy(tensor, ScaleLayout.COMPACT, block_k)
        row_axis = tensor.ndim - 2
        if block_rows == 1 and layout is ScaleLayout.COMPACT:
            row_axis = row_axis_of(shape, strides_of(tensor.data))
        tiling = tiling_for(row_axis, shape[-1], 1, 1 if self._gathers else block_k)
        self._block = min(block_rows, shape[-2]), min(block_k, shape[-1])
        self._launch = Launch(dequantize_tiles, tiling, shape, where, SCALE=scale)

    def __call__(self, tensor: ScaledTensor) -> Any:
        if self._to_compact:
            tensor = self._to_compact(tensor, *self._where)
        data, format, shape = tensor.data, tensor.format, tensor.shape
        if self._gathers:
            source, scales = codes_of(data, format, shape), tensor.scales
        else:
            source = assembled(data, tensor.scales, format, shape, None, tensor.scale_layout)
            scales = None
        factor = None if tensor.tensor_scale is None else np.float64(tensor.tensor_scale)
        out = empty_like_kind(data, shape, self._dtype)
        self._launch(source, scales, out, factor, *self._block)
        return out
