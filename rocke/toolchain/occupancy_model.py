"""How many waves of a kernel a SIMD can hold: a model, which tests hold to LLVM's own figure."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rocke.toolchain.elf import align_up

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget
    from rocke.toolchain.code_object import KernelInfo

# Later encodings give every wave a full set of scalar registers.
_SHARED_SGPRS_BY_ISA = {"gfx9": 800}
_BARRIERS_PER_LDS = 16


def occupancy(kernel: KernelInfo, target: ArchTarget) -> int:
    """Waves per SIMD, with workgroups of the kernel's largest size."""
    return min(occupancy_limits(kernel, target).values())


def occupancy_limits(kernel: KernelInfo, target: ArchTarget) -> dict[str, int]:
    """The waves per SIMD that each resource would allow if it were the only limit."""
    waves = -(-kernel.max_threads // kernel.wave_size)

    def spread(workgroups: int) -> int:
        return -(-workgroups * waves // target.simds_per_cu)

    workgroups = target.max_waves_per_simd * target.simds_per_cu // waves
    if waves > 1:
        # Each takes a barrier. A workgroup processor pairs two units, with their LDS and barriers.
        units = target.lds_bytes_per_cu // target.lds_bytes
        workgroups = min(workgroups, _BARRIERS_PER_LDS * units)
    allocated = align_up(max(kernel.vgprs, 1), target.register_granule)
    limits = {"workgroup slots": spread(workgroups), "VGPRs": target.simd_registers // allocated}
    if kernel.sgprs and target.isa in _SHARED_SGPRS_BY_ISA:
        limits["SGPRs"] = _SHARED_SGPRS_BY_ISA[target.isa] // kernel.sgprs
    if kernel.lds_bytes:
        limits["LDS"] = spread(target.lds_bytes_per_cu // kernel.lds_bytes)
    return limits
