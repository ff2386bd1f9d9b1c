"""The wait counters of each generation: what counts on them, and what waits for them."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

from rocke.machine_code.instructions import Instruction, Unit


class Event(IntEnum):
    LOAD = 0
    STORE = 1
    LDS = 2
    SCALAR = 3
    ASYNC = 4
    TENSOR = 5


class Counters(NamedTuple):
    names: dict[Event, str]
    orders_workgroup_memory: bool
    """Whether all waves of a workgroup reach global memory in order, through one cache."""


_SEPARATE = {
    Event.LOAD: "loadcnt",
    Event.STORE: "storecnt",
    Event.LDS: "dscnt",
    Event.SCALAR: "kmcnt",
    Event.ASYNC: "asynccnt",
    Event.TENSOR: "tensorcnt",
}
_SHARED = {Event.LOAD: "vmcnt", Event.LDS: "lgkmcnt", Event.SCALAR: "lgkmcnt"}
COUNTERS = {
    "gfx9": Counters(_SHARED | {Event.STORE: "vmcnt"}, orders_workgroup_memory=True),
    "gfx11": Counters(_SHARED | {Event.STORE: "vscnt"}, orders_workgroup_memory=False),
    "gfx12": Counters(_SEPARATE, orders_workgroup_memory=False),
    "gfx1250": Counters(_SEPARATE, orders_workgroup_memory=False),
}
MAX_COUNT = 63

_NAMED_COUNT = re.compile(r"(\w+cnt)\((\d+)\)")


def event_of(instruction: Instruction) -> Event | None:
    """What a memory instruction counts as. A flat one also counts as an LDS access."""
    unit, mnemonic = instruction.unit, instruction.mnemonic
    if unit is Unit.LDS:
        return Event.LDS
    if unit is Unit.SCALAR_MEMORY:
        return Event.SCALAR
    if unit is Unit.COPY:
        if mnemonic.startswith("tensor_"):
            return Event.TENSOR
        return Event.ASYNC if "_async_" in mnemonic else Event.LOAD
    if unit is Unit.MEMORY:
        if instruction.writes:
            return Event.LOAD
        # Cache operations and prefetches are left out, which only makes later waits look weaker.
        return Event.STORE if "_store" in mnemonic or "_atomic" in mnemonic else None
    return None


def limits_after(instruction: Instruction) -> dict[str, int]:
    """The most events that each counter may have outstanding after this instruction."""
    mnemonic = instruction.mnemonic
    if mnemonic == "s_waitcnt":
        return {name: int(count) for name, count in _NAMED_COUNT.findall(instruction.text)}
    if mnemonic == "s_wait_idle":
        return dict.fromkeys(_SEPARATE.values(), 0)
    if not (mnemonic.startswith("s_wait") and mnemonic.endswith("cnt")):
        return {}
    immediate = int(instruction.operands[-1].text, 0)
    names = mnemonic.split("_")[2:]
    if len(names) == 2:
        return {names[0]: (immediate >> 8) & MAX_COUNT, names[1]: immediate & MAX_COUNT}
    return {names[0]: immediate & MAX_COUNT}


def full_wait(counter: str) -> str:
    """The instruction that waits until a counter is zero."""
    if counter in _SHARED.values():
        return f"s_waitcnt {counter}(0)"
    return "s_waitcnt_vscnt null, 0x0" if counter == "vscnt" else f"s_wait_{counter} 0x0"
