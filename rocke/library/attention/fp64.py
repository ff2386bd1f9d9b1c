"""Attention in fp64, without matrix instructions, for the rows that fp32 cannot compute.

These functions run inside a kernel. No product or sum of 16-bit floats leaves fp64's range.
"""

import math
from collections.abc import Callable

from rocke.language import functions as rk, memory
from rocke.language.values import Tensor, Tile
from rocke.library.attention.softmax import key_limit

# With one row and so few keys at a time, this needs fewer registers than the main loop.
_KEYS = 4
_BELOW_ALL_SCORES = -1e300
_SHIFT = 100


def redo_rows(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float, batch: int,
    rows: tuple[int, int], place_of: Callable[[int], tuple[int, int]], causal: bool, size: int,
) -> None:  # fmt: skip
    """Of the rows from one number up to another, write those again that are not finite in `out`.

    `place_of` gives a row's head and query. The rows share a kv head, and the first sees least.
    """
    top, bottom = rows
    first_head, first_query = place_of(top)
    matrix = batch, first_head // (q.shape[1] // k.shape[1])
    is_scanned = False
    has_nan: Tile | bool = False
    for row in range(top, bottom):
        head, query = place_of(row)
        origin = batch, head, query, 0
        if not has_nan and not rk.max(rk.abs(memory.load(out, origin, size))) < math.inf:
            # NaN in q or k is no reason for this slow pass: the rows that it reaches are right.
            if not is_scanned:
                shared_keys = key_limit(first_query, q, k, causal)
                is_scanned, has_nan = True, _has_nan(k, matrix, shared_keys, size)
            vector = memory.load(q, origin, size).astype("fp64")
            if not has_nan and not rk.max(vector != vector):
                signed = rk.where(scale < 0, -vector, vector)
                limit = key_limit(query, q, k, causal)
                result = _attend(signed, k, v, matrix, limit, rk.abs(scale))
                memory.store(out, origin, result.astype("fp32").astype(out.dtype))


def _has_nan(k: Tensor, matrix: tuple[int, int], limit: int, size: int) -> Tile:
    """Whether the keys before `limit` have one. The last few are not looked at."""
    nans = rk.zeros((_KEYS, size), "bool")
    for key in range(0, limit - _KEYS + 1, _KEYS):
        keys = memory.load(k, (*matrix, key, 0), (_KEYS, size))
        nans = nans | (keys != keys)
    return rk.max(nans)


def _attend(
    query: Tile, k: Tensor, v: Tensor, matrix: tuple[int, int], limit: int, scale: float
) -> Tile:
    """One row of the result, from the first `limit` keys."""
    shape = _KEYS, query.shape[0]
    peak = rk.full((), _BELOW_ALL_SCORES, "fp64")
    total, acc = rk.zeros((), "fp64"), rk.zeros(query.shape, "fp64")
    for key in range(0, limit, _KEYS):
        keys = memory.load(k, (*matrix, key, 0), shape).astype("fp64")
        is_seen = (key + rk.arange(_KEYS) < limit)[:, None]
        scores = rk.where(is_seen, rk.sum(query * keys, 1, keepdims=True), _BELOW_ALL_SCORES)
        new_peak = rk.maximum(peak, rk.max(scores))
        weights = rk.where(is_seen, _exp((scores - new_peak) * scale), 0)
        decay = _exp((peak - new_peak) * scale)
        total, peak = total * decay + rk.sum(weights), new_peak
        values = memory.load(v, (*matrix, key, 0), shape).astype("fp64")
        acc = acc * decay + rk.sum(rk.where(is_seen, weights * values, 0), 0)
    return acc * rk.where(total == 0, 0, 1 / total)


def _exp(x: Tile) -> Tile:
    """e^x for an fp64 x of at most 0, from fp32's exp2, shifted to reach down to 2^-226."""
    return rk.exp2((x * math.log2(math.e) + _SHIFT).astype("fp32")).astype("fp64") * 2.0**-_SHIFT
