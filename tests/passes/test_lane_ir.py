"""The lane IR's declarations, its verifier and its text form."""

import subprocess
import sys
from textwrap import dedent

import pytest
from compiler import gemm_cases
from rocke.emitters.hip import expressions as hip
from rocke.emitters.llvm import kernel as llvm
from system_tools import ROOT

import rocke as rk
from goldens import output
from rocke.ir import lane_printer
from rocke.ir.lane_ops import LANE_OPS
from rocke.ir.lane_parser import parse_lane
from rocke.ir.lane_printer import print_lane
from rocke.ir.lane_verifier import verify_lane
from rocke.jit.build import lower
from rocke.jit.emitters import emitter

TEXT = """\
kernel {"name": "k", "target": "gfx942", "threads": 64, "lds_bytes": 64}
@0 = {"file": "k.py", "line": 7}
region(%0: global "x", %1: i32 "n") {
  %2: f16x4 = load(%0)
  %3: lds = lds_pointer(%1) 16
  alias_scope()
  %4: f32x4 = loop(f32x4 0x0)
  region(%5: f32x4) {
    %6: f16x4 = load(%3) read staged
    %7: f32x4 = mma(%2, %6, %5) {"atom": "mfma_f32_16x16x16_f16"} @0
    %8: i1 = icmp(%1, i32 4) "ult"
    yield(%8, %7)
  }
  %9: f32 = slice(%4) 3
  %10: i32 = if(i1 1)
  region() {
    %11: i32 = add(%1, i32 1)
    yield(%11)
  }
  region() {
    yield(%1)
  }
  %12: i64 = zext(%10)
  %13: f32x2 = concat(%9, %9)
  %14: i64 = bitcast(%13)
  fence() ["release", "workgroup", "lds"]
  call(%12) {"llvm": "f", "hip": "f"} ordered
  store(%14, %0)
}
"""


def assert_round_trip(built):
    kernel = lower(built._module, built.target, 22, built._build.options).kernel
    verify_lane(kernel)
    text = print_lane(kernel)
    parsed = parse_lane(text)
    assert print_lane(parsed) == text
    for name in ["llvm"] if built.target.isa == "ptx" else ["llvm", "hip"]:
        assert emitter(name).emit(parsed, 22) == emitter(name).emit(kernel, 22)


@pytest.mark.parametrize("name", output.FILES)
def test_the_goldens_verify_and_parse_back(name):
    assert_round_trip(output.FILES[name]())


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100", "gfx1250", "sm_90"])
def test_a_pipelined_gemm_with_edges_verifies_and_parses_back(target):
    case = gemm_cases.Case(target, "fp16", (70, 70, 200), (64, 64, 32), waves=4)
    a, b, c, _ = gemm_cases.arguments(case)
    assert_round_trip(gemm_cases.build(case, a, b, c))


def test_written_text_prints_as_it_is():
    _, _, example = lane_printer.__doc__.partition("\n\n")
    example, _, _ = example.partition("\n\n")
    for text in (TEXT, dedent(example) + "\n"):
        assert print_lane(parse_lane(text)) == text


def test_a_users_catalog_travels_with_the_text():
    target = rk.ArchTarget.from_gfx("gfx1100").with_catalog(ROOT / "tests/catalog/tied_wmma.toml")
    kernel = parse_lane(TEXT)._replace(target=target)
    kernel.body.nodes = []
    assert parse_lane(print_lane(kernel)).target == target


def test_the_emitters_spell_every_operation():
    assert set(llvm.SPELLINGS) == set(LANE_OPS)
    assert {*hip.SPELLINGS, "if", "loop", "alias_scope"} == set(LANE_OPS) - {"assembly"}


FAULTS = [
    ("add(%1, i32 1)", "add(%1, i64 1)", "add: rhs must be the type of lhs, but is i64"),
    ("add(%1, i32 1)", "add(%1)", r"operands are \(lhs, rhs\), but 1 were given"),
    ("add(%1, i32 1)", "fadd(%1, i32 1)", "lhs must be a float type"),
    ("add(%1, i32 1)", "add(%1, i32 0x100000000)", "does not fit i32"),
    ("add(%1, i32 1)", "add(%1, i32 1) ordered", "effect must be pure"),
    ("add(%1, i32 1)", "add(%1, %10)", "rhs is used before its definition"),
    ("add(%1, i32 1)", "ad(%1, i32 1)", "did you mean"),
    ("yield(%1)", "yield(%11)", "yield 0 is used .* outside its region"),
    ("yield(%1)", "yield(i64 0)", r"yields must be \(i32\), not \(i64\)"),
    ("slice(%4)", "slice(%7)", "vector is used .* outside its region"),
    ("slice(%4) 3", "slice(%4) 4", "result must be a part of vector"),
    ("slice(%4) 3", "slice(%4)", "attribute must be int"),
    ("%12: i64", "%12: i16", "wider than source"),
    ("%13: f32x2", "%13: f32x3", "all the parts"),
    ("%14: i64", "%14: i32", "as many bits"),
    ("mma(%2, %6, %5)", "mma(%2, %5, %5)", "k.py:7: mma: b must be f16x4, but is f32x4"),
    ("%7: f32x4", "%7: f32x2", "carrier of D"),
    ("16x16x16_f16", "16x16x17_f16", "has no atom"),
    ('"ult"', '"olt"', "expected Literal"),
    ('"workgroup"', '"galaxy"', "galaxy"),
    ("read staged", "staged", "effect must be read"),
    ("load(%0)", "load(%0) staged", "only reads and copies"),
    ("store(%14, %0)", "store(%14, %0) copy", "effect must be ordered"),
    ("store(%14, %0)", "store(%0, %14)", "value must be"),
    ("  alias_scope()\n", "", "needs an alias_scope"),
    (', "lds_bytes": 64', "", "has no LDS"),
    ("loop(f32x4 0x0)", "loop()", "starts must be"),
    ("yield(%8, %7)", "yield(%1, %7)", "condition must be"),
    ("if(i1 1)", "if(%1)", "condition must be i1"),
    (' "n"', "", "has no name"),
    ("%14: i64", "%13: i64", "defined twice"),
    ("store(%14", "store(%15", r":28:\d+: %15 is not defined"),
    ('"hip": "f"', '"hop": "f"', "unknown key 'hop'"),
    (', "threads": 64', "", "'threads' is missing"),
    ("gfx942", "gfx9420", "gfx9420"),
    ('f16"} @0', 'f16"} @1', "@1 is not defined"),
]


@pytest.mark.parametrize(("old", "new", "complaint"), FAULTS)
def test_a_planted_fault_is_found(old, new, complaint):
    assert TEXT.count(old) == 1
    with pytest.raises(rk.CompileError, match=complaint):
        parse_lane(TEXT.replace(old, new))


def test_faults_that_text_cannot_have():
    kernel = parse_lane(TEXT)
    kernel.body.nodes.append(kernel.body.nodes[0])
    with pytest.raises(rk.CompileError, match="defined twice"):
        verify_lane(kernel)
    kernel.body.nodes[0].op = "fetch"
    with pytest.raises(rk.CompileError, match="unknown lane operation"):
        verify_lane(kernel)


def test_text_that_is_cut_short_is_refused():
    for length in range(len(TEXT.rstrip())):
        with pytest.raises(rk.CompileError):
            parse_lane(TEXT[:length])


def test_a_compile_imports_no_verifier_printer_or_parser():
    script = """
import sys
from goldens import output
output.softmax("gfx942")
print(*sorted(name for name in sys.modules if name.startswith("rocke.ir.lane")))
"""
    found = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert found.split() == ["rocke.ir.lane", "rocke.ir.lane_builder"]
