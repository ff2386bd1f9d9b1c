"""Small kernels written in LLVM IR or HIP, and ways to run them."""

import re
import subprocess

import numpy as np
import pytest
from system_tools import llvm_tool

from rocke.catalog import ArchTarget
from rocke.errors import SimulationError
from rocke.sim import Buffer, launch, parse

BARRIER = """fence syncscope("workgroup") release
    call void @llvm.amdgcn.s.barrier()
    fence syncscope("workgroup") acquire"""


def module(body, parameters, lds=0, extra=""):
    """A kernel in which `%t` is the thread and `%g` the workgroup.

    `G` and `L` stand for global and LDS pointers and `@.` for `@llvm.amdgcn.`. A line that ends
    in `; 7` is placed at line 7 of k.py.
    """
    places = sorted(set(re.findall(r"; (\d+)$", body, re.M)))
    body = re.sub(r" *; (\d+)$", r", !dbg !10\1", body, flags=re.M)
    text = f"""
target triple = "amdgcn-amd-amdhsa"
@lds = internal addrspace(3) global [{lds} x i8] undef, align 16
define amdgpu_kernel void @k({parameters}) !dbg !3 {{
entry:
    %t = call i32 @.workitem.id.x()
    %g = call i32 @.workgroup.id.x()
    {body}
    ret void
}}
{extra}
!llvm.dbg.cu = !{{!0}}
!llvm.module.flags = !{{!2}}
!0 = distinct !DICompileUnit(language: DW_LANG_Python, file: !1, emissionKind: NoDebug)
!1 = !DIFile(filename: "k.py", directory: "")
!2 = !{{i32 2, !"Debug Info Version", i32 3}}
!3 = distinct !DISubprogram(name: "k", file: !1, type: !4, spFlags: DISPFlagDefinition, unit: !0)
!4 = !DISubroutineType(types: !{{}})
""" + "".join(f"!10{n} = !DILocation(line: {n}, scope: !3)\n" for n in places)
    text = re.sub(r"\bG\b", "ptr addrspace(1)", re.sub(r"\bL\b", "ptr addrspace(3)", text))
    return text.replace("@.", "@llvm.amdgcn.")


def run(body, *, gfx="gfx950", threads=None, groups=1, lds=0, extra="", options=None, **arguments):
    """Launch a kernel whose parameters are the other keywords: arrays, buffers and i32s."""
    target = ArchTarget.from_gfx(gfx)
    args = [Buffer(n, a) if isinstance(a, np.ndarray) else a for n, a in arguments.items()]
    types = ["G" if isinstance(a, Buffer) else "i32" for a in args]
    parameters = ", ".join(f"{type} %{name}" for type, name in zip(types, arguments, strict=True))
    program = parse(module(body, parameters, lds, extra))
    threads = threads or target.wave_size
    return launch(program, target, (groups, 1, 1), threads, args, **(options or {}))


def fault(body, **keywords):
    """The message of the error that a kernel must raise."""
    with pytest.raises(SimulationError) as raised:
        run(body, **keywords)
    return str(raised.value)


def load(name, type, pointer, index="%t"):
    return f"""%{name}.at = getelementptr {type}, G %{pointer}, i32 {index}
    %{name} = load {type}, G %{name}.at, align 1"""


def store(type, value, pointer="out", index="%t"):
    return f"""%{pointer}.at = getelementptr {type}, G %{pointer}, i32 {index}
    store {type} {value}, G %{pointer}.at, align 1"""


def _tool_output(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def optimised(llvm_ir, passes="default<O3>"):
    return _tool_output([llvm_tool("opt"), f"-passes={passes}", "-S"], llvm_ir)


def compiled_hip(path, gfx, version, level):
    flags = f"-x hip --offload-device-only --offload-arch={gfx} -nogpuinc -nogpulib {level}"
    output = "-gline-tables-only -S -emit-llvm -o -"
    return _tool_output([llvm_tool("clang", version), *flags.split(), *output.split(), path], "")
