"""The record of a tensor map's geometry, in the order in which the simulator takes it."""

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
