"""What repeated calls share, and how a call of a new size takes it from another of its class."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from rocke.dtypes import DType
from rocke.ir.types import Shape
from rocke.library.matmul.candidate import Candidate
from rocke.library.matmul.overlap import OverlapCheck
from rocke.library.matmul.size_classes import planned_matrices, planned_rows
from rocke.runtime.extents import dense_layout


class PlannedCall(NamedTuple):
    """What is the same for all calls whose arguments have the same signatures."""

    candidate: Candidate | None
    """None if the output is empty."""
    shape: Shape
    dtype: DType
    scalar_dtype: DType
    check_overlap: OverlapCheck | None


def call_sizes(operands: tuple[Any, ...]) -> tuple[Shape, int, tuple[Any, ...]]:
    """A call's batch and rows, and a key. Its arrays have the ranks of a valid call's.

    The key is equal for two calls of one class, if the shapes of both fit together in one way.
    """
    a, b, out, bias, c, _alpha, _beta, offsets, indices = operands
    *a_batch, rows, k = a.shape
    if indices is not None:
        rows = indices.shape[0]
    *b_batch, b_k, n = b.shape
    key: tuple[Any, ...] = planned_rows(rows, offsets is not None), n, k, b_k
    batch: Shape = ()
    if offsets is not None:
        key += *b_batch, offsets.shape
    elif a_batch == b_batch:
        if batch := tuple(a_batch):
            key += (planned_matrices(prod(batch)),)
    else:
        longer, shorter = (a_batch, b_batch) if len(a_batch) > len(b_batch) else (b_batch, a_batch)
        batch = tuple(map(max, longer, [1] * (len(longer) - len(shorter)) + shorter))
        broadcast = _other_sizes(a_batch, batch), _other_sizes(b_batch, batch)
        key += planned_matrices(prod(batch)), broadcast
    for term in (out, c):
        if term is not None:
            key += (_other_sizes(term.shape, (*batch, rows, n)),)
    if bias is not None:
        key += (_other_sizes(bias.shape, (*batch, rows, n)) if offsets is None else bias.shape,)
    return batch, rows, key


def _other_sizes(shape: Sequence[int], full: Shape) -> tuple[int | None, ...]:
    """A shape with None wherever it has the full size."""
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return tuple([None if size == whole else size for size, whole in pairs])


class Precedent:
    """A planned call, whose kernels serve others with its layout signatures and its sizes' key."""

    def __init__(self, call: PlannedCall, rows: range, matrices: range) -> None:
        """The ranges are those of the sizes that the tuning table treats alike."""
        assert call.candidate
        self._call = call
        self._candidate = call.candidate
        self._rows = rows
        self._matrices = matrices
        self._item_bytes = call.dtype.bits // 8
        self._out_layout = dense_layout(call.shape, self._item_bytes)

    def resized(self, operands: tuple[Any, ...], batch: Shape, rows: int) -> PlannedCall | None:
        """The plan of such a call, or None if it needs other kernels after all."""
        if rows not in self._rows or prod(batch) not in self._matrices:
            return None
        _, shape, dtype, scalar_dtype, check_overlap = self._call
        shape = (*batch, rows, shape[-1])
        if check_overlap:
            check_overlap = check_overlap.resized(operands)
        elif dense_layout(shape, self._item_bytes) != self._out_layout:
            return None
        candidate = self._candidate.resized(operands, batch, rows)
        if candidate is None:
            return None
        return PlannedCall(candidate, shape, dtype, scalar_dtype, check_overlap)
