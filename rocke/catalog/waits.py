"""The counters on which a wave waits for its memory accesses. catalogs/waits.toml explains them."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from rocke.catalog.entry import Entry, packaged_text, parse
from rocke.validation import located


class WaitInstruction(NamedTuple):
    name: str
    """Of its intrinsic, after `llvm.amdgcn.`"""
    bits: int
    has_builtin: bool
    counters: Mapping[str, list[list[int]]]

    def immediate(self, limits: Mapping[str, int]) -> int:
        """The operand that waits for these counters to reach their limits, and for no other."""
        encoded = 0
        for counter, fields in self.counters.items():
            largest = (1 << sum(width for _, width in fields)) - 1
            # The largest value waits for nothing, so a limit must stay below it.
            count = min(limits[counter], largest - 1) if counter in limits else largest
            for shift, width in fields:
                encoded |= (count & ((1 << width) - 1)) << shift
                count >>= width
        return encoded


class Waits(NamedTuple):
    source: str
    instructions: tuple[WaitInstruction, ...]
    before_lds_barrier: tuple[str, ...]
    before_global_barrier: tuple[str, ...]
    before_device_barrier: tuple[str, ...]
    drained_by_fence: tuple[str, ...]
    fence_ends_iteration: bool
    marks_global_barrier: bool


@cache
def waits_of(isa: str) -> Waits:
    with located(f"catalogs/waits.toml: isa {isa}"):
        tables = Entry(parse(packaged_text("waits"), ["isa"]).get("isa", dict))
        entry = Entry(tables.get(isa, dict), Waits._fields)
        return Waits(
            entry.get("source", str),
            tuple(map(_instruction, entry.items("instructions", dict))),
            entry.items("before_lds_barrier", str),
            entry.items("before_global_barrier", str),
            entry.items("before_device_barrier", str),
            entry.items("drained_by_fence", str),
            entry.get("fence_ends_iteration", bool, False),
            entry.get("marks_global_barrier", bool, False),
        )


def _instruction(table: dict[str, object]) -> WaitInstruction:
    entry = Entry(table, WaitInstruction._fields)
    return WaitInstruction(
        entry.get("name", str),
        entry.get("bits", int),
        entry.get("has_builtin", bool, False),
        entry.get("counters", dict),
    )
