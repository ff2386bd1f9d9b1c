"""NVIDIA's TMA: one thread starts a copy that a tensor map describes. It arrives on an mbarrier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product

from rocke.catalog.memory import MemoryOp
from rocke.codegen.addressing import LaneWindow
from rocke.codegen.backends.nvidia import run_ptx
from rocke.codegen.copies.engine import AsyncEngine, Destination, Source
from rocke.codegen.state import State
from rocke.integers import power_of_two_part
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import I1, Node, TensorMap
from rocke.layout.shared import SharedLayout
from rocke.passes.layouts import shared_layout
from rocke.passes.staging.copy_request import CopyRequest

_PANELS_BYTES = (128, 64, 32, 16)
_SWIZZLE_ROWS = 8
_MAX_MAP_AXES = 5
_OUTSIDE = -(1 << 31)


class TmaCopy(AsyncEngine):
    kind = "mapped_copy"

    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None:
        """The engine knows a few swizzles. Of those, the reads choose."""
        if request.load.extents:  # A tensor map ends where the tensor does, and nowhere sooner.
            return None
        if (
            request.memref.rank > _MAX_MAP_AXES
            or _box_rows(request.rows, instruction) % _SWIZZLE_ROWS
        ):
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
        return request.planned(instruction, shared)

    def start(
        self, state: State, plan: CopyPlan, source: Source, to: Destination, needed: Node
    ) -> None:
        assert to.mbarrier
        window, mbarrier = source.window(state, plan), state.lds_address(to.mbarrier)
        state.by_one_thread(lambda: _copy_boxes(state, plan, window, to.start, mbarrier), needed)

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


def _has_forward_strides(request: CopyRequest) -> bool:
    """A tile's own axes are known to; a map also holds the strides of the others."""
    axes = range(request.memref.rank)
    pairs = (tuple(2 if at == axis else 1 for at in axes) for axis in range(request.lead))
    return all(request.context.has_short_offsets(request.memref, extents) for extents in pairs)


def _layouts(request: CopyRequest) -> list[SharedLayout]:
    matrix = request.shape, request.bits, request.axis
    if request.load.operand:
        return [request.best_layout()]
    if request.bits == 6:
        return [shared_layout.row_major(*matrix)._replace(has_hardware_swizzle=True)]
    return [shared_layout.hardware_swizzled(*matrix, width) for width in _PANELS_BYTES]


def _hiding_padding(state: State, window: LaneWindow) -> list[Node]:
    """The window's origin. A map of swizzled scales includes their padding, which is outside."""
    if window.type.part != "scales":
        return window.origin
    b = state.b
    return [
        b.select(b.compare("slt", start, size), start, _OUTSIDE)
        for start, size in zip(window.origin, window.sizes, strict=True)
    ]


def _copy_boxes(
    state: State, plan: CopyPlan, window: LaneWindow, start: Node, mbarrier: Node
) -> None:
    """One thread's work: a copy for each panel, and for as many rows as one copy may have."""
    b, shared, memref, lead = state.b, plan.shared.in_bytes(), window.type, window.lead
    assert plan.instruction
    rows = _box_rows(shared.rows, plan.instruction)
    width = shared.panel_bytes // memref.unit_bytes
    axes = (lead + shared.axis, lead + 1 - shared.axis, *reversed(range(lead)))
    described = TensorMap(
        tensor=memref.tensor,
        part=memref.part,
        element_bytes=memref.unit_bytes,
        axes=tuple(map(memref.array_axis, axes)),
        box=(width, rows, *[1] * lead),
        swizzle_bytes=shared.panel_bytes if shared.xor_swizzle else 0,
        packed_bits=0 if memref.packed_axis is None else memref.dtype.bits,
    )
    mnemonic, rank = plan.instruction.mnemonic, len(axes)
    opcode = f"{mnemonic}.{rank}d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
    coordinates = ", ".join(f"${2 + axis}" for axis in range(rank))
    text = f"{opcode} [$0], [$1, {{{coordinates}}}], [${2 + rank}];"
    run_ptx(
        b, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", mbarrier, shared.size_bytes
    )
    origin = _hiding_padding(state, window)
    columns = range(0, shared.shape[shared.axis], width)
    for column, row in product(columns, range(0, shared.rows, rows)):
        steps = (column, row, *[0] * lead)
        corner = [b.add(origin[axis], step) for axis, step in zip(axes, steps, strict=True)]
        offset = shared.unswizzled_offset((row, column) if shared.axis else (column, row))
        address = state.lds_address(b.add(start, offset))
        run_ptx(b, text, address, state.tensor_map(described), *corner, mbarrier)
