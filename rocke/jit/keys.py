"""Turns a launch's constants and options into parts of a cache key."""

from __future__ import annotations

from dataclasses import fields
from enum import Enum
from functools import partial
from inspect import isroutine
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NoReturn

import numpy as np

from rocke.catalog import ArchTarget
from rocke.errors import CompileError
from rocke.formats import ScaledTensor
from rocke.formats.arrays import exports_memory

_OPTION_TYPES = (str, int, NoneType, ArchTarget, PurePath)


class KeyedByIdentity:
    """Base of rocke's own objects that may be constants although they have mutable state."""


def constant_key(value: Any, name: str) -> object:
    """A key that tells 1 from 1.0 and True, and follows what containers hold now."""
    kind = type(value)
    if kind in (int, str, bool, FunctionType, NoneType):
        return kind, value
    if isinstance(value, type | Enum | ModuleType | KeyedByIdentity | np.ufunc):
        return kind, value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return constant_key(value.item(), name)
    if isinstance(value, tuple | list):
        return tuple([constant_key(item, name) for item in value])
    if isinstance(value, dict):
        return constant_key(list(value.items()), name)
    if isinstance(value, float):
        return kind, repr(value)
    if isinstance(value, MethodType):
        return kind, value.__func__, constant_key(value.__self__, name)
    if isinstance(value, partial):
        return kind, constant_key((value.func, value.args, value.keywords), name)
    if exports_memory(value) or isinstance(value, ScaledTensor):
        _refuse_constant(name, value, "pass arrays as arguments, not as rk.Const")
    if dataclass := getattr(kind, "__dataclass_params__", None):
        if not dataclass.frozen:
            _refuse_constant(name, value, "make it frozen: @dataclass(frozen=True)")
        if kind.__module__.startswith("rocke."):  # atoms and the like, which are slow to walk
            return kind, value
        contents = [getattr(value, field.name, None) for field in fields(value)]
        return kind, constant_key(contents, name)
    if _may_change_unnoticed(value):
        fix = "make it frozen: a tuple, a frozenset, a NamedTuple or a @dataclass(frozen=True)"
        _refuse_constant(name, value, fix)
    return kind, value


def _may_change_unnoticed(value: object) -> bool:
    """Whether a value has no hash, or has state that its equality ignores."""
    kind = type(value)
    if kind.__hash__ is None:
        return True
    if isroutine(value) or hasattr(value, "__wrapped__"):
        return False
    has_state = hasattr(value, "__dict__") or bool(getattr(kind, "__slots__", None))
    equality: object = kind.__eq__
    return has_state and equality is object.__eq__


def _refuse_constant(name: str, value: object, fix: str) -> NoReturn:
    kind = type(value).__name__
    raise CompileError(
        f"constant {name}: a {kind} cannot be a constant, since it may change between launches",
        fix=fix,
    )


def option_key(value: Any) -> object:
    """A key for an option. A value that no option takes matches nothing, and is refused later."""
    return (type(value), value) if isinstance(value, _OPTION_TYPES) else object()
