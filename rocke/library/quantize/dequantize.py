"""The values of a scaled tensor, by a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import rocke as rk
from rocke.dtypes import DType
from rocke.formats import BlockFormat, ScaledTensor, ScaleLayout
from rocke.formats.block import element_of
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
from rocke.library.quantize.two_passes import scales_of_tile, zero_points_of_tile
from rocke.runtime.arrays import empty_like_kind

_LANES = 32
_VECTOR_BITS = 128


@rk.kernel
def dequantize_tiles(
    source: rk.Tensor,
    scales: rk.Tensor | None,
    zero_points: rk.Tensor | None,
    out: rk.Tensor,
    tensor_scale: rk.Tile | None,
    block_rows: int,
    block_k: int,
    down: int,
    *,
    TILING: rk.Const,
    SCALE: rk.Const,
) -> None:
    """`source` has its own block scales, unless a tile cannot hold whole blocks."""
    row_axis, rows, width, waves = TILING
    matrix, i, j = place_of(out, row_axis, down)
    # Each slab gives a lane one vector to store, so that lanes write side by side.
    slab = max(waves * _LANES * _VECTOR_BITS // (out.dtype.bits * width), 1)
    origins = [(i * rows + row, j * width) for row in rk.static_range(0, rows, min(slab, rows))]
    shape = min(slab, rows), width
    tiles = [rk.load(matrix_of(source, matrix), origin, shape) for origin in origins]
    for origin, tile in zip(origins, tiles, strict=True):
        factors = []
        if scales is not None:
            place = origin, shape, (block_rows, block_k)
            factors.append(scales_of_tile(matrix_of(scales, matrix), SCALE, *place))
        if zero_points is not None:
            shifts = zero_points_of_tile(matrix_of(zero_points, matrix), source.dtype, *place)
            tile = tile.astype("fp32") - shifts.astype("fp32")
        if tensor_scale is not None:
            factors.append(tensor_scale)
        is_exact = source.tensor_scale is None and (SCALE is None or SCALE.bits == 8)
        rk.store(matrix_of(out, matrix), origin, _values(tile, factors, out.dtype, is_exact))


def _values(tile: rk.Tile, factors: list[rk.Tile], dtype: DType, is_exact: bool) -> rk.Tile:
    """The host rounds to bf16 by way of fp32. `is_exact` says that this holds the tile's values."""
    first = DType.FP32 if dtype is DType.BF16 and (factors or not is_exact) else dtype
    values = tile.dequantize("fp64" if factors else first)
    for factor in factors:
        values *= factor.astype("fp64")
    return values.astype(first).astype(dtype)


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
        # By whether the tensor scale is an argument of its own, since their signatures differ.
        self._launches = [
            Launch(dequantize_tiles, tiling, shape, where, SCALE=scale) for _ in range(2)
        ]
        is_narrow = element_of(format).bits <= 8 and scale in (None, DType.FP8, DType.E5M3)
        self._fp32_holds_blocks = is_narrow and not self._gathers

    def __call__(self, tensor: ScaledTensor) -> Any:
        if self._to_compact:
            tensor = self._to_compact(tensor, *self._where)
        data, format, shape, factor = tensor.data, tensor.format, tensor.shape, tensor.tensor_scale
        # A kernel takes a tensor's own scale as fp32, and multiplies in fp32.
        in_fp64 = factor is not None and not (
            self._fp32_holds_blocks and float(np.float32(factor)) == factor
        )
        of_blocks = tensor.scales, tensor.zero_points
        if self._gathers:
            source = codes_of(data, format, shape)
        else:
            own, layout = None if in_fp64 else factor, tensor.scale_layout
            source = assembled(
                data, tensor.scales, format, shape, own, layout, zero_points=tensor.zero_points
            )
            of_blocks = None, None
        out = empty_like_kind(data, shape, self._dtype)
        wide = np.float64(factor) if in_fp64 else None
        self._launches[in_fp64](source, *of_blocks, out, wide, *self._block)
        return out
