"""ROCm's compiler library, which is present wherever the HIP runtime is.

It is given the HIP output: its LLVM may be older than any flavor of rocke's IR, and HIP is the
input that every release takes. It runs in a worker, since it aborts as any LLVM does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from rocke.toolchain import base
from rocke.toolchain.bundles import target_id_of
from rocke.toolchain.programs import clang_version
from rocke.toolchain.workers import WorkerPool

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget

_VERSION_PROBE = b"clang version __clang_major__ __clang_minor__ __clang_patchlevel__\n"


class ComgrToolchain(base.Toolchain):
    name = "comgr"
    source = "hip"

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path
        self.pool = WorkerPool("comgr_service", path)
        what = f"{path} does not work"
        interface, *isas = self.pool.call(what, output="description").output.decode().split()
        self._processors = frozenset(target_id_of(isa).partition(":")[0] for isa in isas)
        isa, flags = f"{base.AMDGPU_TRIPLE}--gfx900", " ".join(base.HIP_FLAGS)
        probe = self.pool.call(
            what, output="preprocessed", text=_VERSION_PROBE, isa=isa, flags=flags
        )
        clang, self.llvm_major = clang_version(probe.output.decode(errors="replace"), path)
        self.version = f"comgr {interface}, clang version {'.'.join(clang.split()[2:])}"

    def prepare(self, target: ArchTarget | None = None) -> None:
        self.pool.prepare()

    def build(self, text: str, target: ArchTarget) -> bytes:
        return self._compile("executable", text, target)

    def assembly(self, text: str, target: ArchTarget) -> str:
        return self._compile("assembly", text, target).decode(errors="replace")

    def _compile(self, output: str, text: str, target: ArchTarget) -> bytes:
        self.require(target)
        reply = self.pool.call(
            f"comgr failed for {target.gfx}",
            output=output,
            text=text.encode(errors="replace"),
            isa=f"{base.AMDGPU_TRIPLE}--{target.target_id}",
            flags=" ".join([*base.HIP_FLAGS, *base.wave_flags(target)]),
        )
        self._record_seconds(reply.seconds)
        return reply.output

    def _knows(self, target: ArchTarget) -> bool:
        return target.gfx in self._processors
