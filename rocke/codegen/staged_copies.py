"""Moves a staged tile from global memory into LDS."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from rocke.catalog.memory import MemoryOp
from rocke.codegen.addressing import LaneMemRef, Position, Window
from rocke.codegen.lds import write_tile
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, from_groups
from rocke.integers import trailing_zeros
from rocke.ir.lane import I32, I64, Node, TensorMap
from rocke.ir.lane_builder import Term
from rocke.passes.staging.copy_plan import Staging, box_rows, cell_bytes

# Fields of gfx1250's tensor descriptor (CDNA5 manual, tables 62 and 63).
_ONE_DESCRIPTOR = 1
_IMAGE_TYPE = 2 << 62
_PAD_ENABLE, _PAD_INTERVAL_SHIFT, _PAD_AMOUNT_SHIFT = 1 << 20, 22, 25


def _spare_area(state: State, staging: Staging, thread: Node) -> Node:
    """Where threads that only make copies write instead."""
    copies = [at for at, bit in enumerate(staging.copier.threads) if bit is None]
    size = staging.size_bytes >> len(copies)
    return state.b.spread(thread, {at: size << index for index, at in enumerate(copies)})


def write_fetched(state: State, staging: Staging, start: Node, tile: LaneTile) -> None:
    start = state.b.add(_spare_area(state, staging, state.thread), start)
    write_tile(state, staging.shared.in_bytes(), start, tile)


class StagedCopy:
    def __init__(
        self, state: State, staging: Staging, memref: LaneMemRef, origin: Sequence[Node]
    ) -> None:
        self.state, self.b, self.staging = state, state.b, staging
        self.window = Window(state, memref, origin, staging.known, staging.shared.shape)
        self.shared, self.cell = staging.shared.in_bytes(), cell_bytes(memref.type)
        self.run = tuple((staging.axis, bit) for bit in range(trailing_zeros(staging.granule)))

    def _position(self, threads: Sequence[Node], registers: Sequence[int]) -> Position:
        return Position(threads, (*[0] * self.window.lead, *registers))

    def _inside(self, position: Position) -> Node:
        return self.window.inside(position, 1 if self.staging.exact else self.staging.granule)

    def fetch(self) -> LaneTile:
        staging, window = self.staging, self.window
        threads, size = window.threads(staging.copier, in_cells=True), staging.granule * self.cell
        groups = staging.copier.groups(staging.cells.shape, self.run)
        positions = [self._position(threads, group.start) for group in groups]
        vectors = [window.load(at, size, self._inside(at)) for at in positions]
        return from_groups(staging.cells, staging.copier, self.run, vectors)

    def copy(self, start: Node) -> None:
        instruction = self.staging.instruction
        assert instruction
        if instruction.kind == "tensor_copy":
            self._tensor_copy(instruction, start)
        else:
            self._direct_copies(instruction, start)

    def _direct_copies(self, instruction: MemoryOp, start: Node) -> None:
        state, b, window, shared, copier = (
            self.state,
            self.b,
            self.window,
            self.shared,
            self.staging.copier,
        )
        lane_bits, size = state.context.lane_bits, instruction.bytes
        places = [shared.offset_of_bit(bit) for bit in copier.threads]
        # A lane's place in LDS is fixed, so it fetches the cells that the swizzle sends there.
        flips = {at: shared.swizzle_mask(place) // size for at, place in enumerate(places)}
        thread = b.integer("xor", window.thread, b.spread(window.thread, flips, "xor"))
        of_wave = b.spread(state.first_thread, dict(enumerate(places[lane_bits:], lane_bits)))
        start = b.add(of_wave, _spare_area(state, self.staging, state.first_thread), start)
        groups = copier.groups(self.staging.cells.shape, self.run)
        reach = instruction.max_offset + 1
        window.bias_bytes = reach * (len(groups) > 1)
        for group in sorted(groups, key=lambda group: shared.unswizzled_offset(group.start)):
            place = shared.unswizzled_offset(group.start)
            own = b.integer("xor", thread, shared.swizzle_mask(place) // size)
            at = self._position(window.threads(copier, True, own), group.start)
            # Copies that differ only in the immediate share one LDS base register.
            near = place % reach
            address = window.buffer_address(at, self._inside(at), skip_bytes=near)
            pointer = state.lds_pointer(b.add(start, place - near))
            state.amd.direct_copy(instruction, address, pointer, near)

    def _tensor_copy(self, instruction: MemoryOp, start: Node) -> None:
        state, b, window, shared = self.state, self.b, self.window, self.shared
        along, across = window.lead + shared.axis, window.lead + 1 - shared.axis
        rows = shared.rows // state.context.options.waves
        first_row = b.mul(b.integer("lshr", state.first_thread, state.context.lane_bits), rows)
        corner = [
            b.add(at, first_row) if axis == across else at for axis, at in enumerate(window.origin)
        ]

        def available(axis: int, extent: int) -> Node:
            left = b.integer("umin", b.integer("sub", window.sizes[axis], corner[axis]), extent)
            return b.select(b.compare("ult", corner[axis], window.sizes[axis]), left, 0)

        height = b.select(window.any_inside, available(across, rows), 0)
        width = b.mul(available(along, shared.shape[shared.axis]), self.cell)
        address = b.add(
            b.convert("pointer_bits", window.memref.pointer, I64), window.corner_bytes(corner)
        )
        # Outside the tensor nothing is read, but a wild address must not reach the other fields.
        address = b.integer("or", b.integer("and", address, (1 << 57) - 1), _IMAGE_TYPE)
        address = b.bitcast(b.add(address, window.advance_bytes(wide=True)), "i32")
        offset = b.add(b.mul(first_row, shared.pitch_bytes), start)
        destination = state.lds_address(offset)
        padding = 0
        if shared.pad_bytes:
            padding = _PAD_ENABLE | trailing_zeros(shared.row_bytes // 8) << _PAD_INTERVAL_SHIFT
            padding |= shared.pad_bytes // 4 - 1 << _PAD_AMOUNT_SHIFT
        sizes: list[Term] = [
            b.integer("shl", width, 16),
            b.integer("shl", height, 16),
            shared.row_bytes << 16,
            rows,
        ]
        words: list[Term] = [padding, *sizes, window.stride(across), 0, 0]
        second = [b.term(word, I32) for word in words]
        first = [b.bits(_ONE_DESCRIPTOR), destination, b.slice(address, 0), b.slice(address, 1)]
        state.amd.tensor_copy(instruction, first, second)

    def mapped_copy(self, start: Node, signal: Node) -> None:
        """One thread's work: a copy for each panel, and for as many rows as one copy may have."""
        state, b, window, shared = self.state, self.b, self.window, self.shared
        instruction, memref = self.staging.instruction, window.type
        assert instruction
        rows, width = box_rows(shared.rows, instruction), shared.panel_bytes // self.cell
        axes = (
            window.lead + shared.axis,
            window.lead + 1 - shared.axis,
            *reversed(range(window.lead)),
        )
        swizzle_bytes = shared.panel_bytes * bool(shared.xor_swizzle)
        packed_bits = 0 if memref.packed_axis is None else memref.dtype.bits
        box = (width, rows, *[1] * window.lead)
        own = tuple(map(memref.array_axis, axes))
        described = TensorMap(
            memref.tensor, memref.part, self.cell, own, box, swizzle_bytes, packed_bits
        )
        state.nvidia.expect_bytes(signal, shared.size_bytes)
        for column, row in product(
            range(0, shared.shape[shared.axis], width), range(0, shared.rows, rows)
        ):
            steps = (column, row, *[0] * window.lead)
            corner = [
                b.add(window.origin[axis], past) for axis, past in zip(axes, steps, strict=True)
            ]
            place = shared.unswizzled_offset((row, column) if shared.axis else (column, row))
            address = state.lds_address(b.add(start, place))
            state.nvidia.mapped_copy(
                instruction.mnemonic, address, state.tensor_map(described), corner, signal
            )

    def patch(self, start: Node) -> None:
        """Copy, cell by cell, each row's granule in which the tensor ends; or if rolled, all."""
        state, b, window, staging = self.state, self.b, self.window, self.staging
        along, granule = window.lead + staging.axis, staging.granule
        left = b.integer("sub", window.sizes[along], window.origin[along])
        first_column = b.integer("and", left, -granule)
        if staging.is_rolled:
            first_column, granule = b.bits(0), staging.cells.shape[staging.axis]
        is_here = b.compare("ult", first_column, staging.cells.shape[staging.axis])
        total = staging.cells.shape[1 - staging.axis] * granule
        window.include_partial_byte()

        def patch_cell(index: Node) -> None:
            cell = [b.integer("udiv", index, granule)] * 2
            cell[staging.axis] = b.add(first_column, b.integer("urem", index, granule))
            at = self._position([b.bits(0)] * window.lead + cell, (0, 0))
            value = window.trim_partial_byte(window.load(at, self.cell, window.inside(at)), at)
            state.store(state.lds_pointer(b.add(start, self._offset(cell))), value, self.cell)

        def trip(carried: list[Node]) -> list[Node]:
            index = b.add(carried[0], state.thread)
            b.branch(b.all([is_here, b.compare("ult", index, total)]), lambda: patch_cell(index))
            following = b.add(carried[0], state.context.threads)
            return [b.compare("ult", following, total), following]

        b.loop([b.bits(0)], trip, hoists=False)

    def _offset(self, cell: Sequence[Node]) -> Node:
        """SharedLayout.place and flip, for coordinates known only at run time."""
        b, shared = self.b, self.shared
        column = b.mul(cell[shared.axis], self.cell)
        row = b.add(
            b.mul(b.integer("udiv", column, shared.panel_bytes), shared.rows), cell[1 - shared.axis]
        )
        place = b.add(b.mul(row, shared.pitch_bytes), b.integer("urem", column, shared.panel_bytes))
        return b.integer("xor", place, b.spread(place, dict(shared.xor_swizzle), "xor"))
