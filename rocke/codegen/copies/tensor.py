"""Tensor DMA: each wave copies a band of the tile's rows, which a descriptor in SGPRs gives."""

from __future__ import annotations

from rocke.catalog.memory import MemoryOp
from rocke.codegen.copies.engine import AsyncEngine, Destination, Source
from rocke.codegen.copies.tensor_descriptor import SIZE_LIMIT, Descriptors
from rocke.codegen.copies.tensor_gather import gather_rows
from rocke.codegen.state import State
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import Node
from rocke.layout.shared import VECTOR_BYTES
from rocke.passes.layouts import shared_layout
from rocke.passes.staging.copy_request import CopyRequest

# An interval of 8 bytes, and a padding of 4, are encoded as zero. With just one of the two fields
# zero, the manual calls the result unpredictable (CDNA5, 10.11.2).
_MIN_PAD_INTERVAL_BYTES = 16
_PADDINGS_BYTES = (0, 8, 12, 16, 32, 64)
_WORD_BYTES = 4


class TensorCopy(AsyncEngine):
    kind = "tensor_copy"

    def plan(self, request: CopyRequest) -> CopyPlan | None:
        if not request.has_indexed_rows:
            return super().plan(request)
        if request.load.origin[-2].tile.dtype.bits > 32:  # Its indices have no more.
            return None
        found = (each for each in request.context.instructions(self.kind) if each.max_indices)
        if not ((instruction := next(found, None)) and _suits_gather(request)):
            return None
        # The engine's addresses have all their bits, so only the distance of two rows matters.
        if not request.allows_async_copy(reach=(1,) * request.lead + (2, request.shape[1])):
            return None
        plan = self.plan_with(request, instruction)
        if not (plan and plan.exact):
            return None
        # An index outside the tensor may need a patch.
        return plan._replace(exact=False)

    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
        if instruction.max_indices and not request.has_indexed_rows:
            return None
        # It cannot start left of the tensor and end inside.
        known = request.load.known
        forward_axes = [
            axis
            for axis, size in enumerate(request.shape, request.lead)
            if not (known[axis].is_multiple_of(size) or request.load.origin[axis].is_tile)
        ]
        starts_well = all(known[axis].nominally_non_negative for axis in forward_axes)
        width, rows = request.row_bytes, request.rows
        # With fewer rows of scales than waves, the other waves write zeros to spare rows.
        are_few = rows < request.waves and request.memref.is_of_blocks
        fits = (
            width % _WORD_BYTES == 0
            and (rows % request.waves == 0 or are_few)
            and max(width, rows) < SIZE_LIMIT
        )
        is_aligned = request.is_aligned(VECTOR_BYTES) or request.is_aligned(instruction.bytes)
        if not (starts_well and fits and is_aligned):
            return None
        shared = shared_layout.row_major(request.shape, request.bits, request.axis)
        may_pad = _MIN_PAD_INTERVAL_BYTES <= width <= instruction.max_pad_interval
        if may_pad and width.bit_count() == 1:
            target = request.context.target
            shared = shared_layout.padded(shared, request.reads(shared), target, _PADDINGS_BYTES)
        return request.planned(instruction, shared, forward_axes=forward_axes)

    def start(
        self, state: State, plan: CopyPlan, source: Source, to: Destination, needed: Node
    ) -> None:
        b, window, shared = state.b, source.window(state, plan), plan.shared.in_bytes()
        across, rows = window.lead + 1 - shared.axis, max(shared.rows // plan.waves, 1)
        wave = b.integer("lshr", state.first_thread, state.context.lane_bits)
        if plan.waves < state.context.options.waves:
            wave = b.integer("and", wave, plan.waves - 1)
        if source.rows:
            gather_rows(state, plan, window, source.rows, wave, to.start)
            return
        first_row = b.mul(wave, rows)
        corner = list(window.origin)
        corner[across] = b.add(corner[across], first_row)
        descriptors = Descriptors(state, plan, window, corner)
        has_rows = [b.compare("ult", first_row, shared.rows)] if shared.rows < plan.waves else []
        is_inside = b.all([window.any_inside, *has_rows])
        height = b.select(is_inside, descriptors.available(across, rows), 0)
        descriptors.start(to.start, first_row, rows, height)


def _suits_gather(request: CopyRequest) -> bool:
    """Narrow rows, such as scales, take fewer instructions through registers."""
    is_wide = request.axis == 1 and request.row_bytes > VECTOR_BYTES
    has_even_shares = request.rows % request.waves == 0
    return is_wide and has_even_shares and request.waves == request.context.options.waves
