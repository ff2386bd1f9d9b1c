"""Runs one batch: execution contexts split at branches, block at gates, and merge where they meet.

The context that is earliest in the structured order of blocks always runs next. So lanes that
part at a branch meet at its join, and lanes that leave a loop wait for those still in it.
"""

from __future__ import annotations

import numpy as np

from rocke.errors import SimulationError
from rocke.sim.code import Block, Edge
from rocke.sim.context import ExecutionContext
from rocke.sim.progress import Progress
from rocke.sim.values import both, choose, choose_poison, tidy


class Engine:
    def __init__(self, blocks: list[Block], step_limit: int, progress: Progress) -> None:
        self.blocks, self.step_limit, self.progress = blocks, step_limit, progress
        self.ready: dict[tuple[tuple[int, int], int], ExecutionContext] = {}
        self.blocked: list[tuple[Block, ExecutionContext]] = []

    def run(self, start: ExecutionContext) -> None:
        self.ready[(0, 0), 0] = start
        while turn := self._next():
            self._run_block(*turn)
        if self.blocked:
            raise self._deadlock()
        start.state.lds.finish(start)

    def _next(self) -> tuple[Block, ExecutionContext] | None:
        if not self.ready:
            return None
        key = min(self.ready)
        return self.blocks[key[1]], self.ready.pop(key)

    def _deadlock(self) -> SimulationError:
        block, context = self.blocked[0]
        group, wave = context.leader()[:2]
        absent = context.state.ordering.absent_wave(group)
        return context.fault(
            block.exit,
            (group, wave),
            f"divergent barrier: this wave waits here, and wave {absent} never arrives",
            "every wave of a workgroup must pass the same number of barriers",
        )

    def _run_block(self, block: Block, context: ExecutionContext) -> None:
        values = context.values
        for step, dead in block.steps:
            step(context)
            for slot in dead:
                values[slot] = None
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
        waiting, self.blocked = self.blocked, []
        for block, context in waiting:
            assert block.gate is not None
            passing = block.gate.passing(context)
            if passing is None:
                self._follow(block.edges[0], context)
                continue
            going, staying = both(context.mask, passing), both(context.mask, ~passing)
            if staying.any():
                self.blocked.append((block, context.fork(tidy(staying))))
            if going.any():
                context.mask = tidy(going)
                self._follow(block.edges[0], context)

    def _branch(self, block: Block, context: ExecutionContext, slot: int) -> None:
        condition = context.values[slot]
        context.refuse_poison(block.exit, context.poison[slot], "the branch condition")
        if block.exit.opcode == "br":
            if condition.size == 1:
                self._follow(block.edges[0 if condition.item() else 1], context)
                return
            masks = [condition, ~condition]
        else:
            masks = [~np.isin(condition, block.cases), *(condition == case for case in block.cases)]
        masks = [both(context.mask, mask) for mask in masks]
        taken = [(e, mask) for e, mask in zip(block.edges, masks, strict=True) if mask.any()]
        for edge, mask in taken[1:]:
            self._follow(edge, context.fork(tidy(mask)))
        if len(taken) > 1:
            context.mask = tidy(taken[0][1])
        self._follow(taken[0][0], context)

    def _follow(self, edge: Edge, context: ExecutionContext) -> None:
        if edge.sources:
            for registers in (context.values, context.poison):
                moved = [registers[slot] for slot in edge.sources]
                for slot, value in zip(edge.destinations, moved, strict=True):
                    registers[slot] = value
        other = self.ready.setdefault((edge.rank, edge.target), context)
        if other is not context:
            _merge(other, context, self.blocks[edge.target].live)


def _merge(into: ExecutionContext, context: ExecutionContext, live: list[int]) -> None:
    mask, values, poison = context.mask, into.values, into.poison
    assert mask is not None and into.mask is not None
    for slot in live:
        if values[slot] is not context.values[slot] or poison[slot] is not context.poison[slot]:
            values[slot] = choose(mask, context.values[slot], values[slot])
            poison[slot] = choose_poison(mask, context.poison[slot], poison[slot])
    into.mask, into.steps = tidy(into.mask | mask), max(into.steps, context.steps)
