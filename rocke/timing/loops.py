"""Finds a kernel's main loop, and the likely way to it and through it."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

from rocke.machine_code.instructions import Instruction, Unit
from rocke.machine_code.program import Program


class Loop(NamedTuple):
    header: int
    blocks: frozenset[int]
    is_whole_kernel: bool = False
    """Then an iteration runs from the kernel's entry to its end."""


class Work(NamedTuple):
    """What a path does. Of two paths the one that compares greater is the likelier."""

    matrix: int
    loads: int
    fewer_instructions: int
    """Minus the number of its instructions."""


_DEAD_END = Work(-(1 << 30), 0, 0)


def is_load(instruction: Instruction) -> bool:
    is_global = instruction.unit is Unit.MEMORY and not instruction.mnemonic.startswith("scratch")
    return instruction.unit is Unit.COPY or (is_global and instruction.writes != 0)


class Flow:
    """The loops of a program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.predecessors: list[list[int]] = [[] for _ in program.blocks]
        self.work: list[Work] = []
        for number, block in enumerate(program.blocks):
            for successor in block.successors:
                self.predecessors[successor].append(number)
            body = program.instructions[block.start : block.stop]
            matrix = sum(instruction.unit is Unit.MATRIX for instruction in body)
            self.work.append(Work(matrix, sum(map(is_load, body)), -len(body)))
        self.everything = self._reached(0, frozenset(range(len(program.blocks)))) | {0}
        self.loops = list(self._loops_in(self.everything))

    def successors(self, number: int) -> tuple[int, ...]:
        return self.program.blocks[number].successors

    def total(self, blocks: frozenset[int]) -> Work:
        return Work(*map(sum, zip(*(self.work[number] for number in blocks), strict=True)))

    def main_loop(self) -> Loop:
        """The whole kernel stands in if no loop has its matrix instructions, or it has no loop."""
        loop = self.main_loop_after(0)
        if loop and (self.total(loop.blocks).matrix or not self.total(self.everything).matrix):
            return loop
        return Loop(0, self.everything, is_whole_kernel=True)

    def main_loop_after(self, start: int) -> Loop | None:
        """Of the innermost loops that multiply and load, the one that does most."""
        ahead = self._reached(start, self.everything)
        work = {loop: self.total(loop.blocks) for loop in self.loops if loop.header in ahead}
        pool = [loop for loop in work if work[loop].matrix] or list(work)
        pool = [loop for loop in pool if work[loop].loads] or pool
        innermost = [loop for loop in pool if not any(other.blocks < loop.blocks for other in pool)]
        return max(innermost, key=work.__getitem__, default=None)

    def distances(self, loop: Loop, within: frozenset[int]) -> dict[int, int]:
        """The fewest instructions from each block to the start of an iteration."""
        if loop.is_whole_kernel:
            queue = [(0, number) for number in sorted(within) if not self.successors(number)]
        else:
            queue = [(0, loop.header)]
        found: dict[int, int] = {}
        while queue:
            distance, number = heappop(queue)
            if number not in found:
                found[number] = distance
                for before in within.intersection(self.predecessors[number]):
                    heappush(queue, (distance - self.work[before].fewer_instructions, before))
        return found

    def best_work(self, loop: Loop) -> dict[int, Work]:
        """The work of the likeliest path from each block to the end of the iteration.

        The loads of an inner loop earn nothing, since such a loop patches an edge.
        """
        inner = [other.blocks for other in self.loops if other.blocks < loop.blocks]
        in_inner_loop = frozenset[int]().union(*inner)
        best = {loop.header: Work(0, 0, 0)}
        for number in self._postorder(loop)[:-1]:
            successors = loop.blocks.intersection(self.successors(number))
            rest = max((best.get(each, _DEAD_END) for each in successors), default=Work(0, 0, 0))
            own = self.work[number]
            best[number] = Work(
                rest.matrix + own.matrix,
                rest.loads + (0 if number in in_inner_loop else own.loads),
                rest.fewer_instructions + own.fewer_instructions,
            )
        return best

    def _postorder(self, loop: Loop) -> list[int]:
        order, seen = [], {loop.header}
        stack = [(loop.header, iter(self.successors(loop.header)))]
        while stack:
            number, successors = stack[-1]
            following = next((n for n in successors if n in loop.blocks and n not in seen), None)
            if following is None:
                order.append(number)
                stack.pop()
            else:
                seen.add(following)
                stack.append((following, iter(self.successors(following))))
        return order

    def _loops_in(self, region: frozenset[int]) -> Iterator[Loop]:
        """A loop is a strongly connected region, so blocks that lie out of line belong to it."""
        for start in sorted(region):
            if start not in region or all(source < start for source in self.predecessors[start]):
                continue
            blocks = self._reached(start, region) & self._reached(start, region, backwards=True)
            if blocks:
                region -= blocks
                entries = (n for n in blocks if n == 0 or set(self.predecessors[n]) - blocks)
                header = min(entries)
                yield Loop(header, blocks)
                yield from self._loops_in(blocks - {header})

    def _reached(
        self, start: int, within: frozenset[int], *, backwards: bool = False
    ) -> frozenset[int]:
        """The blocks that are one or more steps from `start`."""
        found: set[int] = set()
        stack = [start]
        while stack:
            number = stack.pop()
            neighbours = self.predecessors[number] if backwards else self.successors(number)
            fresh = within.intersection(neighbours) - found
            found |= fresh
            stack += fresh
        return frozenset(found)
