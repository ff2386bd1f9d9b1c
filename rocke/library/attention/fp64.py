"""Attention in fp64, without matrix instructions, for the rows that fp32 cannot compute.

These functions run inside a kernel. No product or sum of 16-bit floats leaves fp64's range.
"""

import math
from collections.abc import Callable

from rocke.language import functions as rk, memory
from rocke.language.values import Tile
from rocke.library.attention.scores import first_key, key_limit
from rocke.library.attention.sequences import Keys, Sequence, is_readable, load_keys, place
from rocke.library.attention.softmax import log_add_exp

# With one row and so few keys at a time, this needs fewer registers than the main loop.
_KEYS = 4
_BELOW_ALL_SCORES = -1e300
_SHIFT = 100
_TANH_IS_ONE = 20.0
_TANH_DOUBLINGS = 8


def redo_rows(
    sequence: Sequence, scale: float, rows: tuple[int, int],
    place_of: Callable[[int], tuple[int, int]], size: int,
) -> None:  # fmt: skip
    """Of the rows from one number up to another, write those again whose result is not finite.

    `place_of` gives a row's head and query. The rows share a kv head, and their queries rise.
    """
    batch, mask, out, (top, bottom) = sequence.batch, sequence.mask, sequence.out, rows
    (first_head, first_query), (_, last_query) = place_of(top), place_of(bottom - 1)
    kv_head = first_head // (batch.q.shape[1] // batch.k.shape[1])
    if batch.k.tensor_scale is not None:
        scale = batch.k.tensor_scale.astype("fp64") * scale

    def keys_between(earlier: int, later: int) -> Keys:
        """Those that both of these queries see."""
        start, stop = first_key(later, mask), key_limit(earlier, mask)
        return Keys(sequence, sequence.k, kv_head, start, stop)

    is_scanned = False
    has_nan: Tile | bool = False
    for row in range(top, bottom if is_readable(sequence) else top):
        head, query = place_of(row)
        at = place(batch, head, query)
        if not has_nan and not rk.max(rk.abs(memory.load(out, (*at, 0), size))) < math.inf:
            # NaN in q or k is no reason for this slow pass: the rows that it reaches are right.
            if not is_scanned:
                is_scanned, has_nan = True, _has_nan(keys_between(first_query, last_query), size)
            vector = memory.load(sequence.q, (*at, 0), size).astype("fp64")
            if not has_nan and not rk.max(vector != vector):
                result, lse = _attend(vector, keys_between(query, query), scale, head)
                memory.store(out, (*at, 0), result.astype("fp32").astype(out.dtype))
                if sequence.lse is not None:
                    memory.store(sequence.lse, at, lse)


def _has_nan(keys: Keys, size: int) -> Tile:
    """The last few are not looked at."""
    nans = rk.zeros((_KEYS, size), "bool")
    for key in range(keys.start, keys.stop - _KEYS + 1, _KEYS):
        nans = nans | rk.isnan(load_keys(keys, key, (_KEYS, size)).dequantize("fp64"))
    return rk.max(nans)


def _attend(query: Tile, keys: Keys, scale: float, head: int) -> tuple[Tile, Tile]:
    """One row of the result, and its log-sum-exp."""
    shape, batch = (_KEYS, query.shape[0]), keys.sequence.batch
    query, scale = rk.where(scale < 0, -query, query), rk.abs(scale)
    factor = scale if batch.softcap is None else batch.softcap
    peak = rk.full((), _BELOW_ALL_SCORES, "fp64")
    total, acc = rk.zeros((), "fp64"), rk.zeros(query.shape, "fp64")
    for key in range(keys.start, keys.stop, _KEYS):
        is_seen = (key + rk.arange(_KEYS) < keys.stop)[:, None]
        scores = rk.sum(query * load_keys(keys, key, shape).dequantize("fp64"), 1, keepdims=True)
        if batch.softcap is not None:
            scores = _tanh(scores * scale / batch.softcap)
        scores = rk.where(is_seen, scores, _BELOW_ALL_SCORES)
        new_peak = rk.maximum(peak, rk.max(scores))
        weights = rk.where(is_seen, _exp((scores - new_peak) * factor), 0)
        decay = _exp((peak - new_peak) * factor)
        total, peak = total * decay + rk.sum(weights), new_peak
        values = load_keys(keys._replace(array=keys.sequence.v), key, shape).dequantize("fp64")
        acc = acc * decay + rk.sum(rk.where(is_seen, weights * values, 0), 0)

    highest = rk.where(total == 0, 0, peak * factor)
    lse = (highest + rk.log(total.astype("fp32"))).astype("fp32")
    whole = total
    if batch.sinks is not None:
        sink = batch.sinks[head]
        excess = sink.astype("fp64") - highest
        whole = total + rk.where(excess > 0, 1 / _exp(-excess), _exp(excess))
        lse = log_add_exp(lse, sink.astype("fp32"))
    if batch.v.tensor_scale is not None:
        acc = acc * batch.v.tensor_scale
    return acc * rk.where(total == 0, 0, 1 / whole), lse


def _exp(x: Tile) -> Tile:
    """e^x for an fp64 x of at most 0, from fp32's exp2, shifted to reach down to 2^-226."""
    return rk.exp2((x * math.log2(math.e) + _SHIFT).astype("fp32")).astype("fp64") * 2.0**-_SHIFT


def _tanh(x: Tile) -> Tile:
    """A Padé fraction for a small part of x, and then the formula for twice the argument."""
    part = rk.clip(x, -_TANH_IS_ONE, _TANH_IS_ONE) * 2.0**-_TANH_DOUBLINGS
    square = part * part
    above, below = (
        part * (1 + square * (1 / 9 + square * (1 / 945))),
        1 + square * (4 / 9 + square * (1 / 63)),
    )
    for _ in range(_TANH_DOUBLINGS):
        above, below = 2 * above * below, above * above + below * below
    return above / below
