"""Buffer loads that write LDS instead of registers.

A wave writes LDS in lane order, so the swizzle is applied to the global addresses.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import lcm
from typing import TypeVar

from rocke.catalog.memory import MemoryOp
from rocke.codegen.addressing import LaneWindow, Position, in_indexed_row
from rocke.codegen.copies.engine import AsyncEngine, Destination, Source, spare_area, vector_bits
from rocke.codegen.state import State
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import VOID, Intrinsic, Node
from rocke.ir.lane_builder import Term
from rocke.layout.shared import VECTOR_BYTES
from rocke.layout.thread import from_bits
from rocke.passes.layouts.shared_layout import conflicts, padded, row_major
from rocke.passes.staging.copy_request import CopyRequest

_WORD_BYTES = 4  # Wider buffer loads need only this alignment.
_MOST_CONFLICTS = 24  # Among the 32 lanes of a phase, which is four to a bank.
_T = TypeVar("_T")
# A wave's offset in LDS; and for each instruction, its offset from there and a lane's position.
_Vectors = tuple[Node, Iterator[tuple[int, Position]]]


class DirectCopy(AsyncEngine):
    kind = "direct_copy"
    takes_indexed_rows = True

    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
        size, vector = instruction.bytes, instruction.bytes // request.memref.unit_bytes
        if not vector or not self._pays(request, instruction):
            return None
        if not (request.is_aligned(size) or request.is_aligned(size, _WORD_BYTES)):
            return None
        if request.bits == 6:
            return _plan_in_row_order(request, instruction)
        # A lane has the indices of its own rows only.
        shared = request.best_layout(keeps_rows=request.has_indexed_rows)
        order = request.bit_order(vector)
        lane_bits = request.context.lane_bits
        offsets = [shared.in_bytes().offset_of_bit(bit) for bit in order[:lane_bits]]
        # Where one copy of some lanes takes all scales, the other lanes write the spare area.
        are_few = request.memref.is_of_blocks and shared.size_bytes <= size << len(offsets)
        filled_bits = len(offsets) if are_few else lane_bits
        if offsets != [size << bit for bit in range(filled_bits)]:
            return None
        # Waves take the highest bits, so that a wave's copies can share a base.
        wave_bits = request.thread_bits - lane_bits
        for_waves = order[max(lane_bits, len(order) - wave_bits) :]
        layout = from_bits(order[:lane_bits] + for_waves, request.thread_bits)
        return request.planned(instruction, shared, vector, layout)

    def _pays(self, request: CopyRequest, instruction: MemoryOp) -> bool:
        """The narrowest copy is for tiles too small for wide ones; else registers do better."""
        takes_wide = request.row_bytes % VECTOR_BYTES == 0 and request.fills_threads(VECTOR_BYTES)
        if instruction is request.context.instructions(self.kind)[-1] and not takes_wide:
            return True
        return instruction.bytes >= VECTOR_BYTES and request.fills_threads(instruction.bytes)

    def start(
        self, state: State, plan: CopyPlan, source: Source, to: Destination, needed: Node
    ) -> None:
        b, instruction = state.b, plan.instruction
        assert instruction
        size, reach = instruction.bytes, instruction.max_immediate + 1
        window = source.window(state, plan, bias_bytes=reach if plan.vectors_per_thread > 1 else 0)
        if plan.shared.bits == 6:
            of_wave, vectors = _in_row_order(state, plan, window)
        else:
            of_wave, vectors = _by_layout(state, plan, source, window)
        start, policy = b.add(of_wave, to.start), window.policy.load
        for offset, at in vectors:
            # Copies that differ only in the immediate share one LDS base register.
            immediate = offset % reach
            inside = window.inside(at, 1 if plan.exact else plan.vector)
            descriptor, *address = window.buffer_address(at, inside, skip_bytes=immediate)
            pointer = state.lds_pointer(b.add(start, offset - immediate))
            arguments: list[Term] = [descriptor, pointer, size, *address, immediate, policy]
            b.call(Intrinsic(instruction.intrinsic, instruction.builtin), VOID, arguments, "copy")


def _by_layout(state: State, plan: CopyPlan, source: Source, window: LaneWindow) -> _Vectors:
    b, shared, layout = state.b, plan.shared.in_bytes(), plan.layout
    size = plan.vector * window.type.unit_bytes
    offsets, lane_bits = shared.thread_offsets(layout), state.context.lane_bits
    # A lane's place in LDS is fixed, so it fetches the units that the swizzle sends there.
    masks = {at: shared.swizzle_mask(offset) // size for at, offset in enumerate(offsets)}
    thread = b.integer("xor", window.thread, b.spread(window.thread, masks, "xor"))
    of_wave = b.spread(state.first_thread, dict(enumerate(offsets[lane_bits:], lane_bits)))

    def each() -> Iterator[tuple[int, Position]]:
        groups = layout.groups(plan.units.shape, vector_bits(plan))
        for group in sorted(groups, key=lambda group: shared.unswizzled_offset(group.start)):
            offset = shared.unswizzled_offset(group.start)
            own = b.integer("xor", thread, shared.swizzle_mask(offset) // size)
            at = Position(window.threads(layout, True, own), (0,) * window.lead + group.start)
            if source.rows:
                at = in_indexed_row(b, at, source.rows, plan.units.shape, layout, group)
            yield offset, at

    return b.add(of_wave, spare_area(state, plan, state.first_thread)), each()


def _plan_in_row_order(request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
    """Six-bit rows are no power of two long, so the layout only counts their vectors."""
    layout = from_bits(request.bit_order(instruction.bytes), request.thread_bits)
    if request.has_indexed_rows or layout.copies_mask or instruction.bytes < VECTOR_BYTES:
        return None
    shared, target = row_major(request.shape, request.bits, request.axis), request.context.target
    # Padding is copied too, so it must be whole vectors, as many for each thread.
    is_even = shared.rows % (1 << request.thread_bits) == 0
    paddings = (0, instruction.bytes) if is_even else (0,)
    shared = padded(shared, request.reads(shared), target, paddings)
    if any(conflicts(shared, [read], target) > _MOST_CONFLICTS for read in request.reads(shared)):
        return None  # Registers can pad more finely.
    return request.planned(instruction, shared, instruction.bytes, layout)


def _in_row_order(state: State, plan: CopyPlan, window: LaneWindow) -> _Vectors:
    """Each wave takes an equal run of the vectors, and its lanes take those one after another."""
    b, lanes, size = state.b, state.target.wave_size, plan.vector
    per_row, per_wave = plan.shared.pitch_bytes // size, plan.counted_copies * lanes
    lane = b.integer("and", window.thread, lanes - 1)
    wave = b.integer("and", b.integer("udiv", window.thread, lanes), plan.waves - 1)
    first = b.add(b.mul(wave, per_wave), lane)
    # After this many vectors, a lane is at its first column again.
    period = lcm(per_row, lanes)

    def oriented(row: _T, column: _T, zero: _T) -> list[_T]:
        return [zero] * window.lead + ([row, column] if plan.axis else [column, row])

    def each() -> Iterator[tuple[int, Position]]:
        for start in range(0, per_wave, lanes):
            index, rows = b.add(first, start % period), start // period * period // per_row
            row, vector = (b.integer(op, index, per_row) for op in ("udiv", "urem"))
            column = b.integer("umin", b.mul(vector, size), plan.shared.row_bytes - size)
            threads = oriented(row, column, b.bits(0))
            yield start * size, Position(threads, oriented(rows, 0, 0))

    own_wave = b.integer("and", b.integer("udiv", state.first_thread, lanes), plan.waves - 1)
    return b.mul(own_wave, per_wave * size), each()
