"""Counts LDS bank conflicts and global transactions for each instruction."""

from __future__ import annotations

from collections import defaultdict
from functools import cache

import numpy as np

from rocke.catalog import ArchTarget
from rocke.errors import Location
from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.llvm.program import Instruction
from rocke.sim.report import LineCounts, Traffic
from rocke.sim.sources import Sources
from rocke.sim.values import Array

BANK_BYTES = 4
TRANSACTION_BYTES = 128
_MAX_ACCESS_BYTES = 16


@cache
def _phases(basis: tuple[int, ...], wave_size: int) -> Array:
    """The lanes of a wave, with one row for each group that is served together."""
    span = {0}
    for mask in basis:
        span |= {lane ^ mask for lane in span}
    return np.array(sorted({tuple(sorted(lane ^ s for s in span)) for lane in range(wave_size)}))


def _units(address: Array, size: int, mask: Array | None, unit: int) -> Array:
    """The aligned units that each lane touches, with repeats, and -1 for inactive lanes."""
    reach = np.array([*range(0, size - 1, unit), size - 1])
    units: Array = (address + reach) // unit
    return units if mask is None else np.where(mask, units, -1)


def _distinct(units: Array) -> tuple[Array, Array]:
    """Each row sorted, and a mask of the first occurrence of each unit."""
    ordered = np.sort(units, axis=-1)
    return ordered, np.diff(ordered, axis=-1, prepend=-1) != 0


def _copies(active: ActiveLanes, units: Array) -> int:
    """How many waves each row of `units` stands for."""
    groups, waves, _ = active.batch.shape
    return int(groups * waves // (units.shape[0] * units.shape[1]))


class TrafficCounters:
    """Sums the traffic of each instruction over a launch."""

    def __init__(self, target: ArchTarget) -> None:
        self.target = target
        self._totals: dict[tuple[Instruction, bool], Traffic] = defaultdict(Traffic)

    def global_access(
        self,
        active: ActiveLanes,
        at: Instruction,
        address: Array,
        size: int,
        mask: Array | None,
        is_write: bool,
    ) -> None:
        units = _units(address, size, mask, TRANSACTION_BYTES)
        _, is_new = _distinct(units.reshape(*units.shape[:2], -1))
        per_wave = is_new.sum(axis=-1)
        copies = _copies(active, units)
        self._totals[at, is_write] += Traffic(
            global_accesses=int(np.count_nonzero(per_wave)) * copies,
            global_transactions=int(per_wave.sum()) * copies,
        )

    def lds_access(
        self,
        active: ActiveLanes,
        at: Instruction,
        address: Array,
        size: int,
        mask: Array | None,
        is_write: bool,
    ) -> None:
        # LLVM splits an access that is wider than an instruction or than its alignment.
        is_plain = at.opcode in ("load", "store")
        width = min(size, _MAX_ACCESS_BYTES, at.align if is_plain else size)
        served = max(1 << (width - 1).bit_length(), BANK_BYTES)
        banks = self.target.lds_banks
        wave_size = self.target.wave_size
        adjacent = min(banks * BANK_BYTES // served, wave_size)
        basis = tuple(1 << bit for bit in range(adjacent.bit_length() - 1))
        if not is_write:
            basis = tuple(self.target.lds_read_phases.get(served, basis))
        phases = _phases(basis, wave_size)
        for start in range(0, size, width):
            words = active.spread(
                _units(address + start, min(width, size - start), mask, BANK_BYTES)
            )
            grouped = words[:, :, phases].reshape(-1, phases.shape[1] * words.shape[3])
            ordered, is_new = _distinct(grouped)
            bank_ids = np.arange(len(grouped))[:, None] * banks + ordered % banks
            load = np.bincount(bank_ids[is_new], minlength=len(grouped) * banks).reshape(-1, banks)
            copies = _copies(active, words)
            self._totals[at, is_write] += Traffic(
                lds_accesses=int((words.max(axis=(2, 3)) >= 0).sum()) * copies,
                lds_conflict_cycles=int(np.maximum(load.max(axis=1) - 1, 0).sum()) * copies,
            )

    def by_line(self, sources: Sources) -> tuple[LineCounts, ...]:
        """The totals of each source line, in the order of the source."""
        reads: dict[Location | None, Traffic] = defaultdict(Traffic)
        writes: dict[Location | None, Traffic] = defaultdict(Traffic)
        for (instruction, is_write), traffic in self._totals.items():
            place = sources.place(instruction)
            line = place._replace(column=0, width=1) if place else None
            totals = writes if is_write else reads
            totals[line] += traffic
        lines = sorted({*reads, *writes}, key=lambda line: (line is None, line))
        return tuple(LineCounts(at=line, reads=reads[line], writes=writes[line]) for line in lines)
