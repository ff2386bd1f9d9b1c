"""Attention as operators, with their shapes and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from rocke.library.attention import api
from rocke.torch_ops import missing
from rocke.torch_ops.operands import (
    BOOL,
    FLOAT,
    INT,
    OFFSETS,
    OPERAND,
    TARGET,
    TENSOR,
    TEXT,
    Kind,
    as_tensor,
)
from rocke.torch_ops.operator import Call, Operator

_DENSE = {"q": TENSOR, "k": TENSOR, "v": TENSOR}
_PACKED = {**_DENSE, "q_offsets": OFFSETS, "k_offsets": OFFSETS, "max_queries": INT}
_PAGED = {
    "q": OPERAND,
    "k_cache": OPERAND,
    "v_cache": OPERAND,
    "page_table": TENSOR,
    "lengths": TENSOR,
}
_OPTIONS = {
    "causal": BOOL,
    "scale": FLOAT,
    "window": INT,
    "sinks": TENSOR,
    "softcap": FLOAT,
    "target": TARGET,
    "device": TEXT,
}
_DIFFERENTIABLE = ("q", "k", "v", "sinks")


def _forward(function: Callable[..., Any], /, **given: Any) -> tuple[Any, Any]:
    """An operator has a fixed number of results, so an empty one stands for an unwanted lse."""
    results = function(**given)
    return results if isinstance(results, tuple) else (results, _no_lse(results))


def _no_lse(out: Any) -> Any:
    return out.new_empty(0, dtype=torch.float32) if isinstance(out, torch.Tensor) else None


def _forward_results(call: Call) -> tuple[Any, Any]:
    rows = call.q.shape[:-1]
    values = call.v_cache if hasattr(call, "v_cache") else call.v
    out = call.q.new_empty(*rows, values.shape[-1])
    return out, call.q.new_empty(rows, dtype=torch.float32) if call.return_lse else _no_lse(out)


def _backward(name: str, /, **given: Any) -> tuple[Any, ...]:
    from rocke.library.attention import backward

    dq, dk, dv, d_sinks = getattr(backward, name)(**given)
    return dq, dk, dv, dq.new_empty(0) if d_sinks is None else d_sinks


def _backward_results(call: Call) -> tuple[Any, ...]:
    sinks = call.q.new_empty(0) if call.sinks is None else call.sinks
    return tuple(x.new_empty(x.shape) for x in (call.q, call.k, call.v, sinks))


def _gradients(
    backward: Operator,
    call: Call,
    _wanted: Collection[str],
    results: Sequence[Any],
    gradients: Sequence[Any],
) -> dict[str, Any]:
    given = {name: as_tensor(value) for name, value in vars(call).items() if name != "return_lse"}
    out, lse = results
    d_out, d_lse = gradients
    if not call.return_lse:  # Only a direct call of the operator leaves it out.
        forward = ATTENTION if backward is _DENSE_BACKWARD else VARLEN_ATTENTION
        lse, d_lse = forward(**given, return_lse=True)[1], None
    d_out = torch.zeros_like(out) if d_out is None else d_out
    found = backward(**given, out=out, lse=lse, d_out=d_out, d_lse=d_lse)
    return dict(zip(_DIFFERENTIABLE, found, strict=True))


def _backward_operator(name: str, inputs: Mapping[str, Kind]) -> Operator:
    return Operator(
        f"{name}_backward",
        partial(_backward, f"{name}_backward"),
        {**inputs, **dict.fromkeys(("out", "lse", "d_out", "d_lse"), TENSOR), **_OPTIONS},
        _backward_results,
        result_count=4,
        title=f"the gradient of rk.{name}",
    )


def _forward_operator(name: str, inputs: Mapping[str, Kind], backward: Operator | None) -> Operator:
    return Operator(
        name,
        partial(_forward, getattr(api, name)),
        {**inputs, **_OPTIONS, "return_lse": BOOL},
        _forward_results,
        result_count=2,
        gradients=partial(_gradients, backward) if backward else None,
        differentiable=_DIFFERENTIABLE if backward else (),
        keeps_results=True,
    )


_DENSE_BACKWARD = _backward_operator("attention", _DENSE)
_PACKED_BACKWARD = _backward_operator("varlen_attention", _PACKED)
ATTENTION = _forward_operator("attention", _DENSE, _DENSE_BACKWARD)
VARLEN_ATTENTION = _forward_operator("varlen_attention", _PACKED, _PACKED_BACKWARD)
PAGED_ATTENTION = _forward_operator("paged_attention", _PAGED, None)


def _attend(operator: Operator, return_lse: Any, given: dict[str, Any]) -> Any:
    inputs = [given[name] for name in operator.differentiable]
    keeps_lse = return_lse is False and len(missing.requiring_grad(inputs)) > 0
    out, lse = operator(**given, return_lse=keeps_lse or return_lse)
    return (out, lse) if return_lse else out


def attention(*, return_lse: Any, **given: Any) -> Any:
    return _attend(ATTENTION, return_lse, given)


def varlen_attention(*, return_lse: Any, **given: Any) -> Any:
    return _attend(VARLEN_ATTENTION, return_lse, given)


def paged_attention(*, return_lse: Any, **given: Any) -> Any:
    return _attend(PAGED_ATTENTION, return_lse, given)
