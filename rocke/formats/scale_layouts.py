"""The orders that block scales can have in memory, as one table. It does not need numpy.

A scale has a row and a block column. A layout splits both indices into digits and lists the digits
in memory order. The K-tiled layout for blocks of 32, for example, is

    Digit("block", step=4, count=None), Digit("row", 1, None), Digit("block", 1, 4)

so among R rows, the scale of (row, block) is at byte (block // 4 * R + row) * 4 + block % 4.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from math import lcm, prod
from typing import Literal, NamedTuple, NoReturn

from rocke.errors import InputError, did_you_mean
from rocke.integers import align_up
from rocke.validation import MAX_INTEGER, positive_integer

Axis = Literal["row", "block"]


class ScaleLayout(StrEnum):
    """The order of block scales in memory."""

    COMPACT = "compact"
    GFX1250_K_TILED = "gfx1250_k_tiled"
    GFX950_SHUFFLED = "gfx950_shuffled"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InputError(
            f"unknown scale layout {value!r}", fix=did_you_mean(str(value), map(str, cls))
        )

    def __repr__(self) -> str:
        return repr(self.value)


def scale_layout_of(name: object) -> ScaleLayout:
    """As `ScaleLayout(name)`, where Enum would fail to compare an array with its members."""
    return ScaleLayout(name if isinstance(name, str) else repr(name))


def checked_row_multiple(given: object) -> int:
    multiple = 1 if given is None else positive_integer(given, "row_multiple")
    if multiple > MAX_INTEGER:
        raise InputError(f"row_multiple is over {MAX_INTEGER}", fix="give a tile's number of rows")
    return multiple


class Digit(NamedTuple):
    """`index // step % count`, for the index along `axis`. A count of None takes the rest."""

    axis: Axis
    step: int
    count: int | None  # type: ignore[assignment]  # It hides tuple.count.

    def radix(self, rows: int, blocks: int) -> int:
        """How many values the digit takes in a padded buffer of `rows` by `blocks` scales."""
        if self.count is not None:
            return self.count
        return (rows if self.axis == "row" else blocks) // self.step


class _Definition(NamedTuple):
    digits: Callable[[int], tuple[Digit, ...]]
    """The digits, for a given block size."""
    tile_k_elems: int | None = None
    """Set if a tile spans a fixed number of elements along K, whatever the block size."""
    is_in_lane_order: bool = False
    """Whether each word holds the scales that one lane needs for neighbouring atoms."""


_DEFINITIONS = {
    ScaleLayout.COMPACT: _Definition(
        lambda block_k: (Digit("row", step=1, count=None), Digit("block", step=1, count=None))
    ),
    ScaleLayout.GFX1250_K_TILED: _Definition(
        lambda block_k: (
            Digit("block", step=128 // block_k, count=None),
            Digit("row", step=1, count=None),
            Digit("block", step=1, count=128 // block_k),
        ),
        tile_k_elems=128,
    ),
    ScaleLayout.GFX950_SHUFFLED: _Definition(
        lambda block_k: (
            Digit("row", step=32, count=None),
            Digit("block", step=8, count=None),
            Digit("block", step=1, count=4),
            Digit("row", step=1, count=16),
            Digit("block", step=4, count=2),
            Digit("row", step=16, count=2),
        ),
        is_in_lane_order=True,
    ),
}


def digits(layout: ScaleLayout, block_k: int) -> tuple[Digit, ...]:
    """The layout's digits in memory order, outermost first.

    The first numbers the rows of the stored matrix of bytes, and the others the place in a row.
    """
    return _DEFINITIONS[layout].digits(block_k)


def tile_k_elems(layout: ScaleLayout) -> int | None:
    """The number that the block size must divide, if the layout has one."""
    return _DEFINITIONS[layout].tile_k_elems


def is_in_lane_order(layout: ScaleLayout) -> bool:
    return _DEFINITIONS[layout].is_in_lane_order


def swizzle_tile(layout: ScaleLayout, block_k: int) -> tuple[int, int]:
    """The multiples to which a buffer's rows and block columns are padded."""
    steps = {digit.axis: digit.step for digit in digits(layout, block_k) if digit.count is None}
    return steps["row"], steps["block"]


def suits_swizzle(size: int, tile_size: int) -> bool:
    """Whether so many rows or block columns are whole swizzle tiles, or an equal part of one."""
    return size % tile_size == 0 or tile_size % size == 0


def padded_shape(
    shape: tuple[int, ...], layout: ScaleLayout, block_k: int, row_multiple: int = 1
) -> tuple[int, ...]:
    """[*batch, rows, blocks], padded to whole tiles and to a multiple of `row_multiple` rows."""
    *batch, rows, blocks = shape
    tile_rows, tile_blocks = swizzle_tile(layout, block_k)
    return (*batch, align_up(rows, lcm(tile_rows, row_multiple)), align_up(blocks, tile_blocks))


def stored_shape(
    layout: ScaleLayout, block_k: int, rows: int | None, blocks: int | None
) -> tuple[int | None, int | None]:
    """The matrix of bytes that holds a padded buffer. None stands for a size that is unknown."""
    sizes = {"row": rows, "block": blocks}

    def extent(part: tuple[Digit, ...]) -> int | None:
        if any(digit.count is None and sizes[digit.axis] is None for digit in part):
            return None
        return prod(digit.radix(rows or 0, blocks or 0) for digit in part)

    in_memory = digits(layout, block_k)
    return extent(in_memory[:1]), extent(in_memory[1:])


def logical_order(in_memory: tuple[Digit, ...]) -> tuple[int, ...]:
    """The transposition from memory order to [row digits, block digits], each outermost first."""

    def outermost_first(axis: Axis) -> list[int]:
        positions = [position for position, digit in enumerate(in_memory) if digit.axis == axis]
        return sorted(positions, key=lambda position: -in_memory[position].step)

    return (*outermost_first("row"), *outermost_first("block"))
