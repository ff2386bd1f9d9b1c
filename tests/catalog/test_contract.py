"""The backend contract's immediates, judged by what LLVM makes of them."""

import re
import subprocess
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from rocke.emitters.mma_calls import CallOperand, llvm_type, mma_call, usable_selects
from system_tools import llvm_tool

from rocke.catalog import ArchTarget
from rocke.errors import CompileError

GFX950_SCALED = "mfma_gfx950_f32_16x16x128_fp8_fp4_scale_e8m0_e8m0_k32"
# The manuals' format numbers, and the assembler's names for them.
FORMATS = {"fp8e4m3": "FP8", "bf8e5m2": "BF8", "fp6e2m3": "FP6", "fp6e3m2": "BF6", "fp4e2m1": "FP4"}


def assemble(gfx, llvm_version, calls):
    """The matrix instruction that LLVM selects for each call."""
    lines = list(dict.fromkeys(call.declaration for call in calls))
    for number, call in enumerate(calls):
        operands = [arg for arg in call.args if isinstance(arg, CallOperand)]
        parameters = ", ".join(f"{llvm_type(arg.carrier)} %{arg.role}" for arg in operands)
        args = ", ".join(
            f"{llvm_type(arg.carrier)} %{arg.role}"
            if arg in operands
            else f"{arg.type} {arg.value}"
            for arg in call.args
        )
        result = llvm_type(call.result)
        lines.append(f"define {result} @f{number}({parameters}) {{")
        lines.append(f"%d = call {result} @{call.intrinsic}({args})\nret {result} %d\n}}")
    command = [llvm_tool("clang", llvm_version), "--target=amdgcn-amd-amdhsa", f"-mcpu={gfx}"]
    command += ["-nogpulib", "-O1", "-w", "-S", "-x", "ir", "-", "-o", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
    return re.findall(r"^\s*(v_(?:mfma|wmma).*)", done.stdout, re.MULTILINE)


def decode(line):
    """(A format, B format, A scale format, B scale format, A select, B select), from assembly."""
    words = dict(re.findall(r"(\w+):(\[[\d,]+\]|\w+)", line))

    def bits(name):
        return [int(bit) for bit in re.findall(r"\d", words.get(name, "00"))[:2]]

    if "iu" in line.split()[0]:
        return *("i" if signed else "u" for signed in bits("neg_lo")), "", "", 0, 0
    if line.startswith("v_mfma"):
        formats = [list(FORMATS.values())[int(words.get(name, 0))] for name in ("cbsz", "blgp")]
        selects = [
            low + 2 * high for low, high in zip(bits("op_sel"), bits("op_sel_hi"), strict=True)
        ]
        return *formats, "E8", "E8", *selects
    formats = [words.get(f"matrix_{x}_fmt", "FP8").split("_")[-1] for x in "ab"]
    scales = [words.get(f"matrix_{x}_scale_fmt", "E8").split("_")[-1] for x in "ab"]
    return *formats, *scales, *(int(words.get(f"matrix_{x}_scale", "0")[-1]) for x in "ab")


def disagreements(gfx, llvm_version, cases):
    calls = [mma_call(op, llvm_version, a_select=a, b_select=b) for op, a, b in cases]
    for (op, *selects), line in zip(cases, assemble(gfx, llvm_version, calls), strict=True):
        said = decode(line)
        right = line.split()[0] == op.mnemonic and list(said[4:]) == selects
        if "iu" in op.mnemonic:
            right &= said[:2] == (op.a_dtype[0], op.b_dtype[0]) and "clamp" not in line
        elif "f8f6f4" in op.mnemonic:
            right &= said[:2] == (FORMATS[op.a_dtype], FORMATS[op.b_dtype])
        elif not op.is_scaled:
            right &= not re.search(r"[a-z]:", line)
        if op.is_scaled:
            right &= said[2:4] == tuple(s.upper().removesuffix("M0") for s in op.scales[:2])
        if not right or "reuse" in line:
            yield op.op_id, selects, line


@pytest.mark.parametrize(
    ("gfx", "llvm_version"),
    [
        *product(["gfx908", "gfx90a", "gfx942", "gfx1100", "gfx1201"], [22]),
        *product(["gfx950"], [20, 22, 23]),
        *product(["gfx1250"], [22, 23]),
    ],
)
def test_llvm_reads_each_call_as_its_atom(gfx, llvm_version):
    ops = ArchTarget.from_gfx(gfx).mma.ops
    cases = [(op, 0, 0) for op in ops]
    for op in {op.mnemonic: op for op in ops}.values():
        cases += [
            (op, *selects) for selects in product(*map(range, usable_selects(op, llvm_version)))
        ]
    assert list(disagreements(gfx, llvm_version, cases)) == []


def test_a_planted_wrong_format_code_is_caught():
    op = ArchTarget.from_gfx("gfx950").mma.require(GFX950_SCALED)
    codes = tuple((dtype, code ^ 1 if code < 2 else code) for dtype, code in op.signature.codes)
    faulty = replace(op, signature=replace(op.signature, codes=codes))
    assert list(disagreements("gfx950", 22, [(faulty, 0, 0)]))


def test_llvm_20_really_drops_the_byte_select_and_is_refused():
    op = ArchTarget.from_gfx("gfx950").mma.require(GFX950_SCALED)
    assert (usable_selects(op, 20), usable_selects(op, 22)) == ((1, 1), (4, 4))
    (line,) = assemble("gfx950", 20, [mma_call(op, 22, a_select=3)])
    assert decode(line)[4] == 0
    with pytest.raises(CompileError, match=r"(?s)LLVM 20 would encode A's.*LLVM 22"):
        mma_call(op, 20, a_select=3)


@pytest.mark.parametrize(
    ("op_id", "llvm_version", "selects", "complaint"),
    [
        ("wmma_gfx1250_f32_32x16x128_fp4_fp4_scale_e8m0_e8m0_k32", 22, {"a_select": 1}, "for A"),
        ("wmma_gfx1250_f32_32x16x128_fp4_fp4_scale_e8m0_e8m0_k32", 22, {"b_select": -1}, "for B"),
        ("wmma_gfx1250_f32_16x16x32_f16", 22, {"b_select": 1}, "no select 1"),
        ("wmma_gfx1250_f32_16x16x32_f16", 19, {}, "no LLVM version 19"),
    ],
)
def test_impossible_calls_are_refused(op_id, llvm_version, selects, complaint):
    with pytest.raises(CompileError, match=complaint):
        mma_call(ArchTarget.from_gfx("gfx1250").mma.require(op_id), llvm_version, **selects)


def test_a_users_atom_compiles_with_no_python():
    target = ArchTarget.from_gfx("gfx1100").with_catalog(Path(__file__).with_name("tied_wmma.toml"))
    call = mma_call(target.mma.require("wmma_bf16_16x16x16_bf16_high"), 22)
    assert call.builtin == "__builtin_amdgcn_wmma_bf16_16x16x16_bf16_tied_w32"
    (line,) = assemble("gfx1100", 22, [call])
    assert re.fullmatch(r"v_wmma_bf16_16x16x16_bf16 .* op_sel:\[0,0,1\]", line)
