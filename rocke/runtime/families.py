"""Launches that differ only in their sizes and strides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from rocke.runtime.launch_cache import CacheEntry

T = TypeVar("T")


class Family(Generic[T]):
    """Keeps a value for the arguments of one layout signature, by the divisors of their sizes.

    Those are all that a contract can ask beyond that signature.
    """

    def __init__(
        self, divisors: Iterable[tuple[str, int, int]], positions: Mapping[str, int]
    ) -> None:
        """`divisors` has a tensor's name, an axis and a divisor, for each that may matter."""
        self._divisors = [(positions[name], axis, divisor) for name, axis, divisor in divisors]
        self._entries: dict[tuple[bool, ...], CacheEntry[T]] = {}

    def entry(self, given: Sequence[Any]) -> CacheEntry[T]:
        key = tuple([given[at].shape[axis] % divisor == 0 for at, axis, divisor in self._divisors])
        return self._entries.get(key) or self._entries.setdefault(key, CacheEntry())
