"""Lists whose identity depends on a run-time value.

After `p = q if c else r`, p is a new list of the merged items, but in Python it is one of the
others. Such lists are linked. Once one is changed in place, the others may be out of date, and
using them is refused.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any, NamedTuple, NoReturn

from rocke.errors import CompileError

Variables = Mapping[str, Any]
_Pair = tuple[list[Any], list[Any]]


class _Loop(NamedTuple):
    older: Container[int]
    """The ids of the objects that every iteration sees."""
    used: set[int]
    changed: set[int]


def _pairs(new: Any, source: Any) -> Iterator[_Pair]:
    """Each list in `new`, with the list at the same place in `source`."""
    if new is source or not all(isinstance(each, tuple | list) for each in (new, source)):
        return
    if isinstance(new, list) and isinstance(source, list):
        yield new, source
    for items in zip(new, source, strict=False):
        yield from _pairs(*items)


def _all_pairs(new: Variables, source: Variables) -> list[_Pair]:
    return [pair for name in new if name in source for pair in _pairs(new[name], source[name])]


def _lists(thing: Any) -> Iterator[list[Any]]:
    if isinstance(thing, list):
        yield thing
    for item in thing if isinstance(thing, tuple | list) else ():
        yield from _lists(item)


def _refuse() -> NoReturn:
    raise CompileError(
        "a list is changed in place and used under another name, but whether the two names are"
        " one list depends on a run-time loop or branch",
        fix="assign a copy, list(items), or use tuples",
    )


class Aliases:
    def __init__(self, outside: Container[int]) -> None:
        self._outside = outside
        self._links: dict[int, set[int]] = {}
        self._linked: list[_Pair] = []  # Keeps them alive, so that no other object gets their ids.
        self._outdated: set[int] = set()
        self._loops: list[_Loop] = []

    def has(self, items: Any) -> bool:
        return id(items) in self._links

    def may_be_one(self, first: Any, second: Any) -> bool:
        return id(second) in self._may_be(first)

    def _may_be(self, thing: Any) -> set[int]:
        return {id(thing), *self._links.get(id(thing), ())}

    def use(self, items: Any) -> None:
        if id(items) in self._outdated:
            _refuse()
        for loop in self._loops:
            loop.used.add(id(items))

    def use_all(self, variables: Variables) -> None:
        for items in _lists(tuple(variables.values())):
            self.use(items)

    def change(self, items: Any) -> None:
        for loop in self._loops:
            loop.changed.add(id(items))
            loop.changed.update(other for other in self._may_be(items) if other not in loop.older)
        for other in self._links.get(id(items), ()):
            is_read_again = any(other in each.older and other in each.used for each in self._loops)
            if is_read_again or other in self._outside:
                _refuse()
            self._outdated.add(other)

    def derive(self, new: Variables, sources: Sequence[Variables]) -> None:
        """Record that each list in `new` stands for the one at its place in any of `sources`."""
        links = set[tuple[int, int]]()
        for source in sources:
            links |= self._implied_links(_all_pairs(new, source))
        self._add(links)

    @contextmanager
    def path(self, outdated: list[set[int]]) -> Iterator[None]:
        """For one path of a branch. What it outdates is set aside in `outdated`, until `join`."""
        before = self._outdated
        self._outdated = set(before)
        try:
            yield
        finally:
            outdated.append(self._outdated)
            self._outdated = before

    def join(self, new: Variables, sources: Sequence[Variables], outdated: list[set[int]]) -> None:
        """As `derive`, for the outcomes of a branch's paths."""
        for source, on_its_path in zip(sources, outdated, strict=True):
            self._outdated |= on_its_path
            for merged, items in _all_pairs(new, source):
                for loop in self._loops:
                    loop.used.add(id(items))
                if id(items) in on_its_path:
                    self._outdated.add(id(merged))
        self.derive(new, sources)

    def _implied_links(
        self, pairs: list[_Pair], among: Container[int] | None = None
    ) -> set[tuple[int, int]]:
        self._linked += pairs
        links = set[tuple[int, int]]()
        for new, source in pairs:
            others = [other for other in self._may_be(source) if among is None or other in among]
            links.update((id(new), other) for other in others if other != id(new))
        for (first, first_source), (second, second_source) in combinations(pairs, 2):
            if id(first_source) in self._may_be(second_source):
                links.add((id(first), id(second)))
        return {(a, b) for a, b in links if b not in self._links.get(a, ())}

    def _add(self, links: set[tuple[int, int]]) -> None:
        for first, second in links:
            self._links.setdefault(first, set()).add(second)
            self._links.setdefault(second, set()).add(first)

    @contextmanager
    def loop(self, older: Container[int]) -> Iterator[None]:
        self._loops.append(_Loop(older, set(), set()))
        try:
            yield
        finally:
            self._loops.pop()

    def repeat(self, first: Variables, last: Variables) -> None:
        """Record that the next iteration starts with `last`, where this one did with `first`."""
        loop, pairs = self._loops[-1], _all_pairs(first, last)
        self.use_all(last)
        # A list that is handed on as it is can still turn out to be another variable's.
        replaced = {id(new) for new, _ in pairs}
        pairs += [
            (each, each) for each in _lists(tuple(first.values())) if id(each) not in replaced
        ]
        while links := self._implied_links(pairs, loop.older):
            for a, b in links:
                if any(x in loop.changed and y in loop.used for x, y in ((a, b), (b, a))):
                    _refuse()
            self._add(links)
