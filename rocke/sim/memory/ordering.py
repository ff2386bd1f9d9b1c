"""What each wave knows to be finished: the happens-before model for LDS.

Every LDS access gets the next time on a clock. An agent is one wave's own accesses, or its
copies on one wait counter, and each agent's accesses finish in order. So what a wave knows is
one time for each agent.
"""

from __future__ import annotations

import numpy as np

from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.llvm.program import Instruction
from rocke.sim.values import Array, first_true

MAX_COUNTERS = 3
_FOREVER = np.iinfo(np.int32).max


class _Counter:
    """A hardware counter of operations that finish in order."""

    def __init__(self, channel: int, groups: int, waves: int) -> None:
        self.channel = channel
        self.issued = np.zeros((groups, waves), np.int64)
        # The time of each copy in flight, and its place in each wave's queue (0 for none).
        self.in_flight: list[tuple[int, Array]] = []


class Ordering:
    """The vector clocks of a batch's waves.

    Arrays have the axes (workgroup, wave), and `known` then has one for the agent.
    """

    def __init__(self, groups: int, waves: int) -> None:
        self.groups = groups
        self.waves = waves
        self.events: list[Instruction] = [Instruction("start")]
        self.same_in_all_groups = True
        self.counters: dict[str, _Counter] = {}
        self.known = np.zeros((groups, waves, (1 + MAX_COUNTERS) * waves), np.int32)
        self.own = np.arange(waves)
        self.known[:, self.own, self.own] = _FOREVER
        self.waited = np.zeros((groups, waves), np.int32)
        self.fenced = np.zeros_like(self.waited)
        self.scope_starts: dict[str, Array] = {}
        self._offered = np.zeros((groups, 1 + MAX_COUNTERS, waves), np.int32)
        self._published = np.zeros_like(self._offered)
        self._arrived = np.zeros((groups, waves), bool)
        self._may_pass = np.zeros_like(self._arrived)

    @property
    def clock(self) -> int:
        return len(self.events) - 1

    def record(self, access: Instruction) -> int:
        """Advance the clock for an access, and return its time."""
        self.events.append(access)
        return self.clock

    def _active_waves(self, active: ActiveLanes) -> Array:
        waves = active.waves()
        if waves is None:
            return np.ones((1, 1), bool)
        self.same_in_all_groups &= waves.shape[0] == 1
        return waves[:, :, 0, 0]

    def counter(self, name: str) -> _Counter:
        if name not in self.counters:
            self.counters[name] = _Counter(len(self.counters) + 1, self.groups, self.waves)
        return self.counters[name]

    def counter_name(self, channel: int) -> str:
        return list(self.counters)[channel - 1]

    def issue_load(self, active: ActiveLanes, name: str) -> None:
        """Count an operation that does not write LDS. It matters only behind a copy."""
        counter = self.counters.get(name)
        if counter and counter.in_flight:
            counter.issued += self._active_waves(active)

    def issue_copy(self, active: ActiveLanes, name: str) -> None:
        """Count the copy that was recorded last."""
        counter = self.counter(name)
        waves_here = self._active_waves(active)
        counter.issued += waves_here
        counter.in_flight.append((self.clock, np.where(waves_here, counter.issued, 0)))

    def wait_for_copies(self, active: ActiveLanes, name: str, allowed: int) -> None:
        """Finish all but the last `allowed` operations on a counter."""
        counter = self.counters.get(name)
        if not (counter and counter.in_flight):
            return
        finished = np.where(self._active_waves(active), counter.issued - allowed, 0)
        agents = counter.channel * self.waves + self.own
        known = self.known[:, self.own, agents]
        remaining = []
        for time, place in counter.in_flight:
            left = np.where(place > finished, place, 0)
            known[left != place] = time
            if left.any():
                remaining.append((time, left))
        self.known[:, self.own, agents] = known
        counter.in_flight = remaining

    def wait_for_lds(self, active: ActiveLanes) -> None:
        np.copyto(self.waited, self.clock, where=self._active_waves(active))

    def fence(self, active: ActiveLanes) -> None:
        """Keep the compiler from moving the accesses so far past a later barrier."""
        np.copyto(self.fenced, self.clock, where=self._active_waves(active))

    def start_scope(self, active: ActiveLanes, scope: str) -> None:
        starts = self.scope_starts.setdefault(scope, np.zeros_like(self.waited))
        np.copyto(starts, self.clock, where=self._active_waves(active))

    def _require_converged(self, active: ActiveLanes, at: Instruction) -> None:
        if active.mask is not None and active.mask.shape[2] > 1:
            lanes = np.arange(self.waves * active.batch.shape.lanes).reshape(1, self.waves, -1, 1)
            present = active.mask.any(axis=2, keepdims=True) & (lanes < active.batch.threads)
            if index := first_true(present & ~active.mask):
                raise active.fault(
                    at,
                    index,
                    "divergent barrier: other lanes of the wave reach it without this one",
                    "move the barrier out of the control flow that depends on the lane",
                )

    def signal(self, active: ActiveLanes, at: Instruction) -> None:
        """Arrive at the workgroup's barrier, and offer the other waves what has finished."""
        self._require_converged(active, at)
        waves_here = self._active_waves(active)
        if index := first_true(waves_here & (self._arrived | self._may_pass)):
            raise active.fault(at, index, "the barrier is signalled twice with no wait between")
        finished = self.known.reshape(self.groups, self.waves, -1, self.waves).diagonal(0, 1, 3)
        np.copyto(self._offered, finished, where=waves_here[:, None])
        np.copyto(self._offered[:, 0], np.minimum(self.waited, self.fenced), where=waves_here)
        self._arrived |= waves_here
        complete = self._arrived.all(axis=1)
        self._published[complete] = self._offered[complete]
        self._arrived[complete] = False
        self._may_pass[complete] = True

    def pass_barrier(self, active: ActiveLanes) -> Array | None:
        """Let through the active waves whose workgroup has all arrived."""
        waves_here = self._active_waves(active)
        passing = self._may_pass & waves_here
        published = self._published.reshape(self.groups, 1, -1)
        np.maximum(self.known, published, out=self.known, where=passing[:, :, None])
        self._may_pass &= ~passing
        return None if (passing == waves_here).all() else passing[:, :, None, None]

    def absent_wave(self, group: int) -> int:
        return int(self._arrived[group].argmin())

    def finish(self, active: ActiveLanes) -> None:
        """Check the batch after its last wave has ended."""
        for name, counter in self.counters.items():
            for time, place in counter.in_flight:
                if index := first_true(place > 0):
                    raise active.fault(
                        self.events[time],
                        index,
                        "this copy to LDS is still in flight when the wave ends",
                        f"wait for {name} to reach 0 before the end of the kernel",
                    )
