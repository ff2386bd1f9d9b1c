"""Reads the description in a DLPack capsule. numpy's reader takes no GPU array and no bf16."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

from rocke.dtypes import DType
from rocke.errors import ContractError

# The flags of a versioned tensor.
_READ_ONLY = 1
_IS_COPIED = 2
_SUB_BYTE_PADDED = 4
# By DLDataTypeCode and bits.
_DTYPES = {
    **{(0, bits): f"i{bits}" for bits in (4, 8, 16, 32, 64)},
    **{(1, bits): f"u{bits}" for bits in (4, 8, 16, 32, 64)},
    **{(2, bits): f"fp{bits}" for bits in (16, 32, 64)},
    (4, 16): "bf16",
    (6, 8): "bool",
    (10, 8): "fp8e4m3",
    (11, 8): "fp8e4m3fnuz",
    (12, 8): "bf8e5m2",
    (13, 8): "bf8e5m2fnuz",
    (14, 8): "e8m0",
    (15, 6): "fp6e2m3",
    (16, 6): "fp6e3m2",
    (17, 4): "fp4e2m1",
}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_int32),
        ("minor", c_int32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides_elems: tuple[int, ...] | None
    address: int
    writable: bool


def packed_error(dtype: DType) -> ContractError:
    return ContractError(
        f"it holds packed {dtype}, and its shape does not say along which axis",
        fix='wrap it with its scales, as in rk.ScaledTensor(x, scales, "mxfp4")',
    )


def read(array: Any) -> Exported:
    """Describe an array by its DLPack capsule.

    The array is then ready on the default stream. It, not the capsule, keeps the memory alive.
    """
    try:
        try:
            capsule = array.__dlpack__(max_version=(1, 1), copy=False)
        except TypeError:  # a producer from before version 1
            capsule = array.__dlpack__()
    except (BufferError, RuntimeError) as error:
        raise ContractError(
            f"it cannot be shared by DLPack: {error}", fix="pass a plain strided array"
        ) from None
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _DLManagedTensorVersioned.from_address(pointer)
        if versioned.major != 1 or versioned.flags & _IS_COPIED:
            raise ContractError(
                f"it is exported as a copy, or by DLPack {versioned.major} rather than 1",
                fix="pass it through another library's from_dlpack",
            )
        tensor = versioned.tensor
        flags = versioned.flags
    else:
        tensor = _DLTensor.from_address(pointer)
        flags = 0
    spelling = _DTYPES.get((tensor.code, tensor.bits))
    if spelling and tensor.bits < 8 and not flags & _SUB_BYTE_PADDED:
        raise packed_error(DType(spelling))
    if spelling is None or tensor.lanes != 1:
        raise ContractError(
            f"its DLPack type (code {tensor.code}, {tensor.lanes} x {tensor.bits} bits) is unknown",
            fix="convert it to a real or integer type",
        )
    return Exported(
        dtype=DType(spelling),
        shape=tuple(tensor.shape[: tensor.ndim]),
        strides_elems=tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        address=(tensor.data or 0) + tensor.byte_offset,
        writable=not flags & _READ_ONLY,
    )
