"""Defines the operator `rocke::matmul`, with its shape function and its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from rocke.errors import ContractError
from rocke.library.matmul.api import matmul
from rocke.library.matmul.methods import accumulator_of
from rocke.runtime.arrays import torch_dtype
from rocke.torch_ops.operands import FlatOperand, flatten

_SCHEMA = (
    f"({FlatOperand.schema('a')}, {FlatOperand.schema('b')},"
    " Tensor? bias, float alpha, ScalarType? out_dtype, str? target) -> Tensor"
)
# Where a, b and the bias start among the operator's arguments.
_A = 0
_B = len(FlatOperand._fields)
_BIAS = 2 * len(FlatOperand._fields)


class _Inputs(NamedTuple):
    a: FlatOperand
    b: FlatOperand
    bias: Any
    alpha: float
    out_dtype: Any
    target: str | None

    @staticmethod
    def of(args: Sequence[Any]) -> _Inputs:
        return _Inputs(FlatOperand(*args[_A:_B]), FlatOperand(*args[_B:_BIAS]), *args[_BIAS:])


def _run(*args: Any) -> Any:
    inputs = _Inputs.of(args)
    return matmul(
        inputs.a.restored(),
        inputs.b.restored(),
        bias=inputs.bias,
        alpha=inputs.alpha,
        out_dtype=inputs.out_dtype,
        target=inputs.target,
    )


def _fake_result(*args: Any) -> Any:
    """Make a result of the right shape and type, for tensors without memory or fixed sizes."""
    inputs = _Inputs.of(args)
    a_shape, b_shape = inputs.a.shape, inputs.b.shape
    batch = torch.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    rows = a_shape[-2:-1]
    columns = b_shape[-1:] if len(b_shape) > 1 else []
    dtype = inputs.out_dtype
    if dtype is None:
        dtype = torch_dtype(accumulator_of(inputs.a.summary_type(), inputs.b.summary_type()))
    return inputs.a.data.new_empty([*batch, *rows, *columns], dtype=dtype)


def _save_for_gradients(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    named = _Inputs.of(inputs)
    ctx.alpha = named.alpha
    ctx.target = named.target
    ctx.is_plain = named.a.is_plain and named.b.is_plain
    ctx.save_for_backward(named.a.data, named.b.data, named.bias)


def _gradients(ctx: Any, gradient: Any) -> tuple[Any, ...]:
    a, b, bias = ctx.saved_tensors
    is_wanted = ctx.needs_input_grad
    if (is_wanted[_A] or is_wanted[_B]) and not (ctx.is_plain and min(a.ndim, b.ndim) > 1):
        raise ContractError(
            "torch_matmul has gradients only for plain operands of two axes or more",
            fix="call it under torch.no_grad(), or dequantise the scaled operand",
        )

    def multiply(left: Any, right: Any) -> Any:
        operands = (*flatten("a", left), *flatten("b", right))
        return matmul_operator(*operands, None, ctx.alpha, None, ctx.target)

    gradients: list[Any] = [[] if isinstance(each, list) else None for each in is_wanted]
    if is_wanted[_A]:
        gradients[_A] = multiply(gradient.to(a.dtype), b.mT).sum_to_size(a.shape)
    if is_wanted[_B]:
        gradients[_B] = multiply(a.mT, gradient.to(b.dtype)).sum_to_size(b.shape)
    if is_wanted[_BIAS]:
        gradients[_BIAS] = gradient.sum_to_size(bias.shape)
    return tuple(gradients)


matmul_operator = torch.library.custom_op("rocke::matmul", _run, mutates_args=(), schema=_SCHEMA)
matmul_operator.register_fake(_fake_result)
matmul_operator.register_autograd(_gradients, setup_context=_save_for_gradients)
