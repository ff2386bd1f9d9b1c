"""Small NVPTX kernels, in which a line `ptx TEXT | ARGUMENTS` is inline assembly."""

import re

import numpy as np
import pytest
from sim.harness import module

from rocke.catalog import ArchTarget
from rocke.errors import SimulationError
from rocke.sim import Buffer, TensorMap, launch, parse

HOPPER = ArchTarget.from_gfx("sm_90")
BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"
PROXY_FENCE = "ptx fence.proxy.async.shared::cta; |"
FENCE, COMMIT = (f"ptx wgmma.{name}.sync.aligned; |" for name in ("fence", "commit_group"))
WAIT = "ptx wgmma.wait_group.sync.aligned 0; |"
MAP = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'


def _assembly(line):
    constraints = [{"ptr": "l", "i32": "r"}[type] for type in re.findall(r"ptr|i32", line[2])]
    return f'call void asm sideeffect "{line[1]}", "{",".join(constraints)}"({line[2]})'


def ptx_module(body, parameters):
    """As `module`, with dynamic LDS whose address is `%lds`."""
    body = re.sub(r"\bptx (.*) \|([^;\n]*)", _assembly, body)
    text = module(f"%lds = ptrtoint L @lds to i32\n{body}", parameters)
    for old, new in {
        "amdgcn-amd-amdhsa": "nvptx64-nvidia-cuda",
        "amdgpu_kernel": "ptx_kernel",
        "amdgcn.workitem.id": "nvvm.read.ptx.sreg.tid",
        "amdgcn.workgroup.id": "nvvm.read.ptx.sreg.ctaid",
        "internal addrspace(3)": "external addrspace(3)",
        "undef, align 16": ", align 1024",
    }.items():
        text = text.replace(old, new)
    return text


def run(body, *, threads=32, groups=1, lds=0, edit=str, **arguments):
    """Launch a kernel whose parameters are the other keywords: arrays and tensor maps."""
    types = [MAP if isinstance(a, TensorMap) else "G" for a in arguments.values()]
    args = [a if isinstance(a, TensorMap) else Buffer(n, a) for n, a in arguments.items()]
    parameters = ", ".join(f"{type} %{name}" for type, name in zip(types, arguments, strict=True))
    program = parse(edit(ptx_module(body, parameters)))
    return launch(program, HOPPER, (groups, 1, 1), threads, args, dynamic_lds_bytes=lds)


def fault(body, **keywords):
    with pytest.raises(SimulationError) as raised:
        run(body, **keywords)
    return str(raised.value)


def edited(text, *pairs):
    """The text with each old piece, which must be there, replaced by the new one after it."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def aligned(values):
    """A copy that starts at a multiple of 16 bytes."""
    memory = np.zeros(values.nbytes + 16, np.uint8)
    copy = memory[-memory.ctypes.data % 16 :][: values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy.reshape(values.shape)
