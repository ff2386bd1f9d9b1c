"""Chooses the tiles of the two kernels. This is policy: any choice gives a right result."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.integers import align_up, ceil_div, next_power_of_two

_TALLEST = 128
_LOWEST = 16
_MAX_TALL_WASTE = 1.07
_BYTES_IN_FLIGHT = 1 << 16  # For each compute unit, to keep memory busy.
_LONE_WAVE_REGISTERS = 1 << 15  # Of all its lanes. With these, a wave can hold whole tiles of keys.


class Tiling(NamedTuple):
    rows: int
    keys: int
    waves: int
    stages: int | None = None
    """None leaves them to the compiler."""
    resident: int = 1
    """How many workgroups a compute unit is taken to hold."""
    spare: int = 0
    """How many of those it can lack, and still keep its share of memory busy."""
    is_persistent: bool = False
    """Whether prefill launches only the resident workgroups, which then loop over the tiles."""
    asks_for_residency: bool = False
    """Whether the compiler must fit the registers to `resident`."""


def suitable_height(queries: int, causal: bool) -> int:
    """The tallest tile that wastes little more than one of half its height."""

    def work(rows: int) -> int:
        """Under a causal mask, each tile also computes half of a square in vain."""
        return align_up(queries, rows) + (rows if causal else 0)

    heights = (2 * _TALLEST, _TALLEST)
    suitable = (rows for rows in heights if work(rows) <= _MAX_TALL_WASTE * work(rows // 2))
    return next(suitable, _TALLEST // 2)


@cache
def prefill_tiling(target: ArchTarget, head_size: int, height: int = _TALLEST) -> Tiling:
    """As many rows a wave as its registers hold, and as many keys as LDS does.

    `height` suits the queries, and counts where the target has a good tile of that height.
    """
    copies = min(atom.a_layout().copies for atom in target.mma.ops)
    has_registers = target.vgprs * target.wave_size >= 128 * head_size * copies
    if _mma_reads_lds(target):  # Keys and values then take no registers.
        if head_size <= 64 and height > _TALLEST:  # Four warpgroups share the softmax.
            return Tiling(height, 64, waves=16, stages=4, is_persistent=True)
        if head_size <= 64:
            return Tiling(
                _TALLEST,
                64,
                waves=8,
                stages=4,
                resident=2,
                is_persistent=True,
                asks_for_residency=True,
            )
        if head_size <= 128 and height < _TALLEST:
            return Tiling(
                height,
                64,
                waves=4,
                stages=2,
                resident=2,
                is_persistent=True,
                asks_for_residency=True,
            )
        keys = 128 if head_size <= 128 else 64
        # The largest heads leave no registers for the scalars of a loop over tiles.
        return Tiling(_TALLEST, keys, waves=8, is_persistent=head_size <= 192)
    if has_registers and head_size <= 128:
        return Tiling(_TALLEST, 64, waves=4)
    if target.agprs and "overlapped_loops" in target.features:
        # One wave to a SIMD has registers for twice the rows, and hides its own latencies.
        keys = 64 if 2 * _stage_bytes(64, head_size) <= target.lds_bytes else 32
        return Tiling(_TALLEST, keys, waves=4)
    return Tiling(_TALLEST, 32, waves=8)


def paged_prefill_tiling(target: ArchTarget, head_size: int) -> Tiling:
    """Indexed rows take more registers than dense keys, and windows of pages more LDS."""
    if _mma_reads_lds(target):
        return Tiling(_TALLEST, 64 if head_size <= 192 else 32, waves=8)
    return prefill_tiling(target, head_size)._replace(keys=32)


def for_quantized(
    target: ArchTarget, tiling: Tiling, head_size: int, rows: int, has_blocks: bool
) -> Tiling:
    """In place of a tiling for `wgmma`, which cannot take keys that were widened in registers.

    Each wave widens all keys for its own rows, so tiles are as low as the rows allow.
    """
    if not _mma_reads_lds(target):
        return tiling
    rows = min(max(next_power_of_two(rows), _LOWEST), _TALLEST)
    waves = rows // _LOWEST
    if head_size > 128:  # One wave's registers would not hold what it widens.
        return Tiling(min(rows, 32), 32, waves=4, stages=2, resident=2)
    # Block scales leave no registers to prefetch into.
    stages = 1 if has_blocks and head_size > 96 else 2
    return Tiling(rows, 16 if waves == 1 else 32, waves, stages, resident=8 // waves)


def packed_tiling(target: ArchTarget, head_size: int, rows: int) -> Tiling:
    """For this many rows a kv head. A low tile waits for memory, so it keeps much in flight."""
    return _packed_tiling(target, head_size, min(max(next_power_of_two(rows), _LOWEST), _TALLEST))


@cache
def _packed_tiling(target: ArchTarget, head_size: int, rows: int) -> Tiling:
    for_prefill = prefill_tiling(target, head_size)
    has_few_registers = target.registers_per_lane * target.wave_size < _LONE_WAVE_REGISTERS
    if rows == _TALLEST:
        waves = for_prefill.rows // _LOWEST if has_few_registers else for_prefill.waves
        return for_prefill._replace(
            waves=waves, resident=1, is_persistent=False, asks_for_residency=False
        )
    keys = 64 if head_size <= 64 else 32
    if _mma_reads_lds(target):  # Its rows are padded to the one height that the mma has.
        keys = keys if head_size > 128 else 2 * keys
        return Tiling(64, keys, waves=4, stages=3, resident=2, spare=1)
    if has_few_registers:
        rows = min(rows, 32) if head_size > 128 else rows
        return Tiling(rows, for_prefill.keys, waves=4, resident=2)  # The waves share the keys.
    # A wave takes all keys of its rows, so that waves exchange nothing.
    rows = 64 if rows == keys == 32 else rows  # One atom of that size would overlap with nothing.
    resident = _BYTES_IN_FLIGHT // _stage_bytes(keys, next_power_of_two(max(head_size, 64)))
    return Tiling(rows, keys, waves=ceil_div(rows, 32), resident=resident)


def paired_tiling(target: ArchTarget, head_size: int, tiling: Tiling, is_crowded: bool) -> Tiling:
    """In place of a packed tiling with loader waves, where the kernel must look its keys up.

    With two workgroups on a compute unit, one's look-ups run under the other's loop. That pays if
    tiles outnumber compute units, or if short rows give the loaders many addresses for their bytes.
    """
    suits = _mma_reads_lds(target) and tiling.rows < _TALLEST and head_size <= 128
    if not (suits and (is_crowded or head_size <= 64)):
        return tiling
    stages = 4 if head_size <= 64 else 2
    return Tiling(tiling.rows, 64, waves=4, stages=stages, resident=2, asks_for_residency=True)


def _mma_reads_lds(target: ArchTarget) -> bool:
    return any(atom.signature.lds_operands for atom in target.mma.ops)


def _stage_bytes(keys: int, head_size: int) -> int:
    """Of keys and of values."""
    return 2 * keys * head_size * DType.FP16.bits // 8
