"""NVIDIA's cp.async: lanes copy the vectors of rows that TMA cannot."""

from __future__ import annotations

from rocke.catalog.memory import MemoryOp
from rocke.codegen.addressing import LaneWindow, Position, in_indexed_row
from rocke.codegen.backends.loaders import arrive_on
from rocke.codegen.backends.nvidia import run_ptx
from rocke.codegen.copies.engine import AsyncEngine, Destination, Source
from rocke.codegen.lds import Addresses
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile
from rocke.integers import trailing_zeros
from rocke.ir.control import LOADER_WAVES
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import I32, Node
from rocke.ir.types import TileType
from rocke.layout.thread import Group, ThreadLayout, from_bits
from rocke.passes.context import Context
from rocke.passes.staging.copy_request import CopyRequest

_LINE_BYTES = 128


class LaneCopy(AsyncEngine):
    kind = "lane_copy"

    def plan(self, request: CopyRequest) -> CopyPlan | None:
        """Its addresses have 64 bits, so the tensor may have any size."""
        instructions = request.context.instructions(self.kind)
        if not (instructions and request.is_for_loaders and request.has_indexed_rows):
            return None
        return self.plan_with(request, instructions[0])

    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
        lies_as_in_memory = request.is_contiguous and request.shared_axis == request.axis == 1
        if not (lies_as_in_memory and request.bits != 6 and request.is_aligned(instruction.bytes)):
            return None
        layout = _side_by_side(
            request.units, request.axis, instruction, LOADER_WAVES, request.context
        )
        # A copy can end after any byte, so no edge needs a patch.
        return request.planned(instruction, request.best_layout(), 1, layout)

    def start(
        self, state: State, plan: CopyPlan, source: Source, to: Destination, needed: Node
    ) -> None:
        """`needed` is for the one wave that starts the stage's other copies. All start these."""
        assert plan.instruction
        _copy_tile(state, plan.instruction, plan, source.window(state, plan), to.start, source.rows)


def copy_cut(
    state: State, plan: CopyPlan, window: LaneWindow, to: Destination, needed: Node
) -> None:
    """In place of the copy that TMA would start if `needed`, and of its arrival."""
    assert plan.for_cuts and to.mbarrier
    b, instruction, mbarrier = state.b, plan.for_cuts, to.mbarrier

    def copy_and_wait() -> None:
        _copy_tile(state, instruction, plan, window, to.start)
        run_ptx(b, "cp.async.wait_all;")
        state.backend.publish_stores()
        state.backend.barrier("lds")
        arrive_on(state, mbarrier, b.compare("eq", state.thread, 0))

    if state.is_in_loaders:
        _copy_tile(state, instruction, plan, window, to.start)
        is_first = b.compare("eq", state.thread, state.first_thread)
        arrive_on(state, mbarrier, b.all([needed, is_first]))
        return
    if state.loop_depth and state.context.options.stages > 1:
        state.remark(
            f"tiles that the edge of a window of {window.type.name} cuts are not prefetched,"
            " since no loader waves copy them",
            "use 4, 8 or 16 waves, aligned tensors, and origins that follow from scalars",
        )
    b.branch(needed, copy_and_wait)


def arrive_after_copies(state: State, mbarrier: Node) -> None:
    """Each lane arrives once its copies have landed. It does not wait for that."""
    text = "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];"
    run_ptx(state.b, text, state.lds_address(mbarrier))


def _side_by_side(
    units: TileType, axis: int, instruction: MemoryOp, waves: int, context: Context
) -> ThreadLayout:
    """Neighbouring lanes take a cache line of one row, and then the next rows."""
    first = trailing_zeros(instruction.bytes * 8 // units.dtype.bits)
    along = [(axis, bit) for bit in range(first, trailing_zeros(units.shape[axis]))]
    across = [(1 - axis, bit) for bit in range(trailing_zeros(units.shape[1 - axis]))]
    in_line = trailing_zeros(_LINE_BYTES // instruction.bytes)
    thread_bits = context.lane_bits + trailing_zeros(waves)
    return from_bits(along[:in_line] + across + along[in_line:], thread_bits)


def _copy_tile(
    state: State,
    instruction: MemoryOp,
    plan: CopyPlan,
    window: LaneWindow,
    start: Node,
    rows: LaneTile | None = None,
) -> None:
    """What lies outside the window's memref becomes zeros."""
    b, memref, axis = state.b, window.type, window.lead + plan.axis
    vector = instruction.bytes // memref.unit_bytes
    waves = LOADER_WAVES if state.is_in_loaders else plan.waves
    layout = _side_by_side(plan.units, plan.axis, instruction, waves, state.context)
    addresses = Addresses(state, plan.shared.in_bytes(), layout, start)
    threads = window.threads(layout, in_units=True)
    has_whole_vectors = state.assumptions.divisible(memref, axis, memref.elements_in(vector))
    copy = f"{instruction.mnemonic}.shared.global [$0], [$1], {instruction.bytes}"

    def copy_vector(group: Group) -> None:
        at = Position(threads, (0,) * window.lead + group.start)
        if rows:
            at = in_indexed_row(b, at, rows, plan.units.shape, layout, group)
        inside = b.all([window.inside(at), window.any_inside])
        pointer = window.offset_pointer(window.offset_bytes(at))
        address = state.lds_address(addresses.offset(group.start))
        if has_whole_vectors:  # This form takes fewer instructions.
            text = f"{{ .reg .pred p; setp.eq.u32 p, $2, 0; {copy}, p; }}"
            run_ptx(b, text, address, pointer, b.convert("zext", inside, I32))
        else:
            column = b.add(window.origin[axis], at.threads[axis], at.registers[axis])
            left = b.integer("umin", b.integer("sub", window.sizes[axis], column), vector)
            length = b.select(inside, b.mul(left, memref.unit_bytes), 0)
            run_ptx(b, f"{copy}, $2;", address, pointer, length)

    def copy_all() -> None:
        vector_bits = [(plan.axis, bit) for bit in range(trailing_zeros(vector))]
        for group in layout.groups(plan.units.shape, vector_bits):
            copy_vector(group)

    b.branch(state.is_original(layout), copy_all)
