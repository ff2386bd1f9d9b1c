"""The spellings of LLVM's AMDGPU target."""

from rocke.ir.lane import CONSTANT, IN_AGPRS, LaneKernel

from .dialect import Dialect

# An optimiser would infer these. Without them each launch passes 256 more bytes of arguments.
_UNUSED_INPUTS = (
    *("completion-action", "default-queue", "dispatch-id", "dispatch-ptr", "flat-scratch-init"),
    *("heap-ptr", "hostcall-ptr", "implicitarg-ptr", "lds-kernel-id", "multigrid-sync-arg"),
    *("queue-ptr", "workitem-id-y", "workitem-id-z"),
)


def _module_flags(kernel: LaneKernel) -> list[str]:
    # Code object version 5 loads in the most ROCm releases; generic targets came with 6.
    version = 600 if "generic" in kernel.target.features else 500
    return [f'!{{i32 1, !"amdhsa_code_object_version", i32 {version}}}']


def _lds_definition(kernel: LaneKernel) -> str:
    return f"internal addrspace(3) global [{kernel.lds_bytes} x i8] undef, align 16"


def _fence_tags(space: str, llvm_version: int) -> dict[str, str]:
    """Limit a fence to LDS where that is enough, so that it does not wait for global loads."""
    if space != "lds":
        return {}
    prefix = "amdgpu-as" if llvm_version == 20 else "amdgpu-synchronize-as"
    return {"mmra": f'!{{!"{prefix}", !"local"}}'}


def _attributes(kernel: LaneKernel) -> list[str]:
    values = {
        "amdgpu-flat-work-group-size": f"{kernel.threads},{kernel.threads}",
        "uniform-work-group-size": "true",
    }
    if kernel.waves_per_eu:
        values["amdgpu-waves-per-eu"] = str(kernel.waves_per_eu)
    if kernel.target.agprs and not kernel.accumulators_in_agprs:
        values["amdgpu-agpr-alloc"] = "0"
    reads_packet = any(node.type == CONSTANT for node in kernel.body.walk())
    used = ["dispatch-ptr"] if reads_packet else []
    unused = [f'"amdgpu-no-{name}"' for name in _UNUSED_INPUTS if name not in used]
    return ["nounwind", *(f'"{key}"="{value}"' for key, value in values.items()), *unused]


AMDGPU = Dialect(
    triple="amdgcn-amd-amdhsa",
    kernel_linkage="protected amdgpu_kernel",
    opaque_types={"buffer": "ptr addrspace(8)", "constant": "ptr addrspace(4)"},
    parameter_attributes={},
    register_hints={IN_AGPRS: "=a,0", "in_vector_register": "=v,0", "keeping_live": "=v,0,v"},
    device_scope="agent",
    # Without this, a float add becomes a compare-and-swap loop.
    atomic_tags=("amdgpu.no.fine.grained.memory",),
    ordered_atomic=None,
    fence_tags=_fence_tags,
    module_flags=_module_flags,
    lds_definition=_lds_definition,
    attributes=_attributes,
)
