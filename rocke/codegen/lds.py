"""Reads and writes whole tiles in LDS, and changes a tile's layout by way of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_

from rocke.catalog.memory import MemoryOp
from rocke.codegen import views
from rocke.codegen.backends.nvidia import read_matrices, write_matrices
from rocke.codegen.lane_conversion import convert_in_waves, needs_lds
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
from rocke.ir.lane import I32, Intrinsic, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder
from rocke.ir.lds_access import Access
from rocke.ir.types import Shape, TileType
from rocke.layout.shared import VECTOR_BYTES, SharedLayout
from rocke.layout.thread import Coordinates, ThreadLayout
from rocke.passes.layouts import shared_layout
from rocke.passes.layouts.shared_layout import plain_access


class _RunTimeIndex:
    """A node with Python's operators, so that SharedLayout can compute with it."""

    def __init__(self, b: LaneBuilder, node: Node) -> None:
        self.b = b
        self.node = node

    def _apply(self, op: str, other: Node | int) -> _RunTimeIndex:
        return _RunTimeIndex(self.b, self.b.integer(op, self.node, other))

    def __add__(self, other: _RunTimeIndex) -> _RunTimeIndex:
        return self._apply("add", other.node)

    def __mul__(self, other: int) -> _RunTimeIndex:
        return self._apply("mul", other)

    def __floordiv__(self, other: int) -> _RunTimeIndex:
        return self._apply("udiv", other)

    def __mod__(self, other: int) -> _RunTimeIndex:
        return self._apply("urem", other)


def element_offset(b: LaneBuilder, shared: SharedLayout, coordinates: Sequence[Node]) -> Node:
    """The swizzled byte offset of an element whose coordinates are known only at run time."""
    offset = shared.unswizzled_offset([_RunTimeIndex(b, node) for node in coordinates]).node
    mask = b.spread(offset, shared.swizzle_map.weights("offset", "mask"), "xor")
    return b.integer("xor", offset, mask)


class Addresses:
    """The addresses of a thread's registers: its own part, computed once, and constants."""

    def __init__(
        self, state: State, shared: SharedLayout, layout: ThreadLayout, start: Node
    ) -> None:
        self.state = state
        self.shared = shared
        self.start = start
        b = state.b
        offsets = shared.thread_offsets(layout)
        masks = [shared.swizzle_mask(offset) for offset in offsets]
        offset = b.spread(state.thread, dict(enumerate(offsets)))
        mask = b.spread(state.thread, dict(enumerate(masks)), "xor")
        self.thread_part = b.integer("xor", offset, mask)
        # A register's part can be added as an immediate, except in the bits that are swizzled and
        # also depend on the thread. Those must be XORed in.
        swizzled_bits = reduce(or_, shared.swizzle_map.columns)
        self.xor_bits = swizzled_bits & reduce(or_, offsets + masks, 0)

    def offset(self, coordinates: Coordinates, past_bytes: int = 0) -> Node:
        """The offset `past_bytes` after the register that has these coordinates in thread 0."""
        b = self.state.b
        offset = self.shared.unswizzled_offset(coordinates) + past_bytes
        offset ^= self.shared.swizzle_mask(offset)
        varying = b.integer("xor", self.thread_part, offset & self.xor_bits)
        return b.add(varying, self.start, offset & ~self.xor_bits)

    def pointer(self, coordinates: Coordinates, past_bytes: int = 0) -> Node:
        return self.state.lds_pointer(self.offset(coordinates, past_bytes))


def _piece_starts(shared: SharedLayout, access: Access) -> range:
    """The byte at which each instruction starts within a thread's vector."""
    return range(0, (shared.bits << len(access.vector_bits)) // 8, access.piece_bytes)


def _transposed_read(b: LaneBuilder, instruction: MemoryOp, pointer: Node) -> Node:
    type = LaneType("i16", instruction.bytes // 2)
    in_hip = f"RK_READ({instruction.builtin}, i16x{type.length})"
    return b.call(Intrinsic(instruction.intrinsic, in_hip), type, [pointer], "read")


def read_tile(
    state: State,
    shared: SharedLayout,
    access: Access,
    start: Node,
    type: TileType,
    layout: ThreadLayout,
    part_offset: Node | None = None,
) -> LaneTile:
    """Read the tile at offset `start` of LDS into the registers of `layout`.

    If it is an aligned part of a larger tile there, `part_offset` is its own before the swizzle,
    which must depend only on the thread.
    """
    addresses = Addresses(state, shared, access.addressed, start)
    if part_offset:
        addresses.thread_part = state.b.integer("xor", addresses.thread_part, part_offset)
    vectors = []
    for group in layout.groups(type.shape, access.vector_bits):
        if access.transposed:
            pointer = addresses.pointer(group.start)
            vectors.append(_transposed_read(state.b, access.transposed, pointer))
            continue
        if access.matrices:
            words = len(group.registers) * shared.bits // WORD_BITS
            pointer = addresses.pointer(group.start)
            vectors.append(read_matrices(state.b, access.matrices, pointer, words))
            continue
        pieces = [
            state.load(addresses.pointer(group.start, past_bytes), access.piece_bytes)
            for past_bytes in _piece_starts(shared, access)
        ]
        vectors.append(join(state.b, pieces, access.piece_bytes))
    return from_groups(type, layout, access.vector_bits, vectors)


def write_tile(
    state: State, shared: SharedLayout, start: Node, tile: LaneTile, access: Access | None = None
) -> None:
    """Write a tile to offset `start` of LDS, by default with ordinary stores."""
    b = state.b
    access = access or plain_access(shared, tile.layout)
    addresses = Addresses(state, shared, access.addressed, start)
    for group in tile.layout.groups(tile.type.shape, access.vector_bits):
        packed = pack(b, [tile.elements[at] for at in group.registers], tile.type.dtype)
        if access.matrices:
            address = state.lds_address(addresses.offset(group.start))
            write_matrices(b, access.matrices, address, b.bitcast(packed, "i32"))
            continue
        for index, past_bytes in enumerate(_piece_starts(shared, access)):
            pointer = addresses.pointer(group.start, past_bytes)
            piece = piece_of(b, packed, index, access.piece_bytes)
            state.store(pointer, piece, access.piece_bytes)


def convert(state: State, tile: LaneTile, layout: ThreadLayout) -> LaneTile:
    """The same tile in another layout."""
    if needs_lds(state, tile.layout, layout):
        return in_whole_bytes(state, tile, lambda moved: _through_lds(state, moved, layout))
    return convert_in_waves(state, tile, layout)


def in_whole_bytes(state: State, tile: LaneTile, move: Callable[[LaneTile], LaneTile]) -> LaneTile:
    """Apply `move`, with bools and elements narrower than a byte widened to one byte each."""
    b = state.b
    dtype, shape = tile.type
    if dtype.bits >= 8 and dtype is not DType.BOOL:
        return move(tile)
    codes: list[Element] = [b.convert("zext", node_of(b, e, dtype), I32) for e in tile.elements]
    moved = move(LaneTile(TileType(DType.U8, shape), tile.layout, codes))
    elements: list[Element] = [
        b.convert("trunc", node_of(b, code, DType.U8), register_type(dtype))
        for code in moved.elements
    ]
    return LaneTile(TileType(dtype, moved.type.shape), moved.layout, elements)


@contextmanager
def in_scratch(state: State, shared: SharedLayout, tile: LaneTile) -> Iterator[Node]:
    """Write a tile to temporary LDS, and give the offset at which every thread can read it."""
    with state.scratch(shared.size_bytes, shared.alignment_bytes) as offset:
        start = state.b.bits(offset)
        state.b.branch(
            state.is_original(tile.layout), lambda: write_tile(state, shared, start, tile)
        )
        if shared.has_hardware_swizzle:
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
        written = shared_layout.row_major(shape, dtype.bits, axis=len(shape) - 1)
        seen = shared_layout.row_major(whole, dtype.bits, axis=len(whole) - 1)
        vector = layout.vector_bits(type.shape, seen.axis, 8 * VECTOR_BYTES // dtype.bits)
        vector_bytes = (dtype.bits // 8) << len(vector)
        corner_bytes = seen.unswizzled_offset(corner)
        piece_bytes = power_of_two_part(vector_bytes | seen.pitch_bytes | corner_bytes)
        access = Access(layout, vector, piece_bytes)
        with in_scratch(state, written, tile) as start:
            first = state.b.add(start, corner_bytes)
            return read_tile(state, seen, access, first, TileType(dtype, type.shape), layout)

    return in_whole_bytes(state, tile, move)


def _through_lds(state: State, tile: LaneTile, layout: ThreadLayout) -> LaneTile:
    """Write a tile to LDS in its own layout, and read it back in `layout`."""
    dtype, shape = tile.type
    is_large = tile.type.size * dtype.bits // 8 > state.scratch_budget()
    if is_large and (converted := _in_halves(state, tile, layout)):
        return converted
    max_length = 8 * VECTOR_BYTES // dtype.bits

    def preference(axis: int) -> tuple[int, int]:
        """The axis with the widest accesses is best, and then the innermost."""
        vectors = (side.vector_bits(shape, axis, max_length) for side in (tile.layout, layout))
        return sum(map(len, vectors)), axis

    shared = shared_layout.in_panels(shape, dtype.bits, max(range(len(shape)), key=preference))
    read = plain_access(shared, layout)
    write = plain_access(shared, tile.layout)
    shared = shared_layout.swizzled(shared, [read, write], state.target)
    with in_scratch(state, shared, tile) as start:
        return read_tile(state, shared, read, start, tile.type, layout)


def _in_halves(state: State, tile: LaneTile, layout: ThreadLayout) -> LaneTile | None:
    """Convert a tile one half at a time, if both layouts let each thread halve its registers."""
    shape = tile.type.shape
    for axis, size in enumerate(shape):
        period = max(tile.layout.period(axis), layout.period(axis))
        if size > period:
            half = size // period // 2 * period
            parts = [views.take(tile, axis, 0, half), views.take(tile, axis, half, size - half)]
            return views.concatenate([_through_lds(state, part, layout) for part in parts], axis)
    bits = {(axis, at) for axis, size in enumerate(shape) for at in range(trailing_zeros(size))}
    in_registers = bits - {*tile.layout.threads, *layout.threads}
    if not in_registers:
        return None
    # Split at the highest bit, since the low ones make the wide accesses.
    position, axis = max((position, axis) for axis, position in in_registers)
    bit = axis, position
    halves = [
        _through_lds(state, half, layout.without(bit)) for half in views.deinterleave(tile, bit)
    ]
    return views.interleave(halves, bit, layout)
