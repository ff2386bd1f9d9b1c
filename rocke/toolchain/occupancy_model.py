"""How many waves of a kernel a SIMD can hold: a model, which tests hold to LLVM's own figure."""

from rocke.catalog.target import ArchTarget, barriers_per_cu, simd_sgprs
from rocke.integers import align_up, ceil_div
from rocke.toolchain.code_object import KernelInfo


def occupancy(kernel: KernelInfo, target: ArchTarget) -> int:
    """Waves per SIMD, with workgroups of the kernel's largest size."""
    return min(occupancy_limits(kernel, target).values())


def occupancy_limits(kernel: KernelInfo, target: ArchTarget) -> dict[str, int]:
    """The waves per SIMD that each resource would allow if it were the only limit."""
    waves = ceil_div(kernel.max_threads, kernel.wave_size)

    def waves_per_simd(workgroups: int) -> int:
        return ceil_div(workgroups * waves, target.simds_per_cu)

    workgroups = target.max_waves_per_simd * target.simds_per_cu // waves
    barriers = barriers_per_cu(target)
    if waves > 1 and barriers is not None:
        workgroups = min(workgroups, barriers)
    allocated_vgprs = align_up(max(kernel.vgprs, 1), target.register_granule)
    limits = {
        "workgroup slots": waves_per_simd(workgroups),
        "VGPRs": target.simd_registers // allocated_vgprs,
    }
    shared_sgprs = simd_sgprs(target)
    if kernel.sgprs and shared_sgprs is not None:
        limits["SGPRs"] = shared_sgprs // kernel.sgprs
    if kernel.lds_bytes:
        limits["LDS"] = waves_per_simd(target.lds_bytes_per_cu // kernel.lds_bytes)
    return limits
