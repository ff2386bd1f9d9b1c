"""Lends host arrays to a GPU for one launch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory, host_view
from rocke.runtime.gpu.driver import Gpu

# Both runtimes allocate at multiples of this, so an address can keep its remainder.
_ALLOCATION_ALIGNMENT_BYTES = 256


@dataclass
class _HostRange:
    """Host bytes that hold one array, or several that overlap."""

    start: int
    end: int
    shift: int = 0
    """From a host address to that of its copy."""


def _bounds(memory: Memory) -> tuple[int, int]:
    """The address of the lowest element, and that just past the highest."""
    span = memory.span
    return memory.address + span.start, memory.address + span.end


def _merged_ranges(memrefs: Collection[Memory]) -> list[_HostRange]:
    ranges: list[_HostRange] = []
    for start, end in sorted(map(_bounds, memrefs)):
        if ranges and start < ranges[-1].end:
            ranges[-1].end = max(ranges[-1].end, end)
        else:
            ranges.append(_HostRange(start, end))
    return ranges


def _is_copied(memory: Memory) -> bool:
    return memory.device is None and 0 not in memory.shape


@contextmanager
def copied_to(
    gpu: Gpu, arguments: Mapping[str, Argument], written: Collection[str], stream: int
) -> Iterator[Mapping[str, Argument]]:
    """The arguments with their host arrays on the GPU: same strides, alignment and overlaps.

    Afterwards it waits for `stream`, and brings back the elements of those that are `written`.
    """
    memrefs = [
        (name, memory)
        for name, argument in arguments.items()
        for memory in argument.memrefs.values()
        if _is_copied(memory)
    ]
    ranges = _merged_ranges([memory for _, memory in memrefs])
    if not ranges:
        yield arguments
        return

    def shift(memory: Memory) -> int:
        return next(
            host_range.shift
            for host_range in ranges
            if host_range.start <= memory.address < host_range.end
        )

    def moved(argument: Argument) -> Argument:
        copies = {
            part: memory._replace(address=memory.address + shift(memory))
            for part, memory in argument.memrefs.items()
            if _is_copied(memory)
        }
        return argument._replace(memrefs=argument.memrefs | copies)

    with ExitStack() as allocations:
        gpu.synchronize(stream)  # earlier work may still be filling page-locked arrays
        for host_range in ranges:
            misalignment = host_range.start % _ALLOCATION_ALIGNMENT_BYTES
            size = host_range.end - host_range.start
            address = gpu.allocate(misalignment + size)
            allocations.callback(gpu.free, address)
            host_range.shift = address + misalignment - host_range.start
            gpu.copy_in(address + misalignment, host_range.start, size)
        gpu.synchronize(0)
        yield {name: moved(argument) for name, argument in arguments.items()}
        gpu.synchronize(stream)
        for name, memory in memrefs:
            if name in written:
                _bring_back(gpu, memory, shift(memory))


def _bring_back(gpu: Gpu, memory: Memory, shift: int) -> None:
    """Copy an array's elements back. What lies between them may be another thread's."""
    start, end = _bounds(memory)
    fetched = np.empty(end - start, np.uint8)
    gpu.copy_out(fetched.ctypes.data, start + shift, fetched.size)
    copy = memory._replace(address=fetched.ctypes.data + memory.address - start, array=fetched)
    bits = f"u{memory.item_bytes}"
    host_view(memory).view(bits)[...] = host_view(copy).view(bits)
