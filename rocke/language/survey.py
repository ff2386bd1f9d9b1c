"""Finds all that Python could read or change, if it ran on some objects.

That is more than it will: every global that a function names, and every part of an instance. Of
classes and modules, only the attributes count whose names occur in the code or as strings.
"""

from __future__ import annotations

import builtins
import dis
import operator
import sys
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from rocke.language.objects import (
    contents,
    is_array,
    is_fixed,
    is_pure,
    is_pure_package,
    is_understood,
)

_MAX_OBJECTS, _MAX_FUNCTIONS = 20_000, 200
_REFLECTION = (getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller)
_REFLECTIVE_NAMES = frozenset(("__dict__", "__getattribute__", "__globals__"))
# What Python keeps in every class for its own use.
_BOOKKEEPING = ("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__dict__")


class _Mentions(NamedTuple):
    globals: frozenset[str]
    constants: tuple[Any, ...]
    """With the names of attributes among them."""
    imports: bool
    """Whether it imports a module that may have state."""


@lru_cache(maxsize=1024)
def _mentions(code: CodeType) -> _Mentions:
    names, constants, imports = set(), list[Any](code.co_names), False
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"):
            names.add(instruction.argval)
        imports |= instruction.opname == "IMPORT_NAME" and not is_pure_package(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = _mentions(constant)
            names |= inner.globals
            constants += inner.constants
            imports |= inner.imports
        else:
            constants.append(constant)
    return _Mentions(frozenset(names), tuple(constants), imports)


class Survey:
    def __init__(self, outside: Container[int]) -> None:
        """`outside` has the ids of the objects that are known to exist outside the kernel."""
        self.own: list[Any] = []
        """The objects with state that the kernel made."""
        self.outside: list[Any] = []
        """Those that were there before it."""
        self.entries: list[tuple[Mapping[str, Any], str]] = []
        """Globals, and attributes of modules: the namespace and the name."""
        self.unknown: list[Any] = []
        """What may depend on state that cannot be watched."""
        self._known_outside = outside
        self._seen: dict[int, Any] = {}
        self._todo: list[tuple[Any, bool]] = []
        self._names: set[str] = set()
        self._takes_any_name = False
        self._functions = 0
        self._namespaces: list[tuple[Any, set[str]]] = []  # Each with the names already taken.

    def visit(self, roots: Iterable[Any]) -> Survey:
        self._todo += [(root, False) for root in roots]
        while self._todo:
            while self._todo:
                self._visit(*self._todo.pop())
            for namespace, taken in self._namespaces:
                self._take_attributes(namespace, taken)
        return self

    def _visit(self, thing: Any, is_outside: bool) -> None:
        kind = type(thing)
        if kind is str:
            self._names.add(thing)
        if is_fixed(kind) or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        is_outside = is_outside or id(thing) in self._known_outside
        self._takes_any_name |= any(thing is function for function in _REFLECTION)
        if len(self._seen) > _MAX_OBJECTS and is_outside:
            self.unknown.append(thing)
        elif isinstance(thing, ModuleType):
            self._namespaces.append((thing, set()))
        elif isinstance(thing, type):
            self._visit_class(thing)
        elif kind is FunctionType:
            self._visit_function(thing)
        elif isinstance(thing, BuiltinFunctionType | MethodWrapperType):
            owner = thing.__self__
            if not (owner is None or isinstance(owner, ModuleType)):
                self._todo.append((owner, is_outside))
            if not is_pure(thing):
                self.unknown.append(thing)
        elif isinstance(thing, np.ufunc):
            if "(vectorized)" in thing.__name__:  # It calls a Python function.
                self.unknown.append(thing)
        else:
            self._visit_instance(thing, is_outside)

    def _visit_instance(self, thing: Any, is_outside: bool) -> None:
        if is_outside and not is_understood(thing):
            self.unknown.append(thing)
            if is_array(thing):
                return
        (self.outside if is_outside else self.own).append(thing)
        self._todo += [(part, is_outside) for part in contents(thing).parts]

    def _visit_class(self, kind: type) -> None:
        if is_pure(kind):
            return
        if isinstance(vars(kind).get("__new__"), BuiltinFunctionType):
            self.unknown.append(kind)
            return
        self.outside.append(kind)
        self._namespaces.append((kind, set()))
        self._todo += [(base, True) for base in (type(kind), *kind.__bases__)]

    def _visit_function(self, function: FunctionType) -> None:
        if is_pure(function):  # It may wrap one that is not.
            for cell in function.__closure__ or ():
                held = [
                    each for each in contents(cell).parts if callable(each) or type(each) is dict
                ]
                self._todo += [(each, True) for each in held]
            return
        self._functions += 1
        package = function.__globals__.get("__name__", "").partition(".")[0]
        if self._functions > _MAX_FUNCTIONS or package in sys.stdlib_module_names:
            self.unknown.append(function)
            return
        self.outside.append(function)
        mentions = _mentions(function.__code__)
        if mentions.imports:
            self.unknown.append(function)
        self._todo += [(part, True) for part in contents(function).parts]
        self._todo += [(constant, False) for constant in mentions.constants]
        for name in mentions.globals:
            self.entries.append((function.__globals__, name))
            self._todo.append((function.__globals__.get(name, vars(builtins).get(name)), True))

    def _take_attributes(self, namespace: Any, taken: set[str]) -> None:
        held, is_module = vars(namespace), isinstance(namespace, ModuleType)
        names = self._names.copy()
        takes_any = self._takes_any_name or not names.isdisjoint(_REFLECTIVE_NAMES)
        if is_module:
            names.add("__getattr__")
            if takes_any and not is_pure_package(namespace.__name__):
                self.unknown.append(namespace)
        elif takes_any:
            names.update(held)
        else:
            names.update(name for name in held if name.startswith("__"))
        for name in names.difference(taken, _BOOKKEEPING):
            taken.add(name)
            if name in held:
                self._todo.append((held[name], True))
            elif is_module and "__getattr__" in held and name in dir(namespace):
                self._todo.append((getattr(namespace, name), True))  # It is imported on demand.
            is_function = name in held and callable(held[name]) and is_pure(held[name])
            if is_module and not (is_pure_module(namespace) and (is_function or name not in held)):
                self.entries.append((held, name))


def is_pure_module(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in ("rocke", "numpy", "math")
