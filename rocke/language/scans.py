"""The language's scans, reductions by any function, and sorting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from operator import add
from typing import Any, overload

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.ops import plain
from rocke.ir.types import Shape, has_arithmetic
from rocke.language import functions, sort_keys
from rocke.language.combining import trace_function
from rocke.language.joins import one_axis
from rocke.language.promotion import broadcast_shapes
from rocke.language.trace import current
from rocke.language.values import Tile, static_integers, value_of


@overload
def scan(fn: Callable[..., Any], tiles: Tile, axis: int) -> Tile: ...
@overload
def scan(fn: Callable[..., Any], tiles: Sequence[Tile], axis: int) -> tuple[Tile, ...]: ...
def scan(
    fn: Callable[..., Any], tiles: Tile | Sequence[Tile], axis: int
) -> Tile | tuple[Tile, ...]:
    """Each element combined with all before it along `axis`, by an associative `fn(a, b)`.

    `a` is the earlier. With a tuple of tiles, `a`, `b` and what `fn` returns are tuples too.
    """
    return _combined("scan", "scan", fn, tiles, axis)


@overload
def reduce(fn: Callable[..., Any], tiles: Tile, axis: int) -> Tile: ...
@overload
def reduce(fn: Callable[..., Any], tiles: Sequence[Tile], axis: int) -> tuple[Tile, ...]: ...
def reduce(
    fn: Callable[..., Any], tiles: Tile | Sequence[Tile], axis: int
) -> Tile | tuple[Tile, ...]:
    """All elements along `axis` combined in their order. `fn` is as for `scan`."""
    return _combined("reduce", "fold", fn, tiles, axis)


def cumsum(tile: Tile, axis: int) -> Tile:
    """Each element plus all before it along `axis`. Narrow types give fp32 or i32."""
    return scan(add, _widened(_plain(tile, "cumsum")), axis)


def argmax(tile: Tile, axis: int | None = None, *, keepdims: bool = False) -> Tile:
    """The i32 index of the first largest value or NaN, along an axis or in row-major order."""
    return _index_of(functions.max, _ordered(tile, "argmax"), axis, keepdims)


def argmin(tile: Tile, axis: int | None = None, *, keepdims: bool = False) -> Tile:
    """The i32 index of the first smallest value or NaN, along an axis or in row-major order."""
    return _index_of(functions.min, _ordered(tile, "argmin"), axis, keepdims)


def sort(tile: Tile, axis: int, descending: bool = False) -> Tile:
    """The values in order along `axis`. NaN counts as the largest."""
    tile = _ordered(tile, "sort")
    if not isinstance(descending, bool):
        raise CompileError(
            f"descending is {descending!r}", fix="give True or False, known at compile time"
        )
    key = sort_keys.to_key(tile)
    words = _sorted(sort_keys.to_words(~key if descending else key), one_axis(axis, tile.ndim))
    key = sort_keys.from_words(words, key.dtype)
    return sort_keys.from_key(~key if descending else key, tile.dtype)


def topk(tile: Tile, k: int, axis: int) -> tuple[Tile, Tile]:
    """The `k` largest values along `axis`, largest first, and their i32 indices.

    Of equal values the one with the lowest index comes first. NaN counts as the largest.
    """
    tile = _ordered(tile, "topk")
    axis = one_axis(axis, tile.ndim)
    size, (count,) = tile.shape[axis], static_integers([k], "k")
    if not 1 <= count <= size:
        raise CompileError(f"k is {count}, and axis {axis} has {size}", fix=f"give 1 to {size}")
    ranking = sort_keys.Ranking(tile.dtype, size)
    words = ranking.to_words(tile, _positions(tile.shape, axis))
    return ranking.from_words(_sorted(words, axis, count if count < size else None))


def _plain(tile: Any, use: str) -> Tile:
    value = value_of(tile)
    plain(value.type, use)
    return Tile(value)


def _widened(tile: Tile) -> Tile:
    if tile.dtype.bits >= 32:
        return tile
    return tile.astype(DType.FP32 if tile.dtype.is_float else DType.I32)


def _ordered(tile: Any, use: str) -> Tile:
    own = _plain(tile, use)
    if not (has_arithmetic(own.dtype) or own.dtype is DType.BOOL):
        raise CompileError(
            f"{own.dtype} has no arithmetic, so no {use}", fix='use .astype("fp32") first'
        )
    return own


def _combined(
    use: str, operation: str, fn: Callable[..., Any], tiles: Any, axis: int
) -> Tile | tuple[Tile, ...]:
    trace, is_tuple = current(), isinstance(tiles, tuple | list)
    if callable(tiles) or callable(axis):
        raise CompileError("the function comes first", fix=f"write rk.{use}(fn, tiles, axis)")
    if is_tuple and not tiles:
        raise CompileError(f"{use} has no tiles", fix="give at least one")
    given = [_plain(tile, use) for tile in (tiles if is_tuple else [tiles])]
    shape = broadcast_shapes(tile.shape for tile in given)
    axis = one_axis(axis, len(shape))
    values = [trace.expand(value_of(tile), shape) for tile in given]
    block, scalars = trace_function(fn, values, is_tuple)
    results = trace.effect(operation, *values, *scalars, axis=axis, combine=block).results
    return tuple(map(Tile, results)) if is_tuple else Tile(results[0])


def _sorted(words: Sequence[Tile], axis: int, first: int | None = None) -> list[Tile]:
    return [
        *map(Tile, current().effect("sort", *map(value_of, words), axis=axis, first=first).results)
    ]


def _positions(shape: Shape, axis: int) -> Tile:
    """Each element's coordinate along `axis`, in a tile whose other sizes are 1."""
    lone = [size if index == axis else 1 for index, size in enumerate(shape)]
    return functions.arange(shape[axis]).reshape(lone)


def _index_of(extreme: Callable[..., Tile], tile: Tile, axis: int | None, keepdims: bool) -> Tile:
    shape, tile = tile.shape, _widened(tile)
    if axis is None:
        indices = functions.zeros(shape, DType.I32)
        for each in range(tile.ndim):
            indices += _positions(shape, each) * prod(shape[each + 1 :])
    else:
        indices = _positions(shape, one_axis(axis, tile.ndim))
    is_extreme = tile == extreme(tile, axis, keepdims=True)
    if tile.dtype.is_float:  # With a NaN, the extreme is NaN and equals nothing.
        is_extreme |= functions.isnan(tile)
    return functions.min(functions.where(is_extreme, indices, prod(shape)), axis, keepdims=keepdims)
