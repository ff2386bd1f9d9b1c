"""The kernel for few queries: a tile holds all heads of a group, and sees a share of the keys."""

from rocke.jit.internal import serve_any_size
from rocke.jit.kernel import kernel
from rocke.language import functions as rk, memory
from rocke.language.values import Tensor, Tile
from rocke.library.arrivals import is_last
from rocke.library.attention.fp64 import redo_rows
from rocke.library.attention.softmax import Span, attend, key_limit, normalize, spans_of
from rocke.library.attention.splits import combine, save
from rocke.library.shares import even_share


@kernel
def packed_attention(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float, fp64_scale: float,
    partials: Tensor | None, counters: Tensor,
    CAUSAL: rk.Const, NEGATED: rk.Const, BM: rk.Const, BN: rk.Const, D: rk.Const,
    GROUP: rk.Const, ROWS: rk.Const, COMBINED: rk.Const, MASKS_ALL: rk.Const,
) -> None:  # fmt: skip
    """As `flash_attention`. A kv head has a row for each query of each head in its group.

    The grid has a workgroup for each tile of rows and each split of `partials`, which may be None.
    The last of a tile to finish combines them, COMBINED splits and rows at a time. A tile's rows
    from ROWS on are only padding.
    """
    kv_heads = k.shape[1]
    splits = 1 if partials is None else partials.shape[1]
    tile, split = rk.program_id(0) // splits, rk.program_id(0) % splits
    tiles = max(rk.cdiv(GROUP * q.shape[2], BM), 1)
    batch, kv_head, top = tile // tiles // kv_heads, tile // tiles % kv_heads, tile % tiles * BM
    bottom = min(top + BM, GROUP * q.shape[2])

    def place_of(row: Tile | int) -> tuple[Tile | int, Tile | int]:
        """A row's head and query. Past the last row, the query lies outside q."""
        return kv_head * GROUP + row % GROUP, row // GROUP

    def limits_of(first: int, rows: int) -> Tile:
        return key_limit((first + rk.arange(rows)[:, None]) // GROUP, q, k, CAUSAL)

    def write(result: Tile, first: int) -> Tile:
        """Write the rows from `first` on, and return the largest magnitude of each."""
        heads, queries = place_of(first + rk.arange(result.shape[0])[:, None])
        memory.scatter(out, (batch, heads, queries, rk.arange(D)), result.astype(out.dtype))
        return rk.max(rk.abs(result), 1, keepdims=True)

    last_limit = key_limit((bottom - 1) // GROUP, q, k, CAUSAL)
    start, stop = _keys_of(split, splits, max(last_limit, 0), BN)
    if MASKS_ALL:
        spans = [Span(start, stop, True)]
    else:
        spans = spans_of(start, stop, key_limit(top // GROUP, q, k, CAUSAL), BN)
    heads, queries = place_of(top + rk.arange(BM)[:, None])
    packed = memory.gather(q, (batch, heads, queries, rk.arange(D)))
    packed = -packed if NEGATED else packed
    limits = limits_of(top, BM)
    sums = attend(packed, k, v, (batch, kv_head), spans, limits, scale, BN)

    if partials is None:
        magnitudes = write(normalize(sums, limits)[:ROWS], top)
    else:
        save(partials, tile, split, sums._replace(acc=sums.acc[:ROWS]))
        if not is_last(counters, tile, splits):
            return
        together, rows = COMBINED
        magnitudes = rk.zeros((rows, 1))
        for first in range(top, bottom, rows):
            whole = combine(partials, tile, first - top, (together, rows, D))
            result = normalize(whole, limits_of(first, rows))
            magnitudes = rk.maximum(magnitudes, write(result, first))
    if not rk.max(magnitudes) <= out.dtype.largest:
        redo_rows(q, k, v, out, fp64_scale, batch, (top, bottom), place_of, CAUSAL, D)


# Keys and splits change from one step of decoding to the next.
serve_any_size(packed_attention, k=2, v=2, partials=1)


def _keys_of(split: int, splits: int, length: int, block: int) -> tuple[int, int]:
    """The keys of one split. The shares differ by at most a block."""
    start, stop = even_share(rk.cdiv(length, block), splits, split)
    return start * block, min(stop * block, length)
