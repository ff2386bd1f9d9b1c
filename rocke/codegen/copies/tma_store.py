"""Stores a tile by TMA: waves write it to staging buffers in LDS, box by box, and start the copies.

They wait for the engine only to use a buffer again. `State.allocate` and the kernel's end wait for
the last reads, and `mem.wait_for_stores` for the writes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rocke.codegen import lds
from rocke.codegen.backends.nvidia import run_ptx, sync_wave
from rocke.codegen.padding import all_of, is_unpadded
from rocke.codegen.state import State
from rocke.codegen.tile_access import TileAccess
from rocke.codegen.tiles import LaneTile
from rocke.errors import CompileError
from rocke.integers import trailing_zeros
from rocke.ir.lane import Node, TensorMap
from rocke.ir.memory_ops import Store
from rocke.ir.types import TileType
from rocke.layout.thread import Coordinates, ThreadLayout
from rocke.passes.layouts.shared_layout import matrix_access
from rocke.passes.layouts.store_boxes import WAVE_BYTES, Boxes, box_choices


class _Box(NamedTuple):
    start: Coordinates
    """In the tile, for the first team."""
    tile: LaneTile


def store(state: State, op: Store, access: TileAccess, tile: LaneTile) -> None:
    """`access` would store the same tile straight from registers."""
    _require_engine(state)
    follows_stores = state.has_written or state.loop_depth > 0
    state.has_written = True
    axis = access.axis - access.window.lead
    choices = box_choices(op, tile.layout, axis, state.context) if axis >= 0 else ()
    # Smaller boxes cost more than a resident workgroup does.
    needed_bytes = state.context.options.waves * WAVE_BYTES // 2
    for boxes in choices:
        teams = state.context.threads >> boxes.team_bits
        room_bytes = state.room_bytes(needed_bytes, boxes.shared.alignment_bytes)
        if slots := room_bytes // (teams * boxes.pitch_bytes):
            _StagedStore(state, access, tile, boxes, slots).lower(follows_stores)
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


class _StagedStore:
    """One store, for which each team has `slots` buffers of one box each."""

    def __init__(
        self, state: State, access: TileAccess, tile: LaneTile, boxes: Boxes, slots: int
    ) -> None:
        self.state = state
        self.b = state.b
        self.access = access
        self.window = access.window
        self.tile = tile
        self.boxes = boxes
        self.shape = boxes.shared.shape
        self.teams = ThreadLayout(
            (None,) * boxes.team_bits + tile.layout.threads[boxes.team_bits :]
        )
        self.parts = list(self._parts())
        self.slots = min(slots, len(self.parts))

    def _parts(self) -> Iterator[_Box]:
        """A team's boxes, without those that are padding in all teams."""
        tile, team_bits = self.tile, self.boxes.team_bits
        within = [
            (axis, bit)
            for axis in reversed(range(len(self.shape)))
            for bit in range(trailing_zeros(self.shape[axis]))
            if (axis, bit) not in tile.layout.threads
        ]
        type = TileType(tile.type.dtype, self.shape)
        layout = ThreadLayout(tile.layout.threads[:team_bits], tile.layout.packed)
        for group in tile.layout.groups(tile.type.shape, within):
            if all(at < end for at, end in zip(group.start, self.access.extents, strict=True)):
                elements = [tile.elements[register] for register in group.registers]
                yield _Box(group.start, LaneTile(type, layout, elements))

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
        teams = state.context.threads >> self.boxes.team_bits
        pitch_bytes = self.boxes.pitch_bytes
        with state.scratch(
            teams * self.slots * pitch_bytes, self.boxes.shared.alignment_bytes
        ) as first:
            if follows_stores:
                run_ptx(b, "fence.proxy.async.global;")
            team = b.integer("lshr", state.first_thread, self.boxes.team_bits)
            own = b.add(b.mul(team, self.slots * pitch_bytes), first)
            b.branch(is_safe, lambda: self._in_rounds(own), lambda: self.access.store(self.tile))

    def _in_rounds(self, own: Node) -> None:
        """A round writes a few boxes and starts their copies, as one group."""
        state, b, shared = self.state, self.b, self.boxes.shared
        team_bytes = WAVE_BYTES << (self.boxes.team_bits - state.context.lane_bits)
        length = max(min(team_bytes // shared.size_bytes, self.slots), 1)
        rounds = [self.parts[at : at + length] for at in range(0, len(self.parts), length)]
        buffers = len(rounds) if self.slots == len(self.parts) else self.slots // length
        instructions = state.context.instructions("matrix_write")
        write = matrix_access(shared, self.parts[0].tile.layout, instructions)
        for number, parts in enumerate(rounds):
            if number >= buffers:
                state.wait_for_staging(pending=buffers - 1)
                self._sync_team()
            slots = range(number % buffers * length, self.slots)
            starts = [b.add(own, slot * self.boxes.pitch_bytes) for slot in slots]
            for part, start in zip(parts, starts, strict=False):
                lds.write_tile(state, shared, start, part.tile, write)
            state.backend.publish_stores()
            self._sync_team()
            for part, start in zip(parts, starts, strict=False):
                self._start_copy(part.start, start)
            run_ptx(b, "cp.async.bulk.commit_group;")

    def _sync_team(self) -> None:
        if self.boxes.team_bits > self.state.context.lane_bits:
            self.state.backend.barrier("lds")
        else:
            sync_wave(self.b)

    def _start_copy(self, box_start: Coordinates, lds_start: Node) -> None:
        state, b, window = self.state, self.b, self.window
        threads = window.threads(self.teams, in_units=False, thread=state.first_thread)
        offsets = (0,) * window.lead + box_start
        corner = [b.add(*terms) for terms in zip(window.origin, threads, offsets, strict=True)]
        conditions = [b.compare("ult", *pair) for pair in zip(corner, window.sizes, strict=True)]
        conditions.append(is_unpadded(state, self.teams, box_start, self.access.extents))
        conditions.append(state.is_original(self.teams))  # Which only a team's first thread is.
        inner = self.access.axis
        axes = (inner, *(axis for axis in reversed(range(len(corner))) if axis != inner))
        map = state.tensor_map(self._tensor_map(axes))
        (instruction, *_) = state.context.instructions("mapped_copy")
        opcode = f"{instruction.mnemonic}.{len(axes)}d.global.shared::cta.tile.bulk_group"
        coordinates = ", ".join(f"${2 + at}" for at in range(len(axes)))
        text = f"{opcode} [$1, {{{coordinates}}}], [$0];"
        operands = [state.lds_address(lds_start), map, *(corner[axis] for axis in axes)]
        b.branch(all_of(state, conditions), lambda: run_ptx(b, text, *operands))

    def _tensor_map(self, axes: tuple[int, ...]) -> TensorMap:
        memref, shared = self.window.type, self.boxes.shared
        box = (1,) * self.window.lead + self.shape
        return TensorMap(
            tensor=memref.tensor,
            part=memref.part,
            element_bytes=memref.unit_bytes,
            axes=tuple(map(memref.array_axis, axes)),
            box=tuple(box[axis] for axis in axes),
            swizzle_bytes=shared.panel_bytes if shared.xor_swizzle else 0,
            packed_bits=0,
        )
