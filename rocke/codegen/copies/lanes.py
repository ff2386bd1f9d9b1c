"""NVIDIA's cp.async: the lanes of one loader wave copy the vectors of rows that TMA cannot."""

from __future__ import annotations

from rocke.catalog.memory import MemoryOp
from rocke.codegen.addressing import LaneWindow, Position
from rocke.codegen.backends.loaders import arrive_on
from rocke.codegen.backends.nvidia import read_from_lane, run_ptx
from rocke.codegen.copies.engine import AsyncEngine, Destination, Source
from rocke.codegen.lds import Addresses
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, node_of
from rocke.integers import trailing_zeros
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import I32, Node
from rocke.layout.shared import SharedLayout
from rocke.layout.thread import Group, ThreadLayout, from_bits
from rocke.passes.staging.copy_request import CopyRequest

_LINE_BYTES = 128


class LaneCopy(AsyncEngine):
    """A plan's layout is that of the indices: a lane holds those of few rows, and hands them on."""

    kind = "lane_copy"

    def plan(self, request: CopyRequest) -> CopyPlan | None:
        """Its addresses have 64 bits, so the tensor may have any size."""
        instructions = request.context.instructions(self.kind)
        if not (instructions and request.is_for_loaders and request.has_indexed_rows):
            return None
        return self.plan_with(request, instructions[0])

    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
        vector = instruction.bytes // request.memref.unit_bytes
        lies_as_in_memory = request.is_contiguous and request.shared_axis == request.axis == 1
        if not (lies_as_in_memory and request.bits != 6 and request.is_aligned(instruction.bytes)):
            return None
        bits = sorted(request.bit_order(vector))
        if len(bits) < request.thread_bits:
            return None
        # A copy can end after any byte, so no edge needs a patch.
        layout = from_bits(bits, request.thread_bits)
        return request.planned(instruction, request.best_layout(), 1, layout)

    def start(
        self, state: State, plan: CopyPlan, source: Source, to: Destination, needed: Node
    ) -> None:
        assert plan.instruction and needed.constant == 1
        window = source.window(state, plan)
        _copy_tile(state, plan.instruction, plan, window, to.start, source.rows)


def copy_cut(state: State, plan: CopyPlan, window: LaneWindow, to: Destination) -> None:
    """In place of TMA's copy, and of the arrival that goes with it."""
    assert plan.for_cuts and to.mbarrier
    _copy_tile(state, plan.for_cuts, plan, window, to.start)
    arrive_on(state, to.mbarrier, state.b.compare("eq", state.thread, state.first_thread))


def _copy_tile(
    state: State,
    instruction: MemoryOp,
    plan: CopyPlan,
    window: LaneWindow,
    start: Node,
    rows: LaneTile | None = None,
) -> None:
    """Start the copies of a whole tile. What lies outside the window's memref becomes zeros."""
    b, shared, size = state.b, plan.shared.in_bytes(), instruction.bytes
    vector, axis = size // window.type.unit_bytes, window.lead + plan.axis
    layout = _side_by_side(shared, plan, vector, state.context.lane_bits)
    addresses, threads = Addresses(state, shared, layout, start), window.threads(layout, True)
    vector_bits = [(plan.axis, bit) for bit in range(trailing_zeros(vector))]
    has_whole_vectors = state.assumptions.divisible(
        window.type, axis, window.type.elements_in(vector)
    )
    copy = f"{instruction.mnemonic}.shared.global [$0], [$1], {size}"

    def copy_vector(group: Group) -> None:
        at = Position(threads, (0,) * window.lead + group.start)
        if rows:
            row = _index_of(state, rows, threads[-2], group.start[0])
            at = Position(
                [*threads[:-2], row, threads[-1]], (*at.registers[:-2], 0, group.start[1])
            )
        inside = b.all([window.inside(at), window.any_inside])
        pointer = window.offset_pointer(window.offset_bytes(at))
        address = state.lds_address(addresses.offset(group.start))
        if has_whole_vectors:  # This form takes half as many instructions.
            text = f"{{ .reg .pred p; setp.eq.u32 p, $2, 0; {copy}, p; }}"
            run_ptx(b, text, address, pointer, b.convert("zext", inside, I32))
        else:
            column = b.add(window.origin[axis], at.threads[axis], at.registers[axis])
            left = b.integer("umin", b.integer("sub", window.sizes[axis], column), vector)
            length = b.select(inside, b.mul(left, window.type.unit_bytes), 0)
            run_ptx(b, f"{copy}, $2;", address, pointer, length)

    def copy_all() -> None:
        for group in layout.groups(plan.units.shape, vector_bits):
            copy_vector(group)

    b.branch(state.is_original(layout), copy_all)


def finish_lane_copies(state: State) -> None:
    run_ptx(state.b, "cp.async.wait_all;")


def _side_by_side(
    shared: SharedLayout, plan: CopyPlan, vector: int, lane_bits: int
) -> ThreadLayout:
    """Neighbouring lanes take a cache line of one row, and then the next rows."""
    shape, axis = plan.units.shape, plan.axis
    along = [(axis, bit) for bit in range(trailing_zeros(vector), trailing_zeros(shape[axis]))]
    across = [(1 - axis, bit) for bit in range(trailing_zeros(shape[1 - axis]))]
    in_line = trailing_zeros(_LINE_BYTES * 8 // (vector * shared.bits))
    return from_bits(along[:in_line] + across + along[in_line:], lane_bits)


def _index_of(state: State, rows: LaneTile, own_row: Node, first_row: int) -> Node:
    """The index of row `own_row + first_row`. The lowest bits of a lane's number count its rows."""
    register, lane = divmod(first_row, rows.layout.period(0))
    held = node_of(state.b, rows.elements[register], rows.type.dtype)
    return read_from_lane(state.b, held, state.b.add(own_row, lane))
