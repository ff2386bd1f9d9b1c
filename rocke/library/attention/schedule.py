"""Deals out splits of the keys by lengths that only the GPU knows. These run inside a kernel.

A unit is one split of one sequence. Sequences share their keys out within a pool of neighbours, and
each gets the nearest whole number of shares. The first units are every sequence's first split. Then
come each pool's further splits, of which the last may have no work.

Every workgroup finds its own unit, since a kernel in front would cost several microseconds. It uses
only scalars, so that loader waves can do the same.
"""

from collections.abc import Callable
from typing import NamedTuple

from rocke.language import functions as rk
from rocke.language.values import Scalar

POOL = 32
MIN_KEYS_TO_SPLIT = 384  # For fewer, arriving and combining take longer than they save.
MIN_KEYS_PER_SPLIT = 64
_READ_TOGETHER = 16  # Lengths, without waiting for each other.
_COUNTED_TOGETHER = 4


class Unit(NamedTuple):
    item: int
    split: int
    splits: int
    """0 if it has no work."""
    place: int
    """Of an item that is split: that of its first split, if units are listed item by item."""


def unit_count(items: int, shares: int) -> int:
    """For a batch whose full pools have so many shares. This also runs on the host."""
    return items + (items + POOL - 1) // POOL * shares


def unit_at(
    index: int, keys_of: Callable[[int], Scalar], items: int, shares: int, rows: int
) -> Unit:
    """`keys_of` gives an item's number of keys, and 0 beyond the last. A tile has `rows` rows."""
    is_first = index < items
    pool, further = (index // POOL, 0) if is_first else divmod(index - items, shares)
    start, stop = pool * POOL, min(pool * POOL + POOL, items)
    total, longest = rk.zeros(()), 1
    for first in range(start, stop, _READ_TOGETHER):
        for keys in [keys_of(first + step) for step in range(_READ_TOGETHER)]:
            total, longest = total + keys, max(longest, keys)
    own_shares = shares * (stop - start) // min(items, POOL)
    most = _worthwhile_splits(longest, rows).astype("fp32")
    splits_per_key = rk.minimum(own_shares / rk.maximum(total, 1), most / longest)

    def splits_of(item: int) -> Scalar:
        return max(rk.round(splits_per_key * keys_of(item)).astype("i32"), 1)

    # Count the items before this unit's, and their further splits.
    item, before, running = start, 0, 0
    if is_first and splits_of(index) == 1:
        item = index
    else:
        for first in range(start, stop, _COUNTED_TOGETHER):
            for other in [first + step for step in range(_COUNTED_TOGETHER)]:
                running += splits_of(other) - 1
                is_before = rk.where(is_first, other < index, running <= further)
                item, before = item + is_before, rk.where(is_before, running, before)
    split = 0 if is_first else further - before + 1
    return Unit(item, split, splits_of(item) if item < stop else 0, item + pool * shares + before)


def _worthwhile_splits(keys: Scalar, rows: int) -> Scalar:
    """As `Plan.splits`."""
    root = rk.sqrt(keys.astype("fp32") / (rows * 2)).astype("i32")
    most = rk.maximum(rk.minimum(keys // MIN_KEYS_PER_SPLIT, root), 1)
    return rk.where(keys < MIN_KEYS_TO_SPLIT, 1, most)
