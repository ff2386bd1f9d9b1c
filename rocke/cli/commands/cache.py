"""`rocke cache`: shows and clears the disk cache of compiled kernels."""

import json
from typing import Annotated

import typer

from rocke.cache import DiskCache, Usage


def register(app: typer.Typer) -> None:
    app.command()(cache)


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the disk cache of compiled kernels, or clear it."""
    store = DiskCache.default()
    removed = store.clear() if clear else Usage(0, 0)
    usage = store.usage()
    if as_json:
        record = {"folder": store.folder, "limit_bytes": store.limit_bytes, **usage._asdict()}
        print(json.dumps({**record, "removed_entries": removed.entries}, indent=2))
    elif store.folder is None:
        print("the cache is off: ROCKE_CACHE_DIR is empty, or ROCKE_CACHE_BYTES is 0")
    elif clear:
        print(f"{store.folder}: removed {_describe(removed)}")
    else:
        print(f"{store.folder}: {_describe(usage)} of {_size(store.limit_bytes)}")


def _describe(usage: Usage) -> str:
    noun = "entry" if usage.entries == 1 else "entries"
    return f"{usage.entries} {noun}, {_size(usage.total_bytes)}"


def _size(count: int) -> str:
    for unit, bits in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> bits:
            return f"{count / (1 << bits):.1f} {unit}"
    return f"{count} bytes"
