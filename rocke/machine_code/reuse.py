"""The hints with which a WMMA keeps an operand in the matrix unit's cache for the next one.

A hint leaves the result undefined unless its instruction is the same as the one before (CDNA5
manual, 7.12), and nothing says that a write to the operand's registers reaches the cache. So a
hint may stand only inside a run of like instructions that all read the same, unchanged registers.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import translate

from rocke.catalog.target import ArchTarget, reusing_mnemonics
from rocke.machine_code.findings import Finding
from rocke.machine_code.instructions import Instruction, Unit
from rocke.machine_code.program import Program, read_program

RULE = "operand-reuse"
# Each hint, and the place of its operand.
HINTS = {"matrix_a_reuse": 1, "matrix_b_reuse": 2}

_ANY_HINT = re.compile(r" matrix_[ab]_reuse")
_LATER_MODIFIERS = re.compile(r" neg_| clamp|$")
_FORM_MODIFIERS = re.compile(r"\w+_fmt:\w+|neg_\w+:\S+|clamp")


def check_reuse(program: Program, target: ArchTarget) -> list[Finding]:
    allowed = allowed_hints(program, target)
    return [
        Finding(RULE, position, f"{hint} needs the same instruction and operand before and after")
        for position, instruction in enumerate(program.instructions)
        if instruction.unit is Unit.MATRIX
        for hint in HINTS
        if hint in instruction.text and hint not in allowed.get(position, ())
    ]


def allowed_hints(program: Program, target: ArchTarget) -> dict[int, list[str]]:
    """By position. Runs end with their block, so that every path has them."""
    takes_hints = re.compile("|".join(map(translate, reusing_mnemonics(target))) or "$").match
    allowed: dict[int, list[str]] = {}
    for block in program.blocks:
        instructions = program.instructions[block.start : block.stop]
        for hint, operand in HINTS.items():
            for run in _runs(instructions, operand):
                if takes_hints(instructions[run[0]].mnemonic):
                    for index in run[1:-1]:
                        allowed.setdefault(block.start + index, []).append(hint)
    return allowed


def _runs(instructions: list[Instruction], operand: int) -> Iterator[list[int]]:
    """The indices of like matrix instructions that follow each other and share this operand."""
    run: list[int] = []
    form, registers = [""], 0
    for index, instruction in enumerate(instructions):
        if instruction.unit is Unit.MATRIX:
            own = [instruction.mnemonic, *_FORM_MODIFIERS.findall(instruction.text)]
            if run and (own, instruction.operands[operand].registers) != (form, registers):
                yield run
                run = []
            form, registers = own, instruction.operands[operand].registers
            run.append(index)
        if run and instruction.writes & registers:
            yield run
            run = []
    if run:
        yield run


def rehinted(program: Program, target: ArchTarget) -> dict[int, str]:
    """The new text of each instruction that has other hints than those it may have."""
    allowed, texts = allowed_hints(program, target), {}
    for position, instruction in enumerate(program.instructions):
        if instruction.unit is Unit.MATRIX:
            hints = "".join(f" {hint}" for hint in allowed.get(position, ()))
            text = _LATER_MODIFIERS.sub(rf"{hints}\g<0>", without_hints(instruction.text), count=1)
            if text != instruction.text:
                texts[position] = text
    return texts


def without_hints(text: str) -> str:
    return _ANY_HINT.sub("", text)


def with_hints(assembly: str, target: ArchTarget) -> str:
    """The assembly with every hint that is allowed, and no other."""
    if not reusing_mnemonics(target):
        return assembly
    program, lines = read_program(assembly), assembly.split("\n")
    for position, text in rehinted(program, target).items():
        number = program.lines[position]
        lines[number] = lines[number].replace(program.instructions[position].text, text)
    return "\n".join(lines)
