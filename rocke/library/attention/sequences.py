"""One sequence of a dense, paged or packed batch. These functions run inside a kernel."""

import math
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.integers import next_power_of_two
from rocke.language import functions as rk, memory
from rocke.language.values import Scalar, Tensor, Tile
from rocke.library.attention.scores import Mask, first_key
from rocke.library.shares import even_share

_MAX_I32 = 2**31 - 1
_CHECKED_KEYS = 4096  # Their pages are checked together, within these limits.
_MIN_CHECKED_PAGES, _MAX_CHECKED_PAGES = 256, 1024
_SPOILT_ROWS = 16


class Batch(NamedTuple):
    """A kernel's arguments. With `page_table`, k and v are caches; with offsets, all are packed."""

    q: Tensor
    k: Tensor
    v: Tensor
    out: Tensor
    lse: Tensor | None
    sinks: Tensor | None
    window: int | None
    softcap: float | None
    page_table: Tensor | None
    lengths: Tensor | None
    q_offsets: Tensor | None
    k_offsets: Tensor | None
    causal: bool
    page_size: int


class Sequence(NamedTuple):
    """Its arrays are [heads, tokens, ...], or [tokens, heads, ...] if the batch is packed."""

    batch: Batch
    q: Tensor
    k: Tensor
    v: Tensor
    """These two stay whole if they are caches."""
    out: Tensor
    lse: Tensor | None
    pages: Tensor | None
    mask: Mask
    is_sound: Tile | bool
    """Whether its length or its offsets make sense. If not, it has no keys."""


def sequence_of(batch: Batch, item: int) -> Sequence:
    q, k, v, out, lse = batch.q, batch.k, batch.v, batch.out, batch.lse
    pages: Tensor | None = None
    is_sound: Tile | bool = True
    if batch.q_offsets is not None and batch.k_offsets is not None:
        top, bottom = entry(batch.q_offsets, item), entry(batch.q_offsets, item + 1)
        first, last = entry(batch.k_offsets, item), entry(batch.k_offsets, item + 1)
        is_sound = _is_range(top, bottom, q.shape[0]) & _is_range(first, last, k.shape[0])
        last = rk.where(is_sound, last, first)
        q, out, k, v = q[top:bottom], out[top:bottom], k[first:last], v[first:last]
        lse = None if lse is None else lse[top:bottom]
        queries, keys = q.shape[0], k.shape[0]
    else:
        queries, keys = q.shape[2], k.shape[2]
        q, out, lse = q[item], out[item], None if lse is None else lse[item]
        if batch.page_table is not None and batch.lengths is not None:
            pages, keys = batch.page_table[item], entry(batch.lengths, item)
            is_sound = (keys >= 0) & (rk.cdiv(keys, batch.page_size) <= pages.shape[0])
            keys = rk.where(is_sound, keys, 0)
        else:
            k, v = k[item], v[item]
    mask = Mask(queries, keys, batch.causal, batch.window)
    return Sequence(batch, q, k, v, out, lse, pages, mask, is_sound)


def item_count(batch: Batch) -> Scalar:
    return batch.q.shape[0] if batch.q_offsets is None else batch.q_offsets.shape[0] - 1


def keys_of(batch: Batch, item: int) -> Scalar:
    """Of a paged or packed batch, unchecked. Beyond the last item, it is not positive."""
    if batch.lengths is not None:
        return entry(batch.lengths, item)
    assert batch.k_offsets is not None
    return max(entry(batch.k_offsets, item + 1), 0) - max(entry(batch.k_offsets, item), 0)


def entry(vector: Tensor, index: Tile | int) -> Scalar:
    """As i32. One that does not fit becomes -1, which is wrong as a length, offset or page."""
    value = vector[index]
    if value.dtype == DType.I32:
        return value
    return rk.where((value >= 0) & (value <= _MAX_I32), value, -1).astype("i32")


def _is_range(start: Scalar, stop: Scalar, size: int) -> Scalar:
    return (start >= 0) & (start <= stop) & (stop <= size)


def of_head(batch: Batch, array: Tensor, head: int) -> Tensor:
    """One head's rows of a sequence's array."""
    return array[head] if batch.q_offsets is None else array[:, head]


def place(batch: Batch, head: Tile | int, token: Tile | int) -> tuple[Tile | int, Tile | int]:
    """The first two indices into a sequence's array."""
    return (head, token) if batch.q_offsets is None else (token, head)


class Keys(NamedTuple):
    """The keys or the values of one kv head, of which only a run is read."""

    sequence: Sequence
    array: Tensor
    head: int
    start: int
    stop: int


def load_keys(keys: Keys, first: int, shape: tuple[int, int], in_one_page: bool = False) -> Tile:
    """The tile from position `first` on, without any tensor scale.

    Slots of a cache outside the run read as zero, since they may hold NaN and 0 * NaN is NaN.
    """
    sequence, array, head, start, stop = keys
    pages, page_size = sequence.pages, sequence.batch.page_size
    if pages is None:
        return memory.load(of_head(sequence.batch, array, head), (first, 0), shape)
    if in_one_page:
        page, corner = entry(pages, first // page_size), first // page_size * page_size
        skipped = 0 if sequence.mask.window is None else rk.maximum(start - corner, 0)
        used = array[page, head, skipped : stop - corner]
        tile = memory.load(used, (first - corner - skipped, 0), shape)
    else:
        positions = first + rk.arange(shape[0])
        ids = rk.where(positions < stop, entry(pages, positions // page_size), -1)
        tile = memory.load_rows(array, (ids, head, positions % page_size, 0), shape)
    return tile if array.tensor_scale is None else tile.without_tensor_scale()


def is_readable(sequence: Sequence, part: int = 0, parts: int = 1) -> Tile | bool:
    """Whether it is sound, and one of `parts` shares of its pages in use lies inside the cache.

    That also brings a split's entries of the table into the cache, ahead of its loop.
    """
    if sequence.pages is None:
        return sequence.is_sound
    page_size, count = sequence.batch.page_size, sequence.k.shape[0]
    corner = first_key(0, sequence.mask) // page_size
    start, stop = even_share(rk.cdiv(sequence.mask.keys, page_size) - corner, parts, part)
    together = next_power_of_two(max(_CHECKED_KEYS // page_size, _MIN_CHECKED_PAGES))
    together = min(together, _MAX_CHECKED_PAGES)
    is_outside = rk.zeros((together,), "bool")
    for first in range(corner + start, corner + stop, together):
        columns = first + rk.arange(together)
        ids = entry(sequence.pages, columns)
        is_outside = is_outside | ((columns < corner + stop) & ((ids < 0) | (ids >= count)))
    return ~rk.max(is_outside) & sequence.is_sound


def spoil_rows(batch: Batch, start: int, stop: int, head: int, size: int) -> None:
    """Give NaN to one head of some tokens of a packed batch, which no tile computes."""
    out, nans = batch.out[start:stop, head], rk.full((_SPOILT_ROWS, size), math.nan)
    for row in range(0, out.shape[0], _SPOILT_ROWS):
        memory.store(out, (row, 0), nans.astype(out.dtype))
        if batch.lse is not None:
            memory.store(batch.lse[start:stop, head], row, rk.full((_SPOILT_ROWS,), math.nan))


def spoil_margins(batch: Batch, size: int) -> None:
    """The same for tokens before the first offset and after the last. All workgroups call it."""
    if batch.q_offsets is not None:
        offsets, tokens = batch.q_offsets, batch.q.shape[0]
        for head in range(rk.program_id(0), batch.q.shape[1], rk.num_programs(0)):
            spoil_rows(batch, 0, entry(offsets, 0), head, size)
            spoil_rows(batch, entry(offsets, offsets.shape[0] - 1), tokens, head, size)
