"""Lowers the `ring.*` operations, each by the copy engine that its buffer was planned for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rocke.catalog.memory import MemoryOp
from rocke.codegen import lds
from rocke.codegen.backends.loaders import arrive_on, wait_on
from rocke.codegen.backends.wgmma import InLds
from rocke.codegen.byte_reads import read_by_words
from rocke.codegen.copies import REGISTERS, engine_of
from rocke.codegen.copies.engine import Destination
from rocke.codegen.copies.lanes import arrive_after_copies
from rocke.codegen.scheduling.freedom import CopyWait
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, vector_of
from rocke.codegen.values import Values
from rocke.integers import next_power_of_two
from rocke.ir import ring_ops
from rocke.ir.control import LOADER_WAVES
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import VOID, Node, Region
from rocke.ir.lds_access import Access
from rocke.ir.nodes import Op, Value
from rocke.ir.ring_ops import AllocateRing, BufferOp, RingOp

_IMMEDIATE_BYTES = 1 << 16


class _LaneRing(NamedTuple):
    start: int
    loop_depth: int


class RingLowering:
    def __init__(self, values: Values) -> None:
        self.values = values
        self.state = values.state
        self.b = values.b
        self._scoped_regions: dict[Value, Region] = {}

    def lower(self, op: Op) -> None:
        state, values = self.state, self.values
        match op:
            case AllocateRing():
                self._allocate(op)
            case ring_ops.Release():
                self._release(op)
            case ring_ops.Turn():
                self._turn(op)
            case ring_ops.RingBarrier():
                with self._synchronising(op):
                    self._barrier(op)
            case ring_ops.Copy():
                with self._in_alias_scope(op):
                    self._copy(op)
            case ring_ops.Wait():
                self._wait(op)
            case ring_ops.Claim():
                # A fresh mbarrier counts as having completed an odd phase.
                earlier = self.b.integer("xor", values.scalar(op.phase), 1)
                wait_on(state, self._free_mbarrier(op), earlier)
            case ring_ops.Publish():
                self._publish(op)
            case ring_ops.Free():
                arrive_on(state, self._free_mbarrier(op), values.scalar(op.needed))
            case ring_ops.Fetch():
                values[op.result] = REGISTERS.fetch(state, op.buffer.plan, values[op.window])
            case ring_ops.Write():
                with self._in_alias_scope(op):
                    self._write(op)
            case ring_ops.Patch():
                start = self._destination(op, op.stage).start
                REGISTERS.patch(state, op.plan, values[op.window], start)
            case ring_ops.Read():
                with self._in_alias_scope(op):
                    self._read(op)

    def _destination(self, op: BufferOp, stage: Value) -> Destination:
        offset, start, buffer = self.values.scalar(stage), self.values[op.ring].start, op.buffer
        mbarrier = None if buffer.mbarrier is None else self.b.add(offset, start + buffer.mbarrier)
        return Destination(self.b.add(offset, start + buffer.offset), mbarrier)

    def _free_mbarrier(self, op: ring_ops.Handover) -> Node:
        offset = op.allocation.free_mbarrier
        assert offset is not None
        return self.b.add(self.values.scalar(op.stage), self.values[op.ring].start + offset)

    def _copy(self, op: ring_ops.Copy) -> None:
        state, values, plan = self.state, self.values, op.buffer.plan
        source, needed = values[op.window], values.scalar(op.needed)
        to = self._destination(op, op.stage)
        if op.has_zeros:
            to = to._replace(has_zeros=values.scalar(op.has_zeros[0]))
        assert plan.instruction
        engine_of(plan.instruction).start(state, plan, source, to, needed)

    def _publish(self, op: ring_ops.Publish) -> None:
        start = self.values[op.ring].start + _filled_mbarrier(op.allocation)
        arrive_after_copies(self.state, self.b.add(self.values.scalar(op.stage), start))

    def _allocate(self, op: AllocateRing) -> None:
        state = self.state
        start = state.allocate(op.size_bytes, op.alignment_bytes)
        self.values[op.result] = _LaneRing(start, state.loop_depth)
        mbarriers, instructions = _mbarriers(op, start, state), _one_of_each_kind(op)
        if op.free_mbarrier is not None:
            # The loaders need their mbarriers even if TMA copies none of the tiles.
            instructions = state.context.instructions("mapped_copy")[:1]
        for instruction in instructions:
            engine_of(instruction).open(state, mbarriers)

    def _release(self, op: ring_ops.Release) -> None:
        state, start = self.state, self.values[op.ring].start
        mbarriers = list(_mbarriers(op.allocation, start, state))
        for instruction in _one_of_each_kind(op.allocation):
            engine_of(instruction).close(state, instruction, mbarriers, op.drains)
        state.release(start)

    def _wait(self, op: ring_ops.Wait) -> None:
        instruction, phase = op.buffer.plan.instruction, self.values.scalar(op.phase)
        to, pending = self._destination(op, op.stage), op.pending or 0
        if to.mbarrier:
            wait_on(self.state, to.mbarrier, phase)
            # The lanes that copied have not waited, so the fence falls to those that read.
            if any(plan.shared.has_hardware_swizzle for plan in _by_loaders_lanes(op.allocation)):
                self.state.backend.publish_stores()
            return
        assert instruction
        with self._synchronising(op) as nodes:
            engine_of(instruction).wait(self.state, instruction, pending)
        if op.allocation.overlaps:
            (node,) = nodes
            self.state.freedom.waits[node] = CopyWait(instruction.counter, pending)

    def _barrier(self, op: ring_ops.RingBarrier) -> None:
        backend = self.state.backend
        if any(buffer.plan.needs_store_fence for buffer in op.allocation.buffers):
            backend.publish_stores()
        backend.barrier("lds", op.keeps_copies)
        if self._overlaps_copies(op):
            self.b.effect("alias_scope", VOID, [])
            if not self._is_in_a_scope(op):
                self._scoped_regions[op.ring] = self.b.region

    def _turn(self, op: ring_ops.Turn) -> None:
        """The wave that uses memory goes first, so that mmas never hold up its addresses."""
        backend = self.state.backend
        with self._synchronising(op) as nodes:
            backend.set_priority(0)
            self._barrier(op)
        self.state.freedom.turns.add(nodes[-1])
        with self._synchronising(op):
            backend.barrier("lds", op.keeps_copies)
            backend.set_priority(1)

    @contextmanager
    def _synchronising(self, op: RingOp) -> Iterator[list[Node]]:
        with self._new_nodes() as nodes:
            yield nodes
        if op.allocation.overlaps:
            self.state.freedom.syncs.update(nodes)

    def _is_in_a_scope(self, op: RingOp) -> bool:
        """Whether every path to here passes a barrier of this ring that began an alias scope."""
        return op.ring in self._scoped_regions and self._scoped_regions[op.ring].open

    def _overlaps_copies(self, op: RingOp) -> bool:
        """Whether the ring is read here while counted copies fill it."""
        is_in_loop: bool = self.state.loop_depth > self.values[op.ring].loop_depth
        return (is_in_loop or op.allocation.overlaps) and op.allocation.counted_copies > 0

    @contextmanager
    def _in_alias_scope(self, op: RingOp) -> Iterator[None]:
        """Between two barriers, a ring's reads and writes never touch a copy's buffer."""
        with self._new_nodes() as nodes:
            yield
        if self._is_in_a_scope(op) and self._overlaps_copies(op):
            for node in nodes:
                node.staged = node.effect in ("read", "copy")

    @contextmanager
    def _new_nodes(self) -> Iterator[list[Node]]:
        """A list that, afterwards, holds the nodes that were added to the present region."""
        nodes: list[Node] = []
        first = len(self.b.region.nodes)
        yield nodes
        nodes += self.b.region.nodes[first:]

    def _write(self, op: ring_ops.Write) -> None:
        with self._new_nodes() as nodes:
            start, mbarrier, _ = self._destination(op, op.stage)
            REGISTERS.write(self.state, op.buffer.plan, start, self.values.tile(op.tile))
        if mbarrier:
            if op.buffer.plan.needs_store_fence:
                self.state.backend.publish_stores()
            arrive_on(self.state, mbarrier)
        # A tile from an earlier iteration has arrived, so its stores may move among the mmas.
        if op.tile.op and op.tile not in op.tile.op.results:
            for node in nodes:
                if node.op == "store":
                    node.effect = "copy"

    def _read(self, op: ring_ops.Read) -> None:
        buffer, start = op.buffer, self._destination(op, op.stage).start
        shared, access = buffer.plan.shared, buffer.plan.read_in(self.values.layout(op.result))
        if access is None:
            assert buffer.k_axis is not None
            self.values[op.result] = InLds(shared, start, buffer.k_axis)
        else:
            type, layout = op.result.tile, self.values.layout(op.result)
            step = None
            if buffer.plan.bands:
                # What no immediate reaches joins the step, or LLVM would add it for each read.
                unit = max(_IMMEDIATE_BYTES, next_power_of_two(buffer.plan.size_bytes))
                far, near = divmod(self.values[op.ring].start + buffer.offset, unit)
                start, step = (
                    self.b.bits(near),
                    self.b.add(self.values.scalar(op.stage), far * unit),
                )
            tile = None
            if not (step or op.allocation.overlaps):
                tile = read_by_words(self.state, shared, start, type, layout)
            if tile is None:
                tile = lds.read_tile(self.state, shared, access, start, type, layout, step)
            self.values[op.result] = tile
            for earlier in op.earlier:
                self._offer(self.values.tile(earlier), tile, access)

    def _offer(self, earlier: LaneTile, tile: LaneTile, access: Access) -> None:
        """Let the scheduler take each vector of a tile from the earlier read instead."""
        for group in tile.layout.groups(tile.type.shape, access.vector_bits):
            old, new = (vector_of(each.elements[group.registers[0]]) for each in (earlier, tile))
            self.state.freedom.earlier[new] = old


def _one_of_each_kind(ring: AllocateRing) -> list[MemoryOp]:
    instructions = filter(None, (buffer.plan.instruction for buffer in ring.buffers))
    return list({instruction.kind: instruction for instruction in instructions}.values())


def _by_loaders_lanes(ring: AllocateRing) -> list[CopyPlan]:
    has_loaders = ring.free_mbarrier is not None
    return [buffer.plan for buffer in ring.buffers if has_loaders and buffer.plan.is_by_lanes]


def _filled_mbarrier(ring: AllocateRing) -> int:
    """If loaders fill a ring, all its buffers arrive on this one."""
    offset = ring.buffers[0].mbarrier
    assert offset is not None
    return offset


def _mbarriers(ring: AllocateRing, start: int, state: State) -> Counter[int]:
    """The offset of each in LDS, and how many arrivals complete it."""
    arrivals: Counter[int] = Counter()
    lanes = state.target.wave_size
    for stage in range(start, start + ring.stages * ring.stage_bytes, ring.stage_bytes):
        for buffer in ring.buffers:
            plan = buffer.plan
            if buffer.mbarrier is not None and (plan.for_cuts or not plan.is_by_lanes):
                arrivals[stage + buffer.mbarrier] += 1 if plan.instruction else lanes
        if _by_loaders_lanes(ring):
            arrivals[stage + _filled_mbarrier(ring)] += LOADER_WAVES * lanes
        if ring.free_mbarrier is not None:
            arrivals[stage + ring.free_mbarrier] = state.context.threads
    return arrivals
