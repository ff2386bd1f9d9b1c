"""The experts' two products, over the tiles that `route` has listed."""

import rocke as rk
from rocke.jit.internal import serve_any_size
from rocke.library.matmul.k_loop import add_product, at_true_scale, empty_sum, oriented
from rocke.library.matmul.kernels import tile_place
from rocke.library.matmul.methods import Method
from rocke.library.moe.activations import Gating, activate
from rocke.library.moe.routing import TILE_FIELDS


# fmt: off
@rk.kernel
def expert_product(
    a: rk.Tensor, w: rk.Tensor, out: rk.Tensor, bias: rk.Tensor | None,
    sources: rk.Tensor | None, offsets: rk.Tensor, tiles: rk.Tensor, *,
    BM: rk.Const, BN: rk.Const, BK: rk.Const, N: rk.Const, method: rk.Const, order: rk.Const,
    gating: rk.Const, is_persistent: rk.Const,
) -> None:
    """Row i of `out` is a[sources[i]], or a[i], times its expert's w.T, which has N columns.

    With `gating`, each pair of columns gives one of `out`.
    """
    across = rk.cdiv(N, BN)

    def run(tile: int) -> None:
        at = tile // across * TILE_FIELDS
        expert, top, start, end = tiles[at], tiles[at + 1], tiles[at + 2], tiles[at + 3]
        row, column = tile_place(tile - top * across, rk.cdiv(end - start, BM), across, order)
        row = max(start + row * BM, 0)  # A tensor copy must know that it starts inside.
        rows = row if sources is None else rk.load(sources[:end], row, BM, fill=-1)
        if gating is None:
            (result,) = _sums(a, w, bias, rows, expert, [column * BN], (BM, BN, BK), method)
        else:
            result = _gated(a, w, bias, rows, expert, column, (BM, BN, BK), N, method, gating)
        rk.store(out[:end], (row, column * result.shape[1]), result.astype(out.dtype))

    count = offsets[w.shape[0]] * across
    if is_persistent:
        for tile in range(rk.program_id(0), count, rk.num_programs(0)):
            run(tile)
    elif rk.program_id(0) < count:
        run(rk.program_id(0))


def _gated(
    a: rk.Tensor, w: rk.Tensor, bias: rk.Tensor | None, rows: rk.Tile | int, expert: int,
    column: int, tile: tuple[int, int, int], N: int, method: Method, gating: Gating,
) -> rk.Tile:
    """The activations of one tile. `column` counts tiles."""
    BM, BN, BK = tile
    if gating.is_interleaved:
        (both,) = _sums(a, w, bias, rows, expert, [column * BN], tile, method)
        return activate(both[:, ::2], both[:, 1::2], gating)
    half = BN // 2
    columns = [column * half, N // 2 + column * half]
    gate, up = _sums(a, w, bias, rows, expert, columns, (BM, half, BK), method)
    return activate(gate, up, gating)


def _sums(
    a: rk.Tensor, w: rk.Tensor, bias: rk.Tensor | None, rows: rk.Tile | int, expert: int,
    columns: list[int], tile: tuple[int, int, int], method: Method,
) -> list[rk.Tile]:
    """The finished tile at each of `columns`. They share the loads of `a`."""
    BM, BN, BK = tile
    sums = [empty_sum(BM, BN, method) for _ in columns]
    for k in range(0, a.shape[1], BK):
        x = rk.load(a, (rows, k), (BM, BK))
        parts = [rk.load(w, (expert, column, k), (BN, BK)) for column in columns]
        pairs, rest = zip(sums, parts, strict=True), a.shape[1] - k
        sums = [add_product(acc, x, part.T, method, rest) for acc, part in pairs]
    results = []
    for acc, column in zip(sums, columns, strict=True):
        result = oriented(at_true_scale(acc, method), method)
        for factor in (a.tensor_scale, w.tensor_scale):
            if factor is not None:
                result = result * factor
        if bias is not None:
            result = result + rk.load(bias, (expert, column), (1, BN)).astype("fp32")
        results.append(result)
    return results
# fmt: on


serve_any_size(expert_product, a=0, out=0)
