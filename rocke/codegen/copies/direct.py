"""Buffer loads that write LDS instead of registers.

A wave writes LDS in lane order, so the swizzle is applied to the global addresses.
"""

from __future__ import annotations

from rocke.catalog.memory import MemoryOp
from rocke.codegen.addressing import Position, in_indexed_row
from rocke.codegen.copies.engine import AsyncEngine, Destination, Source, spare_area, vector_bits
from rocke.codegen.state import State
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import VOID, Intrinsic, Node
from rocke.ir.lane_builder import Term
from rocke.layout.shared import VECTOR_BYTES
from rocke.layout.thread import from_bits
from rocke.passes.staging.copy_request import CopyRequest

_WORD_BYTES = 4  # Wider buffer loads need only this alignment.


class DirectCopy(AsyncEngine):
    kind = "direct_copy"
    takes_indexed_rows = True

    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
        size, vector = instruction.bytes, instruction.bytes // request.memref.unit_bytes
        if request.bits == 6 or not vector or not self._pays(request, instruction):
            return None
        if not (request.is_aligned(size) or request.is_aligned(size, _WORD_BYTES)):
            return None
        # A lane has the indices of its own rows only.
        shared = request.best_layout(keeps_rows=request.has_indexed_rows)
        order = request.bit_order(vector)
        lane_bits = request.context.lane_bits
        offsets = [shared.in_bytes().offset_of_bit(bit) for bit in order[:lane_bits]]
        if offsets != [size << bit for bit in range(lane_bits)]:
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
        b, shared, layout, instruction = (
            state.b,
            plan.shared.in_bytes(),
            plan.layout,
            plan.instruction,
        )
        assert instruction
        groups = layout.groups(plan.units.shape, vector_bits(plan))
        size, reach = instruction.bytes, instruction.max_immediate + 1
        window = source.window(state, plan, bias_bytes=reach if len(groups) > 1 else 0)
        policy = window.policy.load
        offsets, lane_bits = shared.thread_offsets(layout), state.context.lane_bits
        # A lane's place in LDS is fixed, so it fetches the units that the swizzle sends there.
        masks = {at: shared.swizzle_mask(offset) // size for at, offset in enumerate(offsets)}
        thread = b.integer("xor", window.thread, b.spread(window.thread, masks, "xor"))
        of_wave = b.spread(state.first_thread, dict(enumerate(offsets[lane_bits:], lane_bits)))
        start = b.add(of_wave, spare_area(state, plan, state.first_thread), to.start)
        for group in sorted(groups, key=lambda group: shared.unswizzled_offset(group.start)):
            offset = shared.unswizzled_offset(group.start)
            own = b.integer("xor", thread, shared.swizzle_mask(offset) // size)
            at = Position(window.threads(layout, True, own), (0,) * window.lead + group.start)
            if source.rows:
                at = in_indexed_row(b, at, source.rows, plan.units.shape, layout, group)
            # Copies that differ only in the immediate share one LDS base register.
            immediate = offset % reach
            inside = window.inside(at, 1 if plan.exact else plan.vector)
            descriptor, *address = window.buffer_address(at, inside, skip_bytes=immediate)
            pointer = state.lds_pointer(b.add(start, offset - immediate))
            arguments: list[Term] = [descriptor, pointer, size, *address, immediate, policy]
            b.call(Intrinsic(instruction.intrinsic, instruction.builtin), VOID, arguments, "copy")
