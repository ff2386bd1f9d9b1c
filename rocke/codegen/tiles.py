"""A thread's share of a tile, and the packing of its elements into registers.

An element of 32 or 64 bits is a node of its own type, and a bool is an i1. A narrower one is its
code, zero-extended to i32. An element still inside a packed register is that register and its
index there, so that data which only passes through is never taken apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.ir.lane import F32, F64, I1, I32, I64, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder
from rocke.ir.types import TileType
from rocke.layout.lane import REGISTER_BITS
from rocke.layout.thread import Bit, ThreadLayout

Element = Node | tuple[Node, int]
WORD_BITS = REGISTER_BITS
_WORD_BYTES = WORD_BITS // 8


class LaneTile(NamedTuple):
    """The elements of a tile that one thread holds, in row-major order."""

    type: TileType
    layout: ThreadLayout
    elements: list[Element]


def register_type(dtype: DType) -> LaneType:
    if dtype is DType.BOOL:
        return I1
    if dtype.bits == 64:
        return F64 if dtype.is_float else I64
    return F32 if dtype.bits == 32 and dtype.is_float else I32


def unpack(packed: Node, count: int) -> list[Element]:
    return [(packed, index) for index in range(count)]


def vector_of(element: Element) -> Node:
    """The node that holds an element."""
    return element if isinstance(element, Node) else element[0]


def node_of(b: LaneBuilder, element: Element, dtype: DType) -> Node:
    """An element in a register of its own."""
    if isinstance(element, Node):
        return element
    source, index = element
    if dtype.bits >= WORD_BITS:
        return b.slice(b.bitcast(source, register_type(dtype).element), index)
    return _field(b, source, index * dtype.bits, dtype.bits)


def _field(b: LaneBuilder, source: Node, start: int, width: int) -> Node:
    """Extract `width` bits from bit `start` of a vector. They may span two words."""
    words = b.bitcast(source, "i32")
    word, shift = divmod(start, WORD_BITS)
    field = b.integer("lshr", b.slice(words, word), shift)
    if shift + width > WORD_BITS:
        high = b.integer("shl", b.slice(words, word + 1), WORD_BITS - shift)
        field = b.integer("or", field, high)
    return field if shift + width == WORD_BITS else b.integer("and", field, (1 << width) - 1)


def _contiguous(elements: Sequence[Element | None]) -> list[tuple[Element | None, int]]:
    """Group the elements that lie side by side in one source, as each group's first and length."""
    groups: list[tuple[Element | None, int]] = []
    following = None
    for element in elements:
        if following is not None and element == following:
            first, length = groups[-1]
            groups[-1] = first, length + 1
        else:
            groups.append((element, 1))
        following = None
        if isinstance(element, tuple):
            source, index = element
            following = source, index + 1
    return groups


def pack(b: LaneBuilder, elements: Sequence[Element | None], dtype: DType) -> Node:
    """One vector of the elements, the first lowest; of words, for narrow types. None gives zero."""
    if dtype.bits < WORD_BITS:
        return _pack_narrow(b, elements, dtype)
    type = register_type(dtype)
    parts = []
    for first, length in _contiguous(elements):
        if isinstance(first, tuple):
            source, index = first
            parts.append(b.slice(b.bitcast(source, type.element), index, length))
        else:
            parts.append(first or b.bits(0, type))
    return b.concat(parts)


def _pack_narrow(b: LaneBuilder, elements: Sequence[Element | None], dtype: DType) -> Node:
    words = []
    word = b.bits(0)
    filled_bits = 0
    for first, length in _contiguous(elements):
        source, index = first if isinstance(first, tuple) else (first or b.bits(0), 0)
        start = index * dtype.bits
        end = start + length * dtype.bits
        while start < end:
            whole_words = (end - start) // WORD_BITS
            if whole_words and filled_bits == 0 and start % WORD_BITS == 0:
                words.append(b.slice(b.bitcast(source, "i32"), start // WORD_BITS, whole_words))
                start += whole_words * WORD_BITS
                continue
            width = min(end - start, WORD_BITS - filled_bits)
            is_zero_extended = not isinstance(first, tuple) and width == dtype.bits
            field = source if is_zero_extended else _field(b, source, start, width)
            word = b.integer("or", word, b.integer("shl", field, filled_bits))
            filled_bits += width
            start += width
            if filled_bits == WORD_BITS:
                words.append(word)
                word = b.bits(0)
                filled_bits = 0
    if filled_bits:
        words.append(word)
    return b.concat(words)


def join(b: LaneBuilder, pieces: Sequence[Node], piece_bytes: int) -> Node:
    """Join what several accesses gave into one vector of words."""
    if piece_bytes >= _WORD_BYTES:
        return b.concat(pieces)
    return pack(b, pieces, DType.U8 if piece_bytes == 1 else DType.U16)


def piece_of(b: LaneBuilder, packed: Node, index: int, piece_bytes: int) -> Node:
    """The words that one access writes; for one or two bytes, a word with them lowest."""
    words = b.bitcast(packed, "i32")
    if piece_bytes >= _WORD_BYTES:
        return b.slice(words, index * piece_bytes // _WORD_BYTES, piece_bytes // _WORD_BYTES)
    word, byte = divmod(index * piece_bytes, _WORD_BYTES)
    return b.integer("lshr", b.slice(words, word), 8 * byte)


def memory_type(piece_bytes: int) -> LaneType:
    """The type that an access of this size loads or stores."""
    if piece_bytes < _WORD_BYTES:
        return LaneType(f"i{8 * piece_bytes}")
    return LaneType("i32", piece_bytes // _WORD_BYTES)


def from_memory(b: LaneBuilder, loaded: Node) -> Node:
    """A loaded value, zero-extended to whole words."""
    return b.convert("zext", loaded, I32) if loaded.type.bits < WORD_BITS else loaded


def to_memory(b: LaneBuilder, words: Node, piece_bytes: int) -> Node:
    """The inverse of `from_memory`."""
    if piece_bytes < _WORD_BYTES:
        return b.convert("trunc", words, memory_type(piece_bytes))
    return words


def to_registers(b: LaneBuilder, tile: LaneTile, layout: ThreadLayout) -> list[Node]:
    """The nodes that carry a tile through a loop or a branch, packed as `layout` prefers."""
    dtype, shape = tile.type
    if dtype is DType.BOOL or not layout.packed:
        return [node_of(b, element, dtype) for element in tile.elements]
    groups = layout.groups(shape, layout.packed)
    return [pack(b, [tile.elements[at] for at in group.registers], dtype) for group in groups]


def from_registers(nodes: list[Node], type: TileType, layout: ThreadLayout) -> LaneTile:
    """The inverse of `to_registers`. It takes its nodes off the front of the list."""
    is_packed = type.dtype is not DType.BOOL and bool(layout.packed)
    count = len(layout.groups(type.shape, layout.packed if is_packed else ()))
    own = nodes[:count]
    del nodes[:count]
    if is_packed:
        return from_groups(type, layout, layout.packed, own)
    return LaneTile(type, layout, list(own))


def from_groups(
    type: TileType, layout: ThreadLayout, bits: Sequence[Bit], packed: Sequence[Node]
) -> LaneTile:
    """A tile from one packed vector for each of the layout's groups along `bits`."""
    groups = layout.groups(type.shape, bits)
    elements: list[Element] = [packed[0]] * (len(groups) << len(bits))
    for group, vector in zip(groups, packed, strict=True):
        for index, register in enumerate(group.registers):
            elements[register] = vector, index
    return LaneTile(type, layout, elements)
