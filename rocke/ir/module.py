"""A kernel with all that is needed to build it again: what a `.rk` file holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rocke.ir.assumptions import Assumption
from rocke.ir.nodes import Function

FORMAT_VERSION = 1
OPTION_NAMES = ("waves", "stages", "waves_per_eu", "async_copies", "line_tables", "debug")


class Module(NamedTuple):
    function: Function
    target: str | None = None
    catalogs: tuple[str, ...] = ()
    options: Mapping[str, int] = {}
    assumed: tuple[Assumption, ...] = ()
    after: str | None = None
    """In a dump, the last pass that has run."""
