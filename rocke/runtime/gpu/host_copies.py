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
class _Block:
    """Host bytes that hold one array, or several that overlap."""

    start: int
    end: int
    shift: int = 0
    """From a host address to that of its copy."""


def _bounds(memory: Memory) -> tuple[int, int]:
    pairs = zip(memory.shape, memory.strides_bytes, strict=True)
    reaches = [((size or 1) - 1) * (stride or 0) for size, stride in pairs]
    start = memory.address + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + memory.item_bytes


def _blocks(memrefs: Collection[Memory]) -> list[_Block]:
    blocks: list[_Block] = []
    for start, end in sorted(map(_bounds, memrefs)):
        if blocks and start < blocks[-1].end:
            blocks[-1].end = max(blocks[-1].end, end)
        else:
            blocks.append(_Block(start, end))
    return blocks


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
    blocks = _blocks([memory for _, memory in memrefs])
    if not blocks:
        yield arguments
        return

    def shift(memory: Memory) -> int:
        return next(block.shift for block in blocks if block.start <= memory.address < block.end)

    def moved(argument: Argument) -> Argument:
        copies = {
            part: memory._replace(address=memory.address + shift(memory))
            for part, memory in argument.memrefs.items()
            if _is_copied(memory)
        }
        return argument._replace(memrefs=argument.memrefs | copies)

    with ExitStack() as allocations:
        gpu.synchronize(stream)  # earlier work may still be filling page-locked arrays
        for block in blocks:
            lead, size = block.start % _ALLOCATION_ALIGNMENT_BYTES, block.end - block.start
            address = gpu.allocate(lead + size)
            allocations.callback(gpu.free, address)
            block.shift = address + lead - block.start
            gpu.copy_in(address + lead, block.start, size)
        gpu.synchronize(0)
        yield {name: moved(argument) for name, argument in arguments.items()}
        gpu.synchronize(stream)
        for name, memory in memrefs:
            if name in written:
                _bring_back(gpu, memory, shift(memory))


def _bring_back(gpu: Gpu, memory: Memory, shift: int) -> None:
    """Only its elements: what lies between them may be another thread's."""
    start, end = _bounds(memory)
    fetched = np.empty(end - start, np.uint8)
    gpu.copy_out(fetched.ctypes.data, start + shift, fetched.size)
    copy = memory._replace(address=fetched.ctypes.data + memory.address - start, array=fetched)
    bits = f"u{memory.item_bytes}"
    host_view(memory).view(bits)[...] = host_view(copy).view(bits)
