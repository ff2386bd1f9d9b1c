"""Sums over each group's rows: the gradients of a grouped product's weights and bias."""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any

import rocke as rk
from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.errors import PerformanceWarning
from rocke.integers import align_up, ceil_div
from rocke.ir.types import TensorType
from rocke.jit.bound import BoundKernel
from rocke.jit.target import resolve_target
from rocke.library.matmul.k_loop import k_loop
from rocke.library.matmul.methods import LANES, Method, accumulator_of, methods
from rocke.runtime.arguments import describe
from rocke.runtime.arrays import empty_like_kind

_TOTALS_SIDE = 64


@rk.kernel
def group_sums_kernel(
    a: rk.Tensor,
    b: rk.Tensor,
    offsets: rk.Tensor,
    out: rk.Tensor,
    alpha: float,
    SIDE: rk.Const,
    DEPTH: rk.Const,
    METHOD: rk.Const,
) -> None:
    down, across = rk.cdiv(out.shape[1], SIDE), rk.cdiv(out.shape[2], SIDE)
    group = rk.program_id(0) // (down * across)
    row = rk.program_id(0) // across % down * SIDE
    column = rk.program_id(0) % across * SIDE
    start, stop = offsets[group], offsets[group + 1]
    left, right = a[:, start:stop], b[start:stop]
    acc = k_loop(left, right, (row,), (column,), (0, right.shape[0]), (SIDE, SIDE, DEPTH), METHOD)
    rk.store(out, (group, row, column), (acc * alpha).astype(out.dtype))


def _tile(method: Method) -> tuple[int, int]:
    """Its side and its depth."""
    if method.name == LANES:
        return 32, 4
    if max(method.a.dtype.bits, method.b.dtype.bits) > 16:
        return 64, align_up(16, method.k_multiple)
    return 128, align_up(32, method.k_multiple)


@cache
def _bound(a: DType, b: DType, target: ArchTarget) -> tuple[BoundKernel, int]:
    """The kernel for the first exact method that the target has, and the side of its tile."""
    types = TensorType(a, 2), TensorType(b, 2)
    *with_atoms, method = methods(*types, accumulator_of(*types), target)
    for each in with_atoms:
        if target.mma.enumerate(a_dtype=each.a.dtype, b_dtype=each.b.dtype):
            method = each
            break
    if method.name == LANES:
        warnings.warn(
            f"{target.gfx} has no matrix instruction that is exact for {a} x {b}, so the gradient"
            " of a grouped product runs without one, which is slow. Use 16-bit types",
            PerformanceWarning,
            stacklevel=2,
        )
    side, depth = _tile(method)
    keywords = {"SIDE": side, "DEPTH": depth, "METHOD": method, "target": target}
    return BoundKernel(group_sums_kernel, keywords), side


def group_sums(
    a: Any,
    b: Any,
    offsets: Any,
    *,
    out_dtype: object,
    alpha: float = 1.0,
    target: object = None,
    device: str | None = None,
) -> Any:
    """`alpha * a[:, rows] @ b[rows]` for the rows of each group, as [groups, M, N]."""
    given = {"a": describe("a", a), "b": describe("b", b)}
    chosen = resolve_target(target, given, device)
    kernel, side = _bound(given["a"].type.dtype, given["b"].type.dtype, chosen)
    groups, m, n = offsets.shape[0] - 1, a.shape[0], b.shape[1]
    out = empty_like_kind(a, (groups, m, n), out_dtype)
    if grid := groups * ceil_div(m, side) * ceil_div(n, side):
        kernel.launch(grid, (a, b, offsets, out, float(alpha)), device)
    return out


@rk.kernel
def group_totals_kernel(x: rk.Tensor, offsets: rk.Tensor, out: rk.Tensor) -> None:
    across = rk.cdiv(out.shape[1], _TOTALS_SIDE)
    group, column = rk.program_id(0) // across, rk.program_id(0) % across * _TOTALS_SIDE
    own = x[offsets[group] : offsets[group + 1]]
    totals = rk.zeros((_TOTALS_SIDE, _TOTALS_SIDE), out.dtype)
    for row in range(0, own.shape[0], _TOTALS_SIDE):
        totals = totals + rk.load(own, (row, column), totals.shape).astype(out.dtype)
    rk.store(out, (group, column), rk.sum(totals, 0))


def group_totals(x: Any, offsets: Any, *, out_dtype: object, **where: Any) -> Any:
    """The sum of each group's rows of x, as [groups, columns]."""
    out = empty_like_kind(x, (offsets.shape[0] - 1, x.shape[1]), out_dtype)
    if grid := out.shape[0] * ceil_div(out.shape[1], _TOTALS_SIDE):
        group_totals_kernel[grid](x, offsets, out, **where)
    return out
