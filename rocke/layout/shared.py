"""Where a tile's elements lie in LDS.

The tile is a matrix of rows along its contiguous `axis`. Rows are cut into panels, and each panel
is stored whole, row after row, perhaps with padding. An XOR swizzle then permutes those offsets:
each high bit of an offset may invert some of its low bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, Protocol, Self, TypeVar

from rocke.layout.linear import LinearLayout
from rocke.layout.thread import Bit, Shape, ThreadLayout

VECTOR_BYTES = 16
CACHE_LINE_BYTES = 128


class SupportsIndexArithmetic(Protocol):
    """An integer, or something that stands for one which is known only at run time."""

    def __add__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: int, /) -> Self: ...
    def __floordiv__(self, other: int, /) -> Self: ...
    def __mod__(self, other: int, /) -> Self: ...


Index = TypeVar("Index", bound=SupportsIndexArithmetic)


class SharedLayout(NamedTuple):
    shape: Shape
    bits: int
    axis: int
    panel_bytes: int
    pad_bytes: int = 0
    xor_swizzle: tuple[tuple[int, int], ...] = ()
    """Pairs of a bit of the offset, and the mask that the offset is XORed with if that is set."""
    has_hardware_swizzle: bool = False
    """Whether hardware applies the swizzle, to whole addresses rather than to offsets."""

    @property
    def alignment_bytes(self) -> int:
        if self.has_hardware_swizzle:
            return CACHE_LINE_BYTES << len(self.xor_swizzle)
        return VECTOR_BYTES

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

    def unswizzled_offset(self, coordinates: Sequence[Index]) -> Index:
        """An element's byte offset before the swizzle. It adds up over disjoint bits."""
        along = coordinates[self.axis]
        column_bytes = along * self.bits // 8 if self.bits % 8 else along * (self.bits // 8)
        row = column_bytes // self.panel_bytes
        for axis, size in enumerate(self.shape):
            if axis != self.axis:
                row = row * size + coordinates[axis]
        return row * self.pitch_bytes + column_bytes % self.panel_bytes

    def offset_of_bit(self, bit: Bit | None) -> int:
        """What one bit of a coordinate adds to the offset before the swizzle."""
        if bit is None:
            return 0
        axis, position = bit
        coordinates = [0] * len(self.shape)
        coordinates[axis] = 1 << position
        return self.unswizzled_offset(coordinates)

    def thread_offsets(self, layout: ThreadLayout) -> list[int]:
        """What each bit of a thread's number adds to the offset before the swizzle."""
        return [self.offset_of_bit(bit) for bit in layout.threads]

    @property
    def swizzle_map(self) -> LinearLayout:
        """The map from an "offset" before the swizzle to the "mask" that it is XORed with."""
        return _swizzle_map(self.xor_swizzle)

    def swizzle_mask(self, offset: int) -> int:
        return self.swizzle_map.apply_packed(offset)

    def in_bytes(self) -> SharedLayout:
        """The same memory as a tile of bytes, for elements narrower than one."""
        if self.bits >= 8:
            return self
        shape = list(self.shape)
        shape[self.axis] = self.row_bytes
        return self._replace(shape=tuple(shape), bits=8)

    def __str__(self) -> str:
        masks = "".join(f" ^{mask}@{bit}" for bit, mask in self.xor_swizzle)
        return f"{list(self.shape)} axis {self.axis} pitch {self.pitch_bytes}{masks}"


@lru_cache(maxsize=1024)
def _swizzle_map(pairs: tuple[tuple[int, int], ...]) -> LinearLayout:
    masks = dict(pairs)
    width = max(masks, default=0) + 1
    columns = (masks.get(bit, 0) for bit in range(width))
    return LinearLayout({"offset": width}, {"mask": width}, columns)


def vector_length(bits: int) -> int:
    """The most elements in one access, rounded down to a power of two."""
    return 1 << ((8 * VECTOR_BYTES // bits).bit_length() - 1)
