"""Plans a problem's launches, so that a number of keys takes only a few integer operations."""

from __future__ import annotations

from functools import lru_cache
from math import isqrt
from typing import Any, NamedTuple

from rocke.catalog.target import grid_limits, typical_card
from rocke.integers import align_up, ceil_div, next_power_of_two, power_of_two_part
from rocke.library.attention.order import SECTION_TURNS
from rocke.library.attention.problem import Problem
from rocke.library.attention.schedule import MIN_KEYS_PER_SPLIT, MIN_KEYS_TO_SPLIT, POOL
from rocke.library.attention.softmax import Loop
from rocke.library.attention.tiling import (
    Tiling,
    for_quantized,
    packed_tiling,
    paged_prefill_tiling,
    paired_tiling,
    prefill_tiling,
    suitable_height,
)
from rocke.runtime.launch_cache import MAX_LAUNCHES

_MANY_QUERIES = 128
_BUSY_SHARE = 0.7  # With workgroups on this share of the compute units, memory is busy.
_SPLIT_COST = 0.02  # Of a tile's time, for each further split.
_MAX_EVENING_SPLITS = 8  # Of tiles that fill the device, to even out their last round.
_MAX_UNEVEN_ROUNDS = 4  # After more, the last one matters little.
_EVENING_ROUNDS = 2  # Of the device. A sequence longer than a tile's share of so many is split.
_COMBINED_ELEMS = 64  # Of partial sums, that a lane loads together.
_VECTOR_ELEMS = 4
_MIN_TOGETHER, _MAX_TOGETHER = 2, 16


class Launch(NamedTuple):
    """One of the kernels, with its tiles."""

    tiles: int
    """For each item of the batch."""
    rows: int
    """The most that a tile has."""
    slots: int
    """How many workgroups the device holds."""
    is_persistent: bool
    keywords: dict[str, Any]


class Plan(NamedTuple):
    problem: Problem
    packed: Launch
    prefill: Launch | None
    """For keys that are not split. None if `packed` serves then too."""
    max_splits: int
    items_per_launch: int
    """The most items of the batch that one grid holds."""
    l2_bytes: int

    def splits(self, keys: int) -> int:
        """One workgroup reads all splits of a tile, and a row of one costs as much as two keys."""
        if keys < MIN_KEYS_TO_SPLIT:
            return 1
        worthwhile = min(keys // MIN_KEYS_PER_SPLIT, isqrt(keys // (2 * self.packed.rows)))
        return max(min(self.max_splits, worthwhile), 1)

    def shares(self, items: int, keys: int) -> int:
        """Into how many a schedule cuts the keys of a pool of items. 0 for no schedule.

        Where equal items would not be split, one that is much longer than the others still is.
        """
        if self.problem.has_known_keys or keys < MIN_KEYS_TO_SPLIT:
            return 0
        splits, pool = self.splits(keys), min(items, POOL)
        tiles = items * self.packed.tiles
        evening = min(_EVENING_ROUNDS * self.problem.compute_units * pool // tiles, pool)
        shares = pool * splits if splits > 1 else evening
        return shares if shares > 1 else 0

    def section(self, keys: int, workers: int | None) -> int:
        """How many heads take their causal tiles together: those that fill half of L2."""
        problem = self.problem
        head_bytes = 2 * keys * (problem.key_size + problem.value_size)
        heads = max(self.l2_bytes // 2 // max(head_bytes, 1), 1) * problem.group
        if workers and self.prefill:
            needed = ceil_div(SECTION_TURNS * workers * problem.heads, self.prefill.tiles)
            heads = max(heads, align_up(needed, problem.group))
        return min(heads, self.items_per_launch * problem.heads)


@lru_cache(MAX_LAUNCHES)
def best_plan(problem: Problem) -> Plan:
    target, size, rows = problem.target, problem.head_size, problem.group * problem.queries
    packed = packed_tiling(target, size, rows)
    prefill = prefill_tiling(target, size, suitable_height(problem.queries, problem.causal))
    if problem.page_size:
        prefill = paged_prefill_tiling(target, size)
        if packed.rows == prefill.rows:
            packed = packed._replace(keys=min(packed.keys, prefill.keys))
    if problem.is_quantized:
        packed = for_quantized(target, packed, size, rows, problem.has_blocks)
        prefill = for_quantized(target, prefill, size, prefill.rows, problem.has_blocks)
    elif not problem.has_known_keys:
        is_crowded = problem.batch * problem.kv_heads > problem.compute_units
        packed = paired_tiling(target, size, packed, is_crowded)
        # Only the device can deal out tiles of unknown lengths evenly.
        prefill = prefill._replace(is_persistent=False)
    return plan_with(problem, packed, prefill)


def plan_with(problem: Problem, for_packed: Tiling, for_prefill: Tiling) -> Plan:
    target, packed = problem.target, _packed_launch(problem, for_packed)
    tiles = problem.batch * packed.tiles
    if problem.queries < _MANY_QUERIES:
        prefill, max_splits = None, _filling_splits(tiles, problem.compute_units, for_packed)
    else:
        prefill = _launch(problem, for_prefill, problem.heads, problem.queries)
        max_splits = max(packed.slots // tiles, 1)
    max_threads = max(for_packed.waves, for_prefill.waves) * target.wave_size
    units = max_splits if problem.has_known_keys else 2 * max_splits + 1
    most_per_item = max(packed.tiles * units, prefill.tiles if prefill else 0)
    items = min(max(grid_limits(target, max_threads)[0] // most_per_item, 1), problem.batch)
    return Plan(problem, packed, prefill, max_splits, items, typical_card(target.gfx).l2_bytes)


def _launch(problem: Problem, tiling: Tiling, matrices: int, rows: int) -> Launch:
    keywords = {
        "CAUSAL": problem.causal and problem.queries > 1,  # A lone query sees every key.
        "BM": tiling.rows,
        "D": problem.head_size,
        "LOOP": _loop(problem, tiling),
        "PAGE": problem.page_size,
        "waves": tiling.waves,
        "stages": tiling.stages,
        "target": problem.target,
    }
    if tiling.asks_for_residency:
        keywords["waves_per_eu"] = tiling.resident * tiling.waves // problem.target.simds_per_cu
    tiles, slots = matrices * ceil_div(rows, tiling.rows), problem.compute_units * tiling.resident
    return Launch(tiles, min(rows, tiling.rows), slots, tiling.is_persistent, keywords)


def _loop(problem: Problem, tiling: Tiling) -> Loop:
    in_one_page = problem.page_size > 0 and problem.page_size % tiling.keys == 0
    return Loop(tiling.keys, in_one_page, problem.has_low_cap)


def _packed_launch(problem: Problem, tiling: Tiling) -> Launch:
    launch = _launch(problem, tiling, problem.kv_heads, problem.group * problem.queries)
    # Dropping rows takes a way through LDS, which pays where it spares most of the stores.
    is_mostly_padding = tiling.rows >= 4 * max(launch.rows, 16)
    launch.keywords.update(
        GROUP=problem.group,
        ROWS=next_power_of_two(launch.rows) if is_mostly_padding else tiling.rows,
        COMBINED=_combined(problem, tiling, launch.rows),
        # Where memory sets the pace, masks cost nothing, and one loop keeps its loads in flight.
        MASKS_ALL=tiling.rows < _MANY_QUERIES,
    )
    return launch


def _combined(problem: Problem, tiling: Tiling, rows: int) -> tuple[int, int]:
    """How many splits and rows are loaded together. A lane has at least a vector of each split."""
    target, size = problem.target, next_power_of_two(problem.head_size)
    threads = tiling.waves * target.wave_size
    is_short_of_registers = tiling.asks_for_residency or problem.is_quantized
    most = _COMBINED_ELEMS * threads // size // (2 if is_short_of_registers else 1)
    rows = max(next_power_of_two(rows), ceil_div(_VECTOR_ELEMS * threads, size))
    rows = min(rows, power_of_two_part(tiling.rows), most // _MIN_TOGETHER)
    return min(most // rows, _MAX_TOGETHER), rows


def _filling_splits(tiles: int, compute_units: int, tiling: Tiling) -> int:
    """The splits with which the device ends soonest. Each costs time, so these are few."""
    slots = compute_units * tiling.resident
    wanted = compute_units * (tiling.resident - tiling.spare)
    if tiles <= slots:
        return max(wanted // tiles, 1)
    if tiles > _MAX_UNEVEN_ROUNDS * slots:
        return 1

    def time(splits: int) -> float:
        rounds, rest = divmod(tiles * splits, slots)
        last_round = max(rest, _BUSY_SHARE * wanted) / slots if rest else 0
        return (rounds + last_round) / splits * (1 + _SPLIT_COST * (splits - 1))

    return min(range(1, _MAX_EVENING_SPLITS + 1), key=time)
