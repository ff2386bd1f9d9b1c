"""Global memory: the caller's arrays, read and written in place through checked addresses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from rocke.errors import InputError, SimulationError
from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.counters import TrafficCounters
from rocke.sim.llvm.program import Instruction
from rocke.sim.memory.elements import ElementMap
from rocke.sim.memory.races import RaceDetector
from rocke.sim.report import AccessKind
from rocke.sim.values import Array, first_true, intersect, reinterpret

# Each buffer sits in the middle of its own region, and all fit a descriptor's 48-bit base.
REGION_BITS = 40
MAX_BUFFERS = 250
TENSOR_MAP_REGION, LDS_REGION, PRIVATE_REGION = 253, 254, 255


@dataclass(frozen=True, eq=False)
class Buffer:
    """A pointer argument, which points at the first element of `array`."""

    name: str
    array: Array
    writable: bool = True


def address_of(number: int, array: Array) -> int:
    """The simulated address of buffer `number`. It is aligned as the host's array is, up to 256."""
    region_start = (number + 1) << REGION_BITS
    return region_start + (1 << (REGION_BITS - 1)) + int(array.ctypes.data) % 256


@cache
def _chunk(size: int) -> np.dtype[Any]:
    return np.dtype(f"V{size}")


def chunks(raw_bytes: Array) -> Array:
    """Each lane's bytes as one item, which numpy moves in one piece."""
    return reinterpret(raw_bytes, _chunk(raw_bytes.shape[-1]))


def windows(memory: Array, size: int) -> Array:
    """A view of flat bytes whose item `n` is the `size` bytes that start at byte `n`."""
    return np.ndarray((max(memory.size - size + 1, 0),), _chunk(size), memory.data, strides=(1,))


class _Mapped:
    """A buffer at its simulated address, with a flat view of its bytes."""

    def __init__(self, number: int, buffer: Buffer, track_writes: bool) -> None:
        array = buffer.array
        self.buffer = buffer
        self.name = buffer.name
        self.elements = ElementMap(array)
        self.writable = buffer.writable and array.flags.writeable
        if self.elements.extent >= (1 << (REGION_BITS - 2)):
            raise InputError(f"{buffer.name} spans 256 GiB or more, which the simulator cannot map")
        self.start = address_of(number, array) - self.elements.first_offset
        self.end = self.start + self.elements.extent
        self.host_start = array.ctypes.data - self.elements.first_offset
        interface = {
            "version": 3,
            "typestr": "|u1",
            "shape": (self.elements.extent,),
            "data": (self.host_start, not self.writable),
        }
        self.raw_bytes = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
        tracked = track_writes and self.writable
        self.written = np.zeros(self.elements.count, bool) if tracked else None

    def overlaps(self, other: _Mapped) -> bool:
        return bool(np.may_share_memory(self.raw_bytes, other.raw_bytes))

    def index_at(self, host_address: int) -> tuple[int, ...]:
        return tuple(self.elements.index_near(host_address - self.host_start))

    def describe(self, address: int) -> str:
        offset = address - self.start
        array = self.buffer.array
        index = f", index {self.elements.index_near(offset)}" if self.elements.count > 1 else ""
        return (
            f"byte offset {offset - self.elements.first_offset}{index}; "
            f"{self.buffer.name} is {array.dtype}{list(array.shape)}"
            + (f" with byte strides {array.strides}" if not array.flags.c_contiguous else "")
        )


class GlobalMemory:
    """The buffers of a launch.

    Addresses are int64 arrays. Lanes outside `mask` read zeros and write nothing.
    """

    def __init__(
        self,
        buffers: Sequence[Buffer],
        track_writes: bool,
        counters: TrafficCounters | None,
        detector: RaceDetector | None,
    ) -> None:
        self._detector = detector
        self._counters = counters
        if len(buffers) > MAX_BUFFERS:
            raise InputError(f"the simulator maps at most {MAX_BUFFERS} buffers")
        self._regions = {n + 1: _Mapped(n, b, track_writes) for n, b in enumerate(buffers)}
        self.starts, self.ends = np.zeros((2, 256), np.int64)
        for region, mapped in self._regions.items():
            self.starts[region] = mapped.start
            self.ends[region] = mapped.end
        everything = self._regions.values()
        writable = [each for each in everything if each.writable and detector]
        # Only memory that the kernel may write can hold a race.
        self._watched = {each for each in everything if any(map(each.overlaps, writable))}

    def unwritten(self) -> dict[str, Array]:
        return {
            mapped.buffer.name: mapped.elements.in_shape(~mapped.written)
            for mapped in self._regions.values()
            if mapped.written is not None
        }

    def read(
        self, active: ActiveLanes, at: Instruction, address: Array, size: int, mask: Array | None
    ) -> Array:
        if self._counters:
            self._counters.global_access(active, at, address, size, mask, is_write=False)
        own_mask = mask
        if mask is not None:
            # Lanes that share an address share the result, which keeps it small.
            shared = tuple(axis for axis in range(3) if address.shape[axis] < mask.shape[axis])
            mask = np.asarray(mask.any(axis=shared, keepdims=True)) if shared else mask
        access = _GlobalAccess(active, at, "load", address, size, mask, shape=address.shape)
        loaded = np.zeros(address.size, _chunk(size))
        for mapped, lanes, offsets in self._resolve(access):
            loaded[lanes] = windows(mapped.raw_bytes, size)[offsets]
            self._record("read", active, at, mapped, address, size, own_mask)
        return loaded.reshape(address.shape).view(np.uint8)

    def write(
        self, active: ActiveLanes, at: Instruction, address: Array, data: Array, mask: Array | None
    ) -> None:
        size = data.shape[3]
        if self._counters:
            self._counters.global_access(active, at, address, size, mask, is_write=True)
        items = chunks(data)
        shape = np.broadcast_shapes(address.shape, items.shape, () if mask is None else mask.shape)
        items = np.broadcast_to(items, shape).ravel()
        access = _GlobalAccess(active, at, "store", address, size, mask, shape)
        for mapped, lanes, offsets in self._resolve(access):
            memory, stored = windows(mapped.raw_bytes, size), items[lanes]
            before = memory[offsets]
            memory[offsets] = stored
            self._record("write", active, at, mapped, address, size, mask)
            if self._detector:
                values = (before, stored, memory[offsets])
                rows = (
                    np.ascontiguousarray(each).view(np.uint8).reshape(-1, size) for each in values
                )
                self._detector.record_values(mapped.host_start + offsets, *rows)

    def update(
        self,
        active: ActiveLanes,
        at: Instruction,
        address: Array,
        data: Array,
        mask: Array | None,
        combine: Callable[[Array, Array], Array],
        expected: Array | None = None,
    ) -> Array:
        """An atomic read-modify-write by each lane in turn. It returns the old bytes.

        With `expected`, a lane writes only if it finds those bytes.
        """
        size = data.shape[3]
        shape = (*active.batch.shape, 1)
        if self._counters:
            self._counters.global_access(active, at, address, size, mask, is_write=True)
        items = np.broadcast_to(chunks(data), shape).ravel()
        old = np.zeros_like(items)
        access = _GlobalAccess(active, at, "atomic", address, size, mask, shape)
        for mapped, lanes, offsets in self._resolve(access):
            only_if = None
            if expected is not None:
                only_if = np.broadcast_to(chunks(expected), shape).ravel()[lanes]
            old[lanes] = update_in_turn(
                windows(mapped.raw_bytes, size), offsets, items[lanes], combine, only_if
            )
            self._record("atomic", active, at, mapped, address, size, mask)
        return old.reshape(shape).view(np.uint8)

    def _record(
        self,
        kind: AccessKind,
        active: ActiveLanes,
        at: Instruction,
        mapped: _Mapped,
        address: Array,
        size: int,
        mask: Array | None,
    ) -> None:
        """Tell the race detector of the part of an access that is in one buffer."""
        if not self._detector or mapped not in self._watched:
            return
        inside = intersect(mask, (address >= mapped.start) & (address < mapped.end))
        groups = np.arange(active.batch.shape.groups).reshape(-1, 1, 1, 1)
        groups, address, inside = np.broadcast_arrays(groups, address, inside)
        on_host = address[inside] + (mapped.host_start - mapped.start)
        self._detector.record(at, kind, mapped, groups[inside], on_host, size)

    def _resolve(self, access: _GlobalAccess) -> Iterator[tuple[_Mapped, Array | slice, Array]]:
        """For each buffer that is touched: the lanes that do so, and their checked offsets."""
        addresses = access.flat(access.address)
        lanes: Array | slice = slice(None)
        if access.mask is not None:
            lanes = np.flatnonzero(access.flat(access.mask))
            addresses = addresses[lanes]
        if not addresses.size:
            return
        low = int(addresses.min())
        high = int(addresses.max())
        if (low >> REGION_BITS) == (high >> REGION_BITS):
            mapped = self._check(access, addresses, low, high)
            yield mapped, lanes, addresses - mapped.start
            return
        numbers = np.arange(addresses.size) if isinstance(lanes, slice) else lanes
        for region in np.unique(addresses >> REGION_BITS):
            here = (addresses >> REGION_BITS) == region
            part = addresses[here]
            mapped = self._check(access, part, int(part.min()), int(part.max()))
            yield mapped, numbers[here], part - mapped.start

    def _check(self, access: _GlobalAccess, addresses: Array, low: int, high: int) -> _Mapped:
        mapped = self._regions.get(low >> REGION_BITS)
        if mapped is None:
            raise access.fault(low, f"is in no buffer: address {low % 2**64:#x}")
        name = mapped.buffer.name
        if low < mapped.start or high + access.size > mapped.end:
            outside = (addresses < mapped.start) | (addresses + access.size > mapped.end)
            stray = int(addresses[outside.argmax()])
            raise access.fault(stray, f"is outside {name}: {mapped.describe(stray)}")
        if access.verb == "load":
            return mapped
        if not mapped.writable:
            raise access.fault(low, f"writes {name}, which is read-only: {mapped.describe(low)}")
        if mapped.elements.has_gaps or mapped.written is not None:
            ranks = mapped.elements.ranks(addresses - mapped.start, access.size)
            if gap := first_true(ranks < 0):
                stray = int(addresses[gap[0]])
                raise access.fault(stray, f"writes the padding of {name}: {mapped.describe(stray)}")
            if mapped.written is not None:
                mapped.written[ranks] = True
        return mapped


@dataclass(slots=True)
class _GlobalAccess:
    """One instruction's access to global memory."""

    active: ActiveLanes
    at: Instruction
    verb: str
    address: Array
    size: int
    mask: Array | None
    shape: tuple[int, ...]

    def flat(self, value: Array) -> Array:
        return (value if value.shape == self.shape else np.broadcast_to(value, self.shape)).ravel()

    def fault(self, address: int, message: str) -> SimulationError:
        index = (
            self.active.first(intersect(self.mask, self.address == address)) or self.active.leader()
        )
        return self.active.fault(self.at, index, f"the {self.size}-byte {self.verb} {message}")


def update_in_turn(
    memory: Array,
    offsets: Array,
    items: Array,
    combine: Callable[[Array, Array], Array],
    expected: Array | None = None,
) -> Array:
    """Combine `items` into `memory` in order, in rounds that each touch an offset once."""
    old = np.empty_like(items)
    order = np.argsort(offsets, kind="stable")
    ordered = offsets[order]
    turns = np.arange(order.size) - np.searchsorted(ordered, ordered)
    by_turn = order[np.argsort(turns, kind="stable")]
    for lanes in np.split(by_turn, np.cumsum(np.bincount(turns))[:-1]):
        old[lanes] = before = memory[offsets[lanes]]
        pair = (part.reshape(1, 1, -1, 1).view(np.uint8) for part in (before, items[lanes]))
        after = chunks(combine(*pair)).ravel()
        if expected is not None:
            after = np.where(before == expected[lanes], after, before)
        memory[offsets[lanes]] = after
    return old
