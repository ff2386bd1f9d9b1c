"""Which tile of queries a workgroup takes, and when. Most of this runs inside a kernel.

A matrix is one head of one item of the batch, or of all items if they are packed. Under a causal
mask, later tiles take longer.
"""

from math import gcd
from typing import NamedTuple

from rocke.language import functions as rk
from rocke.language.values import Tensor
from rocke.library.attention.sequences import entry

_CYCLING_TURNS = 3  # Times the number of tiles in a sequence.
SECTION_TURNS = 4  # With fewer tiles a worker in the last section, the workers end unevenly.


def cycling_workers(tiles: int, lengths: int, slots: int) -> int | None:
    """For short causal sequences: as many workers as meet each of the `lengths` of tile in turn.

    That is even enough if each takes many, and spares them working out a better order.
    """
    if tiles < _CYCLING_TURNS * lengths * slots:
        return None
    return next(count for count in range(slots, 0, -1) if gcd(count, lengths) == 1)


class Tiles(NamedTuple):
    """All tiles of a launch, in sections of matrices whose keys and values share the L2 cache."""

    matrices: int
    per_matrix: int
    section: int
    """How many matrices make a section. Only the first may have fewer."""


class _Section(NamedTuple):
    first: int
    matrices: int


def in_turn(work: int, tiles: Tiles) -> tuple[int, int]:
    """The matrix and the tile in it, where all tiles take equally long, or workers take many."""
    return work // tiles.per_matrix, work % tiles.per_matrix


def longest_first(work: int, tiles: Tiles) -> tuple[int, int]:
    """The same for causal tiles that the device deals out, each to the first free compute unit."""
    section = _section_at(work, tiles)
    return _ranked(work - section.first * tiles.per_matrix, section, tiles)


def balanced(work: int, tiles: Tiles, workers: int) -> tuple[int, int]:
    """The same for causal tiles, if each of `workers` takes every such `work` from its own on.

    A worker takes pairs of tiles, as far above a section's average length as below it. That would
    end unevenly, so what is left of the last section goes longest first, back and forth.
    """
    total = tiles.matrices * tiles.per_matrix
    before_last = total - min(tiles.section, tiles.matrices) * tiles.per_matrix
    paired = min(rk.cdiv(before_last, 2 * workers), total // (2 * workers)) * 2 * workers
    turn, worker = work // workers, work % workers
    if work < paired:
        position = (turn // 2 * workers + worker) * 2 + turn % 2
    else:  # Only the last turn may be short, so it goes forth.
        goes_back = ((total - 1) // workers - turn) % 2 == 1
        position = turn * workers + (workers - 1 - worker if goes_back else worker)

    section = _section_at(position, tiles)
    start = section.first * tiles.per_matrix
    index, middle = position - start, section.matrices * tiles.per_matrix // 2
    if work < paired:  # From the middle outwards.
        rank = middle + index // 2 if index % 2 == 0 else middle - 1 - index // 2
    else:  # Around the gap that the pairs left.
        gap = max(paired - start, 0)
        rank = index - gap if index - gap < middle - gap // 2 else index
    return _ranked(rank, section, tiles)


def packed_tiles(tokens: int, items: int, rows: int) -> int:
    """Item i's tiles count from offsets[i] // rows + i, which leaves room for ragged ones."""
    return tokens // rows + items


def owner(tile: int, offsets: Tensor, rows: int) -> tuple[int, int]:
    """The item that has this one of the packed tiles, and the tile in it, which may be empty."""
    low, high = 0, offsets.shape[0] - 1
    while high - low > 1:
        middle = low + (high - low) // 2
        is_later = max(entry(offsets, middle), 0) // rows + middle > tile
        low, high = (low, middle) if is_later else (middle, high)
    return low, tile - (max(entry(offsets, low), 0) // rows + low)


def _section_at(position: int, tiles: Tiles) -> _Section:
    later = (tiles.matrices - 1 - position // tiles.per_matrix) // tiles.section
    stop = tiles.matrices - later * tiles.section
    matrices = min(tiles.section, stop)
    return _Section(stop - matrices, matrices)


def _ranked(rank: int, section: _Section, tiles: Tiles) -> tuple[int, int]:
    """The tile with this many before it, in a section that is sorted longest first."""
    matrix = section.first + rank % section.matrices
    return matrix, tiles.per_matrix - 1 - rank // section.matrices
