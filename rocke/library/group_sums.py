"""A product summed over each group's rows: the gradient of a grouped product's weights."""

from __future__ import annotations

from functools import cache
from typing import Any

import rocke as rk
from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.integers import align_up, ceil_div
from rocke.ir.types import TensorType
from rocke.jit.bound import BoundKernel
from rocke.jit.target import resolve_target
from rocke.library.matmul.k_loop import k_loop
from rocke.library.matmul.methods import LANES, Method, accumulator_of, methods
from rocke.runtime.arguments import describe
from rocke.runtime.arrays import empty_like_kind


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


@cache
def _bound(a: DType, b: DType, target: ArchTarget) -> tuple[BoundKernel, int]:
    types = TensorType(a, 2), TensorType(b, 2)
    method: Method = methods(*types, accumulator_of(*types), target)[0]
    if method.name == LANES:
        side, depth = 32, 4
    elif max(a.bits, b.bits) > 16:
        side, depth = 64, align_up(16, method.k_multiple)
    else:
        side, depth = 128, align_up(32, method.k_multiple)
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
