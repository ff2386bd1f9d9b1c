"""What an NVPTX module says about itself."""

from rocke.ir.lane import LaneKernel

TRIPLE = "nvptx64-nvidia-cuda"
KERNEL = "ptx_kernel"
DEVICE_SCOPE = "device"
ATOMIC_TAGS: tuple[str, ...] = ()
TENSOR_MAP = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'


def module_flags(kernel: LaneKernel) -> list[str]:
    return []


def lds_definition(kernel: LaneKernel) -> str:
    """The launch gives its size, since a fixed one cannot exceed 48 KiB."""
    return "external addrspace(3) global [0 x i8], align 1024"


def attributes(kernel: LaneKernel) -> list[str]:
    waves = kernel.threads // kernel.target.wave_size
    resident = max((kernel.waves_per_eu or 0) * kernel.target.simds_per_cu // waves, 1)
    return ["nounwind", f'"nvvm.maxntid"="{kernel.threads}"', f'"nvvm.minctasm"="{resident}"']
