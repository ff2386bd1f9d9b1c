"""What only gfx1250's loops do: the scheduling mode, segments of LDS, and low scale registers."""

import re

import pytest
from compiler.gemm_cases import Case, arguments, build, check
from system_tools import llvm_tool

import rocke as rk
from examples.flash_attention import flash_attention
from examples.gemm import gemm
from rocke.codegen import compile as codegen
from rocke.codegen.state import State
from rocke.passes.staging import ring

MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 2, 1), 1"
SEGMENT_BYTES = 1 << 16
LDS_BYTES = 5 * SEGMENT_BYTES


def large_gemm(format, tile, **options):
    a, c = rk.spec(format, (4096, 4096)), rk.spec("bf16", (4096, 4096))
    constants = dict(zip(("BM", "BN", "BK"), tile, strict=True))
    options = {"toolchain": "builtin", "waves": 4, **options}
    return gemm.compile(a, a, c, target="gfx1250", **constants, **options)


@pytest.fixture
def rings(monkeypatch):
    """The placement of each ring that is built."""
    placements, construct = [], ring.Ring.__init__

    def recording(self, ir, placement, *args, **options):
        placements.append(placement)
        construct(self, ir, placement, *args, **options)

    monkeypatch.setattr(ring.Ring, "__init__", recording)
    return placements


@pytest.mark.parametrize(
    ("tile", "waves", "is_alone"),
    [((64, 64, 512), 4, True), ((64, 64, 512), 8, False), ((64, 64, 64), 4, False)],
)
def test_only_a_lone_wave_sets_the_scheduling_mode(tile, waves, is_alone):
    built = large_gemm("fp16", tile, waves=waves)
    assert (built.resources["waves_per_simd"] == 1) == (MODE in built.isa) == is_alone


def test_a_wrong_estimate_of_the_resident_waves_is_corrected(monkeypatch):
    release = codegen.release_lone_wave
    monkeypatch.setattr(codegen, "release_lone_wave", lambda *args: release(*args[:3], 1024))
    assert MODE not in large_gemm("bf16", (32, 64, 64)).isa


@pytest.mark.parametrize("engine", ["llvm", "hip"])
def test_a_lone_wave_with_numbered_scales_is_right(engine):
    if engine == "hip":
        llvm_tool("clang")
    views = ("padded",) * 3
    built = check(
        Case("gfx1250", "fp8/32", (70, 130, 1100), (64, 128, 512), 4, 2, views, engine=engine)
    )
    assert "s.setreg" in built.llvm_ir and '"={v3},0"' in built.llvm_ir


@pytest.mark.parametrize(
    ("tile", "stages"), [((128, 128, 128), 2), ((64, 128, 256), 2), ((128, 128, 64), 3)]
)
def test_operands_lie_in_different_segments(rings, tile, stages):
    built = check(Case("gfx1250", "fp16", (*tile[:2], 5 * tile[2]), tile, 4, stages))
    (a, b), stage_bytes = rings[-1].buffers.values(), rings[-1].stage_bytes
    for start in range(0, stages * stage_bytes, stage_bytes):
        middles = (start + each.offset + each.plan.size_bytes // 2 for each in (a, b))
        assert len({middle // SEGMENT_BYTES for middle in middles}) == 2
    packed_bytes = stages * (a.plan.size_bytes + b.plan.size_bytes)
    assert LDS_BYTES // built.resources["lds_bytes"] == LDS_BYTES // packed_bytes


@pytest.mark.parametrize("room_bytes", [LDS_BYTES // 2, LDS_BYTES])
def test_padding_gives_way_to_other_needs_of_lds(monkeypatch, room_bytes):
    packed_bytes = 3 * 2 * 128 * (128 + 16)
    assert large_gemm("fp16", (128, 128, 64), stages=3).resources["lds_bytes"] > packed_bytes
    allocate, more = State.allocate, room_bytes - packed_bytes
    monkeypatch.setattr(State, "allocate", lambda self, size, *rest: allocate(self, size + more))
    format = "bf16" if room_bytes == LDS_BYTES else "fp16"
    built = large_gemm(format, (128, 128, 64), stages=3, waves_per_eu=1)
    assert built.resources["lds_bytes"] == room_bytes and built.remarks == ()


def test_small_tiles_stay_packed(rings):
    case = Case("gfx1250", "fp16", (64, 64, 320), (64, 64, 64), 4, 2)
    built = build(case, *arguments(case)[:3])
    sizes = [buffer.plan.size_bytes for buffer in rings[-1].buffers.values()]
    assert built.resources["lds_bytes"] == 2 * sum(sizes)


@pytest.mark.parametrize(("format", "depth", "waves"), [("mxfp8", 256, 8), ("mxfp4", 512, 4)])
def test_large_scaled_tiles_overlap_without_spills(format, depth, waves):
    built = large_gemm(format, (256, 256, depth), waves=waves)
    assert built.remarks == () and not built._build.options.saves_registers
    assert built.profile().matrix_utilization > 0.52
    assert len(re.findall(r"s_wait_tensorcnt 0x4\b", built.isa)) >= 2


@pytest.mark.parametrize(("rows", "waves_per_simd"), [(64, 4), (128, 2)])
def test_attention_keeps_its_resident_waves(rows, waves_per_simd):
    x = rk.spec("fp16", (1, 8, 1024, 128))
    built = flash_attention.compile(
        x, x, x, x, 0.1, BM=rows, BN=64, D=128, waves=4, target="gfx1250", toolchain="builtin"
    )
    assert built.remarks == () and built.resources["waves_per_simd"] == waves_per_simd
