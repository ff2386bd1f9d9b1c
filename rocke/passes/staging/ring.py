"""Builds the `ring.*` operations that move some loads through a ring of buffers in LDS."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from rocke.dtypes import DType
from rocke.integers import align_up
from rocke.ir import ring_ops
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.copy_plan import Buffer, CopyPlan
from rocke.ir.layout_ops import Convert, shaped
from rocke.ir.memory_ops import Load, MemRefSize, Window
from rocke.ir.nodes import Block, Op, Value

_MBARRIER_BYTES = 8
_Op = TypeVar("_Op", bound=Op)


class Stage(NamedTuple):
    """One stage of a ring, at some point of a loop."""

    offset: Value
    phase: Value
    """Of its mbarriers. It alternates each time that the ring comes round."""


class Ring:
    def __init__(
        self,
        ir: IRBuilder,
        parts: Sequence[Mapping[Load, CopyPlan]],
        stages: int,
        lead: int = 0,
        peak: int = 1,
        overlaps: bool = False,
    ) -> None:
        """Allocate the ring. The loads of one part are copied together, and share an mbarrier."""
        self.ir = ir
        self.stages = stages
        self.plans = {load: plan for part in parts for load, plan in part.items()}
        self._indices = {load: index for index, load in enumerate(self.plans)}
        self._rows: dict[tuple[Load, Value], Value] = {}
        self._buffers, self.stage_bytes = _lay_out(parts)
        buffers = tuple(self._buffers.values())
        allocation = ring_ops.AllocateRing(stages, self.stage_bytes, buffers, lead)
        if peak > allocation.most_unpublished:
            allocation.peak = peak
        if overlaps:
            allocation.overlaps = True
        self._ring = ir.value(allocation)

    @property
    def has_mbarriers(self) -> bool:
        return any(plan.uses_mbarrier for plan in self.plans.values())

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

    def _window(self, load: Load, origin: Sequence[Value]) -> Value:
        origin = list(origin)
        if origin[-2].is_tile:
            origin[-2] = self._rows_for_copy(load, origin[-2])
        return self._append(load, Window(load.memref, origin, load.shape)).result

    def _rows_for_copy(self, load: Load, indices: Value) -> Value:
        """Each thread needs the indices of the rows that it copies."""
        if (load, indices) not in self._rows:
            rows = self._rows[load, indices] = self._append(load, Convert(indices)).result
            rows.layout = self.plans[load].layout.mapped(lambda bit: None if bit[0] else bit)
        return self._rows[load, indices]

    def start(
        self, origins: Mapping[Load, Sequence[Value]], stage: Stage, needed: Value | None = None
    ) -> dict[Load, Value]:
        """Start loads. Each gives a token to `wait` for, or a tile in registers to `write`.

        Those through registers go first, so that waiting for them leaves the others in flight.
        """
        needed = needed or constant(True, DType.BOOL)
        started = {}
        for load in sorted(origins, key=lambda load: self.plans[load].instruction is not None):
            plan, index = self.plans[load], self._indices[load]
            if plan.is_rolled:
                continue
            window = self._window(load, origins[load])
            if plan.instruction:
                copy = ring_ops.Copy(self._ring, index, window, stage.offset, needed)
                started[load] = self._append(load, copy).result
            else:
                started[load] = self._append(load, ring_ops.Fetch(self._ring, index, window)).result
                started[load].layout = plan.layout
        return started

    def write(self, started: Mapping[Load, Value], stage: Stage) -> None:
        """Write those of the started loads to LDS that are in registers."""
        for load, tile in started.items():
            if self.plans[load].instruction is None:
                write = ring_ops.Write(self._ring, self._indices[load], stage.offset, tile)
                self._append(load, write)

    def wait(self, started: Mapping[Load, Value], stage: Stage) -> None:
        """Wait for the others: once for each mbarrier and each counter."""
        groups: dict[tuple[str, int | None], list[Load]] = {}
        for load in started:
            if instruction := self.plans[load].instruction:
                key = instruction.counter, self._buffers[load].mbarrier
                groups.setdefault(key, []).append(load)
        for loads in groups.values():
            tokens = [started[load] for load in loads]
            self.ir.append(ring_ops.Wait(self._ring, self._indices[loads[0]], *stage, tokens))

    def patch(
        self, origins: Mapping[Load, Sequence[Value]], started: Mapping[Load, Value], stage: Stage
    ) -> None:
        """Where a vector crosses an edge, fill in the part of it that is inside the tensor."""
        ir, ragged = self.ir, [load for load in origins if not self.plans[load].exact]
        if not ragged:
            return
        needed = constant(False, DType.BOOL)
        for load in ragged:
            needed = ir.op("or", self._crosses_edge(load, origins[load]), needed)
        with ir.inside(Block()) as patching:
            self.wait({load: started[load] for load in ragged if load in started}, stage)
            self.barrier()
            for load in ragged:
                window = self._window(load, origins[load])
                patch = ring_ops.Patch(self._ring, self._indices[load], window, stage.offset)
                self._append(load, patch)
        ir.control("if", [needed], [patching, Block()])

    def _crosses_edge(self, load: Load, origin: Sequence[Value]) -> Value:
        """Whether the tensor ends inside one of this tile's vectors, or the copy cannot start."""
        ir, plan, memref = self.ir, self.plans[load], load.memref.memref
        if plan.is_rolled:
            return constant(True, DType.BOOL)
        axis = memref.rank - 2 + plan.axis
        left = ir.op("sub", ir.value(MemRefSize(load.memref, axis)), origin[axis])
        if load.extents:
            left = ir.op("minimum", left, load.extents[plan.axis])
        is_cut = ir.op("ne", ir.op("mod", left, memref.elements_in(plan.vector)), 0)
        ends_here = ir.op("and", ir.op("gt", left, 0), ir.op("lt", left, load.shape[plan.axis]))
        crosses = ir.op("and", is_cut, ends_here)
        for axis in plan.forward_axes:
            crosses = ir.op("or", crosses, ir.op("lt", origin[axis], 0))
        return crosses

    def barrier(self) -> None:
        self.ir.append(ring_ops.RingBarrier(self._ring))

    def turn(self) -> None:
        self.ir.append(ring_ops.Turn(self._ring))

    def read(self, load: Load, stage: Stage, result: Value, earlier: Sequence[Value] = ()) -> Op:
        """An operation that reads the load's tile into `result`, for the caller to place."""
        op = ring_ops.Read(self._ring, self._indices[load], stage.offset, list(earlier))
        op.at = load.at
        return op.define([result])

    def read_early(self, load: Load, stage: Stage) -> Value:
        """The load's tile, in vectors as they are read, so that each can be kept or dropped."""
        tile, layout, access = load.result.twin(), load.result.layout, self.plans[load].read
        assert layout and access
        tile.layout = layout._replace(packed=tuple(access.vector_bits))
        return self.ir.add(self.read(load, stage, tile)).result

    def release(self) -> None:
        self.ir.append(ring_ops.Release(self._ring))


def _lay_out(parts: Sequence[Mapping[Load, CopyPlan]]) -> tuple[dict[Load, Buffer], int]:
    """The buffers of one stage, with its mbarriers after them, and the stage's size."""
    buffers, end = {}, 0
    for load, plan in (item for part in parts for item in part.items()):
        k_axis = load.operand.k_axis if load.operand else None
        offset = align_up(end, plan.shared.alignment_bytes)
        buffers[load] = Buffer(plan, shaped(load.result), k_axis, offset)
        end = offset + plan.size_bytes
    for part in parts:
        arriving = [load for load, plan in part.items() if plan.uses_mbarrier]
        for load in arriving:
            buffers[load] = buffers[load]._replace(mbarrier=end)
        if arriving:
            end += _MBARRIER_BYTES
    alignment = max(buffer.plan.shared.alignment_bytes for buffer in buffers.values())
    return buffers, align_up(end, alignment)
