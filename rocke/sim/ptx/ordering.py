"""What each wave knows to be finished on sm_90, where knowledge also passes through mbarriers.

Each wave is four agents, and each mbarrier is one, for the copies that complete on it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from rocke.sim.llvm.program import Instruction
from rocke.sim.memory.ordering import Ordering
from rocke.sim.values import Array, first_true

if TYPE_CHECKING:
    from rocke.sim.ptx.mbarrier import Mbarrier
    from rocke.sim.strand import Strand

# A wave's loads and stores; its wgmmas; the stores that it has proxy-fenced; how far it has run.
ORDINARY, WGMMA, FENCED, PROGRESS = range(4)
MAX_MBARRIERS = 128
WARPGROUP_WAVES = 4
_NEVER = np.iinfo(np.int32).max


class PtxOrdering(Ordering):
    """Lanes run independently, so a wave knows its own accesses only up to its last barrier."""

    def __init__(self, groups: int, waves: int) -> None:
        super().__init__(groups, waves)
        self.first_mbarrier_agent = (PROGRESS + 1) * waves
        self.known = np.zeros((groups, waves, self.first_mbarrier_agent + MAX_MBARRIERS), np.int32)
        self.counter("wgmma")  # The first counter has the channel WGMMA.
        self.mbarriers: dict[int, Mbarrier] = {}
        self.phases_completed = 0
        self.last_wgmma, self.last_wgmma_fence = np.zeros((2, groups, waves), np.int32)
        self.wgmma_shapes: dict[int, tuple[int, int, int]] = {}
        # For each lane: twice the address of the mbarrier that it waits on, plus the parity.
        self.awaited = np.full((groups, waves, 32, 1), -1)
        # For each lane: its first access since a barrier, and its first store since a proxy fence.
        self._unsynced, self._unfenced = np.full((2, groups, waves, 32, 1), _NEVER, np.int32)
        self._barrier_of = np.full((groups, waves), -1)

    def agents(self, channel: int) -> Array:
        return channel * self.waves + self.own

    def active(self, strand: Strand) -> Array:
        return np.broadcast_to(self._active(strand), (self.groups, self.waves))

    def finished_wgmma(self) -> Array:
        return self.known[:, self.own, self.agents(WGMMA)]

    def note_access(self, mask: Array | None, is_write: bool) -> None:
        """Count the ordinary access that was recorded last."""
        for first in (self._unsynced, self._unfenced)[: 1 + is_write]:
            np.minimum(first, self.clock, out=first, where=True if mask is None else mask)

    def released(self, lanes: Array) -> Array:
        """What some lanes of each wave can vouch for: not the others' latest accesses."""
        known = self.known.copy()
        others = np.where(lanes, _NEVER, self._unsynced).min(axis=(2, 3))
        known[:, self.own, self.own] = np.minimum(others - 1, self.clock)
        known[:, self.own, self.agents(PROGRESS)] = self.clock
        return known

    def fence_proxy(self, strand: Strand) -> None:
        active, agents = self._active(strand), self.agents(FENCED)
        np.copyto(self._unfenced, _NEVER, where=True if strand.mask is None else strand.mask)
        fenced = np.minimum(self._unfenced.min(axis=(2, 3)) - 1, self.clock)
        self.known[:, self.own, agents] = np.where(active, fenced, self.known[:, self.own, agents])

    def sync_waves(self, strand: Strand) -> None:
        """Order the lanes within each of the strand's waves."""
        active = self.active(strand)
        self.known[active] = self.released(np.ones((1, 1, 1, 1), bool))[active]
        self._unsynced[active] = _NEVER

    def arrive(self, strand: Strand, at: Instruction, barrier: int, expected_waves: int) -> None:
        self._require_converged(strand, at)
        self.sync_waves(strand)
        active = self.active(strand)
        self._barrier_of[active], self._arrived[active] = barrier, True
        here = self._barrier_of == barrier
        count = here.sum(axis=1, keepdims=True)
        if index := first_true(here & (count > expected_waves)):
            fact = f"more than the {expected_waves} waves that it expects reach barrier {barrier}"
            raise strand.fault(at, index, fact)
        leaving = here & (count == expected_waves)
        joined = (self.known * leaving[:, :, None]).max(axis=1, keepdims=True)
        np.copyto(self.known, joined, where=leaving[:, :, None])
        self._barrier_of[leaving], self._arrived[leaving], self._may_pass[leaving] = -1, False, True

    def pass_barrier(self, strand: Strand) -> Array | None:
        active = self._active(strand)
        passing = self._may_pass & active
        self._may_pass &= ~passing
        return None if (passing == active).all() else passing[:, :, None, None]

    def finish(self, strand: Strand) -> None:
        if index := first_true(self.last_wgmma > self.finished_wgmma()):
            raise strand.fault(
                self.events[self.last_wgmma[index]],
                index,
                "this wgmma is still in flight when the wave ends",
                "run wgmma.commit_group and then wgmma.wait_group 0",
            )
        for mbarrier in self.mbarriers.values():
            mbarrier.require_copies_seen(strand, self.known.max(axis=1), "the workgroup ends")


def ordering_of(strand: Strand) -> PtxOrdering:
    return cast(PtxOrdering, strand.batch.ordering)
