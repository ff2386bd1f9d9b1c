"""Views of a tile. Layouts were chosen so that each one only renumbers a thread's registers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from rocke.codegen.tiles import Element, LaneTile
from rocke.ir.types import Shape, TileType
from rocke.layout.thread import Bit, ThreadLayout


def _strides(tile: LaneTile) -> tuple[Shape, list[int]]:
    local = tile.layout.local_shape(tile.type.shape)
    return local, [prod(local[axis + 1 :]) for axis in range(len(local))]


def _picked(tile: LaneTile, sizes: Shape, strides: Sequence[int], first: int = 0) -> list[Element]:
    registers = [first]
    for size, stride in zip(sizes, strides, strict=True):
        registers = [register + at * stride for register in registers for at in range(size)]
    return [tile.elements[register] for register in registers]


def transpose(tile: LaneTile, order: Shape, type: TileType, layout: ThreadLayout) -> LaneTile:
    strides = _strides(tile)[1]
    elements = _picked(tile, layout.local_shape(type.shape), [strides[axis] for axis in order])
    return LaneTile(type, layout, elements)


def broadcast(tile: LaneTile, type: TileType, layout: ThreadLayout) -> LaneTile:
    pairs = zip(*_strides(tile), strict=True)
    strides = [stride * (size > 1) for size, stride in pairs] or [0] * len(type.shape)
    return LaneTile(type, layout, _picked(tile, layout.local_shape(type.shape), strides))


def _resized(tile: LaneTile, axis: int, size: int) -> TileType:
    dtype, shape = tile.type
    return TileType(dtype, (*shape[:axis], size, *shape[axis + 1 :]))


def take(tile: LaneTile, axis: int, start: int, size: int) -> LaneTile:
    type, strides = _resized(tile, axis, size), _strides(tile)[1]
    first = (start >> len(tile.layout.weights(axis))) * strides[axis]
    layout = ThreadLayout(tile.layout.threads)
    return LaneTile(type, layout, _picked(tile, layout.local_shape(type.shape), strides, first))


def deinterleave(tile: LaneTile, bit: Bit) -> list[LaneTile]:
    """The elements whose coordinate has a register bit clear, and those that have it set."""
    shape, groups = tile.type.shape, tile.layout.groups(tile.type.shape, [bit])
    type, layout = _resized(tile, bit[0], shape[bit[0]] // 2), tile.layout.without(bit)
    return [
        LaneTile(type, layout, [tile.elements[group.registers[half]] for group in groups])
        for half in range(2)
    ]


def interleave(halves: Sequence[LaneTile], bit: Bit, layout: ThreadLayout) -> LaneTile:
    type = _resized(halves[0], bit[0], 2 * halves[0].type.shape[bit[0]])
    elements = halves[0].elements * 2
    for index, group in enumerate(layout.groups(type.shape, [bit])):
        for register, half in zip(group.registers, halves, strict=True):
            elements[register] = half.elements[index]
    return LaneTile(type, layout, elements)


def rows_along(tile: LaneTile, axis: int) -> list[list[Element]]:
    """For each place on the other axes, the elements that this thread holds along `axis`."""
    local, strides = _strides(tile)
    order = [*(other for other in range(len(local)) if other != axis), axis]
    flat = _picked(tile, tuple(local[at] for at in order), [strides[at] for at in order])
    return [flat[start : start + local[axis]] for start in range(0, len(flat), local[axis])]


def concatenate(tiles: Sequence[LaneTile], axis: int) -> LaneTile:
    outer, elements = prod(_strides(tiles[0])[0][:axis]), list[Element]()
    for index in range(outer):
        for tile in tiles:
            length = len(tile.elements) // outer
            elements += tile.elements[index * length : (index + 1) * length]
    size = sum(tile.type.shape[axis] for tile in tiles)
    return LaneTile(_resized(tiles[0], axis, size), tiles[0].layout, elements)
