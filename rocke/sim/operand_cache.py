"""A small cache of decoded matrix operands."""

from collections.abc import Callable

from rocke.sim.values import Array

_MAX_ENTRIES = 24


class RecentOperands:
    """Decoded operands by the identity of their registers, as a tile uses each several times."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, ...], tuple[object, Array]] = {}

    def get(self, key: tuple[object, ...], decode: Callable[[], Array]) -> Array:
        identity = tuple(map(id, key))
        # An entry holds its key's objects, so that their ids cannot be used again.
        entry = self._entries.pop(identity, None) or (key, decode())
        self._entries[identity] = entry
        if len(self._entries) > _MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]
        return entry[1]
