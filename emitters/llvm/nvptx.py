"""The spellings of LLVM's NVPTX target."""

from rocke.ir.lane import Assembly, LaneKernel

from .dialect import Dialect


def _lds_definition(kernel: LaneKernel) -> str:
    # The launch gives the size, since a fixed one cannot exceed 48 KiB.
    return "external addrspace(3) global [0 x i8], align 1024"


def _attributes(kernel: LaneKernel) -> list[str]:
    waves = kernel.threads // kernel.target.wave_size
    resident = max((kernel.waves_per_eu or 0) * kernel.target.simds_per_cu // waves, 1)
    return ["nounwind", f'"nvvm.maxntid"="{kernel.threads}"', f'"nvvm.minctasm"="{resident}"']


def _ordered_atomic(kind: str, ordering: str, bits: int) -> Assembly:
    opcode = {"add": "add.u", "xchg": "exch.b", "cmpxchg": "cas.b"}[kind]
    values, register = ["$2", "$3"] if kind == "cmpxchg" else ["$2"], "r" if bits == 32 else "l"
    return Assembly(
        f"atom.{ordering}.gpu.global.{opcode}{bits} $0, [$1], {', '.join(values)};",
        ",".join([f"={register}", "l", *[register] * len(values), "~{memory}"]),
    )


NVPTX = Dialect(
    triple="nvptx64-nvidia-cuda",
    kernel_linkage="ptx_kernel",
    opaque_types={"tensor_map": "ptr"},
    parameter_attributes={"tensor_map": 'byval([128 x i8]) align 64 "nvvm.grid_constant"'},
    register_hints={},
    device_scope="device",
    atomic_tags=(),
    ordered_atomic=_ordered_atomic,
    fence_tags=lambda space, llvm_version: {},
    module_flags=lambda kernel: [],
    lds_definition=_lds_definition,
    attributes=_attributes,
)
