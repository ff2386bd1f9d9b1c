"""The kernel for many queries: a tile holds neighbouring queries of one head, and sees all keys."""

from rocke.jit.kernel import kernel
from rocke.language import functions as rk, memory
from rocke.language.values import Tensor, Tile
from rocke.library.attention import order
from rocke.library.attention.fp64 import redo_rows
from rocke.library.attention.scores import first_key, key_limit
from rocke.library.attention.sequences import (
    Batch,
    Keys,
    Sequence,
    is_readable,
    item_count,
    of_head,
    sequence_of,
    spoil_margins,
)
from rocke.library.attention.softmax import attend, normalize, spans_of, spoilt_unless


@kernel
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float, fp64_scale: float,
    section: int | None, workers: int | None,
    lse: Tensor | None = None, sinks: Tensor | None = None,
    window: int | None = None, softcap: float | None = None,
    page_table: Tensor | None = None, lengths: Tensor | None = None,
    q_offsets: Tensor | None = None, k_offsets: Tensor | None = None, *,
    CAUSAL: rk.Const, NEGATED: rk.Const, BM: rk.Const, D: rk.Const, LOOP: rk.Const,
    PAGE: rk.Const = 0,
) -> None:  # fmt: skip
    """softmax(scale * q @ k.T) @ v, for a positive scale; with NEGATED, for minus that scale.

    The grid has `workers` workgroups, or with None one for each tile. Without a `section`, tiles go
    in their own order. Rows for which fp32 does not suffice are computed again, with the signed
    `fp64_scale`. Caches have pages of PAGE keys.
    """
    batch = Batch(
        q, k, v, out, lse, sinks, window, softcap, page_table, lengths, q_offsets, k_offsets,
        CAUSAL, PAGE,
    )  # fmt: skip
    block = LOOP.keys
    heads, group = q.shape[1], q.shape[1] // k.shape[1]
    if q_offsets is None:
        matrices, per_matrix = q.shape[0] * heads, max(rk.cdiv(q.shape[2], BM), 1)
    else:
        matrices, per_matrix = heads, order.packed_tiles(q.shape[0], item_count(batch), BM)
    tiles = order.Tiles(matrices, per_matrix, 1 if section is None else section)

    def origin_of(work: int) -> tuple[Sequence, int, int]:
        if section is None:
            matrix, tile = order.in_turn(work, tiles)
        elif workers is None:
            matrix, tile = order.longest_first(work, tiles)
        else:
            matrix, tile = order.balanced(work, tiles, workers)
        item, tile = (
            (matrix // heads, tile) if q_offsets is None else order.owner(tile, q_offsets, BM)
        )
        return sequence_of(batch, item), matrix % heads, tile * BM

    def compute_tile(sequence: Sequence, head: int, row: int) -> Tile:
        mask, last = sequence.mask, row + BM - 1
        queries = memory.load(of_head(batch, sequence.q, head), (row, 0), (BM, D))
        queries = -queries if NEGATED else queries
        limits = key_limit(row + rk.arange(BM)[:, None], mask)
        keys = Keys(
            sequence, sequence.k, head // group, first_key(row, mask), key_limit(last, mask)
        )
        is_in_cache = page_table is not None and not LOOP.in_one_page
        start = keys.start if is_in_cache else keys.start // block * block
        spans = spans_of(start, keys.stop, (row, last), mask, block)
        is_right = is_readable(sequence)
        sums = attend(queries, keys, spans, limits, scale, LOOP)
        result, logs = normalize(spoilt_unless(is_right, sums), limits, batch, head)
        memory.store(of_head(batch, sequence.out, head), (row, 0), result.astype(out.dtype))
        if sequence.lse is not None:
            memory.store(of_head(batch, sequence.lse, head), row, logs[:, 0])
        return rk.max(rk.abs(result), 1, keepdims=True)

    def compute(work: int) -> Tile:
        """Write a tile, and return each row's largest magnitude."""
        sequence, head, row = origin_of(work)
        if q_offsets is None or 0 <= row < sequence.mask.queries:
            return compute_tile(sequence, head, row)
        return rk.zeros((BM, 1))

    def redo(work: int) -> None:
        sequence, head, top = origin_of(work)
        rows = top, min(top + BM, sequence.mask.queries)
        redo_rows(sequence, fp64_scale, rows, lambda row: (head, row), D)

    # Waves exchange their magnitudes once, after the last tile.
    first, total = rk.program_id(0), tiles.matrices * tiles.per_matrix
    if workers is None:
        if not rk.max(compute(first)) <= out.dtype.largest:
            redo(first)
    else:
        magnitudes = rk.zeros((BM, 1))
        for work in range(first, total, workers):
            magnitudes = rk.maximum(magnitudes, compute(work))
        if not rk.max(magnitudes) <= out.dtype.largest:
            for work in range(first, total, workers):
                redo(work)
    spoil_margins(batch, D)
