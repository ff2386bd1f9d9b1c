"""The variants of `rocke compile`: their words, and what is written for them as a set."""

from __future__ import annotations

import re
import shlex
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from rocke.cli.kernel_arguments import read_values
from rocke.errors import InputError
from rocke.files import is_stream
from rocke.jit.internal import definition_of
from rocke.jit.kernel import Kernel
from rocke.jit.variant_sets import Manifest, differing_constants, hides, launch_order

_OPTIONS = ("waves", "stages", "waves_per_eu")


class Variant(NamedTuple):
    values: Mapping[str, Any]
    options: Mapping[str, int]


def read_variant(kernel: Kernel, text: str) -> Variant:
    """Parse the NAME=VALUE words of one `--variant`, which may set options too."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(str(error).lower(), fix="quote its words as for a shell") from None
    others, options = [], {}
    for word in words:
        name, _, value = word.partition("=")
        if name not in _OPTIONS or name in definition_of(kernel).names:
            others.append(word)
        elif name in options or not (value.isdecimal() and len(value) < 10):
            raise InputError(f"{word!r} does not set {name}", fix="give it once, as an integer")
        else:
            options[name] = int(value)
    return Variant(read_values(kernel, others, allocate=False), options)


def warn_of_hidden(paths: Sequence[Path], manifests: Sequence[Manifest]) -> None:
    """Name each build that no launch of the set picks, unless its code runs all the same."""
    order = launch_order(manifests)
    for place, later in enumerate(order):
        for earlier in order[:place]:
            first, second = manifests[earlier], manifests[later]
            if first["sha256"] != second["sha256"] and hides(first, second):
                warnings.warn(
                    f"a launch never picks {paths[later].name}, since {paths[earlier].name} comes"
                    " first and takes all that it does. Give them other tensor types or sizes, put"
                    " a narrower integer first, or load it by its own path",
                    stacklevel=2,
                )
                break


def header_text(
    header: Path, paths: Sequence[Path], manifests: Sequence[Manifest], codes: Sequence[bytes]
) -> str:
    """The function in it is named after the file, so that a kernel can have several headers."""
    name = manifests[0]["name"] if is_stream(header) else re.sub(r"[-. ]", "_", header.stem)
    builds = [(paths[n].name, manifests[n], codes[n]) for n in launch_order(manifests)]
    launcher = import_module("rocke.emitters.c.launcher")
    return str(launcher.launch_header(name, builds, bool(differing_constants(manifests))))
