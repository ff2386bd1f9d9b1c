"""Reduces an argument to all that a contract can ask of it, as a key for the launch cache.

Of two arguments with one signature, a kernel accepts both or neither. This runs at every launch.
A layout signature leaves the sizes out, so that a new size seldom has a new one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rocke.errors import RockeError
from rocke.formats import ScaledTensor, ScaleLayout
from rocke.formats.arrays import exports_memory, is_torch
from rocke.formats.codec import Array
from rocke.ir.assumptions import MAX_ALIGNMENT_BYTES
from rocke.runtime.arguments import Spec, describe
from rocke.runtime.arrays import memory_of
from rocke.runtime.extents import MAX_SIZE, extents_of, has_quick_extents, scale_extents

_ALIGNMENT_MASK = MAX_ALIGNMENT_BYTES - 1
_I32_LIMIT = 1 << 31


def signature(x: Any) -> Any:
    """The signature of an array, a ScaledTensor, a spec, a number or None."""
    signer = _SIGNERS.get(type(x))
    return (signer(x),) if signer else tuple(signatures((x,)))


def signatures(items: Iterable[Any]) -> list[Any]:
    """The signatures of several arguments in one flat list, which is quicker to build and hash."""
    parts: list[Any] = []
    for x in items:
        if type(x) in _TORCH_TYPES:
            try:
                parts += (
                    x.dtype,
                    x.shape,
                    x.stride(),
                    x.data_ptr() & _ALIGNMENT_MASK,
                    x.device,
                    x.is_neg(),
                )
            except RuntimeError:  # it has no strides or no memory, and will be refused
                parts.append(object())
        elif signer := _SIGNERS.get(type(x)):
            parts.append(signer(x))
        else:
            _learn_type(x)
            parts += signatures((x,))
    return parts


def layout_signatures(items: Iterable[Any]) -> list[Any]:
    """As `signatures`, but equal for arguments that differ only in sizes and outer strides.

    Beyond this, a contract can ask only what divides a size, and whether a narrow type holds an
    int. The arrays of libraries other than torch and numpy keep their sizes in it.
    """
    parts: list[Any] = []
    for x in items:
        kind = type(x)
        if x is None:
            parts.append(kind)
        elif kind in _TORCH_TYPES:
            try:
                layout = extents_of(x).layout or object()
                parts += x.dtype, layout, x.data_ptr() & _ALIGNMENT_MASK, x.device, x.is_neg()
            except RuntimeError:
                parts.append(object())
        elif kind is int and -_I32_LIMIT <= x < _I32_LIMIT:
            parts.append(int)
        elif kind is np.ndarray:
            layout = extents_of(x).layout or object()
            parts.append((x.dtype, layout, x.ctypes.data & _ALIGNMENT_MASK, x.flags.writeable))
        elif isinstance(x, ScaledTensor) and has_quick_extents(x):
            parts.append(_scaled_layout_signature(x))
        elif is_torch(x):
            _learn_type(x)
            parts += layout_signatures((x,))
        else:
            parts.append(signature(x))
    return parts


def _scaled_layout_signature(x: ScaledTensor) -> object:
    if max(x.shape) > MAX_SIZE:
        return object()
    arrays = layout_signatures((x.data, x.scales))
    if x.scale_layout is not ScaleLayout.COMPACT:
        arrays.append(scale_extents(x).layout)
    return x.format, x.axis, x.scale_layout, x.tensor_scale is None, *arrays


def _learn_type(x: Any) -> None:
    """Record how to sign values of this type, so that later ones need one lookup."""
    if is_torch(x):
        _TORCH_TYPES.add(type(x))
    elif isinstance(x, ScaledTensor):
        _SIGNERS[type(x)] = _scaled_signature
    elif isinstance(x, np.integer):
        _SIGNERS[type(x)] = lambda n: (type(n), signature(int(n)))
    elif isinstance(x, np.generic):
        _SIGNERS[type(x)] = type
    elif isinstance(x, int):  # such as an IntEnum
        _SIGNERS[type(x)] = _integer_signature
    elif isinstance(x, float):
        _SIGNERS[type(x)] = lambda _: float
    else:
        _SIGNERS[type(x)] = _other_signature


def _integer_signature(n: int) -> int:
    """The bits that it needs, which decide the types that hold it; negative if it is."""
    return n.bit_length() if n >= 0 else ~(~n).bit_length()


def _scaled_signature(x: ScaledTensor) -> object:
    arrays = signatures((x.data, x.scales))
    return x.format, x.shape, x.axis, x.scale_layout, x.tensor_scale is None, *arrays


def _numpy_signature(x: Array) -> object:
    return x.dtype, x.shape, x.strides, x.ctypes.data & _ALIGNMENT_MASK, x.flags.writeable


def _spec_signature(x: Spec) -> object:
    argument = describe("spec", x)
    return Spec, argument.type, argument.shape, *argument.memrefs.values()


def _other_signature(x: Any) -> object:
    """Sign another library's array. What will be refused gets a signature equal to no other."""
    if not exports_memory(x):
        return object()
    try:
        memory = memory_of(x)
    except RockeError:
        return object()
    return (
        type(x),
        memory.dtype,
        memory.shape,
        memory.strides_bytes,
        memory.address & _ALIGNMENT_MASK,
        memory.writable,
        memory.device,
    )


_TORCH_TYPES: set[type] = set()
_SIGNERS: dict[type, Callable[[Any], Any]] = {
    type(None): type,
    bool: type,
    float: type,
    int: _integer_signature,
    np.ndarray: _numpy_signature,
    Spec: _spec_signature,
}
