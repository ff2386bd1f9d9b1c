"""Tracks the Python values that a kernel read, so that a launch can tell if its build is stale.

Each read is recorded as a watcher, a name and the value that `outer_value(name)` then gave. The
build is stale once the same call gives another.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from rocke.errors import CompileError

_MAX_DEPTH = 8
_MAX_WATCHED_BYTES = 64 << 10  # Each launch compares them.


class Watched(Protocol):
    """What a kernel read at compile time, which may have changed by the next launch."""

    def outer_value(self, name: str) -> Any:
        """The current value under `name`. Raises KeyError if it is gone."""


def _items(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return [*thing, *thing.values()]
    return list(thing) if isinstance(thing, tuple | list | set) else []


def mutable_parts(thing: Any, depth: int = 0) -> Iterator[Any]:
    """The lists, dicts and sets in `thing`, itself included."""
    if isinstance(thing, list | dict | set):
        yield thing
    if depth < _MAX_DEPTH:
        for item in _items(thing):
            yield from mutable_parts(item, depth + 1)


def _exports_dlpack(thing: Any) -> bool:
    return hasattr(type(thing), "__dlpack__")


def arrays_in(thing: Any, depth: int = 0) -> Iterator[Any]:
    """The arrays in `thing`, itself included."""
    if _exports_dlpack(thing):
        yield thing
    if depth < _MAX_DEPTH:
        for item in _items(thing):
            yield from arrays_in(item, depth + 1)


class WatchedArray:
    """Compares an array with the elements that it has now."""

    def __init__(self, array: Any) -> None:
        if not isinstance(array, np.ndarray) or array.nbytes > _MAX_WATCHED_BYTES:
            raise CompileError(
                "this array is from outside the kernel, and a launch could not tell if it changed:"
                f" only numpy arrays of up to {_MAX_WATCHED_BYTES} bytes are watched",
                fix="pass it as an argument, or pass the values that you need as rk.Const",
            )
        self._array = array
        self._held = self._contents()

    def _contents(self) -> object:
        return self._array.dtype, self._array.shape, self._array.tobytes()

    def outer_value(self, name: str) -> Any:
        return self._contents() == self._held


class WatchedContainers:
    """Compares the lists, dicts and sets in some variables with the items that they have now."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._held = [
            (name, part, _items(part))
            for name, thing in variables.items()
            for part in mutable_parts(thing)
        ]

    def __bool__(self) -> bool:
        return bool(self._held)

    def changed(self) -> str | None:
        """The name of a variable whose contents have changed since."""
        for name, part, items in self._held:
            if [*map(id, _items(part))] != [*map(id, items)]:
                return name
        return None

    def outer_value(self, name: str) -> Any:
        return self.changed()


class WatchedAttributes:
    """Reads the attributes of one object, which is told from others by identity."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __hash__(self) -> int:
        return id(self._owner)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WatchedAttributes) and other._owner is self._owner

    def outer_value(self, name: str) -> Any:
        try:
            return getattr(self._owner, name)
        except AttributeError:
            raise KeyError(name) from None
