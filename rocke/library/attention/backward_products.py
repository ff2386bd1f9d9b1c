"""The backward pass's two main kernels. Each computes the weights again, so none needs atomics."""

import math
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.jit.kernel import kernel
from rocke.language import functions as rk, memory
from rocke.language.values import Tensor, Tile
from rocke.library.attention.backward_places import Side, for_each_tile
from rocke.library.attention.backward_rows import LEVEL, MEAN, headroom, load_term
from rocke.library.attention.scores import capped

_LOG2_E = math.log2(math.e)


class _Band(NamedTuple):
    """A row meets the columns from `row + low` up to `row + high`. None is no limit."""

    low: int | None
    high: int | None
    columns: int
    masks_end: bool
    """Whether the columns past the last would do harm."""

    def bounds(self, row: Tile | int) -> tuple[Tile | int, Tile | int]:
        start = 0 if self.low is None else rk.maximum(row + self.low, 0)
        stop = self.columns if self.high is None else rk.minimum(row + self.high, self.columns)
        return start, stop

    def has(self, rows: Tile, first: int, block: int) -> Tile:
        """Which of a block of columns these rows meet."""
        start, stop = self.bounds(rows)
        columns = rk.arange(block)
        if self.low is None:
            return columns < stop - first
        if self.high is None and not self.masks_end:
            return columns >= start - first
        # Before the start, the unsigned difference is huge.
        return (columns - (start - first)).view("u32") < rk.maximum(stop - start, 0).view("u32")

    def spans(self, top: int, rows: int, block: int) -> list[tuple[int, int, bool]]:
        """The runs of blocks that a tile of rows meets, and whether each needs a mask."""
        first_start, first_stop = self.bounds(top)
        last_start, last_stop = self.bounds(top + rows - 1)
        start, spans = first_start // block * block, []
        if self.low is not None:
            inner = rk.cdiv(min(last_start, max(last_stop, start)), block) * block
            spans.append((start, min(inner, last_stop), True))
            start = inner
        if self.high is None and not self.masks_end:
            return [*spans, (start, last_stop, False)]
        inner = max(first_stop // block * block, start)
        return [*spans, (start, inner, False), (inner, last_stop, True)]


def _weights(
    products: Tile, level: Tile, scale: float, softcap: float | None
) -> tuple[Tile, Tile | None]:
    """The softmax's weights with their headroom, and the slope of the soft cap."""
    if softcap is None:
        return rk.exp2(products * (scale * _LOG2_E) + level), None
    shares = capped(products, scale, softcap)
    return rk.exp2(shares * (softcap * _LOG2_E) + level), 1 - shares * shares


def _score_gradients(
    weights: Tile, slope: Tile | None, d_weights: Tile, mean: Tile, dtype: DType
) -> Tile:
    """The scale is left to the sums."""
    d_weights = d_weights * 2.0 ** -headroom(dtype) if headroom(dtype) else d_weights
    return ((weights if slope is None else weights * slope) * (d_weights - mean)).astype(dtype)


@kernel
def query_gradients(
    q: Tensor, k: Tensor, v: Tensor, d_out: Tensor, terms: Tensor,
    q_offsets: Tensor | None, k_offsets: Tensor | None,
    scale: float, softcap: float | None, window: int | None,
    dq: Tensor, section: int | None, workers: int | None,
    CAUSAL: rk.Const, BM: rk.Const, BN: rk.Const, DK: rk.Const, DV: rk.Const,
) -> None:  # fmt: skip
    """A tile holds BM queries of one head, and runs over their keys, BN at a time."""
    q_side, k_side, group = Side(q, q_offsets), Side(k, k_offsets), q.shape[1] // k.shape[1]

    def compute(sequence: int, head: int, top: int) -> None:
        length = k_side.seen_length(sequence)
        high = length - q_side.length(sequence) + 1
        band = _Band(
            None if window is None else high - window, high if CAUSAL else None, length, True
        )
        own_k, own_v = (k_side.rows(each, sequence)(head // group) for each in (k, v))
        queries = memory.load(q_side.rows(q, sequence)(head), (top, 0), (BM, DK))
        d_rows = memory.load(q_side.rows(d_out, sequence)(head), (top, 0), (BM, DV))
        first = q_side.first_block(sequence)
        level, mean = (
            load_term(terms, first, head, top, (BM,), it)[:, None] for it in (LEVEL, MEAN)
        )
        acc = rk.zeros((BM, DK))
        for start, stop, is_masked in band.spans(top, BM, BN):
            for key in range(start, stop, BN):
                keys = memory.load(own_k, (key, 0), (BN, DK))
                values = memory.load(own_v, (key, 0), (BN, DV))
                products, d_weights = rk.mma(queries, keys.T), rk.mma(d_rows, values.T)
                weights, slope = _weights(products, level, scale, softcap)
                if is_masked:
                    is_seen = band.has(top + rk.arange(BM)[:, None], key, BN)
                    weights = rk.where(is_seen, weights, 0)
                d_scores = _score_gradients(weights, slope, d_weights, mean, q.dtype)
                acc = rk.mma(d_scores, keys, acc)
        memory.store(q_side.rows(dq, sequence)(head), (top, 0), (acc * scale).astype(dq.dtype))

    for_each_tile(compute, q_side, q.shape[1], BM, section, workers, is_last_longest=True)


@kernel
def key_gradients(
    q: Tensor, k: Tensor, v: Tensor, d_out: Tensor, terms: Tensor,
    q_offsets: Tensor | None, k_offsets: Tensor | None,
    scale: float, softcap: float | None, window: int | None,
    dk: Tensor | None, dv: Tensor | None, section: int | None, workers: int | None,
    CAUSAL: rk.Const, BM: rk.Const, BN: rk.Const, DK: rk.Const, DV: rk.Const,
    TERMS_AHEAD: rk.Const = False,
) -> None:  # fmt: skip
    """A tile holds BM keys, and runs over the queries of the heads that see them, BN at a time.

    Scores are transposed, so that every product's second operand is loaded. Either gradient may be
    None. They may have more heads than k, and each is then the sum over its share of a group.
    With TERMS_AHEAD, an iteration ends by loading the terms of the next.
    """
    q_side, k_side = Side(q, q_offsets), Side(k, k_offsets)
    shares = next(each for each in (dk, dv) if each is not None).shape[1]
    heads_each = q.shape[1] // shares

    def compute(sequence: int, share: int, top: int) -> None:
        length = q_side.seen_length(sequence)
        low = length - k_side.length(sequence)
        band = _Band(
            low if CAUSAL else None, None if window is None else low + window, length, False
        )
        kv_head = share // (shares // k.shape[1])
        keys = memory.load(k_side.rows(k, sequence)(kv_head), (top, 0), (BM, DK))
        values = memory.load(k_side.rows(v, sequence)(kv_head), (top, 0), (BM, DV))
        q_of, d_out_of = q_side.rows(q, sequence), q_side.rows(d_out, sequence)
        first = q_side.first_block(sequence)

        def term_of(head: int, row: int, term: int) -> Tile:
            return load_term(terms, first, head, row, (1, BN), term)

        def terms_of(head: int, row: int) -> tuple[Tile, Tile]:
            return term_of(head, row, LEVEL), term_of(head, row, MEAN)

        k_acc = rk.zeros(() if dk is None else (BM, DK))
        v_acc = rk.zeros(() if dv is None else (BM, DV))
        for head in range(share * heads_each, (share + 1) * heads_each):
            # Past the last query, the terms make every weight zero.
            for start, stop, is_masked in band.spans(top, BM, BN):
                ahead = terms_of(head, start) if TERMS_AHEAD else None
                for row in range(start, stop, BN):
                    queries = memory.load(q_of(head), (row, 0), (BN, DK))
                    d_rows = memory.load(d_out_of(head), (row, 0), (BN, DV))
                    products = rk.mma(keys, queries.T)
                    if dk is not None:
                        d_weights = rk.mma(values, d_rows.T)
                    level = term_of(head, row, LEVEL) if ahead is None else ahead[LEVEL]
                    weights, slope = _weights(products, level, scale, softcap)
                    if is_masked:
                        is_seen = band.has(top + rk.arange(BM)[:, None], row, BN)
                        weights = rk.where(is_seen, weights, 0)
                    rounded = weights.astype(q.dtype)
                    if dk is not None:
                        mean = term_of(head, row, MEAN) if ahead is None else ahead[MEAN]
                        d_scores = _score_gradients(weights, slope, d_weights, mean, q.dtype)
                    # With both operands rounded first, no tile of fp32 waits through these.
                    if dv is not None:
                        v_acc = rk.mma(rounded, d_rows, v_acc)
                    if dk is not None:
                        k_acc = rk.mma(d_scores, queries, k_acc)
                    if TERMS_AHEAD:
                        ahead = terms_of(head, row + BN)
        for gradient, acc in ((dk, k_acc * scale), (dv, v_acc * 2.0 ** -headroom(q.dtype))):
            if gradient is not None:
                own = k_side.rows(gradient, sequence)(share)
                memory.store(own, (top, 0), acc.astype(gradient.dtype))

    for_each_tile(compute, k_side, shares, BM, section, workers, is_last_longest=False)
