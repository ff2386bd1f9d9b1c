"""Each slow path leaves a remark at its line, and an option that is not honoured warns."""

import linecache

import pytest
from passes import loops

import rocke as rk

HALF, SINGLE = rk.spec("fp16", (256, 256)), rk.spec("fp32", (256, 256))


@rk.kernel
def in_place(a, b, c):
    for k in range(0, a.shape[1], 64):
        x = rk.load(a, (0, k), (64, 64))
        rk.store(a, (64, k), rk.mma(x, x).astype("fp16"))


@rk.kernel
def shifted(a, b, c):
    rk.store(b, (0, 0), rk.load(a, (0, 1), (64, 64)))


@rk.kernel
def symmetrized(a, b, c):
    x = rk.load(c, (0, 0), (64, 64))
    rk.store(c, (0, 0), x + x.T)


@rk.kernel
def short_rows(a, b, c):
    rk.store(c, (0, 0), rk.mma(rk.load(a, (0, 0), (32, 64)), rk.load(b, (0, 0), (64, 64)).T))


@rk.kernel
def rounded(a, b, c):
    rk.store(c, (0, 0), rk.load(c, (0, 0), (64, 64)).astype("fp8").astype("fp32"))


@pytest.mark.parametrize(
    ("kernel", "gfx", "cause", "line"),
    [
        (in_place, "gfx950", "not prefetched, since the loop also writes a", "x = rk.load"),
        (shifted, "sm_90", "narrow accesses: 2 bytes instead of 16", "rk.load"),
        (symmetrized, "gfx942", "detour through LDS", "x + x.T"),
        (short_rows, "sm_90", "mma.sync instead of wgmma", "rk.mma"),
        (rounded, "gfx90a", "fp32 becomes fp8e4m3 by a software conversion", "astype"),
    ],
)
def test_a_slow_path_is_named_with_its_line(kernel, gfx, cause, line, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path))
    built, from_disk = (kernel.compile(HALF, HALF, SINGLE, target=gfx) for _ in range(2))
    (remark,) = (remark for remark in built.remarks if cause in remark.cause)
    assert line in linecache.getline(remark.at.file, remark.at.line) and remark.advice
    assert from_disk.remarks == built.remarks and from_disk._build.lowered is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gfx", ["gfx90a", "gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90"])
def test_the_plain_gemm_has_none(gfx):
    assert loops.over_range.compile(HALF, HALF, SINGLE, target=gfx, stages=3).remarks == ()


@pytest.mark.parametrize("kernel", [in_place, shifted])
def test_stages_that_are_not_honoured_warn_and_stay_out_of_the_manifest(kernel):
    with pytest.warns(rk.PerformanceWarning, match="stages=3 is not honoured"):
        built = kernel.compile(HALF, HALF, SINGLE, target="gfx950", stages=3)
    assert built.manifest["options"]["stages"] == 1


def test_waves_per_eu_that_lds_has_no_room_for_warns():
    with pytest.warns(rk.PerformanceWarning, match="waves_per_eu=4 is not honoured"):
        loops.over_range.compile(HALF, HALF, SINGLE, target="gfx942", stages=4, waves_per_eu=4)


@rk.kernel
def differences(x, out, N: rk.Const):
    sums = rk.cumsum(rk.load(x, 0, N), 0)
    rk.store(out, (0, 0), sums[:, None] - sums[None, :64] + sums[-1])


@pytest.mark.parametrize("size", [128, 1024])
def test_a_short_vector_changes_threads_without_a_remark(size):
    specs = rk.spec("fp32", (size,)), rk.spec("fp32", (size, 64))
    built = differences.compile(*specs, N=size, target="sm_90", waves=16)
    assert built.resources["lds_bytes"]
    assert any("detour" in remark.cause for remark in built.remarks) == (size == 1024)


def test_rows_that_are_not_aligned_have_a_remark():
    odd = rk.spec("fp32", (256, 255))
    built = rounded.compile(HALF, HALF, odd, target="sm_90")
    assert [remark.cause for remark in built.remarks] == [
        "c.data gets narrow accesses: 4 bytes instead of 16"
    ]
