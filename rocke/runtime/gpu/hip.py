"""AMD's HIP runtime, of ROCm 5 or later."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from struct import Struct
from threading import Lock, local
from types import MappingProxyType
from typing import Any

from rocke.catalog import ArchTarget, known_arches
from rocke.catalog.target import targets_for
from rocke.errors import DeviceError
from rocke.properties import cached_property
from rocke.runtime.gpu.driver import Driver, Gpu, Launcher
from rocke.toolchain import KernelInfo, discovery, read_code_object

# Named as in hip_runtime_api.h, to which a test holds them.
HIP_LAUNCH_PARAM_BUFFER_POINTER = 1
HIP_LAUNCH_PARAM_BUFFER_SIZE = 2
HIP_LAUNCH_PARAM_END = 3
HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
hipDeviceAttributeMultiprocessorCount = 63

_LIBRARY = "libamdhip64.so"
_SUFFIXES = ("", ".7", ".6", ".5")
# Room for every release's hipDeviceProp_t, which starts with the product's name.
_PROPERTIES_BYTES = 8192
_NAME_BYTES = 256
_TARGET_ID = re.compile(rb"gfx[0-9a-f]{3,}(-[a-z]+)?(:[a-z]+[+-])*(?=\0)")


def _address(function: Any) -> int | None:
    return ctypes.cast(function, c_void_p).value


@cache
def _entry_point(path: str) -> int | None:
    """The hipInit that a loaded library has or depends on, which tells the copies apart."""
    try:
        return _address(ctypes.CDLL(path, os.RTLD_NOLOAD).hipInit)
    except (OSError, AttributeError):
        return None


def _torch_library() -> str | None:
    """torch's extension module, if it is for ROCm. Names looked up in it lead to torch's HIP."""
    path = getattr(sys.modules.get("torch._C"), "__file__", None)
    return path if path and _entry_point(path) else None


def _mapped_libraries() -> list[str]:
    """The copies in this process. Linux maps downwards, so the oldest comes first."""
    paths = []
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = [line[line.index("/") : -1] for line in maps if f"/{_LIBRARY}" in line]
    return paths[::-1]


class HipDriver(Driver):
    kind = "hip"
    title = "the HIP runtime"
    install = "install the ROCm release for the GPU, and set ROCM_PATH unless it is in /opt/rocm"
    device_ordinal_attribute = HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    symbols = MappingProxyType(
        {
            "init": "hipInit",
            "error_name": "hipGetErrorName",
            "device_count": "hipGetDeviceCount",
            "device": "hipDeviceGet",
            "device_name": "hipDeviceGetName",
            "device_attribute": "hipDeviceGetAttribute",
            "device_properties": "hipGetDeviceProperties",
            "pointer_attribute": "hipPointerGetAttribute",
            "current_device": "hipGetDevice",
            "set_device": "hipSetDevice",
            "allocate": "hipMalloc",
            "free": "hipFree",
            "copy_in": "hipMemcpyHtoD",
            "copy_out": "hipMemcpyDtoH",
            "copy": "hipMemcpyDtoDAsync",
            "fill": "hipMemsetD32Async",
            "is_capturing": "hipStreamIsCapturing",
            "load_module": "hipModuleLoadData",
            "function": "hipModuleGetFunction",
            "launch": "hipModuleLaunchKernel",
            "stream_synchronize": "hipStreamSynchronize",
            "stream_wait": "hipStreamWaitEvent",
            "event_create": "hipEventCreateWithFlags",
            "event_destroy": "hipEventDestroy",
            "event_record": "hipEventRecord",
            "event_synchronize": "hipEventSynchronize",
            "event_elapsed": "hipEventElapsedTime",
        }
    )

    def library_paths(self) -> Sequence[str]:
        """List the copies to try. One in use comes first, since streams and arrays belong to it."""
        paths = [*filter(None, [_torch_library()]), *_mapped_libraries()]
        roots = list(discovery.rocm_roots())
        # A torch that is not imported yet would load its own copy later. Only ROCM_PATH goes first.
        if torch := discovery.package_folder("torch"):
            roots.insert(1 if os.environ.get("ROCM_PATH") else 0, torch)
        for root in roots:
            paths += discovery.versions_of(_LIBRARY, os.path.join(root, "lib"))
        return paths + [_LIBRARY + suffix for suffix in _SUFFIXES]

    def is_superseded(self) -> bool:
        torch_library = _torch_library()
        return torch_library is not None and _entry_point(torch_library) != _address(
            self.function("init")
        )

    def error_name(self, status: int) -> str:
        function = self.function("error_name")
        function.restype = c_char_p
        return (function(status) or f"error {status}".encode()).decode()

    def current_index(self) -> int:
        return self.number("current_device")

    def _open_gpu(self, index: int) -> Gpu:
        return HipGpu(self, index)


class _ThreadDevice(local):
    def __init__(self) -> None:
        self.found = c_int()
        self.place = byref(self.found)


class HipGpu(Gpu):
    def __init__(self, driver: Driver, index: int) -> None:
        super().__init__(driver, index)
        self.compute_units = driver.number(
            "device_attribute", hipDeviceAttributeMultiprocessorCount, index
        )
        get_current = driver.function("current_device")
        thread = _ThreadDevice()
        self.is_current = lambda: not get_current(thread.place) and thread.found.value == index

    @cached_property
    def target(self) -> ArchTarget:
        # ROCm 6 rearranged the structure and renamed the call, so gcnArchName is found by its form.
        properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        driver = self.driver
        newer = getattr(driver.library, "hipGetDevicePropertiesR0600", None)
        if status := (newer or driver.function("device_properties"))(properties, self.index):
            raise driver.failure("device_properties", status)
        found = _TARGET_ID.search(properties.raw, _NAME_BYTES)
        gfx, *switches = (found[0].decode() if found else "GPU of unknown kind").split(":")
        if not targets_for(gfx):
            raise DeviceError(
                f"{self} is a {gfx}, for which rocke has no target",
                fix=f'it has {", ".join(known_arches())}; device="sim" needs no GPU',
            )
        best = targets_for(gfx)[0]
        known = ArchTarget.from_gfx(best).id_features
        return ArchTarget.from_gfx(":".join([best, *(s for s in switches if s[:-1] in known)]))

    @contextmanager
    def current(self) -> Iterator[None]:
        before = self.driver.current_index()
        self.driver.call("set_device", self.index)
        try:
            yield
        finally:
            self.driver.function("set_device")(before)

    def launcher(
        self, function: c_void_p, kernel: KernelInfo, layout: Struct, offsets: Sequence[int]
    ) -> Launcher:
        buffer = ctypes.create_string_buffer(max(layout.size, kernel.kernarg_bytes))
        size = c_size_t(len(buffer))
        extra: Any = (c_void_p * 5)(
            HIP_LAUNCH_PARAM_BUFFER_POINTER,
            ctypes.addressof(buffer),
            HIP_LAUNCH_PARAM_BUFFER_SIZE,
            ctypes.addressof(size),
            HIP_LAUNCH_PARAM_END,
        )
        extra.kept_alive = size
        pack = layout.pack_into
        call = self.driver.function("launch")
        threads = kernel.max_threads
        lock = Lock()  # other Python threads run while the runtime copies the buffer

        def launch(counts: tuple[int, int, int], values: Sequence[Any], stream: int) -> int:
            x, y, z = counts
            on = c_void_p(stream) if stream else None
            with lock:
                pack(buffer, 0, *values)
                status: int = call(function, x, y, z, threads, 1, 1, 0, on, None, extra)
            return status

        return launch

    def _load(self, binary: bytes, kernel: KernelInfo) -> c_void_p:
        module = c_void_p()
        # The runtime may go on reading these bytes; as a key of `_functions` they stay.
        if status := self.driver.function("load_module")(byref(module), binary):
            error = self.driver.failure("load_module", status, f" for {kernel.name} on {self}")
            error.fix = 'if this ROCm is older than the compiler, use its own: toolchain="hipcc"'
            if read_code_object(binary).target_id.endswith("-generic"):
                error.fix = "code for a generic target needs a ROCm later than 6.3"
            raise error
        return self.driver.handle("function", module, kernel.name.encode())
