"""The launches of a backward pass, and the temporary arrays between them."""

from __future__ import annotations

from math import ceil
from typing import Any, NamedTuple

from rocke.catalog.target import grid_limits, typical_card
from rocke.dtypes import DType
from rocke.integers import align_up, ceil_div
from rocke.jit.bound import BoundLaunch, bound
from rocke.jit.kernel import Kernel
from rocke.library.attention.backward_places import OUTER_SEQUENCES, ROW_BLOCK
from rocke.library.attention.backward_products import key_gradients, query_gradients
from rocke.library.attention.backward_rows import add_shares, row_terms, sink_gradients
from rocke.library.attention.backward_tiling import Tiling, backward_tilings
from rocke.library.attention.order import SECTION_TURNS, cycling_workers, packed_tiles
from rocke.library.attention.problem import HEAD_SIZE_MULTIPLE, Problem
from rocke.runtime.arrays import empty_like_kind

_MAX_THREADS = 1024
_ADDED_ROWS = 16
_SHARE_COST_QUERIES = 512  # Storing and adding a share takes as long as this many queries do.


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


class Plan:
    """Serves arrays of the same signatures, time after time."""

    def __init__(
        self,
        problem: Problem,
        keys: int,
        sinks_dtype: DType | None,
        copies_d_out: bool,
        is_capped: bool,
    ) -> None:
        """`keys` counts those of all sequences, if they are packed."""
        self.problem, self.keys = problem, keys
        self._sinks_dtype, self._copies_d_out = sinks_dtype, copies_d_out
        target, heads, kv_heads = problem.target, problem.heads, problem.kv_heads
        self._is_packed = problem.tokens is not None
        self._items = 1 if self._is_packed else problem.batch
        self._queries = problem.queries if problem.tokens is None else problem.tokens
        self._max_grid = grid_limits(target, _MAX_THREADS)[0]
        self._sizes = sizes = {
            "DK": align_up(problem.key_size or 1, HEAD_SIZE_MULTIPLE),
            "DV": align_up(problem.value_size or 1, HEAD_SIZE_MULTIPLE),
        }

        blocks = self._tiles(self._queries, ROW_BLOCK)
        self._terms_shape = self._items, heads, blocks, 2, ROW_BLOCK
        self._sink_parts_shape = heads, self._items * blocks
        terms = bound(row_terms, DV=sizes["DV"], waves=8, target=target)
        self._terms = BoundLaunch(terms, min(self._items * heads * blocks, self._max_grid))
        self._sinks = BoundLaunch(bound(sink_gradients, target=target), heads)

        for_queries, for_keys, are_apart = backward_tilings(
            target, sizes["DK"], sizes["DV"], self._is_packed, is_capped
        )
        self._for_queries = self._products(query_gradients, for_queries, heads)
        self._shares = self._best_shares(for_keys) if kv_heads else 1
        self._for_keys = [
            self._products(key_gradients, for_keys, kv_heads * self._shares)
            for _ in range(2 if are_apart else 1)
        ]
        adding = bound(add_shares, BN=_ADDED_ROWS, **sizes, target=target)
        self._adding = BoundLaunch(adding, self._items * kv_heads * ceil_div(keys, _ADDED_ROWS))

    def _tiles(self, length: int, rows: int) -> int:
        """Those of one head in one item."""
        if self._is_packed and length:
            return packed_tiles(length, self.problem.batch + OUTER_SEQUENCES, rows)
        return ceil_div(length, rows)

    def _best_shares(self, tiling: Tiling) -> int:
        """Among how many workgroups a group's heads go, so that the device ends soonest."""
        problem = self.problem
        tiles = self._items * problem.kv_heads * self._tiles(self.keys, tiling.rows)

        def time(shares: int) -> float:
            rounds = tiles * shares / problem.compute_units
            # Causal tiles of all lengths even out, but none ends before the longest.
            in_longest = max(rounds / 2, 1) if problem.causal else ceil(rounds)
            adding = max(rounds, 1) * _SHARE_COST_QUERIES if shares > 1 else 0
            return in_longest * (problem.group // shares) * problem.queries + adding

        divisors = (count for count in range(1, problem.group + 1) if problem.group % count == 0)
        return min(divisors, key=time, default=1)

    def _products(self, kernel: Kernel, tiling: Tiling, heads: int) -> BoundLaunch:
        problem, slots = self.problem, self.problem.compute_units
        constants = self._sizes | ({"TERMS_AHEAD": True} if tiling.loads_terms_ahead else {})
        tiled = bound(
            kernel, CAUSAL=problem.causal, BM=tiling.rows, BN=tiling.columns, **constants,
            waves=tiling.waves, stages=tiling.stages, target=problem.target,
        )  # fmt: skip
        rows, columns = self._queries, problem.kv_heads * self.keys
        if kernel is key_gradients:
            rows, columns = self.keys, problem.heads * self._queries
        lengths = self._tiles(rows, tiling.rows)
        tiles = self._items * heads * lengths
        if self._is_packed or not tiles:
            return BoundLaunch(tiled, tiles, (None, None))
        workers = min(tiles, slots) if tiling.is_persistent or tiles > self._max_grid else None
        section = None
        if problem.causal and workers and (cycling := cycling_workers(tiles, lengths, slots)):
            workers = cycling
        elif problem.causal:
            section = min(self._section(heads, columns, lengths), self._items * heads)
        return BoundLaunch(tiled, workers or tiles, (section, workers))

    def _section(self, heads: int, columns: int, lengths: int) -> int:
        """How many heads take their causal tiles together: those whose columns fill half of L2.

        `columns` counts those of all heads of an item.
        """
        problem = self.problem
        item_bytes = 2 * columns * (problem.key_size + problem.value_size)
        fitting = typical_card(problem.target.gfx).l2_bytes // 2 * heads // max(item_bytes, 1)
        needed = ceil_div(SECTION_TURNS * problem.compute_units, lengths)
        return align_up(max(fitting, needed), heads // problem.kv_heads)

    def run(
        self, arrays: Arrays, scale: float, softcap: float | None, window: int | None,
        device: str | None,
    ) -> Gradients:  # fmt: skip
        q, k, v, out, lse, d_out, d_lse, sinks, q_offsets, k_offsets = arrays
        dq, dk, dv = (empty_like_kind(q, each.shape, self.problem.dtype) for each in (q, k, v))
        terms = empty_like_kind(q, self._terms_shape, DType.FP32)
        copy = empty_like_kind(q, d_out.shape, self.problem.dtype) if self._copies_d_out else None
        sink_parts = d_sinks = None
        if self._sinks_dtype:
            sink_parts = empty_like_kind(q, self._sink_parts_shape, DType.FP32)
            d_sinks = empty_like_kind(q, sinks.shape, self._sinks_dtype)
        self._terms((out, lse, d_out, d_lse, sinks, q_offsets, terms, sink_parts, copy), device)
        if self._sinks_dtype:
            self._sinks((sink_parts, d_sinks), device)

        d_out = d_out if copy is None else copy
        inputs = q, k, v, d_out, terms, q_offsets, k_offsets, scale, softcap, window
        self._for_queries((*inputs, dq), device)
        if self._shares == 1:
            self._sum_for_keys(device, inputs, dk, dv)
        else:
            shapes = ((it[0], it[1] * self._shares, *it[2:]) for it in (k.shape, v.shape))
            shares = [empty_like_kind(q, shape, DType.FP32) for shape in shapes]
            self._sum_for_keys(device, inputs, *shares)
            self._adding((*shares, dk, dv), device)
        return Gradients(dq, dk, dv, d_sinks)

    def _sum_for_keys(self, device: str | None, inputs: tuple[Any, ...], dk: Any, dv: Any) -> None:
        outputs = [(dk, dv)] if len(self._for_keys) == 1 else [(dk, None), (None, dv)]
        for launch, own in zip(self._for_keys, outputs, strict=True):
            launch((*inputs, *own), device)
