"""What the timing model says of a main loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from textwrap import fill, shorten
from typing import NamedTuple, TypeVar

from rocke.errors import Location
from rocke.ir.names import printable
from rocke.timing.timeline import Row, as_svg, as_text
from rocke.validation import positive_integer

_SHOWN_ROWS = 6
_SHOWN_LETTERS = 70
_NOTE_LETTERS = 120
_LEAST_SHOWN_CYCLES = 0.5

Key = TypeVar("Key", bound=Hashable)


class Stall(NamedTuple):
    """Cycles of an iteration in which a matrix unit stands idle, for one cause at one place."""

    cause: str
    cycles: float
    at: Location | None
    """The source line; for a wait, that of the access which it waits for."""
    instruction: str
    assembly_line: int


class Profile:
    """A model of the main loop on one compute unit. Print it for a report."""

    def __init__(
        self,
        title: str,
        cycles: float,
        matrix_cycles: float,
        waves: int,
        workgroups: int,
        stalls: Iterable[Stall],
        notes: Iterable[str],
        rows: Sequence[Row],
    ) -> None:
        self._title = printable(title)
        self._matrix_cycles = matrix_cycles
        self._waves = waves
        self._rows = rows
        self.cycles = cycles
        """In which each resident workgroup runs one iteration."""
        self.matrix_utilization = matrix_cycles / cycles
        self.workgroups = workgroups
        """How many share the compute unit."""
        self.stalls = tuple(sorted(stalls, key=lambda stall: -stall.cycles))
        """They add up to the cycles in which a matrix unit is idle."""
        self.notes = tuple(notes)
        """How far the figures can be trusted, and what had to be guessed."""

    @property
    def stalls_by_cause(self) -> dict[str, float]:
        return _totals(self.stalls, lambda stall: stall.cause)

    @property
    def stalls_by_line(self) -> dict[Location | None, float]:
        return _totals(self.stalls, lambda stall: stall.at)

    def timeline(self, columns: int = 120) -> str:
        """One iteration as text, with a row for each matrix unit and each wave."""
        return as_text(self._rows, positive_integer(columns, "columns"))

    def svg(self) -> str:
        """The timeline as a picture."""
        return as_svg(self._rows, [*self._summary(), *self.notes])

    def __repr__(self) -> str:
        share = f"{self.matrix_utilization:.1%}"
        return f"<profile of {self._title}: {self.cycles:.0f} cycles, {share} matrix, modelled>"

    def __str__(self) -> str:
        parts = [self._summary(), self._table("cause", list(self.stalls_by_cause.items()))]
        if any(stall.at for stall in self.stalls):
            rows = [(self._line_label(at), cycles) for at, cycles in self.stalls_by_line.items()]
            parts.append(self._table("source line", rows[:_SHOWN_ROWS]))
        in_code = (stall for stall in self.stalls if stall.instruction)
        rows = list(_totals(in_code, _instruction_label).items())
        notes = [fill(note, _NOTE_LETTERS) for note in self.notes]
        parts += [self._table("assembly line", rows[:_SHOWN_ROWS]), notes]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _summary(self) -> list[str]:
        return [
            f"{self._title}, modelled: {self.cycles:.0f} cycles an iteration, matrix utilisation"
            f" {self.matrix_utilization:.1%} ({self._matrix_cycles:.0f} cycles)",
            f"A compute unit holds {_counted(self.workgroups, 'workgroup')} of"
            f" {_counted(self._waves, 'wave')}.",
        ]

    def _table(self, heading: str, rows: list[tuple[str, float]]) -> list[str]:
        lines = [
            f"{cycles:8.0f} {cycles / self.cycles:6.1%}  {printable(label)}"
            for label, cycles in rows
            if cycles >= _LEAST_SHOWN_CYCLES
        ]
        return [f"  cycles  share  stalls by {heading}", *lines] if lines else []

    def _line_label(self, at: Location | None) -> str:
        causes = _totals((stall for stall in self.stalls if stall.at == at), lambda s: s.cause)
        place = f"{at}  {_short(at.text)}".rstrip() if at else "no line"
        return f"{place}  [mostly {next(iter(causes))}]"


def _totals(stalls: Iterable[Stall], key: Callable[[Stall], Key]) -> dict[Key, float]:
    """The largest first."""
    totals: dict[Key, float] = defaultdict(float)
    for stall in stalls:
        totals[key(stall)] += stall.cycles
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _instruction_label(stall: Stall) -> str:
    return f"{stall.assembly_line}: {_short(stall.instruction)}  [{stall.cause}]"


def _short(text: str) -> str:
    return shorten(text, _SHOWN_LETTERS, placeholder=" ...")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
