"""Works out a tensor map's geometry from an argument, and checks that TMA can copy from it."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import TYPE_CHECKING, cast

from rocke.errors import ContractError
from rocke.integers import align_up
from rocke.runtime.gpu.geometry import STRIDE_ALIGNMENT_BYTES, Geometry

if TYPE_CHECKING:
    from rocke.ir.lane import TensorMap
    from rocke.runtime.arguments import Argument
    from rocke.runtime.extents import Extents

_STRIDE_LIMIT_BYTES = 1 << 40
_MAX_UNUSED_STRIDE_BYTES = 1 << 36


def geometry(map: TensorMap, argument: Argument) -> Geometry:
    memory = argument.memrefs[map.part]
    # Only a spec has sizes that are not known, and it is never launched.
    extents = cast("Extents", (memory.shape, memory.strides_bytes))
    return geometry_of(map, memory.address, cast("Sequence[int]", argument.shape), extents)


def geometry_of(map: TensorMap, address: int, sizes: Sequence[int], extents: Extents) -> Geometry:
    """`sizes` are the tensor's, in elements, and `extents` the mapped array's shape and strides."""
    shape, strides_bytes = extents
    dims = [shape[axis] for axis in map.axes]
    inner_stride, *strides = [strides_bytes[axis] for axis in map.axes]
    if map.packed_bits:
        dims[0] = sizes[map.axes[0]] * map.packed_bits // 8
    is_empty = 0 in dims
    if is_empty or 1 in dims:
        _replace_unused_strides(dims, strides, map.element_bytes)
    if not is_empty and (
        (dims[0] > 1 and inner_stride != map.element_bytes)
        or gcd(address, *strides) % STRIDE_ALIGNMENT_BYTES
        or (strides and not 0 <= min(strides) <= max(strides) < _STRIDE_LIMIT_BYTES)
    ):
        raise ContractError(
            f"argument {map.tensor}: the copy engine needs unit stride along axis {map.axes[0]} of"
            f" its {map.part}, and an address and other strides that are multiples of 16 bytes and"
            f" not negative; it is at {address:#x} with strides of {strides_bytes}",
            fix="pass a dense copy",
        )
    return Geometry(map.element_bytes, tuple(dims), tuple(strides), map.box, map.swizzle_bytes)


def _replace_unused_strides(dims: list[int], strides: list[int], element_bytes: int) -> None:
    """No step is taken along an axis of size 1, or in an empty array, but the driver checks it."""
    is_empty = 0 in dims
    span = dims[0] * element_bytes or 1
    for index, size in enumerate(dims[1:]):
        if is_empty or size == 1:
            strides[index] = min(align_up(span, STRIDE_ALIGNMENT_BYTES), _MAX_UNUSED_STRIDE_BYTES)
        if strides[index] * size > span:
            span = strides[index] * size
