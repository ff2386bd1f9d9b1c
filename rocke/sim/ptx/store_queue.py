"""The tensor stores that are in flight. Each lane commits its own in groups, and waits for those.

A store reaches global memory as late as it may: at a wait for its writes, or else after its
workgroup has ended. Stores that land together do so in reverse order, since they have none.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.ptx.ordering import PtxOrdering
from rocke.sim.values import Array, first_true


@dataclass(eq=False)
class _Store:
    """The store of one thread. Its arrays have an entry for each workgroup."""

    time: int
    wave: int
    lane: int
    commit_group: Array
    is_reading: Array
    is_writing: Array
    land: Callable[[Array], None]


class StoreQueue:
    def __init__(self, ordering: PtxOrdering) -> None:
        self.ordering = ordering
        self._committed = np.zeros((ordering.groups, ordering.waves, 32), np.int32)
        self._stores: list[_Store] = []

    def _lanes(self, active: ActiveLanes) -> Array:
        mask = True if active.mask is None else active.mask[..., 0]
        return np.broadcast_to(mask, self._committed.shape)

    def issue(self, issuer: ActiveLanes, land: Callable[[Array], None]) -> None:
        """Queue the store that was recorded last. `land` writes it, for a mask of workgroups."""
        _, wave, lane, _ = issuer.leader()
        groups = self._lanes(issuer)[:, wave, lane]
        store = _Store(
            time=self.ordering.clock,
            wave=wave,
            lane=lane,
            commit_group=self._committed[:, wave, lane] + 1,
            is_reading=groups.copy(),
            is_writing=groups.copy(),
            land=land,
        )
        self._stores.append(store)

    def commit(self, active: ActiveLanes) -> None:
        self._committed += self._lanes(active)

    def wait(self, active: ActiveLanes, allowed: int, only_reads: bool) -> None:
        """Finish all but the last `allowed` groups of the active lanes."""
        ordering = self.ordering
        finished = np.where(self._lanes(active), self._committed - allowed, 0)
        read = np.full_like(ordering.stores_read, ordering.clock)
        for store in reversed(self._stores):
            is_done = store.commit_group <= finished[:, store.wave, store.lane]
            store.is_reading &= ~is_done
            read[store.is_reading, store.wave] = store.time - 1
            if not only_reads and (landing := store.is_writing & is_done).any():
                store.land(landing)
                store.is_writing &= ~landing
        self._stores = [store for store in self._stores if store.is_writing.any()]
        np.copyto(ordering.stores_read, read, where=ordering.active_waves(active))

    def finish(self, active: ActiveLanes) -> None:
        for store in reversed(self._stores):
            if index := first_true(store.is_reading):
                raise active.fault(
                    self.ordering.events[store.time],
                    (*index, store.wave, store.lane),
                    "this tensor store may still be reading LDS when the workgroup ends",
                    "run cp.async.bulk.commit_group and then cp.async.bulk.wait_group.read 0",
                )
            store.land(store.is_writing)
