"""Where a tile's elements lie in LDS.

The tile is a matrix of rows along its contiguous `axis`. Rows are cut into panels, and each panel
is stored whole, row after row. Then each high bit of that offset may flip some of its low bits.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from rocke.layout.thread import Bit, Coordinates, Shape

VECTOR_BYTES = 16
CACHE_LINE_BYTES = 128


class SharedLayout(NamedTuple):
    shape: Shape
    bits: int
    axis: int
    panel_bytes: int
    pad_bytes: int = 0
    flips: tuple[tuple[int, int], ...] = ()
    """Pairs of a bit of the offset, and what it is xored with when that bit is set."""
    is_canonical: bool = False
    """Whether hardware applies the flips, to whole addresses rather than to offsets."""

    @property
    def alignment_bytes(self) -> int:
        return CACHE_LINE_BYTES << len(self.flips) if self.is_canonical else VECTOR_BYTES

    @property
    def rows(self) -> int:
        return prod(self.shape) // self.shape[self.axis]

    @property
    def row_bytes(self) -> int:
        return self.shape[self.axis] * self.bits // 8

    @property
    def pitch_bytes(self) -> int:
        return self.panel_bytes + self.pad_bytes

    @property
    def size_bytes(self) -> int:
        return self.row_bytes // self.panel_bytes * self.rows * self.pitch_bytes

    def place(self, coordinates: Coordinates) -> int:
        """An element's byte offset before the swizzle. It adds up over disjoint bits."""
        row = 0
        for axis, at in enumerate(coordinates):
            row = row if axis == self.axis else row * self.shape[axis] + at
        panel, column = divmod(coordinates[self.axis] * self.bits // 8, self.panel_bytes)
        return (panel * self.rows + row) * self.pitch_bytes + column

    def place_of_bit(self, bit: Bit | None) -> int:
        axes = range(len(self.shape))
        return self.place(tuple((axis == bit[0]) << bit[1] for axis in axes)) if bit else 0

    def flip(self, offset: int) -> int:
        total = 0
        for bit, mask in self.flips:
            total ^= mask * (offset >> bit & 1)
        return total

    def in_bytes(self) -> SharedLayout:
        """The same memory as a tile of bytes, for elements narrower than one."""
        shape = tuple(self.row_bytes if at == self.axis else n for at, n in enumerate(self.shape))
        return self if self.bits >= 8 else self._replace(shape=shape, bits=8)

    def __str__(self) -> str:
        flips = "".join(f" ^{mask}@{bit}" for bit, mask in self.flips)
        return f"{list(self.shape)} axis {self.axis} pitch {self.pitch_bytes}{flips}"
