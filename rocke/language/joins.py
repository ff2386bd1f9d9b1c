"""The language's functions that join tiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from rocke.errors import CompileError
from rocke.ir.nodes import Value
from rocke.ir.ops import plain
from rocke.language.promotion import number_dtype, promote, with_number
from rocke.language.trace import current
from rocke.language.values import Tile, is_number, static_integers, type_of, value_of


def concatenate(tiles: Sequence[Tile], axis: int = 0) -> Tile:
    """The tiles one after another along `axis`. Their other sizes must agree."""
    values = _promoted("concatenate", tiles)
    if not all(value.is_tile for value in values):
        raise CompileError(
            "a scalar has no axis to concatenate along", fix="use rk.stack, or give it one: x[None]"
        )
    return _joined(values, one_axis(axis, len(values[0].tile.shape)))


def stack(tiles: Sequence[Tile | float], axis: int = 0) -> Tile:
    """Tiles or scalars of one shape, along a new axis."""
    values = _promoted("stack", tiles)
    shape = values[0].tile.shape
    for value in values:
        if value.tile.shape != shape:
            raise CompileError(
                f"stack needs tiles of one shape, not {list(shape)} and {list(value.tile.shape)}",
                fix="broadcast with rk.full(shape, tile), or use rk.concatenate",
            )
    axis = one_axis(axis, len(shape) + 1)
    with_axis = (*shape[:axis], 1, *shape[axis:])
    return _joined([current().op("reshape", value, shape=with_axis) for value in values], axis)


def one_axis(axis: object, rank: int) -> int:
    """An axis counted from the start, from one that may count from the end."""
    if axis is None or isinstance(axis, tuple | list):
        raise CompileError(
            f"the axis is {axis}", fix="give one axis; for all of them, use .reshape(-1) first"
        )
    (index,) = static_integers(axis, "an axis")
    if not -rank <= index < rank:
        fix = f"give {-rank} to {rank - 1}" if rank else "give a tile, not a scalar"
        raise CompileError(f"axis {index} is outside a rank of {rank}", fix=fix)
    return index % rank


def _promoted(use: str, tiles: Any) -> list[Value]:
    if not isinstance(tiles, tuple | list) or not tiles:
        raise CompileError(
            f"{use} takes a list or a tuple of tiles, with at least one",
            fix=f"write rk.{use}([a, b], axis)",
        )
    numbers = [tile for tile in tiles if is_number(tile)]
    dtypes = [plain(type_of(tile), use).dtype for tile in tiles if not is_number(tile)]
    dtype = reduce(with_number, numbers, reduce(promote, dtypes or map(number_dtype, numbers)))
    return [current().op("cast", value_of(tile, dtype), dtype=dtype) for tile in tiles]


def _joined(values: list[Value], axis: int) -> Tile:
    return Tile(current().op("concatenate", *values, axis=axis) if values[1:] else values[0])
