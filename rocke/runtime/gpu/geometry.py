"""The record of a tensor map's geometry, which the CUDA driver and the simulator both take."""

from __future__ import annotations

from typing import NamedTuple

MAP_BYTES = 128
STRIDE_ALIGNMENT_BYTES = 16


class Geometry(NamedTuple):
    """The sizes of a tensor and of one copy from it, innermost axis first."""

    element_bytes: int
    dims: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    """The innermost axis has none."""
    box: tuple[int, ...]
    swizzle_bytes: int

    def of_one_element(self) -> Geometry:
        """A geometry to stand for an empty memref, since the driver takes no size of 0."""
        rank = len(self.dims)
        return self._replace(dims=(1,) * rank, strides_bytes=(STRIDE_ALIGNMENT_BYTES,) * (rank - 1))
