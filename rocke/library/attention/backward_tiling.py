"""Chooses the tiles of the backward pass. This is policy: any choice gives a right result."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from rocke.catalog import ArchTarget

_MANY_REGISTERS = 1 << 15  # Of all lanes of a wave. With these, it can take 32 rows.


class Tiling(NamedTuple):
    rows: int
    """The queries or keys whose gradients a workgroup sums."""
    columns: int
    """How many of the other kind it takes at a time."""
    waves: int
    stages: int | None = None
    is_persistent: bool = False
    loads_terms_ahead: bool = False
    """For keys. A load between a loop's mmas would keep the compiler from overlapping them."""


class Tilings(NamedTuple):
    queries: Tiling
    keys: Tiling
    are_apart: bool = False
    """Whether dk and dv take a launch each, since a wave has no registers for both."""


@cache
def backward_tilings(
    target: ArchTarget,
    key_size: int,
    value_size: int,
    is_packed: bool = False,
    is_capped: bool = False,
) -> Tilings:
    """For the head sizes of the tiles. Packed sequences and a soft cap take more registers."""
    size = max(key_size, value_size)
    if any(atom.signature.lds_operands for atom in target.mma.ops):
        return _with_operands_in_lds(size, key_size + value_size, is_packed, is_capped)
    # The two tiles that a workgroup keeps pass through LDS together.
    rows = 128 if 2 * 128 * (key_size + value_size) <= target.lds_bytes else 64
    if target.registers_per_lane * target.wave_size < _MANY_REGISTERS:
        narrow = Tiling(rows, 16, waves=rows // 16)
        if size <= 64:
            return Tilings(narrow._replace(columns=32), narrow)
        return Tilings(narrow, narrow, are_apart=True)
    narrow = Tiling(rows, 32, waves=4)
    has_lds = 8 * 64 * (key_size + value_size) <= target.lds_bytes  # For four stages of 64 keys.
    queries = narrow._replace(columns=64) if has_lds and size <= 128 else narrow
    keys = narrow._replace(loads_terms_ahead="overlapped_loops" in target.features)
    return Tilings(queries, keys, are_apart=rows * (key_size + value_size) > 128 * 320)


def _with_operands_in_lds(size: int, both_sizes: int, is_packed: bool, is_capped: bool) -> Tilings:
    usual = Tiling(128, 64, waves=8, stages=4, is_persistent=True)
    if size <= 64:
        return Tilings(usual if is_packed else usual._replace(columns=128), usual)
    if size <= 128:
        return Tilings(usual, usual._replace(columns=32) if is_capped else usual)
    if both_sizes <= 320:
        return Tilings(Tiling(128, 64, 8, 2), Tiling(128, 32, 8, 3))
    return Tilings(Tiling(128, 32, 8, 2), Tiling(128, 32, 8, 2), are_apart=True)
