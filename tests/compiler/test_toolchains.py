"""Whole kernels through each toolchain, and the options that must reach their code objects."""

import json
import os
import re
import subprocess
import warnings

import numpy as np
import pytest
from compiler.gemm_cases import Case, arguments, build, check, grid
from compiler.machine_code import disagreement, disassemble, matrix_instructions
from system_tools import llvm_tool, missing, tool
from toolchain.test_linker import link_both_ways

import rocke as rk
from examples.gemm import gemm
from rocke.toolchain import discovery, read_code_object, select
from rocke.toolchain.builtin import BuiltinToolchain

RAGGED = (70, 50, 400)
KERNELS = [
    Case(target, format, RAGGED, (64, 64, 128), 4, stages, ("padded", b, "padded"), "padded", out)
    for target, format, stages, b, out in [
        ("gfx90a", "fp16", 1, "padded", "bf16"),
        ("gfx942", "bf16", 2, "transposed", "fp16"),
        ("gfx950", "fp8/32", 3, "padded", "fp32"),
        ("gfx950", "bf16", 2, "transposed", "bf16"),
        ("gfx11-generic", "bf16", 1, "transposed", "fp32"),
        ("gfx1201", "fp16", 2, "transposed", "fp32"),
        ("gfx1250", "bf8/16", 3, "padded", "bf16"),
        ("gfx1250", "fp16", 2, "transposed", "fp16"),
    ]
]


def small(target, **options):
    a, c = rk.spec("fp16", (64, 64)), rk.spec("fp32", (64, 64))
    return gemm.compile(a, a, c, target=target, BM=32, BN=32, BK=32, **options)


@pytest.mark.parametrize("llvm_version", [20, 22, 23])
@pytest.mark.parametrize("case", KERNELS, ids=lambda case: f"{case.target}-{case.format}")
def test_each_llvm_compiles_its_dialect_and_the_hip_output(case, llvm_version):
    clang = llvm_tool("clang", llvm_version)
    if (case.target, llvm_version) == ("gfx1250", 20):
        with pytest.raises(rk.CompileError, match=r"gfx1250.*needs LLVM 22"):
            check(case, toolchain=clang)
        return
    built = check(case, toolchain=clang)
    assert f"version {llvm_version}." in built.manifest["toolchain"]["version"]
    assert {disagreement(line, *built.atoms) for line in matrix_instructions(built.hsaco)} == {None}

    a, b, c, expected = arguments(case)
    built.run(grid(case), a, b, c, emitter="hip")
    assert c.tobytes() == expected.tobytes()
    c[...] = 0
    built.simulate(grid(case), a, b, c, optimize=True)
    assert c.tobytes() == expected.tobytes()


@pytest.mark.parametrize("toolchain", ["hipcc", "comgr"])
@pytest.mark.parametrize("format", ["fp16", "bf16"])
def test_rocm_compiles_the_hip_output(toolchain, format):
    if toolchain == "hipcc":
        tool("hipcc", "hipcc")
    elif not discovery.find("comgr"):
        missing("comgr", "apt-get install libamd-comgr2")
    case = Case("gfx90a:sramecc+:xnack-", format, RAGGED, (64, 64, 32), 4, 2, ("padded",) * 3)
    built = check(case._replace(out=format), toolchain=toolchain)
    assert read_code_object(built.hsaco).target_id == case.target
    assert {disagreement(line, *built.atoms) for line in matrix_instructions(built.hsaco)} == {None}
    # A host launches either code object with the same arguments.
    ours = check(case._replace(out=format)).manifest
    assert built.manifest["toolchain"]["name"] == toolchain
    for key in ("symbol", "arguments", "workgroup_size"):
        assert built.manifest[key] == ours[key]


@pytest.mark.parametrize("format", ["fp16", "bf16"])
def test_the_fallbacks_for_old_compilers_are_right(format):
    case = Case("gfx90a", format, RAGGED, (64, 64, 32), 4, 2, ("padded",) * 3)
    a, b, c, expected = arguments(case)
    built = build(case, a, b, c)
    vars(built)["hip"], count = re.subn(r"(?m)^#if (__has_builtin|__clang).*", "#if 0", built.hip)
    assert count >= 2
    built.run(grid(case), a, b, c, emitter="hip")
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("case", KERNELS[::2], ids=lambda case: case.target)
def test_the_linker_agrees_with_lld(tmp_path, case):
    built = build(case, *arguments(case)[:3])
    builtin = select("builtin", built.target)
    # With the features and options that the errata switch off, and without the listing.
    relocatable = builtin.run("object", built.llvm_ir, **builtin._machine(built.target, "assembly"))
    ours, theirs = link_both_ways(relocatable, tmp_path)
    assert ours == theirs
    is_patched = "added by rocke" in built.isa or "_reuse" in built.isa
    assert ((tmp_path / "rocke").read_bytes() == built.hsaco) != is_patched


@pytest.mark.parametrize("llvm_version", [None, 20, 23])
def test_a_target_id_reaches_the_code_object(tmp_path, llvm_version):
    built = small(
        "gfx950:xnack-:sramecc+", toolchain=llvm_version and llvm_tool("clang", llvm_version)
    )
    built.save(tmp_path / "k.hsaco")
    command = [llvm_tool("llvm-readelf"), "--file-header", "--notes", tmp_path / "k.hsaco"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"Flags:.*gfx950, xnack-, sramecc\+", listing)
    assert re.search(r"amdhsa.target:.*gfx950:sramecc\+:xnack-", listing)
    assert built.manifest["target"] == "gfx950:sramecc+:xnack-"


def test_gfx1250_code_from_llvm_22_says_that_it_is_not_for_hardware(tmp_path):
    with pytest.warns(UserWarning, match=r"not for hardware.*LLVM 23"):
        small("gfx1250").save(tmp_path / "k.hsaco")
    assert json.loads((tmp_path / "k.json").read_text())["hardware_ready"] is False


def test_a_clang_23_on_the_path_becomes_the_default_for_gfx1250(monkeypatch, tmp_path):
    (tmp_path / "clang-23").symlink_to(llvm_tool("clang", 23))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("ROCKE_TOOLCHAIN")
    built = small("gfx1250")
    with warnings.catch_warnings(action="error"):
        built.save(tmp_path / "k.hsaco")
    assert json.loads((tmp_path / "k.json").read_text())["hardware_ready"] is True
    assert "v_nop" in disassemble(built.hsaco)[:4]
    assert small("gfx950").manifest["toolchain"]["name"] == "builtin"


def test_every_option_is_in_the_cache_key(monkeypatch, tmp_path):
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path))
    settings = [
        ("gfx950", {"waves": 1}),
        ("gfx950", {"waves": 2}),
        ("gfx950", {"waves": 1, "stages": 3}),
        ("gfx950", {"waves": 1, "toolchain": llvm_tool("clang", 23)}),
        ("gfx950:xnack-", {"waves": 1}),
    ]
    first = [small(target, **options).hsaco for target, options in settings]
    assert len(set(first)) == len(settings)
    monkeypatch.setattr(BuiltinToolchain, "generate", None)
    assert [small(target, **options).hsaco for target, options in settings] == first


def test_waves_per_eu_is_never_stale(monkeypatch, tmp_path):
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path))
    a, c = np.ones((32, 32), np.float16), np.zeros((32, 32), np.float32)

    def launch(count):
        return gemm[1, 1](a, a, c, target="gfx950", BM=32, BN=32, BK=32, waves_per_eu=count)

    for count in (1, 2, 1):
        built = launch(count)
        assert f'"amdgpu-waves-per-eu"="{count}"' in built.llvm_ir
        assert f"amdgpu_waves_per_eu({count})" in built.hip
        assert built.manifest["options"]["waves_per_eu"] == count
    with pytest.raises(rk.CompileError, match="waves_per_eu=99 is out of range"):
        launch(99)


@rk.kernel
def pinned(a, c, ATOM: rk.Const):
    x = rk.load(a, (0, 0), (16, 16))
    rk.store(c, (0, 0), rk.mma(x, x.T, atom=ATOM))


PINNED_ARGUMENTS = rk.spec("fp16", (16, 16)), rk.spec("fp32", (16, 16))
GFX11_FORM_ON_GFX12 = """
format = 1

[source]
memory = "gfx11's layout, taken for gfx12's"

[layout.sixteen_per_lane]
sources = ["memory"]
shape = [16, 16]
slot = [[0, 1], [0, 2], [0, 4], [0, 8]]
lane = [[1, 0], [2, 0], [4, 0], [8, 0], [0, 0]]

[[atom]]
id = "mistaken"
family = "wmma"
shape = "16x16x16"
a = "f16"
c = "f32"
mnemonic = "v_wmma_mistaken"
intrinsic = "llvm.amdgcn.wmma.f32.16x16x16.f16"
signature = "wmma"
a_layout = "sixteen_per_lane"
b_layout = "sixteen_per_lane.T"
c_layout = "acc_16x16"
"""


def test_another_targets_instruction_is_refused_before_llvm_runs(monkeypatch):
    target = rk.ArchTarget.from_gfx("gfx1201")
    monkeypatch.setattr(BuiltinToolchain, "generate", None)
    with pytest.raises(rk.CompileError, match="wmma_gfx12_f32_16x16x16_f16"):
        pinned.compile(*PINNED_ARGUMENTS, target=target, ATOM="wmma_f32_16x16x16_f16")


def test_an_abort_inside_llvm_is_an_error_and_the_next_compile_works():
    target = rk.ArchTarget.from_gfx("gfx1201").with_catalog_text(GFX11_FORM_ON_GFX12)
    with pytest.raises(rk.CompileError, match=r"(?s)LLVM.*Cannot select"):
        pinned.compile(*PINNED_ARGUMENTS, target=target, ATOM="mistaken")
    built = pinned.compile(*PINNED_ARGUMENTS, target=target, ATOM="wmma_gfx12_f32_16x16x16_f16")
    assert len(matrix_instructions(built.hsaco)) == 1
