"""Shared memory on sm_90. The shadow also tells lanes apart, and wgmma's reads from others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rocke.errors import SimulationError
from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.counters import TrafficCounters
from rocke.sim.llvm.program import Instruction
from rocke.sim.memory.lds import Lds, ShadowAccess
from rocke.sim.ptx.mbarrier import Mbarrier
from rocke.sim.ptx.ordering import (
    FENCED,
    MAX_MBARRIERS,
    TENSOR_STORE,
    WARPGROUP_WAVES,
    WGMMA,
    PtxOrdering,
)
from rocke.sim.ptx.store_queue import StoreQueue
from rocke.sim.values import Array, Index, entry_at, first_true, intersect

RESERVED_BYTES = 1024
"""The driver keeps the start of each workgroup's shared memory, so no variable is at 0."""
MBARRIER_BYTES = 8

# A write's stamp is its time, lane and agent, and a read's is its time and lane.
_LANE_BITS = 6
_AGENT_BITS = 9
_NO_LANE = 32
_HOLDS_MBARRIER = 1 << (_LANE_BITS + _AGENT_BITS)
_TIME_SHIFT = _LANE_BITS + _AGENT_BITS + 1
_LANES = np.arange(32).reshape(1, 1, -1, 1)

_WGMMA_READ = "wgmma's read"
_REFILL = "refill"
_STORE_READ = "tensor store's read"
_MBARRIER_USE = "mbarrier operation"
_BARRIER_FIX = "put a barrier between the two"
_LANE_FIX = "the lanes of a wave run independently; put a barrier or bar.warp.sync between the two"


class _Actor(NamedTuple):
    """The waves that make an access, and what they know. `lanes` is None for a joint access."""

    waves: Array
    lanes: Array | None
    known: Array

    def fault(
        self, access: ShadowAccess, index: Index, message: str, fix: str = ""
    ) -> SimulationError:
        return access.fault((index[0], int(entry_at(self.waves, index)), *index[2:]), message, fix)


class _LaneCopy(NamedTuple):
    at: Instruction
    address: Array
    data: Array
    lanes: Array
    """Those whose part is still in flight."""


class PtxLds(Lds):
    ordering: PtxOrdering

    def __init__(self, ordering: PtxOrdering, size: int, counters: TrafficCounters | None) -> None:
        super().__init__(ordering, size, counters)
        self.mbarriers: dict[int, Mbarrier] = {}
        self.stores = StoreQueue(ordering)
        self._lane_copies: list[_LaneCopy] = []
        self._read = np.zeros((self._written.size, (WGMMA + 1) * ordering.waves), np.int32)

    def read_for_wgmma(
        self, active: ActiveLanes, at: Instruction, address: Array
    ) -> tuple[Array, Array | None]:
        """Read 16 bytes at each address, for each warpgroup. They are in use until it waits."""
        access = self._prepare(active, at, _WGMMA_READ, address, 16, active.mask)
        self._check_against_writes(access, self._actor(access), is_read=True)
        agents = WGMMA * self.ordering.waves + self._waves
        self._read[access.cells, agents] = (self.ordering.clock << _LANE_BITS) | _NO_LANE
        return self._scratch.read(access.offsets[:, ::WARPGROUP_WAVES], 16)

    def refill(
        self,
        active: ActiveLanes,
        at: Instruction,
        address: Array,
        data: Array,
        wave: int,
        known: Array,
        agent: int,
    ) -> None:
        """Write the copy recorded last, by a `wave` that knows `known`, on mbarrier `agent`."""
        access = self._prepare(active, at, _REFILL, address, data.shape[3], active.mask)
        known = known[: self._shadows, None].copy()
        if not self._changes_a_copy(access, data, known[:, :, agent, None, None], agent):
            known[:, :, agent] = self.ordering.clock
        actor = _Actor(np.full((1, 1, 1, 1), wave), None, known)
        self._check_against_writes(access, actor, is_read=False)
        self._check_against_reads(access, actor)
        self._written[access.cells] = (self.ordering.clock << _TIME_SHIFT) | agent
        self._scratch.write(access.offsets, data, None)

    def _changes_a_copy(self, access: ShadowAccess, data: Array, seen: Array, agent: int) -> bool:
        """Copies in flight on one mbarrier may overlap only where they bring the same bytes."""
        stamps = self._written.take(access.cells)
        in_flight = ((stamps & ((1 << _AGENT_BITS) - 1)) == agent) & (
            (stamps >> _TIME_SHIFT) > seen
        )
        if not in_flight.any():
            return False
        present, _ = self._scratch.read(access.offsets, data.shape[3])
        differs = (present != data).any(axis=3, keepdims=True)
        return bool(intersect(access.active.mask, in_flight & differs).any())

    def start_lane_copy(
        self, active: ActiveLanes, at: Instruction, address: Array, data: Array, cause: np.int32
    ) -> None:
        """The bytes may change from now on, so they are poison until the copy lands."""
        self.write(active, at, address, data, active.mask, poison=np.full(data.shape, cause))
        lanes = intersect(active.mask, np.ones((*active.batch.shape, 1), bool))
        self.ordering.has_lane_copies = True
        self._lane_copies.append(_LaneCopy(at, address, data, lanes))

    def land_lane_copies(self, active: ActiveLanes) -> None:
        for at, address, data, lanes in self._lane_copies:
            if (landing := intersect(active.mask, lanes)).any():
                self.write(active, at, address, data, landing)
                lanes &= ~landing
        self._lane_copies = [copy for copy in self._lane_copies if copy.lanes.any()]

    def read_for_store(
        self, active: ActiveLanes, at: Instruction, address: Array, wave: int, known: Array
    ) -> tuple[Array, Array | None]:
        """Read 16 bytes at each address for the tensor store recorded last, as `refill` writes."""
        access = self._prepare(active, at, _STORE_READ, address, 16, active.mask)
        actor = _Actor(np.full((1, 1, 1, 1), wave), None, known[: self._shadows, None])
        self._check_against_writes(access, actor, is_read=True)
        waves = self.ordering.waves
        if missing := (TENSOR_STORE + 1) * waves - self._read.shape[1]:
            self._read = np.pad(self._read, ((0, 0), (0, missing)))
        stamp = (self.ordering.clock << _LANE_BITS) | _NO_LANE
        self._read[access.cells, TENSOR_STORE * waves + wave] = stamp
        return self._scratch.read(access.offsets, 16)

    def note_wave_store(self, active: ActiveLanes) -> None:
        """The last store was made by whole waves, so each lane has to fence and publish it."""
        self.ordering.note_access(active.mask, is_write=True)

    def use_mbarrier(self, active: ActiveLanes, at: Instruction, address: Array) -> None:
        """Check an arrival, a wait or a copy against the initialisation. They never race."""
        access = self._prepare(active, at, _MBARRIER_USE, address, MBARRIER_BYTES, active.mask)
        if index := access.first((self._written.take(access.cells) & _HOLDS_MBARRIER) == 0):
            raise access.fault(index, "finds no mbarrier there", "run mbarrier.init first")
        self._check_writes(access, self._known(), is_read=True)
        self._mark_read(access)

    def set_mbarrier(
        self, active: ActiveLanes, at: Instruction, address: Array, is_live: bool
    ) -> None:
        """Mark bytes as holding an mbarrier, or as no longer holding one."""
        verb = "mbarrier.init" if is_live else _MBARRIER_USE
        access = self._prepare(active, at, verb, address, MBARRIER_BYTES, active.mask)
        cells, _ = self._mark_written(access, "")
        if is_live:
            self._written[cells] |= _HOLDS_MBARRIER

    def mbarriers_at(
        self, active: ActiveLanes, at: Instruction, address: Array
    ) -> Iterator[tuple[Mbarrier, Array]]:
        """Each mbarrier that the active lanes address, with the mask of the lanes that do."""
        shape = (*active.batch.shape, 1)
        mask = np.broadcast_to(intersect(active.mask, address >= 0), shape)
        address = np.broadcast_to(address, shape)
        for place in np.unique(address[mask]).tolist():
            if place not in self.mbarriers:
                if len(self.mbarriers) == MAX_MBARRIERS:
                    message = f"the simulator keeps track of at most {MAX_MBARRIERS} mbarriers"
                    raise active.fault(at, active.leader(), message)
                self.mbarriers[place] = Mbarrier(self.ordering, place, len(self.mbarriers))
            lanes = mask & (address == place)
            self.ordering.same_in_all_groups &= bool((lanes == lanes[:1]).all())
            yield self.mbarriers[place], lanes

    def finish(self, active: ActiveLanes) -> None:
        super().finish(active)
        self.stores.finish(active)
        for copy in self._lane_copies:
            index = first_true(copy.lanes)
            assert index
            message = "this copy to LDS may still be in flight when the workgroup ends"
            raise active.fault(copy.at, index, message, "follow it with cp.async.mbarrier.arrive")
        known = self.ordering.known.max(axis=1)
        for mbarrier in self.mbarriers.values():
            mbarrier.require_copies_seen(active, known, "the workgroup ends")

    def _prepare(
        self,
        active: ActiveLanes,
        at: Instruction,
        verb: str,
        address: Array,
        size: int,
        mask: Array | None,
    ) -> ShadowAccess:
        if index := first_true(intersect(mask, address < RESERVED_BYTES)):
            raise active.fault(
                at,
                index,
                f"the {verb} at LDS byte {entry_at(address, index)} is in the driver's first KiB",
                "add the address of the shared variable, which is not 0",
            )
        address = active.spread(address) if active.has_lanes else address
        return super()._prepare(active, at, verb, address, size, mask)

    def _actor(self, access: ShadowAccess) -> _Actor:
        return _Actor(self._waves, _LANES if access.active.has_lanes else None, self._known())

    def _check_writes(self, access: ShadowAccess, known: Array, is_read: bool) -> None:
        self._check_against_writes(access, self._actor(access), is_read)

    def _mark_read(self, access: ShadowAccess) -> None:
        lanes = _LANES if access.active.has_lanes else _NO_LANE
        self._read[access.cells, self._waves] = (
            self.ordering.record(access.at) << _LANE_BITS
        ) | lanes
        self.ordering.note_access(access.mask, is_write=False)

    def _mark_written(self, access: ShadowAccess, counter: str) -> tuple[Array, bool]:
        actor = self._actor(access)
        self._check_against_writes(access, actor, is_read=False)
        self._check_against_reads(access, actor)
        time = self.ordering.record(access.at)
        self.ordering.note_access(access.mask, is_write=True)
        return self._stamp(access, (time << _TIME_SHIFT) | (_LANES << _AGENT_BITS) | self._waves)

    def _check_against_writes(self, access: ShadowAccess, actor: _Actor, is_read: bool) -> None:
        stamps = self._written.take(access.cells)
        waves = self.ordering.waves
        known = actor.known
        if is_read and (index := access.first(stamps == 0)):
            raise actor.fault(access, index, "finds memory that nothing has written")
        if access.verb != _MBARRIER_USE and (
            index := access.first((stamps & _HOLDS_MBARRIER) != 0)
        ):
            raise actor.fault(access, index, "hits a live mbarrier", "run mbarrier.inval first")
        times = stamps >> _TIME_SHIFT
        agents = stamps & ((1 << _AGENT_BITS) - 1)
        rows = np.arange(0, known.size, known.shape[2]).reshape(*known.shape[:2], 1, 1)
        unordered = times > known.take(rows + agents)
        if actor.lanes is not None and unordered.any():
            unordered &= (stamps & (_HOLDS_MBARRIER - 1)) != (
                (actor.lanes << _AGENT_BITS) | actor.waves
            )
        if index := access.first(self._unless_atomic(access, unordered, times)):
            raise self._race(access, actor, index, entry_at(times, index), entry_at(agents, index))
        if access.verb in (_WGMMA_READ, _REFILL, _STORE_READ):
            is_store = agents < waves
            fenced = known.take(rows + FENCED * waves + np.where(is_store, agents, 0))
            if index := access.first(is_store & (times > fenced)):
                where = self._cite(access, entry_at(times, index))
                raise actor.fault(
                    access,
                    index,
                    f"has no proxy fence after the store by wave {entry_at(agents, index)}{where}",
                    "each thread that stores must run fence.proxy.async before the barrier",
                )
        elif access.has_alias_scopes:
            self._check_scopes(access, np.where(agents == actor.waves, times, 0))

    def _check_against_reads(self, access: ShadowAccess, actor: _Actor) -> None:
        reads = self._read.take(access.cells, axis=0)
        unordered = (reads >> _LANE_BITS) > actor.known[:, :, None, None, : reads.shape[4]]
        if not np.count_nonzero(unordered):
            return
        if actor.lanes is not None:
            own_lane = (reads & ((1 << _LANE_BITS) - 1)) == actor.lanes[..., None]
            unordered &= ~(own_lane & (np.arange(reads.shape[4]) == actor.waves[..., None]))
        if (index := access.first(np.asarray(unordered.any(axis=4)))) is None:
            return
        agent = int(entry_at(unordered, index).argmax())
        time = entry_at(reads, index)[agent] >> _LANE_BITS
        channel, wave = divmod(agent, self.ordering.waves)
        where = self._cite(access, time)
        if channel == TENSOR_STORE:
            raise actor.fault(
                access,
                index,
                f"races with the tensor store by wave {wave}{where}, which may still be reading it",
                "commit it and wait with cp.async.bulk.wait_group in its lane, then pass a barrier",
            )
        if channel != WGMMA:
            fix = _LANE_FIX if wave == entry_at(actor.waves, index) else _BARRIER_FIX
            raise actor.fault(access, index, f"races with the read by wave {wave}{where}", fix)
        if time > self.ordering.known[index[0], wave, agent]:
            message = f"comes before wave {wave} has waited for its wgmma{where}, which reads it"
        else:
            message = f"races with the wgmma by wave {wave}{where}, whose wait is not published"
        fix = "wait with wgmma.wait_group in the wave that reads, then pass a barrier or mbarrier"
        raise actor.fault(access, index, message, fix)

    def _cite(self, access: ShadowAccess, time: int) -> str:
        return access.active.batch.sources.cite(self.ordering.events[time])

    def _race(
        self, access: ShadowAccess, actor: _Actor, index: Index, time: int, agent: int
    ) -> SimulationError:
        where = self._cite(access, time)
        if agent >= self.ordering.first_mbarrier_agent:
            return actor.fault(
                access,
                index,
                f"comes before this wave has seen the copy{where} complete",
                "wait for its mbarrier's phase, or pass a barrier after a wave that has",
            )
        fix = _LANE_FIX if agent == entry_at(actor.waves, index) else _BARRIER_FIX
        return actor.fault(access, index, f"races with the write by wave {agent}{where}", fix)
