"""Decides whether a call is a node of a graph, and keeps the others out of dynamo's sight."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.autograd import forward_ad

from rocke.formats import ScaledTensor
from rocke.formats.torch_state import is_under_dynamo

T = TypeVar("T")


def is_traced(array: Any) -> bool:
    """Whether a tracer or a mode must see an operator, or there is no memory to compute on."""
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return False  # A tracer hides which tensors these follow, and only a real call can refuse.
    if torch.compiler.is_compiling():
        return True
    if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        return True
    data = array.data if isinstance(array, ScaledTensor) else array
    return getattr(data, "is_meta", False) is True


def outside_graph(function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """Call a function that dynamo cannot trace."""
    if is_under_dynamo():
        from rocke.runtime.untraced import untraced

        return cast(T, untraced(function, *args, **keywords))
    return function(*args, **keywords)
