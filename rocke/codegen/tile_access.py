"""Loads, stores, gathers and scatters that go straight between memory and registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from rocke.codegen.addressing import LaneMemRef, Position, Window
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, from_groups, join, node_of, pack, piece_of
from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.lane import I32, Node
from rocke.ir.types import TileType
from rocke.layout.shared import VECTOR_BYTES
from rocke.layout.thread import Bit, Group, ThreadLayout
from rocke.passes.analysis import Known
from rocke.passes.staging.copy_plan import cell_bytes, elements_in


def _widest_bytes(window: Window, most_bytes: int, starts_on: Callable[[int], bool]) -> int:
    """The widest access along the unit axis that the alignment allows."""
    state, memref, cell = window.state, window.type, cell_bytes(window.type)
    for size in (most_bytes >> halvings for halvings in range(trailing_zeros(most_bytes // cell))):
        rows_fit = memref.sizes[-1].multiple * cell % size == 0
        aligned = rows_fit if window.in_lds else state.assumptions.aligned(memref, size)
        if aligned and starts_on(elements_in(memref, size // cell)):
            return size
        if window.tolerates_misalignment:
            return size
    return cell


class TileAccess:
    """Whole vectors where that is safe; cell by cell where an edge may cut through a vector."""

    def __init__(
        self,
        state: State,
        memref: LaneMemRef,
        origin: Sequence[Node],
        known: Sequence[Known],
        type: TileType,
        layout: ThreadLayout,
    ) -> None:
        self.state, self.b, self.type, self.layout = state, state.b, type, layout
        window = self.window = Window(state, memref, origin, known, type.shape)
        axis = window.unit_axis if memref.type.packed_axis is None else memref.type.packed_axis
        self.axis = -1 if axis is None or axis < window.lead else axis
        self.cell, self.run = cell_bytes(memref.type), tuple[Bit, ...]()
        if self.axis >= 0:
            most = 16 if type.dtype.bits == 6 else 8 * VECTOR_BYTES // type.dtype.bits
            self.run = layout.vector_bits(type.shape, self.axis - window.lead, most)
        self.run_bytes = (type.dtype.bits << len(self.run)) // 8
        self.piece_bytes, self.exact = self.cell, True
        if self.axis >= 0:
            starts_on = window.known[self.axis].is_multiple_of
            if self.axis == window.unit_axis:
                self.piece_bytes = _widest_bytes(
                    window, power_of_two_part(self.run_bytes), starts_on
                )
            unit = elements_in(memref.type, self.piece_bytes // self.cell)
            self.exact = window.whole[self.axis] or (
                starts_on(unit) and state.assumptions.divisible(memref.type, self.axis, unit)
            )
        self.groups = layout.groups(type.shape, self.run)
        self.threads = window.threads(layout, in_cells=False)

    def _positions(self, group: Group, size_bytes: int) -> Iterator[Position]:
        window = self.window
        start = [window.cells(a, at) for a, at in enumerate((0,) * window.lead + group.start)]
        for past in range(0, self.run_bytes // self.cell, size_bytes // self.cell):
            yield Position(
                self.threads, [at + past * (a == self.axis) for a, at in enumerate(start)]
            )

    def _either(self, path: Callable[[int, bool], list[Node]]) -> list[Node]:
        if self.exact:
            return path(self.piece_bytes, False)
        b, window, axis = self.b, self.window, self.axis
        room = b.add(window.sizes[axis], 1 - window.cells(axis, window.extents[axis]))
        uncut = b.compare("ult", window.origin[axis], b.integer("smax", room, 0))

        def carefully() -> list[Node]:
            window.include_partial_byte()
            return path(self.cell, True)

        return b.branch(uncut, lambda: path(self.piece_bytes, False), carefully)

    def load(self) -> LaneTile:
        window = self.window

        def path(size: int, cut: bool) -> list[Node]:
            def piece(at: Position) -> Node:
                loaded = window.load(at, size, window.inside(at))
                return window.trim_partial_byte(loaded, at) if cut else loaded

            return [
                join(self.b, [*map(piece, self._positions(g, size))], size) for g in self.groups
            ]

        return from_groups(self.type, self.layout, self.run, self._either(path))

    def store(self, tile: LaneTile) -> None:
        b, window, original = self.b, self.window, self.state.is_original(self.layout)
        dtype = tile.type.dtype
        vectors = [pack(b, [tile.elements[at] for at in g.registers], dtype) for g in self.groups]

        def path(size: int, cut: bool) -> list[Node]:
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
        self.state, self.b, self.window = state, state.b, Window(state, memref)
        self.layout, self.shape = indices[0].layout, indices[0].type.shape
        self.indices = [
            [node_of(self.b, e, tile.type.dtype) for e in tile.elements] for tile in indices
        ]
        assert all(node.type == I32 for node in self.indices[0])
        self.cell = cell_bytes(memref.type)

    def _run(self) -> tuple[Bit, ...]:
        window, axis = self.window, self.window.unit_axis
        if axis is None or not self.shape:
            return ()
        run = self.layout.vector_bits(self.shape, len(self.shape) - 1, VECTOR_BYTES // self.cell)
        while run and not (
            all(
                self._is_vector(group.registers, axis)
                for group in self.layout.groups(self.shape, run)
            )
            and self.state.assumptions.divisible(window.type, axis, 1 << len(run))
            and _widest_bytes(window, self.cell << len(run), lambda _: True)
            == self.cell << len(run)
        ):
            run = run[:-1]
        return run

    def _is_vector(self, registers: list[int], unit_axis: int) -> bool:
        first = registers[0]
        base, offset = self.b.split(self.indices[unit_axis][first])
        return not (offset | 1 << base.zeros) % len(registers) and all(
            self.b.split(index[at]) == (base, offset + step)
            if axis == unit_axis
            else index[at] is index[first]
            for axis, index in enumerate(self.indices)
            for step, at in enumerate(registers)
        )

    def _position(self, register: int) -> Position:
        return Position([index[register] for index in self.indices], [0] * len(self.indices))

    def load(self, type: TileType) -> LaneTile:
        run, window = self._run(), self.window
        positions = [self._position(g.registers[0]) for g in self.layout.groups(self.shape, run)]
        vectors = [window.load(at, self.cell << len(run), window.inside(at)) for at in positions]
        return from_groups(type, self.layout, run, vectors)

    def store(self, tile: LaneTile) -> None:
        b, window, run = self.b, self.window, self._run()
        original, size = self.state.is_original(self.layout), self.cell << len(run)
        for group in self.layout.groups(self.shape, run):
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
