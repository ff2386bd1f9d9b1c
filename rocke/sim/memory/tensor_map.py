"""A tensor map: the view of a buffer in global memory that a TMA copy goes through."""

import math
from dataclasses import dataclass

from rocke.errors import InputError
from rocke.sim.memory.global_memory import Buffer

_MAX_BOX = 256
_ALIGNMENT_BYTES = 16


@dataclass(frozen=True, eq=False)
class TensorMap:
    """The argument for a `CUtensorMap` parameter, held to the rules of the driver's encoder.

    Dimensions go from the innermost out, and the innermost has no stride. Unlike the driver's,
    a dimension may be 0. `swizzle_bytes` is 0 for none.
    """

    buffer: Buffer
    element_bytes: int
    dims: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int = 0

    def __post_init__(self) -> None:
        if rule := self._broken_rule():
            raise InputError(
                f"the tensor map of {self.buffer.name} breaks a rule: {rule}",
                fix=f"it has {self.element_bytes}-byte elements, dims {self.dims}, strides "
                f"{self.strides_bytes}, box {self.box} and swizzle {self.swizzle_bytes}",
            )

    def _broken_rule(self) -> str | None:
        rank = len(self.dims)
        if not (1 <= rank <= 5 and len(self.box) == len(self.strides_bytes) + 1 == rank):
            return "it needs 1 to 5 dims, a box size for each, and one stride fewer"
        row_bytes = self.box[0] * self.element_bytes
        is_aligned = self.buffer.array.ctypes.data % _ALIGNMENT_BYTES == 0 or 0 in self.dims
        rules = {
            "elements have 1, 2, 4 or 8 bytes": self.element_bytes in (1, 2, 4, 8),
            "the base is 16-byte aligned": is_aligned,
            "dims are at most 2**32": all(0 <= dim <= 2**32 for dim in self.dims),
            "strides are multiples of 16 bytes below 2**40": all(
                stride in range(0, 2**40, _ALIGNMENT_BYTES)
                for stride in map(int, self.strides_bytes)
            ),
            f"box sizes are 1 to {_MAX_BOX}": all(1 <= size <= _MAX_BOX for size in self.box),
            "the inner box is a multiple of 16 bytes": row_bytes % _ALIGNMENT_BYTES == 0,
            "the swizzle is 0, 32, 64 or 128 bytes": self.swizzle_bytes in (0, 32, 64, 128),
            # The driver also takes a narrower box, but the manual does not say where it lands.
            "the inner box is as wide as the swizzle": self.swizzle_bytes in (0, row_bytes),
        }
        return next((rule for rule, holds in rules.items() if not holds), None)

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box) * self.element_bytes
