"""The instructions that move a word between the lanes of a wave."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from rocke.catalog.entry import Entry, packaged_text, parse
from rocke.validation import located, one_of

KINDS = ("xor", "swap", "carry")
_KEYS = ("kind", "mnemonic", "architectures", "intrinsic", "builtin", "immediates", "source")


class LaneMove(NamedTuple):
    """A row of catalogs/lanes.toml, which explains the fields, with the immediates of one mask."""

    intrinsic: str
    builtin: str
    immediates: tuple[int | bool, ...]


@cache
def _rows() -> tuple[Entry, ...]:
    tables = parse(packaged_text("lanes"), ["instruction"]).items("instruction", dict)
    return tuple(Entry(table, _KEYS) for table in tables)


@cache
def lane_moves(architecture: str, kind: str) -> Mapping[int, LaneMove]:
    """An architecture's instructions of one kind, by their mask."""
    with located("catalogs/lanes.toml"):
        return {
            int(mask): LaneMove(row.get("intrinsic", str), row.get("builtin", str), tuple(values))
            for row in _rows()
            if one_of(row.get("kind", str), KINDS, "kind") == kind
            and architecture in row.items("architectures", str, required=True)
            for mask, values in row.get("immediates", dict).items()
        }
