"""Bounds on a kernel's size, far above real use, so that a mistake is refused quickly."""

from math import prod

from rocke.errors import CompileError

MAX_SOURCE_BYTES = 4 << 20
MAX_NESTING = 24
MAX_OPERATIONS = 50_000
MAX_UNROLL = 4096
MAX_EVALUATION_STEPS = 500_000
MAX_TEXT_TOKENS = 1_500_000
MAX_NAME_LENGTH = 1000
MAX_RANK = 16
MAX_TILE_ELEMS = 1 << 20
MAX_ELEMS_PER_LANE = 8192
MAX_LANE_INSTRUCTIONS = 500_000


def tile_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) > MAX_RANK:
        raise CompileError(f"{len(shape)} axes are over the limit of {MAX_RANK}", fix="merge some")
    if any(type(size) is not int or size < 1 for size in shape):
        raise CompileError(
            f"{list(shape)} is not the shape of a tile", fix="give integers of 1 or more"
        )
    if prod(shape) > MAX_TILE_ELEMS:
        raise CompileError(
            f"a tile of {list(shape)} is over the limit of {MAX_TILE_ELEMS} elements",
            fix="loop over smaller tiles",
        )
    return shape
