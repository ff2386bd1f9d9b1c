"""What each wave knows to be finished: the happens-before model for LDS.

Every LDS access gets the next time on a clock. An agent is one wave's own accesses, or its
copies on one wait counter, and each agent's accesses finish in order. So what a wave knows is
one time for each agent.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rocke.sim.llvm.program import Instruction
from rocke.sim.values import Array, first_true

if TYPE_CHECKING:
    from rocke.sim.strand import Strand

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
    """Arrays have the axes (workgroup, wave), and `known` then has one for the agent."""

    def __init__(self, groups: int, waves: int) -> None:
        self.groups, self.waves = groups, waves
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
        self.events.append(access)
        return self.clock

    def _active(self, strand: Strand) -> Array:
        waves = strand.waves()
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

    def issue_load(self, strand: Strand, name: str) -> None:
        """Count an operation that does not write LDS. It matters only behind a copy."""
        counter = self.counters.get(name)
        if counter and counter.in_flight:
            counter.issued += self._active(strand)

    def issue_copy(self, strand: Strand, name: str) -> None:
        """Count the copy that was recorded last."""
        counter, active = self.counter(name), self._active(strand)
        counter.issued += active
        counter.in_flight.append((self.clock, counter.issued * active))

    def wait_for_copies(self, strand: Strand, name: str, allowed: int) -> None:
        counter = self.counters.get(name)
        if not (counter and counter.in_flight):
            return
        finished = (counter.issued - allowed) * self._active(strand)
        agents = counter.channel * self.waves + self.own
        known = self.known[:, self.own, agents]
        remaining = []
        for time, place in counter.in_flight:
            left = place * (place > finished)
            known[left != place] = time
            if left.any():
                remaining.append((time, left))
        self.known[:, self.own, agents], counter.in_flight = known, remaining

    def wait_for_lds(self, strand: Strand) -> None:
        np.copyto(self.waited, self.clock, where=self._active(strand))

    def fence(self, strand: Strand) -> None:
        """Keep the compiler from moving the accesses so far past a later barrier."""
        np.copyto(self.fenced, self.clock, where=self._active(strand))

    def start_scope(self, strand: Strand, scope: str) -> None:
        starts = self.scope_starts.setdefault(scope, np.zeros_like(self.waited))
        np.copyto(starts, self.clock, where=self._active(strand))

    def _require_converged(self, strand: Strand, at: Instruction) -> None:
        if strand.mask is not None and strand.mask.shape[2] > 1:
            lanes = np.arange(self.waves * strand.batch.shape[2]).reshape(1, self.waves, -1, 1)
            present = strand.mask.any(axis=2, keepdims=True) & (lanes < strand.batch.threads)
            if index := first_true(present & ~strand.mask):
                raise strand.fault(
                    at,
                    index,
                    "divergent barrier: other lanes of the wave reach it without this one",
                    "move the barrier out of the control flow that depends on the lane",
                )

    def signal(self, strand: Strand, at: Instruction) -> None:
        """Arrive at the workgroup's barrier, and offer the other waves what has finished."""
        self._require_converged(strand, at)
        active = self._active(strand)
        if index := first_true(active & (self._arrived | self._may_pass)):
            raise strand.fault(at, index, "the barrier is signalled twice with no wait between")
        finished = self.known.reshape(self.groups, self.waves, -1, self.waves).diagonal(0, 1, 3)
        np.copyto(self._offered, finished, where=active[:, None])
        np.copyto(self._offered[:, 0], np.minimum(self.waited, self.fenced), where=active)
        self._arrived |= active
        complete = self._arrived.all(axis=1)
        self._published[complete] = self._offered[complete]
        self._arrived[complete], self._may_pass[complete] = False, True

    def pass_barrier(self, strand: Strand) -> Array | None:
        """Let through the strand's waves whose workgroup has all arrived."""
        active = self._active(strand)
        passing = self._may_pass & active
        published = self._published.reshape(self.groups, 1, -1)
        np.maximum(self.known, published, out=self.known, where=passing[:, :, None])
        self._may_pass &= ~passing
        return None if (passing == active).all() else passing[:, :, None, None]

    def absent_wave(self, group: int) -> int:
        return int(self._arrived[group].argmin())

    def finish(self, strand: Strand) -> None:
        """Check the batch after its last wave has ended."""
        for name, counter in self.counters.items():
            for time, place in counter.in_flight:
                if index := first_true(place > 0):
                    raise strand.fault(
                        self.events[time],
                        index,
                        "this copy to LDS is still in flight when the wave ends",
                        f"wait for {name} to reach 0 before the end of the kernel",
                    )
