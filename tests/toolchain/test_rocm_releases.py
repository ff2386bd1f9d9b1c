"""Whole kernels through the compilers of later ROCm releases than Debian's."""

import re

import pytest
from compiler.gemm_cases import Case, check
from compiler.machine_code import disagreement, matrix_instructions
from system_tools import llvm_tool, rocm6, tool

import rocke as rk
from rocke.toolchain import read_code_object, select

TARGETS = ["gfx942:sramecc+:xnack-", "gfx1100", "gfx1201"]


@pytest.fixture(scope="module")
def hipcc(tmp_path_factory):
    """Debian's hipcc, made to drive a clang that knows these targets."""
    folder, real = tmp_path_factory.mktemp("rocm"), tool("hipcc", "hipcc")
    llvm_tool("ld.lld"), tool("clang-offload-bundler-22", "clang-tools-22")
    for name in ("clang", "clang++", "clang-15", "clang++-15"):  # Debian's asks for its own
        (folder / name).symlink_to(llvm_tool("clang"))
    script = folder / "hipcc"
    script.write_text(f'#!/bin/sh\nHIP_CLANG_PATH={folder} exec {real} "$@"\n')
    script.chmod(0o755)
    return str(script)


def assert_builds(toolchain, target, format):
    case = Case(target, format, (70, 50, 400), (64, 64, 32), 4, 2, ("padded",) * 3)
    built = check(case._replace(out=format), toolchain=toolchain)
    assert read_code_object(built.hsaco).target_id == target
    assert {disagreement(line, *built.atoms) for line in matrix_instructions(built.hsaco)} == {None}
    ours = check(case._replace(out=format), toolchain="builtin").manifest
    for key in ("symbol", "arguments", "workgroup_size", "wave_size"):
        assert built.manifest[key] == ours[key]
    return built.manifest["toolchain"]


@pytest.mark.parametrize("format", ["fp16", "bf16"])
@pytest.mark.parametrize("target", TARGETS)
def test_the_comgr_of_rocm_6(monkeypatch, target, format):
    monkeypatch.setenv("ROCM_PATH", str(rocm6()))
    version = assert_builds("comgr", target, format)["version"]
    assert re.fullmatch(r"comgr 2\.8, clang version 19\.\d+\.\d+", version)


@pytest.mark.parametrize("target", TARGETS)
def test_hipcc_with_a_later_clang(hipcc, target):
    assert "clang version 22" in assert_builds(hipcc, target, "bf16")["version"]


def test_comgr_refuses_a_target_that_came_after_it():
    with pytest.raises(rk.CompileError, match=r"comgr 2\.8.* cannot build for gfx950"):
        select(rocm6() / "lib" / "libamd_comgr.so.2", rk.ArchTarget.from_gfx("gfx950"))
