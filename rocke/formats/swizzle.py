"""Reorders scales on the host, between [*batch, rows, blocks] and a swizzled layout."""

from collections.abc import Sequence

import numpy as np

from rocke.formats.block import BlockFormat
from rocke.formats.codec import Array, encode
from rocke.formats.scale_layouts import ScaleLayout, digits, logical_order, padded_shape


def _permute(scales: Array, radices: Sequence[int], order: Sequence[int]) -> Array:
    """Split each matrix into axes of the sizes `radices`, and store those axes in `order`."""
    batch = scales.shape[:-2]
    split = scales.reshape(*batch, *radices)
    moved = split.transpose(*range(len(batch)), *(len(batch) + axis for axis in order))
    return np.ascontiguousarray(moved).reshape(scales.shape)


def swizzle(scales: Array, layout: ScaleLayout, format: BlockFormat, row_multiple: int) -> Array:
    """Pad compact scales of any strides with the code for 1.0, and put them in `layout`."""
    shape = padded_shape(scales.shape, layout, format.block_k, row_multiple)
    padded = np.full(shape, encode(1.0, format.scale), np.uint8)
    padded[..., : scales.shape[-2], : scales.shape[-1]] = scales
    in_memory = digits(layout, format.block_k)
    order = logical_order(in_memory)
    radices = [in_memory[position].radix(*shape[-2:]) for position in order]
    inverse = [order.index(position) for position in range(len(order))]
    return _permute(padded, radices, inverse)


def unswizzle(buffer: Array, layout: ScaleLayout, block_k: int, rows: int, blocks: int) -> Array:
    """The compact scales of a buffer in `layout`, without the padding."""
    in_memory = digits(layout, block_k)
    radices = [digit.radix(*buffer.shape[-2:]) for digit in in_memory]
    padded = _permute(buffer, radices, logical_order(in_memory))
    return np.ascontiguousarray(padded[..., :rows, :blocks])
