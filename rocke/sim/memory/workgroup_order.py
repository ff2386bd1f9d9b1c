"""Which accesses of different workgroups are in order, by atomics that release and acquire."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rocke.properties import cached_property
from rocke.sim.values import Array

# For the address of each such atomic: how many of the updates to it come earlier.
_Clock = dict[int, int]


@dataclass
class _Epoch:
    workgroup: int
    known: _Clock = field(default_factory=dict)
    update: tuple[int, int] | None = None
    """The address of the atomic that ends it, and that update's number there."""
    following: int | None = None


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
        self._epochs[following] = _Epoch(epoch.workgroup, known)
        epoch.following = following
        return following

    def workgroups(self, epochs: Array) -> Array:
        if not self._later_workgroups:
            return epochs
        later = np.array(self._later_workgroups)[np.maximum(epochs - self._workgroups, 0)]
        return np.where(epochs < self._workgroups, epochs, later)

    def first_unordered(self, first: Array, second: Array) -> int | None:
        """The index of the first pair of epochs of which neither comes before the other."""
        differ = np.flatnonzero(self.workgroups(first) != self.workgroups(second))
        if self._epochs:
            one, other = first[differ], second[differ]
            differ = differ[~(self._hands_over(one, other) | self._hands_over(other, one))]
        in_order: set[tuple[int, int]] = set()
        pairs = zip(first[differ].tolist(), second[differ].tolist(), strict=True)
        for index, pair in zip(differ.tolist(), pairs, strict=True):
            if pair not in in_order:
                if not (self._precedes(*pair) or self._precedes(*reversed(pair))):
                    return int(index)
                in_order.add(pair)
        return None

    def _hands_over(self, earlier: Array, later: Array) -> Array:
        """Whether `later` begins with an update of the address that has ended `earlier`.

        That is how a lock orders every pair of its holders, which are too many for `_precedes`.
        """
        ends, beginnings = self._bounds
        (released, count), (acquired, known) = ends[:, earlier], beginnings[:, later]
        is_handed: Array = (released == acquired) & (count > 0) & (count <= known)
        return is_handed

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        """For each epoch, the updates that end and begin it, or zeros. The launch must be over."""
        ends = np.zeros((2, self._workgroups + len(self._later_workgroups)), np.int64)
        beginnings = np.zeros_like(ends)
        for number, epoch in self._epochs.items():
            if epoch.update and epoch.following:
                ends[:, number] = beginnings[:, epoch.following] = epoch.update
        return ends, beginnings

    def _precedes(self, earlier: int, later: int) -> bool:
        epoch = self._epochs.get(earlier)
        known = self._epochs[later].known if later in self._epochs else {}
        while epoch and epoch.update and epoch.following:
            address, count = epoch.update
            if known.get(address, 0) >= count:
                return True
            epoch = self._epochs[epoch.following]
        return False
