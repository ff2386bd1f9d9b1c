"""The online softmax that every attention kernel runs. These functions run inside a kernel.

examples/flash_attention.py shows the same loop; a test keeps them alike.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rocke.language import functions as rk, memory
from rocke.language.values import Scalar, Tensor, Tile

NO_PEAK = -1e38
"""The peak of a row that has seen no key. It is finite, to avoid inf - inf."""
_MAX_PEAK = 2.0**15  # Beyond it, the last bit of an fp32 score shows in its weight.


class Sums(NamedTuple):
    """What a tile of rows has seen so far. A key's weight is 2 ** (its score - `peak`)."""

    peak: Tile
    total: Tile
    """The sum of the weights."""
    acc: Tile
    """The sum of the values, each times its weight."""


class Span(NamedTuple):
    """A run of keys that starts on a whole block."""

    start: int
    stop: int
    is_masked: bool
    """If not, every row sees all of them."""


def no_sums(rows: int, size: int) -> Sums:
    return Sums(rk.full((rows, 1), NO_PEAK), rk.zeros((rows, 1)), rk.zeros((rows, size)))


def key_limit(query: Tile | int, q: Tensor, k: Tensor, causal: bool) -> Scalar:
    """A query, or each of a tile of them, sees the keys before this limit. It may be negative."""
    length = k.shape[2]
    return rk.minimum(query + (1 + length - q.shape[2]), length) if causal else length


def spans_of(start: int, stop: int, first_limit: int, block: int) -> list[Span]:
    """Cut a run of keys in two: the blocks that lie before `first_limit` need no mask."""
    middle = max(min(first_limit, stop), start) // block * block
    return [Span(start, middle, False), Span(middle, stop, True)]


def attend(
    queries: Tile, k: Tensor, v: Tensor, matrix: tuple[int, int],
    spans: Sequence[Span], limits: Tile, scale: float, block: int,
) -> Sums:  # fmt: skip
    """Run a tile of queries over keys of one batch and kv head, `block` at a time.

    Each row sees the keys before its limit. `scale` is positive.
    """
    rows, size = queries.shape
    scale = scale * math.log2(math.e)
    # The largest weight is at least 2^headroom and not 1, so that small ones survive in v's dtype.
    # It may grow by 2^slack before its row's peak moves, so that acc seldom needs rescaling.
    headroom, slack = 12 if v.dtype.largest < 2**16 else 40, 3.75
    peak, total, acc = no_sums(rows, size)
    for start, stop, is_masked in spans:
        for key in range(start, stop, block):
            scores = rk.mma(queries, memory.load(k, (*matrix, key, 0), (block, size)).T)
            if is_masked:
                scores = rk.where(key + rk.arange(block) < limits, scores, -math.inf)
            highest = rk.max(scores, 1, keepdims=True) * scale - headroom
            new_peak = rk.where(highest <= peak + slack, peak, highest)
            weights, decay = rk.exp2(scores * scale - new_peak), rk.exp2(peak - new_peak)
            total, peak = total * decay + rk.sum(weights, 1, keepdims=True), new_peak
            values = memory.load(v, (*matrix, key, 0), (block, size))
            acc = rk.mma(weights.astype(v.dtype), values, acc * decay)
    return Sums(peak, total, acc)


def normalize(sums: Sums, limits: Tile) -> Tile:
    """The result in fp32. A row whose scores are beyond fp32's reach is NaN, to be redone."""
    is_right = (limits <= 0) | (rk.abs(sums.peak) < _MAX_PEAK)
    factor = rk.where(sums.total == 0, 0, 1 / sums.total)
    return sums.acc * rk.where(is_right, factor, math.nan)
