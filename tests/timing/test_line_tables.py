"""Line tables, as LLVM's tools read them."""

import re
import runpy
import subprocess

import pytest
from system_tools import llvm_tool, tool

import rocke as rk
from rocke.machine_code.program import read_program
from rocke.toolchain import elf, listing

KERNEL = """import rocke as rk
@rk.kernel
def product(a, b, c):
    acc = rk.zeros((64, 64), "fp32")
    for k in range(0, a.shape[1], 128):
        x = rk.load(a, (0, k), (64, 128))
        y = rk.load(b, (0, k), (64, 128))
        acc = rk.mma(x, y.T, acc)
    acc = acc * 3
    rk.store(c, (0, 0), acc)
"""
LINES = {r"v_(mfma|wmma)": 8, r"v_(pk_|dual_)?mul_f32": 9, r"(buffer|global)_store": 10}


def build(folder, target="gfx1250", prefix="", **options):
    folder.mkdir(exist_ok=True)
    (folder / "product.py").write_text(prefix + KERNEL)
    kernel = runpy.run_path(str(folder / "product.py"))["product"]
    a = rk.spec("mxfp8" if target == "gfx1250" else "fp16", (64, 1024))
    options = {"toolchain": "builtin", **options}
    return kernel.compile(a, a, rk.spec("fp32", (64, 64)), target=target, **options)


def tool_output(name, *arguments, binary, folder):
    (folder / "out.hsaco").write_bytes(binary)
    command = [llvm_tool(name), *arguments, folder / "out.hsaco"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout


def lines_by_pattern(text, marker):
    found, line = {pattern: set() for pattern in LINES}, None
    for row in text.splitlines():
        if place := re.match(marker, row):
            line = int(place[1])
        for pattern in LINES:
            if re.match(rf"\s+{pattern}", row):
                found[pattern].add(line)
    return found


@pytest.mark.parametrize(
    ("target", "toolchain"),
    [("gfx1250", "builtin"), ("gfx950", "builtin"), ("gfx942", 20), ("gfx1250", 23)],
)
def test_objdump_names_each_instruction_s_line(target, toolchain, tmp_path):
    llvm_tool("llvm-objdump")
    if toolchain != "builtin":
        toolchain = llvm_tool("clang", toolchain)
    folder = tmp_path / "a földer"
    built = build(folder, target, toolchain=toolchain, line_tables=True)
    if (target, toolchain) == ("gfx1250", "builtin"):
        assert "added by rocke" in built.isa  # So later instructions have moved.
    text = tool_output("llvm-objdump", "-dl", binary=built.hsaco, folder=folder)
    wanted = {pattern: {line} for pattern, line in LINES.items()}
    assert lines_by_pattern(text, rf"; {re.escape(str(folder))}/product.py:(\d+)") == wanted
    assert "No errors" in tool_output(
        "llvm-dwarfdump", "--verify", binary=built.hsaco, folder=folder
    )


@pytest.mark.parametrize("toolchain", ["hipcc", "comgr"])
def test_the_hip_output_has_them_too(toolchain, tmp_path):
    tool("hipcc", "hipcc")
    llvm_tool("llvm-objdump")
    built = build(tmp_path, "gfx90a", toolchain=toolchain, line_tables=True)
    text = tool_output("llvm-objdump", "-dl", binary=built.hsaco, folder=tmp_path)
    found = lines_by_pattern(text, r"; .*/product.py:(\d+)")
    assert list(found.values()) == [{8}, {10}, {10}]  # A short expression joins its statement.


def test_the_code_is_the_same_and_the_default_has_no_trace_of_them(tmp_path):
    plain, with_lines = build(tmp_path), build(tmp_path, line_tables=True)
    assert b".debug_line" not in plain.hsaco and ".loc" not in plain.isa
    codes = (listing.kernel_code(elf.ElfFile(each.hsaco, "")) for each in (plain, with_lines))
    assert next(codes) == next(codes)
    assert read_program(plain.isa).instructions == read_program(with_lines.isa).instructions
    found = lines_by_pattern(with_lines.isa, r"\t\.loc 1 (\d+)")
    assert found == {pattern: {line} for pattern, line in LINES.items()}
    assert "; product.py:9: acc = acc * 3" in with_lines.isa
    assert "line_tables=1" in with_lines.ir


def test_the_disk_cache_keeps_no_stale_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path / "cache"))
    first, again, moved = (
        build(tmp_path, "gfx950", prefix, line_tables=True) for prefix in ("", "", "\n")
    )
    assert first.hsaco == again.hsaco != moved.hsaco
    assert again._build.lowered is None and again.isa == first.isa


def test_other_values_and_sm_90_are_refused(tmp_path):
    with pytest.raises(rk.CompileError, match="line_tables='yes' is out of range"):
        build(tmp_path, line_tables="yes")
    with pytest.raises(rk.CompileError, match="sm_90 has none"):
        build(tmp_path, "sm_90", line_tables=True)
