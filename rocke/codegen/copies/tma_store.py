"""Stores a tile by TMA: waves write it to staging buffers in LDS, box by box, and start the copies.

They wait for the engine only to use a buffer again. `State.allocate` and the kernel's end wait for
the last reads, and `mem.wait_for_stores` for the writes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rocke.codegen import lds
from rocke.codegen.backends.nvidia import run_ptx, sync_wave
from rocke.codegen.copies.tma_boxes import tensor_map_of
from rocke.codegen.padding import all_of, is_unpadded
from rocke.codegen.state import State
from rocke.codegen.tile_access import TileAccess
from rocke.codegen.tiles import LaneTile
from rocke.errors import CompileError
from rocke.integers import trailing_zeros
from rocke.ir.lane import Node
from rocke.ir.memory_ops import Store
from rocke.ir.types import TileType
from rocke.layout.shared import SharedLayout
from rocke.layout.thread import Coordinates, ThreadLayout
from rocke.passes.layouts.shared_layout import matrix_access
from rocke.passes.layouts.store_boxes import ROUND_BYTES, box_choices


class _Box(NamedTuple):
    start: Coordinates
    """In the tile, for the first wave."""
    tile: LaneTile


def store(state: State, op: Store, access: TileAccess, tile: LaneTile) -> None:
    """`access` would store the same tile straight from registers."""
    _require_engine(state)
    follows_stores = state.has_written or state.loop_depth > 0
    state.has_written = True
    axis = access.axis - access.window.lead
    choices = box_choices(op, tile.layout, axis, state.context) if axis >= 0 else ()
    waves = state.context.options.waves
    needed_bytes = waves * ROUND_BYTES // 2  # Smaller boxes cost more than a resident workgroup.
    for shared in choices:
        room_bytes = state.room_bytes(needed_bytes, shared.alignment_bytes)
        if slots := room_bytes // (waves * _slot_bytes(shared)):
            _StagedStore(state, access, tile, shared, slots).lower(follows_stores)
            return
    state.remark(
        f"{access.window.type.name} gets narrow stores, since LDS has no room to stage them",
        "use fewer stages or smaller tiles",
    )
    access.store(tile)


def wait_for_stores(state: State) -> None:
    _require_engine(state)
    run_ptx(state.b, "cp.async.bulk.wait_group 0;")


def _require_engine(state: State) -> None:
    if not state.context.instructions("mapped_copy"):
        raise CompileError(
            f"{state.target.gfx} has no copy engine that stores", fix="use an ordinary mem.store"
        )


def _slot_bytes(shared: SharedLayout) -> int:
    return max(shared.size_bytes, shared.alignment_bytes)


class _StagedStore:
    """One store, for which each wave has room for `slots` boxes of the layout `shared`."""

    def __init__(
        self, state: State, access: TileAccess, tile: LaneTile, shared: SharedLayout, slots: int
    ) -> None:
        self.state = state
        self.b = state.b
        self.access = access
        self.window = access.window
        self.tile = tile
        self.shared = shared
        self.shape = shared.shape
        lane_bits = state.context.lane_bits
        self.lanes = tile.layout._replace(threads=tile.layout.threads[:lane_bits])
        self.waves = ThreadLayout((None,) * lane_bits + tile.layout.threads[lane_bits:])
        self.boxes = list(self._boxes())
        self.slots = min(slots, len(self.boxes))

    def _boxes(self) -> Iterator[_Box]:
        """A wave's boxes, without those that are padding in all waves."""
        tile = self.tile
        within = [
            (axis, bit)
            for axis in reversed(range(len(self.shape)))
            for bit in range(trailing_zeros(self.shape[axis]))
            if (axis, bit) not in tile.layout.threads
        ]
        type = TileType(tile.type.dtype, self.shape)
        for group in tile.layout.groups(tile.type.shape, within):
            if all(at < end for at, end in zip(group.start, self.access.extents, strict=True)):
                elements = [tile.elements[register] for register in group.registers]
                yield _Box(group.start, LaneTile(type, self.lanes, elements))

    def lower(self, follows_stores: bool) -> None:
        state, b, window = self.state, self.b, self.window
        # The engine traps on a negative coordinate, so such a box must lie wholly outside.
        starts = zip(window.origin[window.lead :], window.known[window.lead :], strict=True)
        is_safe = b.all(
            [
                b.compare("sge", start, 0)
                for (start, known), size in zip(starts, self.shape, strict=True)
                if not (known.non_negative or known.is_multiple_of(size))
            ]
        )
        if window.type.cut_axes:  # A tensor map ends only where the whole array does.
            is_safe = b.all([is_safe, window.is_clear_of_cuts()])
        wave_bytes = self.slots * _slot_bytes(self.shared)
        size_bytes = state.context.options.waves * wave_bytes
        with state.scratch(size_bytes, self.shared.alignment_bytes) as first:
            if follows_stores:
                run_ptx(b, "fence.proxy.async.global;")
            wave = b.integer("lshr", state.first_thread, state.context.lane_bits)
            own = b.add(b.mul(wave, wave_bytes), first)
            b.branch(is_safe, lambda: self._in_rounds(own), lambda: self.access.store(self.tile))

    def _in_rounds(self, own: Node) -> None:
        """A round writes a few boxes and starts their copies, as one group."""
        state, b, shared, boxes = self.state, self.b, self.shared, self.boxes
        length = max(min(ROUND_BYTES // shared.size_bytes, self.slots), 1)
        rounds = [boxes[at : at + length] for at in range(0, len(boxes), length)]
        buffers = len(rounds) if self.slots == len(boxes) else self.slots // length
        write = matrix_access(shared, self.lanes, state.context.instructions("matrix_write"))
        for number, own_boxes in enumerate(rounds):
            if number >= buffers:
                state.wait_for_staging(pending=buffers - 1)
                sync_wave(b)
            slots = enumerate(own_boxes, number % buffers * length)
            placed = [(box, b.add(own, slot * _slot_bytes(shared))) for slot, box in slots]
            for box, start in placed:
                lds.write_tile(state, shared, start, box.tile, write)
            state.backend.publish_stores()
            sync_wave(b)
            for box, start in placed:
                self._start_copy(box.start, start)
            run_ptx(b, "cp.async.bulk.commit_group;")

    def _start_copy(self, box_start: Coordinates, lds_start: Node) -> None:
        state, b, window = self.state, self.b, self.window
        threads = window.threads(self.waves, in_units=False, thread=state.first_thread)
        offsets = (0,) * window.lead + box_start
        corner = [b.add(*terms) for terms in zip(window.origin, threads, offsets, strict=True)]
        conditions = [b.compare("ult", *pair) for pair in zip(corner, window.sizes, strict=True)]
        conditions.append(is_unpadded(state, self.waves, box_start, self.access.extents))
        conditions.append(state.is_original(self.waves))  # Which only a wave's first thread is.
        inner = self.access.axis
        axes = (inner, *(axis for axis in reversed(range(len(corner))) if axis != inner))
        shape = (1,) * window.lead + self.shape
        box = tuple(shape[axis] for axis in axes)
        map = state.tensor_map(tensor_map_of(window, axes, box, self.shared))
        (instruction, *_) = state.context.instructions("mapped_copy")
        opcode = f"{instruction.mnemonic}.{len(axes)}d.global.shared::cta.tile.bulk_group"
        coordinates = ", ".join(f"${2 + at}" for at in range(len(axes)))
        text = f"{opcode} [$1, {{{coordinates}}}], [$0];"
        in_array = [window.in_array(axis, corner[axis]) for axis in axes]
        operands = [state.lds_address(lds_start), map, *in_array]
        b.branch(all_of(state, conditions), lambda: run_ptx(b, text, *operands))
