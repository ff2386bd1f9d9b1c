"""Deals out splits of the keys by lengths that only the GPU knows.

A unit is one split of one sequence; it has a workgroup for each tile. `schedule` is i32 of
[units, 4], and lists each unit's sequence, split and number of splits. Sequences that are split
come first, and units without work, which have no splits, come last.
"""

from rocke.jit.internal import serve_any_size
from rocke.jit.kernel import kernel
from rocke.language import functions as rk, memory
from rocke.language.scans import cumsum
from rocke.language.values import Scalar, Tensor, Tile
from rocke.library.attention.sequences import entry

COLUMNS = 4
MIN_KEYS_TO_SPLIT = 384  # For fewer, arriving and combining take longer than they save.
MIN_KEYS_PER_SPLIT = 64
_ITEMS = 64  # At a time.


def worthwhile_splits(keys: Scalar, rows: int) -> Scalar:
    """In a kernel: as `Plan.splits`, the most into which so many keys are worth splitting."""
    root = rk.sqrt((keys // (2 * rows)).astype("fp32")).astype("i32")
    most = rk.maximum(rk.minimum(keys // MIN_KEYS_PER_SPLIT, root), 1)
    return rk.where(keys < MIN_KEYS_TO_SPLIT, 1, most)


def split_units(shares: int) -> int:
    """The most that split sequences can have. At worst, each has 2 for 1.5 shares."""
    return shares * 4 // 3 + 1


@kernel
def schedule_splits(
    lengths: Tensor, schedule: Tensor, shares: int, reach: int, rows: int, ARE_OFFSETS: rk.Const
) -> None:
    """One workgroup cuts all keys into `shares`, and gives each sequence the nearest whole number.

    No sequence's queries see more than `reach` keys.
    """
    count = lengths.shape[0] - 1 if ARE_OFFSETS else lengths.shape[0]

    def keys_of(items: Tile) -> Tile:
        keys = entry(lengths, items)
        keys = entry(lengths, items + 1) - keys if ARE_OFFSETS else keys
        return rk.where(items < count, rk.clip(keys, 0, reach), 0)

    def write(units: Tile, counts: Tile, *columns: Tile | int) -> None:
        for column, values in enumerate(columns):
            memory.scatter(schedule, (units, column), values, mask=counts)

    totals = rk.zeros((_ITEMS,))
    for first in range(0, count, _ITEMS):
        totals += keys_of(first + rk.arange(_ITEMS))
    shares_per_key = shares / rk.maximum(rk.sum(totals), 1)

    used = 0
    for are_split in (True, False):
        for first in range(0, count, _ITEMS):
            items = first + rk.arange(_ITEMS)
            keys = keys_of(items)
            wanted = rk.round(keys * shares_per_key).astype("i32")
            splits = rk.clip(wanted, 1, worthwhile_splits(keys, rows))
            splits = rk.where((items < count) & ((splits > 1) == are_split), splits, 0)
            starts = used + cumsum(splits, 0) - splits
            for split in range(rk.max(splits)):
                write(starts + split, split < splits, items, split, splits)
            used += rk.sum(splits)
    for first in range(used, schedule.shape[0], _ITEMS):
        memory.store(schedule, (first, 0), rk.zeros((_ITEMS, COLUMNS), "i32"))


serve_any_size(schedule_splits, schedule=0)
