"""Users' names, made safe to stand in LLVM IR, HIP and C."""

import os
import re
from collections.abc import Iterable


def identifier(name: str) -> str:
    """ASCII letters, digits and underscores, with a letter first. Others become their code."""
    plain = re.sub(r"[^A-Za-z0-9_]", lambda match: f"_u{ord(match[0]):x}_", name)
    return plain if plain[:1].isalpha() else f"k{plain}"


def distinct_identifiers(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in map(identifier, names):
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def printable(text: str) -> str:
    """Text for a one-line comment: nothing in it can end the comment or continue the line."""
    return re.sub(r"[^ -~]|\\|\?(?=\?)", "_", text)


def file_label(path: str) -> str:
    """A source file's name, to stand between quotes. The folder would make output vary."""
    return printable(os.path.basename(path)).replace('"', "_")
