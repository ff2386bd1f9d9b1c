"""The common description of a quantised weight, and the check that its arrays confirm it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rocke.dtypes import DType, integer_range, normalize_dtype
from rocke.errors import InputError
from rocke.formats.block import SCALE_DTYPES, BlockFormat, zero_point_dtype
from rocke.formats.codec import Array, decode
from rocke.formats.tensor import ScaledTensor
from rocke.integers import ceil_div

WHOLE = 0
"""A block's size along an axis that it covers."""
PER_TENSOR, PER_ROW, PER_COLUMN = (WHOLE, WHOLE), (1, WHOLE), (WHOLE, 1)


@dataclass(frozen=True)
class Scheme:
    """How one weight is quantised, whichever tool wrote it."""

    element: DType
    block: tuple[int, int]
    """The rows and columns that share a scale."""
    scale: DType | None = None
    """The type of scales that are stored as plain bytes."""
    has_zero_points: bool = False
    has_tensor_scale: bool = False
    stored_bits: int | None = None
    """For integers that are narrower in the file than `element`, which holds them exactly."""
    packing: str = ""
    """The tool's word for how the codes lie, unless they lie as in a ScaledTensor."""
    is_transposed: bool = False
    """Whether the file has columns before rows, as some tools store their experts."""

    @property
    def bits(self) -> int:
        return self.stored_bits or self.element.bits

    def __str__(self) -> str:
        rows, columns = (size or "all" for size in self.block)
        scope = {PER_TENSOR: "tensor", PER_ROW: "row", PER_COLUMN: "column"}.get(self.block)
        element = f"{self.bits}-bit integers" if self.element.is_integer else self.element
        return f"{element} with a scale for each {scope or f'block of {rows}x{columns}'}"


def integer_scheme(bits: int, block: tuple[int, int], *, signed: bool) -> Scheme:
    if not 1 <= bits <= 8:
        raise unsupported(f"integers of {bits} bits")
    element = DType(f"{'i' if signed else 'u'}{4 if bits <= 4 else 8}")
    return Scheme(element, block, stored_bits=bits)


def unsupported(what: str) -> InputError:
    return InputError(
        f"rocke has no format for {what}",
        fix="export the model in a scheme that docs/formats.md lists, or dequantise it in its tool",
    )


class Arrays(NamedTuple):
    """A weight as [*batch, rows, columns], free of its tool's packing but not yet checked."""

    data: Array
    """Packed along the last axis, as a ScaledTensor has it."""
    scales: Array
    zero_points: Array | None = None
    """Their values, in any integer type."""
    tensor_scale: Array | None = None
    columns: int | None = None
    """If there are fewer than `data` has room for."""


def assemble(scheme: Scheme, arrays: Arrays) -> ScaledTensor:
    """The weight, if the arrays have the shapes and types that the scheme gives them."""
    if not arrays.data.ndim:
        raise InputError("its data has no axes")
    if scheme.block == PER_COLUMN and scheme.element.bits == 8 and arrays.data.ndim > 1:
        # These are the rows of the transpose, and kernels take a scale for each row.
        scheme = replace(scheme, block=PER_ROW, is_transposed=True)
    if not scheme.is_transposed:
        return _along_rows(scheme, arrays)

    def swapped(array: Array) -> Array:
        return array.mT if array.ndim == arrays.data.ndim else array

    zero_points = None if arrays.zero_points is None else swapped(arrays.zero_points)
    turned = Arrays(swapped(arrays.data), swapped(arrays.scales), zero_points, arrays.tensor_scale)
    return _along_rows(scheme, turned).mT


def _along_rows(scheme: Scheme, arrays: Arrays) -> ScaledTensor:
    element = scheme.element
    if element.is_float and element.bits == 8 and arrays.data.dtype != np.uint8:
        element = normalize_dtype(arrays.data.dtype)
    room, spare_bits = divmod(8 * arrays.data.shape[-1], element.bits)
    if spare_bits and arrays.columns is None:
        raise InputError(f"a row of {arrays.data.shape[-1]} bytes is not whole {element} elements")
    shape = (*arrays.data.shape[:-1], room if arrays.columns is None else arrays.columns)
    scale_type = _scale_type(arrays.scales, scheme)
    scales = _as_grid(arrays.scales, shape, scheme.block, "scales")
    data, zero_points = np.ascontiguousarray(arrays.data), None
    if arrays.zero_points is not None:
        zero_points = _as_grid(arrays.zero_points, shape, scheme.block, "zero points")
        element, data, zero_points = _without_constant_zero_point(element, data, zero_points)

    tensor_scale = None
    if arrays.tensor_scale is not None:
        factors = _as_grid(arrays.tensor_scale, shape, PER_TENSOR, "tensor scales")
        if factors.size and (factors == factors.flat[0]).all():
            tensor_scale = float(factors.flat[0])
        else:
            # A ScaledTensor has one tensor scale, so those of experts go into their block scales.
            scales = (_values(scales, scale_type) * factors).astype(np.float32)
            scale_type = DType.FP32
    if scheme.block == PER_TENSOR and arrays.scales.size == 1 and zero_points is None:
        factor = float(_values(arrays.scales, scale_type).item())
        factor *= 1 if tensor_scale is None else tensor_scale
        return ScaledTensor(data, None, element, shape=shape, tensor_scale=factor)

    block_rows, block_k = scheme.block
    if scale_type is DType.FP16 and zero_points is None and _widens_fp16(element, block_k):
        scales, scale_type = scales.astype(np.float32), DType.FP32
    if len(shape) < 2:
        block_rows = 1
    elif block_rows == WHOLE and block_k == WHOLE:
        # Kernels take a scale for each row, and no block as high as a matrix.
        block_rows = 1
        scales = scales.repeat(shape[-2], axis=-2)
        zero_points = None if zero_points is None else zero_points.repeat(shape[-2], axis=-2)
    format = BlockFormat(
        element,
        scale_type,
        block_k or max(shape[-1], 1),
        block_rows or max(shape[-2], 1),
        zero_point=zero_points is not None,
    )
    if zero_points is not None:
        zero_points = np.ascontiguousarray(zero_points, zero_point_dtype(format).numpy)
    scales = np.ascontiguousarray(scales)
    return ScaledTensor(
        data, scales, format, shape=shape, tensor_scale=tensor_scale, zero_points=zero_points
    )


def _widens_fp16(element: DType, block_k: int) -> bool:
    """These weights have always come with fp32 scales, and programs may compare their format."""
    return element.is_float or (element is DType.I8 and block_k == WHOLE)


def _scale_type(scales: Array, scheme: Scheme) -> DType:
    found = scheme.scale if scales.dtype == np.uint8 else normalize_dtype(scales.dtype)
    if found is None or found not in SCALE_DTYPES:
        raise InputError(f"its scales cannot be {scales.dtype}")
    return found


def _values(scales: Array, dtype: DType) -> Array:
    return decode(scales.view(np.uint8) if dtype.bits == 8 else scales, dtype).astype(np.float64)


def _as_grid(array: Array, shape: tuple[int, ...], block: tuple[int, int], what: str) -> Array:
    """An array with one value for each block, at the weight's rank. It may lack axes of size 1."""
    extents = (*[1] * len(shape), *block)[-len(shape) :]
    grid = tuple(ceil_div(n, size) if size else 1 for n, size in zip(shape, extents, strict=True))
    if block == PER_TENSOR and array.size == 1:
        return np.broadcast_to(array.reshape(()), grid)
    sizes, wanted = ([n for n in each if n != 1] for each in (array.shape, grid))
    if sizes != wanted or (array.ndim == len(grid) and array.shape != grid):
        is_few = array.ndim == 1 and array.size <= 4 and array.size not in shape
        if block == PER_TENSOR and math.prod(grid) == 1 and is_few:
            raise InputError(
                f"it has {array.size} {what} for one matrix, as when fused layers keep their own",
                fix="export those layers unfused",
            )
        raise InputError(
            f"a weight of {list(shape)} then has {what} of {list(grid)}, not {list(array.shape)}"
        )
    return array.reshape(grid)


def _without_constant_zero_point(
    element: DType, data: Array, zero_points: Array
) -> tuple[DType, Array, Array | None]:
    """Symmetric weights come as signed integers alone, whose kernels are faster."""
    if element.kind != "uint" and not zero_points.astype(np.float64).any():
        return element, data, None
    if element.is_float or zero_points.dtype.kind not in "iu":
        raise unsupported("zero points that are floats, or that belong to floats")
    allowed = integer_range(element)
    if zero_points.min(initial=0) < allowed[0] or zero_points.max(initial=0) > allowed[-1]:
        raise unsupported(f"zero points beyond the range of {element}")
    if element.kind == "uint" and (zero_points == len(allowed) // 2).all():
        return DType(f"i{element.bits}"), flip_top_bits(data.view(np.uint8), element), None
    return element, data, zero_points


def flip_top_bits(data: Array, element: DType) -> Array:
    """Turn two's complement into values with half of their range added, or back."""
    return data ^ (0x88 if element.bits == 4 else 0x80)
