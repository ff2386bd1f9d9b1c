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
from rocke.layout.thread import ThreadLayout

Element = Node | tuple[Node, int]
WORD_BITS = 32


class LaneTile(NamedTuple):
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


def node_of(b: LaneBuilder, element: Element, dtype: DType) -> Node:
    if isinstance(element, Node):
        return element
    source, index = element
    if dtype.bits >= WORD_BITS:
        return b.slice(b.bitcast(source, register_type(dtype).element), index)
    return _field(b, source, index * dtype.bits, dtype.bits)


def _field(b: LaneBuilder, source: Node, start: int, width: int) -> Node:
    words, (word, shift) = b.bitcast(source, "i32"), divmod(start, WORD_BITS)
    field = b.integer("lshr", b.slice(words, word), shift)
    if shift + width > WORD_BITS:
        field = b.integer(
            "or", field, b.integer("shl", b.slice(words, word + 1), WORD_BITS - shift)
        )
    return field if shift + width == WORD_BITS else b.integer("and", field, (1 << width) - 1)


def _runs(elements: Sequence[Element | None]) -> list[tuple[Element | None, int]]:
    """The first of each stretch of elements that lie side by side in one source, and its length."""
    runs: list[tuple[Element | None, int]] = []
    source, following = None, 0
    for element in elements:
        if isinstance(element, tuple) and element[0] is source and element[1] == following:
            runs[-1] = runs[-1][0], runs[-1][1] + 1
        else:
            runs.append((element, 1))
        source, following = (
            (element[0], element[1] + 1) if isinstance(element, tuple) else (None, 0)
        )
    return runs


def pack(b: LaneBuilder, elements: Sequence[Element | None], dtype: DType) -> Node:
    """One vector of the elements, the first lowest; of words, for narrow types. None gives zero."""
    kind, bits, parts = register_type(dtype).element, dtype.bits, []
    if bits >= WORD_BITS:
        for first, length in _runs(elements):
            if isinstance(first, tuple):
                parts.append(b.slice(b.bitcast(first[0], kind), first[1], length))
            else:
                parts.append(first or b.bits(0, LaneType(kind)))
        return b.concat(parts)
    word, filled = b.bits(0), 0
    for first, length in _runs(elements):
        source, index = first if isinstance(first, tuple) else (first or b.bits(0), 0)
        start, left = index * bits, length * bits
        while left:
            if not filled and not start % WORD_BITS and left >= WORD_BITS:
                width = left - left % WORD_BITS
                parts.append(
                    b.slice(b.bitcast(source, kind), start // WORD_BITS, width // WORD_BITS)
                )
            else:
                width = min(left, WORD_BITS - filled)
                is_clean = not isinstance(first, tuple) and width == bits
                field = source if is_clean else _field(b, source, start, width)
                word, filled = (
                    b.integer("or", word, b.integer("shl", field, filled)),
                    filled + width,
                )
            if filled == WORD_BITS:
                parts.append(word)
                word, filled = b.bits(0), 0
            start, left = start + width, left - width
    return b.concat(parts + [word] * bool(filled))


def join(b: LaneBuilder, pieces: Sequence[Node], piece_bytes: int) -> Node:
    """What several accesses gave, as one vector of words."""
    if piece_bytes >= 4:
        return b.concat(pieces)
    return pack(b, pieces, DType.U8 if piece_bytes == 1 else DType.U16)


def piece_of(b: LaneBuilder, packed: Node, index: int, piece_bytes: int) -> Node:
    """The words that one access writes; for one or two bytes, a word with them lowest."""
    words = b.bitcast(packed, "i32")
    if piece_bytes >= 4:
        return b.slice(words, index * piece_bytes // 4, piece_bytes // 4)
    word, byte = divmod(index * piece_bytes, 4)
    return b.integer("lshr", b.slice(words, word), 8 * byte)


def memory_type(piece_bytes: int) -> LaneType:
    return (
        LaneType("i32", piece_bytes // 4) if piece_bytes >= 4 else LaneType(f"i{8 * piece_bytes}")
    )


def from_memory(b: LaneBuilder, loaded: Node) -> Node:
    return b.convert("zext", loaded, I32) if loaded.type.bits < WORD_BITS else loaded


def to_memory(b: LaneBuilder, words: Node, piece_bytes: int) -> Node:
    return b.convert("trunc", words, memory_type(piece_bytes)) if piece_bytes < 4 else words


def to_registers(b: LaneBuilder, tile: LaneTile, layout: ThreadLayout) -> list[Node]:
    """The nodes that carry a tile through a loop or a branch, packed as `layout` prefers."""
    dtype, shape = tile.type
    if dtype is DType.BOOL or not layout.packed:
        return [node_of(b, element, dtype) for element in tile.elements]
    groups = layout.groups(shape, layout.packed)
    return [pack(b, [tile.elements[at] for at in group.registers], dtype) for group in groups]


def from_registers(nodes: list[Node], type: TileType, layout: ThreadLayout) -> LaneTile:
    """The inverse of `to_registers`. It takes its nodes off the front of the list."""
    whole = type.dtype is DType.BOOL or not layout.packed
    groups = layout.groups(type.shape, () if whole else layout.packed)
    own = nodes[: len(groups)]
    del nodes[: len(groups)]
    return (
        LaneTile(type, layout, list(own))
        if whole
        else from_groups(type, layout, layout.packed, own)
    )


def from_groups(
    type: TileType, layout: ThreadLayout, bits: Sequence[tuple[int, int]], packed: Sequence[Node]
) -> LaneTile:
    """A tile from one packed vector for each of the layout's groups along `bits`."""
    groups = layout.groups(type.shape, bits)
    elements: list[Element] = [packed[0]] * (len(groups) << len(bits))
    for group, vector in zip(groups, packed, strict=True):
        for index, register in enumerate(group.registers):
            elements[register] = vector, index
    return LaneTile(type, layout, elements)
