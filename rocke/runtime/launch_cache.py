"""The bounded cache in which kernels and the library keep what a repeated call needs."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_LAUNCHES = 4096


class CacheEntry(Generic[T]):
    """The place for one key's value. It holds None until the caller fills it."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value: T | None = None


class LaunchCache(Generic[T]):
    """Keeps an entry for each of the keys that were used last. Threads may share it."""

    entry: Callable[..., CacheEntry[T]]
    """Finds or adds the entry for a key, which is all the arguments. A hit runs no Python code."""

    def __init__(self, max_entries: int = MAX_LAUNCHES) -> None:
        entries = lru_cache(max_entries)(lambda *key: CacheEntry())
        self.entry = entries
        self.clear = entries.cache_clear
