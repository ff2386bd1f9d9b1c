"""The language's functions on tensors and LDS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.nodes import Op, Value
from rocke.language.functions import arange, where
from rocke.language.trace import current
from rocke.language.values import (
    ScaledTile,
    Tensor,
    Tile,
    broadcast_indices,
    element_dtype,
    index_value,
    is_number,
    static_integers,
    value_of,
    wrap,
)


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, tuple | list) else [items]


def _origin(origin: Any) -> list[Value]:
    return [index_value(coordinate) for coordinate in _listed(origin)]


def _filled(tile: Any, tensor: Tensor, indices: Sequence[Any], fill: Any) -> Tile:
    """`tile` with `fill` wherever its indices are outside the tensor."""
    if isinstance(tile, ScaledTile):
        raise CompileError("a scaled load has no fill value", fix="dequantize, then use rk.where")
    inside: Any = True
    for index, size in zip(indices, tensor.shape, strict=True):
        inside = (index >= 0) & (index < size) & inside
    filler = wrap(value_of(fill, tile.dtype))
    return where(inside, tile, filler.astype(tile.dtype) if isinstance(filler, Tile) else filler)


def _policy(streaming: object) -> dict[str, bool]:
    """The attributes of an access. The usual ones have none."""
    if not isinstance(streaming, bool):
        raise CompileError(
            "streaming must be True or False, and known at compile time",
            fix="pass a literal, or a bool that is an rk.Const",
        )
    return {"streaming": True} if streaming else {}


def load(
    tensor: Any,
    origin: Any,
    shape: Sequence[int] | int = (),
    *,
    fill: Any = None,
    streaming: bool = False,
) -> Any:
    """The tile of `shape` at `origin`, in the tensor's last axes. Outside it: `fill`, or zero.

    `streaming` tells the caches that the data will not be needed again.
    """
    sizes = static_integers(shape, "a tile's shape")
    start = _origin(origin)
    tile = wrap(current().op("load", value_of(tensor), *start, shape=sizes, **_policy(streaming)))
    if fill is None:
        return tile
    indices: list[Any] = [Tile(coordinate) for coordinate in start]
    for axis in range(-len(sizes), 0):
        indices[axis] += arange(sizes[axis]).reshape(-1, *[1] * (-1 - axis))
    return _filled(tile, tensor, indices, fill)


def _written(tensor: Any, value: Any) -> Value:
    return value_of(value, tensor.dtype if isinstance(tensor, Tensor) else None)


def store(tensor: Any, origin: Any, tile: Any, *, streaming: bool = False) -> None:
    """Write a tile at `origin`. What falls outside the tensor is dropped.

    `streaming` tells the caches that the data will not be needed soon.
    """
    if isinstance(tile, tuple):
        raise CompileError(
            "a tuple is not a tile", fix="the order is rk.store(tensor, origin, tile)"
        )
    operands = value_of(tensor), _written(tensor, tile), *_origin(origin)
    current().effect("store", *operands, **_policy(streaming))


def gather(tensor: Any, indices: Any, *, fill: Any = None) -> Tile:
    """`tensor[indices]`, with one tile or scalar for each axis. Outside it: `fill`, or zero."""
    values = broadcast_indices(_listed(indices))
    tile = Tile(current().op("gather", value_of(tensor), *values))
    return tile if fill is None else _filled(tile, tensor, [Tile(v) for v in values], fill)


def _scatter(name: str, tensor: Any, indices: Any, tile: Any) -> Op:
    trace = current()
    value = _written(tensor, tile)
    values = broadcast_indices(_listed(indices), getattr(value.type, "shape", ()))
    if values and values[0].is_tile and (is_number(tile) or isinstance(tile, Tile)):
        value = trace.expand(value, values[0].tile.shape)
    return trace.effect(name, value_of(tensor), value, *values)


def scatter(tensor: Any, indices: Any, tile: Any) -> None:
    """`tensor[indices] = tile`. Indices outside the tensor are dropped."""
    _scatter("scatter", tensor, indices, tile)


def atomic_add(tensor: Any, origin: Any, tile: Any) -> Tile:
    """Add a tile atomically: at an origin of scalars, or at tiles of indices.

    Returns the values from before each add, which are zero outside the tensor.
    """
    if any(isinstance(index, Tile) and index.shape for index in _listed(origin)):
        return Tile(_scatter("scatter_add", tensor, origin, tile).result)
    operands = value_of(tensor), _written(tensor, tile), *_origin(origin)
    return Tile(current().op("atomic_add", *operands))


def ordered_add(tensor: Any, index: Any, number: Any) -> Tile:
    """Add to one element of a vector, which must have it, and return the old value.

    Afterwards the workgroup sees all that others did before their earlier adds to that element.
    """
    trace, at = current(), Tile(index_value(index))
    trace.require(value_of((at >= 0) & (at < tensor.shape[0])), "there is no such counter")
    return Tile(trace.op("ordered_add", value_of(tensor), _written(tensor, number), value_of(at)))


def shared(shape: Sequence[int] | int, dtype: object = DType.FP32) -> Tensor:
    """An array in LDS, for load, store, gather and scatter. Order them with `barrier`."""
    sizes = static_integers(shape, "a shape")
    return Tensor(current().op("shared", dtype=element_dtype(dtype), shape=sizes))


def barrier() -> None:
    """Wait for the whole workgroup, and order its memory accesses."""
    current().effect("barrier")
