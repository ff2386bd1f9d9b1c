"""Chooses a tile's layout in LDS: the swizzle or padding that avoids bank conflicts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from rocke.catalog import ArchTarget
from rocke.catalog.memory import MemoryOp
from rocke.catalog.target import LDS_BANK_BYTES
from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.lds_access import Access
from rocke.ir.types import Shape
from rocke.layout.lane import REGISTER_BITS
from rocke.layout.linear import LinearLayout
from rocke.layout.shared import CACHE_LINE_BYTES, VECTOR_BYTES, SharedLayout
from rocke.layout.thread import Bit, ThreadLayout

TRANSPOSED_READ_BITS = 16
_PADDINGS_BYTES = (0, 16, 32, 64, 8, 4)
# Six-bit elements first fill a whole number of 8-byte accesses at this length.
_MAX_SIX_BIT_VECTOR = 32


def plain_access(shared: SharedLayout, layout: ThreadLayout) -> Access:
    """The widest ordinary reads or writes with which threads in `layout` reach their elements."""
    max_length = _MAX_SIX_BIT_VECTOR if shared.bits == 6 else 8 * VECTOR_BYTES // shared.bits
    vector = layout.vector_bits(shared.shape, shared.axis, max_length)
    vector_bytes = (shared.bits << len(vector)) // 8
    return Access(layout, vector, piece_bytes=power_of_two_part(vector_bytes | shared.pitch_bytes))


def transposed_access(
    shape: Shape, axis: int, layout: ThreadLayout, instruction: MemoryOp
) -> Access | None:
    """A read that gives each lane neighbours across the rows of a 16-bit matrix, if one fits."""
    vector_width = len(instruction.elements)
    across = tuple((other, position) for other, position in layout.packed if other != axis)
    if len(across) < vector_width:
        return None
    wanted = LinearLayout.from_bits({"slot": across, "lane": layout.threads})
    read = _lane_map(instruction).compose(wanted)
    if read.selected_bits("element") != tuple((axis, bit) for bit in range(vector_width)):
        return None
    lanes = read.selected_bits("lane")
    addressed = ThreadLayout((*lanes, *layout.threads[len(lanes) :]))
    return Access(addressed, across[:vector_width], instruction.bytes, transposed=instruction)


def matrix_access(
    shared: SharedLayout, layout: ThreadLayout, instructions: Sequence[MemoryOp]
) -> Access | None:
    """An access by the first instruction whose matrices are spread over lanes as `layout` is."""
    if not instructions or shared.pitch_bytes % VECTOR_BYTES or shared.bits not in (8, 16, 32):
        return None
    accesses = (_matrix_access(shared, layout, each) for each in instructions)
    return next(filter(None, accesses), None)


def _matrix_access(
    shared: SharedLayout, layout: ThreadLayout, instruction: MemoryOp
) -> Access | None:
    row = [
        (shared.axis, bit) for bit in range(trailing_zeros(8 * instruction.bytes // shared.bits))
    ]
    in_tile = [
        (axis, bit) for axis, size in enumerate(shared.shape) for bit in range(trailing_zeros(size))
    ]
    in_order = dict.fromkeys((*layout.packed, *in_tile))
    held = [bit for bit in in_order if bit in in_tile and bit not in layout.threads]
    word_bits = trailing_zeros(REGISTER_BITS // shared.bits)
    if "slot0" in instruction.elements:  # Words lie along a row, so any elements can fill them.
        word = row[:word_bits]
    elif shared.bits == TRANSPOSED_READ_BITS:
        word = [bit for bit in held if bit not in row][:1]
    else:
        return None
    matrices = [bit for bit in held if bit not in word][:2]
    named: dict[str, Sequence[Bit | None]] = {
        "slot0": word,
        "slot1": matrices[:1] or [None],
        "slot2": matrices[1:] or [None],
        **{f"lane{index}": [bit] for index, bit in enumerate(layout.threads)},
    }
    elements = [bit for name in instruction.elements for bit in named[name]]
    if elements != row or len(word) < word_bits or not set(word) <= set(held):
        return None
    lanes = [bit for name in instruction.lanes for bit in named[name]]
    addressed = ThreadLayout((*lanes, *layout.threads[len(lanes) :]))
    return Access(addressed, (*word, *matrices), instruction.bytes, matrices=instruction)


def _lane_map(instruction: MemoryOp) -> LinearLayout:
    """The map from the "lane" that addresses an "element" to the "lane" and "slot" that get it."""

    def named_bit(name: str) -> tuple[str, int]:
        dimension = name.rstrip("0123456789")
        return dimension, int(name.removeprefix(dimension))

    return LinearLayout.from_bits(
        {
            "element": [named_bit(name) for name in instruction.elements],
            "lane": [named_bit(name) for name in instruction.lanes],
        }
    )


def row_major(shape: Shape, bits: int, axis: int) -> SharedLayout:
    return SharedLayout(shape, bits, axis, panel_bytes=shape[axis] * bits // 8)


def in_panels(shape: Shape, bits: int, axis: int) -> SharedLayout:
    """The layout with panels a cache line wide, so that a wave's copy covers whole lines."""
    whole = row_major(shape, bits, axis)
    return whole._replace(panel_bytes=min(power_of_two_part(whole.row_bytes), CACHE_LINE_BYTES))


def hardware_swizzled(
    shape: Shape, bits: int, axis: int, max_panel_bytes: int = CACHE_LINE_BYTES
) -> SharedLayout:
    """The layout that NVIDIA's TMA writes and its wgmma reads."""
    shared = in_panels(shape, bits, axis)
    panel_bytes = min(shared.panel_bytes, max_panel_bytes)
    first_bit = trailing_zeros(CACHE_LINE_BYTES)
    pairs = tuple(
        (first_bit + bit, VECTOR_BYTES << bit)
        for bit in range(trailing_zeros(panel_bytes // VECTOR_BYTES))
    )
    return shared._replace(panel_bytes=panel_bytes, xor_swizzle=pairs, has_hardware_swizzle=True)


def conflicts(shared: SharedLayout, accesses: Sequence[Access], target: ArchTarget) -> int:
    """A score of bank conflicts, in which an earlier access outweighs all that follow it."""
    score = 0
    for access in accesses:
        score = score * target.wave_size + _conflicts_of_phase(shared, access, target)
    return score


def _conflicts_of_phase(shared: SharedLayout, access: Access, target: ArchTarget) -> int:
    """How many of the words that one phase of lanes accesses fall on a bank that is taken."""
    word_bytes = max(access.piece_bytes, LDS_BANK_BYTES)
    thread_offsets = shared.thread_offsets(access.addressed)
    offsets = _phase_offsets(tuple(target.lds_read_phases[word_bytes]), tuple(thread_offsets))
    swizzle = shared.swizzle_map
    words = {(offset ^ swizzle.apply_packed(offset)) // word_bytes for offset in offsets}
    words_in_bank_row = target.lds_banks * LDS_BANK_BYTES // word_bytes
    return len(words) - len({word % words_in_bank_row for word in words})


@lru_cache(maxsize=256)
def _phase_offsets(masks: tuple[int, ...], thread_offsets: tuple[int, ...]) -> list[int]:
    """The offset of each lane of a phase, before any swizzle."""
    phase = LinearLayout({"member": len(masks)}, {"lane": max(masks).bit_length()}, masks)
    # With padding this is a true sum, and not an XOR.
    return [
        sum(part for bit, part in enumerate(thread_offsets) if (lane >> bit) & 1)
        for lane in phase.table()
    ]


def swizzled(
    shared: SharedLayout,
    accesses: Sequence[Access],
    target: ArchTarget,
    keeps_rows: bool = False,
    vector_bytes: int = VECTOR_BYTES,
) -> SharedLayout:
    """Add an XOR swizzle: for one row bit at a time, the least mask with the fewest conflicts.

    Each step that can raise the rank of the map from a phase's lanes to banks does, so for one
    access this finds a layout free of conflicts if any swizzle of whole vectors gives one.
    With `keeps_rows`, a vector moves only within its row.
    """
    bank_row_bytes = target.lds_banks * LDS_BANK_BYTES
    used = {offset for access in accesses for offset in shared.thread_offsets(access.addressed)}
    fewest = conflicts(shared, accesses, target)
    reach_bytes = shared.panel_bytes if keeps_rows else bank_row_bytes
    for bit in range(trailing_zeros(bank_row_bytes), _linear_offset_bits(shared)):
        if fewest == 0 or (1 << bit) not in used:
            continue
        before = shared
        for mask in range(vector_bytes, reach_bytes, vector_bytes):
            trial = before._replace(xor_swizzle=(*before.xor_swizzle, (bit, mask)))
            if (count := conflicts(trial, accesses, target)) < fewest:
                shared = trial
                fewest = count
            if fewest == 0:
                break
    return shared


def _linear_offset_bits(shared: SharedLayout) -> int:
    """How many low bits of an offset are each one bit of one coordinate."""
    bits = trailing_zeros(shared.panel_bytes)
    for size in reversed([size for axis, size in enumerate(shared.shape) if axis != shared.axis]):
        bits += trailing_zeros(size)
        if size.bit_count() > 1:
            return bits
    return bits + trailing_zeros(shared.row_bytes // shared.panel_bytes)


def padded(
    shared: SharedLayout,
    accesses: Sequence[Access],
    target: ArchTarget,
    paddings_bytes: Sequence[int] = _PADDINGS_BYTES,
) -> SharedLayout:
    """Add the least padding of rows that removes the most conflicts, and keeps accesses aligned."""
    widest = max(access.piece_bytes for access in accesses)
    trials = [shared._replace(pad_bytes=pad) for pad in paddings_bytes if pad % widest == 0]
    return min(trials, key=lambda trial: (conflicts(trial, accesses, target), trial.pad_bytes))
