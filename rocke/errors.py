"""Every error that rocke raises on purpose, and the source positions that they cite."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Location(NamedTuple):
    """A place in a kernel's source. `line` and `column` count from 1; column 0 is unknown."""

    file: str
    line: int
    column: int = 0
    width: int = 1
    text: str = ""

    def __str__(self) -> str:
        place = f"{os.path.basename(self.file)}:{self.line}"
        return f"{place}:{self.column}" if self.column else place

    def excerpt(self) -> list[str]:
        """The source line with a caret under this place, where the text is known."""
        code = self.text.strip()
        if not code:
            return []
        if not self.column:
            return [f"    {code}"]
        indent = len(self.text) - len(self.text.lstrip())
        start = max(self.column - 1 - indent, 0)
        return [f"    {code}", "    " + " " * start + "^" * max(self.width, 1)]


class RockeError(Exception):
    """The base of rocke's errors.

    `fact` is the message. Where they are known, `at` is the place and `fix` says what to do.
    """

    def __init__(self, fact: str, *, fix: str = "", at: Location | None = None) -> None:
        super().__init__(fact)
        self.fact = fact
        self.fix = fix
        self.at = at

    def __str__(self) -> str:
        lines = [f"{self.at}: {self.fact}", *self.at.excerpt()] if self.at else [self.fact]
        if self.fix:
            lines.append(f"  {self.fix}")
        return "\n".join(lines)


class InputError(RockeError, ValueError):
    """A value or a file that rocke cannot accept."""


class CompileError(RockeError):
    """A kernel cannot be built as asked."""


class ContractError(RockeError, ValueError):
    """Arguments break what a kernel or a format requires."""


class SimulationError(RockeError):
    """The simulator found a fault in a running kernel."""


class DeviceError(RockeError):
    """A GPU or its runtime is missing or reported a failure."""


class PerformanceWarning(RuntimeWarning):
    """A build could not honour an option that was given. `built.remarks` has the details."""


class AmbiguousAtomError(RockeError, ValueError):
    """A catalog query that must name one atom matches several."""


@contextmanager
def reported_at(at: Location | None) -> Iterator[None]:
    """Turn errors raised inside into compile errors, at this place unless they have their own."""
    try:
        yield
    except RockeError as error:
        if error.at is not None and isinstance(error, CompileError):
            raise
        kind = type(error) if isinstance(error, CompileError) else CompileError
        raise kind(error.fact, fix=error.fix, at=error.at or at) from None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Advice for a name that is not among `choices`: the nearest ones, or else all of them."""
    from difflib import get_close_matches

    known = list(choices)
    nearest = get_close_matches(word, known, n=3, cutoff=0.6)
    if nearest:
        return f"did you mean {' or '.join(nearest)}?"
    return f"choose from {', '.join(known[:40])}{', ...' if len(known) > 40 else ''}"
