"""Which threads hold what, while the first few of a sorted row are selected.

The row is cut into sorted runs, and each merge of two runs keeps only its first half. Keys may
start in any order, so a position's low bits are in registers, where steps are cheapest.
"""

from __future__ import annotations

from typing import NamedTuple

from rocke.errors import CompileError
from rocke.integers import next_power_of_two, trailing_zeros
from rocke.ir.scan_ops import Sort
from rocke.layout.thread import ThreadLayout

# For each bit of a position in a run, the bit of the thread's number that has it. None: registers.
Places = tuple[int | None, ...]


class Selection(NamedTuple):
    places: Places
    """Before any threads merge their runs."""
    merges: tuple[int, ...]
    """The bits of the thread's number along which runs are merged, in turn."""


def plan_selection(op: Sort, layout: ThreadLayout) -> Selection:
    assert op.first
    length = next_power_of_two(op.first)
    if op.result.tile.shape[op.axis] % length:
        raise CompileError(f"{op.first} keys need room for {length}", fix="run pad-tiles first")
    bits, threads = trailing_zeros(length), sorted(layout.weights(op.axis))
    held = layout.local_shape(op.tiles[0].tile.shape)[op.axis]
    in_threads = min(max(bits - trailing_zeros(next_power_of_two(held)), 0), len(threads))
    places = (*[None] * (bits - in_threads), *threads[:in_threads])
    return Selection(places, tuple(threads[in_threads:]))


def after_merge(places: Places, thread_bit: int) -> Places:
    """Two threads share the merged run if they can: each then holds half as many registers."""
    in_registers = places.count(None)
    if not in_registers:
        return places
    return (*places[: in_registers - 1], thread_bit, *places[in_registers:])


def selected_layout(op: Sort, layout: ThreadLayout) -> ThreadLayout:
    """The layout in which the selection ends."""
    places, merges = plan_selection(op, layout)
    for thread_bit in merges:
        places = after_merge(places, thread_bit)
    others = layout.mapped(lambda bit: None if bit[0] == op.axis else bit)
    threads = list(others.threads)
    for position, at in enumerate(places):
        if at is not None:
            threads[at] = op.axis, position
    return others._replace(threads=tuple(threads))
