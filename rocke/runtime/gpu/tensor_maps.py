"""The geometry of a tensor map, worked out once for the CUDA driver and for the simulator."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any, NamedTuple

from rocke.errors import ContractError

if TYPE_CHECKING:
    from rocke.ir.lane import TensorMap
    from rocke.runtime.arguments import Argument

MAP_BYTES = 128
_ALIGNMENT_BYTES = 16
_STRIDE_LIMIT_BYTES = 1 << 40


class Geometry(NamedTuple):
    """Innermost axis first. That axis has no stride."""

    element_bytes: int
    dims: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int

    def of_one_element(self) -> Geometry:
        """Stands for an empty memref, since the driver takes no size of 0."""
        rank = len(self.dims)
        return self._replace(dims=(1,) * rank, strides_bytes=(_ALIGNMENT_BYTES,) * (rank - 1))


def geometry(map: TensorMap, argument: Argument) -> Geometry:
    memory = argument.memrefs[map.part]
    dims = [memory.shape[axis] or 0 for axis in map.axes]
    if map.packed_bits:
        dims[0] = (argument.shape[map.axes[0]] or 0) * map.packed_bits // 8
    steps = [memory.strides_bytes[axis] or 0 for axis in map.axes]
    is_empty, strides = 0 in dims, []
    span = dims[0] * map.element_bytes
    for size, stride in zip(dims[1:], steps[1:], strict=True):
        if is_empty or size == 1:  # no step is ever taken, but the driver checks it
            stride = min(-(-max(span, 1) // _ALIGNMENT_BYTES), 1 << 32) * _ALIGNMENT_BYTES
        strides.append(stride)
        span = max(span, stride * size)
    if not is_empty and (
        (dims[0] > 1 and steps[0] != map.element_bytes)
        or any(n % _ALIGNMENT_BYTES for n in (memory.address, *strides))
        or not all(0 <= stride < _STRIDE_LIMIT_BYTES for stride in strides)
    ):
        raise ContractError(
            f"argument {map.tensor}: the copy engine needs unit stride along axis {map.axes[0]} of"
            f" its {map.part}, and an address and other strides that are multiples of 16 bytes and"
            f" not negative; it is at {memory.address:#x} with strides of {memory.strides_bytes}",
            fix="pass a dense copy",
        )
    return Geometry(map.element_bytes, tuple(dims), tuple(strides), map.box, map.swizzle_bytes)


def aligned_buffer(size_bytes: int) -> Any:
    """A zeroed ctypes array at an address where a tensor map may start."""
    room = ctypes.create_string_buffer(size_bytes + MAP_BYTES)
    return (ctypes.c_char * size_bytes).from_buffer(room, -ctypes.addressof(room) % MAP_BYTES)
