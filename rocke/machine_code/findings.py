"""What the verifier reports, and the instructions that would put it right."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from rocke.errors import CompileError
from rocke.machine_code.program import read_program

COPY_RULE = "wait-for-copies"


class VerificationError(CompileError):
    """Machine code breaks a rule of the verifier. Other options may give code that does not."""

    rule = ""


class Insertion(NamedTuple):
    """An instruction to go before or after the one at `position`, on the same side of any label."""

    position: int
    after: bool
    text: str
    rule: str


class Finding(NamedTuple):
    rule: str
    position: int
    """The index of the instruction at fault."""
    message: str
    repair: tuple[Insertion, ...] = ()
    """Empty if no inserted instruction can help."""


def insert_before(position: int, rule: str, *texts: str) -> tuple[Insertion, ...]:
    return tuple(Insertion(position, False, text, rule) for text in texts)


def with_insertions(assembly: str, insertions: Iterable[Insertion]) -> str:
    """The assembly with these instructions added, each marked by a comment."""
    lines = [[line] for line in assembly.split("\n")]
    places = read_program(assembly).lines
    inserted_before = [0] * len(lines)
    for insertion in insertions:
        number = places[insertion.position]
        line = f"\t{insertion.text} ; added by rocke: {insertion.rule}"
        if insertion.after:
            lines[number].append(line)
        else:
            lines[number].insert(inserted_before[number], line)
            inserted_before[number] += 1
    return "\n".join(line for group in lines for line in group)
