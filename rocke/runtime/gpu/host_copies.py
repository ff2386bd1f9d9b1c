"""Lends host arrays to a GPU for one launch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory, host_view
from rocke.runtime.gpu.driver import Gpu

# Both runtimes allocate at multiples of this, so an address can keep its remainder.
_ALLOCATION_ALIGNMENT_BYTES = 256


@dataclass
class ByteRange:
    """Bytes that hold one array, or several that overlap."""

    start: int
    end: int
    shift: int = 0
    """From an address to that of its copy."""

    def holds(self, memory: Memory) -> bool:
        return self.start <= memory.address < self.end


def _bounds(memory: Memory) -> tuple[int, int]:
    """The address of the lowest element, and that just past the highest."""
    span = memory.span
    return memory.address + span.start, memory.address + span.end


def merged_ranges(memrefs: Collection[Memory]) -> list[ByteRange]:
    ranges: list[ByteRange] = []
    for start, end in sorted(map(_bounds, memrefs)):
        if ranges and start < ranges[-1].end:
            ranges[-1].end = max(ranges[-1].end, end)
        else:
            ranges.append(ByteRange(start, end))
    return ranges


def allocate_copy(gpu: Gpu, byte_range: ByteRange) -> int:
    """Make room with the same alignment, and set the range's shift. Returns the address to free."""
    misalignment = byte_range.start % _ALLOCATION_ALIGNMENT_BYTES
    address = gpu.allocate(misalignment + byte_range.end - byte_range.start)
    byte_range.shift = address + misalignment - byte_range.start
    return address


def _shift(memory: Memory, ranges: Collection[ByteRange]) -> int:
    return next((each.shift for each in ranges if each.holds(memory)), 0)


def moved(
    arguments: Mapping[str, Argument],
    ranges: Collection[ByteRange],
    may_move: Callable[[Memory], bool],
) -> dict[str, Argument]:
    """The arguments, with the arrays that lie in these ranges at the addresses of their copies."""

    def move(argument: Argument) -> Argument:
        copies = {
            part: memory._replace(address=memory.address + _shift(memory, ranges))
            for part, memory in argument.memrefs.items()
            if may_move(memory)
        }
        return argument._replace(memrefs=argument.memrefs | copies)

    return {name: move(argument) for name, argument in arguments.items()}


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
    ranges = merged_ranges([memory for _, memory in memrefs])
    if not ranges:
        yield arguments
        return

    with ExitStack() as allocations:
        gpu.synchronize(stream)  # earlier work may still be filling page-locked arrays
        for each in ranges:
            allocations.callback(gpu.free, allocate_copy(gpu, each))
            gpu.copy_in(each.start + each.shift, each.start, each.end - each.start)
        gpu.synchronize(0)
        yield moved(arguments, ranges, _is_copied)
        gpu.synchronize(stream)
        for name, memory in memrefs:
            if name in written:
                _bring_back(gpu, memory, _shift(memory, ranges))


def _bring_back(gpu: Gpu, memory: Memory, shift: int) -> None:
    """Copy an array's elements back. What lies between them may be another thread's."""
    start, end = _bounds(memory)
    fetched = np.empty(end - start, np.uint8)
    gpu.copy_out(fetched.ctypes.data, start + shift, fetched.size)
    copy = memory._replace(address=fetched.ctypes.data + memory.address - start, array=fetched)
    bits = f"u{memory.item_bytes}"
    host_view(memory).view(bits)[...] = host_view(copy).view(bits)
