"""Reads one kernel's assembly, from any compiler, into a control-flow graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple, TypeVar

from rocke.errors import InputError
from rocke.machine_code.instructions import Instruction, parse_instruction

_SHORT_BRANCHES = ("s_branch", "s_cbranch")
_LONG_BRANCHES = ("s_setpc_b64", "s_set_pc_i64", "s_add_pc_i64")
_ENDS_BLOCK = (*_SHORT_BRANCHES, *_LONG_BRANCHES, "s_endpgm")
_CALLS = ("s_swappc", "s_swap_pc", "s_call")
# A long branch adds `label - here` to the program counter, a few instructions before it jumps.
_DISTANCE = re.compile(r"(\.L\w+)-\.L")
_LONG_BRANCH_INSTRUCTIONS = 8

State = TypeVar("State")


class Block(NamedTuple):
    start: int
    stop: int
    successors: tuple[int, ...]


class Program(NamedTuple):
    instructions: list[Instruction]
    lines: list[int]
    """The line of the text that holds each instruction, from 0."""
    blocks: list[Block]
    """In the order of the text. The kernel starts in the first."""

    def forward_states(
        self,
        entry: State,
        transfer: Callable[[Block, State], State],
        join: Callable[[State, State], State],
    ) -> dict[int, State]:
        """Solve a forward dataflow problem: the state at the start of each reachable block."""
        states = {0: entry}
        queue, queued = [0], {0}
        while queue:
            number = heappop(queue)
            queued.remove(number)
            after = transfer(self.blocks[number], states[number])
            for successor in self.blocks[number].successors:
                before = states.get(successor)
                merged = after if before is None else join(before, after)
                if merged != before:
                    states[successor] = merged
                    if successor not in queued:
                        queued.add(successor)
                        heappush(queue, successor)
        return states

    def loop_around(self, number: int) -> set[int]:
        """The blocks that share a cycle with a block: its outermost loop, or nothing."""
        predecessors: dict[int, list[int]] = {}
        for source, block in enumerate(self.blocks):
            for successor in block.successors:
                predecessors.setdefault(successor, []).append(source)
        after = _reachable(number, lambda at: list(self.blocks[at].successors))
        return after & _reachable(number, lambda at: predecessors.get(at, []))


def _reachable(start: int, neighbours: Callable[[int], list[int]]) -> set[int]:
    found: set[int] = set()
    stack = list(neighbours(start))
    while stack:
        number = stack.pop()
        if number not in found:
            found.add(number)
            stack += neighbours(number)
    return found


def read_program(assembly: str) -> Program:
    instructions: list[Instruction] = []
    lines: list[int] = []
    labels: dict[str, int] = {}
    for number, statement in _statements(assembly):
        if statement.endswith(":"):
            labels[statement[:-1]] = len(instructions)
        elif not statement.startswith("."):
            instructions.append(parse_instruction(statement))
            lines.append(number)
    if not instructions:
        raise InputError("the assembly has no instructions", fix="give the text of one kernel")
    return Program(instructions, lines, _blocks(instructions, labels))


def _statements(assembly: str) -> Iterator[tuple[int, str]]:
    in_metadata = False
    for number, line in enumerate(assembly.split("\n")):
        statement = line.partition(";")[0].strip()
        if statement.endswith("amdgpu_metadata"):
            in_metadata = statement == ".amdgpu_metadata"
        elif statement and not in_metadata:
            yield number, statement


def _blocks(instructions: list[Instruction], labels: dict[str, int]) -> list[Block]:
    targets: dict[int, int] = {}
    starts = {0}
    for index, instruction in enumerate(instructions):
        if instruction.mnemonic.startswith(_CALLS):
            raise InputError(
                f"the assembly calls a function: {instruction.text}", fix="inline every function"
            )
        if instruction.mnemonic.startswith(_ENDS_BLOCK):
            starts.add(index + 1)
            if not instruction.mnemonic.startswith("s_endpgm"):
                targets[index] = _target(instructions, index, labels)
    # LLVM may branch to the very end, from code that it knows to be unreachable.
    ordered = sorted((starts | set(targets.values())) - {len(instructions)})
    numbers = {start: number for number, start in enumerate(ordered)}
    blocks = []
    for start, stop in zip(ordered, [*ordered[1:], len(instructions)], strict=True):
        last = instructions[stop - 1].mnemonic
        following = [targets[stop - 1]] if stop - 1 in targets else []
        if last.startswith("s_cbranch") or not last.startswith(_ENDS_BLOCK):
            following.append(stop)
        blocks.append(Block(start, stop, tuple(numbers[at] for at in following if at in numbers)))
    return blocks


def _target(instructions: list[Instruction], index: int, labels: dict[str, int]) -> int:
    branch = instructions[index]
    if branch.mnemonic.startswith(_SHORT_BRANCHES):
        names = [operand.text for operand in branch.operands]
    else:
        nearby = instructions[max(index - _LONG_BRANCH_INSTRUCTIONS, 0) : index + 1]
        names = [name for each in nearby for name in _DISTANCE.findall(each.text)]
    if not names or names[-1] not in labels:
        raise InputError(
            f"the assembly has a branch to an unknown place: {branch.text}",
            fix="give the compiler's own text, with its labels",
        )
    return labels[names[-1]]
