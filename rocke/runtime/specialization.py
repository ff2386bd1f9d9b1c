"""Finds the assumptions that example arguments satisfy, and checks later arguments against them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import gcd, lcm

from rocke.ir.assumptions import (
    COMMON_DIVISOR,
    MAX_ALIGNMENT_BYTES,
    MAX_NEAR_STRIDES,
    NEAR_SPAN_BYTES,
    SMALL_EXTENT_BYTES,
    Assumption,
)
from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory

TileExtents = Mapping[tuple[str, int], set[int]]
"""The sizes of a kernel's tiles, by tensor and axis."""


def extent_bytes(memory: Memory) -> int | None:
    """The largest stride times size, or the array's span if that is more. None if unknown."""
    extent = memory.span.size_bytes
    for size, stride in zip(memory.shape, memory.strides_bytes, strict=True):
        if size is None or (size > 1 and stride is None):
            return None
        if size > 1 and stride:
            extent = max(extent, size * abs(stride))
    return extent


def _live_strides(memory: Memory) -> dict[int, int | None]:
    """The strides that matter, by axis: none in an empty array, or along an axis of size 1."""
    pairs = enumerate(zip(memory.shape, memory.strides_bytes, strict=True))
    return {axis: stride for axis, (size, stride) in pairs if size != 1 and 0 not in memory.shape}


def _is_small(memory: Memory) -> bool:
    extent = extent_bytes(memory)
    strides = _live_strides(memory).values()
    return (
        extent is not None and extent < SMALL_EXTENT_BYTES and all((s or 0) >= 0 for s in strides)
    )


def size_divisors(name: str, rank: int, tiles: TileExtents) -> Iterator[tuple[int, set[int]]]:
    """Yield each axis of a tensor whose size a build may rely on, and the divisors that count."""
    for axis in range(rank):
        if (name, axis) in tiles or axis == rank - 1:
            yield axis, {COMMON_DIVISOR, *tiles.get((name, axis), ())} - {1}


def observe(name: str, argument: Argument, tiles: TileExtents) -> Iterator[Assumption]:
    """Yield every assumption that an argument satisfies."""
    for axis, divisors in size_divisors(name, len(argument.shape), tiles):
        size = argument.shape[axis]
        if size is not None and (found := [n for n in divisors if size % n == 0]):
            yield Assumption(name, "data", "divisible", axis, lcm(*found))
    for part, memory in argument.memrefs.items():
        live = _live_strides(memory)
        axes = range(len(memory.shape))
        units = [axis for axis in axes if live.get(axis) == memory.item_bytes]
        units = units or [axis for axis in axes if axis not in live]
        if units:
            yield Assumption(name, part, "unit_stride", units[-1])
            strides = [memory.strides_bytes[axis] for axis in axes if axis != units[-1]]
            alignment = gcd(
                MAX_ALIGNMENT_BYTES, memory.address, *(1 if s is None else s for s in strides)
            )
            yield Assumption(name, part, "aligned", units[-1], alignment)
        if _is_small(memory):
            yield Assumption(name, part, "small")
            continue
        for axis in axes:
            stride = live.get(axis) or 0
            if 0 <= stride <= NEAR_SPAN_BYTES // 2:
                steps = NEAR_SPAN_BYTES >> (max(stride, 1) - 1).bit_length()
                yield Assumption(name, part, "near", axis, min(steps, MAX_NEAR_STRIDES))


def statement(assumption: Assumption) -> str:
    """Say an assumption in words."""
    tensor, part = assumption.tensor, assumption.part
    subject = tensor if part == "data" else f"{tensor}.{part}"
    axis = assumption.axis
    value = assumption.value
    return {
        "unit_stride": f"{subject} has unit stride along axis {axis}",
        "aligned": f"the address and row strides of {subject} are aligned to {value} bytes",
        "divisible": f"the size of {subject} along axis {axis} is divisible by {value}",
        "small": f"{subject} has no negative stride and an extent under 2 GiB,"
        " for 32-bit addressing",
        "near": f"the stride of {subject} along axis {axis} is 0 to"
        f" {NEAR_SPAN_BYTES // (value or 1)} bytes, for 32-bit addressing within a tile",
    }[assumption.kind]


def violation(assumption: Assumption, argument: Argument) -> str | None:
    """How the argument breaks the assumption, if it does."""
    memory = argument.memrefs[assumption.part]
    live = _live_strides(memory)
    strides = f"its strides are {memory.strides_bytes} bytes"
    if assumption.kind == "divisible":
        size = argument.shape[assumption.axis]
        if size is None:
            return "it is only named"
        return f"it is {size}" if size % assumption.value else None
    if assumption.kind == "unit_stride":
        return (
            None if live.get(assumption.axis, memory.item_bytes) == memory.item_bytes else strides
        )
    if assumption.kind == "aligned":
        if memory.address % assumption.value and 0 not in memory.shape:
            return f"its address is {memory.address:#x}"
        rows = (stride for axis, stride in live.items() if axis != assumption.axis)
        return (
            strides if any(stride is None or stride % assumption.value for stride in rows) else None
        )
    if assumption.kind == "near":
        return (
            None
            if 0 <= (live.get(assumption.axis) or 0) * assumption.value <= NEAR_SPAN_BYTES
            else strides
        )
    if _is_small(memory):
        return None
    extent = extent_bytes(memory)
    return f"its extent is {'unknown' if extent is None else extent} bytes, and {strides}"
