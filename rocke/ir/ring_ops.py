"""Operations on a ring: some stages in LDS, each with a buffer for every load that it serves.

A `stage` operand is the byte offset of one stage in its ring. A copy gives a token, and its tile
may be read once the token has been waited for and, unless it came by way of an mbarrier, a barrier
has been passed. A buffer may be refilled once a barrier has followed its reads.

A ring that loader waves fill needs no barrier. They claim a stage and fill it; the other waves wait
for it without a token, read it and free it.

For a buffer with bands, `stage` is an offset in the buffer itself: that of a band for a copy, and
that of a step's first column for a read or a patch.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations, starmap

from rocke.ir.control import require_types
from rocke.ir.copy_plan import Buffer, CopyPlan
from rocke.ir.memory_ops import check_part
from rocke.ir.nodes import Effect, Op, Value
from rocke.ir.ops import refuse
from rocke.ir.types import BOOL, I32, RING, TOKEN, LdsTileType, Shape, Type, WindowType


def ring_bytes(buffers: Iterable[Buffer], stages: int, stage_bytes: int) -> int:
    """A buffer may lie beyond its stage, behind the last stage's other buffers."""
    end = stages * stage_bytes
    for buffer in buffers:
        last = buffer.offset + (0 if buffer.plan.bands else (stages - 1) * stage_bytes)
        end = max(end, last + buffer.plan.size_bytes)
    return end


class AllocateRing(Op, names="ring.allocate", effects=Effect.ORDERED):
    stages: int
    stage_bytes: int
    buffers: tuple[Buffer, ...]
    lead: int = 0
    """For how many later iterations copies may be unpublished while the ring is read."""
    peak: int = 1
    """For how many they may be at other times, if that is more."""
    overlaps: bool = False
    """Whether its barriers and waits may move in among the instructions of the mmas after them."""
    free_mbarrier: int | None = None
    """If loaders fill the ring: where in a stage the mbarrier lies on which it is freed."""

    @property
    def most_unpublished(self) -> int:
        return max(self.lead, self.peak)

    @property
    def has_mbarriers(self) -> bool:
        return any(buffer.mbarrier is not None for buffer in self.buffers)

    @property
    def counted_copies(self) -> int:
        return sum(buffer.plan.counted_copies for buffer in self.buffers)

    @property
    def first_bands_copies(self) -> int:
        """Those that fill the first wide tiles, besides the first iteration's own."""
        plans = (buffer.plan for buffer in self.buffers)
        return sum(plan.counted_copies * (plan.bands.count - 1) for plan in plans if plan.bands)

    @property
    def size_bytes(self) -> int:
        return ring_bytes(self.buffers, self.stages, self.stage_bytes)

    @property
    def alignment_bytes(self) -> int:
        return max(buffer.plan.shared.alignment_bytes for buffer in self.buffers)

    def infer(self) -> Type:
        staged = [buffer for buffer in self.buffers if not buffer.plan.bands]
        sizes = (buffer.plan.size_bytes for buffer in staged)
        if not self.buffers or self.stages < 1 or max(sizes, default=0) > self.stage_bytes:
            refuse("a ring needs a stage that holds all its buffers", "make the stage larger")
        for buffer in staged:
            _end_of([buffer], 0)
        if any(starmap(self._overlap, combinations(staged, 2))):
            refuse("a ring's buffers overlap", "give each room of its own")
        banded = [buffer for buffer in self.buffers if buffer.plan.bands]
        _end_of(banded, ring_bytes(staged, self.stages, self.stage_bytes))
        return RING

    def _overlap(self, first: Buffer, second: Buffer) -> bool:
        """Whether one, in some stage, shares a byte with the other in any."""
        distance = second.offset - first.offset
        nearest = -distance // self.stage_bytes
        return any(
            -second.plan.size_bytes < distance + apart * self.stage_bytes < first.plan.size_bytes
            for apart in (nearest, nearest + 1)
            if abs(apart) < self.stages
        )


def _end_of(buffers: list[Buffer], start: int) -> int:
    end = start
    for buffer in buffers:
        if buffer.offset < end or buffer.offset % buffer.plan.shared.alignment_bytes:
            refuse("a ring's buffers overlap, or are not aligned", "give each room of its own")
        end = buffer.offset + buffer.plan.size_bytes
    return end


class RingOp(Op, effects=Effect.ORDERED):
    ring: Value

    @property
    def allocation(self) -> AllocateRing:
        if not isinstance(self.ring.op, AllocateRing):
            refuse(f"{self.label} needs a ring, not a {self.ring.type}", "use ring.allocate")
        return self.ring.op

    def _expect(self, *types: Type) -> None:
        require_types(f"{self.label} has the operands", self.operands, [RING, *types])


class BufferOp(RingOp):
    index: int

    @property
    def buffer(self) -> Buffer:
        buffers = self.allocation.buffers
        if not 0 <= self.index < len(buffers):
            refuse(f"the ring has no buffer {self.index}", f"count from 0 to {len(buffers) - 1}")
        return buffers[self.index]


class Transfer(BufferOp, effects=Effect.READ | Effect.ORDERED):
    """Reads global memory for one buffer."""

    window: Value

    @property
    def plan(self) -> CopyPlan:
        return self.buffer.plan

    @property
    def source(self) -> WindowType:
        type = self.window.type
        if not isinstance(type, WindowType) or type.shape != self.plan.shared.shape:
            refuse(f"a {type} does not fill a {self.buffer.tile}", "give a window of that shape")
        return type

    def _require_engine(self, is_asynchronous: bool) -> None:
        if (self.buffer.plan.instruction is not None) != is_asynchronous:
            other = "ring.fetch and ring.write" if is_asynchronous else "ring.copy"
            refuse(f"buffer {self.index} is not planned for {self.label}", f"use {other}")


class Copy(Transfer, names="ring.copy"):
    """Starts an asynchronous copy. One that arrives on an mbarrier starts only if `needed`."""

    stage: Value
    needed: Value
    has_zeros: list[Value]
    """If given, whether the buffer's rows beyond the tensor still hold an earlier copy's zeros."""

    def infer(self) -> Type:
        self._require_engine(is_asynchronous=True)
        self._expect(self.source, I32, BOOL, *([BOOL] if self.has_zeros else []))
        return TOKEN


class Fetch(Transfer, names="ring.fetch"):
    """Loads a buffer's tile into registers, in the layout that `ring.write` takes."""

    def infer(self) -> Type:
        self._require_engine(is_asynchronous=False)
        self._expect(self.source)
        return self.buffer.plan.units


class Patch(Transfer, names="ring.patch"):
    """Copies, unit by unit, the part that is inside the tensor of each vector that an edge cuts."""

    stage: Value

    @property
    def plan(self) -> CopyPlan:
        return self.buffer.plan.patched

    def infer(self) -> None:
        self._expect(self.source, I32)


class Write(BufferOp, names="ring.write"):
    stage: Value
    tile: Value

    def infer(self) -> None:
        self._expect(I32, self.buffer.plan.units)


class Read(BufferOp, names="ring.read"):
    """A buffer's tile; or, for an instruction that reads LDS by itself, just where it is."""

    stage: Value
    earlier: list[Value]
    """The same tile from an earlier read, if any. Each vector is then taken from one of the two."""
    shape: Shape = ()
    """If given, it reads only a leading part of the tile."""

    def infer(self) -> Type:
        tile, k_axis = self.buffer.tile, self.buffer.k_axis
        if self.shape:
            check_part(self, self.shape, tile.shape)
            tile = tile._replace(shape=self.shape)
        self._expect(I32, *([tile] if self.earlier and k_axis is None else []))
        return tile if k_axis is None else LdsTileType(tile.dtype, tile.shape, k_axis)


class Wait(BufferOp, names="ring.wait"):
    """Waits for copies that complete as those of buffer `index` do: on its mbarrier or counter.

    `phase` is the mbarrier's, which alternates each time that the ring comes round.
    """

    stage: Value
    phase: Value
    tokens: list[Value]
    pending: int | None = None
    """For a counter: how many later copies may stay in flight. A pass counts them."""

    def infer(self) -> None:
        has_copy = self.buffer.plan.instruction is not None and self.tokens
        if not has_copy and self.allocation.free_mbarrier is None:
            refuse(f"{self.label} has no copy to wait for", "give the tokens of ring.copy")
        self._expect(I32, I32, *[TOKEN] * len(self.tokens))


class Handover(RingOp):
    """Passes a stage from the waves that read it to the loaders."""

    stage: Value

    def _expect(self, *types: Type) -> None:
        if self.allocation.free_mbarrier is None:
            refuse(f"{self.label} needs a ring that loaders fill", "give it a free_mbarrier")
        super()._expect(*types)


class Claim(Handover, names="ring.claim"):
    """Waits until the stage has been freed since it was last filled, if it ever was."""

    phase: Value

    def infer(self) -> None:
        self._expect(I32, I32)


class Publish(Handover, names="ring.publish"):
    """Every loader's lanes arrive on the stage's mbarrier, once what they copy has landed."""

    def infer(self) -> None:
        self._expect(I32)


class Free(Handover, names="ring.free"):
    """If `needed`, says that this wave and its mmas have finished reading the stage."""

    needed: Value

    def infer(self) -> None:
        self._expect(I32, BOOL)


class RingBarrier(RingOp, names="ring.barrier"):
    """Orders the workgroup's accesses to LDS, and the copies that have been waited for."""

    keeps_copies: bool = False
    """Whether other copies may be in flight, and should stay so. A pass finds that out."""

    def infer(self) -> None:
        self._expect()


class Turn(RingBarrier, names="ring.turn"):
    """Two barriers, between which the wave runs an equal share of the mmas that follow."""


class Release(RingOp, names="ring.release"):
    drains: bool = True
    """Whether counted copies may still be in flight. A pass finds that out."""

    def infer(self) -> None:
        self._expect()
