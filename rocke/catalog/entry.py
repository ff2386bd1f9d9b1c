"""Checked access to the TOML of a catalog file, with errors that name the file and the entry."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from rocke.errors import InputError, did_you_mean

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20
MAX_LINE_LENGTH = 1000  # tomllib takes quadratic time and memory on one long dotted key.
MAX_INTEGER = 2**31 - 1
MAX_NAMES = 64  # In one list. `like` rereads lists, so long ones would cost quadratic time.

# Names from a catalog reach C, HIP, LLVM IR and SVG unescaped, so they hold nothing but these.
_NAME = re.compile(r"[a-z][a-z0-9_]{0,127}")
_DOTTED_NAME = re.compile(r"[a-z][a-z0-9_.-]{0,127}")

_KIND_NAMES = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}

T = TypeVar("T")


class CatalogError(InputError):
    """A catalog file breaks a rule."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a file or an entry in front of any complaint that arises inside."""
    try:
        yield
    except InputError as error:
        raise CatalogError(f"{place}: {error.fact}", fix=error.fix) from None


def brief(value: object) -> str:
    try:
        text = repr(value)
    except (ValueError, RecursionError):
        return "a huge value"
    return text if len(text) <= 140 else f"{text[:137]}..."


def checked(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise InputError(f"{what} must be {_KIND_NAMES[kind]}, not {brief(value)}")
    if isinstance(value, int) and not 0 <= value <= MAX_INTEGER:
        raise InputError(f"{what} must be between 0 and {MAX_INTEGER}")
    return value


def checked_name(name: str, what: str, *, dotted: bool = False) -> str:
    if not (_DOTTED_NAME if dotted else _NAME).fullmatch(name):
        allowed = "digits, '_', '.' and '-'" if dotted else "digits and '_'"
        raise InputError(
            f"{what} {brief(name)} is not a plain name",
            fix=f"start with a letter, and use at most 128 lower-case letters, {allowed}",
        )
    return name


def one_of(name: str, choices: Collection[str], what: str) -> str:
    if name not in choices:
        fix = did_you_mean(name[:128], choices) if choices else "none is defined"
        raise InputError(f"unknown {what} {brief(name)}", fix=fix)
    return name


class Entry:
    """A TOML table whose keys are all known."""

    def __init__(self, table: object, keys: Collection[str]) -> None:
        self.table: dict[str, Any] = checked(table, dict, "the entry")
        for key in self.table:
            one_of(key, keys, "key")

    def __contains__(self, key: str) -> bool:
        return key in self.table

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of a key, which is required unless it has a default."""
        if key in self.table:
            return checked(self.table[key], kind, key)
        if default is None:
            raise InputError(f"key {key!r} is missing", fix=f"give it {_KIND_NAMES[kind]}")
        return default

    def optional(self, key: str, kind: type[T]) -> T | None:
        return self.get(key, kind) if key in self.table else None

    def items(self, key: str, kind: type[T], *, required: bool = False) -> tuple[T, ...]:
        values = self.get(key, list, None if required else [])
        if len(values) > MAX_NAMES:
            raise InputError(f"{key} is over the limit of {MAX_NAMES} items", fix="list fewer")
        return tuple(checked(value, kind, f"each item of {key}") for value in values)


def inherit(table: object, parents: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """A table together with the keys of the one that its `like` names."""
    own = dict(checked(table, dict, "the entry"))
    if "like" not in own:
        return own
    parent = one_of(checked(own.pop("like"), str, "like"), parents, "entry to be like")
    return parents[parent] | own


def parse(text: str, keys: Collection[str]) -> Entry:
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"the file is over the limit of {MAX_FILE_BYTES} bytes", fix="split it")
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"line {number} is over the limit of {MAX_LINE_LENGTH} characters", fix="break it"
            )
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not TOML: {error}") from None
    except RecursionError:
        raise InputError("lists or tables nest too deeply", fix="flatten them") from None
    # The version comes first: a newer file's unknown keys would be the wrong complaint.
    if "format" not in document:
        raise InputError("key 'format' is missing", fix=f"start with: format = {FORMAT_VERSION}")
    version = checked(document["format"], int, "format")
    if version != FORMAT_VERSION:
        raise InputError(
            f"the file has catalog format {version}, and this rocke reads format {FORMAT_VERSION}",
            fix="upgrade rocke" if version > FORMAT_VERSION else f"use format = {FORMAT_VERSION}",
        )
    return Entry(document, ["format", *keys])


def packaged_text(name: str) -> str:
    """The text of one of rocke's own catalog files, named without its suffix."""
    from importlib import import_module

    folder = import_module("rocke.catalogs").__path__[0]
    with open(os.path.join(folder, f"{name}.toml"), encoding="utf-8") as file:
        return file.read()
