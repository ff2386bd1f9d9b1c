"""What a Python object holds, as far as rocke can tell."""

from __future__ import annotations

import gc
import pickle
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache  # noqa: TID251 - to recognise it in users' classes
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    NoneType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple, TypeVar

import numpy as np

MAX_WATCHED_BYTES = 64 << 10  # Each launch compares them.

# Their functions read nothing but their arguments, or only write to the terminal.
_PURE_MODULES = frozenset(
    {
        *("rocke", "numpy", "ml_dtypes", "builtins", "math", "cmath", "numbers", "fractions"),
        *("operator", "itertools", "functools", "collections", "heapq", "bisect", "statistics"),
        *("abc", "types", "typing", "enum", "dataclasses", "copy", "reprlib", "array", "struct"),
        *("re", "string", "json", "contextlib", "logging", "warnings"),
    }
)
_IMPURE_PREFIXES = (
    *("numpy.random", "numpy.load", "numpy.fromfile", "numpy.genfromtxt", "numpy.memmap"),
    *("builtins.eval", "builtins.exec", "builtins.globals", "builtins.input"),
    *("builtins.__import__", "rocke.checkpoints"),
)
_PURE_NAMES = ("torch.finfo", "torch.iinfo", "torch.dtype", "torch.device", "torch.Size")
_FIXED_TYPES = (
    *(NoneType, EllipsisType, bool, int, float, complex, str, bytes, range, object, CodeType),
    *(GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType, WrapperDescriptorType),
)
_T = TypeVar("_T")
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # CPython's flags of a class
CACHED_FUNCTION = type(lru_cache(len))


class Contents(NamedTuple):
    parts: list[Any]
    """The objects that it refers to."""
    data: object = None
    """Any other state, as a value."""


def module_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", None) or type(thing).__module__)


def is_pure_package(name: str) -> bool:
    return name in _PURE_MODULES


def is_pure(thing: Any) -> bool:
    """Whether a function or class is known to depend on its arguments alone."""
    module = module_of(thing)
    if isinstance(thing, FunctionType):  # A wrapper takes the __module__ of what it wraps.
        module = thing.__globals__.get("__name__", "")
    name = getattr(thing, "__name__", "")
    package = module.partition(".")[0].lstrip("_")
    if f"{package}.{name}" in _PURE_NAMES:
        return True
    spellings = (module, f"{package}.{name}")
    return package in _PURE_MODULES and not any(s.startswith(_IMPURE_PREFIXES) for s in spellings)


def _remembered(function: Callable[[type], _T]) -> Callable[[type], _T]:
    return lru_cache(maxsize=1024)(function)


@_remembered
def is_fixed(kind: type) -> bool:
    """Whether nothing that a kernel can learn from an object of this class ever changes."""
    module = module_of(kind)
    if kind in _FIXED_TYPES or f"{module}.{kind.__name__}" in _PURE_NAMES:
        return True
    if issubclass(kind, np.dtype | np.number | np.bool_):
        return True
    package = module.partition(".")[0]
    if package == "rocke":
        holds_arrays = module.startswith(("rocke.formats.tensor", "rocke.checkpoints"))
        return not (holds_arrays or issubclass(kind, tuple) or hasattr(kind, "__next__"))
    return package in ("ml_dtypes", "typing", "logging") and not issubclass(kind, type)


@_remembered
def native_base(kind: type) -> type:
    """The first of a class's bases that is not written in Python."""
    for base in kind.__mro__:
        new = vars(base).get("__new__")
        if base.__flags__ & _IMMUTABLE_TYPE or isinstance(new, BuiltinFunctionType):
            return base
    return object


def is_array(thing: Any) -> bool:
    return hasattr(type(thing), "__dlpack__")


def is_iterator(thing: Any) -> bool:
    return hasattr(type(thing), "__next__")


def is_understood(thing: Any) -> bool:
    """Whether `contents` gives all of an object's state, and quickly."""
    if is_array(thing):
        return isinstance(thing, np.ndarray) and thing.nbytes <= MAX_WATCHED_BYTES
    if isinstance(thing, np.void):  # It is a view of an array.
        return False
    return isinstance(thing, tuple) or (
        is_pure(native_base(type(thing))) and not is_iterator(thing)
    )


def hides_state(thing: Any) -> bool:
    """Whether an object of an extension module may change with no sign in its `contents`."""
    if isinstance(thing, type | ModuleType) or is_array(thing) or is_understood(thing):
        return False
    return _native_contents(thing) == Contents([])


def is_cached_property(thing: Any) -> bool:
    return isinstance(thing, cached_property)


def attributes(thing: Any, with_cached: bool = True) -> dict[str, Any]:
    """An instance's own attributes, from its dict and its slots."""
    kind = type(thing)
    found = dict(vars(thing)) if kind.__dictoffset__ else {}
    for base in kind.__mro__:
        has_slots = "__slots__" in vars(base)
        for name, member in vars(base).items() if base.__flags__ & _HEAP_TYPE else ():
            if is_cached_property(member) and not with_cached:
                found.pop(name, None)
            elif has_slots and isinstance(member, MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = member.__get__(thing)
    return found


def contents(thing: Any, with_cached: bool = True) -> Contents:
    kind = type(thing)
    if kind in (list, tuple):
        return Contents(list(thing))
    if isinstance(thing, type):
        return Contents([*thing.__bases__, *vars(thing).values()])
    if kind is FunctionType:
        own = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, thing.__name__]
        return Contents([*own, *vars(thing).values(), *(thing.__closure__ or ())])
    if module_of(kind).startswith("rocke.language"):  # A generator, which the trace itself runs.
        return Contents([])
    native = _native_contents(thing)
    named = attributes(thing, with_cached)
    return Contents([kind, *native.parts, *named.values()], (native.data, *named))


def _native_contents(thing: Any) -> Contents:
    base = native_base(type(thing))
    if isinstance(thing, dict):
        return Contents([*thing, *dict.values(thing), getattr(thing, "default_factory", None)])
    if isinstance(thing, list | tuple | set | frozenset | deque):
        return Contents(list(base.__iter__(thing)))  # type: ignore[attr-defined]
    if isinstance(thing, np.ndarray):
        objects = list(thing.flat) if thing.dtype == object else []
        return Contents(objects, (thing.dtype, thing.shape, thing.tobytes()))
    if isinstance(thing, bytearray | array | memoryview):
        return Contents([], bytes(thing))
    if base in _FIXED_TYPES or is_array(thing):
        return Contents([])
    if not is_pure(base):
        with suppress(Exception):  # A random generator, for one, shows its state only this way.
            return Contents([], pickle.dumps(thing))
        return Contents([])
    parts = gc.get_referents(thing)
    if base is CACHED_FUNCTION:
        parts = [item for part in parts for item in _values_or_itself(part)]
    return Contents(parts)


def _values_or_itself(thing: Any) -> list[Any]:
    return list(thing.values()) if type(thing) is dict else [thing]
