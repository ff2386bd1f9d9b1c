"""Runs one batch: strands split at branches, block at gates, and merge where they meet.

The strand that is earliest in the structured order of blocks always runs next. So lanes that
part at a branch meet at its join, and lanes that leave a loop wait for those still in it.
"""

from __future__ import annotations

import numpy as np

from rocke.errors import SimulationError
from rocke.sim.code import Block, Edge
from rocke.sim.progress import Progress
from rocke.sim.strand import Strand
from rocke.sim.values import both, choose, choose_poison, tidy


class Engine:
    def __init__(self, blocks: list[Block], step_limit: int, progress: Progress) -> None:
        self.blocks, self.step_limit, self.progress = blocks, step_limit, progress
        self.ready: dict[tuple[tuple[int, int], int], Strand] = {}
        self.blocked: list[tuple[Block, Strand]] = []

    def run(self, start: Strand) -> None:
        self.ready[(0, 0), 0] = start
        while turn := self._next():
            self._run_block(*turn)
        if self.blocked:
            raise self._deadlock()
        start.batch.ordering.finish(start)

    def _next(self) -> tuple[Block, Strand] | None:
        if not self.ready:
            return None
        key = min(self.ready)
        return self.blocks[key[1]], self.ready.pop(key)

    def _deadlock(self) -> SimulationError:
        block, strand = self.blocked[0]
        group, wave = strand.leader()[:2]
        absent = strand.batch.ordering.absent_wave(group)
        return strand.fault(
            block.exit,
            (group, wave),
            f"divergent barrier: this wave waits here, and wave {absent} never arrives",
            "every wave of a workgroup must pass the same number of barriers",
        )

    def _run_block(self, block: Block, strand: Strand) -> None:
        values = strand.values
        for step, dead in block.steps:
            step(strand)
            for slot in dead:
                values[slot] = None
        strand.steps += len(block.steps) + 1
        self.progress.show(strand.steps)
        if strand.steps > self.step_limit:
            raise strand.fault(
                block.exit,
                strand.leader(),
                f"still running after the step limit of {self.step_limit:,} instructions",
                "check that the loop ends, or raise the step limit",
            )
        if block.gate is not None:
            self.blocked.append((block, strand))
            self._open_gates()
        elif block.condition is not None:
            self._branch(block, strand, block.condition)
        elif block.edges:
            self._follow(block.edges[0], strand)
        elif block.exit.opcode == "unreachable":
            raise strand.fault(block.exit, strand.leader(), "reached `unreachable`")

    def _open_gates(self) -> None:
        waiting, self.blocked = self.blocked, []
        for block, strand in waiting:
            assert block.gate is not None
            passing = block.gate.passing(strand)
            if passing is None:
                self._follow(block.edges[0], strand)
                continue
            going, staying = both(strand.mask, passing), both(strand.mask, ~passing)
            if staying.any():
                self.blocked.append((block, strand.fork(tidy(staying))))
            if going.any():
                strand.mask = tidy(going)
                self._follow(block.edges[0], strand)

    def _branch(self, block: Block, strand: Strand, slot: int) -> None:
        condition = strand.values[slot]
        strand.refuse_poison(block.exit, strand.poison[slot], "the branch condition")
        if block.exit.opcode == "br":
            if condition.size == 1:
                self._follow(block.edges[0 if condition.item() else 1], strand)
                return
            masks = [condition, ~condition]
        else:
            masks = [~np.isin(condition, block.cases), *(condition == case for case in block.cases)]
        masks = [both(strand.mask, mask) for mask in masks]
        taken = [(e, mask) for e, mask in zip(block.edges, masks, strict=True) if mask.any()]
        for edge, mask in taken[1:]:
            self._follow(edge, strand.fork(tidy(mask)))
        if len(taken) > 1:
            strand.mask = tidy(taken[0][1])
        self._follow(taken[0][0], strand)

    def _follow(self, edge: Edge, strand: Strand) -> None:
        if edge.sources:
            for registers in (strand.values, strand.poison):
                moved = [registers[slot] for slot in edge.sources]
                for slot, value in zip(edge.destinations, moved, strict=True):
                    registers[slot] = value
        other = self.ready.setdefault((edge.rank, edge.target), strand)
        if other is not strand:
            _merge(other, strand, self.blocks[edge.target].live)


def _merge(into: Strand, strand: Strand, live: list[int]) -> None:
    mask, values, poison = strand.mask, into.values, into.poison
    assert mask is not None and into.mask is not None
    for slot in live:
        if values[slot] is not strand.values[slot] or poison[slot] is not strand.poison[slot]:
            values[slot] = choose(mask, strand.values[slot], values[slot])
            poison[slot] = choose_poison(mask, strand.poison[slot], poison[slot])
    into.mask, into.steps = tidy(into.mask | mask), max(into.steps, strand.steps)
