"""Finds the layers of a model that can become `rk.nn.Linear`, and turns them into it."""

from collections.abc import Iterable
from typing import Any

import torch

from rocke.checkpoints.layer_state import MODULE
from rocke.errors import InputError
from rocke.nn.linear import Linear
from rocke.nn.state import QuantizedState

_MAX_LISTED = 8


def check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"the model is a {type(model).__name__}", fix="pass a torch.nn.Module")


def is_convertible(module: Any) -> bool:
    """Whether a module computes just what `torch.nn.Linear` does, and only when it is called."""
    return (
        isinstance(module, torch.nn.Linear)
        # MultiheadAttention reads the weight of this class itself.
        and not isinstance(module, torch.nn.modules.linear.NonDynamicallyQuantizableLinear)
        and getattr(module.forward, "__func__", None) is torch.nn.Linear.forward
        and type(module).__call__ is torch.nn.Module.__call__
        # Pruning and parametrisations compute the weight or the bias from others.
        and module._parameters.keys() == {"weight", "bias"}
        and type(module.weight) is torch.nn.Parameter
    )


def convert(model: Any, states: dict[Any, QuantizedState]) -> None:
    """Give each layer its state. It cannot fail.

    A layer stays the same object, so that its hooks and all references to it hold.
    """
    for layer, state in states.items():
        layer._parameters.pop("weight", None)
        layer.__class__ = Linear
        layer.add_module(MODULE, state.train(layer.training))
    # In inference these have a fused path, which reads the weights and does not call the layers.
    for module in model.modules():
        if isinstance(module, torch.nn.TransformerEncoderLayer) and _has_quantized(module):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, torch.nn.TransformerEncoder) and _has_quantized(module):
            module.use_nested_tensor = False


def _has_quantized(model: Any) -> bool:
    return any(isinstance(module, Linear) for module in model.modules())


def listed(names: Iterable[str]) -> str:
    """Names for a message."""
    shown = [name or "the model" for name in names]
    rest = len(shown) - _MAX_LISTED
    return ", ".join(shown[:_MAX_LISTED]) + (f" and {rest} more" if rest > 0 else "")
