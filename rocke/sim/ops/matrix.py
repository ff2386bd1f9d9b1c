"""Matrix products on register fragments, whichever vendor's instruction asks for them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rocke.layout.lane import LaneLayout
from rocke.sim.llvm.program import BFLOAT
from rocke.sim.ops import minifloats
from rocke.sim.values import Array, reinterpret

ARRAY_TYPES: dict[str, np.dtype[Any]] = {
    "fp64": np.dtype(np.float64),
    "fp32": np.dtype(np.float32),
    "fp16": np.dtype(np.float16),
    "bf16": BFLOAT.dtype,
    "i32": np.dtype(np.int32),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}


class LaneMap(NamedTuple):
    """A layout as index arrays. A position is `lane * slots + slot`."""

    slots: int
    positions: Array
    """For each row and column, the first position that holds it."""
    last_positions: Array | None
    """The last such position, where the layout holds copies."""
    elements: Array
    """For each lane and slot, `row * columns + column`, or -1 if it is unused."""


@cache
def lane_map(layout: LaneLayout) -> LaneMap:
    rows, columns = layout.shape
    table = layout.table()
    elements = np.array([[c[0] * columns + c[1] if c else -1 for c in held] for held in table])
    used = np.flatnonzero(elements >= 0)
    order = used[np.argsort(elements.ravel()[used], kind="stable")].reshape(rows, columns, -1)
    last = order[..., -1].copy() if order.shape[2] > 1 else None
    return LaneMap(
        slots=elements.shape[1],
        positions=order[..., 0].copy(),
        last_positions=last,
        elements=elements,
    )


def _unpack(raw_bytes: Array, bits: int) -> Array:
    """One byte for each 4- or 6-bit slot."""
    if bits == 4:
        wide = raw_bytes.astype(np.uint16)
        return reinterpret((wide | (wide << 4)) & 0x0F0F, np.uint8)
    a, b, c = (raw_bytes[..., n::3].astype(np.uint32) for n in range(3))
    word = a | (b << 8) | (c << 16)
    spread = (
        (word & 63)
        | ((word << 2) & (63 << 8))
        | ((word << 4) & (63 << 16))
        | ((word << 6) & (63 << 24))
    )
    return reinterpret(spread, np.uint8)


def gather(held: Array, positions: Array) -> Array:
    """What each wave holds at `positions`."""
    return held.reshape(*held.shape[:2], -1).take(positions, axis=2)


@cache
def reader(name: str, bits: int, layout: LaneLayout) -> Callable[[Array], Array]:
    """The function from registers, with an entry for each lane, to each wave's float64 matrix."""
    slots = lane_map(layout).slots
    positions = lane_map(layout).positions
    table = None
    if name in ("i4", "u4"):
        table = (np.arange(16.0) + 8) % 16 - 8 if name == "i4" else np.arange(16.0)
    elif name not in (*ARRAY_TYPES, "tf32"):
        table = minifloats.code_values(name)

    def read(registers: Array) -> Array:
        raw_bytes = reinterpret(registers, np.uint8)[..., : slots * bits // 8]
        if table is not None:
            return table.take(
                gather(raw_bytes if bits == 8 else _unpack(raw_bytes, bits), positions)
            )
        if name == "tf32":
            held = (raw_bytes.view(np.uint32) & 0xFFFFE000).view(np.float32)
        else:
            held = raw_bytes.view(ARRAY_TYPES[name])
        return gather(held, positions).astype(np.float64)

    return read
