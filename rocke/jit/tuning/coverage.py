"""How much of each tensor a launch reaches, and thus whether its grid is large enough."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from rocke.formats.codec import Array
from rocke.ir.nodes import Function
from rocke.ir.ops import NumPrograms, ProgramId
from rocke.ir.tensor_ops import TensorWrite
from rocke.jit.tuning.dry_run import DryRun, Visit, sizes_of
from rocke.jit.tuning.placement import Placement
from rocke.runtime.arguments import Argument
from rocke.runtime.launch import Counts

_MAX_CELLS = 1 << 23
_MAX_INFERRED_WORKGROUPS = 1 << 21

Reach = dict[tuple[str, bool], int | None]
"""For each tensor, how many elements are written (True) and read. None is too hard to count."""


class Coverage(NamedTuple):
    reach: Reach
    short: list[tuple[str, bool]]
    """The keys of `reach` of which a larger grid would reach more."""
    unsure: list[str]
    """The tensors in which it is not known where workgroups write."""


def coverage_of(
    function: Function, placement: Placement, arguments: Mapping[str, Argument], grid: Counts
) -> Coverage:
    """What the workgroups of this grid reach, against those of one twice as large each way."""
    x, y, z = grid
    run = DryRun(function, arguments, grid)
    reach = _reach(run.visits, arguments)
    more = _reach(DryRun(function, arguments, grid, (2 * x, 2 * y, 2 * z)).visits, arguments)
    short = [key for key, count in reach.items() if (more[key] or 0) > (count or 0)]
    unsure = [
        visit.tensor
        for visit in run.visits
        for axis in placement.placed_axes.get(visit.op, ())
        if visit.box[axis] is None or more[visit.tensor, True] is None
    ]
    return Coverage(reach, short, unsure)


def covering_grid(
    function: Function, arguments: Mapping[str, Argument], compute_units: int
) -> Counts:
    """The smallest grid that reaches all that any would. It stands in where no grid is given."""
    ops = list(function.body.walk())
    counts = [1, 1, 1]
    # Only with atomics may a further workgroup matter that writes nowhere new.
    with_reads = any(isinstance(op, TensorWrite) and op.is_atomic for op in ops)

    def reach(axis: int, count: int) -> Reach:
        x, y, z = (count if other == axis else counts[other] for other in range(3))
        visits = DryRun(function, arguments, (x, y, z)).visits
        kept = [visit for visit in visits if with_reads or isinstance(visit.op, TensorWrite)]
        return _reach(kept, arguments)

    for axis in sorted({op.axis for op in ops if isinstance(op, ProgramId)}):
        if any(isinstance(op, NumPrograms) and op.axis == axis for op in ops):
            counts[axis] = compute_units  # Any number would do, so it fills the card.
            continue
        limit = _MAX_INFERRED_WORKGROUPS // prod(counts)
        counts[axis] = _least_enough(partial(reach, axis), limit)
    return counts[0], counts[1], counts[2]


def _least_enough(reach: Callable[[int], Reach], limit: int) -> int:
    """The count of workgroups beyond which `reach` no longer grows."""
    enough, most = 1, reach(1)
    while 2 * enough <= limit and (more := reach(2 * enough)) != most:
        enough, most = 2 * enough, more
    counts = range(enough // 2 + 1, enough)
    return counts.start + bisect_left(counts, True, key=lambda count: reach(count) == most)


def _reach(visits: Iterable[Visit], arguments: Mapping[str, Argument]) -> Reach:
    grouped: dict[tuple[str, bool], list[Visit]] = {}
    for visit in visits:
        grouped.setdefault((visit.tensor, isinstance(visit.op, TensorWrite)), []).append(visit)
    return {key: _elements(visits, sizes_of(arguments[key[0]])) for key, visits in grouped.items()}


def _elements(visits: Sequence[Visit], sizes: Sequence[int]) -> int | None:
    """The size of the union of the visits' boxes. An unknown axis counts as reached whole."""
    boxes = []
    for visit in visits:
        ends: list[Array] = []
        runs = visit.weight > 0
        for span, size in zip(visit.box, sizes, strict=True):
            start, length = span or (np.array(0), np.array(size))
            ends += start, start + length
        if np.broadcast(visit.weight, *ends).size > _MAX_CELLS:
            return None
        for start, stop in zip(ends[::2], ends[1::2], strict=True):
            runs = runs & (start < stop)
        runs, *ends = np.broadcast_arrays(runs, *ends)
        boxes.append(np.reshape([end[runs] for end in ends], (len(sizes), 2, runs.sum())))
    return _union_size(np.concatenate(boxes, axis=2)) if sizes else 1


def _union_size(boxes: Array) -> int | None:
    """`boxes` is [axis, start or stop, box]. Their edges cut the tensor into cells."""
    if not boxes.size:
        return 0
    edges = [np.unique(ends) for ends in boxes]
    shape = [len(each) for each in edges]
    if prod(shape) > _MAX_CELLS:
        return None
    cells = [np.searchsorted(*pair) for pair in zip(edges, boxes, strict=True)]
    corners = [np.ravel_multi_index([each[side] for each in cells], shape) for side in (0, 1)]
    _, distinct = np.unique(corners[0] * prod(shape) + corners[1], return_index=True)
    # Each corner counts a box in or out, so that sums along all axes count the boxes over a cell.
    depth = np.zeros(shape, np.int64)
    for corner in product((0, 1), repeat=len(shape)):
        index = tuple(each[side, distinct] for each, side in zip(cells, corner, strict=True))
        np.add.at(depth, index, (-1) ** sum(corner))
    for axis in range(len(shape)):
        depth = depth.cumsum(axis)
    total = (depth > 0).astype(np.int64)
    for each in reversed(edges):
        total = total[..., :-1] @ np.diff(each)
    return int(total)
