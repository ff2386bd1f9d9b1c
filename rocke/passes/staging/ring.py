"""Builds the `ring.*` operations that move some loads through a ring of buffers in LDS."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from rocke.dtypes import DType
from rocke.ir import ring_ops
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.layout_ops import Convert
from rocke.ir.memory_ops import Load, MemRefSize, Remaining, Window
from rocke.ir.nodes import Block, Op, Value
from rocke.passes.staging.band_places import BandPlaces
from rocke.passes.staging.placement import Placement
from rocke.passes.staging.row_indices import has_holes, index_layout

_Op = TypeVar("_Op", bound=Op)


class Stage(NamedTuple):
    """One stage of a ring, at some point of a loop."""

    offset: Value
    phase: Value
    """Of its mbarriers. It alternates each time that the ring comes round."""
    iteration: Value | None = None
    """Counted from the loop's start, if the ring has bands."""


class Ring:
    def __init__(
        self,
        ir: IRBuilder,
        placement: Placement,
        stages: int,
        lead: int = 0,
        peak: int = 1,
        overlaps: bool = False,
        free_mbarrier: int | None = None,
    ) -> None:
        """Allocate the ring."""
        self.ir = ir
        self.stages = stages
        self._buffers, self.stage_bytes = placement
        self.plans = {load: buffer.plan for load, buffer in self._buffers.items()}
        self._indices = {load: index for index, load in enumerate(self.plans)}
        self._rows: dict[tuple[Load, Value], Value] = {}
        buffers = tuple(self._buffers.values())
        allocation = ring_ops.AllocateRing(stages, self.stage_bytes, buffers, lead)
        if peak > allocation.most_unpublished:
            allocation.peak = peak
        if overlaps:
            allocation.overlaps = True
        if free_mbarrier is not None:
            allocation.free_mbarrier = free_mbarrier
        self.value = ir.value(allocation)

    @property
    def has_mbarriers(self) -> bool:
        return any(plan.uses_mbarrier for plan in self.plans.values())

    @property
    def banded(self) -> list[Load]:
        return [load for load, plan in self.plans.items() if plan.bands]

    def stage(self, iteration: int) -> Stage:
        """The stage of one of a loop's first iterations."""
        rounds, index = divmod(iteration, self.stages)
        return Stage(constant(index * self.stage_bytes), constant(rounds % 2))

    def following(self, stage: Stage) -> Stage:
        ir = self.ir
        wraps = ir.op("eq", stage.offset, (self.stages - 1) * self.stage_bytes)
        offset = ir.op("where", wraps, 0, ir.op("add", stage.offset, self.stage_bytes))
        return Stage(offset, ir.op("xor", stage.phase, ir.op("cast", wraps, dtype=DType.I32)))

    def _append(self, load: Load, op: _Op) -> _Op:
        self.ir.append(op)
        op.at = load.at
        return op

    def _window(self, load: Load, memref: Value, origin: Sequence[Value], plan: CopyPlan) -> Value:
        return self._append(load, Window(memref, list(origin), plan.shared.shape)).result

    def _bands(self, load: Load, stage: Stage) -> BandPlaces | None:
        plan = self.plans[load]
        return BandPlaces(self.ir, plan, stage.iteration) if plan.bands else None

    def _copied_offset(self, load: Load, stage: Stage) -> Value:
        return bands.copied_offset() if (bands := self._bands(load, stage)) else stage.offset

    def _read_offset(self, load: Load, stage: Stage) -> Value:
        return bands.read_offset() if (bands := self._bands(load, stage)) else stage.offset

    def fill_first_bands(self, origins: Mapping[Load, Sequence[Value]]) -> None:
        """Copy what the iterations before the first would have, given the first one's origins."""
        pending = []
        for load, first in origins.items():
            plan, origin = self.plans[load], list(first)
            assert plan.bands
            along = plan.axis - 2
            for iteration in range(1 - plan.bands.count, 0):
                origin[along] = self.ir.op("add", first[along], iteration * load.shape[along])
                stage = self.stage(0)._replace(iteration=constant(iteration))
                pending.append((self.start({load: origin}, stage), stage))
        for started, stage in pending:
            self.write(started, stage)

    def _for_copy(self, load: Load, origin: Sequence[Value]) -> Sequence[Value]:
        """Each thread needs the indices of the rows that it copies."""
        *lead, indices, column = origin
        if not indices.layout:
            return origin
        layout = index_layout(self.plans[load], len(indices.layout.threads))
        if layout.threads == indices.layout.threads:
            return origin
        if (load, indices) not in self._rows:
            rows = self._rows[load, indices] = self._append(load, Convert(indices)).result
            rows.layout = layout
        return [*lead, self._rows[load, indices], column]

    def start(
        self,
        origins: Mapping[Load, Sequence[Value]],
        stage: Stage,
        needed: Value | None = None,
        has_zeros: Mapping[Load, Value] | None = None,
        memrefs: Mapping[Load, Value] | None = None,
    ) -> dict[Load, Value]:
        """Start loads. Each gives a token to `wait` for, or a tile in registers to `write`.

        `memrefs` stand in for the loads' own, which may be windows that a loop changes.
        """
        needed = needed or constant(True, DType.BOOL)
        started = {}
        for load in sorted(origins, key=lambda load: _rank(self.plans[load])):
            plan, index = self.plans[load], self._indices[load]
            if plan.is_rolled:
                continue
            origin, bands = self._for_copy(load, origins[load]), self._bands(load, stage)
            origin = bands.copied_origin(origin) if bands else origin
            window = self._window(load, memrefs[load] if memrefs else load.memref, origin, plan)
            if plan.instruction:
                offset = self._copied_offset(load, stage)
                zeros = [has_zeros[load]] if has_zeros and load in has_zeros else []
                copy = ring_ops.Copy(self.value, index, window, offset, needed, zeros)
                started[load] = self._append(load, copy).result
            else:
                started[load] = self._append(load, ring_ops.Fetch(self.value, index, window)).result
                started[load].layout = plan.layout
        return started

    def write(self, started: Mapping[Load, Value], stage: Stage) -> None:
        """Write those of the started loads to LDS that are in registers."""
        for load, tile in started.items():
            if self.plans[load].instruction is None:
                offset = self._copied_offset(load, stage)
                self._append(load, ring_ops.Write(self.value, self._indices[load], offset, tile))

    def wait(self, started: Mapping[Load, Value], stage: Stage) -> None:
        """Wait for the others: once for each mbarrier and each counter."""
        groups: dict[tuple[str, int | None], list[Load]] = {}
        for load in started:
            if instruction := self.plans[load].instruction:
                key = instruction.counter, self._buffers[load].mbarrier
                groups.setdefault(key, []).append(load)
        for loads in groups.values():
            tokens = [started[load] for load in loads]
            index = self._indices[loads[0]]
            self.ir.append(ring_ops.Wait(self.value, index, stage.offset, stage.phase, tokens))

    def patch(
        self,
        origins: Mapping[Load, Sequence[Value]],
        started: Mapping[Load, Value],
        stage: Stage,
        memrefs: Mapping[Load, Value] | None = None,
    ) -> None:
        """Where a vector crosses an edge, fill in the part of it that is inside the tensor.

        Bands are patched as one wide tile, in the iteration that first reads it.
        """
        memrefs = memrefs or {load: load.memref for load in origins}
        for has_bands in (False, True):
            loads = (load for load in origins if bool(self.plans[load].bands) == has_bands)
            if ragged := {load: origins[load] for load in loads if not self.plans[load].exact}:
                self._patch(ragged, memrefs, started, stage)

    def _patch(
        self,
        ragged: Mapping[Load, Sequence[Value]],
        memrefs: Mapping[Load, Value],
        started: Mapping[Load, Value],
        stage: Stage,
    ) -> None:
        ir, needed = self.ir, constant(False, DType.BOOL)
        ragged = {load: self._for_copy(load, origin) for load, origin in ragged.items()}
        for load, origin in ragged.items():
            crosses = self._crosses_edge(load, memrefs[load], origin)
            if bands := self._bands(load, stage):
                crosses = ir.op("and", crosses, bands.is_first_step())
            needed = ir.op("or", crosses, needed)
        with ir.inside(Block()) as patching:
            self.wait({load: started[load] for load in ragged if load in started}, stage)
            # Each wave patches the rows of a tensor gather that it has copied itself.
            if not all(self.plans[load].is_tensor_gather for load in ragged):
                self.barrier()
            for load, origin in ragged.items():
                window = self._window(load, memrefs[load], origin, self.plans[load].patched)
                offset = self._read_offset(load, stage)
                self._append(load, ring_ops.Patch(self.value, self._indices[load], window, offset))
        ir.control("if", [needed], [patching, Block()])

    def _crosses_edge(self, load: Load, source: Value, origin: Sequence[Value]) -> Value:
        """Whether the tensor ends inside one of this tile's vectors, or the copy cannot start."""
        ir, plan, memref = self.ir, self.plans[load], load.memref.memref
        if plan.is_rolled:
            return constant(True, DType.BOOL)
        if plan.is_tensor_gather:
            return has_holes(ir, origin[-2], ir.value(MemRefSize(source, memref.rank - 2)))
        axis = memref.rank - 2 + plan.axis
        size, width = ir.value(MemRefSize(source, axis)), plan.shared.shape[plan.axis]
        if plan.bands:  # No copy's window is that of the patch, so this tells peel-edges of it.
            left = ir.value(Remaining(size, origin[axis], width))
        else:
            left = ir.op("sub", size, origin[axis])
        if load.extents:
            left = ir.op("minimum", left, load.extents[plan.axis])
        is_cut = ir.op("ne", ir.op("mod", left, memref.elements_in(plan.vector)), 0)
        ends_here = ir.op("and", ir.op("gt", left, 0), ir.op("lt", left, width))
        crosses = ir.op("and", is_cut, ends_here)
        for axis in plan.forward_axes:
            crosses = ir.op("or", crosses, ir.op("lt", origin[axis], 0))
        return crosses

    def barrier(self) -> None:
        self.ir.append(ring_ops.RingBarrier(self.value))

    def turn(self) -> None:
        self.ir.append(ring_ops.Turn(self.value))

    def read(self, load: Load, stage: Stage, result: Value, earlier: Sequence[Value] = ()) -> Op:
        """An operation that reads the load's tile into `result`, for the caller to place."""
        offset = self._read_offset(load, stage)
        op = ring_ops.Read(self.value, self._indices[load], offset, list(earlier))
        if result.type != load.result.type:
            op.shape = result.tile.shape
        op.at = load.at
        return op.define([result])

    def read_early(self, load: Load, stage: Stage) -> Value:
        """The load's tile, in vectors as they are read, so that each can be kept or dropped."""
        tile, layout, access = load.result.twin(), load.result.layout, self.plans[load].read
        assert layout and access
        tile.layout = layout._replace(packed=tuple(access.vector_bits))
        return self.ir.add(self.read(load, stage, tile)).result

    def release(self) -> None:
        self.ir.append(ring_ops.Release(self.value))


def _rank(plan: CopyPlan) -> tuple[bool, int]:
    """Loads through registers start first, so that waiting for them leaves the others in flight.

    Of the tiles that queue at a tensor DMA, small ones go first, since they soon leave the queue.
    """
    is_queued_whole = plan.counted_copies and not plan.layout.threads
    size_bytes = plan.size_bytes // plan.counted_copies if is_queued_whole else 0
    return plan.instruction is not None, size_bytes
