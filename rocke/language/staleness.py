"""Watches the Python state that a kernel read, so that a launch can tell if its build is stale."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from rocke.errors import Location
from rocke.language.objects import contents

Reader = Callable[[], object]


class Unwatched(NamedTuple):
    """Something that a kernel read, and whose changes cannot be seen."""

    what: str
    at: Location | None


class Watches:
    """Readers of Python state, each with the object that it gave at first."""

    def __init__(self) -> None:
        self._labels: dict[Hashable, str] = {}
        self._readers: list[Reader] = []
        self._seen: list[object] = []
        self.unwatched: Unwatched | None = None

    def add(self, key: Hashable, label: str, reader: Reader) -> None:
        if key not in self._labels:
            self._labels[key] = label
            self._readers.append(reader)
            self._seen.append(reader())

    def add_contents(self, thing: Any, label: str, with_cached: bool = True) -> None:
        if id(thing) not in self._labels:
            self.add(id(thing), label, contents_reader(thing, with_cached))

    def hold(self) -> bool:
        """Whether nothing has changed. It runs at every launch."""
        now = map(operator.call, self._readers)
        return self.unwatched is None and all(map(operator.is_, now, self._seen))

    def changed(self) -> str | None:
        """The label of something that has changed."""
        watches = zip(self._labels.values(), self._readers, self._seen, strict=True)
        return next((label for label, reader, seen in watches if reader() is not seen), None)


def contents_reader(thing: Any, with_cached: bool = True) -> Callable[[], bool]:
    """A function that tells whether `thing` still holds what it does now."""
    parts, data = contents(thing, with_cached)

    def is_unchanged() -> bool:
        now = contents(thing, with_cached)
        is_as_long = len(now.parts) == len(parts)
        return is_as_long and now.data == data and all(map(operator.is_, now.parts, parts))

    return is_unchanged
