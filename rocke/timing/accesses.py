"""What one wave's memory instruction asks of LDS or of the cache, from its addresses."""

from __future__ import annotations

import re
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rocke.catalog.target import LDS_BANK_BYTES, ArchTarget
from rocke.machine_code.instructions import Instruction, Unit
from rocke.timing.arithmetic import WORD, Value
from rocke.timing.registers import Registers

_WRITE_BANKS = 32
_LOADED_SCALAR = 1 << 13
_INDICES = 256
_OFFSET = re.compile(r" offset([01]?):(-?\w+)")
_WIDTH = re.compile(r"_(?:[biuf](\d+)|dword(?:x(\d))?|[su]?(short|byte))(?:_|$)")
_TWO_ADDRESSES = re.compile(r"ds_(?:read|write)2|_2addr")
_MODIFIER = re.compile(
    r"\w+:|offen|idxen|lds|glc|slc|sc\d|nt"
)  # Some tools put commas before them.
_BY_64 = re.compile(r"st64|stride64")
_CROSS_LANE = ("ds_bpermute", "ds_permute", "ds_swizzle")


class LdsAccess(NamedTuple):
    lane_bytes: int
    conflict: float = 1.0
    """How many times longer the banks take than they would without conflicts."""
    lowest: int | None = None
    highest: int = 0


@lru_cache(maxsize=1 << 10)
def lane_bytes(mnemonic: str) -> int:
    """What one lane moves, at one address."""
    found = _WIDTH.search(mnemonic)
    if not found:
        return 4
    bits, words, narrow = found.groups()
    if narrow:
        return 2 if narrow == "short" else 1
    return max(int(bits) // 8, 1) if bits else 4 * int(words or 1)


def is_lds_write(instruction: Instruction) -> bool:
    return not instruction.writes


def lds_access(instruction: Instruction, registers: Registers, target: ArchTarget) -> LdsAccess:
    mnemonic, width = instruction.mnemonic, lane_bytes(instruction.mnemonic)
    if mnemonic.startswith(_CROSS_LANE):
        return LdsAccess(width, lowest=0)
    offsets = {which: int(value, 0) for which, value in _OFFSET.findall(instruction.text)}
    starts = [offsets.get("", 0)]
    if _TWO_ADDRESSES.search(mnemonic):
        unit = width * (64 if _BY_64.search(mnemonic) else 1)
        starts = [offsets.get("0", 0) * unit, offsets.get("1", 0) * unit]
    is_write = is_lds_write(instruction)
    operands = instruction.operands[0 if is_write else 1 :]
    address = registers.read(operands[0].text) if operands else None
    if address is None:
        return LdsAccess(width * len(starts))
    address = np.broadcast_to((address + starts[0]) & WORD, registers.lanes.shape)
    if (active := registers.active_lanes()) is not None:
        address = np.where(active, address, address[active.argmax()])
    lowest, highest = int(address.min()), int(address.max())
    # Conflicts do not change when every address moves by whole words.
    pattern = (address - lowest + lowest % LDS_BANK_BYTES).tobytes()
    conflict = _conflict(pattern, width, is_write, target)
    return LdsAccess(width * len(starts), conflict, lowest, highest + width)


@lru_cache(maxsize=1 << 12)
def _conflict(pattern: bytes, width: int, is_write: bool, target: ArchTarget) -> float:
    addresses = np.frombuffer(pattern, np.int64)
    width = max(1 << (width - 1).bit_length(), LDS_BANK_BYTES)
    if target.lds_phases_assumed:  # Then only what no grouping of the lanes could avoid counts.
        least_cycles = len(addresses) * width / (target.lds_banks * LDS_BANK_BYTES)
        return max(_bank_cycles(addresses, width, target.lds_banks) / max(least_cycles, 1), 1)
    if is_write or width not in target.lds_read_phases:
        banks = _WRITE_BANKS
        masks = tuple(1 << bit for bit in range((banks * LDS_BANK_BYTES // width).bit_length() - 1))
    else:
        banks, masks = target.lds_banks, target.lds_read_phases[width]
    together = {0}
    for mask in masks:
        together |= {lane ^ mask for lane in together}
    phases = {frozenset(lane ^ other for other in together) for lane in range(len(addresses))}
    return fmean(_bank_cycles(addresses[list(phase)], width, banks) for phase in phases)


def _bank_cycles(addresses: Value, width: int, banks: int) -> int:
    """The most different words that these lanes want of one bank."""
    firsts = addresses // LDS_BANK_BYTES
    words = np.unique(firsts[:, None] + np.arange(width // LDS_BANK_BYTES))
    return int(np.bincount(words % banks).max())


def cache_lines(instruction: Instruction, registers: Registers, line_bytes: int) -> set[int] | None:
    """The lines that a global access touches; None if its addresses are unknown."""
    if (address := _address(instruction, registers)) is None:
        return None
    first = np.atleast_1d(address)
    last = first + lane_bytes(instruction.mnemonic) - 1
    return {*(first // line_bytes).tolist(), *(last // line_bytes).tolist()}


def loaded_indices(instruction: Instruction, registers: Registers) -> list[Value]:
    """Stand-ins for the words that a global load gives; none for any other instruction.

    Those of a vector are small and distinct, as rows or pages are. A scalar is large, as a length.
    """
    if instruction.unit is not Unit.MEMORY or "_load_" not in instruction.mnemonic:
        return []
    if (address := _address(instruction, registers)) is None:
        return []
    words = range(max(lane_bytes(instruction.mnemonic) // 4, 1))
    if np.ndim(address) == 0:
        return [np.int64(0 if word else _LOADED_SCALAR) for word in words]
    return [(address // 4 + word) % _INDICES for word in words]


def _address(instruction: Instruction, registers: Registers) -> Value:
    parts = [registers.read(text) for text in _address_operands(instruction)]
    if not parts or any(part is None for part in parts):
        return None
    return sum(parts) + sum(int(value, 0) for _, value in _OFFSET.findall(instruction.text))


def _address_operands(instruction: Instruction) -> list[str]:
    """Those whose sum is the address."""
    mnemonic, texts = instruction.mnemonic, [operand.text for operand in instruction.operands]
    texts = [text for text in texts if not _MODIFIER.match(text)]
    if mnemonic.startswith("buffer_"):
        return texts[-3:]
    if not mnemonic.startswith(("global_", "flat_")):
        return []
    if instruction.unit is Unit.COPY:
        return texts[-2:]
    texts = texts[1:] if instruction.writes else texts
    return texts[:1] if mnemonic.startswith("flat_") else [*texts[:1], *texts[-1:]]


def tensor_tile(instruction: Instruction, registers: Registers) -> tuple[int, int] | None:
    """The bytes in a row of the tile that a tensor copy moves, and the number of rows.

    The CDNA5 manual's table 63 has the fields.
    """
    words = registers.words(instruction.operands[1].text) if instruction.operands[1:] else []
    if len(words) < 5 or any(words[index] is None for index in (0, 3, 4)):
        return None
    element_bytes = 1 << ((int(words[0]) >> 16) & 3)
    rows, planes = int(words[4]) & 0xFFFF, int(words[4]) >> 16
    return element_bytes * (int(words[3]) >> 16), max(rows, 1) * max(planes, 1)
