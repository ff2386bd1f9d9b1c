"""`rk.nn.Linear`."""

from __future__ import annotations

from typing import Any

import torch

from rocke.checkpoints.layer_state import MODULE
from rocke.errors import ContractError
from rocke.formats import ScaledTensor
from rocke.formats.arrays import is_torch
from rocke.formats.torch_state import is_watched
from rocke.nn.product import PRODUCT, product
from rocke.nn.state import QuantizedState

_INPUT_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


class Linear(torch.nn.Module):  # type: ignore[misc]
    """`x @ weight.T + bias`, for a quantised weight of [out_features, in_features].

    `activations` names a format to which each input is quantised. With `target`, tensors on the
    CPU run on the simulator. The weight is frozen; gradients reach the input and the bias.
    """

    def __init__(
        self,
        weight: ScaledTensor,
        bias: Any = None,
        *,
        activations: object = None,
        target: object = None,
    ) -> None:
        super().__init__()
        state = QuantizedState(weight, activations, target)
        state.unshare()
        self.add_module(MODULE, state)
        self.out_features, self.in_features = weight.shape
        if bias is not None:
            if not is_torch(bias) or not bias.is_floating_point() or bias.shape != weight.shape[:1]:
                raise ContractError(
                    f"the bias does not suit a weight of shape {list(weight.shape)}",
                    fix=f"pass None, or a torch tensor of {self.out_features} floats",
                )
            if not isinstance(bias, torch.nn.Parameter):
                bias = torch.nn.Parameter(bias, bias.requires_grad)
        self.register_parameter("bias", bias)

    @property
    def weight(self) -> ScaledTensor:
        """A view of the codes and scales."""
        state: QuantizedState = self._modules[MODULE]
        return state.weight()

    def forward(self, input: Any) -> Any:
        state: QuantizedState = self._modules[MODULE]
        if not isinstance(input, torch.Tensor):
            raise ContractError(f"the input is a {type(input).__name__}", fix="pass a torch tensor")
        shape, dtype, is_on_gpu = input.shape, input.dtype, input.is_cuda
        if not shape or shape[-1] != self.in_features or dtype not in _INPUT_DTYPES:
            raise ContractError(
                f"the input is {dtype} of shape {list(shape)}, and the layer takes"
                f" {self.in_features} features",
                fix=f"pass floats of shape [..., {self.in_features}]",
            )
        kind = "cuda" if is_on_gpu else "cpu"
        if torch.is_autocast_enabled(kind) and dtype != torch.float64:
            dtype = torch.get_autocast_dtype(kind)
            input = input.to(dtype)
        # One product of all the rows reads the weight once, where a batch would read it for each.
        rows = input
        if len(shape) != 2:
            rows = input.flatten(0, -2) if len(shape) > 2 else input[None]
        bias = self.bias
        is_operator = is_watched(rows, bias, *state._buffers.values()) or rows.is_meta
        out = (PRODUCT if is_operator else product)(
            a=rows,
            b=state.transposed() if is_operator else state.kept_transposed(),
            bias=bias,
            activations=state.activations,
            scale_layout=state.activations_layout,
            target=None if is_on_gpu else state.target,
        )
        return out if len(shape) == 2 else out.view(*shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"
