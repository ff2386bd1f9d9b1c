"""How one load travels through LDS, and where its buffer lies in a ring."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from rocke.catalog.memory import MBARRIER, MemoryOp
from rocke.integers import align_up, ceil_div
from rocke.ir.known import Known
from rocke.ir.lds_access import Access
from rocke.ir.types import Shape, TileType
from rocke.layout.shared import VECTOR_BYTES, SharedLayout
from rocke.layout.thread import ThreadLayout

_MAX_NARROW_ACCESSES = 64


class Bands(NamedTuple):
    """An iteration copies one of `count` bands of a tile's rows, `count` steps wide."""

    count: int  # type: ignore[assignment]  # It hides tuple.count.
    tiles: int
    """For how many such wide tiles LDS has room. Both numbers are powers of two."""


class CopyPlan(NamedTuple):
    """Copies count in units: bytes for packed elements, and otherwise elements."""

    instruction: MemoryOp | None
    """An asynchronous copy, or None to go through registers."""
    shared: SharedLayout
    read: Access | None
    """None where a matrix instruction reads LDS by itself."""
    units: TileType
    axis: int
    """The axis of the tile along which a thread moves several units at once."""
    vector: int
    """That number of units. A vector that crosses the tensor's edge is copied as zeros."""
    layout: ThreadLayout
    """Which thread copies which units. It is empty where an engine copies whole tiles."""
    waves: int
    """How many waves share the copy."""
    exact: bool
    """Whether no vector can cross an edge, so that none needs patching."""
    known: tuple[Known, ...]
    is_rolled: bool = False
    """Whether a loop copies all of the units when they are needed, as a patch does."""
    forward_axes: tuple[int, ...] = ()
    """The memref's axes along which the copy cannot start before the tensor. A patch then does."""
    extents: Shape = ()
    """If the tile is padded, how much of it is copied. The rest becomes zeros."""
    other_reads: tuple[tuple[ThreadLayout, Access], ...] = ()
    """Further layouts in which the tile is read, each with how."""
    bands: Bands | None = None
    """If set, `shared`, `units`, `layout` and `known` are those of one band."""
    for_cuts: MemoryOp | None = None
    """A tensor map does not end where a window does. So lanes copy the tiles that its edge cuts."""

    def read_in(self, layout: ThreadLayout) -> Access | None:
        others = (read for other, read in self.other_reads if other.threads == layout.threads)
        return next(others, self.read)

    @property
    def is_tensor_gather(self) -> bool:
        return bool(self.instruction and self.instruction.max_indices)

    @property
    def patched(self) -> CopyPlan:
        """The plan of what a patch covers: the tile, or all bands of a wide one."""
        if not self.bands:
            return self
        shape = list(self.shared.shape)
        shape[1 - self.axis] *= self.bands.count
        shared, units = (
            self.shared._replace(shape=tuple(shape)),
            self.units._replace(shape=tuple(shape)),
        )
        return self._replace(shared=shared, units=units, bands=None)

    @property
    def vectors_per_thread(self) -> int:
        return prod(self.layout.local_shape(self.units.shape)) // self.vector

    @property
    def has_many_narrow_accesses(self) -> bool:
        """Whether registers could not hold what a thread fetches."""
        is_narrow = self.vector * self.units.dtype.bits < 8 * VECTOR_BYTES
        is_long = self.vectors_per_thread > _MAX_NARROW_ACCESSES
        return self.instruction is None and is_narrow and is_long

    @property
    def size_bytes(self) -> int:
        """Threads that have nothing to copy get a spare area, which saves a branch."""
        size = self.shared.size_bytes
        if self.counted_copies and not self.layout.threads:  # Each wave copies a row or more.
            size = max(size, self.waves * self.shared.pitch_bytes)
        size = align_up(size, self.shared.alignment_bytes)
        if self.bands:
            size *= self.bands.count * self.bands.tiles
        return size << self.layout.copies_mask.bit_count()

    @property
    def counter(self) -> str:
        """What its copies complete on. It is empty for those through registers."""
        return self.instruction.counter if self.instruction else ""

    @property
    def uses_mbarrier(self) -> bool:
        return self.counter == MBARRIER

    @property
    def is_by_lanes(self) -> bool:
        """Whether lanes may copy it asynchronously, though it arrives on an mbarrier."""
        return any(it and it.kind == "lane_copy" for it in (self.instruction, self.for_cuts))

    @property
    def needs_store_fence(self) -> bool:
        """Hardware that reads LDS by itself, or refills it, sees stores only after a fence."""
        return self.shared.has_hardware_swizzle and not (self.uses_mbarrier and self.exact)

    @property
    def counted_copies(self) -> int:
        """By how much a tile raises the wait counter of each wave that copies it."""
        if self.instruction is None or self.uses_mbarrier:
            return 0
        if most := self.instruction.max_indices:  # One more copy writes the rows of zeros.
            return ceil_div(self.shared.rows // self.waves, most) + 1
        if not self.layout.threads:
            return 1
        # Lanes write side by side, so they fill any padding too.
        return self.vectors_per_thread * self.shared.pitch_bytes // self.shared.panel_bytes


class Buffer(NamedTuple):
    """One load's part of each stage of a ring; or with bands, its place behind the stages."""

    plan: CopyPlan
    tile: TileType
    k_axis: int | None
    """Set where a matrix instruction reads the tile from LDS."""
    offset: int
    mbarrier: int | None = None
    """Where in the stage the mbarrier lies on which its copies arrive."""
