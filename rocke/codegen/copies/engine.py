"""What an asynchronous copy engine implements, and what the engines share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from rocke.catalog.memory import MemoryOp
from rocke.codegen.addressing import Advance, LaneMemRef, LaneWindow
from rocke.codegen.backends.amdgcn import wait_for
from rocke.codegen.padding import clamped
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile
from rocke.integers import trailing_zeros
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import Node
from rocke.layout.thread import Bit
from rocke.passes.staging.copy_request import CopyRequest


class Source(NamedTuple):
    """A lowered `mem.window`. Its addresses are computed where a copy uses it."""

    memref: LaneMemRef
    origin: Sequence[Node]
    rows: LaneTile | None = None
    """Indices that stand for the coordinate of the rows."""
    advance: Advance | None = None

    def window(self, state: State, plan: CopyPlan, bias_bytes: int = 0) -> LaneWindow:
        shape, is_indexed = plan.shared.shape, self.rows is not None
        memref = clamped(state, self.memref, self.origin, shape, plan.extents or shape)
        return LaneWindow(
            state, memref, self.origin, plan.known, shape, self.advance, bias_bytes, is_indexed
        )


class Destination(NamedTuple):
    """`start` and `mbarrier` are offsets in LDS."""

    start: Node
    mbarrier: Node | None
    has_zeros: Node | None = None
    """Whether the rows beyond the tensor hold zeros already."""


class AsyncEngine(ABC):
    """By default, its copies complete in order on the counter that the catalog names."""

    kind: ClassVar[str]
    takes_indexed_rows: ClassVar[bool] = False

    def plan(self, request: CopyRequest) -> CopyPlan | None:
        instructions = request.context.instructions(self.kind)
        if not (instructions and request.allows_async_copy()):
            return None
        if request.has_indexed_rows and not self.takes_indexed_rows:
            return None
        return next(filter(None, (self.plan_with(request, each) for each in instructions)), None)

    @abstractmethod
    def plan_with(self, request: CopyRequest, instruction: MemoryOp) -> CopyPlan | None: ...

    @abstractmethod
    def start(
        self, state: State, plan: CopyPlan, source: Source, to: Destination, needed: Node
    ) -> None: ...

    def wait(self, state: State, instruction: MemoryOp, pending: int) -> None:
        wait_for(state.b, state.target.isa, {instruction.counter: pending})

    def open(self, state: State, mbarriers: Mapping[int, int]) -> None:
        """Prepare a ring, given the offset of each of its mbarriers and how many copies arrive."""
        return

    def close(
        self, state: State, instruction: MemoryOp, mbarriers: Sequence[int], in_flight: bool
    ) -> None:
        """Make a ring's LDS ready for another use."""
        if in_flight:
            wait_for(state.b, state.target.isa, {instruction.counter: 0})


def vector_bits(plan: CopyPlan) -> tuple[Bit, ...]:
    return tuple((plan.axis, bit) for bit in range(trailing_zeros(plan.vector)))


def spare_area(state: State, plan: CopyPlan, thread: Node) -> Node:
    """Where threads that have nothing of their own to copy write instead."""
    idle_bits = [at for at, bit in enumerate(plan.layout.threads) if bit is None]
    size = plan.size_bytes >> len(idle_bits)
    return state.b.spread(thread, {at: size << index for index, at in enumerate(idle_bits)})
