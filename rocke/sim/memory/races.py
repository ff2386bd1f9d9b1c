"""Finds races between workgroups in global memory.

It logs which bytes each source line accesses in each workgroup, and compares the logs after the
launch. So what it finds does not depend on the order in which the workgroups ran.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations_with_replacement
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from rocke.errors import Location
from rocke.sim.llvm.program import Instruction
from rocke.sim.memory.byte_ranges import ByteRanges, RangeLog, concatenate, overlaps
from rocke.sim.memory.workgroup_order import WorkgroupOrder
from rocke.sim.report import AccessKind, Race, RacingAccess
from rocke.sim.sources import Sources
from rocke.sim.values import Array

_PAGE_BITS = 18


class Tensor(Protocol):
    @property
    def name(self) -> str: ...

    def index_at(self, host_address: int) -> tuple[int, ...]: ...


class _Site(NamedTuple):
    at: Location | None
    kind: AccessKind
    tensor: Tensor

    def sort_key(self) -> tuple[str, int, str, str]:
        file, line = (self.at.file, self.at.line) if self.at else ("", 0)
        return file, line, self.kind, self.tensor.name


class RaceDetector:
    """Addresses are the host's, so that arguments which overlap meet."""

    def __init__(self, grid: tuple[int, int, int], sources: Sources) -> None:
        self._grid = grid
        self._sources = sources
        self._order = WorkgroupOrder(prod(grid))
        self._epochs: Array = np.zeros(0, np.int64)
        self._lines: dict[Instruction, Location | None] = {}
        self._logs: dict[_Site, RangeLog] = defaultdict(RangeLog)
        self._written_pages: dict[int, Array] = {}
        # The bytes to which stores have given different values.
        self._disputed = RangeLog()

    def start_batch(self, workgroups: Array) -> None:
        self._epochs = workgroups.astype(np.int64)

    def record(
        self,
        at: Instruction,
        kind: AccessKind,
        tensor: Tensor,
        groups: Array,
        addresses: Array,
        size: int,
    ) -> None:
        """`groups` gives, for each address, its workgroup's place in the batch."""
        if at not in self._lines:
            place = self._sources.place(at)
            self._lines[at] = place and Location(place.file, place.line, text=place.text)
        ranges = ByteRanges(addresses, addresses + size, self._epochs[groups])
        self._logs[_Site(self._lines[at], kind, tensor)].add(ranges)
        if kind == "atomic" and {"acq_rel", "seq_cst"} & set(at.flags):
            for group, address in zip(groups.tolist(), addresses.tolist(), strict=True):
                self._epochs[group] = self._order.synchronize(int(self._epochs[group]), address)

    def record_values(self, addresses: Array, before: Array, stored: Array, after: Array) -> None:
        """For each address of a store: its row of bytes, and what memory held around the store."""
        size = stored.shape[1]
        differs = (after != stored) | (self._mark_written(addresses, size) & (before != stored))
        if differs.any():
            rows, columns = np.nonzero(differs)
            starts = addresses[rows] + columns
            self._disputed.add(ByteRanges(starts, starts + 1, np.zeros_like(starts)))

    def _mark_written(self, addresses: Array, size: int) -> Array:
        """Gives, for each address, a row that says which of its bytes had been written before."""
        pages = addresses >> _PAGE_BITS
        if np.any(pages != (addresses + (size - 1)) >> _PAGE_BITS):
            single_bytes = (addresses[:, None] + np.arange(size)).ravel()
            return self._mark_written(single_bytes, 1).reshape(-1, size)
        item = np.dtype(f"V{size}")
        earlier = np.empty(len(addresses), item)
        order = np.argsort(pages, kind="stable")
        for lanes in np.split(order, np.flatnonzero(np.diff(pages[order])) + 1):
            page = int(pages[lanes[0]])
            if page not in self._written_pages:
                self._written_pages[page] = np.zeros(1 << _PAGE_BITS, bool)
            flags = self._written_pages[page]
            items: Array = np.ndarray((flags.size - size + 1,), item, flags.data, strides=(1,))
            offsets = addresses[lanes] - (page << _PAGE_BITS)
            earlier[lanes] = items[offsets]
            items[offsets] = np.ones(size, bool).view(item)
        return earlier.view(bool).reshape(-1, size)

    def races(self) -> tuple[Race, ...]:
        disputed = self._disputed.in_order if self._disputed else None
        found = []
        sites = sorted(self._logs, key=_Site.sort_key)
        for first, second in combinations_with_replacement(sites, 2):
            ranges = self._logs[first].in_order if first.kind != second.kind else None
            if first.kind == second.kind == "write" and disputed:
                ranges = _within(
                    self._logs[first].in_order, disputed
                )  # Stores of one value leave that value.
            if ranges:
                found.append(
                    next(self._races(first, ranges, second, self._logs[second].in_order), None)
                )
        return tuple(filter(None, found))

    def _races(
        self, first: _Site, first_ranges: ByteRanges, second: _Site, second_ranges: ByteRanges
    ) -> Iterator[Race]:
        for shared in overlaps(first_ranges, second_ranges):
            index = self._order.first_unordered(shared.first_owners, shared.second_owners)
            if index is not None:
                address = int(shared.starts[index])
                yield Race(
                    self._access(first, shared.first_owners[index], address),
                    self._access(second, shared.second_owners[index], address),
                )

    def _access(self, site: _Site, epoch: int, address: int) -> RacingAccess:
        (number,) = self._order.workgroups(np.array([epoch]))
        x, y, z = map(int, np.unravel_index(number, self._grid, order="F"))
        tensor = site.tensor
        return RacingAccess(site.at, site.kind, (x, y, z), tensor.name, tensor.index_at(address))


def _within(ranges: ByteRanges, wanted: ByteRanges) -> ByteRanges | None:
    parts = [
        ByteRanges(shared.starts, shared.ends, shared.first_owners)
        for shared in overlaps(ranges, wanted)
    ]
    return concatenate(parts).in_order() if parts else None
