"""The Python side of stand_in.c, and arrays that claim to be on its devices."""

import ctypes
import os
import re
import shutil
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from system_tools import missing, tool

from rocke.toolchain import read_code_object

_ON_CALL = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_ON_LAUNCH = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint), *[ctypes.c_void_p] * 2, ctypes.c_size_t
)
_PTX_PARAMETER = re.compile(r"\.param .*?\.[a-z](\d+) .*?_param_\d+(?:\[(\d+)\])?")


def header_flags(kind):
    if kind == "hip":
        roots = [os.environ.get("ROCM_PATH", "/opt/rocm"), "/usr"]
        header, install = "hip/hip_runtime_api.h", "apt-get install libamdhip64-dev"
    else:
        roots = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), *Path("/usr/local").glob("cuda-*")]
        roots += [root for folder in sys.path for root in Path(folder).glob("nvidia/cu*")]
        header, install = "cuda.h", "pip install nvidia-cuda-runtime"
    for root in roots:
        if Path(root, "include", header).exists():
            return [f"-I{root}/include", "-DCUDA" if kind == "cuda" else "-D__HIP_PLATFORM_AMD__"]
    return missing(header, install)


def compile_c(*arguments):
    command = [tool("gcc", "gcc"), "-std=gnu11", "-Wall", "-Werror", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@cache
def stand_in_library(kind, folder):
    path, source = folder / f"lib{kind}_stand_in.so", Path(__file__).with_name("stand_in.c")
    compile_c(*header_flags(kind), "-shared", "-fPIC", "-Wl,-Bsymbolic", source, "-o", path)
    return path


class Launch(NamedTuple):
    image: bytes
    grid: tuple
    block: tuple
    lds_bytes: int
    stream: int
    arguments: list
    """The bytes of each, cut out as the binary itself says."""

    def numbers(self, codes):
        pairs = zip(codes.replace(" ", ""), self.arguments, strict=False)
        return [struct.unpack(f"<{code}", raw)[0] for code, raw in pairs]


class StandIn:
    """A copy of the library with a state of its own. `act` plays the kernel."""

    def __init__(self, kind, built_library, folder):
        self.kind, self.path = kind, shutil.copy(built_library, folder)
        self.library, self.calls, self.launches, self.act = ctypes.CDLL(self.path), [], [], None
        self._callbacks = {
            "on_call": _ON_CALL(lambda text: self.calls.append(text.decode())),
            "on_launch": _ON_LAUNCH(self._on_launch),
        }
        for name, callback in self._callbacks.items():
            pointer = ctypes.cast(callback, ctypes.c_void_p).value
            ctypes.c_void_p.in_dll(self.library, name).value = pointer

    def __getitem__(self, name):
        return ctypes.c_int.in_dll(self.library, name).value

    def __setitem__(self, name, value):
        kind = ctypes.c_char * 64 if isinstance(value, bytes) else ctypes.c_int
        kind.in_dll(self.library, name).value = value

    def _on_launch(self, image, shape, stream, arguments, size):
        if self.kind == "cuda":
            binary = ctypes.string_at(image)
            found = _PTX_PARAMETER.findall(binary.decode().partition("{")[0])
            pointers = (ctypes.c_void_p * len(found)).from_address(arguments or 0)
            raw = [
                ctypes.string_at(pointer, int(bits) // 8 * int(count or 1))
                for pointer, (bits, count) in zip(pointers, found, strict=True)
            ]
        else:
            # The table of sections ends the file.
            table, count = struct.unpack_from("<Q12xH", ctypes.string_at(image, 64), 40)
            binary = ctypes.string_at(image, table + 64 * count)
            (kernel,), buffer = read_code_object(binary).kernels, ctypes.string_at(arguments, size)
            explicit = [each for each in kernel.arguments if not each.kind.startswith("hidden")]
            raw = [buffer[each.offset : each.offset + each.size] for each in explicit]
        launch = Launch(binary, tuple(shape[:3]), tuple(shape[3:6]), shape[6], stream or 0, raw)
        self.launches.append(launch)
        if self.act:
            self.act(launch)


def array_at(address, dtype, shape, strides):
    typestr = np.dtype(dtype).str
    facts = {"typestr": typestr, "shape": shape, "strides": strides, "data": (address, False)}
    return np.asarray(type("Raw", (), {"__array_interface__": {"version": 3, **facts}})())


class InterfaceArray:
    """Offers a numpy array by `__cuda_array_interface__` alone."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__array_interface__, **changes}


class DLPackArray:
    """Offers a numpy array or a torch tensor by DLPack alone, as if it were on `device`."""

    def __init__(self, array, device=(1, 0)):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: device


def gpu_tensor(tensor, index=0):
    """The same memory, as a torch tensor that says it is on a GPU."""
    return tensor.as_subclass(_gpu_tensor_class(index))


@cache
def _gpu_tensor_class(index):
    import torch

    class GpuTensor(torch.Tensor):
        is_cuda, is_cpu, device = True, False, torch.device("cuda", index)
        __torch_function__ = torch._C._disabled_torch_function_impl

        def get_device(self):
            return index

    return GpuTensor
