"""What the loader waves do to fill one stage of a ring."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.ir import ring_ops
from rocke.ir.builder import constant
from rocke.ir.control import LOADER_WAVES
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Op, Value
from rocke.passes.staging.ring import Ring, Stage


class TileCopy(NamedTuple):
    memref: Value
    origin: list[Value]
    has_zeros: Value | None
    index_ops: list[Op]
    """What is left of computing its indexed rows."""


class Fill:
    """The waves take the stages in turn, since one is slow to start many copies by TMA.

    What lanes copy, all waves share.
    """

    def __init__(
        self, ring: Ring, stage: Stage, copies: Mapping[Load, TileCopy], wave: Value
    ) -> None:
        self.ir = ring.ir
        self.ring = ring
        self.stage = stage
        self.copies = copies
        self.is_mine = self.ir.op("eq", wave, self._owner())
        plans = ring.plans
        self.by_hand = [load for load in plans if not plans[load].instruction]
        self.by_lanes = [load for load in plans if plans[load].is_by_lanes]
        self.by_tma = [load for load in plans if load not in (*self.by_hand, *self.by_lanes)]

    def _owner(self) -> Value:
        ir, size = self.ir, constant(self.ring.stage_bytes, DType.U32)
        index = ir.op("floordiv", ir.op("bitcast", self.stage.offset, dtype=DType.U32), size)
        return ir.op("and", ir.op("bitcast", index, dtype=DType.I32), LOADER_WAVES - 1)

    def append(self) -> None:
        index_ops = [op for copy in self.copies.values() for op in copy.index_ops]
        if not self.by_lanes:
            self.ir.block.ops += index_ops
            self._in_owner(self._claim, lambda: self._start(self.by_tma), self._copy_by_hand)
            return
        self._claim()
        self.ir.block.ops += index_ops
        self._start([*self.by_tma, *self.by_lanes], self.is_mine)
        self.ir.append(ring_ops.Publish(self.ring.value, self.stage.offset))
        if self.by_hand:
            self._in_owner(self._copy_by_hand)

    def _in_owner(self, *steps: Callable[[], object]) -> None:
        with self.ir.inside(Block()) as block:
            for step in steps:
                step()
        self.ir.control("if", [self.is_mine], [block, Block()])

    def _claim(self) -> None:
        self.ir.append(ring_ops.Claim(self.ring.value, self.stage.offset, self.stage.phase))

    def _start(self, loads: list[Load], needed: Value | None = None) -> dict[Load, Value]:
        copies = {load: self.copies[load] for load in loads}
        return self.ring.start(
            {load: copy.origin for load, copy in copies.items()},
            self.stage,
            needed,
            has_zeros={load: copy.has_zeros for load, copy in copies.items() if copy.has_zeros},
            memrefs={load: copy.memref for load, copy in copies.items()},
        )

    def _copy_by_hand(self) -> None:
        if fetched := self._start(self.by_hand):
            # This is over at once. Its branch makes ptxas start all loads before it waits for one.
            self._claim()
            self.ring.write(fetched, self.stage)
