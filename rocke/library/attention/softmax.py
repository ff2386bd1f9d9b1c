"""The online softmax that every attention kernel runs. These functions run inside a kernel.

examples/flash_attention.py shows the same loop; a test keeps them alike.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.formats import BlockFormat
from rocke.language import functions as rk
from rocke.language.values import Tensor, Tile
from rocke.library.attention.scores import Mask, capped, first_key, is_seen, key_limit
from rocke.library.attention.sequences import Batch, Keys, load_keys

NO_PEAK = -1e38
"""The peak of a row that has seen no key. It is finite, to avoid inf - inf."""
_MAX_PEAK = 2.0**15  # Beyond it, the last bit of an fp32 score shows in its weight.
_MIN_FACTOR, _MAX_FACTOR = 2.0**-120, 2.0**64  # Of a scale times the keys' tensor scale.
_MAX_SCALED_QUERY = 2.0**9  # Beyond it, what a key loses to underflow in fp16 shows in a weight.
_MAX_SHIFT = 100  # Two to plus or minus this power is well within fp32.
_FP8 = tuple(dtype for dtype in DType if dtype.is_float and dtype.bits == 8)
_LOG2_E = math.log2(math.e)


class Sums(NamedTuple):
    """What a tile of rows has seen so far. A key's weight is 2 ** (its score - `peak`)."""

    peak: Tile
    total: Tile
    """The sum of the weights."""
    acc: Tile
    """The sum of the values, each times its weight."""


class Loop(NamedTuple):
    """The constants of the loop over keys."""

    keys: int
    """How many an iteration takes."""
    in_one_page: bool = False
    """Whether that number divides a cache's page size."""
    has_low_cap: bool = False


class Span(NamedTuple):
    """A run of keys, in whole blocks but for the last."""

    start: int
    stop: int
    is_masked: bool
    """If not, every row sees all of them."""
    gap: tuple[int, int] | None = None
    """Where it leaves some blocks out, and how many keys those have. `stop` does not count them."""


def no_sums(rows: int, size: int) -> Sums:
    return Sums(rk.full((rows, 1), NO_PEAK), rk.zeros((rows, 1)), rk.zeros((rows, size)))


def spans_of(start: int, stop: int, queries: tuple[int, int], mask: Mask, block: int) -> list[Span]:
    """Cut a run of keys in two: the blocks that the first and the last query see need no mask."""
    limit = min(key_limit(queries[0], mask), stop)
    if mask.window is None:
        middle = max(limit, start) // block * block
        return [Span(start, middle, False), Span(middle, stop, True)]
    left = start + rk.cdiv(max(first_key(queries[1], mask) - start, 0), block) * block
    shared = max(limit - left, 0) // block * block
    return [Span(left, left + shared, False), Span(start, stop - shared, True, (left, shared))]


def attend(
    queries: Tile, keys: Keys, spans: Iterable[Span], limits: Tile, scale: float, loop: Loop,
) -> Sums:  # fmt: skip
    """Run a tile of queries, which have these limits, over keys and their values.

    `scale` is positive.
    """
    (rows, size), dtype, batch = queries.shape, queries.dtype, keys.sequence.batch

    # fp16 holds every FP8 value, and is the quickest type to widen them to.
    block, weight_dtype = loop.keys, DType.FP16 if batch.v.format in _FP8 else dtype
    keys_may_not_fit = dtype is DType.FP16 and isinstance(batch.k.format, BlockFormat)

    def operand(array: Tensor, key: int, dtype: DType) -> Tile:
        tile = load_keys(keys._replace(array=array), key, (block, size), loop.in_one_page)
        return tile if array.format == dtype else tile.dequantize(dtype)

    if batch.k.tensor_scale is not None:
        scale = scale * batch.k.tensor_scale
        scale = scale if _MIN_FACTOR <= scale <= _MAX_FACTOR else math.nan
    factor = (scale if batch.softcap is None else batch.softcap) * _LOG2_E
    # The largest weight is at least 2^headroom and not 1, so that small ones survive rounding.
    # It may grow by 2^slack before its row's peak moves, so that acc seldom needs rescaling.
    headroom, slack = 12 if weight_dtype.largest < 2**16 else 40, 3.75
    peak, total, acc = no_sums(rows, size)
    if keys_may_not_fit:
        largest = rk.max(rk.abs(queries.astype("fp32")), 1, keepdims=True)
        total = rk.where(largest * scale <= _MAX_SCALED_QUERY, total, math.nan)
    for start, stop, is_masked, gap in spans:
        for counter in range(start, stop, block):
            key = counter if gap is None else counter + rk.where(counter < gap[0], 0, gap[1])
            scores = rk.mma(queries, operand(keys.sequence.k, key, dtype).T)
            if batch.softcap is not None:
                # A product that overflowed becomes NaN, so that the cap does not hide it.
                scores = scores * 0 + capped(scores, scale, batch.softcap, loop.has_low_cap)
            elif keys_may_not_fit:  # One that overflowed may give -inf, and pass for masked.
                scores = scores * 0 + scores
            if is_masked:
                seen = is_seen(key + rk.arange(block), limits, batch.window)
                scores = rk.where(seen, scores, -math.inf)
            highest = rk.max(scores, 1, keepdims=True) * factor - headroom
            new_peak = rk.where(highest <= peak + slack, peak, highest)
            weights, decay = rk.exp2(scores * factor - new_peak), rk.exp2(peak - new_peak)
            total, peak = total * decay + rk.sum(weights, 1, keepdims=True), new_peak
            values = operand(keys.sequence.v, key, weight_dtype)
            acc = rk.mma(weights.astype(weight_dtype), values, acc * decay)
    return Sums(peak, total, acc)


def spoilt_unless(is_right: Tile | bool, sums: Sums) -> Sums:
    return sums._replace(total=sums.total if is_right else rk.full(sums.total.shape, math.nan))


def normalize(sums: Sums, limits: Tile, batch: Batch, heads: Tile | int) -> tuple[Tile, Tile]:
    """The result in fp32, and each row's log-sum-exp.

    The result of a row whose scores are beyond fp32's reach is NaN, to be redone.
    """
    is_right = (limits <= 0) | (rk.abs(sums.peak) < _MAX_PEAK)
    total, acc, lse = sums.total, sums.acc, (sums.peak + rk.log2(sums.total)) * math.log(2)
    if batch.sinks is not None:
        sinks = batch.sinks[heads].astype("fp32")
        # A sink far above the scores would overflow the total, so both sums shrink first.
        excess = sinks * _LOG2_E - sums.peak
        shift = rk.clip(excess - _MAX_SHIFT, 0, _MAX_SHIFT)
        total, acc = total * rk.exp2(-shift) + rk.exp2(excess - shift), acc * rk.exp2(-shift)
        lse = log_add_exp(lse, sinks)
    factor = rk.where(sums.total == 0, 0, 1 / total)
    if batch.v.tensor_scale is not None:
        factor = factor * batch.v.tensor_scale
    return acc * rk.where(is_right, factor, math.nan), lse


def log_add_exp(a: Tile, b: Tile) -> Tile:
    high, low = rk.maximum(a, b), rk.minimum(a, b)
    return high + rk.log(1 + rk.exp(rk.where(high == low, 0, low - high)))
