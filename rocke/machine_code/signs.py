"""Looks for kinds of instructions in the bytes of machine code, with no disassembler."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from rocke.catalog.entry import packaged_text, parse
from rocke.validation import located


@cache
def patterns_of(isa: str) -> dict[str, list[str]]:
    """Those of each sign in catalogs/signs.toml, which explains them."""
    with located("catalogs/signs.toml"):
        own = dict(parse(packaged_text("signs"), ["isa"]).get("isa", dict)[isa])
    return (patterns_of(own.pop("like")) if "like" in own else {}) | own


def _matches(words: Any, pattern: str) -> Any:
    value, mask = (int(digits, 16) for digits in pattern.lstrip("!").split("/"))
    return ((words & mask) == value) != pattern.startswith("!")


def signs_in(code: bytes, isa: str) -> set[str]:
    """The signs that the code may have. It has none of the others."""
    words = np.frombuffer(code, "<u4", len(code) // 4)
    following = np.roll(words, -1)

    def is_found(patterns: list[str]) -> bool:
        found = np.zeros(len(words), bool)
        for pattern in patterns:
            first, _, second = pattern.removeprefix("-").partition(",")
            matches = _matches(words, first) & _matches(following, second or "0/0")
            found = found & ~matches if pattern.startswith("-") else found | matches
        return bool(found.any())

    return {sign for sign, patterns in patterns_of(isa).items() if is_found(patterns)}
