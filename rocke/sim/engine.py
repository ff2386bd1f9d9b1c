"""Runs one batch: execution contexts split at branches, block at gates, and merge where they meet.

The context that is earliest in the structured order of blocks always runs next. So lanes that
part at a branch meet at its join, and lanes that leave a loop wait for those still in it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rocke.errors import SimulationError
from rocke.sim.code import DecodedBlock, Edge
from rocke.sim.context import ExecutionContext
from rocke.sim.progress import Progress
from rocke.sim.values import choose, choose_poison, compact_mask, intersect


class Turn(NamedTuple):
    """Where a context that is ready will go on. The least turn runs first."""

    rank: tuple[int, int]
    block: int


class Engine:
    """Runs the contexts of one batch until all have returned."""

    def __init__(self, blocks: list[DecodedBlock], step_limit: int, progress: Progress) -> None:
        self.blocks = blocks
        self.step_limit = step_limit
        self.progress = progress
        self.ready: dict[Turn, ExecutionContext] = {}
        self.blocked: list[tuple[DecodedBlock, ExecutionContext]] = []

    def run(self, start: ExecutionContext) -> None:
        self.ready[Turn(rank=(0, 0), block=0)] = start
        while chosen := self._next():
            self._run_block(*chosen)
        if self.blocked:
            raise self._deadlock()
        start.state.lds.finish(start)

    def _next(self) -> tuple[DecodedBlock, ExecutionContext] | None:
        if not self.ready:
            return None
        key = min(self.ready)
        return self.blocks[key.block], self.ready.pop(key)

    def _deadlock(self) -> SimulationError:
        block, context = self.blocked[0]
        group, wave, *_ = context.leader()
        absent = context.state.ordering.absent_wave(group)
        return context.fault(
            block.exit,
            (group, wave),
            f"divergent barrier: this wave waits here, and wave {absent} never arrives",
            "every wave of a workgroup must pass the same number of barriers",
        )

    def _run_block(self, block: DecodedBlock, context: ExecutionContext) -> None:
        values = context.values
        for step, dead in block.steps:
            step(context)
            for vreg in dead:
                values[vreg] = None
        context.steps += len(block.steps) + 1
        self.progress.show(context.steps)
        if context.steps > self.step_limit:
            raise context.fault(
                block.exit,
                context.leader(),
                f"still running after the step limit of {self.step_limit:,} instructions",
                "check that the loop ends, or raise the step limit",
            )
        if block.gate is not None:
            self.blocked.append((block, context))
            self._open_gates()
        elif block.condition is not None:
            self._branch(block, context, block.condition)
        elif block.edges:
            self._follow(block.edges[0], context)
        elif block.exit.opcode == "unreachable":
            raise context.fault(block.exit, context.leader(), "reached `unreachable`")

    def _open_gates(self) -> None:
        waiting = self.blocked
        self.blocked = []
        for block, context in waiting:
            assert block.gate is not None
            passing = block.gate.passing(context)
            if passing is None:
                self._follow(block.edges[0], context)
                continue
            going = intersect(context.mask, passing)
            staying = intersect(context.mask, ~passing)
            if staying.any():
                self.blocked.append((block, context.fork(compact_mask(staying))))
            if going.any():
                context.mask = compact_mask(going)
                self._follow(block.edges[0], context)

    def _branch(self, block: DecodedBlock, context: ExecutionContext, vreg: int) -> None:
        condition = context.values[vreg]
        context.refuse_poison(block.exit, context.poison[vreg], "the branch condition")
        if block.exit.opcode == "br":
            if condition.size == 1:
                self._follow(block.edges[0 if condition.item() else 1], context)
                return
            masks = [condition, ~condition]
        else:
            masks = [~np.isin(condition, block.cases), *(condition == case for case in block.cases)]
        masks = [intersect(context.mask, mask) for mask in masks]
        (first_edge, first_mask), *others = [
            (edge, mask) for edge, mask in zip(block.edges, masks, strict=True) if mask.any()
        ]
        for edge, mask in others:
            self._follow(edge, context.fork(compact_mask(mask)))
        if others:
            context.mask = compact_mask(first_mask)
        self._follow(first_edge, context)

    def _follow(self, edge: Edge, context: ExecutionContext) -> None:
        """Do the edge's phi moves, and queue the context at its end, merging with one there."""
        if edge.sources:
            for registers in (context.values, context.poison):
                moved = [registers[vreg] for vreg in edge.sources]
                for vreg, value in zip(edge.destinations, moved, strict=True):
                    registers[vreg] = value
        other = self.ready.setdefault(Turn(edge.rank, edge.target), context)
        if other is not context:
            _merge(other, context, self.blocks[edge.target].live)


def _merge(into: ExecutionContext, context: ExecutionContext, live: list[int]) -> None:
    mask = context.mask
    values = into.values
    poison = into.poison
    assert mask is not None and into.mask is not None
    for vreg in live:
        if values[vreg] is not context.values[vreg] or poison[vreg] is not context.poison[vreg]:
            values[vreg] = choose(mask, context.values[vreg], values[vreg])
            poison[vreg] = choose_poison(mask, context.poison[vreg], poison[vreg])
    into.mask = compact_mask(into.mask | mask)
    into.steps = max(into.steps, context.steps)
