"""Checks of data from outside: single values, and tables read from TOML, JSON or MessagePack.

A check raises InputError, which names the key. The caller adds the file and the entry:

    with located(f"{path}: entry {number}"):
        entry = Table(fields, keys=("name", "size"))
        size = entry.get("size", int, default=1)
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, TypeVar

from rocke.errors import InputError, did_you_mean

MAX_INTEGER = 2**31 - 1
_MAX_SHOWN_LENGTH = 140

_KIND_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}

T = TypeVar("T")


@contextmanager
def located(place: str, *, fix: str = "") -> Iterator[None]:
    """Put `place` in front of any InputError raised inside. A `fix` replaces the error's own."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error.fact}", fix=fix or error.fix) from None


def brief(value: object) -> str:
    """The repr of a value, cut to a length that suits a message."""
    try:
        text = repr(value)
    except (ValueError, RecursionError):
        return "a huge value"
    if len(text) <= _MAX_SHOWN_LENGTH:
        return text
    return text[: _MAX_SHOWN_LENGTH - 3] + "..."


def checked(value: Any, kind: type[T], what: str) -> T:
    """`value`, if it has exactly the type `kind`.

    An integer must be between 0 and MAX_INTEGER, and may stand where a float is wanted.
    """
    if type(value) is int and kind in (int, float):
        if not 0 <= value <= MAX_INTEGER:
            raise InputError(f"{what} must be between 0 and {MAX_INTEGER}")
    elif type(value) is not kind:
        raise InputError(f"{what} must be {_KIND_NAMES[kind]}, not {brief(value)}")
    result: T = value
    return result


def one_of(name: str, choices: Collection[str], what: str) -> str:
    """`name`, if it is among `choices`."""
    if name not in choices:
        fix = did_you_mean(name[:128], choices) if choices else "none is defined"
        raise InputError(f"unknown {what} {brief(name)}", fix=fix)
    return name


def positive_integer(value: object, what: str) -> int:
    """A caller's argument as an int, if it is a Python or numpy integer of 1 or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{what} is {value!r}", fix="give an integer of 1 or more")
    return int(value)


def is_index(value: object, count: int) -> bool:
    """Whether `value` is a Python or numpy integer from 0 to just below `count`."""
    return isinstance(value, int | Integral) and 0 <= int(value) < count


def real_number(value: Any) -> float | None:
    """A number of Python's or numpy's as a float; None for anything else, or beyond fp64."""
    if type(value) is float:
        return value
    # The scalars of ml_dtypes, such as bfloat16, are not registered as Real.
    is_narrow_float = type(value).__module__ == "ml_dtypes"
    try:
        return float(value) if isinstance(value, Real) or is_narrow_float else None
    except OverflowError:
        return None


def truth(value: object, what: str) -> bool:
    """A caller's flag as a bool. An array of several elements is neither true nor false."""
    try:
        return bool(value)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{what} is {brief(value)}", fix="give True or False") from None


class Table:
    """A table whose values are checked as they are read. With `keys`, other keys are refused."""

    def __init__(self, table: object, keys: Collection[str] | None = None) -> None:
        self.table: dict[str, Any] = checked(table, dict, "the entry")
        if keys is not None:
            for key in self.table:
                one_of(key, keys, "key")

    def __contains__(self, key: str) -> bool:
        return key in self.table

    def require(self, *keys: str) -> None:
        for key in keys:
            if key not in self.table:
                raise InputError(f"key {key!r} is missing", fix="add it")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of a key, which is required unless it has a default."""
        if key in self.table:
            return checked(self.table[key], kind, key)
        if default is None:
            raise InputError(f"key {key!r} is missing", fix=f"set it to {_KIND_NAMES[kind]}")
        return default

    def optional(self, key: str, kind: type[T]) -> T | None:
        """The value of a key, or None if it is absent or null."""
        return None if self.table.get(key) is None else self.get(key, kind)

    def positive(self, key: str) -> int:
        """The value of a required key that holds an integer of 1 or more."""
        return positive_integer(self.get(key, int), key)

    def tables(self, key: str) -> list[Table]:
        """The tables listed under a key, which may be absent."""
        return [Table(item) for item in self.get(key, list, [])]


def check_version(document: object, key: str, version: int, what: str) -> None:
    """Refuse a document whose `key` is not `version`. `what` is such as "a catalog".

    Call it before checking the keys, since a newer file may well have keys that are unknown here.
    """
    table = Table(document)
    advice = f"set {key} to {version} if it is {what}"
    if key not in table:
        raise InputError(f"key {key!r} is missing", fix=advice)
    found = table.get(key, int)
    if found != version:
        raise InputError(
            f"this is {what} of {key} {found}, and this rocke reads {key} {version}",
            fix="upgrade rocke" if found > version else advice,
        )


def parse_toml(text: str) -> dict[str, Any]:
    import tomllib  # Late, since some users of this module read no TOML.

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not TOML: {error}", fix="correct the syntax there") from None
    except RecursionError:
        raise InputError("lists or tables nest too deeply", fix="flatten them") from None
