"""Works out a tensor map's geometry from an argument, and checks that TMA can copy from it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rocke.errors import ContractError
from rocke.integers import align_up
from rocke.runtime.gpu.geometry import STRIDE_ALIGNMENT_BYTES, Geometry

if TYPE_CHECKING:
    from rocke.ir.lane import TensorMap
    from rocke.runtime.arguments import Argument

_STRIDE_LIMIT_BYTES = 1 << 40
_MAX_UNUSED_STRIDE_BYTES = 1 << 36


def geometry(map: TensorMap, argument: Argument) -> Geometry:
    memory = argument.memrefs[map.part]
    dims = [memory.shape[axis] or 0 for axis in map.axes]
    if map.packed_bits:
        dims[0] = (argument.shape[map.axes[0]] or 0) * map.packed_bits // 8
    inner_stride, *outer_strides = (memory.strides_bytes[axis] or 0 for axis in map.axes)
    is_empty = 0 in dims
    strides = []
    span = dims[0] * map.element_bytes
    for size, stride in zip(dims[1:], outer_strides, strict=True):
        if is_empty or size == 1:  # no step is ever taken, but the driver checks it
            stride = min(align_up(max(span, 1), STRIDE_ALIGNMENT_BYTES), _MAX_UNUSED_STRIDE_BYTES)
        strides.append(stride)
        span = max(span, stride * size)
    if not is_empty and (
        (dims[0] > 1 and inner_stride != map.element_bytes)
        or any(n % STRIDE_ALIGNMENT_BYTES for n in (memory.address, *strides))
        or not all(0 <= stride < _STRIDE_LIMIT_BYTES for stride in strides)
    ):
        raise ContractError(
            f"argument {map.tensor}: the copy engine needs unit stride along axis {map.axes[0]} of"
            f" its {map.part}, and an address and other strides that are multiples of 16 bytes and"
            f" not negative; it is at {memory.address:#x} with strides of {memory.strides_bytes}",
            fix="pass a dense copy",
        )
    return Geometry(map.element_bytes, tuple(dims), tuple(strides), map.box, map.swizzle_bytes)
