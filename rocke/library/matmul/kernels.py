"""The matmul kernels: out = alpha * a @ b + beta * c + bias.

All take the same arguments, of which a call's unused ones are None. Their grids have one axis.
Those that split K leave sums in `partials`, which are added up in a fixed order: by a second
kernel, or by the last workgroup to arrive, which takes one more argument.
"""

from typing import NamedTuple

import rocke as rk
from rocke.ir.types import Shape
from rocke.library.arrivals import is_last
from rocke.library.matmul.epilogue import (
    Arguments,
    Epilogue,
    Group,
    Origin,
    batch_index,
    finish,
    rows_of_a,
)
from rocke.library.matmul.k_loop import k_loop, oriented, raw_sum
from rocke.library.matmul.methods import Method
from rocke.library.shares import even_share


class Order(NamedTuple):
    """The order in which workgroups take tiles."""

    band: int
    """Tiles run down this many rows before they move right, so that neighbours share operands."""
    chiplets: int
    """Workgroups are dealt to this many caches in turn. Each is given one range of tiles."""

    def __str__(self) -> str:
        return f"band={self.band}, chiplets={self.chiplets}"


def _workgroup(count: int, order: Order) -> int:
    """This workgroup's number, from 0 to `count`, such that each chiplet has consecutive ones."""
    workgroup, chiplets = rk.program_id(0), order.chiplets
    if chiplets == 1:
        return workgroup
    chiplet = workgroup % chiplets
    return chiplet * (count // chiplets) + min(chiplet, count % chiplets) + workgroup // chiplets


def tile_place(tile: int, down: int, across: int, order: Order) -> tuple[int, int]:
    """The row and column of a tile, counted in tiles."""
    if order.band == 1:
        return tile // across, tile % across
    top, within = tile // (order.band * across) * order.band, tile % (order.band * across)
    height = max(min(down - top, order.band), 1)
    return top + within % height, within // height


def _tiles(out: rk.Tensor, BM: int, BN: int) -> int:
    count = rk.cdiv(out.shape[-2], BM) * rk.cdiv(out.shape[-1], BN)
    for size in out.shape[:-2]:
        count = count * size
    return count


def _origin(tile: int, out: rk.Tensor, BM: int, BN: int, order: Order) -> Origin:
    """Where the tile of this number starts in the output."""
    down, across = rk.cdiv(out.shape[-2], BM), rk.cdiv(out.shape[-1], BN)
    batch: Origin = ()
    if out.ndim > 2:
        matrix, tile = tile // (down * across), tile % (down * across)
        for size in out.shape[-3:0:-1]:
            matrix, batch = matrix // size, (matrix % size, *batch)
        batch = (matrix, *batch)
    row, column = tile_place(tile, down, across, order)
    return *batch, row * BM, column * BN


def _raw_tile_sum(
    a: rk.Tensor,
    b: rk.Tensor,
    origin: Origin,
    k_range: tuple[int, int],
    tile: Shape,
    method: Method,
) -> rk.Tile:
    a_at, b_at = (*batch_index(a, origin), origin[-2]), (*batch_index(b, origin), origin[-1])
    return raw_sum(a, b, a_at, b_at, k_range, tile, method)


def _tile_sum(
    a: rk.Tensor,
    b: rk.Tensor,
    origin: Origin,
    k_range: tuple[int, int],
    tile: Shape,
    method: Method,
) -> rk.Tile:
    return oriented(_raw_tile_sum(a, b, origin, k_range, tile, method), method)


# fmt: off
@rk.kernel
def gemm(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None = None, c: rk.Tensor | None = None,
    alpha: rk.Tile | None = None, beta: rk.Tile | None = None,
    offsets: rk.Tensor | None = None, partials: rk.Tensor | None = None, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, method: rk.Const, order: rk.Const, epilogue: rk.Const,
) -> None:
    """One workgroup for each tile."""
    origin = _origin(_workgroup(_tiles(out, BM, BN), order), out, BM, BN, order)
    acc = _tile_sum(a, b, origin, (0, a.shape[-1]), (BM, BN, BK), method)
    finish(acc, (a, b, out, bias, c, alpha, beta), origin, epilogue)


@rk.kernel
def persistent_gemm(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None = None, c: rk.Tensor | None = None,
    alpha: rk.Tile | None = None, beta: rk.Tile | None = None,
    offsets: rk.Tensor | None = None, partials: rk.Tensor | None = None, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, method: rk.Const, order: rk.Const, epilogue: rk.Const,
    workers: rk.Const,
) -> None:
    """`workers` workgroups take the tiles in turn. Any more in the grid have nothing to do."""
    tiles = _tiles(out, BM, BN) if rk.program_id(0) < workers else 0
    for tile in range(_workgroup(workers, order), tiles, workers):
        origin = _origin(tile, out, BM, BN, order)
        acc = _tile_sum(a, b, origin, (0, a.shape[-1]), (BM, BN, BK), method)
        finish(acc, (a, b, out, bias, c, alpha, beta), origin, epilogue)


@rk.kernel
def gemm_in_parts(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None, c: rk.Tensor | None, alpha: rk.Tile | None, beta: rk.Tile | None,
    offsets: rk.Tensor | None, partials: rk.Tensor, counters: rk.Tensor, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, method: rk.Const, order: rk.Const, epilogue: rk.Const,
    parts: rk.Const,
) -> None:
    """One workgroup for each tile and part of K. The last of a tile's to finish adds them up.

    `partials` has a matrix for each workgroup, as the instructions leave it.
    """
    tiles = _tiles(out, BM, BN)
    workgroup = _workgroup(tiles * parts, order)
    part, tile = workgroup // tiles, workgroup % tiles
    origin = _origin(tile, out, BM, BN, order)
    start, end = even_share(rk.cdiv(a.shape[-1], BK), parts, part)
    acc = _raw_tile_sum(a, b, origin, (start * BK, end * BK), (BM, BN, BK), method)
    rk.store(partials, (tile * parts + part, 0, 0), acc)
    if is_last(counters, tile, parts):
        total = rk.load(partials, (tile * parts, 0, 0), acc.shape)
        for later in rk.static_range(1, parts):
            total = total + rk.load(partials, (tile * parts + later, 0, 0), acc.shape)
        finish(oriented(total, method), (a, b, out, bias, c, alpha, beta), origin, epilogue)


@rk.kernel
def grouped_gemm(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None, c: rk.Tensor | None, alpha: rk.Tile | None, beta: rk.Tile | None,
    offsets: rk.Tensor, partials: rk.Tensor | None = None, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, method: rk.Const, order: rk.Const, epilogue: rk.Const,
) -> None:
    """Multiply rows offsets[g] to offsets[g + 1] of a by b[g]."""
    args = a, b, out, bias, c, alpha, beta
    _grouped_tile(args, offsets, None, (BM, BN, BK), method, order, epilogue)


@rk.kernel
def gathered_gemm(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None, c: rk.Tensor | None, alpha: rk.Tile | None, beta: rk.Tile | None,
    offsets: rk.Tensor, partials: rk.Tensor | None, rows: rk.Tensor, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, method: rk.Const, order: rk.Const, epilogue: rk.Const,
) -> None:
    """As `grouped_gemm`, with a[rows] in place of a."""
    args = a, b, out, bias, c, alpha, beta
    _grouped_tile(args, offsets, rows, (BM, BN, BK), method, order, epilogue)


def _grouped_tile(
    args: Arguments, offsets: rk.Tensor, sources: rk.Tensor | None, tile: Shape, method: Method,
    order: Order, epilogue: Epilogue,
) -> None:
    """Compute this workgroup's tile, if it has one.

    Group g's rows of tiles are numbered from offsets[g] // BM + g. That leaves room for each
    group's ragged tile, and lets the host size the grid without reading the offsets.
    """
    (a, b, out), (BM, BN, _) = args[:3], tile
    rows, groups = out.shape[0], b.shape[0]
    down, across = rows // BM + groups, rk.cdiv(out.shape[1], BN)
    tile_row, column = tile_place(_workgroup(down * across, order), down, across, order)
    group = 0
    after = groups
    while after - group > 1:
        middle = (group + after) // 2
        is_later = _offset(offsets, middle, rows) // BM + middle > tile_row
        group, after = rk.where(is_later, group, middle), rk.where(is_later, middle, after)
    start, end = _offset(offsets, group, rows), _offset(offsets, group + 1, rows)
    row, column = start + max(tile_row - start // BM - group, 0) * BM, column * BN
    if row < end:
        own = Group(group, end, sources)
        a_at = (rows_of_a(own, row, BM),)
        acc = k_loop(a, b, a_at, (group, column), (0, a.shape[1]), tile, method)
        finish(acc, args, (row, column), epilogue, own)


def _offset(offsets: rk.Tensor, index: int, rows: int) -> int:
    """Read one offset, clamped, since offsets on a GPU cannot be checked before the launch."""
    return max(rk.minimum(offsets[index], rows).astype("i32"), 0)


@rk.kernel
def split_k_gemm(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None, c: rk.Tensor | None, alpha: rk.Tile | None, beta: rk.Tile | None,
    offsets: rk.Tensor | None, partials: rk.Tensor, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, method: rk.Const, order: rk.Const, epilogue: rk.Const,
) -> None:
    """One workgroup for each tile and part of K. `partials` is [parts, *out.shape]."""
    tiles, parts = _tiles(out, BM, BN), partials.shape[0]
    workgroup = _workgroup(tiles * parts, order)
    part, origin = workgroup // tiles, _origin(workgroup % tiles, out, BM, BN, order)
    start, end = even_share(rk.cdiv(a.shape[-1], BK), parts, part)
    acc = _tile_sum(a, b, origin, (start * BK, end * BK), (BM, BN, BK), method)
    rk.store(partials, (part, *origin), acc)


@rk.kernel
def split_k_sum(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None, c: rk.Tensor | None, alpha: rk.Tile | None, beta: rk.Tile | None,
    offsets: rk.Tensor | None, partials: rk.Tensor, *,
    BM: rk.Const, BN: rk.Const, epilogue: rk.Const,
) -> None:
    origin = _origin(rk.program_id(0), out, BM, BN, Order(1, 1))
    acc = rk.zeros((BM, BN), partials.dtype)
    for part in range(partials.shape[0]):
        acc = acc + rk.load(partials, (part, *origin), (BM, BN))
    finish(acc, (a, b, out, bias, c, alpha, beta), origin, epilogue)


@rk.kernel
def stream_k_gemm(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None, c: rk.Tensor | None, alpha: rk.Tile | None, beta: rk.Tile | None,
    offsets: rk.Tensor | None, partials: rk.Tensor, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, method: rk.Const, order: rk.Const, epilogue: rk.Const,
) -> None:
    """Each workgroup takes an equal share of all tiles' K steps.

    Only its first and last tile can be unfinished, so `partials` is [workgroups, 2, BM, BN].
    """
    steps, workers = max(rk.cdiv(a.shape[-1], BK), 1), partials.shape[0]
    workgroup, share = _workgroup(workers, order), rk.cdiv(_tiles(out, BM, BN) * steps, workers)
    start, end = workgroup * share, min((workgroup + 1) * share, _tiles(out, BM, BN) * steps)
    for tile in range(start // steps, rk.cdiv(end, steps)):
        first, last = max(start - tile * steps, 0), min(end - tile * steps, steps)
        origin = _origin(tile, out, BM, BN, order)
        acc = _tile_sum(a, b, origin, (first * BK, last * BK), (BM, BN, BK), method)
        if last - first == steps:
            finish(acc, (a, b, out, bias, c, alpha, beta), origin, epilogue)
        else:
            rk.store(partials, (workgroup, min(tile - start // steps, 1), 0, 0), acc)


@rk.kernel
def stream_k_sum(
    a: rk.Tensor, b: rk.Tensor, out: rk.Tensor,
    bias: rk.Tensor | None, c: rk.Tensor | None, alpha: rk.Tile | None, beta: rk.Tile | None,
    offsets: rk.Tensor | None, partials: rk.Tensor, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, rows: rk.Const, order: rk.Const, epilogue: rk.Const,
) -> None:
    """One workgroup for each `rows` rows of each tile. It skips the tiles that are finished."""
    tile, top = rk.program_id(0) // (BM // rows), rk.program_id(0) % (BM // rows) * rows
    steps = max(rk.cdiv(a.shape[-1], BK), 1)
    share = rk.cdiv(_tiles(out, BM, BN) * steps, partials.shape[0])
    first, last = tile * steps // share, (tile * steps + steps - 1) // share
    if first < last:
        acc = rk.zeros((rows, BN), partials.dtype)
        for worker in range(first, last + 1):
            which = min(tile - worker * share // steps, 1)
            acc = acc + rk.load(partials, (worker, which, top, 0), (rows, BN))
        corner = _origin(tile, out, BM, BN, order)
        origin = (*corner[:-2], corner[-2] + top, corner[-1])
        finish(acc, (a, b, out, bias, c, alpha, beta), origin, epilogue)
# fmt: on
