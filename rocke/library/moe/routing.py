"""The kernels around the products: one sorts the choices by expert, and one adds up the results.

A choice is one element of `experts`. Sorted, each is a row of the products.
"""

import math

import rocke as rk
from rocke.jit.internal import serve_any_size
from rocke.library.arrivals import is_last

TILE_FIELDS = 4
"""A row of `tiles` has an expert, that expert's first row of tiles, and its first and end rows."""
_EXPERTS_PER_STEP = 128
_MAX_UNROLLED_CHOICES = 16


# fmt: off
@rk.kernel
def route(
    experts: rk.Tensor, sources: rk.Tensor, places: rk.Tensor, offsets: rk.Tensor,
    tiles: rk.Tensor, counters: rk.Tensor, bm: int, *, TOKENS: rk.Const, CHOICES: rk.Const,
) -> None:
    """A stable sort, in which one workgroup for each expert looks through all choices.

    `sources` gets each row's token, and `places` each choice's row. A choice of no expert gets no
    row. `offsets` gets the end of each expert's rows, and then the number of rows of tiles.
    """
    expert, count = rk.program_id(0), rk.num_programs(0)
    earlier = rk.zeros((TOKENS, CHOICES), "i32")
    for token in range(0, experts.shape[0], TOKENS):
        chosen = rk.load(experts, (token, 0), (TOKENS, CHOICES), fill=-1)
        earlier += ((chosen >= 0) & (chosen < expert)).astype("i32")
    row = rk.sum(earlier)
    for token in range(0, experts.shape[0], TOKENS):
        is_own = rk.load(experts, (token, 0), (TOKENS, CHOICES), fill=-1) == expert
        within = rk.cumsum(is_own.astype("i32"), 1)
        counts = rk.sum(is_own.astype("i32"), 1, keepdims=True)
        rows = row + rk.cumsum(counts, 0) - counts + within - 1
        tokens = token + rk.arange(TOKENS)[:, None] + rk.zeros((1, CHOICES), "i32")
        rk.scatter(sources, (rk.where(is_own, rows, -1),), tokens)
        rk.scatter(places, (rk.where(is_own, tokens * CHOICES + rk.arange(CHOICES), -1),), rows)
        row += rk.sum(counts)
    rk.store(offsets, expert, row)
    if is_last(counters, 0, count):
        _list_tiles(offsets, tiles, count, bm)
# fmt: on


def _list_tiles(offsets: rk.Tensor, tiles: rk.Tensor, count: int, bm: int) -> None:
    """List the rows of tiles that have work, so that the products visit no others."""
    listed = 0
    for first in range(0, count, _EXPERTS_PER_STEP):
        expert = first + rk.arange(_EXPERTS_PER_STEP)
        start, end = rk.gather(offsets, (expert - 1,)), rk.gather(offsets, (expert,))
        heights = rk.where(expert < count, rk.cdiv(end - start, bm), 0)
        tops = listed + rk.cumsum(heights, 0) - heights
        for index in range(rk.max(heights)):
            at = rk.where(index < heights, (tops + index) * TILE_FIELDS, -TILE_FIELDS)
            for field, value in enumerate((expert, tops, start, end)):
                rk.scatter(tiles, (at + field,), value)
        listed += rk.sum(heights)
    rk.store(offsets, count, listed)


# fmt: off
@rk.kernel
def combine(
    results: rk.Tensor, places: rk.Tensor, experts: rk.Tensor, weights: rk.Tensor, out: rk.Tensor,
    *, EXPERTS: rk.Const, CHOICES: rk.Const, COLUMNS: rk.Const,
) -> None:
    """Add up each token's weighted results, in the order of its choices."""
    across = rk.cdiv(out.shape[1], COLUMNS)
    token, column = rk.program_id(0) // across, rk.program_id(0) % across * COLUMNS

    def term(choice: int) -> rk.Tile:
        expert = experts[token, choice]
        exists = (expert >= 0) & (expert < EXPERTS)
        row = rk.where(exists, places[token * CHOICES + choice], -1)
        weight = rk.where(exists, weights[token, choice].astype("fp32"), math.nan)
        return rk.load(results, (row, column), (1, COLUMNS)).astype("fp32") * weight

    total = rk.zeros((1, COLUMNS))
    if CHOICES <= _MAX_UNROLLED_CHOICES:
        for choice in rk.static_range(CHOICES):
            total += term(choice)
    else:
        for choice in range(CHOICES):
            total += term(choice)
    rk.store(out, (token, column), total.astype(out.dtype))
# fmt: on


serve_any_size(route, experts=0)
serve_any_size(combine, results=0, experts=0, weights=0, out=0)
