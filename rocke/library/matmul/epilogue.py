"""From a tile's sum to the output. These functions run inside kernels.

`args` is (a, b, out, bias, c, alpha, beta).
"""

import math
from typing import NamedTuple, TypeAlias

import rocke as rk
from rocke.dtypes import DType
from rocke.ir.types import Shape
from rocke.library.matmul.k_loop import k_loop
from rocke.library.matmul.methods import Method

_MARGIN = 16.0
"""A product within this factor of overflow could cancel a `beta * c` that has overflowed."""
_TINY_SUM = 2.0**-100
"""A sum below this may have lost terms to underflow."""
_LARGE_FACTOR = 2.0**16
"""A factor above this could bring such terms back into view."""

Origin: TypeAlias = tuple[int, ...]
Arguments: TypeAlias = tuple[
    rk.Tensor,
    rk.Tensor,
    rk.Tensor,
    rk.Tensor | None,
    rk.Tensor | None,
    rk.Tile | None,
    rk.Tile | None,
]


class Epilogue(NamedTuple):
    dtype: DType
    bias_repeats: tuple[bool, ...]
    c_repeats: tuple[bool, ...]
    fallback: Method | None = None
    """How to compute a tile again if its sums left fp32's range. None leaves the check out."""
    swaps: bool = False
    """Whether the tile is the transpose of what the instructions gave."""


class Group(NamedTuple):
    """A tile's group, in a grouped product."""

    number: int
    end: int
    """The row of the output at which it ends."""
    sources: rk.Tensor | None
    """For each row of the output, its row of a."""


def rows_of_a(group: Group | None, row: int, count: int) -> int | rk.Tile:
    """Where to load a for `count` rows of the output, from `row` on."""
    if group is None or group.sources is None:
        return row
    return rk.load(group.sources[: group.end], row, count, fill=-1)


def batch_index(tensor: rk.Tensor, origin: Origin) -> list[int]:
    """The batch coordinates of `origin` in `tensor`. An axis of size 1 is broadcast."""
    sizes = tensor.shape[:-2]
    return [origin[axis - len(sizes) - 2] % sizes[axis] for axis in rk.static_range(len(sizes))]


def finish(
    acc: rk.Tile,
    args: Arguments,
    origin: Origin,
    epilogue: Epilogue,
    group: Group | None = None,
) -> None:
    """Store `alpha * acc + beta * c + bias`, with the tensor scales."""
    has_left = epilogue.fallback is not None and _left_range(acc, args, origin, epilogue)
    # Two branches, since with an `else` LLVM keeps `acc` in registers during the other one.
    if not has_left:
        _store(args[2], origin, _result(acc, args, origin, epilogue, group), group)
    if has_left:
        _recompute(acc.shape, args, origin, epilogue, group)


def _factor(args: Arguments, dtype: DType) -> rk.Tile | None:
    a, b, _out, _bias, _c, alpha, _beta = args
    factor = None
    for number in (a.tensor_scale, b.tensor_scale, alpha):
        if number is not None:
            factor = number.astype(dtype) if factor is None else factor * number
    return factor


def _term(tensor: rk.Tensor, origin: Origin, shape: Shape, repeats: tuple[bool, ...]) -> rk.Tile:
    axes = rk.static_range(-len(repeats), 0)
    start = [0 if repeats[axis] else origin[axis] for axis in axes]
    sizes = [1 if repeats[axis] else shape[axis] for axis in axes]
    return rk.load(tensor, (*batch_index(tensor, origin), *start), sizes)


def _result(
    acc: rk.Tile, args: Arguments, origin: Origin, epilogue: Epilogue, group: Group | None
) -> rk.Tile:
    a, _b, _out, bias, c, _alpha, beta = args
    result, factor = acc.astype(epilogue.dtype), _factor(args, epilogue.dtype)
    if factor is not None:
        result = result * factor
    if c is not None:
        if group is not None and c.ndim == 2:
            c = c[: group.end]  # It may be the output, whose next rows another workgroup writes.
        old = _term(c, origin, acc.shape, epilogue.c_repeats).astype(epilogue.dtype)
        result = result + (old if beta is None else old * beta)
    if bias is not None:
        at, shape = (
            (origin, acc.shape) if group is None else ((group.number, origin[1]), (1, acc.shape[1]))
        )
        result = result + _term(bias, at, shape, epilogue.bias_repeats).astype(epilogue.dtype)
    if group is not None and group.sources is not None and epilogue.dtype.is_float:
        # Nobody has checked the rows on a GPU, and those outside a were read as zeros.
        sources = rk.load(group.sources, origin[0], acc.shape[0])[:, None]
        result = rk.where((sources >= 0) & (sources < a.shape[0]), result, math.nan)
    return result


def _store(out: rk.Tensor, origin: Origin, result: rk.Tile, group: Group | None) -> None:
    rk.store(out if group is None else out[: group.end], origin, result.astype(out.dtype))


def _left_range(
    acc: rk.Tile, args: Arguments, origin: Origin, epilogue: Epilogue
) -> rk.Tile | bool:
    """Whether a sum overflowed or is about to, or underflowed where the output would show it."""
    out, factor = args[2], _factor(args, epilogue.dtype)
    # Reducing the matrix itself would make the compiler plan the main loop's waves for that.
    magnitudes = rk.abs(acc[None])
    gain = rk.abs(factor) if factor is not None and epilogue.dtype is DType.FP32 else 1.0
    within_waves = 1 if epilogue.swaps else 2
    has_left: rk.Tile | bool = (
        not rk.sum(rk.sum(magnitudes, within_waves)) * gain * _MARGIN < math.inf
    )
    shows_tiny_sums: rk.Tile | bool = out.dtype is DType.FP64
    if factor is not None and not shows_tiny_sums:
        shows_tiny_sums = rk.abs(factor) > _LARGE_FACTOR
    if shows_tiny_sums:
        rows, columns = acc.shape
        row_is_inside = rk.arange(rows)[:, None] < out.shape[-2] - origin[-2]
        column_is_inside = rk.arange(columns) < out.shape[-1] - origin[-1]
        is_tiny = row_is_inside & column_is_inside & (magnitudes < _TINY_SUM)
        has_left = has_left or rk.max(rk.max(is_tiny.astype("i32"), within_waves)) > 0
    return has_left


def _recompute(
    shape: Shape,
    args: Arguments,
    origin: Origin,
    epilogue: Epilogue,
    group: Group | None,
) -> None:
    """Compute the tile in fp64, in pieces that need fewer registers than the main loop does."""
    assert epilogue.fallback is not None
    a, b, out = args[:3]
    depth = max(epilogue.fallback.k_multiple, 32)
    side = math.gcd(8 if depth == 32 else 4, *shape)
    in_fp64 = Epilogue(DType.FP64, epilogue.bias_repeats, epilogue.c_repeats)
    a_batch = batch_index(a, origin)
    b_batch = batch_index(b, origin) if group is None else [group.number]
    top, left = origin[-2:]
    bottom = top + min(shape[0], (out.shape[-2] if group is None else group.end) - top)
    right = left + min(shape[1], out.shape[-1] - left)
    for row in range(top, bottom, side):
        for column in range(left, right, side):
            a_at = *a_batch, rows_of_a(group, row, side)
            b_at, at = (*b_batch, column), (*origin[:-2], row, column)
            acc = k_loop(a, b, a_at, b_at, (0, a.shape[-1]), (side, side, depth), epilogue.fallback)
            _store(out, at, _result(acc, args, at, in_fp64, group), group)
