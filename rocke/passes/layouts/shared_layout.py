"""Chooses a tile's layout in LDS: the swizzle or padding that avoids bank conflicts."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.catalog import ArchTarget
from rocke.catalog.memory import MemoryOp
from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.lds_access import Access
from rocke.ir.types import Shape
from rocke.layout.shared import CACHE_LINE_BYTES, VECTOR_BYTES, SharedLayout
from rocke.layout.thread import Bit, ThreadLayout

BANK_BYTES = 4
_PADDINGS_BYTES = (0, 16, 32, 64, 8, 4)


def plain_access(shared: SharedLayout, layout: ThreadLayout) -> Access:
    most = 32 if shared.bits == 6 else 8 * VECTOR_BYTES // shared.bits
    run = layout.run(shared.shape, shared.axis, most)
    piece = power_of_two_part((shared.bits << len(run)) // 8 | shared.pitch_bytes)
    return Access(layout, run, piece)


def transposed_access(
    shape: Shape, axis: int, layout: ThreadLayout, instruction: MemoryOp
) -> Access | None:
    """A read that gives each lane neighbours across the rows of a 16-bit matrix, if one fits."""
    across = [bit for bit in layout.packed if bit[0] != axis]
    named: dict[str, Bit | None] = {f"slot{at}": bit for at, bit in enumerate(across)}
    named |= {f"lane{at}": bit for at, bit in enumerate(layout.threads)}
    along = [(axis, bit) for bit in range(len(instruction.elements))]
    if len(across) < len(along) or [named[name] for name in instruction.elements] != along:
        return None
    lanes = [named[name] for name in instruction.lanes]
    addressed = ThreadLayout((*lanes, *layout.threads[len(lanes) :]))
    return Access(addressed, tuple(across[: len(along)]), instruction.bytes, instruction)


def row_major(shape: Shape, bits: int, axis: int) -> SharedLayout:
    return SharedLayout(shape, bits, axis, shape[axis] * bits // 8)


def in_panels(shape: Shape, bits: int, axis: int) -> SharedLayout:
    """Panels a cache line wide, so that a wave's copy covers whole lines."""
    whole = row_major(shape, bits, axis)
    return whole._replace(panel_bytes=min(power_of_two_part(whole.row_bytes), CACHE_LINE_BYTES))


def canonical(
    shape: Shape, bits: int, axis: int, most_bytes: int = CACHE_LINE_BYTES
) -> SharedLayout:
    """The swizzle that NVIDIA's copy engine writes and its matrix instructions read."""
    shared = in_panels(shape, bits, axis)
    panel = min(shared.panel_bytes, most_bytes)
    first = trailing_zeros(CACHE_LINE_BYTES)
    flips = tuple(
        (first + bit, VECTOR_BYTES << bit) for bit in range(trailing_zeros(panel // VECTOR_BYTES))
    )
    return shared._replace(panel_bytes=panel, flips=flips, is_canonical=True)


def conflicts(shared: SharedLayout, accesses: Sequence[Access], target: ArchTarget) -> int:
    """How many words of one phase of lanes fall on a bank that is taken already."""
    total = 0
    for access in accesses:
        total *= target.wave_size  # An earlier access outweighs all that follow it.
        places = [shared.place_of_bit(bit) for bit in access.addressed.threads]
        width, lanes = max(access.piece_bytes, BANK_BYTES), [0]
        for mask in target.lds_read_phases[width]:
            lanes += [lane ^ mask for lane in lanes]
        offsets = [sum(p for bit, p in enumerate(places) if lane >> bit & 1) for lane in lanes]
        words = {(offset ^ shared.flip(offset)) // width for offset in offsets}
        total += len(words) - len(
            {word % (target.lds_banks * BANK_BYTES // width) for word in words}
        )
    return total


def swizzled(shared: SharedLayout, accesses: Sequence[Access], target: ArchTarget) -> SharedLayout:
    """One row bit at a time, the smallest flip that removes the most conflicts.

    Each step that can raise the rank of the map from a phase's lanes to banks does, so for one
    access this finds a layout free of conflicts if any flips of whole vectors give one.
    """
    row_bits = 0
    for size in reversed([n for axis, n in enumerate(shared.shape) if axis != shared.axis]):
        row_bits += trailing_zeros(size)
        if size.bit_count() > 1:
            break
    else:
        row_bits += trailing_zeros(shared.row_bytes // shared.panel_bytes)
    bank_row_bytes = target.lds_banks * BANK_BYTES
    used = {shared.place_of_bit(bit) for access in accesses for bit in access.addressed.threads}
    least = conflicts(shared, accesses, target)
    for bit in range(trailing_zeros(bank_row_bytes), trailing_zeros(shared.panel_bytes) + row_bits):
        if least and 1 << bit in used:
            before = shared
            for mask in range(VECTOR_BYTES, bank_row_bytes, VECTOR_BYTES):
                trial = before._replace(flips=(*before.flips, (bit, mask)))
                if (count := conflicts(trial, accesses, target)) < least:
                    shared, least = trial, count
    return shared


def padded(
    shared: SharedLayout,
    accesses: Sequence[Access],
    target: ArchTarget,
    paddings_bytes: Sequence[int] = _PADDINGS_BYTES,
) -> SharedLayout:
    """The least padding of rows that removes the most conflicts, and keeps accesses aligned."""
    widest = max(access.piece_bytes for access in accesses)
    trials = [shared._replace(pad_bytes=pad) for pad in paddings_bytes if pad % widest == 0]
    return min(trials, key=lambda trial: (conflicts(trial, accesses, target), trial.pad_bytes))
