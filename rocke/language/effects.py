"""Accounts for the Python objects that a trace reads and changes.

A launch must notice when anything from outside the kernel has changed. The body of a run-time loop
or branch is traced once, so it must change nothing that is older than it.
"""

from __future__ import annotations

import builtins
from collections import namedtuple
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from inspect import getattr_static
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NoReturn

from rocke.errors import CompileError
from rocke.language.aliases import Aliases
from rocke.language.objects import (
    CACHED_FUNCTION,
    MAX_WATCHED_BYTES,
    contents,
    hides_state,
    is_array,
    is_cached_property,
    is_fixed,
    is_iterator,
    is_pure,
    is_understood,
)
from rocke.language.staleness import Unwatched, Watches, contents_reader
from rocke.language.survey import Survey, is_pure_module
from rocke.language.trace import Trace

_MISSING = object()
_TUPLE_FIELD = type(namedtuple("Fields", "first").first)  # type: ignore[attr-defined]
_PLAIN_DESCRIPTORS = (
    *(FunctionType, MethodDescriptorType, MemberDescriptorType),
    *(_TUPLE_FIELD, staticmethod, classmethod),
)
_ARRAY_METADATA = ("shape", "ndim", "size", "dtype")


def _refuse_change(label: str) -> NoReturn:
    raise CompileError(
        f"{label} is changed in place under a run-time loop or branch",
        fix="that works only for `items[i] = ...` on a list that the kernel made; else assign a"
        " new value, or unroll with rk.static_range",
    )


def _described(thing: Any) -> str:
    name = getattr(thing, "__name__", None)
    return name if isinstance(name, str) else f"a {type(thing).__name__}"


def _stored_attribute(owner: Any, name: str) -> Any:
    """A method is bound anew at each access, so its function stands for it."""
    value = getattr(owner, name, _MISSING)
    if isinstance(value, MethodType):
        return value.__func__ if value.__self__ is owner else value
    return value


class _Region:
    """The body of a run-time loop or branch."""

    def __init__(self, outside: Mapping[int, Any]) -> None:
        self.watches = Watches()
        self.labels: dict[int, str] = {}  # Of the kernel's own objects that are older, by id.
        self._outside = outside

    def __contains__(self, key: object) -> bool:
        return key in self.labels or key in self._outside


class Effects:
    def __init__(self, trace: Trace) -> None:
        self.watches = Watches()
        self._trace = trace
        self._outside: dict[int, Any] = {}
        self._labels: dict[int, str] = {}
        self._opened: set[int] = set()
        self._surveyed: dict[tuple[object, ...], list[Any]] = {}
        self._regions: list[_Region] = []
        self.aliases = Aliases(self._outside)

    def is_outside(self, thing: Any) -> bool:
        return id(thing) in self._outside

    def from_outside(self, value: Any, label: str | None = None) -> Any:
        if not is_fixed(type(value)):
            self._outside[id(value)] = value
            if label:
                self._labels.setdefault(id(value), label)
        return value

    def cannot_watch(self, what: str) -> None:
        """Have every launch trace the kernel again."""
        self.watches.unwatched = self.watches.unwatched or Unwatched(what, self._trace.at)

    def outer_value(self, function: FunctionType, name: str) -> Any:
        """The value of a name that a function does not define. Raises KeyError."""
        code, names = function.__code__, function.__globals__
        if name in code.co_freevars and function.__closure__:
            cell = function.__closure__[code.co_freevars.index(name)]
            reader = partial(_in_cell, cell)
            self.watches.add((id(cell), name), name, reader)
            if reader() is _MISSING:
                raise KeyError(name)
            return self.from_outside(reader(), name)
        self.watches.add((id(names), name), name, partial(names.get, name, _MISSING))
        return self.from_outside(names[name] if name in names else vars(builtins)[name], name)

    def inlines(self, function: FunctionType) -> None:
        """Watch a function's code and defaults, which reloading tools replace in place."""
        if is_pure(function):
            return
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self.watches.add((id(function), name), name, partial(getattr, function, name))
        for defaults in filter(None, (function.__defaults__, function.__kwdefaults__)):
            self.use_container(self.from_outside(defaults))

    def attribute(self, owner: Any, name: str) -> Any:
        if is_fixed(type(owner)):
            if hasattr(owner, "__wrapped__") and name in vars(owner):  # Users set these on kernels.
                self._watch_attribute(owner, name)
                return self.from_outside(getattr(owner, name), name)
            return getattr(owner, name)
        if isinstance(owner, ModuleType) and is_pure_module(owner):
            value = getattr(owner, name)
            if callable(value) and is_pure(value):
                return value
        if is_array(owner) and name in _ARRAY_METADATA:
            value = getattr(owner, name)
            if self.is_outside(owner):
                self.watches.add((id(owner), name), name, lambda: getattr(owner, name) == value)
            return value
        stored = getattr_static(owner, name, _MISSING)
        if not _is_plain_lookup(owner, stored):
            with self.running(owner, name):
                value = getattr(owner, name)
            is_kept = is_cached_property(stored) and self._is_older(owner)
            return self.from_outside(value, name) if is_kept else value
        value = getattr(owner, name)
        if self.is_outside(owner) or isinstance(owner, type | ModuleType | FunctionType):
            if not isinstance(stored, MethodDescriptorType | _TUPLE_FIELD):  # These never change.
                self._watch_attribute(owner, name)
            return self.from_outside(value, name)
        if _is_inherited(type(owner), name, stored):  # The kernel made it, but not its class.
            self._watch_attribute(type(owner), name)
            if value is stored:
                self.from_outside(value, name)
        return value

    def _watch_attribute(self, owner: Any, name: str) -> None:
        reader = partial(_stored_attribute, owner, name)
        if reader() is reader():
            self.watches.add((id(owner), name, "attribute"), name, reader)
        else:
            self.use(owner, name)

    def use_container(self, container: Any) -> None:
        """Account for reading a list, a tuple or a dict, but not what is inside its items."""
        self.aliases.use(container)
        if self.is_outside(container):
            self._watch(container)
            if id(container) not in self._opened:
                self._opened.add(id(container))
                for part in contents(container).parts:
                    self.from_outside(part)

    def use(self, *things: Any) -> list[Any]:
        """Account for Python running on these, and return the objects that it may change."""
        roots = [thing for thing in things if not _is_simple(thing)]
        if not roots:
            return []
        for root in roots:
            if is_array(root) and self.is_outside(root) and not is_understood(root):
                raise CompileError(
                    "this array is from outside the kernel, and a launch could not tell if it"
                    f" changed: only numpy arrays of up to {MAX_WATCHED_BYTES} bytes are watched",
                    fix="pass it as an argument, or pass the values that you need as rk.Const",
                )
            owner = root.__self__ if isinstance(root, BuiltinMethodType) else root
            if self._is_older(owner) and hides_state(owner):
                _refuse_change(self._label(owner))
        names = [thing for thing in things if type(thing) is str]
        # What is outside is surveyed once for each region: its watches then notice any change.
        key = (self._regions[-1] if self._regions else None, *map(id, roots), *names)
        reached = self._surveyed.get(key)
        if reached is None:
            reached = self._survey([*roots, *names])
            if all(map(self.is_outside, roots)):
                self._surveyed[key] = reached
        for thing in reached:
            if isinstance(thing, list):
                self.aliases.use(thing)
            elif is_iterator(thing) and self._is_older(thing):
                _refuse_change(self._label(thing))  # Its position cannot be read.
        return reached

    def _survey(self, roots: list[Any]) -> list[Any]:
        survey = Survey(self._outside).visit(roots)
        for thing in survey.unknown:
            self.cannot_watch(self._label(thing))
        for thing in survey.outside:
            self._watch(self.from_outside(thing))
        for namespace, name in survey.entries:
            for watches in (self.watches, *(region.watches for region in self._regions)):
                watches.add((id(namespace), name), name, partial(namespace.get, name, _MISSING))
        return [*survey.own, *survey.outside]

    def _is_older(self, thing: Any) -> bool:
        return any(id(thing) in region for region in self._regions)

    @contextmanager
    def running(self, *things: Any) -> Iterator[None]:
        """As `use`, around Python code that may change lists."""
        lists = [thing for thing in self.use(*things) if isinstance(thing, list)]
        tracked = [each for each in lists if not self.is_outside(each) or self.aliases.has(each)]
        readers = [(items, contents_reader(items)) for items in tracked]
        yield
        for items, is_unchanged in readers:
            if not is_unchanged():
                self.aliases.change(items)

    def checkpoint(self, *things: Any) -> Callable[[], bool]:
        """A function that tells whether all that these reach is as it is now."""
        own = Watches()
        for thing in self.use(*things):
            if not self.is_outside(thing):
                own.add_contents(thing, "", with_cached=False)
        return lambda: own.changed() is None and self.watches.changed() is None

    def _label(self, thing: Any) -> str:
        own = next((r.labels[id(thing)] for r in self._regions if id(thing) in r.labels), None)
        return own or self._labels.get(id(thing)) or _described(thing)

    def _watch(self, thing: Any) -> None:
        if type(thing) in (tuple, frozenset, MethodType):
            return
        self.watches.add_contents(thing, "")
        if not isinstance(thing, CACHED_FUNCTION):  # Filling a cache changes no later result.
            for region in self._regions:
                region.watches.add_contents(thing, self._label(thing), with_cached=False)

    def own_objects(self, variables: Mapping[str, Any]) -> dict[int, tuple[str, Any]]:
        """The kernel's own objects that variables reach, by id, each with a variable's name."""
        found: dict[int, tuple[str, Any]] = {}
        todo = list(variables.items())
        while todo:
            name, thing = todo.pop()
            if id(thing) in found or self.is_outside(thing):
                continue
            if scope := getattr(type(thing), "_visible_variables", None):
                parts = list(scope(thing).values())
            elif _is_simple(thing) or isinstance(thing, type | ModuleType | FunctionType):
                continue
            else:
                parts = contents(thing).parts
            found[id(thing)] = name, thing
            todo += [(name, part) for part in parts]
        return found

    @contextmanager
    def region(
        self, variables: Mapping[str, Any], carried: Collection[Any] = ()
    ) -> Iterator[_Region]:
        """Refuse a change to anything that `variables` reach, but for the lists in `carried`.

        What is from outside the kernel is watched once it is used.
        """
        region, exempt = _Region(self._outside), set(map(id, carried))
        for key, (name, thing) in self.own_objects(variables).items():
            region.labels[key] = name
            if not (key in exempt or is_fixed(type(thing)) or is_iterator(thing)):
                region.watches.add_contents(thing, name, with_cached=False)
        self._regions.append(region)
        try:
            yield region
        finally:
            self._regions.pop()
        if changed := region.watches.changed():
            _refuse_change(changed)


def _is_simple(thing: Any) -> bool:
    """Whether there is nothing to account for, which is the common case."""
    kind = type(thing)
    return is_fixed(kind) or (kind is tuple and all(map(_is_simple, thing)))


def _in_cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _is_inherited(kind: type, name: str, stored: Any) -> bool:
    return getattr_static(kind, name, _MISSING) is stored and not is_pure(kind)


def _is_plain_lookup(owner: Any, stored: Any) -> bool:
    """Whether reading an attribute runs no code, given what is stored under its name."""
    if stored is _MISSING or not isinstance(type(owner).__getattribute__, WrapperDescriptorType):
        return False
    if not (isinstance(owner, type | ModuleType) or is_understood(owner)):
        return False
    return isinstance(stored, _PLAIN_DESCRIPTORS) or not hasattr(type(stored), "__get__")
