"""Notes on the slow paths that a build took."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from rocke.errors import Location
from rocke.ir.types import Shape

ALIGN_ROWS = "start the tile, the array and each of its rows on a multiple of 16 bytes"
GATHER_ROWS = (
    "index the contiguous axis by an i32 scalar plus rk.arange, and only one other axis by a tile"
)
MAKE_CONTIGUOUS = "pass an array that is contiguous along an axis of the tile"
SHUFFLE_SCALES = 'reorder the scales once, with with_scale_layout("gfx950_shuffled")'

_SHORT_VECTOR_ELEMS = 512


def is_short_vector(shape: Shape) -> bool:
    """Whether handing a tile to other threads costs about what a reduction's totals do."""
    return prod(shape) == max(shape, default=1) <= _SHORT_VECTOR_ELEMS


class Remark(NamedTuple):
    """One slow path: where in the source, what caused it, and what to write instead."""

    at: Location | None
    cause: str
    advice: str
    option: str | None = None
    """The option that it keeps the build from honouring, should that have been given."""

    def __str__(self) -> str:
        place = f"{self.at}: " if self.at else ""
        return f"{place}{self.cause}; {self.advice}"
