"""A layer's work: quantising its input, if it does, and the product.

To torch both are one operator. So its gradient passes straight through the rounding, and a compiled
graph need not break where the host reads a tensor scale.
"""

from collections.abc import Collection, Sequence
from typing import Any

from rocke.formats import ScaledTensor
from rocke.formats.quantizer import quantize
from rocke.library.matmul.api import matmul
from rocke.torch_ops.operands import OPERAND, TENSOR, TEXT
from rocke.torch_ops.operator import Call, Operator
from rocke.torch_ops.products import MATMUL


def product(
    a: Any,
    b: ScaledTensor,
    bias: Any = None,
    activations: str | None = None,
    scale_layout: str = "compact",
    target: str | None = None,
) -> Any:
    """`a @ b + bias` in a's dtype. `activations` and `scale_layout` say how a is quantised."""
    dtype = a.dtype
    if activations is not None:
        is_on_host = a.is_cpu
        a = quantize(a, activations, scale_layout=scale_layout)
        a = a.to("cpu") if is_on_host else a  # The host's quantiser gives numpy arrays.
    return matmul(a, b, bias=bias, out_dtype=dtype, target=target)


def _gradients(
    call: Call, wanted: Collection[str], results: Sequence[Any], gradients: Sequence[Any]
) -> Any:
    assert MATMUL.gradients
    return MATMUL.gradients(Call(**vars(call), alpha=None, device=None), wanted, results, gradients)


PRODUCT = Operator(
    "linear",
    product,
    {
        "a": OPERAND,
        "b": OPERAND,
        "bias": TENSOR,
        "activations": TEXT,
        "scale_layout": TEXT,
        "target": TEXT,
    },
    lambda call: call.a.new_empty(call.a.shape[0], call.b.shape[1]),
    gradients=_gradients,
    differentiable=("a", "bias"),
    unread=lambda wanted: ("a", "bias"),
    title="rk.nn.Linear",
)
