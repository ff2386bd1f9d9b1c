"""NVIDIA's driver API. It works in each device's primary context, as torch and CuPy do."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint32, c_void_p
from struct import Struct
from textwrap import indent
from threading import Lock, local
from types import MappingProxyType
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget, known_arches
from rocke.errors import DeviceError
from rocke.ir.lane import TensorMap
from rocke.properties import cached_property
from rocke.runtime.gpu.driver import Driver, Gpu, Launcher
from rocke.runtime.gpu.geometry import MAP_BYTES
from rocke.toolchain import KernelInfo

# Named as in cuda.h, to which a test holds them.
CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3
CU_FUNC_ATTRIBUTE_NUM_REGS = 4
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_JIT_INFO_LOG_BUFFER = 3
CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES = 4
CU_JIT_ERROR_LOG_BUFFER = 5
CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
CU_JIT_LOG_VERBOSE = 12
CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0
CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1
CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2
CU_TENSOR_MAP_DATA_TYPE_UINT64 = 4
CU_TENSOR_MAP_INTERLEAVE_NONE = 0
CU_TENSOR_MAP_SWIZZLE_NONE = 0
CU_TENSOR_MAP_SWIZZLE_32B = 1
CU_TENSOR_MAP_SWIZZLE_64B = 2
CU_TENSOR_MAP_SWIZZLE_128B = 3
CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2
CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0
CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222

_ELEMENT_TYPES = {
    1: CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: CU_TENSOR_MAP_DATA_TYPE_UINT16,
    4: CU_TENSOR_MAP_DATA_TYPE_UINT32,
    8: CU_TENSOR_MAP_DATA_TYPE_UINT64,
}
_SWIZZLES = {
    0: CU_TENSOR_MAP_SWIZZLE_NONE,
    32: CU_TENSOR_MAP_SWIZZLE_32B,
    64: CU_TENSOR_MAP_SWIZZLE_64B,
    128: CU_TENSOR_MAP_SWIZZLE_128B,
}
# CUlaunchConfig: grid, block, shared bytes, stream; then no attributes.
_CONFIG = Struct("<7I4xQ16x")
_LOG_BYTES = 1 << 14
_SPARE_BYTES = 256


def _aligned_buffer(size_bytes: int) -> Any:
    """A zeroed ctypes array at an address where a tensor map may start."""
    room = ctypes.create_string_buffer(size_bytes + MAP_BYTES)
    return (ctypes.c_char * size_bytes).from_buffer(room, -ctypes.addressof(room) % MAP_BYTES)


class SpareAddresses(NamedTuple):
    """What the tensor maps of empty tensors point to."""

    zeros: int
    writable: int


class CudaDriver(Driver):
    kind = "cuda"
    title = "the CUDA driver"
    install = "install NVIDIA's driver, release 550 or later"
    device_ordinal_attribute = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    symbols = MappingProxyType(
        {
            "init": "cuInit",
            "error_name": "cuGetErrorName",
            "device_count": "cuDeviceGetCount",
            "device": "cuDeviceGet",
            "device_name": "cuDeviceGetName",
            "device_attribute": "cuDeviceGetAttribute",
            "pointer_attribute": "cuPointerGetAttribute",
            "retain_context": "cuDevicePrimaryCtxRetain",
            "current_context": "cuCtxGetCurrent",
            "context_device": "cuCtxGetDevice",
            "push_context": "cuCtxPushCurrent_v2",
            "pop_context": "cuCtxPopCurrent_v2",
            "allocate": "cuMemAlloc_v2",
            "free": "cuMemFree_v2",
            "copy_in": "cuMemcpyHtoD_v2",
            "copy_out": "cuMemcpyDtoH_v2",
            "copy": "cuMemcpyDtoDAsync_v2",
            "fill": "cuMemsetD32Async",
            "is_capturing": "cuStreamIsCapturing",
            "load_module": "cuModuleLoadDataEx",
            "function": "cuModuleGetFunction",
            "function_attribute": "cuFuncGetAttribute",
            "set_function_attribute": "cuFuncSetAttribute",
            "encode_map": "cuTensorMapEncodeTiled",
            "launch": "cuLaunchKernelEx",
            "stream_synchronize": "cuStreamSynchronize",
            "stream_wait": "cuStreamWaitEvent",
            "event_create": "cuEventCreate",
            "event_destroy": "cuEventDestroy_v2",
            "event_record": "cuEventRecord",
            "event_synchronize": "cuEventSynchronize",
            "event_elapsed": "cuEventElapsedTime",
        }
    )

    def library_paths(self) -> Sequence[str]:
        return ["libcuda.so.1"]

    def error_name(self, status: int) -> str:
        name = c_char_p()
        self.function("error_name")(status, byref(name))
        return name.value.decode() if name.value else f"error {status}"

    def current_index(self) -> int:
        # A CUdevice is the device's number.
        return self.number("context_device") if self.handle("current_context") else 0

    def _open_gpu(self, index: int) -> Gpu:
        return CudaGpu(self, index)


class _ThreadContext(local):
    def __init__(self) -> None:
        self.found = c_void_p()
        self.place = byref(self.found)
        self.map = _aligned_buffer(MAP_BYTES)


class CudaGpu(Gpu):
    def __init__(self, driver: Driver, index: int) -> None:
        super().__init__(driver, index)
        self.compute_units = self._attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self._context = driver.handle("retain_context", self.handle)
        get_current = driver.function("current_context")
        thread = self._thread = _ThreadContext()
        own = self._context.value
        self.is_current = lambda: not get_current(thread.place) and thread.found.value == own

    def _attribute(self, attribute: int) -> int:
        return self.driver.number("device_attribute", attribute, self.handle)

    @cached_property
    def target(self) -> ArchTarget:
        major = self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        name = f"sm_{major}{self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)}"
        if name not in known_arches():
            raise DeviceError(
                f"{self} is an {name}, for which rocke has no target",
                fix='of NVIDIA\'s GPUs it runs on sm_90 (Hopper); device="sim" needs none',
            )
        return ArchTarget.from_gfx(name)

    @contextmanager
    def current(self) -> Iterator[None]:
        self.driver.call("push_context", self._context)
        try:
            yield
        finally:
            self.driver.function("pop_context")(byref(c_void_p()))

    def launcher(
        self, function: c_void_p, kernel: KernelInfo, layout: Struct, offsets: Sequence[int]
    ) -> Launcher:
        buffer = _aligned_buffer(layout.size)
        config = _aligned_buffer(_CONFIG.size)
        # A pointer to each: where the driver puts a 64-aligned parameter is its own affair.
        start = ctypes.addressof(buffer)
        pointers = (c_void_p * len(offsets))(*(start + offset for offset in offsets))
        # ctypes converts a structure and a reference far more quickly than seven integers.
        args = byref(config), function, byref(pointers) if offsets else None, None
        pack = layout.pack_into
        configure = _CONFIG.pack_into
        call = self.driver.function("launch")
        threads = kernel.max_threads
        lds_bytes = kernel.lds_bytes
        lock = Lock()  # other Python threads run while the driver copies the buffers

        def launch(counts: tuple[int, int, int], values: Sequence[Any], stream: int) -> int:
            x, y, z = counts
            with lock:
                configure(config, 0, x, y, z, threads, 1, 1, lds_bytes, stream)
                pack(buffer, 0, *values)
                status: int = call(*args)
            return status

        return launch

    def _load(self, binary: bytes, kernel: KernelInfo) -> c_void_p:
        driver = self.driver
        function = driver.handle("function", self._compile(binary, kernel), kernel.name.encode())
        limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if kernel.lds_bytes:
            driver.call("set_function_attribute", function, limit, kernel.lds_bytes)
        spilled, registers = (
            driver.number("function_attribute", attribute, function)
            for attribute in (CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, CU_FUNC_ATTRIBUTE_NUM_REGS)
        )
        if spilled:
            warnings.warn(
                f"{kernel.name} spills {spilled} bytes a lane to local memory on {self}, beyond its"
                f" {registers} registers, which is slow. Use smaller tiles or more waves",
                RuntimeWarning,
                stacklevel=2,
            )
        return function

    def _compile(self, ptx: bytes, kernel: KernelInfo) -> c_void_p:
        notes, errors = (ctypes.create_string_buffer(_LOG_BYTES) for _ in range(2))
        options = {
            CU_JIT_INFO_LOG_BUFFER: ctypes.addressof(notes),
            CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES - 1,
            CU_JIT_ERROR_LOG_BUFFER: ctypes.addressof(errors),
            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES - 1,
            CU_JIT_LOG_VERBOSE: 1,
        }
        count = len(options)
        module = c_void_p()
        names = (c_int * count)(*options)
        values = (c_void_p * count)(*options.values())
        if status := self.driver.function("load_module")(byref(module), ptx, count, names, values):
            log = indent(errors.value.decode(errors="replace").strip(), "    ")
            error = self.driver.failure(
                "load_module", status, f" for {kernel.name}\n{log}".rstrip()
            )
            if status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
                error.fix = self.driver.install
            elif log:
                error.fix = "rocke emitted this PTX, so please report it with the kernel"
            raise error
        for line in notes.value.decode(errors="replace").splitlines():
            if "Performance Loss" in line:  # such as wgmma instructions that cannot overlap
                warnings.warn(f"{kernel.name}: {line}", RuntimeWarning, stacklevel=2)
        return module

    @cached_property
    def spare_addresses(self) -> SpareAddresses:
        address = self.allocate(2 * _SPARE_BYTES)
        zeros = ctypes.create_string_buffer(_SPARE_BYTES)
        self.copy_in(address, ctypes.addressof(zeros), _SPARE_BYTES)
        self.synchronize(0)
        return SpareAddresses(zeros=address, writable=address + _SPARE_BYTES)

    def map_encoder(self, map: TensorMap) -> Callable[[int, Sequence[int], Sequence[int]], bytes]:
        """Make a function from an address, dims and strides to the encoded map."""
        rank = len(map.axes)
        element_type = _ELEMENT_TYPES[map.element_bytes]
        # Bytes pass for arrays, which ctypes makes far more slowly.
        pack_dims = Struct(f"<{rank}Q").pack
        pack_strides = Struct(f"<{rank - 1}Q8x").pack
        last_args = (
            (c_uint32 * rank)(*map.box),
            (c_uint32 * rank)(*[1] * rank),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            _SWIZZLES[map.swizzle_bytes],
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        call = self.driver.function("encode_map")
        thread = self._thread
        is_only_gpu = self.driver.count == 1

        def encode(address: int, dims: Sequence[int], strides: Sequence[int]) -> bytes:
            encoded = thread.map
            arrays = pack_dims(*dims), pack_strides(*strides)
            args = encoded, element_type, rank, c_void_p(address), *arrays, *last_args
            if not (is_only_gpu or self.is_current()) or call(*args):
                with self.current():
                    if status := call(*args):
                        detail = f" for {map} at {address:#x}, with dims {dims}, strides {strides}"
                        raise self.driver.failure("encode_map", status, detail)
            return bytes(encoded)

        return encode
