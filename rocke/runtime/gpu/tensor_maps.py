"""Works out a tensor map's geometry from an argument, and checks that TMA can copy from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from rocke.errors import ContractError
from rocke.integers import align_up
from rocke.runtime.gpu.geometry import STRIDE_ALIGNMENT_BYTES, Geometry

if TYPE_CHECKING:
    from rocke.ir.lane import TensorMap
    from rocke.runtime.arguments import Argument

_STRIDE_LIMIT_BYTES = 1 << 40
_MAX_UNUSED_STRIDE_BYTES = 1 << 36

_Sizes = tuple[int, ...]


def geometry(map: TensorMap, argument: Argument) -> Geometry:
    memory = argument.memrefs[map.part]
    read = geometry_reader(map)
    dims, strides = read(memory.address, argument.shape, (memory.shape, memory.strides_bytes))
    return Geometry(map.element_bytes, dims, strides, map.box, map.swizzle_bytes)


def geometry_reader(map: TensorMap) -> Callable[[int, Any, Any], tuple[_Sizes, _Sizes]]:
    """Make the function that gives a map's dims and strides. It runs for every new size.

    It takes an address, the tensor's sizes in elements, and the mapped array's shape and strides.
    """
    inner_axis = map.axes[0]
    pick_dims = _picker(map.axes)
    pick_strides = _picker(map.axes[1:])
    element_bytes = map.element_bytes
    packed_bits = map.packed_bits

    def read(address: int, sizes: Any, extents: Any) -> tuple[_Sizes, _Sizes]:
        shape, strides_bytes = extents
        dims = pick_dims(shape)
        strides = pick_strides(strides_bytes)
        if packed_bits:
            dims = sizes[inner_axis] * packed_bits // 8, *dims[1:]
        if 0 in dims:
            return dims, _with_unused_strides_replaced(dims, strides, element_bytes)
        if 1 in dims:
            strides = _with_unused_strides_replaced(dims, strides, element_bytes)
        if (
            (dims[0] > 1 and strides_bytes[inner_axis] != element_bytes)
            or gcd(address, *strides) % STRIDE_ALIGNMENT_BYTES
            or (strides and not 0 <= min(strides) <= max(strides) < _STRIDE_LIMIT_BYTES)
        ):
            raise ContractError(
                f"argument {map.tensor}: the copy engine needs unit stride along axis {inner_axis}"
                f" of its {map.part}, and an address and other strides that are multiples of 16"
                f" bytes and not negative; it is at {address:#x} with strides of {strides_bytes}",
                fix="pass a dense copy",
            )
        return dims, strides

    return read


def _picker(axes: Sequence[int]) -> Callable[[Any], _Sizes]:
    """As `itemgetter`, but the result is a tuple for any number of axes."""
    if len(axes) > 1:
        return itemgetter(*axes)
    return (lambda items: (items[axes[0]],)) if axes else lambda _: ()


def _with_unused_strides_replaced(dims: _Sizes, strides: _Sizes, element_bytes: int) -> _Sizes:
    """No step is taken along an axis of size 1, or in an empty array, but the driver checks it."""
    is_empty = 0 in dims
    span = dims[0] * element_bytes or 1
    replaced = []
    for size, stride in zip(dims[1:], strides, strict=True):
        if is_empty or size == 1:
            stride = min(align_up(span, STRIDE_ALIGNMENT_BYTES), _MAX_UNUSED_STRIDE_BYTES)
        replaced.append(stride)
        if stride * size > span:
            span = stride * size
    return tuple(replaced)
