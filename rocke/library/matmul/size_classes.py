"""The classes of row counts and batch sizes that share one choice of kernel, and one build."""

from __future__ import annotations

from typing import Any

from rocke.integers import align_up
from rocke.ir.assumptions import COMMON_DIVISOR
from rocke.library.matmul.problem import Operands, Problem
from rocke.library.matmul.sizes import LARGE_TILE
from rocke.runtime.arguments import Spec, describe

_SMALLEST_TILE = 16
_ROW_CLASSES_PER_DOUBLING = 8
_BATCH_CLASSES_PER_DOUBLING = 2
_FEW_ROWS = 512


def planned_rows(rows: int, is_grouped: bool) -> int:
    """The largest row count of a class: 16, 32, 64, 128, 256, 384, ..., 2048, 2304, ..."""
    if rows > LARGE_TILE:
        return align_up(_round_up(rows, _ROW_CLASSES_PER_DOUBLING), LARGE_TILE)
    # Even a few rows may each be in another group, with a tile of its own.
    return max(_round_up(rows, 1), 1 if is_grouped else _SMALLEST_TILE)


def planned_matrices(count: int) -> int:
    """The largest batch of a class: 1, 2, 3, 4, 6, 8, 12, ..."""
    return _round_up(count, _BATCH_CLASSES_PER_DOUBLING)


def _round_up(size: int, steps_per_doubling: int) -> int:
    power_below = (1 << max(size - 1, 0).bit_length()) // 2
    return align_up(size, max(power_below // steps_per_doubling, 1))


def largest_of_class(problem: Problem) -> Problem:
    """The problem for which the kernel of all in its class is chosen."""
    return problem._replace(
        m=planned_rows(problem.m, problem.groups is not None),
        batch=problem.batch and (planned_matrices(problem.matrices),),
    )


def of_any_size(operand: Any, axis: int, multiple: int | None = None) -> Spec:
    """A spec with an operand's memory, which promises no other divisor of its size along `axis`."""
    argument = describe("operand", operand)
    shape = list(argument.shape)
    shape[axis] = multiple
    return Spec(argument._replace(shape=tuple(shape)))


def has_whole_vectors(problem: Problem) -> bool:
    """Whether a's vectors run down its columns and none is cut, which spares the loop a patch."""
    return problem.form[0] == "t" and not problem.is_gathered and problem.m % COMMON_DIVISOR == 0


def of_any_rows(operands: Operands, problem: Problem) -> Operands:
    """The operands as the compiler is shown them, so that its kernel takes any number of rows."""
    shown = {
        name: of_any_size(operand, -2)
        for name in ("out", "bias", "c")
        if (operand := getattr(operands, name)) is not None
        and len(describe(name, operand).shape) > 1
    }
    if problem.is_gathered:
        shown["rows"] = of_any_size(operands.rows, 0)
    a = of_any_size(operands.a, -2, COMMON_DIVISOR if has_whole_vectors(problem) else None)
    return operands._replace(
        a=_without_aligned_columns(a) if problem.m <= _FEW_ROWS else a, **shown
    )


def _without_aligned_columns(a: Spec) -> Spec:
    """Hide the alignment of scales that are stored column by column, which each row changes."""
    argument = describe("a", a)
    unaligned = {
        part: memory._replace(address=memory.item_bytes)
        for part, memory in argument.memrefs.items()
        if part != "data"
        and memory.strides_bytes[-2] == memory.item_bytes
        and memory.shape[-1] != 1
    }
    return Spec(argument._replace(memrefs=argument.memrefs | unaligned))
