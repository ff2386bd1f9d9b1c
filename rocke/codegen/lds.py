"""Reads and writes whole tiles in LDS, and changes a tile's layout by way of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import or_

from rocke.codegen import views
from rocke.codegen.state import State
from rocke.codegen.tiles import (
    WORD_BITS,
    Element,
    LaneTile,
    from_groups,
    join,
    node_of,
    pack,
    piece_of,
    register_type,
)
from rocke.dtypes import DType
from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.lane import I32, Node
from rocke.ir.lds_access import Access
from rocke.ir.types import Shape, TileType
from rocke.layout.shared import VECTOR_BYTES, SharedLayout
from rocke.layout.thread import Coordinates, ThreadLayout
from rocke.passes.layouts import shared_layout
from rocke.passes.layouts.shared_layout import plain_access


def _offsets(
    state: State, shared: SharedLayout, layout: ThreadLayout, start: Node
) -> Callable[[Coordinates, int], Node]:
    """A function from a register's coordinates, and bytes past them, to this thread's offset."""
    b = state.b
    places = [shared.place_of_bit(bit) for bit in layout.threads]
    flips = [shared.flip(place) for place in places]
    own = b.spread(state.thread, dict(enumerate(places)))
    own = b.integer("xor", own, b.spread(state.thread, dict(enumerate(flips)), "xor"))
    # Only where a flip meets the thread's own bits does a register need an address of its own.
    tangled = reduce(or_, (mask for _, mask in shared.flips), 0) & reduce(or_, places + flips, 0)

    def offset(coordinates: Coordinates, past_bytes: int) -> Node:
        place = shared.place(coordinates) + past_bytes
        place ^= shared.flip(place)
        return b.add(b.integer("xor", own, place & tangled), start, place & ~tangled)

    return offset


def read_tile(
    state: State,
    shared: SharedLayout,
    access: Access,
    start: Node,
    type: TileType,
    layout: ThreadLayout,
) -> LaneTile:
    b, offset = state.b, _offsets(state, shared, access.addressed, start)
    vectors = []
    for group in layout.groups(type.shape, access.run):
        if access.transposed:
            pointer = state.lds_pointer(offset(group.start, 0))
            vectors.append(state.backend.transposed_read(access.transposed, pointer))
            continue
        steps = range(0, (shared.bits << len(access.run)) // 8, access.piece_bytes)
        pointers = (state.lds_pointer(offset(group.start, past)) for past in steps)
        vectors.append(
            join(b, [state.load(p, access.piece_bytes) for p in pointers], access.piece_bytes)
        )
    return from_groups(type, layout, access.run, vectors)


def write_tile(state: State, shared: SharedLayout, start: Node, tile: LaneTile) -> None:
    b, access = state.b, plain_access(shared, tile.layout)
    offset, size = _offsets(state, shared, tile.layout, start), access.piece_bytes
    for group in tile.layout.groups(tile.type.shape, access.run):
        packed = pack(b, [tile.elements[at] for at in group.registers], tile.type.dtype)
        for index in range((shared.bits << len(access.run)) // 8 // size):
            pointer = state.lds_pointer(offset(group.start, index * size))
            state.store(pointer, piece_of(b, packed, index, size), size)


def convert(state: State, tile: LaneTile, layout: ThreadLayout) -> LaneTile:
    """The same tile in another layout: by selects and one exchange if that does it, else by LDS."""
    lost = [at for at, bit in enumerate(tile.layout.threads) if bit and bit != layout.threads[at]]
    if len(lost) > 1 or (lost and lost[0] >= state.context.lane_bits):
        return _in_whole_bytes(state, tile, lambda moved: _through_lds(state, moved, layout))
    for index in lost:
        tile = _gather_lanes(state, tile, index)
    for index, bit in enumerate(layout.threads):
        if bit != tile.layout.threads[index]:
            tile = _keep_own_half(state, tile, index, layout)
    return tile._replace(layout=layout)


def _with_thread_bit(layout: ThreadLayout, index: int, bit: tuple[int, int] | None) -> ThreadLayout:
    return ThreadLayout((*layout.threads[:index], bit, *layout.threads[index + 1 :]))


def _is_set(state: State, index: int) -> Node:
    return state.b.compare("ne", state.b.integer("and", state.thread, 1 << index), 0)


def exchange(state: State, value: Node, mask: int) -> Node:
    """A value of any register type, from the lane that differs by `mask`."""
    b = state.b
    if value.type.bits < WORD_BITS:
        return b.compare("ne", exchange(state, b.convert("zext", value, I32), mask), 0)
    words = b.bitcast(value, "i32")
    others = [state.backend.exchange(b.slice(words, at), mask) for at in range(words.type.length)]
    return b.bitcast(b.concat(others), value.type.element)


def _gather_lanes(state: State, tile: LaneTile, index: int) -> LaneTile:
    b, bit, (dtype, shape) = state.b, tile.layout.threads[index], tile.type
    assert bit
    layout, upper = _with_thread_bit(tile.layout, index, None), _is_set(state, index)
    elements = tile.elements * 2
    for element, group in zip(tile.elements, layout.groups(shape, [bit]), strict=True):
        own = node_of(b, element, dtype)
        other, (low, high) = exchange(state, own, 1 << index), group.registers
        elements[low], elements[high] = b.select(upper, other, own), b.select(upper, own, other)
    return LaneTile(tile.type, layout, elements)


def _keep_own_half(state: State, tile: LaneTile, index: int, wanted: ThreadLayout) -> LaneTile:
    b, bit, (dtype, shape) = state.b, wanted.threads[index], tile.type
    assert bit
    upper = _is_set(state, index)
    elements: list[Element] = [
        b.select(upper, *(node_of(b, tile.elements[at], dtype) for at in group.registers[::-1]))
        for group in tile.layout.groups(shape, [bit])
    ]
    return LaneTile(tile.type, _with_thread_bit(tile.layout, index, bit), elements)


def _in_whole_bytes(state: State, tile: LaneTile, move: Callable[[LaneTile], LaneTile]) -> LaneTile:
    """Bools, and elements narrower than a byte, go through LDS one to a byte."""
    b, (dtype, shape) = state.b, tile.type
    if dtype.bits >= 8 and dtype is not DType.BOOL:
        return move(tile)
    codes: list[Element] = [b.convert("zext", node_of(b, e, dtype), I32) for e in tile.elements]
    type, layout, moved = move(LaneTile(TileType(DType.U8, shape), tile.layout, codes))
    back = [b.convert("trunc", node_of(b, e, DType.U8), register_type(dtype)) for e in moved]
    return LaneTile(TileType(dtype, type.shape), layout, list(back))


@contextmanager
def in_scratch(state: State, shared: SharedLayout, tile: LaneTile) -> Iterator[Node]:
    """The offset at which every thread can now read the tile."""
    with state.scratch(shared.size_bytes, shared.alignment_bytes) as offset:
        start = state.b.bits(offset)
        state.b.branch(
            state.is_original(tile.layout), lambda: write_tile(state, shared, start, tile)
        )
        if shared.is_canonical:
            state.backend.publish_stores()
        state.backend.barrier("lds")
        yield start


def view(
    state: State,
    tile: LaneTile,
    whole: Shape,
    corner: Coordinates,
    type: TileType,
    layout: ThreadLayout,
) -> LaneTile:
    """The part at `corner` of a tile reshaped to `whole`, by way of its row-major order."""

    def move(tile: LaneTile) -> LaneTile:
        dtype, shape = tile.type
        written, seen = (shared_layout.row_major(s, dtype.bits, len(s) - 1) for s in (shape, whole))
        run = layout.run(type.shape, seen.axis, 8 * VECTOR_BYTES // dtype.bits)
        piece = power_of_two_part(
            dtype.bits // 8 << len(run) | seen.pitch_bytes | seen.place(corner)
        )
        with in_scratch(state, written, tile) as start:
            start, access = state.b.add(start, seen.place(corner)), Access(layout, run, piece)
            return read_tile(state, seen, access, start, TileType(dtype, type.shape), layout)

    return _in_whole_bytes(state, tile, move)


def _through_lds(state: State, tile: LaneTile, layout: ThreadLayout) -> LaneTile:
    dtype, shape = tile.type
    if tile.type.size * dtype.bits // 8 > state.scratch_budget():
        for axis, size in enumerate(shape):
            period = max(tile.layout.period(axis), layout.period(axis))
            if size > period:
                half = size // period // 2 * period
                parts = [views.take(tile, axis, 0, half), views.take(tile, axis, half, size - half)]
                return views.concatenate([_through_lds(state, p, layout) for p in parts], axis)
        bits = {(axis, at) for axis, size in enumerate(shape) for at in range(trailing_zeros(size))}
        if in_registers := bits - {*tile.layout.threads, *layout.threads}:
            bit = max(in_registers, key=lambda bit: bit[::-1])  # Low bits make the wide accesses.
            halves, wanted = views.deinterleave(tile, bit), layout.without(bit)
            return views.interleave([_through_lds(state, h, wanted) for h in halves], bit, layout)

    def widths(axis: int) -> tuple[int, int]:
        return sum(
            len(side.run(shape, axis, 128 // dtype.bits)) for side in (tile.layout, layout)
        ), axis

    shared = shared_layout.in_panels(shape, dtype.bits, max(range(len(shape)), key=widths))
    accesses = [plain_access(shared, layout), plain_access(shared, tile.layout)]
    shared = shared_layout.swizzled(shared, accesses, state.target)
    with in_scratch(state, shared, tile) as start:
        return read_tile(state, shared, accesses[0], start, tile.type, layout)
