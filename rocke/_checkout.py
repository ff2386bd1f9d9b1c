"""Finds `rocke.catalogs` and `rocke.emitters` in a checkout, where they lie beside `rocke/`."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class _SiblingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in ("rocke.catalogs", "rocke.emitters"):
            return PathFinder.find_spec(name, [_ROOT])
        return None


def expose_sibling_packages() -> None:
    if not os.path.isdir(os.path.join(_ROOT, "rocke", "emitters")):
        sys.meta_path.insert(0, _SiblingFinder())
