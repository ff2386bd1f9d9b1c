"""The way that each wave takes to the main loop, and through a few of its iterations.

A branch goes where the wave's registers send it. If data decides, the wave takes the side with the
most matrix instructions and loads, and else the shorter: a rescale or a patch counts as rare.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rocke.errors import InputError
from rocke.timing.accesses import loaded_indices
from rocke.timing.loops import Flow, Loop
from rocke.timing.registers import Registers

MAX_INNER_ITERATIONS = 32


class Walker:
    """Each method yields the position of an instruction, and then executes it."""

    def __init__(
        self, flow: Flow, loop: Loop, registers: Registers, is_forced: bool, has_indices: bool
    ) -> None:
        """A wave that `is_forced` takes no branch that misses the loop's matrix instructions."""
        self.flow = flow
        self.loop: Loop | None = loop
        """It changes if the wave turns to another loop, and is None if it reaches none."""
        self.registers = registers
        self.is_forced = is_forced
        self.has_indices = has_indices
        self.guessed: set[int] = set()
        """The position of each branch in the loop that was guessed."""
        self.position = 0
        self.cut_short = False
        """Whether an inner loop was left before its time."""

    def to_loop(self) -> Iterator[int]:
        flow, number, seen = self.flow, 0, set()
        assert self.loop
        distances = flow.distances(self.loop, flow.everything)
        while self.loop and number != self.loop.header:
            seen.add(number)
            yield from self._block(number)
            known = self._known_successor(number)
            if known is not None and known not in distances and not self.is_forced:
                self.loop = flow.main_loop_after(known)
                if self.loop is None:
                    return
                distances = flow.distances(self.loop, flow.everything)
            if known in distances and known not in seen:
                number = known
            else:
                ways = [each for each in flow.successors(number) if each in distances]
                number = min(ways, key=distances.__getitem__)

    def iteration(self) -> Iterator[int]:
        flow, loop = self.flow, self.loop
        assert loop
        distances, work = flow.distances(loop, loop.blocks), flow.best_work(loop)
        if loop.header not in distances:
            raise InputError("the kernel has no way to its end", fix="give a kernel that ends")
        number, visits = loop.header, Counter[int]()
        while True:
            visits[number] += 1
            yield from self._block(number)
            ways = [each for each in flow.successors(number) if each in distances]
            if not ways:
                return
            known, likeliest = self._known_successor(number), max(ways, key=work.__getitem__)
            if len(ways) == 1:
                number = ways[0]
            elif visits[number] >= MAX_INNER_ITERATIONS:
                self.cut_short = True
                number = min(ways, key=distances.__getitem__)
            elif known is None or (self.is_forced and work[known].matrix < work[likeliest].matrix):
                self.guessed.add(flow.program.blocks[number].stop - 1)
                number = likeliest if visits[number] == 1 else min(ways, key=distances.__getitem__)
            else:
                number = known
            if number == loop.header and not loop.is_whole_kernel:
                return

    def _block(self, number: int) -> Iterator[int]:
        program = self.flow.program
        for position in range(program.blocks[number].start, program.blocks[number].stop):
            self.position = position
            yield position
            instruction = program.instructions[position]
            indices = loaded_indices(instruction, self.registers) if self.has_indices else []
            self.registers.execute(instruction)
            if indices:
                self.registers.write_words(instruction.operands[0].text, indices)

    def _known_successor(self, number: int) -> int | None:
        block = self.flow.program.blocks[number]
        if len(block.successors) != 2:
            return None
        is_taken = self.registers.is_taken(self.flow.program.instructions[block.stop - 1])
        return None if is_taken is None else block.successors[0 if is_taken else 1]
