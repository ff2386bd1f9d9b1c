"""The public products. Each goes straight to the library, unless torch has to know of the call.

The operators are imported only then. `torch.compile` cannot trace their definitions, but it runs an
import for real.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from rocke.errors import ContractError
from rocke.formats.torch_state import is_under_dynamo, is_watched, tensors_of
from rocke.library.matmul import api
from rocke.library.matmul.api import MatmulPlan

P = ParamSpec("P")
T = TypeVar("T")


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    out_dtype: object = None,
    bias: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Any = None,
    split_k: int | str | None = None,
    native: bool = False,
    kernel: str | MatmulPlan | None = None,
    target: object = None,
    device: str | None = None,
) -> Any:
    function: Any = api.matmul
    if is_watched(a, b, out, bias, c):
        from rocke.torch_ops.products import matmul as function
    return function(
        a=a, b=b, out=out, out_dtype=out_dtype, bias=bias, alpha=alpha, beta=beta, c=c,
        split_k=split_k, native=native, kernel=kernel, target=target, device=device,
    )  # fmt: skip


def grouped_matmul(
    a: Any,
    b: Any,
    offsets: Any,
    rows: Any = None,
    *,
    out: Any = None,
    out_dtype: object = None,
    bias: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Any = None,
    native: bool = False,
    kernel: str | MatmulPlan | None = None,
    target: object = None,
    device: str | None = None,
) -> Any:
    function: Any = api.grouped_matmul
    if is_watched(a, b, out, bias, c):
        from rocke.torch_ops.products import grouped_matmul as function
    return function(
        a=a, b=b, offsets=offsets, rows=rows, out=out, out_dtype=out_dtype, bias=bias, alpha=alpha,
        beta=beta, c=c, native=native, kernel=kernel, target=target, device=device,
    )  # fmt: skip


matmul.__doc__ = api.matmul.__doc__
grouped_matmul.__doc__ = api.grouped_matmul.__doc__


def _breaking_the_graph(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that compiles kernels, all of which dynamo would otherwise trace."""

    @wraps(function)
    def entry(*args: P.args, **keywords: P.kwargs) -> T:
        if not is_under_dynamo():
            return function(*args, **keywords)
        from rocke.runtime.untraced import untraced

        return cast(T, untraced(function, *args, **keywords))

    return entry


plan_matmul = _breaking_the_graph(api.plan_matmul)


def torch_matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    alpha: float = 1.0,
    out_dtype: Any = None,
    target: str | None = None,
) -> Any:
    """`matmul` for torch tensors and ScaledTensors of them only. It takes meta tensors too."""
    for name, operand in (("a", a), ("b", b)):
        if not tensors_of(getattr(operand, "_data", operand)):
            raise ContractError(f"{name} is not torch's", fix="use rk.matmul for other arrays")
    from rocke.torch_ops.products import MATMUL

    return MATMUL(a=a, b=b, bias=bias, alpha=alpha, out_dtype=out_dtype, target=target)
