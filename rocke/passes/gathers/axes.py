"""Which gathers and scatters amount to a load or a store."""

from __future__ import annotations

from typing import NamedTuple

from rocke.ir.assumptions import Assumptions
from rocke.ir.memory_ops import Argument
from rocke.ir.nodes import Value
from rocke.ir.tensor_ops import TensorGather, whole_axis, whole_tensor
from rocke.ir.types import MemRefType, TensorType
from rocke.passes.gathers.indices import Indices, long_axes


class Axis(NamedTuple):
    """An axis of the memref, and the one axis of the tile along which its index varies."""

    of_memref: int
    of_tile: int
    is_run: bool
    """Whether the index goes up by one."""


def access_axes(
    memref: MemRefType,
    coordinates: dict[int, Value],
    indices: Indices,
    assumptions: Assumptions,
) -> list[Axis]:
    """The axes of the load or store, with the contiguous one last. Empty if there is none."""
    axes = []
    for of_memref, index in coordinates.items():
        steps = indices.steps(index)
        varying = [axis for axis, step in enumerate(steps) if step != 0]
        if len(varying) > 1:
            return []
        axes += [Axis(of_memref, axis, steps[axis] == 1) for axis in varying]
    if not axes:
        return []
    of_tile = long_axes(coordinates[axes[0].of_memref].tile.shape)
    if sorted({axis.of_tile for axis in axes}) != of_tile:
        return []
    if len(axes) == len(of_tile) and all(axis.is_run for axis in axes):
        return axes
    unit_axis = assumptions.unit_axis(memref)
    *rows, last = sorted(axes, key=lambda axis: axis.of_memref == unit_axis)
    is_alone = all(axis.of_tile != last.of_tile for axis in rows)
    if not (last.is_run and last.of_memref == unit_axis and is_alone):
        return []
    return [*(axis._replace(is_run=False) for axis in rows), last]


def data_of(tensor: Value) -> MemRefType:
    """The memref that will hold the elements of an argument, or of a window's."""
    memref = Argument(whole_tensor(tensor), "data").infer()
    assert isinstance(memref, MemRefType)
    return memref


def becomes_matrix_load(op: TensorGather, indices: Indices, assumptions: Assumptions) -> bool:
    """Whether `gather-rows` will make this very tile by a load, and not its transpose."""
    if op.mask or not isinstance(op.tensor.type, TensorType):
        return False
    coordinates = {whole_axis(op.tensor, axis): at for axis, at in enumerate(op.coordinates)}
    axes = access_axes(data_of(op.tensor), coordinates, indices, assumptions)
    return len(op.result.tile.shape) == 2 and [axis.of_tile for axis in axes[-2:]] == [0, 1]
