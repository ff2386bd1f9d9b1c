"""How workgroups share a tensor whose blocks run along its last axis.

A tile spans that axis and one other, its rows. Every further axis is a batch of such matrices.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import rocke as rk
from rocke.integers import ceil_div, next_power_of_two

MAX_BLOCK_ELEMS = 1 << 14
"""The largest block that a workgroup holds at once."""

_ELEMS = 4096
_WIDTH = 256
_MIN_WIDTH = 64
_ELEMS_PER_WAVE = 1024
_MAX_WAVES = 8
_ENOUGH_ROWS = 16
_LINE_BYTES = 128
_TRANSPOSING_WIDTH = 128
_TRANSPOSED_BYTES_PER_WAVE = 4096
_MAX_GRID_HEIGHT = 65535


class Tiling(NamedTuple):
    row_axis: int
    rows: int
    width: int
    waves: int

    def counts(self, shape: Sequence[int]) -> tuple[int, int]:
        """The tiles down and across one matrix."""
        return ceil_div(shape[self.row_axis], self.rows), ceil_div(shape[-1], self.width)

    def matrices(self, shape: Sequence[int]) -> int:
        return prod(size for axis, size in enumerate(shape[:-1]) if axis != self.row_axis)


def row_axis_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Of the axes that fill a tile, the one whose rows lie closest; or else the longest."""
    axes = reversed(range(len(shape) - 1))
    return min(axes, key=lambda axis: (-min(shape[axis], _ENOUGH_ROWS), abs(strides[axis])))


def tiling_for(row_axis: int, length: int, block_rows: int = 1, block_k: int = 1) -> Tiling:
    """For rows of this length, and blocks whose sizes are powers of two."""
    width = min(max(next_power_of_two(length), _MIN_WIDTH), _WIDTH)
    width = max(min(width, _ELEMS // block_rows), block_k, 4)
    rows = max(_ELEMS // width, block_rows)
    return Tiling(row_axis, rows, width, min(rows * width // _ELEMS_PER_WAVE, _MAX_WAVES))


def transposing_tiling(row_axis: int, item_bytes: int, block_rows: int, block_k: int) -> Tiling:
    """For an array that is contiguous along `row_axis`, where a tile spans a cache line."""
    item_bytes = max(item_bytes, 2)
    rows, width = max(_LINE_BYTES // item_bytes, block_rows), max(_TRANSPOSING_WIDTH, block_k)
    waves = rows * width * item_bytes // _TRANSPOSED_BYTES_PER_WAVE
    return Tiling(row_axis, rows, width, min(waves, _MAX_WAVES))


def grid_for(across: int, strips: int) -> tuple[int, int, int]:
    """A strip is a row of tiles, in any matrix. Those beyond the last lie outside the tensor."""
    layers = ceil_div(strips, _MAX_GRID_HEIGHT)
    return across, ceil_div(strips, layers), layers


def place_of(tensor: rk.Tensor, row_axis: int, down: int) -> tuple[tuple[Any, ...], Any, Any]:
    """In a kernel: the subscript of this workgroup's matrix, and its tile down and across that."""
    strip = rk.program_id(2) * rk.num_programs(1) + rk.program_id(1)
    return *place_of_strip(strip, tensor, row_axis, down), rk.program_id(0)


def place_of_strip(
    strip: Any, tensor: rk.Tensor, row_axis: int, down: int
) -> tuple[tuple[Any, ...], Any]:
    subscript: list[Any] = [slice(None)] * tensor.ndim
    batch_axes = [axis for axis in range(tensor.ndim - 1) if axis != row_axis]
    if batch_axes:
        matrix, strip = strip // down, strip % down
        for axis in batch_axes[:0:-1]:
            subscript[axis] = matrix % tensor.shape[axis]
            matrix = matrix // tensor.shape[axis]
        subscript[batch_axes[0]] = matrix
    return tuple(subscript), strip


def matrix_of(tensor: rk.Tensor, subscript: tuple[Any, ...]) -> Any:
    return tensor if tensor.ndim == 2 else tensor[subscript]
