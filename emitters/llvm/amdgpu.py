"""What an AMDGPU module says about itself."""

from rocke.ir.lane import LaneKernel

TRIPLE = "amdgcn-amd-amdhsa"
KERNEL = "protected amdgpu_kernel"
DEVICE_SCOPE = "agent"
# Without this, a float add becomes a compare-and-swap loop.
ATOMIC_TAGS: tuple[str, ...] = ("amdgpu.no.fine.grained.memory",)

# An optimiser would infer these. Without them each launch passes 256 more bytes of arguments.
_UNUSED_INPUTS = (
    *("completion-action", "default-queue", "dispatch-id", "dispatch-ptr", "flat-scratch-init"),
    *("heap-ptr", "hostcall-ptr", "implicitarg-ptr", "lds-kernel-id", "multigrid-sync-arg"),
    *("queue-ptr", "workitem-id-y", "workitem-id-z"),
)


def module_flags(kernel: LaneKernel) -> list[str]:
    """Code object version 5 loads in the most ROCm releases; generic targets came with 6."""
    version = 600 if "generic" in kernel.target.features else 500
    return [f'!{{i32 1, !"amdhsa_code_object_version", i32 {version}}}']


def lds_definition(kernel: LaneKernel) -> str:
    return f"internal addrspace(3) global [{kernel.lds_bytes} x i8] undef, align 16"


def only_lds(llvm_version: int) -> str:
    """Metadata that limits a fence to LDS, so that it does not wait for global loads."""
    return f'!{{!"{"amdgpu-as" if llvm_version == 20 else "amdgpu-synchronize-as"}", !"local"}}'


def attributes(kernel: LaneKernel) -> list[str]:
    values = {
        "amdgpu-flat-work-group-size": f"{kernel.threads},{kernel.threads}",
        "uniform-work-group-size": "true",
    }
    if kernel.waves_per_eu:
        values["amdgpu-waves-per-eu"] = str(kernel.waves_per_eu)
    if kernel.target.agprs and not kernel.accumulators_in_agprs:
        values["amdgpu-agpr-alloc"] = "0"
    unused = [f'"amdgpu-no-{name}"' for name in _UNUSED_INPUTS]
    return ["nounwind", *(f'"{key}"="{value}"' for key, value in values.items()), *unused]
