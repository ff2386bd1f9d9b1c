"""Tensor DMA: each wave copies a band of the tile's rows, which a descriptor in SGPRs gives."""

from __future__ import annotations

from rocke.catalog.memory import MemoryOp
from rocke.codegen.backends.amdgcn import with_policy
from rocke.codegen.copies.engine import AsyncEngine, Destination, Source
from rocke.codegen.state import State
from rocke.integers import trailing_zeros
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import I32, I64, VOID, Intrinsic, LaneType, Node
from rocke.ir.lane_builder import Term
from rocke.layout.shared import VECTOR_BYTES, SharedLayout
from rocke.passes.layouts import shared_layout
from rocke.passes.staging.copy_request import CopyRequest

# Fields of the descriptor (CDNA5 manual, tables 62 and 63).
_ONE_DESCRIPTOR = 1
_ADDRESS_MASK = (1 << 57) - 1
_IMAGE_TYPE = 2 << 62
_PAD_ENABLE = 1 << 20
_PAD_INTERVAL_SHIFT = 22
_PAD_AMOUNT_SHIFT = 25
_SIZE_SHIFT = 16
_SIZE_LIMIT = 1 << 16
# An interval of 8 bytes, and a padding of 4, are encoded as zero. With just one of the two fields
# zero, the manual calls the result unpredictable (CDNA5, 10.11.2).
_MIN_PAD_INTERVAL_BYTES = 16
_PADDINGS_BYTES = (0, 8, 12, 16, 32, 64)
_WORD_BYTES = 4


class TensorCopy(AsyncEngine):
    kind = "tensor_copy"

    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
        # It cannot start left of the tensor and end inside.
        known = request.load.known
        forward_axes = [
            axis
            for axis, size in enumerate(request.shape, request.lead)
            if not known[axis].is_multiple_of(size)
        ]
        starts_well = all(known[axis].nominally_non_negative for axis in forward_axes)
        width, rows = request.row_bytes, request.rows
        # With fewer rows of scales than waves, the other waves write zeros to spare rows.
        are_few = rows < request.waves and request.memref.part == "scales"
        fits = (
            width % _WORD_BYTES == 0
            and (rows % request.waves == 0 or are_few)
            and max(width, rows) < _SIZE_LIMIT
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
        along, across = window.lead + shared.axis, window.lead + 1 - shared.axis
        rows = max(shared.rows // plan.waves, 1)
        wave = b.integer("lshr", state.first_thread, state.context.lane_bits)
        if plan.waves < state.context.options.waves:
            wave = b.integer("and", wave, plan.waves - 1)
        first_row = b.mul(wave, rows)
        corner = list(window.origin)
        corner[across] = b.add(corner[across], first_row)

        def available(axis: int, extent: int) -> Node:
            left = b.integer("umin", b.integer("sub", window.sizes[axis], corner[axis]), extent)
            return b.select(b.compare("ult", corner[axis], window.sizes[axis]), left, 0)

        has_rows = [b.compare("ult", first_row, shared.rows)] if shared.rows < plan.waves else []
        height = b.select(b.all([window.any_inside, *has_rows]), available(across, rows), 0)
        width = b.mul(available(along, shared.shape[shared.axis]), window.type.unit_bytes)
        base = b.convert("pointer_bits", window.memref.pointer, I64)
        address = b.add(base, window.corner_bytes(corner))
        # Outside the tensor nothing is read, but a wild address must not reach the other fields.
        address = b.integer("or", b.integer("and", address, _ADDRESS_MASK), _IMAGE_TYPE)
        address = b.bitcast(b.add(address, window.advance_bytes(wide=True)), "i32")
        destination = state.lds_address(b.add(b.mul(first_row, shared.pitch_bytes), to.start))
        words: list[Term] = [
            _padding_fields(shared),
            b.integer("shl", width, _SIZE_SHIFT),
            b.integer("shl", height, _SIZE_SHIFT),
            shared.row_bytes << _SIZE_SHIFT,
            rows,
            window.stride(across),
            0,
            0,
        ]
        first = [b.bits(_ONE_DESCRIPTOR), destination, b.slice(address, 0), b.slice(address, 1)]
        groups = [b.concat(first), b.concat([b.term(word, I32) for word in words])]
        assert plan.instruction
        name = plan.instruction.intrinsic
        if state.context.llvm_version > 22:  # It also takes the groups for further axes.
            groups += [b.bits(0, LaneType("i32", length)) for length in (4, 4, 8)]
        else:
            name += ".d2"
        intrinsic = Intrinsic(name, with_policy("rk_tensor_load", window.policy.load), 2)
        b.call(intrinsic, VOID, [*groups, window.policy.load], "copy")


def _padding_fields(shared: SharedLayout) -> int:
    if not shared.pad_bytes:
        return 0
    interval, amount = trailing_zeros(shared.row_bytes // 8), shared.pad_bytes // 4 - 1
    return _PAD_ENABLE | (interval << _PAD_INTERVAL_SHIFT) | (amount << _PAD_AMOUNT_SHIFT)
