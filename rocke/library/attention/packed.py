"""The kernel for few queries: a tile holds all heads of a group, and sees a share of the keys."""

from typing import NamedTuple

from rocke.jit.internal import serve_any_size
from rocke.jit.kernel import kernel
from rocke.language import functions as rk, memory
from rocke.language.values import Tensor, Tile
from rocke.library.arrivals import is_last
from rocke.library.attention.fp64 import redo_rows
from rocke.library.attention.schedule import unit_at
from rocke.library.attention.scores import first_key, key_limit
from rocke.library.attention.sequences import (
    Batch,
    Keys,
    entry,
    is_readable,
    item_count,
    keys_of,
    place,
    sequence_of,
    spoil_margins,
    spoil_rows,
)
from rocke.library.attention.softmax import Span, Sums, attend, normalize, spans_of, spoilt_unless
from rocke.library.attention.splits import combine, save
from rocke.library.shares import even_share


class _Work(NamedTuple):
    item: int
    tile: int
    """Among those of its item."""
    split: int
    splits: int
    place: tuple[int, int]
    """That of the tile's first split, in the partials."""


@kernel
def packed_attention(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float, fp64_scale: float,
    partials: Tensor | None, counters: Tensor,
    lse: Tensor | None = None, sinks: Tensor | None = None,
    window: int | None = None, softcap: float | None = None,
    page_table: Tensor | None = None, lengths: Tensor | None = None,
    q_offsets: Tensor | None = None, k_offsets: Tensor | None = None,
    max_queries: int | None = None, shares: int | None = None, *,
    CAUSAL: rk.Const, NEGATED: rk.Const, BM: rk.Const, D: rk.Const, LOOP: rk.Const,
    GROUP: rk.Const, ROWS: rk.Const, COMBINED: rk.Const, MASKS_ALL: rk.Const,
    PAGE: rk.Const = 0,
) -> None:  # fmt: skip
    """As `flash_attention`. A kv head has a row for each query of each head in its group.

    The grid has a workgroup for each tile of rows and each split of `partials`, which may be None;
    or else for each unit of a schedule with so many `shares`. The last of a tile to finish combines
    the splits, COMBINED splits and rows at a time. A tile's rows from ROWS on are only padding.
    """
    batch = Batch(
        q, k, v, out, lse, sinks, window, softcap, page_table, lengths, q_offsets, k_offsets,
        CAUSAL, PAGE,
    )  # fmt: skip
    block = LOOP.keys
    most_queries = q.shape[2] if max_queries is None else max_queries
    tiles = max(rk.cdiv(GROUP * most_queries, BM), 1)
    work = _work_of(batch, tiles * k.shape[1], partials, shares)
    sequence, split, splits = sequence_of(batch, work.item), work.split, work.splits
    mask, kv_head, top = sequence.mask, work.tile // tiles, work.tile % tiles * BM
    bottom = min(top + BM, GROUP * mask.queries)
    has_known_keys = page_table is None and q_offsets is None

    def place_of(row: Tile | int) -> tuple[Tile | int, Tile | int]:
        """A row's head and query. Past the last row, the query lies outside q."""
        return kv_head * GROUP + row % GROUP, row // GROUP

    def limits_of(first: int, rows: int) -> Tile:
        return key_limit((first + rk.arange(rows)[:, None]) // GROUP, mask)

    def write(sums: Sums, first: int, rows: int) -> Tile:
        """Write so many rows from `first` on, and return the largest magnitude of each."""
        height = sums.acc.shape[0]
        heads, _ = place_of(first + rk.arange(height)[:, None])
        result, logs = normalize(sums, limits_of(first, height), batch, heads)
        result, at = result[:rows], place(batch, *place_of(first + rk.arange(rows)[:, None]))
        memory.scatter(sequence.out, (*at, rk.arange(D)), result.astype(out.dtype))
        if sequence.lse is not None:
            at = place(batch, *place_of(first + rk.arange(height)[:, None]))
            memory.scatter(sequence.lse, at, logs)
        return rk.max(rk.abs(result), 1, keepdims=True)

    def own_sums() -> Sums:
        queries = top // GROUP, (bottom - 1) // GROUP
        first, limit = first_key(queries[0], mask), max(key_limit(queries[1], mask), 0)
        corner = first // block * block if LOOP.in_one_page else first
        start, stop = _share_of(split, splits, corner, limit, block)
        spans = (
            [Span(start, stop, True)] if MASKS_ALL else spans_of(start, stop, queries, mask, block)
        )
        at = place(batch, *place_of(top + rk.arange(BM)[:, None]))
        packed = memory.gather(sequence.q, (*at, rk.arange(D)))
        packed = -packed if NEGATED else packed
        is_right = is_readable(sequence, split, splits)
        keys = Keys(sequence, sequence.k, kv_head, first, limit)
        sums = attend(packed, keys, spans, limits_of(top, BM), scale, LOOP)
        return spoilt_unless(is_right, sums)

    def finish(sums: Sums) -> Tile | float:
        """Return the largest magnitude that this workgroup wrote."""
        if partials is None or (not has_known_keys and splits == 1):
            return rk.max(write(sums, top, ROWS))
        tile, first_split = work.place
        own = (
            partials[tile] if has_known_keys else partials[tile, first_split : first_split + splits]
        )
        save(own, split, sums._replace(acc=sums.acc[:ROWS]))
        if not is_last(counters, work.item * tiles * k.shape[1] + work.tile, splits):
            return 0.0
        together, rows = COMBINED
        magnitudes = rk.zeros((rows, 1))
        for first in range(top, bottom, rows):
            whole = combine(own, first - top, (together, rows, D))
            magnitudes = rk.maximum(magnitudes, write(whole, first, rows))
        return rk.max(magnitudes)

    is_too_long = q_offsets is not None and mask.queries > most_queries
    has_work = has_known_keys or (split < splits and top < bottom and not is_too_long)
    if has_work and not finish(own_sums()) <= out.dtype.largest:
        redo_rows(sequence, fp64_scale, (top, bottom), place_of, D)
    if q_offsets is not None and is_too_long and top == 0 and split == 0 < splits:
        start, stop = entry(q_offsets, work.item), entry(q_offsets, work.item + 1)
        for head in range(kv_head * GROUP, (kv_head + 1) * GROUP):
            spoil_rows(batch, start, stop, head, D)
    spoil_margins(batch, D)


# Keys and splits change from one step of decoding to the next.
serve_any_size(packed_attention, k=2, v=2, partials=1)


def _work_of(batch: Batch, tiles: int, partials: Tensor | None, shares: int | None) -> _Work:
    """`tiles` is the number that an item has."""
    index = rk.program_id(0)
    if shares is None or partials is None:
        splits = 1 if partials is None else partials.shape[1]
        tile = index // splits
        return _Work(tile // tiles, tile % tiles, index % splits, splits, (tile, 0))

    def seen_keys(item: int) -> int:
        keys = max(keys_of(batch, item), 0)
        return keys if batch.window is None else min(keys, batch.window)

    unit = unit_at(index // tiles, seen_keys, item_count(batch), shares, partials.shape[2])
    return _Work(unit.item, index % tiles, unit.split, unit.splits, (index % tiles, unit.place))


def _share_of(split: int, splits: int, start: int, stop: int, block: int) -> tuple[int, int]:
    """One split's share of a run of keys. The shares differ by at most a block."""
    first, last = even_share(rk.cdiv(stop - start, block), splits, split)
    return start + first * block, min(start + last * block, stop)
