"""Concatenations and slices with a step."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice
from math import prod

from rocke.codegen import threads
from rocke.codegen.lds import in_whole_bytes
from rocke.codegen.repack import lds_array
from rocke.codegen.state import State
from rocke.codegen.tile_access import TileAccess
from rocke.codegen.tiles import WORD_BITS, Element, LaneTile, node_of, pack, unpack
from rocke.codegen.values import Values
from rocke.dtypes import DType
from rocke.ir.known import Known
from rocke.ir.layout_ops import ConcatenateInLds, StridedSliceInLds
from rocke.ir.scan_ops import Concatenate, Piece, Splice, resized
from rocke.ir.types import TileType
from rocke.layout.thread import ThreadLayout


def lower_splice(values: Values, op: Splice) -> None:
    state, layout = values.state, values.layout(op.result)
    sources, pieces, axis = [*map(values.tile, op.operands)], op.pieces(), op.spliced_axis
    if isinstance(op, ConcatenateInLds | StridedSliceInLds):
        values[op.result] = _in_lds(state, sources, pieces, axis, op.result.tile, layout)
        name = "concatenation" if isinstance(op, Concatenate) else "slice"
        state.remark(
            f"this {name} takes a detour through LDS, as it cuts across threads",
            "use sizes and starts that are multiples of large powers of two, and steps of 2**n",
        )
        return
    elements = _renamed(sources, pieces, axis, op.result.tile, layout)
    if pieces[0].step < 0:
        mask = sum(1 << at for at in layout.weights(axis))
        elements = _exchanged(state, elements, op.result.tile.dtype, mask, layout.copies_mask)
    values.bind(op.result, elements)


def _renamed(
    sources: Sequence[LaneTile],
    pieces: Sequence[Piece],
    axis: int,
    type: TileType,
    layout: ThreadLayout,
) -> list[Element]:
    """The sources' elements in the result's order. Padding repeats one of them."""
    by_start = [
        {start: tile.elements[at] for start, (at,) in tile.layout.groups(tile.type.shape)}
        for tile in sources
    ]
    offsets = [piece.offset for piece in pieces]
    in_threads = sum(sources[0].layout.weights(axis).values())
    elements = []
    for start, _ in layout.groups(type.shape):
        index = bisect_right(offsets, start[axis]) - 1
        piece = pieces[index]
        steps = start[axis] - piece.offset
        position = piece.start + piece.step * steps if steps < piece.length else piece.start
        elements.append(by_start[index][resized(start, axis, position & ~in_threads)])
    return elements


def _exchanged(
    state: State, elements: list[Element], dtype: DType, mask: int, copies: int
) -> list[Element]:
    """The elements of the thread whose number differs by `mask`. Narrow ones travel packed."""
    b = state.b
    if not mask:
        return elements
    if dtype is DType.BOOL or dtype.bits >= WORD_BITS:
        nodes = [node_of(b, element, dtype) for element in elements]
        return [*threads.exchange(state, nodes, mask, copies)]
    length = WORD_BITS // dtype.bits
    words = [pack(b, elements[at : at + length], dtype) for at in range(0, len(elements), length)]
    words = threads.exchange(state, words, mask, copies)
    return [element for word in words for element in unpack(word, length)][: len(elements)]


def _in_lds(
    state: State,
    sources: Sequence[LaneTile],
    pieces: Sequence[Piece],
    axis: int,
    type: TileType,
    layout: ThreadLayout,
) -> LaneTile:
    def move(together: LaneTile) -> LaneTile:
        dtype, rest = together.type.dtype, iter(together.elements)
        tiles = [
            LaneTile(TileType(dtype, own.shape), held, [*islice(rest, len(elements))])
            for own, held, elements in sources
        ]
        return _bytes_in_lds(state, tiles, pieces, axis, TileType(dtype, type.shape), layout)

    elements = [element for tile in sources for element in tile.elements]
    return in_whole_bytes(state, LaneTile(type, layout, elements), move)


def _bytes_in_lds(
    state: State,
    sources: Sequence[LaneTile],
    pieces: Sequence[Piece],
    axis: int,
    type: TileType,
    layout: ThreadLayout,
) -> LaneTile:
    """Write the span of each piece to one array, from which every thread reads what it needs."""
    b = state.b
    dtype, rank = type.dtype, len(type.shape)
    step, length = pieces[0].step, sum(piece.length for piece in pieces)
    shape = resized(type.shape, axis, abs(step) * (length - 1) + 1)
    with state.scratch(prod(shape) * dtype.bits // 8) as start:
        array = lds_array(state, start, dtype, shape)
        for tile, piece in zip(sources, pieces, strict=True):
            ends = piece.start, piece.start + step * (piece.length - 1)
            corner = resized((0,) * rank, axis, piece.offset - min(ends))
            origin = [b.bits(at) for at in corner]
            known = [Known(abs(at), non_negative=at >= 0) for at in corner]
            extents = resized(tile.type.shape, axis, max(ends) + 1)
            TileAccess(state, array, origin, known, tile.type, tile.layout, extents).store(tile)
        state.backend.barrier("lds")
        if step == 1:
            origin, known = [b.bits(0)] * rank, [Known(0, non_negative=True)] * rank
            return TileAccess(state, array, origin, known, type, layout, shape).load()
        elements: list[Element] = []
        for first, _ in layout.groups(type.shape):
            at = [b.add(state.coordinate(layout, index), first[index]) for index in range(rank)]
            steps = b.integer("umin", at[axis], length - 1)  # Padding stays inside the array.
            at[axis] = b.add(b.mul(steps, step), 0 if step > 0 else shape[axis] - 1)
            offset = b.add(start, *map(b.mul, at, array.strides))
            elements.append((state.load(state.lds_pointer(offset), dtype.bits // 8), 0))
        return LaneTile(type, layout, elements)
