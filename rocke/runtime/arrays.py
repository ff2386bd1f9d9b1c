"""Where an array's elements are, whichever library made it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from rocke.dtypes import DType, dtype_spelling, normalize_dtype
from rocke.errors import ContractError, InputError, RockeError
from rocke.formats import ScaledTensor
from rocke.formats.arrays import host_array
from rocke.formats.codec import Array
from rocke.ir.assumptions import MAX_ALIGNMENT_BYTES

Device = tuple[str, int]
"""The kind of a GPU, "hip" or "cuda", and its number."""

_PROTOCOLS = ("__dlpack__", "__array_interface__", "__cuda_array_interface__")
_LOW_BITS = MAX_ALIGNMENT_BYTES - 1
_LEGACY_STREAM = 1


class Memory(NamedTuple):
    """A strided array. In a spec, a size or stride that was only named is None."""

    dtype: DType
    shape: tuple[int | None, ...]
    strides_bytes: tuple[int | None, ...]
    address: int = 0
    writable: bool = True
    array: Any = None
    device: Device | None = None
    """None on the host."""
    stream: int | None = None
    """The stream on which a GPU array is in use, if any."""

    @property
    def item_bytes(self) -> int:
        return max(self.dtype.bits // 8, 1)


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_shareable(array: object) -> bool:
    """Whether it offers its memory by one of the array protocols."""
    return not isinstance(array, type) and any(hasattr(array, name) for name in _PROTOCOLS)


def torch_stream_reader() -> Callable[[int], int]:
    """A function from a GPU's number to the handle of torch's current stream there."""
    torch = sys.modules["torch"]
    # The public way makes a Stream object, which takes longer than all the rest of a launch.
    raw: Callable[[int], int] | None = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda index: int(torch.cuda.current_stream(index).cuda_stream))


def memory_of(array: Any) -> Memory:
    if isinstance(array, np.ndarray):
        return _host_memory(array)
    if is_torch(array):
        return _torch_memory(array)
    device = device_of(array)
    if device is None and (hasattr(array, "__array__") or not hasattr(array, "__dlpack__")):
        return _host_memory(array)
    interface = _cuda_interface(array)
    # Only version 3 of the interface says when the array is ready; DLPack always sees to that.
    if (
        device
        and interface
        and (interface.get("version", 0) >= 3 or not hasattr(array, "__dlpack__"))
    ):
        return _interface_memory(array, interface, device)
    return _dlpack_memory(array, device)


def _host_memory(array: Any) -> Memory:
    host = host_array(array, "the simulator")
    if not host.dtype.isnative:
        raise ContractError(
            "its bytes are in the other order than the GPU's",
            fix='convert it with .astype(x.dtype.newbyteorder("="))',
        )
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise ContractError("a kernel would ignore its mask", fix="pass its .filled()")
    address, read_only = host.__array_interface__["data"]
    return Memory(
        normalize_dtype(host.dtype), host.shape, host.strides, address, not read_only, host
    )


def _torch_memory(tensor: Any) -> Memory:
    dtype, device = normalize_dtype(tensor.dtype), device_of(tensor)
    if dtype_spelling(tensor.dtype).endswith("x2"):
        from rocke.runtime.dlpack import packed_error

        raise packed_error(dtype)
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise ContractError("it is sparse or nested", fix="pass a dense tensor")
    if tensor.is_neg():
        raise ContractError("its memory holds its negation", fix="pass its .resolve_neg()")
    if device is None:
        return _host_memory(tensor)
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    stream = torch_stream_reader()(device[1])
    return Memory(
        dtype, tuple(tensor.shape), strides, tensor.data_ptr(), True, tensor, device, stream
    )


def _cuda_interface(array: Any) -> dict[str, Any] | None:
    try:
        interface: dict[str, Any] = array.__cuda_array_interface__
    except (AttributeError, RuntimeError, TypeError):  # some raise for types that it cannot spell
        return None
    return interface


def _row_major(shape: Sequence[int]) -> list[int]:
    return [prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape))]


def _interface_memory(array: Any, interface: dict[str, Any], device: Device) -> Memory:
    if interface.get("mask") is not None or interface["typestr"].startswith(">"):
        raise ContractError("it is masked or big-endian", fix="pass a plain array")
    # A typestr cannot tell bf16 or the float8 types from raw bytes.
    dtype = normalize_dtype(
        array.dtype if hasattr(array, "dtype") else np.dtype(interface["typestr"])
    )
    shape, (address, read_only) = tuple(map(int, interface["shape"])), interface["data"]
    strides = interface.get("strides") or [n * dtype.numpy.itemsize for n in _row_major(shape)]
    stream = interface.get("stream", None if interface.get("version", 0) >= 3 else 0)
    stream = 0 if stream == _LEGACY_STREAM else stream
    return Memory(
        dtype, shape, tuple(map(int, strides)), address or 0, not read_only, array, device, stream
    )


def _dlpack_memory(array: Any, device: Device | None) -> Memory:
    from rocke.runtime import dlpack

    dtype, shape, steps, address, writable = dlpack.read(array)
    strides = tuple(n * dtype.numpy.itemsize for n in steps or _row_major(shape))
    memory = Memory(dtype, shape, strides, address, writable, array, device, 0)
    return memory if device else memory._replace(array=host_view(memory), stream=None)


def host_view(memory: Memory) -> Array:
    """A numpy array over host memory, which keeps `memory.array` alive."""
    if 0 in memory.shape:
        return np.empty([size or 0 for size in memory.shape], memory.dtype.numpy)
    interface = {
        "version": 3,
        "typestr": f"<u{memory.item_bytes}",
        "shape": memory.shape,
        "strides": memory.strides_bytes,
        "data": (memory.address, not memory.writable),
    }
    bits = np.asarray(SimpleNamespace(__array_interface__=interface, owner=memory.array))
    return bits.view(memory.dtype.numpy)


def address_of(array: Any) -> int:
    """That of its first element."""
    return int(array.data_ptr()) if is_torch(array) else memory_of(array).address


def device_of(array: Any) -> Device | None:
    """The GPU that holds an array or a ScaledTensor; None for the host, and for anything else."""
    if isinstance(array, ScaledTensor):
        array = array.data
    if isinstance(array, np.ndarray):
        return None
    if is_torch(array):
        if array.is_cuda:
            return "hip" if sys.modules["torch"].version.hip else "cuda", array.get_device()
        if not array.is_cpu:
            raise _foreign_device(array.device)
    elif hasattr(array, "__dlpack_device__"):
        from rocke.runtime.dlpack import GPU_KINDS, HOST_KINDS

        kind, index = map(int, array.__dlpack_device__())
        if kind in GPU_KINDS:
            return GPU_KINDS[kind], index
        if kind not in HOST_KINDS:
            raise _foreign_device(f"DLPack device type {kind}")
    elif interface := _cuda_interface(array):
        from rocke.runtime.gpu.devices import owner_of

        return owner_of(interface["data"][0] or 0)
    return None


def _foreign_device(device: object) -> ContractError:
    return ContractError(
        f"the array is on {device}", fix="move it to the host, or to an AMD or NVIDIA GPU"
    )


def empty_like_kind(model: Any, shape: Sequence[int], dtype: object) -> Any:
    """An uninitialised dense array of the library and on the device of `model`."""
    if isinstance(model, ScaledTensor):
        model = model.data
    element, shape = normalize_dtype(dtype), tuple(shape)
    if is_torch(model):
        return model.new_empty(shape, dtype=torch_dtype(element))
    if isinstance(model, np.ndarray) or not is_shareable(model):
        return np.empty(shape, element.numpy)
    place = getattr(model, "device", None)
    is_entered = hasattr(place, "__enter__")  # as in CuPy, whose `empty` takes no device
    if hasattr(model, "__array_namespace__") and not is_entered:
        library = model.__array_namespace__()
        own = getattr(library, element.numpy_name, element.numpy)
        return library.empty(shape, dtype=own, device=place)
    if device_of(model) is None:
        return np.empty(shape, element.numpy)
    library = sys.modules.get(type(model).__module__.partition(".")[0])
    if library is None or not hasattr(library, "empty"):
        raise InputError(f"cannot make another {type(model).__name__}", fix="pass out=")
    with model.device if is_entered else nullcontext():
        return library.empty(shape, dtype=element.numpy)


@cache
def torch_dtype(dtype: DType) -> Any:
    found = getattr(sys.modules["torch"], dtype.numpy_name, None)
    if found is None or dtype.bits < 8:
        raise InputError(f"torch has no tensors of {dtype}", fix="choose another type, or numpy")
    return found


def signature(x: Any) -> Any:
    """All that a contract can ask of an array, ScaledTensor, spec, number or None, as a key.

    Of two arguments with one signature, a kernel accepts both or neither.
    """
    signer = _SIGNERS.get(type(x))
    return (signer(x),) if signer else tuple(signatures((x,)))


def signatures(items: Iterable[Any]) -> list[Any]:
    """Those of several, in one flat list: calls and nesting would be most of the time."""
    parts: list[Any] = []
    for x in items:
        if type(x) in _TORCH_TYPES:
            try:
                parts += (
                    x.dtype,
                    x.shape,
                    x.stride(),
                    x.data_ptr() & _LOW_BITS,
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


def _learn_type(x: Any) -> None:
    if is_torch(x):
        _TORCH_TYPES.add(type(x))
    elif isinstance(x, ScaledTensor):
        _SIGNERS[type(x)] = _scaled_signature
    elif isinstance(x, np.integer):
        _SIGNERS[type(x)] = lambda n: (type(n), signature(int(n)))
    else:
        _SIGNERS[type(x)] = type if isinstance(x, np.generic) else _other_signature


def _scaled_signature(x: ScaledTensor) -> object:
    arrays = signatures((x.data, x.scales))
    return x.format, x.shape, x.axis, x.scale_layout, x.tensor_scale is None, *arrays


def _numpy_signature(x: Array) -> Hashable:
    return x.dtype, x.shape, x.strides, x.ctypes.data & _LOW_BITS, x.flags.writeable


def _other_signature(x: Any) -> object:
    if not is_shareable(x):
        return getattr(x, "_signature", None) or object()  # a spec's, or one equal to nothing
    try:
        memory = memory_of(x)
    except RockeError:
        return object()
    return type(x), *memory[:3], memory.address & _LOW_BITS, memory.writable, memory.device


_TORCH_TYPES: set[type] = set()
_SIGNERS: dict[type, Callable[[Any], Any]] = {
    type(None): type,
    bool: type,
    float: type,
    int: lambda n: n.bit_length() if n >= 0 else ~(~n).bit_length(),
    np.ndarray: _numpy_signature,
}
