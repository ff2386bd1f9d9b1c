"""The launches of a backward pass, and the temporary arrays between them."""

from __future__ import annotations

from functools import cache
from math import gcd
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.catalog.target import grid_limits, typical_card
from rocke.dtypes import DType
from rocke.integers import align_up, ceil_div
from rocke.jit.bound import BoundKernel
from rocke.jit.kernel import Kernel
from rocke.library.attention.backward_places import OUTER_SEQUENCES, ROW_BLOCK
from rocke.library.attention.backward_products import key_gradients, query_gradients
from rocke.library.attention.backward_rows import add_shares, row_terms, sink_gradients
from rocke.library.attention.backward_tiling import Tiling, Tilings
from rocke.runtime.arrays import empty_like_kind
from rocke.runtime.launch import Repeat

Shape = tuple[int, ...]

_HEAD_SIZE_MULTIPLE = 32
_MAX_THREADS = 1024
_ADDED_ROWS = 16
_SECTION_TURNS = 4  # With fewer tiles a worker in the last section, the workers end unevenly.
_CYCLING_TURNS = 3  # Times the number of tiles in a sequence.
_SHARE_COST_ROWS = 512  # Storing and adding a share takes as long as this many queries do.


class Problem(NamedTuple):
    target: ArchTarget
    compute_units: int
    dtype: DType
    q: Shape
    k: Shape
    v: Shape
    sequences: int | None
    """None unless they are packed."""
    max_queries: int
    causal: bool
    sinks_dtype: DType | None
    copies_d_out: bool

    @property
    def head_sizes(self) -> dict[str, int]:
        """Those of the tiles."""
        sizes = {"DK": self.k[-1], "DV": self.v[-1]}
        return {name: align_up(size or 1, _HEAD_SIZE_MULTIPLE) for name, size in sizes.items()}

    def tiles(self, shape: Shape, block: int) -> tuple[int, int]:
        """The items of q or k, and the tiles of one head in each."""
        if self.sequences is None:
            return shape[0], ceil_div(shape[2], block)
        return 1, shape[0] // block + self.sequences + OUTER_SEQUENCES if shape[0] else 0


class Arrays(NamedTuple):
    q: Any
    k: Any
    v: Any
    out: Any
    lse: Any
    d_out: Any
    d_lse: Any
    sinks: Any
    q_offsets: Any = None
    k_offsets: Any = None


class Gradients(NamedTuple):
    dq: Any
    dk: Any
    dv: Any
    d_sinks: Any
    """None without sinks."""


@cache
def _bound(kernel: Kernel, **keywords: Any) -> BoundKernel:
    return BoundKernel(kernel, keywords)


class _Launch:
    def __init__(
        self, kernel: BoundKernel, grid: int, last_arguments: tuple[Any, ...] = ()
    ) -> None:
        self._kernel, self._grid, self._last_arguments = kernel, grid, last_arguments
        self._repeat: Repeat | None = None

    def run(self, device: str | None, *first_arguments: Any) -> None:
        arguments = *first_arguments, *self._last_arguments
        if repeat := self._repeat:
            repeat(self._grid, arguments)
        elif self._grid:
            self._repeat = self._kernel.launch(self._grid, arguments, device)


class Plan:
    """Serves arrays of the same signatures, time after time."""

    def __init__(self, problem: Problem, tilings: Tilings) -> None:
        self._problem = problem
        target, heads, kv_heads = problem.target, problem.q[1], problem.k[1]
        self._max_grid = grid_limits(target, _MAX_THREADS)[0]
        sizes = problem.head_sizes

        items, blocks = problem.tiles(problem.q, ROW_BLOCK)
        self._terms_shape = items, heads, blocks, 2, ROW_BLOCK
        self._sink_parts_shape = heads, items * blocks
        terms = _bound(row_terms, DV=sizes["DV"], waves=8, target=target)
        self._terms = _Launch(terms, min(items * heads * blocks, self._max_grid))
        self._sinks = _Launch(_bound(sink_gradients, target=target), heads)

        self._queries = self._products(query_gradients, tilings.queries, problem.q, heads)
        self._shares = _shares(problem, tilings.keys)
        self._keys = [
            self._products(key_gradients, tilings.keys, problem.k, kv_heads * self._shares)
            for _ in range(1 + tilings.are_apart)
        ]
        items, keys = (problem.k[0], problem.k[2]) if len(problem.k) == 4 else (1, problem.k[0])
        adding = _bound(add_shares, BN=_ADDED_ROWS, **sizes, target=target)
        self._adding = _Launch(adding, items * kv_heads * ceil_div(keys, _ADDED_ROWS))

    def _products(self, kernel: Kernel, tiling: Tiling, shape: Shape, heads: int) -> _Launch:
        problem = self._problem
        bound = _bound(
            kernel, CAUSAL=problem.causal, BM=tiling.rows, BN=tiling.columns, **problem.head_sizes,
            waves=tiling.waves, stages=tiling.stages, target=problem.target,
        )  # fmt: skip
        items, lengths = problem.tiles(shape, tiling.rows)
        tiles, slots = items * heads * lengths, problem.compute_units * tiling.resident
        if problem.sequences is not None or not tiles:
            return _Launch(bound, tiles, (None, None))
        is_persistent = tiling.is_persistent or tiles > self._max_grid
        workers = min(tiles, slots) if is_persistent else None
        section = None
        if problem.causal and workers and tiles >= _CYCLING_TURNS * lengths * slots:
            # Each worker meets every length in turn.
            workers = next(count for count in range(slots, 0, -1) if gcd(count, lengths) == 1)
        elif problem.causal:
            section = min(self._section(kernel, heads, lengths, workers), items * heads)
        return _Launch(bound, workers or tiles, (section, workers))

    def _section(self, kernel: Kernel, heads: int, lengths: int, workers: int | None) -> int:
        """How many heads take their causal tiles together: those whose columns fill half of L2."""
        problem = self._problem
        other = problem.k if kernel is query_gradients else problem.q
        all_bytes = 2 * other[1] * other[2] * (problem.k[-1] + problem.v[-1])
        section = typical_card(problem.target.gfx).l2_bytes // 2 * heads // max(all_bytes, 1)
        needed = ceil_div(_SECTION_TURNS * (workers or problem.compute_units), lengths)
        return align_up(max(section, needed), max(heads // problem.k[1], 1))

    def run(
        self, arrays: Arrays, scale: float, softcap: float | None, window: int | None,
        device: str | None,
    ) -> Gradients:  # fmt: skip
        problem = self._problem
        q, k, v, out, lse, d_out, d_lse, sinks, q_offsets, k_offsets = arrays
        terms = empty_like_kind(q, self._terms_shape, DType.FP32)
        copy = empty_like_kind(q, d_out.shape, problem.dtype) if problem.copies_d_out else None
        sink_parts = d_sinks = None
        if problem.sinks_dtype:
            sink_parts = empty_like_kind(q, self._sink_parts_shape, DType.FP32)
            d_sinks = empty_like_kind(q, problem.q[1:2], problem.sinks_dtype)
        self._terms.run(device, out, lse, d_out, d_lse, sinks, q_offsets, terms, sink_parts, copy)

        d_out = d_out if copy is None else copy
        inputs = q, k, v, d_out, terms, q_offsets, k_offsets, scale, softcap, window
        dq = empty_like_kind(q, problem.q, problem.dtype)
        self._queries.run(device, *inputs, dq)

        dk, dv = sums = [empty_like_kind(q, it, problem.dtype) for it in (problem.k, problem.v)]
        if self._shares > 1:
            shapes = ((it[0], it[1] * self._shares, *it[2:]) for it in (problem.k, problem.v))
            sums = [empty_like_kind(q, shape, DType.FP32) for shape in shapes]
        if len(self._keys) == 1:
            self._keys[0].run(device, *inputs, *sums)
        else:
            self._keys[0].run(device, *inputs, sums[0], None)
            self._keys[1].run(device, *inputs, None, sums[1])
        if self._shares > 1:
            self._adding.run(device, *sums, dk, dv)
        if problem.sinks_dtype:
            self._sinks.run(device, sink_parts, d_sinks)
        return Gradients(dq, dk, dv, d_sinks)


def _shares(problem: Problem, tiling: Tiling) -> int:
    """Among how many workgroups a group's heads are divided, so that the device ends soonest."""
    items, lengths = problem.tiles(problem.k, tiling.rows)
    tiles, group = items * problem.k[1] * lengths, problem.q[1] // max(problem.k[1], 1)
    slots, queries = problem.compute_units * tiling.resident, problem.max_queries

    def time(shares: int) -> float:
        rounds, longest = tiles * shares / slots, group // shares * queries
        if problem.causal:  # Tiles of all lengths even out, if the longest are not too long.
            work = max(rounds / 2 + 0.05, 1) * longest
        else:
            work = ceil_div(tiles * shares, slots) * longest
        return work + (max(rounds, 1) * _SHARE_COST_ROWS if shares > 1 else 0)

    return min((count for count in range(1, group + 1) if group % count == 0), key=time, default=1)
