"""Keeps views usable after a kernel writes their memory.

Autograd guards some views, such as those that `split` makes: once their memory is written it
refuses them, even in a program that only runs forward. Such a view is replaced, inside its Python
object, by a plain view of the same elements. That one takes its gradient from the base, so it must
not stand in for the result of a user's `autograd.Function` unless gradients raise there anyway.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from rocke.formats.arrays import is_torch

_autograd = torch._C._autograd
_Origin = _autograd.CreationMeta


def unguard_split(output: Any) -> None:
    """If the output is one part of a split, unguard every part. Call it before the write."""
    if _origin(output) != _Origin.MULTI_OUTPUT_NODE or is_parameter(output._base):
        return
    for view in _views_of(output._base):
        if _origin(view) == _Origin.MULTI_OUTPUT_NODE and _is_torchs_own(view):
            _unguard(view)


def unguard_outputs(outputs: Iterable[Any]) -> None:
    for output in outputs:
        if is_torch(output) and _origin(output) != _Origin.DEFAULT:
            _unguard(output)


def followable(tensor: Any) -> Any:
    """The tensor, or its base if autograd refuses it for an earlier write."""
    return tensor._base if _is_refused(tensor) else tensor


def is_parameter(tensor: Any) -> bool:
    return bool(tensor.is_leaf and tensor.requires_grad)


def _origin(tensor: Any) -> Any:
    if not tensor._is_view() or tensor.is_inference():
        return _Origin.DEFAULT
    return _autograd._get_creation_meta(tensor)


def _is_refused(tensor: Any) -> bool:
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return True
    return False


def _views_of(base: Any) -> list[Any]:
    """Torch only counts them, so they are sought among Python's objects, the youngest first."""
    count = base._use_count() - 1  # The base itself is one user.
    found: dict[int, Any] = {}
    for generation in range(len(gc.get_count())):
        if len(found) < count:
            tensors = (each for each in gc.get_objects(generation) if type(each) is torch.Tensor)
            found |= {id(tensor): tensor for tensor in tensors if tensor._base is base}
    return list(found.values())


def _is_torchs_own(view: Any) -> bool:
    """Whether no user's backward lies between the view and its base."""
    if _is_refused(view):
        return False
    node = view.grad_fn
    while node is not None and node is not view._base.grad_fn:
        if isinstance(node, BackwardCFunction) or type(node).__name__ == "CppFunction":
            return False
        node = node.next_functions[0][0]
    return True


def _unguard(view: Any) -> None:
    if type(view) is torch.Tensor:
        with torch.enable_grad():
            torch._C._swap_tensor_impl(view, view._view_func(view._base))
    elif view.output_nr == 0:  # A tracer's tensor cannot be swapped, and torch unguards no other.
        _autograd._set_creation_meta(view, _Origin.DEFAULT)
