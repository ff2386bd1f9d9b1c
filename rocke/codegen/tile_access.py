"""Loads, stores, gathers and scatters that go straight between memory and registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from rocke.codegen.addressing import LaneMemRef, LaneWindow, Position
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, from_groups, join, node_of, pack, piece_of
from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.known import Known
from rocke.ir.lane import I32, Node
from rocke.ir.types import TileType
from rocke.layout.shared import VECTOR_BYTES
from rocke.layout.thread import Bit, Group, ThreadLayout
from rocke.passes.remarks import ALIGN_ROWS, MAKE_CONTIGUOUS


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


class TileAccess:
    """Whole vectors where that is safe; unit by unit where an edge may cut through a vector."""

    def __init__(
        self,
        state: State,
        memref: LaneMemRef,
        origin: Sequence[Node],
        known: Sequence[Known],
        type: TileType,
        layout: ThreadLayout,
    ) -> None:
        self.state = state
        self.b = state.b
        self.type = type
        self.layout = layout
        window = self.window = LaneWindow(state, memref, origin, known, type.shape)
        axis = window.unit_axis if memref.type.packed_axis is None else memref.type.packed_axis
        self.axis = -1 if axis is None or axis < window.lead else axis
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
        cause = f"{window.type.name} gets narrow accesses: {self.piece_bytes} bytes"
        if self.axis != window.unit_axis:
            self.state.remark(f"{cause}, far apart", MAKE_CONTIGUOUS)
        elif self.piece_bytes < widest:
            self.state.remark(f"{cause} instead of {widest}", ALIGN_ROWS)

    def _positions(self, group: Group, size_bytes: int) -> Iterator[Position]:
        window = self.window
        start = [window.units(a, at) for a, at in enumerate((0,) * window.lead + group.start)]
        for past in range(0, self.vector_bytes // self.unit_bytes, size_bytes // self.unit_bytes):
            registers = [at + past if axis == self.axis else at for axis, at in enumerate(start)]
            yield Position(self.threads, registers)

    def _either(self, path: Callable[[LaneWindow, int, bool], list[Node]]) -> list[Node]:
        """Take `path` with wide accesses; or with single units, where an edge cuts the tile."""
        b, window, axis = self.b, self.window, self.axis
        self._remark_if_narrow()
        if self.exact:
            return path(window, self.piece_bytes, False)
        room = b.add(window.sizes[axis], 1 - window.units(axis, window.extents[axis]))
        return b.branch(
            b.compare("ult", window.origin[axis], b.integer("smax", room, 0)),
            lambda: path(window, self.piece_bytes, False),
            lambda: path(window.with_partial_byte(), self.unit_bytes, True),
        )

    def load(self) -> LaneTile:
        def path(window: LaneWindow, size: int, cut: bool) -> list[Node]:
            def piece(at: Position) -> Node:
                loaded = window.load(at, size, window.inside(at))
                return window.trim_partial_byte(loaded, at) if cut else loaded

            return [
                join(self.b, [*map(piece, self._positions(g, size))], size) for g in self.groups
            ]

        return from_groups(self.type, self.layout, self.vector_bits, self._either(path))

    def store(self, tile: LaneTile) -> None:
        b, original = self.b, self.state.is_original(self.layout)
        dtype = tile.type.dtype
        vectors = [pack(b, [tile.elements[at] for at in g.registers], dtype) for g in self.groups]

        def path(window: LaneWindow, size: int, cut: bool) -> list[Node]:
            for group, vector in zip(self.groups, vectors, strict=True):
                for index, at in zip(count(), self._positions(group, size)):
                    words = piece_of(b, vector, index, size)
                    words = window.trim_partial_byte(words, at) if cut else words
                    window.store(at, words, size, b.all([window.inside(at), original]))
            return []

        self._either(path)

    def add(self, tile: LaneTile) -> None:
        b, window, original = self.b, self.window, self.state.is_original(self.layout)
        for element, group in zip(tile.elements, self.layout.groups(self.type.shape), strict=True):
            at = Position(self.threads, (0,) * window.lead + group.start)
            window.add(
                at, node_of(b, element, tile.type.dtype), b.all([window.inside(at), original])
            )


class IndexedAccess:
    """Element by element, except where neighbouring indices provably make an aligned vector."""

    def __init__(self, state: State, memref: LaneMemRef, indices: Sequence[LaneTile]) -> None:
        self.state = state
        self.b = state.b
        self.window = LaneWindow(state, memref)
        self.layout = indices[0].layout
        self.shape = indices[0].type.shape
        self.indices = [
            [node_of(self.b, e, tile.type.dtype) for e in tile.elements] for tile in indices
        ]
        assert all(node.type == I32 for node in self.indices[0])
        self.unit_bytes = memref.type.unit_bytes

    def _vector_bits(self) -> tuple[Bit, ...]:
        window, shape = self.window, self.shape
        bits: tuple[Bit, ...] = ()
        if window.unit_axis is not None and shape:
            bits = self.layout.vector_bits(shape, len(shape) - 1, VECTOR_BYTES // self.unit_bytes)
            while bits and not self._makes_vectors(bits, window.unit_axis):
                bits = bits[:-1]
        if not (bits or window.in_lds) and len(self.indices[0]) > 1:
            self.state.remark(
                f"{window.type.name} gets narrow accesses: one element for each index",
                "use rk.load or rk.store at a multiple of the tile's size, where it is contiguous",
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

    def _position(self, register: int) -> Position:
        return Position([index[register] for index in self.indices], [0] * len(self.indices))

    def load(self, type: TileType) -> LaneTile:
        vector_bits, window = self._vector_bits(), self.window
        positions = [
            self._position(g.registers[0]) for g in self.layout.groups(self.shape, vector_bits)
        ]
        vectors = [
            window.load(at, self.unit_bytes << len(vector_bits), window.inside(at))
            for at in positions
        ]
        return from_groups(type, self.layout, vector_bits, vectors)

    def store(self, tile: LaneTile) -> None:
        b, window, vector_bits = self.b, self.window, self._vector_bits()
        original, size = self.state.is_original(self.layout), self.unit_bytes << len(vector_bits)
        for group in self.layout.groups(self.shape, vector_bits):
            at = self._position(group.registers[0])
            packed = pack(
                b, [tile.elements[register] for register in group.registers], tile.type.dtype
            )
            window.store(
                at, piece_of(b, packed, 0, size), size, b.all([window.inside(at), original])
            )

    def add(self, tile: LaneTile) -> None:
        b, window, original = self.b, self.window, self.state.is_original(self.layout)
        for register, element in enumerate(tile.elements):
            at = self._position(register)
            window.add(
                at, node_of(b, element, tile.type.dtype), b.all([window.inside(at), original])
            )
