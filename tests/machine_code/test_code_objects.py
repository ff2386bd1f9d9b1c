"""The verifier reads the bytes that ship, and what it inserts is what LLVM's assembler would."""

import re
import subprocess

import pytest
from compiler.gemm_cases import Case, arguments, build
from compiler.machine_code import disassemble
from machine_code import errata_kernels as kernels
from machine_code.library_plans import assert_cured, random_plan
from system_tools import llvm_tool, tool

import rocke as rk
from examples.gemm import gemm
from rocke.jit import verification
from rocke.machine_code.findings import Insertion, with_insertions
from rocke.machine_code.program import read_program
from rocke.machine_code.verifier import verify
from rocke.toolchain import base, elf, listing, patching, select
from rocke.toolchain.builtin import BuiltinToolchain
from rocke.toolchain.clang import ClangToolchain
from rocke.toolchain.linker import finish

TARGETS = {"gfx9": "gfx950", "gfx11": "gfx1100", "gfx12": "gfx1201", "gfx1250": "gfx1250"}


def assembled(text, gfx):
    """The code that clang's assembler makes of a text."""
    command = [llvm_tool("clang"), "--target=amdgcn-amd-amdhsa", f"-mcpu={gfx}", "-nogpulib"]
    command += ["-mcode-object-version=5", "-x", "assembler", "-c", "-", "-o", "-"]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    assert not done.returncode, done.stderr.decode()[:2000]
    return text_section(done.stdout)


def text_section(binary):
    file = elf.ElfFile(binary, "the object")
    return file.content(file.sections[file.section_index(b".text")])


def kernel_code(binary):
    return listing.kernel_code(elf.ElfFile(binary, "the code object"))


def ragged_gemm(target, **options):
    case = Case(target, "fp16", (70, 50, 400), (64, 64, 64), 4, 3, ("padded",) * 3)
    return build(case, *arguments(case)[:3], **options)


@pytest.mark.parametrize("seed", range(96))
def test_random_plans_of_the_library(seed):
    assert_cured(random_plan(seed))


@pytest.mark.parametrize(("isa", "gfx"), TARGETS.items())
def test_encodings_are_the_assemblers(isa, gfx):
    texts = list(patching.ENCODINGS[isa])
    if isa == "gfx1250":
        texts += ["s_set_vgpr_msb 0x4185", "s_wait_tensorcnt 0xa"]
    words = b"".join(patching.encode(text, isa).to_bytes(4, "little") for text in texts)
    assert words == assembled("\n".join(texts), gfx)


@pytest.mark.parametrize("format", ["bf16", "mxfp8"])
def test_the_isa_of_a_corrected_kernel_is_its_code(format):
    a = rk.spec(format, (4096, 4096))
    built = rk.plan_matmul(a, a.T, target="gfx1250").built
    assert built.isa.count("added by rocke") == len(built._build.insertions) > 0
    assert assembled(built.isa, "gfx1250").startswith(kernel_code(built.hsaco))


@pytest.mark.parametrize("long_branches", [False, True])
@pytest.mark.parametrize(("isa", "gfx"), TARGETS.items())
def test_insertions_anywhere_keep_branches_on_their_labels(monkeypatch, isa, gfx, long_branches):
    built = ragged_gemm(gfx)
    if long_branches:
        monkeypatch.setattr(base, "LLVM_OPTIONS", ("-amdgpu-s-branch-bits=6",))
    toolchain = ClangToolchain(llvm_tool("clang"))
    file = elf.ElfFile(toolchain.generate(built.llvm_ir, built.target), "the object")
    assembly, lines = toolchain.assembly(built.llvm_ir, built.target), listing.read_listing(file)
    assert bool(re.search(r"s_set_?pc|s_add_pc", assembly)) == long_branches
    assert read_program(assembly).blocks == read_program(listing.as_assembly(lines)).blocks

    places = [
        at for at in range(0, len(lines) - 1, 3) if not re.search("getpc|add_pc", lines[at].text)
    ]
    insertions = [Insertion(at, at % 2 == 0, "v_nop", "test") for at in places]
    patched = patching.insert_instructions(file, lines, insertions, isa)
    assert len(listing.read_listing(patched)) == len(lines) + len(insertions)
    expected = assembled(
        re.sub(r"\.p2align\s+[2-7]\n", "", with_insertions(assembly, insertions)), gfx
    )
    assert expected.startswith(kernel_code(finish(patched.data, built.target)))


def test_code_that_rocm_has_linked_is_corrected_and_linked_again():
    tool("hipcc", "hipcc")
    half, wide = rk.spec("fp16", (64, 256)), rk.spec("fp32", (64, 64))
    built = kernels.use_after_branch.compile(half, half, wide, 3, target="gfx90a", waves=1)
    hipcc = select("hipcc", built.target)
    file = elf.ElfFile(hipcc.generate(built.hip, built.target), "hipcc's output")
    lines = listing.read_listing(file)
    insertions = [Insertion(1, False, "v_nop", "test")] * 2000
    patched = patching.insert_instructions(file, lines, insertions, "gfx9")
    hsaco, plain = (
        finish(patched.data, built.target, is_patched=True),
        finish(file.data, built.target),
    )

    assert [line for line in disassemble(hsaco) if line != "v_nop"] == disassemble(plain)
    for binary in (hsaco, plain):
        assert b"s_endpgm" not in binary
        linked = elf.ElfFile(binary, "the code object")
        symbols = {symbol.name: symbol for symbol in linked.symbols()}
        descriptor = symbols[b"use_after_branch.kd"]
        section = linked.sections[descriptor.section]
        field = linked.content(section)[descriptor.value - section.address + 16 :][:8]
        entry = descriptor.value + int.from_bytes(field, "little", signed=True)
        assert entry == symbols[b"use_after_branch"].value


def test_bytes_that_differ_from_the_listing_are_refused(monkeypatch):
    wait, nop = (
        patching.encode(text, "gfx9").to_bytes(4, "little")
        for text in ("s_waitcnt lgkmcnt(0)", "s_nop 0")
    )
    generate = BuiltinToolchain.generate
    monkeypatch.setattr(
        BuiltinToolchain, "generate", lambda *args: generate(*args).replace(wait, nop)
    )
    a = rk.spec("fp16", (48, 80))
    with pytest.raises(rk.CompileError, match=r"cannot be verified.*not those of `s_waitcnt"):
        gemm.compile(a, a, a, target="gfx942", BM=16, BN=16, BK=16)


def test_a_cached_build_keeps_its_corrections(monkeypatch, tmp_path):
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path))
    half, wide = rk.spec("fp16", (64, 256)), rk.spec("fp32", (64, 64))

    def compile_anew():
        kernels.two_depths._variants.clear()
        return kernels.two_depths.compile(half, half, wide, 3, target="gfx950", waves=1)

    first = compile_anew()
    monkeypatch.setattr(verification, "verify", None)
    second = compile_anew()
    assert second is not first
    assert (second.hsaco, second.isa) == (first.hsaco, first.isa)
    assert "added by rocke" in second.isa


@pytest.mark.parametrize("gfx", ["gfx942", *TARGETS.values()])
def test_real_code_fails_once_any_kind_of_wait_is_taken_out(gfx):
    built = ragged_gemm(gfx)
    lines = built.isa.splitlines()

    def rules(text):
        program = read_program(text)
        bounds = built._lowered.kernel.copy_bounds
        return {finding.rule for finding in verify(program, built.target, 22, bounds, 4)}

    assert rules(built.isa) == set()
    counters = set(re.findall(r"(vm|lgkm|load|ds|km|tensor)cnt", built.isa))
    assert len(counters) >= 2
    for counter in counters:
        kept = [line for line in lines if not re.match(rf"\ts_wait.*{counter}cnt", line)]
        assert rules("\n".join(kept)), counter


@pytest.mark.parametrize(("gfx", "wait"), [("gfx950", r"vmcnt\("), ("gfx1250", "tensorcnt 0x")])
def test_a_pipeline_that_leaves_one_more_copy_in_flight_fails(gfx, wait):
    built = ragged_gemm(gfx)
    bounds = built._lowered.kernel.copy_bounds
    pending = bounds.at_reads // 2
    planted, count = re.subn(rf"({wait}){pending}\b", rf"\g<1>{pending + 1}", built.isa)
    assert count
    found = verify(read_program(planted), built.target, 22, bounds, 4)
    assert {finding.rule for finding in found} == {"wait-for-copies"}
