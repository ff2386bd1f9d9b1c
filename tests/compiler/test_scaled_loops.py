"""Overlapped loops that widen an operand, or scale each block's sum, beside their mmas."""

import sys

import numpy as np
import pytest
from system_tools import ROOT, llvm_tool

import rocke as rk

sys.path.insert(0, str(ROOT / "benchmarks"))

from loop_cases import BY_NAME, build, flaws, read_code, simulate
from scaled_kernels import scaled_sums, widened_weights


@pytest.mark.parametrize(
    ("name", "utilization"),
    [
        ("bf16xmxfp4-gfx942", 0.88),
        ("bf16xmxfp4-gfx950", 0.88),
        ("bf16xnvfp4-gfx950", 0.9),
        ("fp8blocks-gfx942", 0.75),
        ("fp8blocks-gfx950", 0.9),
        ("fp8blocks-gfx1250", 0.55),
    ],
)
def test_vector_work_hides_under_the_mmas(name, utilization):
    llvm_tool("llvm-objdump")
    case = BY_NAME[name]
    built = build(case)
    assert flaws(case, read_code(built.hsaco), *simulate(case, built)) == []
    assert built.profile().matrix_utilization > utilization


@pytest.mark.parametrize(
    ("target", "element", "block", "tile", "waves", "stages", "emitter"),
    [
        ("gfx942", "fp8e4m3fnuz", (128, 128), (64, 128, 256), 4, 2, "llvm"),
        ("gfx942", "i8", (64, 32), (128, 128, 64), 4, 3, "llvm"),
        ("gfx950", "fp8e4m3", (128, 128), (256, 256, 128), 8, 2, "llvm"),
        ("gfx950", "fp8e4m3", (128, 32), (128, 96, 256), 2, 3, "llvm"),
        ("gfx950", "fp8e4m3", (128, 128), (32, 64, 128), 4, 4, "hip"),
        ("gfx1250", "fp8e4m3", (128, 64), (128, 192, 256), 4, 3, "llvm"),
        ("gfx1250", "i8", (64, 128), (128, 256, 64), 8, 4, "hip"),
    ],
)
def test_a_few_scales_are_prefetched_at_any_edge(
    target, element, block, tile, waves, stages, emitter
):
    rng, (block_k, block_rows) = np.random.default_rng(0), block

    def operand(rows, rows_in_block):
        shape = rows, 4 * tile[2] + 48
        sizes = np.exp2(rng.integers(-6, 6, (rows // rows_in_block + 1, shape[1] // block_k + 1)))
        spread = sizes.repeat(rows_in_block, 0).repeat(block_k, 1)[: shape[0], : shape[1]]
        format = rk.BlockFormat(element, "fp32", block_k, rows_in_block)
        return rk.quantize(rng.normal(size=shape) * spread, format)

    a, b = operand(tile[0] - 3, 1), operand(tile[1] + 40, block_rows)
    c = np.full((a.shape[0], b.shape[0]), np.nan, np.float32)
    built = scaled_sums.compile(a, b, c, *tile, target=target, waves=waves, stages=stages)
    built.run((1, 2), a, b, c, emitter=emitter)
    x, w = a.dequantize(np.float64), b.dequantize(np.float64)
    assert (np.abs(c - x @ w.T) <= 1e-5 * (np.abs(x) @ np.abs(w).T)).all()
    assert not any("overlapped" in remark.cause for remark in built.remarks)


def test_room_to_widen_never_costs_a_slower_instruction():
    """At this tile, only the half-rate 32x32x8 would still run 16 times in each wave."""
    x, w = rk.spec("bf16", (512, 512)), rk.spec("mxfp4", (512, 512))
    built = widened_weights.compile(x, w, x, 128, 128, 32, target="gfx950", waves=4)
    assert "_16x16x32_bf16" in built.isa


@pytest.mark.parametrize("kind", ["fp8blocks", "bf16xmxfp8", "bf16xnvfp4"])
def test_the_library_reaches_as_much(kind):
    a, b = (rk.spec(each, (8192, 8192)) for each in BY_NAME[f"{kind}-gfx950"].formats)
    plan = rk.plan_matmul(a, b.T, out_dtype="bf16", target="gfx950")
    assert plan.built.profile().matrix_utilization > 0.85


@pytest.mark.targets("gfx950")
def test_a_few_scales_in_48_rows_do_not_overwrite_each_other(target):
    @rk.kernel
    def low(a, w, out):
        acc = rk.zeros((32, 48))
        for k in range(0, a.shape[1], 128):
            weights = rk.load(w, (0, k), (48, 128)).dequantize("fp16")
            acc = rk.mma(rk.load(a, (0, k), (32, 128)), weights.T, acc)
        rk.store(out, (0, 0), acc)

    random = np.random.default_rng(0)
    a = random.integers(-2, 4, (32, 384)).astype(np.float16)
    w = random.integers(-2, 4, (48, 384)) * 2.0 ** random.integers(-2, 3, (48, 12)).repeat(32, 1)
    out = np.zeros((32, 48), np.float32)
    low[1](a, rk.quantize(w.astype(np.float32), "mxfp4"), out, waves=8, stages=3, target=target)
    np.testing.assert_array_equal(out, a.astype(np.float64) @ w.T)
