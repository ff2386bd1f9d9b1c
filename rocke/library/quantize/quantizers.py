"""Chooses the kernels that quantise an array, and makes the result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rocke.dtypes import DType, normalize_dtype
from rocke.errors import ContractError
from rocke.formats import BlockFormat, ScaledTensor, ScaleLayout
from rocke.formats.block import (
    compact_scale_shape,
    data_shape,
    element_of,
    needs_tensor_scale,
    zero_point_dtype,
)
from rocke.formats.quantizer import has_nan, not_finite_error, tensor_scale_for
from rocke.formats.scale_layouts import padded_shape
from rocke.formats.tensor import assembled, swapped
from rocke.integers import ceil_div, next_power_of_two
from rocke.library.convert_scales import ScaleCopy
from rocke.library.quantize import one_pass, two_passes
from rocke.library.quantize.largest import Largest, LargestFinder, is_capturing
from rocke.library.quantize.launches import Launch, Where, codes_of, strides_of
from rocke.library.quantize.tiles import (
    MAX_BLOCK_ELEMS,
    Tiling,
    row_axis_of,
    tiling_for,
    transposing_tiling,
)
from rocke.runtime.arrays import empty_like_kind

Quantize = Callable[[Any, float | None], ScaledTensor]
"""Takes an array, and the tensor scale if the caller gave one."""

_MIN_TRANSPOSED_ROWS = 16
_MIN_COVERING_BLOCK = 32


class Recipe(NamedTuple):
    format: BlockFormat | DType
    rule: str
    layout: ScaleLayout


def plan(x: Any, axis: int, recipe: Recipe, where: Where) -> Quantize:
    """A function that quantises arrays of x's signature."""
    shape = tuple(map(int, x.shape))
    last = len(shape) - 1
    if last == 0:
        of_matrix = plan(x[None], 1, recipe, where)
        return lambda vector, scale: of_matrix(vector[None], scale)[0]
    if axis != last:
        along_last = plan(x.swapaxes(axis, last), last, recipe, where)
        return lambda each, scale: swapped(along_last(each.swapaxes(axis, last), scale), axis, last)
    if 0 in shape:
        return _Empty(x, recipe, where)
    if not isinstance(recipe.format, BlockFormat):
        return _Whole(x, recipe, where)
    is_fp32 = two_passes.exact_float(normalize_dtype(x.dtype)) is DType.FP32
    if is_fp32 and (tiled := _in_tiles(recipe.format, shape)):
        return _OnePass(x, recipe, where, tiled)
    return _TwoPasses(x, recipe, where)


def _in_tiles(format: BlockFormat, shape: tuple[int, ...]) -> BlockFormat | None:
    """A format that gives this tensor the same bytes, and whose blocks suit a tile."""

    def fits(rows: int, width: int) -> bool:
        return (rows * width).bit_count() == 1 and rows * max(width, 4) <= MAX_BLOCK_ELEMS

    if fits(format.block_rows, format.block_k):
        return format
    # A block that covers an axis may have any size that does. These sizes never spell nvfp4, which
    # would ask for a tensor scale.
    rows, width = format.block_rows, format.block_k
    if rows > 1 and rows >= shape[-2]:
        rows = max(next_power_of_two(shape[-2]), 2)
    if width >= shape[-1]:
        width = max(next_power_of_two(shape[-1]), _MIN_COVERING_BLOCK)
    return replace(format, block_k=width, block_rows=rows) if fits(rows, width) else None


def _stored_as(dtype: DType) -> DType:
    return DType.U8 if dtype.bits <= 8 else dtype


class _Quantizer(ABC):
    """For blocks along the last of two axes or more."""

    def __init__(self, x: Any, recipe: Recipe, where: Where) -> None:
        format, _, layout = self.recipe = recipe
        self.where = where
        self.shape = shape = tuple(map(int, x.shape))
        self._needs_tensor_scale = needs_tensor_scale(format)
        self._finder: LargestFinder | None = None
        self._data = data_shape(shape, element_of(format), len(shape) - 1)
        self._data_dtype = _stored_as(element_of(format))
        self.scales_dtype = self._zero_point_dtype = None
        self.row_axis = len(shape) - 2
        if isinstance(format, BlockFormat):
            self.scales_dtype = _stored_as(format.scale)
            if format.zero_point:
                self._zero_point_dtype = zero_point_dtype(format)
            self.compact_shape = compact_scale_shape(shape, format, len(shape) - 1)
            self.scales_shape = padded_shape(self.compact_shape, layout, format.block_k)
        if layout is ScaleLayout.COMPACT and getattr(format, "block_rows", 1) == 1:
            self.row_axis = row_axis_of(shape, strides_of(x))

    def __call__(self, x: Any, tensor_scale: float | None) -> ScaledTensor:
        format, _, layout = self.recipe
        tensor_scale = self.tensor_scale(x, tensor_scale)
        data, scales = empty_like_kind(x, self._data, self._data_dtype), None
        if self.scales_dtype:
            scales = empty_like_kind(x, self.scales_shape, self.scales_dtype)
        zero_points = None
        if self._zero_point_dtype:
            zero_points = empty_like_kind(x, self.scales_shape, self._zero_point_dtype)
        out = assembled(data, scales, format, self.shape, tensor_scale, layout, None, zero_points)
        return self.fill(x, out)

    def tensor_scale(self, x: Any, given: float | None) -> float | None:
        if given is None and self._needs_tensor_scale:
            return tensor_scale_for(self.largest(x).magnitude, self.recipe.format)
        return given

    def largest(self, x: Any) -> Largest:
        if is_capturing(x):
            raise ContractError(
                f"the tensor scale of {self.recipe.format} is a number on the host, and a graph"
                " that is being captured cannot wait for the largest magnitude",
                fix="pass tensor_scale=, or use a format without one, such as mxfp4 or mxfp8",
            )
        self._finder = self._finder or LargestFinder(x, self.where)
        return self._finder(x)

    @abstractmethod
    def fill(self, x: Any, out: ScaledTensor) -> ScaledTensor:
        """The result, given a tensor of its kind whose arrays are not yet written."""


class _Empty(_Quantizer):
    def largest(self, x: Any) -> Largest:
        return Largest(0.0, all_finite=True)

    def fill(self, x: Any, out: ScaledTensor) -> ScaledTensor:
        return out


class _Whole(_Quantizer):
    def __init__(self, x: Any, recipe: Recipe, where: Where) -> None:
        super().__init__(x, recipe, where)
        self._has_nan = has_nan(element_of(recipe.format))
        self._may_refuse = not self._has_nan and normalize_dtype(x.dtype).is_float
        tiling = _elementwise_tiling(x, self.row_axis)
        self._launch = Launch(
            two_passes.encode_whole, tiling, self.shape, where, HAS_NAN=self._has_nan
        )

    def tensor_scale(self, x: Any, given: float | None) -> float | None:
        # In a graph, the kernel itself stops at a value that has no code.
        if given is not None and self._may_refuse and not is_capturing(x):
            self.largest(x)
        return super().tensor_scale(x, given)

    def largest(self, x: Any) -> Largest:
        found = super().largest(x)
        if self._may_refuse and not found.all_finite:
            raise not_finite_error(element_of(self.recipe.format))
        return found

    def fill(self, x: Any, out: ScaledTensor) -> ScaledTensor:
        self._launch(x, codes_of(out.data, out.format, out.shape), np.float32(out.tensor_scale))
        return out


def _is_transposed(x: Any, row_axis: int) -> bool:
    """Whether neighbours in memory lie in different rows."""
    strides = strides_of(x)
    return abs(strides[row_axis]) < abs(strides[-1]) and x.shape[row_axis] >= _MIN_TRANSPOSED_ROWS


def _elementwise_tiling(x: Any, row_axis: int) -> Tiling:
    return tiling_for(row_axis, 1 if _is_transposed(x, row_axis) else x.shape[-1])


class _OnePass(_Quantizer):
    def __init__(self, x: Any, recipe: Recipe, where: Where, tiled: BlockFormat) -> None:
        super().__init__(x, recipe, where)
        self._tiled = None if tiled is recipe.format else tiled
        kernel = one_pass.quantize_rows
        tiling = tiling_for(self.row_axis, self.shape[-1], tiled.block_rows, tiled.block_k)
        item_bytes = normalize_dtype(x.dtype).bits // 8
        if _is_transposed(x, self.row_axis) and item_bytes:
            in_lds = transposing_tiling(self.row_axis, item_bytes, tiled.block_rows, tiled.block_k)
            if in_lds.rows * in_lds.width * item_bytes <= where.target.lds_bytes // 2:
                kernel, tiling = one_pass.quantize_columns, in_lds
        counts = None
        self._has_padding = self.scales_shape != self.compact_shape
        if self._has_padding:
            rows, blocks = self.scales_shape[-2:]
            counts = ceil_div(rows, tiling.rows), ceil_div(blocks * tiled.block_k, tiling.width)
        constants = {"RULE": recipe.rule, "LAYOUT": recipe.layout}
        self._launch = Launch(kernel, tiling, self.shape, where, counts, **constants)

    def fill(self, x: Any, out: ScaledTensor) -> ScaledTensor:
        written = out
        if tiled := self._tiled:
            written = assembled(
                out.data,
                out.scales,
                tiled,
                out.shape,
                out.tensor_scale,
                out.scale_layout,
                zero_points=out.zero_points,
            )
        self._launch(x, written, out.scales if self._has_padding else None)
        return out


class _TwoPasses(_Quantizer):
    def __init__(self, x: Any, recipe: Recipe, where: Where) -> None:
        super().__init__(x, recipe._replace(layout=ScaleLayout.COMPACT), where)
        format, rule, self._layout = recipe
        assert isinstance(format, BlockFormat)
        shape, row_axis = self.shape, self.row_axis
        self._block = min(format.block_rows, shape[row_axis]), min(format.block_k, shape[-1])
        self._swizzle: ScaleCopy | None = None
        tiling = tiling_for(row_axis, format.block_k)
        down = tiling.counts(shape)[0] if format.block_rows == 1 else self.compact_shape[-2]
        counts = down, self.compact_shape[-1]
        self._find = Launch(
            two_passes.find_scales, tiling, shape, where, counts, FORMAT=format, RULE=rule
        )
        tiling = _elementwise_tiling(x, row_axis)
        self._encode = Launch(two_passes.encode_blocks, tiling, shape, where, SCALE=format.scale)

    def fill(self, x: Any, out: ScaledTensor) -> ScaledTensor:
        assert isinstance(out.format, BlockFormat)
        factor = np.float32(out.tensor_scale or 1)
        self._find(x, out.scales, out.zero_points, factor, *self._block)
        data = codes_of(out.data, out.format, out.shape)
        self._encode(x, out.scales, out.zero_points, data, factor, *self._block)
        if self._layout is ScaleLayout.COMPACT:
            return out
        self._swizzle = self._swizzle or ScaleCopy(out, self._layout, out.format.block_k)
        return self._swizzle(out, *self.where)
