"""What a launch tells its caller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from rocke.errors import Location
from rocke.sim.values import Array


@dataclass(frozen=True)
class Traffic:
    """Reads, or writes, summed over all waves. An access is one instruction by one wave."""

    lds_accesses: int = 0
    lds_conflict_cycles: int = 0
    global_accesses: int = 0
    global_transactions: int = 0

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(*(count + vars(other)[name] for name, count in vars(self).items()))


@dataclass(frozen=True)
class LineCounts:
    """The traffic of one source line. `at` is None for code that has no position."""

    at: Location | None
    reads: Traffic
    writes: Traffic


AccessKind = Literal["read", "write", "atomic"]
_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}


class RacingAccess(NamedTuple):
    """A source line of a race, with one of its workgroups and an element as an example."""

    at: Location | None
    kind: AccessKind
    workgroup: tuple[int, int, int]
    tensor: str
    element: tuple[int, ...]

    def __str__(self) -> str:
        element = f"{self.tensor}{list(self.element)}"
        return f"{self.at or 'unknown'}: workgroup {self.workgroup} {_VERBS[self.kind]} {element}"


class Race(NamedTuple):
    """Two workgroups access one byte in no defined order, and the order matters."""

    first: RacingAccess
    second: RacingAccess

    def __str__(self) -> str:
        return f"{self.first}, and {self.second}"


@dataclass(frozen=True, eq=False)
class Report:
    """What a launch counted: `lines` with `count=True`, `unwritten` with `track_writes=True`."""

    lines: tuple[LineCounts, ...] = ()
    unwritten: Mapping[str, Array] = field(default_factory=dict)
    """For each writable buffer, a mask in its shape of the elements that nothing wrote."""
    read_phases_assumed: bool = False
    """Whether the lane groups behind read conflicts are assumed. Those of writes always are."""
    races: tuple[Race, ...] = ()
    """One for each pair of source lines at which workgroups race in global memory."""

    @property
    def reads(self) -> Traffic:
        return sum((line.reads for line in self.lines), Traffic())

    @property
    def writes(self) -> Traffic:
        return sum((line.writes for line in self.lines), Traffic())

    def __str__(self) -> str:
        parts = [*self._table(), *(_coverage(*entry) for entry in self.unwritten.items())]
        parts += [f"race: {race}" for race in self.races]
        return "\n".join(parts) or "no faults found"

    def _table(self) -> list[str]:
        if not self.lines:
            return []
        rows = [["line", "", "LDS accesses", "conflict cycles", "global accesses", "transactions"]]
        has_assumed = False
        named = [(str(line.at or "unknown"), line.reads, line.writes) for line in self.lines]
        for name, reads, writes in [*named, ("total", self.reads, self.writes)]:
            for kind, traffic in ("read", reads), ("write", writes):
                if traffic == Traffic():
                    continue
                assumed = traffic.lds_accesses and (kind == "write" or self.read_phases_assumed)
                has_assumed = has_assumed or bool(assumed)
                rows.append(
                    [
                        name,
                        kind,
                        f"{traffic.lds_accesses:,}",
                        f"{traffic.lds_conflict_cycles:,}{'*' if assumed else ' '}",
                        f"{traffic.global_accesses:,}",
                        f"{traffic.global_transactions:,}",
                    ]
                )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                (cell.ljust if n < 2 else cell.rjust)(widths[n]) for n, cell in enumerate(row)
            )
            for row in rows
        ]
        if has_assumed:
            lines.append("* with assumed lane groups")
        return lines


def _coverage(name: str, unwritten: Array) -> str:
    missed = np.count_nonzero(unwritten)
    if not missed:
        return f"{name}: every element was written"
    first = [int(i) for i in np.unravel_index(int(unwritten.argmax()), unwritten.shape)]
    return f"{name}: {missed:,} of {unwritten.size:,} elements were not written, first {first}"
