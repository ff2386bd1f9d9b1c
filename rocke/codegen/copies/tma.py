"""NVIDIA's TMA: one thread starts a copy that a tensor map describes. It arrives on an mbarrier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from rocke.catalog.memory import MemoryOp
from rocke.codegen.backends.nvidia import run_ptx
from rocke.codegen.copies.engine import AsyncEngine, Destination, Source
from rocke.codegen.copies.lanes import LaneCopy, copy_cut
from rocke.codegen.copies.tma_boxes import Boxes
from rocke.codegen.state import State
from rocke.integers import power_of_two_part
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import I1, MAX_MAP_AXES, Node
from rocke.layout.shared import SharedLayout
from rocke.passes.layouts import shared_layout
from rocke.passes.staging.copy_request import CopyRequest

_PANELS_BYTES = (128, 64, 32, 16)
_SWIZZLE_ROWS = 8


class TmaCopy(AsyncEngine):
    kind = "mapped_copy"

    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
        """The engine knows a few swizzles. Of those, the reads choose."""
        if request.load.extents:  # A tensor map ends where the tensor does, and nowhere sooner.
            return None
        has_odd_rows = _box_rows(request.rows, instruction) % _SWIZZLE_ROWS
        if request.memref.rank > MAX_MAP_AXES or (has_odd_rows and not _is_lone_row(request)):
            return None
        if not (request.is_aligned(instruction.bytes) and _has_forward_strides(request)):
            return None
        target = request.context.target
        shared = min(
            _layouts(request),
            key=lambda each: shared_layout.conflicts(each, request.reads(each), target),
        )
        if shared.panel_bytes > instruction.max_box_size:
            return None
        plan = request.planned(instruction, shared)
        if request.memref.cut_axes:
            return plan._replace(for_cuts=request.context.instructions(LaneCopy.kind)[0])
        return plan

    def start(
        self, state: State, plan: CopyPlan, source: Source, to: Destination, needed: Node
    ) -> None:
        assert to.mbarrier
        window, mbarrier = source.window(state, plan), state.lds_address(to.mbarrier)
        assert plan.instruction
        rows = _box_rows(plan.shared.rows, plan.instruction)

        def copy_boxes() -> None:
            Boxes(state, plan, window, to.start, mbarrier).copy(rows, to.has_zeros)

        def start() -> None:
            state.by_one_thread(copy_boxes, needed)

        if plan.for_cuts:
            by_lanes = partial(copy_cut, state, plan, window, to, needed)
            state.b.branch(window.is_clear_of_cuts(), start, by_lanes)
        else:
            start()

    def open(self, state: State, mbarriers: Mapping[int, int]) -> None:
        b = state.b
        arrivals = {state.lds_address(b.bits(offset)): count for offset, count in mbarriers.items()}

        def initialize() -> None:
            for address, count in arrivals.items():
                run_ptx(b, "mbarrier.init.shared::cta.b64 [$0], $1;", address, count)

        state.by_one_thread(initialize)
        state.backend.publish_stores(global_too=state.has_written or state.loop_depth > 0)
        state.backend.barrier("lds")

    def close(
        self, state: State, instruction: MemoryOp, mbarriers: Sequence[int], in_flight: bool
    ) -> None:
        addresses = [state.lds_address(state.b.bits(offset)) for offset in mbarriers]

        def invalidate() -> None:
            for address in addresses:
                run_ptx(state.b, "mbarrier.inval.shared::cta.b64 [$0];", address)

        state.backend.barrier("lds")
        state.by_one_thread(invalidate)


def prefetch_tensor_maps(state: State) -> None:
    """At the start of the finished kernel. The first copy with each would wait for memory."""
    b, maps = state.b, state.tensor_maps.values()
    if not maps:
        return

    def prefetch() -> None:
        for map in maps:
            run_ptx(b, "prefetch.tensormap [$0];", map)

    nodes, end = b.region.nodes, len(b.region.nodes)
    last_thread = b.bits(state.threads - 1)  # The first has the mbarriers to see to.
    b.branch(b.effect("icmp", I1, [state.thread, last_thread], "eq", "pure"), prefetch)
    start = nodes.index(state.thread) + 1
    nodes[start:] = nodes[end:] + nodes[start:end]


def _box_rows(rows: int, instruction: MemoryOp) -> int:
    limit = instruction.max_box_size
    return rows if rows <= limit else min(power_of_two_part(rows), limit)


def _is_lone_row(request: CopyRequest) -> bool:
    """Such as a bias that loaders bring along. It needs no swizzle."""
    is_plain = request.memref.part == "data" and request.bits >= 8 and not request.load.operand
    return request.is_for_loaders and request.rows == 1 and is_plain


def _has_forward_strides(request: CopyRequest) -> bool:
    """A tile's own axes are known to; a map also holds the strides of the others."""
    axes = range(request.memref.rank)
    pairs = (tuple(2 if at == axis else 1 for at in axes) for axis in range(request.lead))
    return all(request.context.has_short_offsets(request.memref, extents) for extents in pairs)


def _layouts(request: CopyRequest) -> list[SharedLayout]:
    matrix = request.shape, request.bits, request.axis
    if request.load.operand:
        return [request.best_layout()]
    if request.bits == 6 or _is_lone_row(request):
        return [shared_layout.row_major(*matrix)._replace(has_hardware_swizzle=True)]
    return [shared_layout.hardware_swizzled(*matrix, width) for width in _PANELS_BYTES]
