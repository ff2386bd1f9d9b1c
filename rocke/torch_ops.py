"""`matmul` as a torch operator, which `torch.compile` can put in a graph."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

from rocke.dtypes import normalize_dtype
from rocke.errors import ContractError
from rocke.formats import BlockFormat, ScaledTensor
from rocke.ir.types import TensorType
from rocke.library.matmul.api import matmul
from rocke.library.matmul.methods import accumulator_of
from rocke.runtime.arrays import is_torch, torch_dtype

# An operator takes no objects, so a ScaledTensor crosses as its parts: see `_taken_apart`.
_OPERAND = "Tensor {0}, Tensor? {0}_scales, str {0}_type, SymInt[] {0}_sizes, float? {0}_scale"
_SCHEMA = (
    f"({_OPERAND.format('a')}, {_OPERAND.format('b')},"
    " Tensor? bias, float alpha, ScalarType? out_dtype, str? target) -> Tensor"
)
_PARTS = 5
_PLAIN = ""


def torch_matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    alpha: float = 1.0,
    out_dtype: Any = None,
    target: str | None = None,
) -> Any:
    """`matmul` for torch tensors and ScaledTensors of them, as one node of a compiled graph.

    `out_dtype` is a torch dtype. Gradients flow where both operands are plain.
    """
    parts = (*_taken_apart("a", a), *_taken_apart("b", b))
    return (_loaded or _operator())(*parts, bias, alpha, out_dtype, target)


def _taken_apart(name: str, operand: Any) -> tuple[Any, ...]:
    data = operand.data if isinstance(operand, ScaledTensor) else operand
    if not is_torch(data):
        raise ContractError(f"{name} is not torch's", fix="use rk.matmul for other arrays")
    if not isinstance(operand, ScaledTensor):
        return operand, None, _PLAIN, [], None
    # Numbers stay out of the text, since torch.compile may make them symbolic.
    format, layout = operand.format, operand.scale_layout.value
    if isinstance(format, BlockFormat):
        type = f"{format.element.value} {format.scale.value} {layout}"
        block = [format.block_k, format.block_rows]
    else:
        type, block = f"{format.value} none {layout}", [0, 0]
    sizes = [*block, operand.axis, *operand.shape]
    return data, operand.scales, type, sizes, operand.tensor_scale


def _put_together(
    data: Any, scales: Any, type: str, sizes: Sequence[int], scale: float | None
) -> Any:
    if type == _PLAIN:
        return data
    (element, scale_dtype, layout), (block_k, block_rows, axis, *shape) = type.split(), sizes
    format = element if scales is None else BlockFormat(element, scale_dtype, block_k, block_rows)
    return ScaledTensor(
        data, scales, format, shape=shape, axis=axis, tensor_scale=scale, scale_layout=layout
    )


def _run(*args: Any) -> Any:
    bias, alpha, out_dtype, target = args[2 * _PARTS :]
    a, b = _put_together(*args[:_PARTS]), _put_together(*args[_PARTS : 2 * _PARTS])
    return matmul(a, b, bias=bias, alpha=alpha, out_dtype=out_dtype, target=target)


def _described(
    data: Any, scales: Any, type: str, sizes: Sequence[int], scale: float | None
) -> tuple[TensorType, list[int]]:
    """Enough of its type to tell the accumulator's, for which all scales are alike; its shape."""
    if type == _PLAIN:
        return TensorType(normalize_dtype(data.dtype), data.ndim), list(data.shape)
    element, is_scaled = normalize_dtype(type.split()[0]), scales is not None or scale is not None
    return TensorType(element, data.ndim, tensor_scale=is_scaled), list(sizes[3:])


def _result_alone(*args: Any) -> Any:
    """The result's shape and type, for tensors that have no memory and perhaps symbolic sizes."""
    (a, a_shape), (b, b_shape) = _described(*args[:_PARTS]), _described(*args[_PARTS : 2 * _PARTS])
    batch = sys.modules["torch"].broadcast_shapes(a_shape[:-2], b_shape[:-2])
    shape = [*batch, *a_shape[-2:-1], *(b_shape[-1:] if b.rank > 1 else [])]
    return args[0].new_empty(shape, dtype=args[-2] or torch_dtype(accumulator_of(a, b)))


def _keep_for_gradients(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    bias, ctx.alpha, _, ctx.target = inputs[2 * _PARTS :]
    ctx.is_plain = inputs[2] == inputs[_PARTS + 2] == _PLAIN
    ctx.save_for_backward(inputs[0], inputs[_PARTS], bias)


def _gradients(ctx: Any, gradient: Any) -> tuple[Any, ...]:
    a, b, bias = ctx.saved_tensors
    wanted = ctx.needs_input_grad
    found: list[Any] = [[] if isinstance(each, list) else None for each in wanted]
    if (wanted[0] or wanted[_PARTS]) and not (ctx.is_plain and min(a.ndim, b.ndim) > 1):
        raise ContractError(
            "torch_matmul has gradients only for plain operands of two axes or more",
            fix="call it under torch.no_grad(), or dequantise the scaled operand",
        )
    how = {"alpha": ctx.alpha, "target": ctx.target}
    if wanted[0]:
        found[0] = torch_matmul(gradient.to(a.dtype), b.mT, **how).sum_to_size(a.shape)
    if wanted[_PARTS]:
        found[_PARTS] = torch_matmul(a.mT, gradient.to(b.dtype), **how).sum_to_size(b.shape)
    if wanted[2 * _PARTS]:
        found[2 * _PARTS] = gradient.sum_to_size(bias.shape)
    return tuple(found)


@cache
def _operator() -> Any:
    library = sys.modules["torch"].library
    operator = library.custom_op("rocke::matmul", _run, mutates_args=(), schema=_SCHEMA)
    operator.register_fake(_result_alone)
    operator.register_autograd(_gradients, setup_context=_keep_for_gradients)
    return operator


# Now if possible, since a compiled function cannot define an operator; but torch is never imported.
_loaded = _operator() if "torch" in sys.modules else None
