"""Works out a tensor map's geometry from an argument, and checks that TMA can copy from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rocke.errors import ContractError
from rocke.integers import align_up
from rocke.runtime.gpu.geometry import STRIDE_ALIGNMENT_BYTES, Geometry

if TYPE_CHECKING:
    from rocke.ir.lane import TensorMap
    from rocke.runtime.arguments import Argument

_Sizes = Sequence[int | None]
_STRIDE_LIMIT_BYTES = 1 << 40
_MAX_UNUSED_STRIDE_BYTES = 1 << 36


def geometry(map: TensorMap, argument: Argument) -> Geometry:
    memory = argument.memrefs[map.part]
    return geometry_of(map, memory.address, argument.shape, (memory.shape, memory.strides_bytes))


def geometry_of(
    map: TensorMap, address: int, sizes: _Sizes, extents: tuple[_Sizes, _Sizes]
) -> Geometry:
    """`sizes` are the tensor's, in elements, and `extents` the mapped array's shape and strides."""
    shape, strides_bytes = extents
    axes = map.axes
    dims = [shape[axis] or 0 for axis in axes]
    if map.packed_bits:
        dims[0] = (sizes[axes[0]] or 0) * map.packed_bits // 8
    is_empty = 0 in dims
    is_copyable = address % STRIDE_ALIGNMENT_BYTES == 0 and (
        dims[0] <= 1 or strides_bytes[axes[0]] == map.element_bytes
    )
    strides = []
    span = dims[0] * map.element_bytes
    for index in range(1, len(dims)):
        size = dims[index]
        stride = strides_bytes[axes[index]] or 0
        if is_empty or size == 1:  # no step is ever taken, but the driver checks it
            stride = min(align_up(max(span, 1), STRIDE_ALIGNMENT_BYTES), _MAX_UNUSED_STRIDE_BYTES)
        if stride % STRIDE_ALIGNMENT_BYTES or not 0 <= stride < _STRIDE_LIMIT_BYTES:
            is_copyable = False
        strides.append(stride)
        span = max(span, stride * size)
    if not (is_empty or is_copyable):
        raise ContractError(
            f"argument {map.tensor}: the copy engine needs unit stride along axis {axes[0]} of"
            f" its {map.part}, and an address and other strides that are multiples of 16 bytes and"
            f" not negative; it is at {address:#x} with strides of {strides_bytes}",
            fix="pass a dense copy",
        )
    return Geometry(map.element_bytes, tuple(dims), tuple(strides), map.box, map.swizzle_bytes)
