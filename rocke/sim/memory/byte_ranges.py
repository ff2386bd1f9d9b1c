"""Sets of byte ranges, each with a number for who accessed it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rocke.properties import cached_property
from rocke.sim.values import Array

_PAIRS_AT_ONCE = 1 << 16
_MIN_RANGES_TO_MERGE = 1 << 16


class ByteRanges(NamedTuple):
    starts: Array
    ends: Array
    owners: Array

    def at(self, index: Array) -> ByteRanges:
        return ByteRanges(self.starts[index], self.ends[index], self.owners[index])

    def in_order(self) -> ByteRanges:
        return self.at(np.lexsort((self.owners, self.starts)))

    def _joined(self, continues: Array, ends: Array) -> ByteRanges:
        """`continues` says of each range but the first whether it extends the one before."""
        firsts = np.flatnonzero(np.concatenate(([True], ~continues)))
        lasts = np.append(firsts[1:], len(ends)) - 1
        return ByteRanges(self.starts[firsts], ends[lasts], self.owners[firsts])

    def with_neighbours_joined(self) -> ByteRanges:
        """Cheaper than `merged`, and enough for lanes that lie side by side."""
        starts, ends, owners = self
        return self._joined((starts[1:] == ends[:-1]) & (owners[1:] == owners[:-1]), ends)

    def merged(self) -> ByteRanges:
        """The same bytes for each owner, in as few ranges as possible."""
        ordered = self.at(np.lexsort((self.starts, self.owners)))
        starts, ends, owners = ordered
        # With the ends in an order of their own, a gap shows between an end and the next start.
        ends = ends[np.lexsort((ends, owners))]
        return ordered._joined((starts[1:] <= ends[:-1]) & (owners[1:] == owners[:-1]), ends)


def concatenate(parts: Sequence[ByteRanges]) -> ByteRanges:
    return ByteRanges(*map(np.concatenate, zip(*parts, strict=True)))


class RangeLog:
    """Collects ranges. They are merged now and then, so that a loop does not fill the memory."""

    def __init__(self) -> None:
        self._parts: list[ByteRanges] = []
        self._room = _MIN_RANGES_TO_MERGE

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, ranges: ByteRanges) -> None:
        self._parts.append(ranges.with_neighbours_joined())
        self._room -= max(len(self._parts[-1].starts), 16)  # An array has a cost of its own.
        if self._room < 0:
            before = sum(len(part.starts) for part in self._parts)
            self._parts = [concatenate(self._parts).merged()]
            after = len(self._parts[0].starts)
            # Ranges with gaps between them, as in a strided view, would be sorted again in vain.
            self._room = max(after if 2 * after < before else 8 * after, _MIN_RANGES_TO_MERGE)

    @cached_property
    def in_order(self) -> ByteRanges:
        """All that was added, by start. Only on demand: most logs are compared with none."""
        return concatenate(self._parts).merged().in_order()


class Overlaps(NamedTuple):
    """The bytes that pairs of ranges share, and the owner of each of the two."""

    starts: Array
    ends: Array
    first_owners: Array
    second_owners: Array


def overlaps(first: ByteRanges, second: ByteRanges) -> Iterator[Overlaps]:
    """Every pair that shares a byte, some at a time. Both sets are in the order of their starts."""

    def shared(a: ByteRanges, b: ByteRanges) -> Overlaps:
        starts, ends = np.maximum(a.starts, b.starts), np.minimum(a.ends, b.ends)
        return Overlaps(starts, ends, a.owners, b.owners)

    for outer, inner in _starting_inside(first, second, with_ties=True):
        yield shared(outer, inner)
    for outer, inner in _starting_inside(second, first, with_ties=False):
        yield shared(inner, outer)


def _starting_inside(
    outer: ByteRanges, inner: ByteRanges, with_ties: bool
) -> Iterator[tuple[ByteRanges, ByteRanges]]:
    low = np.searchsorted(inner.starts, outer.starts, "left" if with_ties else "right")
    high = np.searchsorted(inner.starts, outer.ends)
    pairs_so_far = np.cumsum(high - low)
    total = int(pairs_so_far[-1])
    for start in range(0, total, _PAIRS_AT_ONCE):
        pairs = np.arange(start, min(start + _PAIRS_AT_ONCE, total))
        index = np.searchsorted(pairs_so_far, pairs, "right")
        yield outer.at(index), inner.at(high[index] - (pairs_so_far[index] - pairs))
