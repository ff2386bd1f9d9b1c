"""Views of a tile. Layouts were chosen so that each one only renumbers a thread's registers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from rocke.codegen.tiles import Element, LaneTile
from rocke.ir.types import Shape, TileType
from rocke.layout.thread import Bit, ThreadLayout


def _local_shape(tile: LaneTile) -> Shape:
    return tile.layout.local_shape(tile.type.shape)


def _strides(tile: LaneTile) -> list[int]:
    """How many registers apart a thread's neighbouring elements are, along each axis."""
    local_shape = _local_shape(tile)
    return [prod(local_shape[axis + 1 :]) for axis in range(len(local_shape))]


def _strided(tile: LaneTile, sizes: Shape, strides: Sequence[int], first: int = 0) -> list[Element]:
    """The elements of a strided view of a thread's registers, in row-major order."""
    registers = [first]
    for size, stride in zip(sizes, strides, strict=True):
        registers = [register + at * stride for register in registers for at in range(size)]
    return [tile.elements[register] for register in registers]


def transpose(tile: LaneTile, order: Shape, type: TileType, layout: ThreadLayout) -> LaneTile:
    strides = _strides(tile)
    elements = _strided(tile, layout.local_shape(type.shape), [strides[axis] for axis in order])
    return LaneTile(type, layout, elements)


def broadcast(tile: LaneTile, type: TileType, layout: ThreadLayout) -> LaneTile:
    if tile.type.shape:
        axes = zip(_local_shape(tile), _strides(tile), strict=True)
        strides = [stride if size > 1 else 0 for size, stride in axes]
    else:
        strides = [0] * len(type.shape)
    return LaneTile(type, layout, _strided(tile, layout.local_shape(type.shape), strides))


def _resized(tile: LaneTile, axis: int, size: int) -> TileType:
    dtype, shape = tile.type
    return TileType(dtype, (*shape[:axis], size, *shape[axis + 1 :]))


def take(tile: LaneTile, axis: int, start: int, size: int) -> LaneTile:
    """A slice along `axis`, which must consist of whole periods of the layout."""
    type = _resized(tile, axis, size)
    strides = _strides(tile)
    first = (start >> len(tile.layout.weights(axis))) * strides[axis]
    layout = ThreadLayout(tile.layout.threads)
    return LaneTile(type, layout, _strided(tile, layout.local_shape(type.shape), strides, first))


def deinterleave(tile: LaneTile, bit: Bit) -> list[LaneTile]:
    """The elements whose coordinate has a register bit clear, and those that have it set."""
    axis, _ = bit
    shape = tile.type.shape
    groups = tile.layout.groups(shape, [bit])
    type = _resized(tile, axis, shape[axis] // 2)
    layout = tile.layout.without(bit)
    return [
        LaneTile(type, layout, [tile.elements[group.registers[half]] for group in groups])
        for half in range(2)
    ]


def interleave(halves: Sequence[LaneTile], bit: Bit, layout: ThreadLayout) -> LaneTile:
    """The inverse of `deinterleave`."""
    axis, _ = bit
    type = _resized(halves[0], axis, 2 * halves[0].type.shape[axis])
    elements = halves[0].elements * 2
    for index, group in enumerate(layout.groups(type.shape, [bit])):
        for register, half in zip(group.registers, halves, strict=True):
            elements[register] = half.elements[index]
    return LaneTile(type, layout, elements)


def rows_along(tile: LaneTile, axis: int) -> list[list[Element]]:
    """For each index on the other axes, the elements that this thread holds along `axis`."""
    local_shape = _local_shape(tile)
    strides = _strides(tile)
    order = [*(other for other in range(len(local_shape)) if other != axis), axis]
    flat = _strided(tile, tuple(local_shape[at] for at in order), [strides[at] for at in order])
    length = local_shape[axis]
    return [flat[start : start + length] for start in range(0, len(flat), length)]


def registers_along(layout: ThreadLayout, shape: Shape, axis: int) -> list[list[tuple[int, int]]]:
    """As `rows_along`, but each element's coordinate along `axis` in thread 0, and its register."""
    rows: dict[Shape, list[tuple[int, int]]] = {}
    for start, (register,) in layout.groups(shape):
        rows.setdefault(start[:axis] + start[axis + 1 :], []).append((start[axis], register))
    return list(rows.values())


def concatenate(tiles: Sequence[LaneTile], axis: int) -> LaneTile:
    """Join tiles of one layout along `axis`."""
    outer = prod(_local_shape(tiles[0])[:axis])
    elements: list[Element] = []
    for index in range(outer):
        for tile in tiles:
            length = len(tile.elements) // outer
            elements += tile.elements[index * length : (index + 1) * length]
    size = sum(tile.type.shape[axis] for tile in tiles)
    return LaneTile(_resized(tiles[0], axis, size), tiles[0].layout, elements)
