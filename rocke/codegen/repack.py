"""Reshapes and slices by way of an array in LDS that has no padding."""

from __future__ import annotations

from math import prod

from rocke.codegen.addressing import LaneMemRef
from rocke.codegen.lds import in_whole_bytes
from rocke.codegen.state import State
from rocke.codegen.tile_access import TileAccess
from rocke.codegen.tiles import LaneTile
from rocke.dtypes import DType
from rocke.ir.known import Known
from rocke.ir.types import LDS_PART, MemRefType, Shape, SizeRule, TileType
from rocke.layout.thread import ThreadLayout


def lds_array(state: State, start: int, dtype: DType, shape: Shape) -> LaneMemRef:
    """The row-major array at offset `start` of LDS."""
    b = state.b
    type = MemRefType("", LDS_PART, dtype, tuple(SizeRule(None, multiple=size) for size in shape))
    strides = [prod(shape[axis + 1 :]) * type.unit_bytes for axis in range(type.rank)]
    return LaneMemRef(type, b.bits(start), [*map(b.bits, shape)], [*map(b.bits, strides)])


def repack(
    state: State,
    tile: LaneTile,
    corner: Shape,
    part: Shape,
    extents: Shape,
    shape: Shape,
    layout: ThreadLayout,
) -> LaneTile:
    """The `part` of a tile at `corner`, reshaped to `extents` and padded with zeros to `shape`."""
    b = state.b

    def move(tile: LaneTile) -> LaneTile:
        dtype = tile.type.dtype
        with state.scratch(prod(part) * dtype.bits // 8) as start:
            # The tile starts before the array, so that what precedes the part is dropped.
            origin = [b.integer("sub", b.bits(0), at) for at in corner]
            known = [Known(at, non_negative=not at) for at in corner]
            ends = tuple(at + size for at, size in zip(corner, part, strict=True))
            written = lds_array(state, start, dtype, part)
            TileAccess(state, written, origin, known, tile.type, tile.layout, ends).store(tile)
            state.backend.barrier("lds")
            origin, known = [b.bits(0)] * len(shape), [Known(0, non_negative=True)] * len(shape)
            read, type = lds_array(state, start, dtype, extents), TileType(dtype, shape)
            return TileAccess(state, read, origin, known, type, layout, extents).load()

    return in_whole_bytes(state, tile, move)
