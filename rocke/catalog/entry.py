"""Reads the TOML of a catalog file, within the catalog's limits on sizes and names."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any, TypeVar

from rocke.errors import InputError
from rocke.validation import Table, brief, check_version, checked, one_of, parse_toml

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20
MAX_LINE_LENGTH = 1000  # tomllib takes quadratic time and memory on one long dotted key.
MAX_NAMES = 64  # In one list. `like` rereads lists, so long ones would cost quadratic time.

# Names from a catalog reach C, HIP, LLVM IR and SVG unescaped, so they hold nothing but these.
_NAME = re.compile(r"[a-z][a-z0-9_]{0,127}")
_DOTTED_NAME = re.compile(r"[a-z][a-z0-9_.-]{0,127}")

T = TypeVar("T")


def checked_name(name: str, what: str, *, dotted: bool = False) -> str:
    if not (_DOTTED_NAME if dotted else _NAME).fullmatch(name):
        allowed = "digits, '_', '.' and '-'" if dotted else "digits and '_'"
        raise InputError(
            f"{what} {brief(name)} is not a plain name",
            fix=f"start with a letter, and use at most 128 lower-case letters, {allowed}",
        )
    return name


class Entry(Table):
    """A table of a catalog file."""

    def items(self, key: str, kind: type[T], *, required: bool = False) -> tuple[T, ...]:
        """The items of a short list, which is empty if the key is absent and not required."""
        values = self.get(key, list, None if required else [])
        if len(values) > MAX_NAMES:
            raise InputError(
                f"{key} is over the limit of {MAX_NAMES} items", fix="shorten the list"
            )
        return tuple(checked(value, kind, f"each item of {key}") for value in values)


def inherit(table: object, parents: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """A table together with the keys of the one that its `like` names."""
    own = dict(checked(table, dict, "the entry"))
    if "like" not in own:
        return own
    parent = one_of(checked(own.pop("like"), str, "like"), parents, "entry to be like")
    return parents[parent] | own


def parse(text: str, keys: Collection[str]) -> Entry:
    """The top-level table of a catalog file, which has `format` and some of `keys`."""
    if len(text) > MAX_FILE_BYTES:
        raise InputError(
            f"the file is over the limit of {MAX_FILE_BYTES} bytes",
            fix="split it into several files",
        )
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"line {number} is over the limit of {MAX_LINE_LENGTH} characters",
                fix="break it into several lines",
            )
    document = parse_toml(text)
    check_version(document, "format", FORMAT_VERSION, "a catalog")
    return Entry(document, ["format", *keys])


def packaged_text(name: str) -> str:
    """The text of one of rocke's own catalog files, named without its suffix."""
    folder = import_module("rocke.catalogs").__path__[0]
    with open(os.path.join(folder, f"{name}.toml"), encoding="utf-8") as file:
        return file.read()
