"""What main loops must get right beside their modelled time, by the ISA and the simulator."""

import sys

import pytest
from system_tools import ROOT, llvm_tool

sys.path.insert(0, str(ROOT / "benchmarks"))

from loop_cases import CASES, SIZE, Case, build, flaws, read_code, simulate

DEEP = [
    Case("f16-gfx950", (128, 128, 64), stages=4),
    Case("f16-gfx942", (128, 128, 64), stages=3),
    Case("mxfp8-gfx950", (128, 128, 128), stages=3),
    Case("mxfp4-gfx1250", (128, 128, 256), stages=3),
]


@pytest.fixture(autouse=True)
def _needs_objdump():
    llvm_tool("llvm-objdump")


def others_for_each_product(code):
    loop = code.verdict["loop"]
    return loop["instructions"] / loop["counts"]["matrix"] - 1


def label(case):
    return f"{case.name}-{case.stages}"


@pytest.mark.parametrize("case", [*CASES, *DEEP], ids=label)
def test_loop_has_no_flaw(case):
    built = build(case)
    assert flaws(case, read_code(built.hsaco), *simulate(case, built)) == []


def test_a_loop_without_prefetch_is_flawed():
    case = Case("f16-gfx950", (128, 128, 64), stages=1)
    built = build(case)
    assert flaws(case, read_code(built.hsaco), *simulate(case, built)) == ["loads not in flight"]


def test_a_missing_swizzle_is_flawed(monkeypatch):
    monkeypatch.setattr("rocke.passes.layouts.shared_layout.swizzled", lambda shared, *_: shared)
    case = Case("f16-gfx950", (128, 128, 64))
    built = build(case)
    assert flaws(case, read_code(built.hsaco), *simulate(case, built)) == ["bank conflicts"]


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if c.tile[:2] == (128, 128) and "-" not in c.name.split("-", 1)[1]],
    ids=label,
)
def test_ragged_sizes_stay_out_of_the_loop(case):
    even, ragged = (
        read_code(built.hsaco) for built in (build(case), build(case, SIZE - 1, SIZE + 32))
    )
    assert others_for_each_product(ragged) <= 1.15 * others_for_each_product(even)
    assert not ragged.verdict["scratch_bytes"]
