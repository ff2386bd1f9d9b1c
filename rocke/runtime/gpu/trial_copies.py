"""Gives trial launches memory of their own to write."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from rocke.runtime.arguments import Argument
from rocke.runtime.gpu.driver import Gpu
from rocke.runtime.gpu.host_copies import allocate_copy, copied_to, merged_ranges, moved


@contextmanager
def trial_copies(
    gpu: Gpu, arguments: Mapping[str, Argument], written: Collection[str], stream: int
) -> Iterator[tuple[Mapping[str, Argument], Callable[[], None]]]:
    """Yield arguments for trials, and a function that fills them with the caller's contents.

    Arrays that are `written` are replaced, with all that overlap them. Their strides, alignment and
    overlaps stay. The others are only read, where they lie.
    """
    with copied_to(gpu, arguments, (), stream) as on_gpu, ExitStack() as allocations:
        memrefs = [
            (name, memory)
            for name, argument in on_gpu.items()
            for memory in argument.memrefs.values()
            if 0 not in memory.shape
        ]
        outputs = [memory for name, memory in memrefs if name in written]
        ranges = merged_ranges([memory for _, memory in memrefs])
        ranges = [each for each in ranges if any(map(each.holds, outputs))]
        for each in ranges:
            allocations.callback(gpu.free, allocate_copy(gpu, each))

        def restore() -> None:
            for each in ranges:
                gpu.copy(each.start + each.shift, each.start, each.end - each.start, stream)

        yield moved(on_gpu, ranges, lambda memory: 0 not in memory.shape), restore
        gpu.synchronize(stream)
