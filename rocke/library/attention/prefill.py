"""The kernel for many queries: a tile holds neighbouring queries of one head, and sees all keys."""

from rocke.jit.kernel import kernel
from rocke.language import functions as rk, memory
from rocke.language.values import Tensor, Tile
from rocke.library.attention import order
from rocke.library.attention.fp64 import redo_rows
from rocke.library.attention.softmax import attend, key_limit, normalize, spans_of


@kernel
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float, fp64_scale: float,
    section: int | None, workers: int | None,
    CAUSAL: rk.Const, NEGATED: rk.Const, BM: rk.Const, BN: rk.Const, D: rk.Const,
) -> None:  # fmt: skip
    """softmax(scale * q @ k.T) @ v, for a positive scale; with NEGATED, for minus that scale.

    The grid has `workers` workgroups, or with None one for each tile. Without a `section`, tiles go
    in their own order. Rows for which fp32 does not suffice are computed again, with the signed
    `fp64_scale`.
    """
    heads, group = q.shape[1], q.shape[1] // k.shape[1]
    per_matrix = max(rk.cdiv(q.shape[2], BM), 1)
    tiles = order.Tiles(q.shape[0] * heads, per_matrix, 1 if section is None else section)

    def origin_of(work: int) -> tuple[int, int, int]:
        if section is None:
            matrix, tile = order.in_turn(work, tiles)
        elif workers is None:
            matrix, tile = order.longest_first(work, tiles)
        else:
            matrix, tile = order.balanced(work, tiles, workers)
        return matrix // heads, matrix % heads, tile * BM

    def compute(work: int) -> Tile:
        """Write a tile, and return each row's largest magnitude."""
        batch, head, row = origin_of(work)
        queries = memory.load(q, (batch, head, row, 0), (BM, D))
        queries = -queries if NEGATED else queries
        limits = key_limit(row + rk.arange(BM)[:, None], q, k, CAUSAL)
        first_limit, last_limit = (
            key_limit(row, q, k, CAUSAL),
            key_limit(row + BM - 1, q, k, CAUSAL),
        )
        spans = spans_of(0, last_limit, first_limit, BN)
        sums = attend(queries, k, v, (batch, head // group), spans, limits, scale, BN)
        result = normalize(sums, limits)
        memory.store(out, (batch, head, row, 0), result.astype(out.dtype))
        return rk.max(rk.abs(result), 1, keepdims=True)

    def redo(work: int) -> None:
        batch, head, top = origin_of(work)
        rows = top, min(top + BM, q.shape[2])
        redo_rows(q, k, v, out, fp64_scale, batch, rows, lambda row: (head, row), CAUSAL, D)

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
