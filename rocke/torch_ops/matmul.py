"""`torch_matmul`. Importing it neither imports torch nor registers anything."""

from typing import Any

from rocke.torch_ops.operands import flatten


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
    operands = (*flatten("a", a), *flatten("b", b))
    # The first call defines the operator. torch.compile cannot trace a definition, but it runs an
    # import for real.
    from rocke.torch_ops.definition import matmul_operator

    return matmul_operator(*operands, bias, alpha, out_dtype, target)
