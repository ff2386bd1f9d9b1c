"""Asks torch what it is doing around a call. Nothing here loads it, and all runs at each call."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from rocke.formats.arrays import is_imported, is_torch


def is_under_dynamo() -> bool:
    """Whether `torch.compile` traces this code, or would trace a function that it called."""
    if not is_imported("torch._dynamo"):
        return False
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    try:
        return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())
    except AttributeError:  # before torch 2.6
        return False


def is_watched(*arrays: Any) -> bool:
    """Whether autograd, a compiler or a tracer must be told of a library call on these arrays."""
    if not is_imported("torch"):
        return False
    if is_under_dynamo():
        return True
    is_grad_enabled, modes, is_transformed, is_jit_traced, forward_ad = _probes()
    if is_grad_enabled():
        for x in arrays:
            if x is None:
                continue
            requires_grad = getattr(x, "requires_grad", None)
            if requires_grad or (requires_grad is None and scaled_requires_grad(x)):
                return True
    return bool(modes() or is_transformed() or is_jit_traced() or forward_ad._current_level >= 0)


@cache
def _probes() -> tuple[Any, ...]:
    """Looking these up takes longer than calling them."""
    torch = sys.modules["torch"]
    state = torch._C
    return (
        state.is_grad_enabled,
        state._len_torch_dispatch_stack,
        state._are_functorch_transforms_active,
        state._is_tracing,
        torch.autograd.forward_ad,
    )


def scaled_requires_grad(x: Any) -> bool:
    """Whether this is a ScaledTensor that autograd follows."""
    return hasattr(x, "_history") and (
        x._history[0] is not None
        or getattr(x._scales, "requires_grad", False)
        or getattr(x._data, "requires_grad", False)
    )


def tensors_of(x: Any) -> list[Any]:
    """The torch tensors in an array or a ScaledTensor."""
    if is_torch(x):
        return [x]
    parts = (x._data, x._scales, x._zero_points, x._origin) if hasattr(x, "_history") else ()
    return [part for part in parts if is_torch(part)]
