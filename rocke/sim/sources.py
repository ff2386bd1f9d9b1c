"""Finds the source position of an instruction, for errors and reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rocke.errors import Location
from rocke.sim.llvm.program import Instruction, Program

Locate = Callable[[int], Location | None]


@dataclass(frozen=True)
class Sources:
    """Turns instructions and causes of poison into places and words."""

    program: Program
    causes: Sequence[tuple[Instruction, str]]
    locate: Locate | None

    def place(self, instruction: Instruction) -> Location | None:
        found = self.program.metadata.location(instruction.attachments)
        return self.locate(found.line) if found and self.locate else found

    def cite(self, instruction: Instruction) -> str:
        """Words that place a second instruction in a message, with a space before them."""
        place = self.place(instruction)
        if place:
            return f" at {place}"
        return f" at {instruction.result}" if instruction.result else ""
