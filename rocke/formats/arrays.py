"""The little that formats need from an array, be it numpy's or another library's."""

import sys
from typing import Any

import numpy as np

from rocke.dtypes import normalize_dtype
from rocke.errors import InputError
from rocke.formats.codec import Array

_DLPACK_CPU_DEVICES = (1, 3)  # Ordinary and page-locked host memory.


def is_array(value: object) -> bool:
    protocols = ("__dlpack__", "__array_interface__", "__cuda_array_interface__")
    return hasattr(value, "dtype") and any(hasattr(value, name) for name in protocols)


def _torch_of(array: Any) -> Any:
    """torch, if it made this array; so it is loaded already."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(array, torch.Tensor) else None


def as_bytes(array: Any) -> Any:
    """A uint8 view of an array of one-byte items."""
    torch = _torch_of(array)
    return array.view(torch.uint8 if torch else np.uint8)


def byte_strides(array: Any) -> tuple[int, ...] | None:
    """The strides of an array of one-byte items, if it tells them."""
    strides = array.stride() if _torch_of(array) else getattr(array, "strides", None)
    return None if strides is None else tuple(strides)


def _is_on_device(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return int(array.__dlpack_device__()[0]) not in _DLPACK_CPU_DEVICES
    return hasattr(array, "__cuda_array_interface__")


def host_array(array: Any, action: str) -> Array:
    """A numpy array of the same memory, for an `action` that runs only on the host."""
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if _is_on_device(array):
        raise InputError(
            f"{action} runs on the host, and this array is on a GPU",
            fix="copy it to the host first, in torch with .cpu()",
        )
    if torch := _torch_of(array):
        # numpy() knows neither bf16 nor fp8, so the bits cross as integers.
        carrier = getattr(torch, f"int{8 * array.element_size()}")
        bits: Array = array.detach().view(carrier).numpy()
        return bits.view(normalize_dtype(array.dtype).numpy)
    try:
        dlpack_only = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
        return np.from_dlpack(array) if dlpack_only else np.asarray(array)
    except (ValueError, BufferError) as error:
        raise InputError(f"{action} cannot read this array: {error}", fix="pass numpy's") from None


def like(model: Any, array: Array) -> Any:
    """`array`, a byte array, as a torch tensor if `model` is one."""
    torch = _torch_of(model)
    return torch.from_numpy(array) if torch else array
