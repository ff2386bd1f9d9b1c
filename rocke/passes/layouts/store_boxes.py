"""Cuts a wave's part of a tile into the boxes that the copy engine stores, one for each copy."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.memory_ops import Store
from rocke.layout.shared import CACHE_LINE_BYTES, SharedLayout
from rocke.layout.thread import ThreadLayout
from rocke.passes.context import Context
from rocke.passes.layouts.shared_layout import hardware_swizzled

SECTOR_BYTES = 32
"""The unit in which memory is written."""
ROUND_BYTES = 2048
"""How much a wave writes to LDS before the engine starts on it."""


def box_choices(
    store: Store, layout: ThreadLayout, axis: int, context: Context
) -> Iterator[SharedLayout]:
    """The layouts in LDS that a box may have: the longest rows first, and then the most rows.

    A box takes in all that a wave's lanes select, and nothing of another wave's.
    """
    dtype, shape = store.value.tile
    lanes = ThreadLayout(layout.threads[: context.lane_bits])
    waves = ThreadLayout(layout.threads[context.lane_bits :])
    (instruction, *_) = context.instructions("mapped_copy")
    axes, extents = range(len(shape)), store.extents or shape

    least = [lanes.period(at) for at in axes]
    least[axis] = max(least[axis], 8 * SECTOR_BYTES // dtype.bits)
    box = [
        min(
            power_of_two_part(shape[at] | extents[at]),
            instruction.max_box_size,
            *waves.weights(at).values(),
        )
        for at in axes
    ]
    box[axis] = min(box[axis], 8 * CACHE_LINE_BYTES // dtype.bits)
    if lanes.copies_mask or any(box[at] < least[at] for at in axes):
        return
    for at in (*(other for other in axes if other != axis), axis):
        for _ in range(trailing_zeros(box[at] // least[at])):
            if prod(box) * dtype.bits <= 8 * ROUND_BYTES:
                yield hardware_swizzled(tuple(box), dtype.bits, axis)
            box[at] //= 2
    yield hardware_swizzled(tuple(box), dtype.bits, axis)
