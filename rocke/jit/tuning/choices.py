"""The JSON file in which tuned kernels keep their choices."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rocke.errors import InputError
from rocke.files import is_stream, read_text, write_atomically
from rocke.jit.tuning.table_location import user_table
from rocke.validation import Table, check_version, located

FORMAT_VERSION = 1
_MAX_FILE_BYTES = 64 << 20
_MAX_ENTRIES = 4096
_MAX_KEPT_TRIALS = 16


class Key(NamedTuple):
    kernel: str
    digest: str
    """Of every candidate's settings and code."""
    target: str
    card: str
    shapes: str
    measured: bool


class Entry(NamedTuple):
    choice: str
    """A candidate's label."""
    microseconds: Mapping[str, float]
    """Of the best candidates, for a reader."""

    @staticmethod
    def of(seconds: Mapping[str, float]) -> Entry:
        best = sorted(seconds, key=seconds.__getitem__)[:_MAX_KEPT_TRIALS]
        return Entry(best[0], {label: round(1e6 * seconds[label], 2) for label in best})


def default_path() -> Path | None:
    """A file beside the table of `matmul`."""
    table = user_table()
    if table is None or is_stream(table):
        return None
    return table.parent / f"{table.stem}.kernels.json"


def read(path: Path) -> Mapping[Key, Entry]:
    """A file that does not exist has no entries."""
    if not os.path.exists(path) or is_stream(path):
        return {}
    return _parse(read_text(path, _MAX_FILE_BYTES), os.fspath(path))


@lru_cache(maxsize=8)
def _parse(text: str, name: str) -> Mapping[Key, Entry]:
    if not text.strip():
        return {}
    repair = "repair the file, or delete it to tune again"
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: this is not JSON: {error}", fix=repair) from None
    with located(name):
        check_version(document, "format", FORMAT_VERSION, "a table of tuned kernels")
    with located(name, fix=repair):
        entries = Table(document, ("format", "choices")).get("choices", list)
    parsed = {}
    for number, fields in enumerate(entries, 1):
        with located(f"{name}: entry {number}", fix=repair):
            table = Table(fields, Key._fields + Entry._fields)
            texts: Any = (table.get(field, str) for field in Key._fields if field != "measured")
            key = Key._make([*texts, table.get("measured", bool)])
            parsed[key] = Entry(table.get("choice", str), table.get("microseconds", dict, {}))
    return parsed


def record(path: Path, key: Key, entry: Entry) -> None:
    """Add an entry, and keep what other processes have added. The oldest make room."""
    with _locked(Path(os.path.realpath(path)).parent):
        entries = [*{**read(path), key: entry}.items()][-_MAX_ENTRIES:]
        rows = [key._asdict() | entry._asdict() for key, entry in entries]
        document = {"format": FORMAT_VERSION, "choices": rows}
        write_atomically(path, json.dumps(document, indent=2) + "\n")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder, since the file is replaced. Without a lock, an entry may be lost."""
    with ExitStack() as stack:
        with suppress(OSError):  # Writing will report a real fault.
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A fork may hold a copy.
        yield
