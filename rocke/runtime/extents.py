"""The sizes and strides of torch's and numpy's arrays, read quickly enough for every new size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from rocke.formats import BlockFormat, ScaledTensor, ScaleLayout
from rocke.formats.arrays import is_torch
from rocke.formats.scale_layouts import stored_shape
from rocke.ir.assumptions import MAX_ALIGNMENT_BYTES, SMALL_EXTENT_BYTES

MAX_SIZE = 2**31 - 1
_MAX_KEPT = 1024


class Extents(NamedTuple):
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    span_bytes: int
    layout: tuple[int, ...] | None
    """All that a contract can ask of the sizes and strides, but for the divisors of the sizes.

    It is None for an array that is empty, too long or has a negative stride.
    """


def has_quick_extents(x: Any) -> bool:
    """Whether this is an array of torch or numpy, or a ScaledTensor of such."""
    if isinstance(x, ScaledTensor):
        return has_quick_extents(x.data) and (x.scales is None or has_quick_extents(x.scales))
    return type(x) is np.ndarray or is_torch(x)


def extents_of(array: Any) -> Extents:
    if isinstance(array, np.ndarray):
        return _extents(array.shape, array.strides, 1, array.itemsize)
    item_bytes = array.element_size()
    return _extents(array.shape, array.stride(), item_bytes, item_bytes)


def scale_extents(tensor: ScaledTensor) -> Extents:
    """Swizzled scales count as the matrix of bytes that they are in memory."""
    found = extents_of(tensor.scales)
    if tensor.scale_layout is ScaleLayout.COMPACT:
        return found
    assert isinstance(tensor.format, BlockFormat)
    return _stored(found, tensor.scale_layout, tensor.format.block_k)


def dense_extents(shape: tuple[int, ...], item_bytes: int) -> Extents:
    """Those of a new array."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return _extents(shape, tuple(strides), item_bytes, item_bytes)


@lru_cache(_MAX_KEPT)
def _stored(scales: Extents, layout: ScaleLayout, block_k: int) -> Extents:
    *batch, rows, columns = scales.shape
    strips, width = stored_shape(layout, block_k, rows, columns)
    return _extents((*batch, strips, width), (*scales.strides_bytes[:-2], width, 1), 1, 1)


@lru_cache(_MAX_KEPT)
def _extents(
    shape: Sequence[int], strides: Sequence[int], stride_unit_bytes: int, item_bytes: int
) -> Extents:
    strides_bytes = []
    layout: list[int] = []
    span_bytes = reach_bytes = item_bytes
    is_usual = True
    for size, stride in zip(shape, strides, strict=True):
        stride *= stride_unit_bytes
        strides_bytes.append(stride)
        is_special = stride in (0, item_bytes)
        layout += size == 1, is_special, stride if is_special else gcd(stride, MAX_ALIGNMENT_BYTES)
        if stride < 0 or not 0 < size <= MAX_SIZE:
            is_usual = False
        elif size > 1:
            span_bytes += (size - 1) * stride
            if size * stride > reach_bytes:
                reach_bytes = size * stride
    if span_bytes >= SMALL_EXTENT_BYTES or reach_bytes >= SMALL_EXTENT_BYTES:
        # How many steps 32-bit offsets then reach is a power of two.
        layout += [(stride - 1).bit_length() for stride in strides_bytes]
    return Extents(
        tuple(shape), tuple(strides_bytes), span_bytes, tuple(layout) if is_usual else None
    )
