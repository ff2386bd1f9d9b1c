"""Which accesses of different workgroups are in order, by atomics that release and acquire."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rocke.sim.values import Array

# For the address of each such atomic: how many of the updates to it come earlier.
_Clock = dict[int, int]


@dataclass
class _Epoch:
    workgroup: int
    known: _Clock = field(default_factory=dict)
    update: tuple[int, int] | None = None
    """The address of the atomic that ends it, and that update's number there."""
    following: _Epoch | None = None


class WorkgroupOrder:
    """An epoch is what a workgroup does between two such atomics, including the second.

    A workgroup's first epoch has the workgroup's own number.
    """

    def __init__(self, workgroups: int) -> None:
        self._workgroups = workgroups
        self._epochs: dict[int, _Epoch] = {}
        self._later_workgroups: list[int] = []  # Of each epoch that is not a first one.
        self._released: dict[int, _Clock] = {}

    def synchronize(self, number: int, address: int) -> int:
        """End an epoch with an update of `address`, and give the number of the next."""
        epoch = self._epochs.setdefault(number, _Epoch(number))
        known = dict(self._released.get(address, {}))
        for other, count in epoch.known.items():
            known[other] = max(count, known.get(other, 0))
        known[address] = known.get(address, 0) + 1
        self._released[address] = known
        epoch.update = address, known[address]
        following = self._workgroups + len(self._later_workgroups)
        self._later_workgroups.append(epoch.workgroup)
        self._epochs[following] = epoch.following = _Epoch(epoch.workgroup, known)
        return following

    def workgroups(self, epochs: Array) -> Array:
        if not self._later_workgroups:
            return epochs
        later = np.array(self._later_workgroups)[np.maximum(epochs - self._workgroups, 0)]
        return np.where(epochs < self._workgroups, epochs, later)

    def first_unordered(self, first: Array, second: Array) -> int | None:
        """The index of the first pair of epochs of which neither comes before the other."""
        differ = np.flatnonzero(self.workgroups(first) != self.workgroups(second))
        in_order: set[tuple[int, int]] = set()
        pairs = zip(first[differ].tolist(), second[differ].tolist(), strict=True)
        for index, pair in zip(differ.tolist(), pairs, strict=True):
            if pair not in in_order:
                if not (self._precedes(*pair) or self._precedes(*reversed(pair))):
                    return int(index)
                in_order.add(pair)
        return None

    def _precedes(self, earlier: int, later: int) -> bool:
        epoch = self._epochs.get(earlier)
        known = self._epochs[later].known if later in self._epochs else {}
        while epoch and epoch.update:
            address, count = epoch.update
            if known.get(address, 0) >= count:
                return True
            epoch = epoch.following
        return False
