"""The toolchain that needs nothing but pip: llvmlite's LLVM in a worker, and rocke's linker."""

from __future__ import annotations

import os
import sys
import warnings
from typing import TYPE_CHECKING

from rocke.catalog.target import ArchTarget, is_nvidia
from rocke.errors import CompileError
from rocke.toolchain import base

if TYPE_CHECKING:
    from rocke.toolchain.workers import WorkerPool

_LLVMLITE_SERIES = "0.50."
_INSTALL = "install it with: pip install 'llvmlite==0.50.*'"
_NVPTX_TRIPLE = "nvptx64-nvidia-cuda"
_PTX_VERSION = "+ptx84"  # The first with mma.sync for fp8. It needs the driver of CUDA 12.4.
# These passes share and simplify addresses, as the lane builder has done. They take a fifth of the
# code generator's time, and leave main loops as they are.
_NEEDLESS_PASSES: tuple[str, ...] = ("amdgpu-scalar-ir-passes",)

# Compiling this pages in most of the code generator while the caller is still busy.
_WARM_UP = b"""
define amdgpu_kernel void @warm(ptr addrspace(1) %data, ptr addrspace(3) %lds, i32 %count) {
entry:
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  br label %loop
loop:
  %index = phi i32 [%lane, %entry], [%next, %loop]
  %address = getelementptr <4 x float>, ptr addrspace(1) %data, i32 %index
  %value = load <4 x float>, ptr addrspace(1) %address
  store <4 x float> %value, ptr addrspace(3) %lds
  %next = add i32 %index, 64
  %more = icmp slt i32 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


class BuiltinToolchain(base.Toolchain):
    name = "builtin"
    source = "llvm"
    llvm_major = 22

    def __init__(self) -> None:
        super().__init__()
        folder, version = _find_llvmlite()
        if not version.startswith(_LLVMLITE_SERIES):
            raise CompileError(
                f"the builtin toolchain needs llvmlite 0.50, not {version}",
                fix=f"{_INSTALL}, or pass toolchain='clang'",
            )
        self.version = f"llvmlite {version}, LLVM {self.llvm_major}"
        library = "libllvmlite.dylib" if sys.platform == "darwin" else "libllvmlite.so"
        self.path = os.path.abspath(os.path.join(folder, "binding", library))
        self._pools: dict[str, WorkerPool] = {}

    @property
    def pool(self) -> WorkerPool:
        """The worker pool. It is made late, since a build from the disk cache needs no process."""
        if not self._pools:
            from rocke.toolchain.workers import WorkerPool

            made = WorkerPool("llvm_service", self.path, base.LLVM_OPTIONS)
            self._pools.setdefault(self.path, made)  # threads that race all get the first
        return next(iter(self._pools.values()))

    def prepare(self, target: ArchTarget | None = None) -> None:
        if target is None or is_nvidia(target) or not self.supports(target):
            self.pool.prepare()
        else:
            self.pool.prepare(output="object", text=_WARM_UP, **self._machine(target, "object"))

    def generate(self, text: str, target: ArchTarget) -> bytes:
        return self._run_for("assembly" if is_nvidia(target) else "object", text, target)

    def assembly(self, text: str, target: ArchTarget) -> str:
        return self._run_for("assembly", text, target).decode(errors="replace")

    def optimize(self, text: str, target: ArchTarget) -> str:
        return self._run_for("optimized", text, target).decode(errors="replace")

    def run(self, output: str, text: str, *, cpu: str, **machine: str) -> bytes:
        """Compile for any LLVM target. `output` is "object", "assembly" or "optimized"."""
        what = f"LLVM {self.llvm_major} (builtin) failed for {cpu}"
        content = text.encode(errors="replace")
        reply = self.pool.call(what, output=output, text=content, cpu=cpu, **machine)
        # LLVM carries on after some errors, and treats an unknown processor as a generic one.
        lines = reply.log.splitlines()
        if any(line.startswith("error:") or "is not a recognized" in line for line in lines):
            raise base.compiler_failure(what, reply.log)
        if lines:
            warnings.warn(f"LLVM, building for {cpu}: {reply.log.strip()}", stacklevel=2)
        self._record_seconds(reply.seconds)
        return reply.output

    def _run_for(self, output: str, text: str, target: ArchTarget) -> bytes:
        self.require(target)
        return self.run(output, text, **self._machine(target, output))

    def _machine(self, target: ArchTarget, output: str) -> dict[str, str]:
        # This LLVM knows no steppings, so their code is that of the plain target.
        cpu = base.llvm_processor(ArchTarget.from_gfx(target.gfx))
        if is_nvidia(target):
            # The "a" admits instructions that later GPUs dropped, such as wgmma.
            return {"triple": _NVPTX_TRIPLE, "cpu": f"{cpu}a", "features": _PTX_VERSION}
        features = [*base.target_features(target.target_id), f"+wavefrontsize{target.wave_size}"]
        features += [f"-{feature}" for feature in self.features_off(target)]
        if output == "object":
            features.append(base.LISTING_FEATURE)
        return {
            "triple": base.AMDGPU_TRIPLE,
            "cpu": cpu,
            "features": ",".join(features),
            "options_off": ",".join([*_NEEDLESS_PASSES, *self.options_off(target)]),
        }

    def _knows(self, target: ArchTarget) -> bool:
        return True  # an upstream release: the catalog's `min_llvm` has the last word

    def _installation(self) -> list[str]:
        return []  # llvmlite's version already tells its builds apart


def _find_llvmlite() -> tuple[str, str]:
    """llvmlite's folder and version. Importing the package itself does not load its LLVM."""
    try:
        import llvmlite
    except ImportError:
        raise CompileError("the builtin toolchain needs llvmlite", fix=_INSTALL) from None
    return os.path.dirname(llvmlite.__file__), llvmlite.__version__
