"""Changes a tile's layout inside each wave, by selects and exchanges between lanes."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen import lanes
from rocke.codegen.state import State
from rocke.codegen.tiles import WORD_BITS, Element, LaneTile, node_of, pack, unpack
from rocke.dtypes import DType
from rocke.layout.thread import Bit, ThreadLayout

# Each exchange passes over every register. Beyond this many, LDS takes fewer instructions.
_MAX_EXCHANGES = 2


def _crossed_bits(old: ThreadLayout, new: ThreadLayout) -> list[int]:
    """Data crosses between threads along each thread bit that selects something else afterwards."""
    return [at for at, bit in enumerate(old.threads) if bit is not None and bit != new.threads[at]]


def needs_lds(state: State, old: ThreadLayout, new: ThreadLayout) -> bool:
    """Whether data crosses between waves, or between more lanes than exchanges serve well."""
    crossed = _crossed_bits(old, new)
    if any(index >= state.context.lane_bits for index in crossed):
        return True
    are_cheap = all(lanes.stays_in_registers(state, 1 << index) for index in crossed)
    return len(crossed) > (_MAX_EXCHANGES if are_cheap else 1)


def convert_in_waves(state: State, tile: LaneTile, layout: ThreadLayout) -> LaneTile:
    while crossed := _crossed_bits(tile.layout, layout):
        # A lane bit can take over a bit that is in registers. Any other must first make copies.
        ready = [at for at in crossed if layout.threads[at] not in (None, *tile.layout.threads)]
        unused = [at for at in crossed if layout.threads[at] is None]
        if ready:
            tile = _exchanged(state, tile, ready[0], layout.threads[ready[0]])
        else:
            tile = _exchanged(state, tile, (unused or crossed)[0], None)
    for index, bit in enumerate(layout.threads):
        if bit and bit != tile.layout.threads[index]:
            tile = _keep_own_half(state, tile, index, bit)
    return tile._replace(layout=layout)


def _with_thread_bit(layout: ThreadLayout, index: int, bit: Bit | None) -> ThreadLayout:
    threads = (*layout.threads[:index], bit, *layout.threads[index + 1 :])
    return ThreadLayout(threads, tuple(each for each in layout.packed if each not in threads))


def _halves(
    tile: LaneTile, layout: ThreadLayout, packed: Sequence[Bit], bit: Bit | None
) -> tuple[list[int], list[int]]:
    """The registers whose coordinate has `bit` clear, and their partners that have it set.

    Those that share a vector come side by side. With no bit, each is its own partner.
    """
    groups = layout.groups(tile.type.shape, [*packed, bit] if bit else packed)
    length = 1 << len(packed)
    clear = [register for group in groups for register in group.registers[:length]]
    return clear, [register for group in groups for register in group.registers[-length:]]


def _exchanged(state: State, tile: LaneTile, index: int, bit: Bit | None) -> LaneTile:
    """Make lane bit `index` select `bit`, or make copies. What it selected goes to registers."""
    layout = _with_thread_bit(tile.layout, index, bit)
    old_low, old_high = _halves(tile, tile.layout, layout.packed, bit)
    new_low, new_high = _halves(tile, layout, layout.packed, tile.layout.threads[index])
    first, second = ([tile.elements[at] for at in half] for half in (old_low, old_high))
    swapped = _swapped(state, first, second, tile.type.dtype, 1 << index)
    elements = dict(zip(new_low + new_high, swapped, strict=True))
    return LaneTile(tile.type, layout, [elements[at] for at in range(len(elements))])


def _swapped(
    state: State, first: list[Element], second: list[Element], dtype: DType, mask: int
) -> list[Element]:
    """`lanes.swap` of elements, with narrow ones packed: all the lower lane's, then the upper's."""
    b = state.b
    low: list[Element] = []
    high: list[Element] = []
    is_packed = dtype is not DType.BOOL and dtype.bits < WORD_BITS
    length = WORD_BITS // dtype.bits if is_packed else 1
    for start in range(0, len(first), length):
        parts = first[start : start + length], second[start : start + length]
        x, y = (pack(b, part, dtype) if is_packed else node_of(b, part[0], dtype) for part in parts)
        for half, value in zip((low, high), lanes.swap(state, x, y, mask), strict=True):
            half += unpack(value, len(parts[0])) if is_packed else [value]
    return low + high


def _keep_own_half(state: State, tile: LaneTile, index: int, bit: Bit) -> LaneTile:
    """Make thread bit `index`, which made copies, select `bit`."""
    b = state.b
    dtype, shape = tile.type
    is_upper = lanes.is_upper(state, 1 << index)
    elements: list[Element] = []
    for group in tile.layout.groups(shape, [bit]):
        low, high = (tile.elements[register] for register in group.registers)
        elements.append(b.select(is_upper, node_of(b, high, dtype), node_of(b, low, dtype)))
    return LaneTile(tile.type, _with_thread_bit(tile.layout, index, bit), elements)
