"""Loads, stores, gathers and scatters that go straight between memory and registers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from math import prod
from typing import NamedTuple

from rocke.catalog.target import is_nvidia
from rocke.codegen import word_triples
from rocke.codegen.addressing import LaneMemRef, LaneWindow, Position, in_indexed_row
from rocke.codegen.padding import all_of, is_unpadded
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, from_groups, join, node_of, pack, piece_of
from rocke.dtypes import DType
from rocke.integers import ceil_div, power_of_two_part, trailing_zeros
from rocke.ir.known import Known
from rocke.ir.lane import I1, I32, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder
from rocke.ir.types import Shape, TileType
from rocke.layout.shared import VECTOR_BYTES
from rocke.layout.thread import Bit, Group, ThreadLayout
from rocke.passes.remarks import ALIGN_ROWS, GATHER_ROWS, MAKE_CONTIGUOUS, is_short_vector

_WORD_BYTES = 4


def _widest_bytes(window: LaneWindow, max_bytes: int, starts_on: Callable[[int], bool]) -> int:
    """The widest access along the unit axis that the alignment allows."""
    state, memref, unit_bytes = window.state, window.type, window.type.unit_bytes
    for size in (
        max_bytes >> halvings for halvings in range(trailing_zeros(max_bytes // unit_bytes))
    ):
        rows_fit = memref.sizes[-1].multiple * unit_bytes % size == 0
        aligned = rows_fit if window.in_lds else state.assumptions.aligned(memref, size)
        if aligned and starts_on(memref.elements_in(size // unit_bytes)):
            return size
        if window.tolerates_misalignment:
            return size
    return unit_bytes


class _Piece(NamedTuple):
    """One instruction's part of a thread's vector."""

    position: Position
    offset_bytes: int
    size_bytes: int
    is_wanted: Node
    """False in the lanes where it is padding, or where another piece covers it."""


def _zeros(b: LaneBuilder, size_bytes: int) -> Node:
    return b.bits(0, LaneType("i32", ceil_div(size_bytes, _WORD_BYTES)))


def _merged(b: LaneBuilder, words: Node, part: Node, offset_bytes: int) -> Node:
    """`words` with `part` at an offset. In each lane, one of the two is zero there."""
    first, byte = divmod(offset_bytes, _WORD_BYTES)
    merged = [b.slice(words, at) for at in range(words.type.length)]
    for at in range(part.type.length):
        shifted = b.integer("shl", b.slice(part, at), 8 * byte)
        merged[first + at] = b.integer("or", merged[first + at], shifted)
    return b.concat(merged)


class TileAccess:
    """Whole vectors where that is safe; unit by unit where an edge may cut through a vector.

    The vector in which the tile's padding starts is moved in a few shorter pieces.
    """

    def __init__(
        self,
        state: State,
        memref: LaneMemRef,
        origin: Sequence[Node],
        known: Sequence[Known],
        type: TileType,
        layout: ThreadLayout,
        extents: Shape = (),
        rows: LaneTile | None = None,
    ) -> None:
        """`rows` has an index for each row along the first axis, for which the origin has zero."""
        self.state = state
        self.b = state.b
        self.type = type
        self.layout = layout
        self.extents = extents or type.shape
        self.rows = rows
        window = self.window = LaneWindow(
            state, memref, origin, known, self.extents, has_indexed_rows=rows is not None
        )
        axis = window.unit_axis if memref.type.packed_axis is None else memref.type.packed_axis
        first_axis = window.lead + 1 if rows else window.lead
        self.axis = -1 if axis is None or axis < first_axis else axis
        self.unit_bytes = memref.type.unit_bytes
        self.vector_bits: tuple[Bit, ...] = ()
        if self.axis >= 0:
            max_length = 16 if type.dtype.bits == 6 else 8 * VECTOR_BYTES // type.dtype.bits
            self.vector_bits = layout.vector_bits(type.shape, self.axis - window.lead, max_length)
        self.vector_bytes = (type.dtype.bits << len(self.vector_bits)) // 8
        self.piece_bytes = self.unit_bytes
        self.exact = True
        if self.axis >= 0:
            starts_on = window.known[self.axis].is_multiple_of
            if self.axis == window.unit_axis:
                self.piece_bytes = _widest_bytes(
                    window, power_of_two_part(self.vector_bytes), starts_on
                )
            unit = memref.type.elements_in(self.piece_bytes // self.unit_bytes)
            self.exact = window.whole[self.axis] or (
                starts_on(unit) and state.assumptions.divisible(memref.type, self.axis, unit)
            )
        self.groups = layout.groups(type.shape, self.vector_bits)
        self.threads = window.threads(layout, in_units=False)

    def _remark_if_narrow(self) -> None:
        window, widest = self.window, power_of_two_part(self.vector_bytes)
        if window.in_lds or self.type.size < self.state.target.wave_size:
            return
        # Such as a bias: little beside the tile that it meets.
        is_broadcast = self.layout.copies_mask and is_short_vector(self.type.shape)
        cause = f"{window.type.name} gets narrow accesses: {self.piece_bytes} bytes"
        if self.axis != window.unit_axis:
            self.state.remark(f"{cause}, far apart", MAKE_CONTIGUOUS)
        elif self.piece_bytes < widest and not is_broadcast:
            self.state.remark(f"{cause} instead of {widest}", ALIGN_ROWS)

    def _pieces(self, group: Group, size_bytes: int) -> Iterator[_Piece]:
        """The accesses for one vector, without those that are padding in every lane."""
        window = self.window
        start = [window.units(a, at) for a, at in enumerate((0,) * window.lead + group.start)]

        def piece(offset_bytes: int, length_bytes: int, is_wanted: Node) -> _Piece:
            past = offset_bytes // self.unit_bytes
            registers = [at + past if axis == self.axis else at for axis, at in enumerate(start)]
            at = Position(self.threads, registers)
            if self.rows:
                at = in_indexed_row(self.b, at, self.rows, self.type.shape, self.layout, group)
            return _Piece(at, offset_bytes, length_bytes, is_wanted)

        tail_bytes = self.extents[self.axis - window.lead] if self.axis >= 0 else 0
        tail_bytes = tail_bytes * self.type.dtype.bits // 8 % size_bytes
        for offset in range(0, self.vector_bytes, size_bytes):
            is_whole = self._has_bytes(group, offset + size_bytes)
            if is_whole.constant != 0:
                yield piece(offset, size_bytes, is_whole)
            if not tail_bytes or is_whole.constant == 1:
                continue
            is_cut = self._ends_after(group, offset + tail_bytes)
            done = 0
            while done < tail_bytes and is_cut.constant != 0:
                length = 1 << ((tail_bytes - done).bit_length() - 1)
                yield piece(offset + done, length, is_cut)
                done += length

    def _has_bytes(self, group: Group, size_bytes: int) -> Node:
        """Whether a vector has this many bytes that are not padding."""
        last = list(group.start)
        if self.axis >= 0:
            last[self.axis - self.window.lead] += ceil_div(8 * size_bytes, self.type.dtype.bits) - 1
        return is_unpadded(self.state, self.layout, tuple(last), self.extents)

    def _ends_after(self, group: Group, size_bytes: int) -> Node:
        """Whether the padding starts after just this many bytes of a vector."""
        axis, state = self.axis - self.window.lead, self.state
        coordinate = self.extents[axis] - group.start[axis] - 8 * size_bytes // self.type.dtype.bits
        if coordinate & ~sum(self.layout.weights(axis).values()):  # No thread has it.
            return self.b.bits(0, I1)
        is_last = self.b.compare("eq", state.coordinate(self.layout, axis), coordinate)
        return all_of(state, [self._has_bytes(group, size_bytes), is_last])

    def _either(self, path: Callable[[LaneWindow, int, bool], list[Node]]) -> list[Node]:
        """Take `path` with wide accesses; or with single units, where an edge cuts the tile."""
        b, window, axis = self.b, self.window, self.axis
        self._remark_if_narrow()
        if self.exact:
            return path(window, self.piece_bytes, False)
        return b.branch(
            window.is_inside_along(axis),
            lambda: path(window, self.piece_bytes, False),
            lambda: path(window.with_partial_byte(), self.unit_bytes, True),
        )

    def load(self, mask: LaneTile | None = None) -> LaneTile:
        b = self.b

        def read(window: LaneWindow, piece: _Piece, cut: bool) -> Node:
            at, _, length, is_wanted = piece
            loaded = window.load(at, length, b.all([window.inside(at), is_wanted]))
            return window.trim_partial_byte(loaded, at) if cut else loaded

        def read_masked(window: LaneWindow, piece: _Piece, group: Group, mask: LaneTile) -> Node:
            whole, is_partial, units = self._masked(piece, group, mask)

            def each_unit() -> list[Node]:
                words = _zeros(b, piece.size_bytes)
                for unit in units:
                    past = unit.offset_bytes - piece.offset_bytes
                    words = _merged(b, words, read(window, unit, False), past)
                return [words]

            loaded = read(window, whole, False)
            return b.branch(is_partial, each_unit, lambda: [loaded])[0]

        def vector(window: LaneWindow, group: Group, size: int, cut: bool) -> Node:
            parts = [_zeros(b, size)] * (self.vector_bytes // size)
            for piece in self._pieces(group, size):
                loaded = (
                    read_masked(window, piece, group, mask) if mask else read(window, piece, cut)
                )
                index, within = divmod(piece.offset_bytes, size)
                is_whole = piece.size_bytes == size
                parts[index] = loaded if is_whole else _merged(b, parts[index], loaded, within)
            return join(b, parts, size)

        def path(window: LaneWindow, size: int, cut: bool) -> list[Node]:
            return [vector(window, group, size, cut) for group in self.groups]

        return from_groups(self.type, self.layout, self.vector_bits, self._either(path))

    def store(self, tile: LaneTile, mask: LaneTile | None = None) -> None:
        """A mask must be the same for all the elements that share a byte."""
        b, original = self.b, self.state.is_original(self.layout)
        dtype = tile.type.dtype
        vectors = [pack(b, [tile.elements[at] for at in g.registers], dtype) for g in self.groups]

        def write(window: LaneWindow, vector: Node, pieces: Iterable[_Piece], cut: bool) -> None:
            for at, offset, length, is_wanted in pieces:
                words = piece_of(b, vector, offset // length, length)
                words = window.trim_partial_byte(words, at) if cut else words
                window.store(at, words, length, b.all([window.inside(at), original, is_wanted]))

        def path(window: LaneWindow, size: int, cut: bool) -> list[Node]:
            for group, vector in zip(self.groups, vectors, strict=True):
                if not mask:
                    write(window, vector, self._pieces(group, size), cut)
                    continue
                for piece in self._pieces(group, size):
                    whole, is_partial, units = self._masked(piece, group, mask)
                    write(window, vector, [whole], cut)
                    b.branch(is_partial, partial(write, window, vector, units, cut))
            return []

        if not mask and self._has_word_triples():
            self._store_word_triples(vectors, original)
        else:
            self._either(path)

    def _has_word_triples(self) -> bool:
        """Whether lanes lie side by side with three words each, and no edge cuts a word."""
        window, first = self.window, len(self.vector_bits)
        lanes = tuple((self.axis - window.lead, first + n) for n in range(word_triples.LANE_BITS))
        return (
            is_nvidia(self.state.target)
            and (self.vector_bytes, self.piece_bytes)
            == (word_triples.WORDS * _WORD_BYTES, _WORD_BYTES)
            and self.layout.threads[: len(lanes)] == lanes
            and self.exact
            and self.extents == self.type.shape
            and not (window.in_lds or self.rows)
        )

    def _store_word_triples(self, vectors: Sequence[Node], original: Node) -> None:
        b, window, threads = self.b, self.window, list(self.threads)
        back = b.mul(word_triples.place_in_group(self.state), self.vector_bytes - _WORD_BYTES)
        threads[self.axis] = b.integer("sub", threads[self.axis], back)
        for group, vector in zip(self.groups, vectors, strict=True):
            registers = list(next(self._pieces(group, _WORD_BYTES)).position.registers)
            for word in word_triples.dealt(self.state, vector):
                at = Position(threads, list(registers))
                window.store(at, word, _WORD_BYTES, b.all([window.inside(at), original]))
                registers[self.axis] += word_triples.LANES * _WORD_BYTES

    def _masked(
        self, piece: _Piece, group: Group, mask: LaneTile
    ) -> tuple[_Piece, Node, list[_Piece]]:
        """The piece for lanes where all of it counts; whether only some does; and its units."""
        b, unit_bytes, units = self.b, self.unit_bytes, []
        counts: dict[Node, None] = {}
        for past in range(piece.size_bytes // unit_bytes):
            offset = piece.offset_bytes + past * unit_bytes
            element = mask.elements[group.registers[8 * offset // self.type.dtype.bits]]
            is_kept = node_of(b, element, DType.BOOL)
            counts[is_kept] = None
            registers = list(piece.position.registers)
            registers[self.axis] += past
            at = piece.position._replace(registers=registers)
            units.append(_Piece(at, offset, unit_bytes, b.all([piece.is_wanted, is_kept])))
        is_whole, is_partial = b.all(list(counts)), b.bits(0, I1)
        if len(counts) > 1:
            is_partial = b.integer("xor", reduce(partial(b.integer, "or"), counts), is_whole)
        return piece._replace(is_wanted=b.all([piece.is_wanted, is_whole])), is_partial, units

    def has_aligned_pairs(self) -> bool:
        """Whether each thread holds neighbours that fill a word, and no edge parts them."""
        window, axis, assumptions = self.window, self.axis, self.state.assumptions
        return (
            bool(self.vector_bits)
            and window.extents[axis] % 2 == 0
            and window.known[axis].is_multiple_of(2)
            and assumptions.aligned(window.type, _WORD_BYTES)
            and assumptions.divisible(window.type, axis, 2)
        )

    def updates(self, in_pairs: bool) -> Iterator[tuple[list[int], Position, Node]]:
        """Each register or pair, its place, and whether this thread is the one to update it."""
        b, window, original = self.b, self.window, self.state.is_original(self.layout)
        for group in self.layout.groups(self.type.shape, self.vector_bits[:1] if in_pairs else ()):
            at = Position(self.threads, (0,) * window.lead + group.start)
            is_wanted = is_unpadded(self.state, self.layout, group.start, self.extents)
            inside = all_of(self.state, [b.all([window.inside(at), original]), is_wanted])
            yield group.registers, at, inside


class IndexedAccess:
    """Element by element, except where neighbouring indices provably make an aligned vector."""

    def __init__(
        self, state: State, memref: LaneMemRef, indices: Sequence[LaneTile], extents: Shape = ()
    ) -> None:
        self.state = state
        self.b = state.b
        self.window = LaneWindow(state, memref)
        self.layout = indices[0].layout
        self.shape = indices[0].type.shape
        self.extents = extents or self.shape
        self.indices = [
            [node_of(self.b, e, tile.type.dtype) for e in tile.elements] for tile in indices
        ]
        assert all(node.type == I32 for node in self.indices[0])
        self.unit_bytes = memref.type.unit_bytes

    def _vector_bits(self) -> tuple[Bit, ...]:
        window, shape = self.window, self.shape
        bits: tuple[Bit, ...] = ()
        if window.unit_axis is not None and shape:
            longest = min(VECTOR_BYTES // self.unit_bytes, power_of_two_part(self.extents[-1]))
            bits = self.layout.vector_bits(shape, len(shape) - 1, longest)
            while bits and not self._makes_vectors(bits, window.unit_axis):
                bits = bits[:-1]
        has_several = prod(shape) > self.state.context.threads and len(self.indices[0]) > 1
        if has_several and not (bits or window.in_lds):
            self.state.remark(
                f"{window.type.name} gets narrow accesses: one element for each index",
                GATHER_ROWS,
            )
        return bits

    def _makes_vectors(self, bits: tuple[Bit, ...], axis: int) -> bool:
        groups, size_bytes = self.layout.groups(self.shape, bits), self.unit_bytes << len(bits)
        return (
            all(self._is_vector(group.registers, axis) for group in groups)
            and self.state.assumptions.divisible(self.window.type, axis, 1 << len(bits))
            and _widest_bytes(self.window, size_bytes, lambda _: True) == size_bytes
        )

    def _is_vector(self, registers: list[int], unit_axis: int) -> bool:
        first = registers[0]
        base, offset = self.b.split(self.indices[unit_axis][first])
        return not (offset | (1 << base.zeros)) % len(registers) and all(
            self.b.split(index[at]) == (base, offset + step)
            if axis == unit_axis
            else index[at] is index[first]
            for axis, index in enumerate(self.indices)
            for step, at in enumerate(registers)
        )

    def _accesses(self, groups: list[Group]) -> Iterator[tuple[Group, Position, Node]]:
        """Each group that some lane has outside the padding, its place, and its mask."""
        for group in groups:
            is_wanted = is_unpadded(self.state, self.layout, group.start, self.extents)
            if is_wanted.constant != 0:
                indices = [index[group.registers[0]] for index in self.indices]
                at = Position(indices, [0] * len(indices))
                yield group, at, self.b.all([self.window.inside(at), is_wanted])

    def load(self, type: TileType) -> LaneTile:
        vector_bits = self._vector_bits()
        groups = self.layout.groups(self.shape, vector_bits)
        size = self.unit_bytes << len(vector_bits)
        loaded = {
            group.start: self.window.load(at, size, inside)
            for group, at, inside in self._accesses(groups)
        }
        vectors = [loaded.get(group.start) or _zeros(self.b, size) for group in groups]
        return from_groups(type, self.layout, vector_bits, vectors)

    def store(self, tile: LaneTile) -> None:
        b, window, vector_bits = self.b, self.window, self._vector_bits()
        original, size = self.state.is_original(self.layout), self.unit_bytes << len(vector_bits)
        for group, at, inside in self._accesses(self.layout.groups(self.shape, vector_bits)):
            packed = pack(
                b, [tile.elements[register] for register in group.registers], tile.type.dtype
            )
            window.store(at, piece_of(b, packed, 0, size), size, b.all([inside, original]))

    def _pair_bits(self) -> tuple[Bit, ...]:
        return self.layout.vector_bits(self.shape, len(self.shape) - 1, 2) if self.shape else ()

    def has_aligned_pairs(self) -> bool:
        """Whether each thread holds neighbours that fill a word, and no edge parts them."""
        window, bits = self.window, self._pair_bits()
        return (
            bool(bits)
            and self.extents[-1] % 2 == 0
            and window.unit_axis is not None
            and self._makes_vectors(bits, window.unit_axis)
            and self.state.assumptions.aligned(window.type, _WORD_BYTES)
        )

    def updates(self, in_pairs: bool) -> Iterator[tuple[list[int], Position, Node]]:
        """Each register or pair, its place, and whether this thread is the one to update it."""
        original = self.state.is_original(self.layout)
        groups = self.layout.groups(self.shape, self._pair_bits() if in_pairs else ())
        for group, at, inside in self._accesses(groups):
            yield group.registers, at, self.b.all([inside, original])
