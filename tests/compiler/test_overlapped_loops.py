"""Loops whose barriers, reads and copies overlap their mmas: right, and as busy as intended.

The simulator lands a copy only at its wait and reports races, so a wrong order cannot pass.
"""

import re

import numpy as np
import pytest
from compiler import loop_programs
from compiler.gemm_cases import check_if_it_fits, random_overlapped_case

import rocke as rk
from examples.flash_attention import flash_attention
from examples.gemm import gemm
from rocke.codegen.scheduling import interleave
from rocke.passes.staging import overlapped
from rocke.passes.staging.schedule import Action

# With two stages: through registers, reading ahead, in turns, and by tensor copies.
SCHEDULES = [("gfx942", 4), ("gfx950", 4), ("gfx950", 8), ("gfx1250", 4)]
N, K = 256, 64


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 4, shape).astype(np.float16)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T


def run(kernel, target, waves, *args, **constants):
    built = kernel.compile(*args, target=target, waves=waves, stages=2, **constants)
    assert built._build.lowered.planned_registers, built.remarks
    assert not built._build.options.cautious and built._build.options.async_copies
    built.simulate(1, *args)
    return built


@pytest.mark.parametrize("seed", range(10))
def test_random_calls(seed):
    check_if_it_fits(random_overlapped_case(seed))


@pytest.mark.parametrize("seed", range(10))
def test_random_loops_of_chained_mmas(seed, tmp_path):
    loop_programs.check(seed, tmp_path)


@rk.kernel
def one_tile_after_another(a, b, c, depths, M: rk.Const):
    for tile in range(depths.shape[0]):
        acc = rk.zeros((M, N))
        for k in range(0, depths[tile], K):
            acc = rk.mma(rk.load(a, (tile * M, k), (M, K)), rk.load(b, (0, k), (N, K)).T, acc)
        rk.store(c, (tile * M, 0), acc - rk.max(acc, 0, keepdims=True))


@pytest.mark.parametrize(("target", "waves"), SCHEDULES)
def test_a_loop_that_runs_again_for_any_number_of_iterations(target, waves):
    depths, M = np.array([3, 0, 1, 2], np.int32) * K, 32 * waves
    a, b, c = integers(4 * M, 3 * K), integers(N, 3 * K), np.zeros((4 * M, N), np.float32)
    built = run(one_tile_after_another, target, waves, a, b, c, depths, M=M)
    assert ("s_setprio" in built.isa) == (waves == 8)
    for rows, depth, found in zip(np.split(a, 4), depths, np.split(c, 4), strict=True):
        wanted = product(rows[:, :depth], b[:, :depth])
        np.testing.assert_array_equal(found, wanted - wanted.max(0))


@pytest.mark.targets("gfx950", "gfx1250")
def test_a_patch_that_a_later_prologue_skips_begins_no_alias_scope(target):
    a, b = integers(256, 320)[:, :314], integers(N, 320)[:, :314]
    c, depths = np.zeros((256, N), np.float32), np.array([314, 314], np.int32)
    run(one_tile_after_another, target, 4, a, b, c, depths, M=128)
    for rows, found in zip(np.split(a, 2), np.split(c, 2), strict=True):
        np.testing.assert_array_equal(found, product(rows, b) - product(rows, b).max(0))


def test_more_copies_in_flight_than_a_wait_can_count():
    a, b, c = integers(64, 1024), integers(65, 1024)[1:], np.zeros((64, 64), np.float32)
    gemm[1](a, b, c, BM=64, BN=64, waves=1, stages=4, target="gfx950")
    np.testing.assert_array_equal(c, product(a, b))


@rk.kernel
def gated(a, b, c):
    gate, up, k = rk.zeros((128, 128)), rk.zeros((128, 128)), 0
    while k < a.shape[1]:
        x = rk.load(a, (0, k), (128, K))
        gate = rk.mma(x, rk.load(b, (0, k), (128, K)).T, gate)
        up = rk.mma(x, (rk.load(b, (128, k), (128, K)) * 2).T, up)
        k += K
    rk.store(c, (0, 0), gate * up)


@pytest.mark.parametrize(("target", "waves"), SCHEDULES)
def test_two_accumulators_a_computed_operand_and_a_carried_origin(target, waves):
    a, b, c = integers(128, 200), integers(N, 200), np.zeros((128, 128), np.float32)
    run(gated, target, waves, a, b, c)
    np.testing.assert_array_equal(c, product(a, b[:128]) * product(a, b[128:]) * 2)


@rk.kernel
def paged_with_partial_sums(a, b, pages, sums):
    acc = rk.zeros((128, N))
    for step in range(pages.shape[0]):
        x = rk.load(a, (0, step * K), (128, K))
        acc = rk.mma(x, rk.load(b, (pages[step], 0, 0), (N, K)).T, acc)
        rk.store(sums, (step, 0, 0), acc)


@pytest.mark.parametrize(("target", "waves"), SCHEDULES)
def test_origins_from_memory_and_a_store_behind_the_mma(target, waves):
    a, b, pages = integers(128, 3 * K), integers(4, N, K), np.array([2, 0, 3], np.int32)
    sums = np.zeros((3, 128, N), np.float32)
    run(paged_with_partial_sums, target, waves, a, b, pages, sums)
    terms = [product(x, b[page]) for x, page in zip(np.split(a, 3, 1), pages, strict=True)]
    np.testing.assert_array_equal(sums, np.cumsum(terms, 0))


@rk.kernel
def rectified(q, k, v, out):
    queries, acc = rk.load(q, (0, 0), (128, 64)), rk.zeros((128, 64))
    for at in range(0, k.shape[0], 64):
        scores = rk.mma(queries, rk.load(k, (at, 0), (64, 64)).T)
        acc = rk.mma(rk.maximum(scores, 0).astype("fp16"), rk.load(v, (at, 0), (64, 64)), acc)
    rk.store(out, (0, 0), acc)


@pytest.mark.parametrize("length", [0, 50, 200])
@pytest.mark.targets("gfx942", "gfx950", "gfx1250")
def test_the_first_of_two_chained_mmas_runs_ahead(target, length, monkeypatch):
    monkeypatch.setattr(overlapped, "waves_hide_each_other", lambda *_: False)
    q, k, v = integers(128, 64), integers(length, 64), integers(length + 1, 64)[1:]
    out = np.full((128, 64), np.nan, np.float32)
    run(rectified, target, 4, q, k, v, out)
    np.testing.assert_array_equal(out, np.maximum(product(q, k), 0) @ v.astype(np.float64))


@pytest.mark.targets("gfx942", "gfx950", "gfx1250")
def test_a_wave_rescales_when_one_of_its_rows_needs_it(target):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(1, 1, n, 64)).astype(np.float16) for n in (128, 320, 320))
    for row, key in [(5, 70), (77, 200), (127, 319)]:  # A late maximum, for one row only.
        k[0, 0, key] = q[0, 0, row] * 1.5
    out = np.zeros_like(q)
    built = flash_attention.compile(q, k, v, out, 0.125, D=64, target=target, waves=4)
    assert "ballot" in built.llvm_ir
    built.simulate(1, q, k, v, out, 0.125)
    powers = np.exp(0.125 * q.astype(np.float64) @ k.mT)
    np.testing.assert_allclose(out, powers / powers.sum(-1, keepdims=True) @ v, atol=3e-3)


def small_gemm(waves):
    a, b, c = integers(N, 5 * K), integers(N, 5 * K), np.zeros((N, N), np.float32)
    options = {"BM": N, "BN": N, "BK": K, "waves": waves, "stages": 2, "target": "gfx950"}
    rk.kernel(gemm.__wrapped__).compile(a, b, c, **options).simulate(1, a, b, c)


def test_a_wait_that_forgets_the_copies_moved_behind_it_is_caught(monkeypatch):
    honest = interleave.wait_immediate
    monkeypatch.setattr(interleave, "wait_immediate", lambda *args: honest(*args[:2], args[2] + 1))
    with pytest.warns(RuntimeWarning, match="wait-for-copies"):
        small_gemm(waves=4)


def test_a_refill_in_the_turn_that_still_reads_is_caught(monkeypatch):
    honest = overlapped._ping_pong

    def faulty(*args):
        schedule = honest(*args)
        steps = [s._replace(ahead=2) if s.action is Action.COPY else s for s in schedule.steps]
        return schedule._replace(steps=steps)

    monkeypatch.setattr(overlapped, "_ping_pong", faulty)
    with pytest.raises(rk.SimulationError):
        small_gemm(waves=8)


@rk.kernel
def with_a_branch(a, b, c):
    acc = rk.zeros((128, 128))
    for k in range(0, a.shape[1], K):
        if k == K:
            acc = acc * 2
        acc = rk.mma(rk.load(a, (0, k), (128, K)), rk.load(b, (0, k), (128, K)).T, acc)
    rk.store(c, (0, 0), acc)


def test_what_prevents_the_overlap_gets_a_remark():
    a = rk.spec("fp16", (128, 4096))
    (remark,) = with_a_branch.compile(a, a, rk.spec("fp32", (128, 128)), target="gfx950").remarks
    assert "not overlapped" in remark.cause and "if k == K" in remark.at.text


def main_loop(built):
    """The instructions of the first innermost loop with matrix instructions."""
    blocks = re.split(r"^\.LBB", built.isa, flags=re.M)
    inner = (block for block in blocks if "Depth=2" in block[:300] and "v_mfma" in block)
    return next(inner).partition("s_cbranch")[0]


@pytest.mark.parametrize(
    ("target", "format", "tile", "waves", "least"),
    [
        ("gfx950", "bf16", (256, 256, 64), 4, 0.95),
        ("gfx950", "fp16", (256, 256, 64), 8, 0.95),
        ("gfx950", "mxfp4", (256, 256, 256), 4, 0.9),
        ("gfx942", "bf16", (256, 256, 64), 8, 0.9),
        ("gfx942", "fp8e4m3fnuz", (128, 256, 128), 8, 0.9),
    ],
)
def test_the_model_finds_a_gemm_busy(target, format, tile, waves, least):
    layout = "gfx950_shuffled" if format == "mxfp4" else "compact"
    x, c = rk.spec(format, (8192, 8192), scale_layout=layout), rk.spec("bf16", (8192, 8192))
    sizes = dict(zip(("BM", "BN", "BK"), tile, strict=True))
    built = gemm.compile(x, x, c, target=target, waves=waves, **sizes)
    assert built.profile().matrix_utilization >= least
    assert not built._build.resources.scratch_bytes
    assert not re.search(r"vmcnt\(0\)|v_accvgpr", main_loop(built))


def test_the_model_finds_attention_busy():
    x = rk.spec("bf16", (1, 8, 8192, 128))
    built = flash_attention.compile(x, x, x, x, 0.1, target="gfx950", waves=4)
    assert built.profile().matrix_utilization >= 0.8
    assert not built._build.resources.scratch_bytes
    assert not re.search(r"vmcnt\(0\)|v_pk_(add|mul|fma)_f32|ds_bpermute", main_loop(built))
