"""One mbarrier, in every workgroup of a batch.

Copies land at once here, so phases complete as early as they can. The checks make sure that
nothing depends on that: whoever uses a phase must know that the one before it is over.
"""

from __future__ import annotations

import numpy as np

from rocke.errors import SimulationError
from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.llvm.program import Instruction
from rocke.sim.ptx.ordering import PROGRESS, PtxOrdering
from rocke.sim.values import Array, Index, entry_at, first_true

_MAX_COUNT = 2**20 - 1


def _groups(lanes: Array) -> Array:
    return np.asarray(lanes.any(axis=(1, 2, 3)))


def _waves(lanes: Array) -> Array:
    return np.asarray(lanes.any(axis=(2, 3)))


class Mbarrier:
    """The state of the mbarrier at one address.

    Arrays have the workgroup as their first axis. `lanes` is a mask with all four axes.
    """

    def __init__(self, ordering: PtxOrdering, address: int, number: int) -> None:
        groups, waves, agents = ordering.known.shape
        self.ordering = ordering
        self.address = address
        self.agent = ordering.first_mbarrier_agent + number
        self.name = f"the mbarrier at LDS byte {address}"
        self._arrivals = np.zeros(groups, np.int64)
        self._pending = np.zeros(groups, np.int64)
        self._phase = np.zeros(groups, np.int64)
        self._expected_bytes = np.zeros(groups, np.int64)
        self._copied_bytes = np.zeros(groups, np.int64)
        self._copy_time = np.zeros(groups, np.int64)
        self._copy_wave = np.zeros(groups, np.int64)
        # What this phase's arrivals know, and what the last phase gives to those that wait.
        self._gathered = np.zeros((groups, agents), np.int32)
        self._published = np.zeros_like(self._gathered)
        # What one must know to be sure that a phase is over: this one, and the two before it.
        self._end_of_current = np.zeros_like(self._gathered)
        self._end_of_last = np.zeros_like(self._gathered)
        self._end_of_second_last = np.zeros_like(self._gathered)
        self._last_waits = np.zeros((groups, waves), np.int32)
        self._unfenced_init = np.zeros((groups, waves), bool)

    def init(self, active: ActiveLanes, at: Instruction, lanes: Array, arrivals: Array) -> None:
        if index := first_true(lanes & ((arrivals < 1) | (arrivals > _MAX_COUNT))):
            message = (
                f"an mbarrier counts 1 to {_MAX_COUNT} arrivals, not {entry_at(arrivals, index)}"
            )
            raise active.fault(at, index, message)
        groups = _groups(lanes)
        for array in (
            self._phase,
            self._expected_bytes,
            self._copied_bytes,
            self._copy_time,
            self._copy_wave,
            self._gathered,
            self._published,
            self._end_of_current,
            self._end_of_last,
            self._end_of_second_last,
            self._last_waits,
        ):
            array[groups] = 0
        count = np.where(lanes, arrivals, 0).max(axis=(1, 2, 3))[groups]
        self._arrivals[groups] = self._pending[groups] = count
        self._unfenced_init[groups] = _waves(lanes)[groups]

    def fence_init(self, waves: Array) -> None:
        self._unfenced_init &= ~waves

    def invalidate(self, active: ActiveLanes, lanes: Array) -> None:
        waves = _waves(lanes)
        known = np.where(waves[:, :, None], self.ordering.known, 0).max(axis=1)
        known[~_groups(lanes)] = self.ordering.clock
        self.require_copies_seen(active, known, "its mbarrier is invalidated")

    def arrive(
        self, active: ActiveLanes, at: Instruction, lanes: Array, expect_bytes: Array
    ) -> None:
        self._join(
            active, at, lanes, "arrival", "a wave may arrive only once the last phase is over"
        )
        self._pending -= lanes.sum(axis=(1, 2, 3))
        self._expected_bytes += np.where(lanes, expect_bytes, 0).sum(axis=(1, 2, 3))
        if index := self._first(lanes, self._pending < 0):
            message = (
                f"{self.name} gets more than its {self._arrivals[index[0]]} arrivals in a phase"
            )
            raise active.fault(at, index, message, "count threads, not waves, in mbarrier.init")
        if index := self._first(lanes, self._expected_bytes > _MAX_COUNT):
            raise active.fault(at, index, f"{self.name} cannot expect over {_MAX_COUNT} bytes")
        self._advance(active, at, lanes)

    def complete_copy(self, active: ActiveLanes, at: Instruction, lanes: Array, size: int) -> None:
        """Count the copy that was recorded last, which one lane of each workgroup issued."""
        if index := self._first(lanes, np.asarray(self._unfenced_init.any(axis=1))):
            raise active.fault(
                at,
                index,
                f"the copy engine may not see the initialisation of {self.name}",
                "follow mbarrier.init with fence.mbarrier_init or fence.proxy.async",
            )
        self._join(active, at, lanes, "copy", "expect_tx must count the bytes of all its copies")
        groups = _groups(lanes)
        self._copied_bytes[groups] += size
        self._copy_time[groups] = self.ordering.clock
        self._copy_wave[groups] = _waves(lanes).argmax(axis=1)[groups]
        self._gathered[groups, self.agent] = self._end_of_current[groups, self.agent] = (
            self.ordering.clock
        )
        self._advance(active, at, lanes)

    def try_wait(self, active: ActiveLanes, at: Instruction, lanes: Array, parity: Array) -> Array:
        """Let through the lanes that wait for the parity of the phase that completed last."""
        ordering = self.ordering
        passing: Array = lanes & (parity != (self._phase & 1).reshape(-1, 1, 1, 1))
        waves = _waves(passing)
        if not waves.any():
            return passing
        if index := first_true(waves & self._lacks(ordering.known, self._end_of_second_last)):
            raise active.fault(
                at,
                index,
                f"this wait for phase {self._phase[index[0]] - 1} of {self.name} could end two "
                "phases early, as the wave does not know that the phase between is over",
                "wait for every phase, or pass a barrier after a wave that has",
            )
        known = ordering.known
        np.maximum(known, self._published[:, None], out=known, where=waves[:, :, None])
        self._last_waits[waves] = ordering.record(at)
        return passing

    def never_ends(self, active: ActiveLanes, at: Instruction, index: Index) -> SimulationError:
        """The error for a wait that nothing can end."""
        group = index[0]
        phase = self._phase[group]
        pending = self._pending[group]
        return active.fault(
            at,
            index,
            f"this wait can never end: phase {phase} of {self.name} lacks {pending} of its "
            f"{self._arrivals[group]} arrivals, and has {self._copied_bytes[group]} of the "
            f"{self._expected_bytes[group]} bytes that it expects",
            "check the parity, the count of arrivals and the bytes of expect_tx",
        )

    def require_copies_seen(self, active: ActiveLanes, known: Array, when: str) -> None:
        if index := first_true(self._copy_time > known[:, self.agent]):
            raise active.fault(
                self.ordering.events[self._copy_time[index]],
                (*index, self._copy_wave[index]),
                f"this copy to LDS may still be in flight when {when}",
                f"wait for its phase of {self.name} first",
            )

    @staticmethod
    def _first(lanes: Array, groups: Array) -> Index | None:
        return first_true(lanes & groups.reshape(-1, 1, 1, 1)) if groups.any() else None

    @staticmethod
    def _lacks(known: Array, needed: Array) -> Array:
        return np.asarray((known < needed[:, None]).any(axis=2))

    def _join(
        self, active: ActiveLanes, at: Instruction, lanes: Array, what: str, fix: str
    ) -> None:
        """Add what the lanes know to the current phase."""
        waves = _waves(lanes)
        released = self.ordering.released(lanes)
        if index := first_true(waves & self._lacks(released, self._end_of_last)):
            raise active.fault(
                at,
                index,
                f"this {what} could count toward phase {self._phase[index[0]] - 1} of {self.name}, "
                "which is full and which the wave has not seen complete",
                fix,
            )
        joined = np.where(waves[:, :, None], released, 0).max(axis=1)
        np.maximum(self._gathered, joined, out=self._gathered)
        groups, numbers = np.nonzero(waves)
        self._end_of_current[groups, self.ordering.agents(PROGRESS)[numbers]] = self.ordering.clock

    def _advance(self, active: ActiveLanes, at: Instruction, lanes: Array) -> None:
        """Complete the phase in each workgroup where all arrivals and bytes are in."""
        arrived = (self._pending == 0) & _groups(lanes)
        if index := self._first(lanes, arrived & (self._copied_bytes > self._expected_bytes)):
            raise active.fault(
                at,
                index,
                f"copies bring {self._copied_bytes[index[0]]} bytes to {self.name}, "
                f"which expects {self._expected_bytes[index[0]]}",
                "expect_tx counts whole boxes, with the elements that are out of range",
            )
        done = arrived & (self._copied_bytes == self._expected_bytes)
        if not done.any():
            return
        behind = self._last_waits > self._gathered[:, self.ordering.agents(PROGRESS)]
        if late := first_true(behind & done[:, None]):
            where = active.batch.sources.cite(self.ordering.events[self._last_waits[late]])
            raise active.fault(
                at,
                (late[0], int(lanes[late[0]].any(axis=(1, 2)).argmax())),
                f"phase {self._phase[late[0]]} of {self.name} could complete before wave {late[1]} "
                f"has passed its wait{where} for the one before, and that wave would then hang",
                "pass a barrier, or wait for the wave's arrival on another mbarrier, first",
            )
        self._published[done] = self._gathered[done]
        self._end_of_second_last[done] = self._end_of_last[done]
        self._end_of_last[done] = self._end_of_current[done]
        self._gathered[done] = self._end_of_current[done] = self._last_waits[done] = 0
        self._expected_bytes[done] = self._copied_bytes[done] = 0
        self._pending[done] = self._arrivals[done]
        self._phase[done] += 1
        self.ordering.phases_completed += 1
