"""From LLVM IR or HIP text to a code object, and back to what a code object says of itself."""

from rocke.toolchain.base import Toolchain
from rocke.toolchain.code_object import ArgumentInfo, CodeObject, KernelInfo, read_code_object
from rocke.toolchain.occupancy_model import occupancy
from rocke.toolchain.selection import for_hardware, hip_compiler, hip_to_llvm, optimize, select

__all__ = [
    "ArgumentInfo",
    "CodeObject",
    "KernelInfo",
    "Toolchain",
    "for_hardware",
    "hip_compiler",
    "hip_to_llvm",
    "occupancy",
    "optimize",
    "read_code_object",
    "select",
]
