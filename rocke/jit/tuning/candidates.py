"""The arguments of `kernel.tuned`: the values to choose from, and tuning's own options."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rocke.errors import InputError
from rocke.files import checked_path
from rocke.jit.definitions import Definition, nearest_option
from rocke.jit.keys import constant_key
from rocke.jit.tuning.sweep import check_executor
from rocke.validation import brief, truth

MAX_CANDIDATES = 4096
_COMPILE_OPTIONS = ("waves", "stages", "waves_per_eu")
_OWN_OPTIONS = ("table", "executor", "progress")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Candidate(NamedTuple):
    label: str
    """Such as "BM=64, waves=4". It is the same in every process."""
    settings: dict[str, Any]


class Space(NamedTuple):
    values: Mapping[str, tuple[Any, ...]] = {}
    table: Path | None = None
    executor: Executor | None = None
    progress: bool = True

    def extended(self, definition: Definition, given: Mapping[str, Any]) -> Space:
        """With these keywords. A list is candidates, so no option hides a constant of its name."""
        space, values = self, dict(self.values)
        for name, value in given.items():
            is_list = isinstance(value, list | tuple | range) or (
                isinstance(value, np.ndarray) and value.ndim == 1
            )
            if name in _OWN_OPTIONS and not (is_list and name in definition.names):
                space = space._with_option(name, value)
                continue
            _check_name(definition, name)
            if not is_list or not len(value):
                raise InputError(
                    f"the candidates for {name} are {brief(value)}",
                    fix=f"give a list of one or more, as in {name}=[64, 128]",
                )
            items = value.tolist() if isinstance(value, np.ndarray) else value
            values[name] = tuple({constant_key(item, name): item for item in items}.values())
        count = prod(map(len, values.values()))
        if count > MAX_CANDIDATES:
            raise InputError(
                f"these lists make {count} candidates", fix=f"keep it to {MAX_CANDIDATES}"
            )
        return space._replace(values=values)

    def _with_option(self, name: str, value: Any) -> Space:
        if name == "table":
            return self._replace(table=None if value is None else _table_path(value))
        if name == "executor":
            check_executor(value)
            return self._replace(executor=value)
        return self._replace(progress=truth(value, name))

    def keywords(self) -> dict[str, Any]:
        """Those that make this space in another process, where the executor cannot follow."""
        return {"table": self.table, "progress": self.progress, **self.values}

    def candidates(self, fixed: Collection[str]) -> list[Candidate]:
        """The product of all lists but those whose names a call has `fixed` itself."""
        lists = {name: values for name, values in self.values.items() if name not in fixed}
        seen = Counter[str]()
        found = []
        for values in product(*lists.values()):
            settings = dict(zip(lists, values, strict=True))
            label = ", ".join(f"{name}={_spelling(settings[name])}" for name in sorted(settings))
            seen[label] += 1  # Two lambdas are spelt alike.
            if seen[label] > 1:
                label += f" ({seen[label]})"
            found.append(Candidate(label, settings))
        return found


def _table_path(value: object) -> Path:
    path = checked_path(value).expanduser().absolute()
    if path.is_dir():
        raise InputError(f"the table {path} is a folder", fix="name a file, such as choices.json")
    return path


def _check_name(definition: Definition, name: str) -> None:
    if name in definition.constant_names:
        return
    if name in definition.names:
        raise InputError(
            f"{name} is an argument of {definition.name}, which tuning cannot choose",
            fix=f"mark it as a constant: {name}: rk.Const",
        )
    if name not in _COMPILE_OPTIONS:
        known = [*definition.constant_names, *_COMPILE_OPTIONS, *_OWN_OPTIONS]
        raise InputError(
            f"{definition.name} has no constant or option {name} to tune",
            fix=nearest_option(name, known),
        )


def _spelling(value: object) -> str:
    return getattr(value, "__name__", None) or _ADDRESS.sub("", repr(value))
