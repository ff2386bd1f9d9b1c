"""Faults planted in the emitted code or in the catalog. Each must be caught."""

from dataclasses import replace

import numpy as np
import pytest
from catalog.test_reference import wrong_layouts
from compiler.gemm_cases import ENGINES, Case, arguments, build, grid
from compiler.machine_code import plant
from system_tools import ROOT

import rocke as rk
from rocke.catalog import loader
from rocke.runtime import contract

GFX1250 = Case("gfx1250", "fp8/32", (64, 64, 512), waves=4, stages=2)
GFX950, GFX942 = GFX1250._replace(target="gfx950"), Case("gfx942", "fp16", (64, 64, 512), waves=4)
WORD = r"i32 %[\w.]+"
GUARD = r'( +)(%[\w.]+) = call i32 asm "", "=v,0"\(i32 ([^)]+)\)'


def is_right(case, *fault, **how):
    a, b, c, expected = arguments(case)
    built = build(case, a, b, c)
    if fault:
        plant(built, *fault, **how)
    built.run(grid(case), a, b, c, emitter=how.get("emitter", "llvm"))
    return np.array_equal(c, expected)


@pytest.mark.parametrize("case", [GFX1250, GFX950, GFX942])
def test_without_a_fault_all_is_well(case):
    assert is_right(case)


WRONG_NUMBERS = {
    "gfx1250 format": (GFX1250, r"(call .*wmma\.scale.*?\()i32 0", r"\1i32 1"),
    "gfx950 format": (GFX950, r"(call .*mfma\.scale.*float> [^,]+), i32 0", r"\1, i32 1"),
    "gfx950 scale select": (GFX950, rf"i32 [0-2](, {WORD}, i32 \d, {WORD}\))", r"i32 3\1"),
    "gfx1250 swapped scales": (GFX1250, rf"({WORD})(, i32 \d, i32 0, )({WORD})(, i1)", r"\3\2\1\4"),
    "gfx950 swapped scales": (
        GFX950,
        rf"(mfma\.scale.*)({WORD})(, i32 \d, )({WORD})\)",
        r"\1\4\3\2)",
    ),
}


@pytest.mark.parametrize("name", WRONG_NUMBERS)
def test_a_wrong_operand_of_the_instruction(name):
    assert not is_right(*WRONG_NUMBERS[name])


@pytest.mark.parametrize("case", [GFX1250, GFX950])
def test_one_scale_byte_moved(case):
    moved = r'\1%moved = lshr i32 \3, 8\n\1\2 = call i32 asm "", "=v,0"(i32 %moved)'
    assert not is_right(case, GUARD, moved, count=1)


def test_swapped_scales_in_the_hip_output():
    scales = r"(lhs_scales\d+)(, 0, 0, )(rhs_scales\d+)"
    assert not is_right(GFX1250, scales, r"\3\2\1", emitter="hip")


def test_an_illegal_scale_format():
    with pytest.raises(rk.SimulationError, match="scale"):
        is_right(GFX1250, rf"i32 0(, {WORD}, i1)", r"i32 2\1")


SYNCHRONISATION = {
    "no barrier": r" +call void @llvm.amdgcn.s.barrier.*\n",
    # On gfx1250 this leaves a barrier that waits for copies, but not for reads of their buffer.
    "no release": r" +fence .* release.*\n",
    "no wait for copies": r" +call void @llvm.amdgcn.s.wait.tensorcnt.*\n",
}


@pytest.mark.parametrize(
    ("case", "name"),
    [
        *((case, name) for case in (GFX1250, GFX950, GFX942) for name in list(SYNCHRONISATION)[:2]),
        (GFX1250, "no wait for copies"),
    ],
)
def test_weaker_synchronisation(case, name):
    with pytest.raises(rk.SimulationError, match=r"gemm.py:\d+.*LDS"):
        is_right(case, SYNCHRONISATION[name], "")


@pytest.mark.parametrize(("case", "file"), [(GFX1250, "wmma_gfx1250"), (GFX950, "mfma")])
def test_a_wrong_format_code_in_the_catalog(monkeypatch, case, file):
    fault = f"signatures/{file}", "fp8 = 0, bf8 = 1", "fp8 = 1, bf8 = 0"
    assert not is_right(case._replace(target=edited(monkeypatch, case.target, *fault)))


@pytest.mark.parametrize("case", [GFX1250, GFX950])
def test_a_wrong_layout_bit_in_the_catalog(monkeypatch, case):
    """The simulator reads the same lane maps, so this is for the reference tables to catch."""
    file = f"layouts/{'cdna5' if case is GFX1250 else 'cdna4'}"
    target = edited(
        monkeypatch, case.target, file, "lane = [[1, 0], [2, 0]", "lane = [[2, 0], [1, 0]"
    )
    used = build(case._replace(target=target), *arguments(case)[:3]).atoms
    assert any(wrong_layouts(case.target, used))


def edited(monkeypatch, gfx, file, old, new):
    """The target, from a catalog in which one file differs."""
    text = loader.packaged_text
    assert old in text(file)
    with monkeypatch.context() as patch:
        patch.setattr(
            loader, "packaged_text", lambda n: text(n).replace(old, new) if n == file else text(n)
        )
        target = replace(rk.ArchTarget.from_gfx(gfx))
        vars(target)["_loaded"] = target._load()
    return target


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("shapes", "statement"),
    [
        ([(33, 128), (64, 128), (64, 64)], "x = rk.load(a"),
        ([(64, 128), (33, 128), (64, 64)], "w = rk.load(b"),
        ([(64, 128), (64, 128), (33, 64)], "rk.store(c"),
    ],
)
def test_an_access_out_of_bounds_names_the_source_line(monkeypatch, engine, shapes, statement):
    case = GFX942._replace(shape=(64, 64, 128))
    built = build(case, *arguments(case)[:3])
    monkeypatch.setattr(contract, "violation", lambda *_: None)
    args = map(np.zeros, shapes, (np.float16, np.float16, np.float32))
    with pytest.raises(rk.SimulationError, match="outside") as caught:
        built.simulate((1, 1), *args, **ENGINES[engine])
    lines = (ROOT / "examples" / "gemm.py").read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if statement in line)
    assert str(caught.value).startswith(f"gemm.py:{number}:")
    assert statement in str(caught.value)
