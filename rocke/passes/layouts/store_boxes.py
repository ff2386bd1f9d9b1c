"""Cuts a tile into the boxes that the copy engine stores from LDS, one for each copy.

A box is held by one team: a wave, or a few that lie side by side along the rows of memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.memory_ops import Store
from rocke.ir.types import Shape
from rocke.layout.shared import CACHE_LINE_BYTES, VECTOR_BYTES, SharedLayout
from rocke.layout.thread import ThreadLayout
from rocke.passes.context import Context
from rocke.passes.layouts.shared_layout import hardware_swizzled

WAVE_BYTES = 2048
"""How much a wave writes to LDS before the engine starts on it."""


class Boxes(NamedTuple):
    shared: SharedLayout
    """Of one box."""
    team_bits: int
    """How many low bits of a thread's number count within its team."""

    @property
    def pitch_bytes(self) -> int:
        return max(self.shared.size_bytes, self.shared.alignment_bytes)


def box_choices(store: Store, layout: ThreadLayout, axis: int, context: Context) -> Iterator[Boxes]:
    """The best first: those whose rows fill cache lines, and then those with the most rows."""
    bits = store.value.tile.dtype.bits
    team_bits = context.lane_bits
    for held in layout.threads[context.lane_bits :]:
        if held is None or held[0] != axis or (bits << held[1]) >= 8 * CACHE_LINE_BYTES:
            break
        team_bits += 1
    for size in dict.fromkeys((team_bits, context.lane_bits)):
        for shape in _shapes(store, layout, axis, size, context):
            yield Boxes(hardware_swizzled(shape, bits, axis), size)


def _shapes(
    store: Store, layout: ThreadLayout, axis: int, team_bits: int, context: Context
) -> Iterator[Shape]:
    """A box takes in all that a team's threads select, and nothing of another team's."""
    dtype, shape = store.value.tile
    team = ThreadLayout(layout.threads[:team_bits])
    others = ThreadLayout(layout.threads[team_bits:])
    if team.copies_mask:
        return
    (instruction, *_) = context.instructions("mapped_copy")
    least = [team.period(each) for each in range(len(shape))]
    least[axis] = max(least[axis], 8 * VECTOR_BYTES // dtype.bits)
    box = [
        min(
            power_of_two_part(size | extent), instruction.max_box_size, *others.weights(at).values()
        )
        for at, (size, extent) in enumerate(zip(shape, store.extents or shape, strict=True))
    ]
    box[axis] = min(box[axis], 8 * CACHE_LINE_BYTES // dtype.bits)
    if any(size < needed for size, needed in zip(box, least, strict=True)):
        return
    max_elems = (8 * WAVE_BYTES // dtype.bits) << (team_bits - context.lane_bits)
    for at in (*(each for each in range(len(shape)) if each != axis), axis):
        for _ in range(trailing_zeros(box[at] // least[at])):
            if prod(box) <= max_elems:
                yield tuple(box)
            box[at] //= 2
    yield tuple(box)
