"""A line of progress on a terminal, for launches that take a while."""

import sys
import time

_QUIET_SECONDS = 2.0
_REFRESH_SECONDS = 0.25


class Progress:
    def __init__(self, name: str, total: int) -> None:
        self.name = name
        self.total = total
        self.done = 0
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._due = time.monotonic() + _QUIET_SECONDS if on_terminal else None
        self._shown = False

    def show(self, steps: int) -> None:
        if self._due is None or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _REFRESH_SECONDS
        self._shown = True
        line = f"simulating {self.name}: {self.done:,} of {self.total:,} workgroups, step {steps:,}"
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
