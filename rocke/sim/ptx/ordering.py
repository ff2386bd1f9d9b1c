"""What each wave knows to be finished on sm_90, where knowledge also passes through mbarriers.

Each wave is five agents, and each mbarrier is one, for the copies that complete on it.
"""

from __future__ import annotations

import numpy as np

from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.llvm.program import Instruction
from rocke.sim.memory.ordering import Ordering
from rocke.sim.values import Array, first_true

# A wave's loads and stores; its wgmmas; the reads of its tensor stores; the stores that it has
# proxy-fenced; how far it has run.
ORDINARY, WGMMA, TENSOR_STORE, FENCED, PROGRESS = range(5)
MAX_MBARRIERS = 128
WARPGROUP_WAVES = 4
_NEVER = np.iinfo(np.int32).max


class _Barrier:
    """One of a workgroup's numbered barriers."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        groups, waves, agents = shape
        # When each wave arrived, in this use and in the last complete one. 0 is not at all.
        self.arrivals, self.last_arrivals = np.zeros((2, groups, waves), np.int32)
        self.waiting = np.zeros((groups, waves), bool)
        self.gathered = np.zeros((groups, 1, agents), np.int32)


class PtxOrdering(Ordering):
    """The vector clocks of sm_90.

    Lanes run independently, so a wave knows its own accesses only up to its last barrier.
    """

    def __init__(self, groups: int, waves: int) -> None:
        super().__init__(groups, waves)
        self.first_mbarrier_agent = (PROGRESS + 1) * waves
        self.known = np.zeros((groups, waves, self.first_mbarrier_agent + MAX_MBARRIERS), np.int32)
        self.counter("wgmma")  # The first counter has the channel WGMMA.
        self.phases_completed = 0
        self.has_lane_copies = False
        self.last_wgmma, self.last_wgmma_fence = np.zeros((2, groups, waves), np.int32)
        self.wgmma_shapes: dict[int, tuple[int, int, int]] = {}
        # For each lane: twice the address of the mbarrier that it waits on, plus the parity.
        self.awaited = np.full((groups, waves, 32, 1), -1)
        # For each lane: its first access since a barrier, and its first store since a proxy fence.
        self._unsynced, self._unfenced = np.full((2, groups, waves, 32, 1), _NEVER, np.int32)
        # For each wave: the time up to which its lanes have waited for their tensor stores' reads.
        self.stores_read = np.zeros((groups, waves), np.int32)
        self._barriers: dict[int, _Barrier] = {}
        # For each wave: the registers that setmaxnreg has added, and those that it waits for.
        self.extra_registers, self.awaited_registers = np.zeros((2, groups, waves), np.int32)

    def agents(self, channel: int) -> Array:
        return channel * self.waves + self.own

    def active_waves(self, active: ActiveLanes) -> Array:
        return np.broadcast_to(self._active_waves(active), (self.groups, self.waves))

    def finished_wgmma(self) -> Array:
        return self.known[:, self.own, self.agents(WGMMA)]

    def note_access(self, mask: Array | None, is_write: bool) -> None:
        """Count the ordinary access that was recorded last."""
        where = True if mask is None else mask
        np.minimum(self._unsynced, self.clock, out=self._unsynced, where=where)
        if is_write:
            np.minimum(self._unfenced, self.clock, out=self._unfenced, where=where)

    def released(self, lanes: Array) -> Array:
        """What some lanes of each wave can vouch for: not the others' latest accesses."""
        known = self.known.copy()
        others = np.where(lanes, _NEVER, self._unsynced).min(axis=(2, 3))
        learnt = known[:, self.own, self.own]  # From other waves, through mbarriers.
        known[:, self.own, self.own] = np.maximum(np.minimum(others - 1, self.clock), learnt)
        known[:, self.own, self.agents(TENSOR_STORE)] = self.stores_read
        known[:, self.own, self.agents(PROGRESS)] = self.clock
        return known

    def fence_proxy(self, active: ActiveLanes) -> None:
        waves_here = self._active_waves(active)
        agents = self.agents(FENCED)
        np.copyto(self._unfenced, _NEVER, where=True if active.mask is None else active.mask)
        fenced = np.minimum(self._unfenced.min(axis=(2, 3)) - 1, self.clock)
        self.known[:, self.own, agents] = np.where(
            waves_here, fenced, self.known[:, self.own, agents]
        )
        if self.has_lane_copies:  # Those who copy cannot fence, so a fence covers what is known.
            whole = True if active.mask is None else active.mask.all(axis=2)
            known_fenced = self.known[:, :, agents[0] : agents[-1] + 1]
            np.maximum(known_fenced, self.known[:, :, : self.waves], out=known_fenced, where=whole)

    def sync_waves(self, active: ActiveLanes) -> None:
        """Order the lanes within each of the active waves."""
        waves_here = self.active_waves(active)
        self.known[waves_here] = self.released(np.ones((1, 1, 1, 1), bool))[waves_here]
        self._unsynced[waves_here] = _NEVER

    def arrive(
        self, active: ActiveLanes, at: Instruction, number: int, expected_waves: int, waits: bool
    ) -> None:
        """Arrive at a barrier. A wave that `waits` stays until all have, and learns from them."""
        self._require_converged(active, at)
        time = self.record(at)
        self.sync_waves(active)
        waves_here = self.active_waves(active)
        if number not in self._barriers:
            self._barriers[number] = _Barrier(self.known.shape)
        barrier = self._barriers[number]
        present = waves_here | (barrier.arrivals > 0)
        count = present.sum(axis=1, keepdims=True)
        if index := first_true(present & (count > expected_waves)):
            message = f"more than the {expected_waves} waves that it expects reach barrier {number}"
            raise active.fault(at, index, message)
        progress = self.known[:, :, self.agents(PROGRESS)]
        is_early = (progress < barrier.last_arrivals[:, None]).any(axis=2) | (barrier.arrivals > 0)
        if index := first_true(waves_here & is_early):
            raise active.fault(
                at,
                index,
                f"this arrival could count toward the last use of barrier {number}, "
                "which the wave has not seen complete",
                "use another barrier, or first wait for a wave that has passed this one",
            )
        barrier.arrivals[waves_here] = time
        joined = np.where(waves_here[:, :, None], self.known, 0).max(axis=1, keepdims=True)
        np.maximum(barrier.gathered, joined, out=barrier.gathered)
        if waits:
            barrier.waiting |= waves_here
            self._arrived |= waves_here
        complete = count[:, 0] == expected_waves
        leaving = barrier.waiting & complete[:, None]
        np.copyto(self.known, barrier.gathered, where=leaving[:, :, None])
        self._arrived[leaving] = barrier.waiting[leaving] = False
        self._may_pass[leaving] = True
        barrier.last_arrivals[complete] = barrier.arrivals[complete]
        barrier.arrivals[complete] = barrier.gathered[complete] = 0

    def pass_barrier(self, active: ActiveLanes) -> Array | None:
        waves_here = self._active_waves(active)
        passing = self._may_pass & waves_here
        self._may_pass &= ~passing
        return None if (passing == waves_here).all() else passing[:, :, None, None]

    def finish(self, active: ActiveLanes) -> None:
        if index := first_true(self.last_wgmma > self.finished_wgmma()):
            raise active.fault(
                self.events[self.last_wgmma[index]],
                index,
                "this wgmma is still in flight when the wave ends",
                "run wgmma.commit_group and then wgmma.wait_group 0",
            )
