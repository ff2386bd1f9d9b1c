"""What the models of a product's time share: the device, and counts of tiles and bytes."""

from __future__ import annotations

from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.integers import ceil_div
from rocke.ir.types import TensorType
from rocke.library.matmul.config import Config
from rocke.library.matmul.problem import Problem

STREAM = "stream"
SplitK = int | str | None
LARGE_TILE = 128
LONG_ROWS = 2048


class TargetDevice(NamedTuple):
    target: ArchTarget
    compute_units: int


def tile_count(problem: Problem, bm: int, bn: int) -> int:
    """How many tiles have work. For groups it is a guess, since their sizes are not known."""
    down = ceil_div(problem.m, bm)
    if problem.groups:
        busy = max(min(problem.groups, problem.m), 1)
        down = busy * ceil_div(ceil_div(problem.m, busy), bm)
    return problem.matrices * down * ceil_div(problem.n, bn)


def may_split_unasked(problem: Problem, machine: TargetDevice) -> bool:
    mostly_idle = 2 * tile_count(problem, LARGE_TILE, LARGE_TILE) < machine.compute_units
    return mostly_idle and problem.m < LONG_ROWS and problem.groups is None


def row_data_bytes(type: TensorType, depth: int) -> float:
    return depth * (type.dtype.bits if type.axis is not None else max(type.dtype.bits, 8)) / 8


def row_scale_bytes(type: TensorType, depth: int) -> float:
    block = type.block
    return depth * block.scale.bits / block.block_k / block.block_rows / 8 if block else 0


def row_bytes(type: TensorType, depth: int) -> float:
    return row_data_bytes(type, depth) + row_scale_bytes(type, depth)


def bytes_per_stage(problem: Problem, config: Config) -> float:
    a_bytes = config.bm * row_bytes(problem.a, config.bk)
    b_bytes = config.bn * row_bytes(problem.b, config.bk)
    return a_bytes + b_bytes


def operand_bytes(problem: Problem) -> float:
    """What memory must deliver, if each operand is read once."""
    b_columns = problem.n * min(problem.groups or 1, problem.m)
    a_bytes = problem.m * row_bytes(problem.a, problem.k)
    b_bytes = b_columns * row_bytes(problem.b, problem.k)
    return problem.matrices * (a_bytes + b_bytes)
