"""Tuned kernels as a user launches them: results, grids, refusals and executors."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.samples import integers
from system_tools import ROOT
from tuning import kernels
from tuning.kernels import blocks_of, chosen, example

import rocke as rk

ON = {"target": "gfx942"}
double = rk.kernel(kernels.double)


@pytest.mark.targets("gfx1250", "sm_90")
def test_a_gemm_at_ragged_sizes(target, device, stored):
    a, b = integers(100, 70, dtype="f2"), integers(70, 50, dtype="f2", seed=1).T
    c = np.full((100, 50), np.nan, "f4")
    tuned = example("gemm").tuned(BM=[32, 64], BN=[32], BK=[32])
    grid = lambda meta: (rk.cdiv(100, meta["BM"]), rk.cdiv(50, meta["BN"]))  # noqa: E731
    built = tuned[grid](a, b, c, target=target, device=device)
    np.testing.assert_array_equal(c, a.astype("f8") @ b.T)
    (entry,) = stored.entries()
    assert entry["choice"] == f"BK=32, BM={chosen(built)['BM']}, BN=32"
    assert entry["measured"] == (device != "sim")
    assert tuned.compile(a, b, c, target=target, device=device) is built


@pytest.mark.targets("gfx950")
def test_atomics_and_in_place_updates_happen_once(target, device):
    x, out = integers(1000), np.full(1, 5, "f4")
    on = {"target": target, "device": device}
    rk.kernel(kernels.total).tuned(BLOCK=[64, 256])[blocks_of(1000)](x, out, **on)
    assert out[0] == 5 + x.sum()
    expected = x.copy()
    expected[::-2] *= 2
    double.tuned(BLOCK=[64, 256])[blocks_of(500)](x[::-2], x[::-2], **on)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("name", ["double", "scattered", "windowed", "total"])
def test_a_fixed_grid_never_gets_a_tile_that_leaves_work_undone(name):
    tuned = rk.kernel(getattr(kernels, name)).tuned(BLOCK=[64, 96, 128])
    # Both sizes are of one class, and 96 is enough only for the first.
    with pytest.warns(rk.PerformanceWarning, match="too small .* BLOCK=64.* asks for BLOCK"):
        for size in (190, 250):
            x, out = integers(size) + 5, np.zeros(size, "f4")
            tuned[2](x, out, **ON)
            assert out[0] == x.sum() if name == "total" else (out == 2 * x).all()


def test_a_grid_that_forgets_one_constant_is_checked_too():
    a, c = integers(64, 32, dtype="f2"), np.zeros((64, 64), "f4")
    tuned = example("gemm").tuned(BM=[32], BN=[32, 64], BK=[32])
    with pytest.warns(rk.PerformanceWarning, match="asks for BN"):
        tuned[lambda BM: (64 // BM, 1)](a, a, c, **ON)
    np.testing.assert_array_equal(c, a.astype("f8") @ a.T)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "grid", "more"),
    [("double", 5, ()), ("persistent", 2, (2,)), ("striding", 2, ()), ("striding_while", 2, ())],
)
def test_a_fixed_grid_that_suits_all_keeps_them_all(name, grid, more, stored):
    x, out = integers(300), np.zeros(300, "f4")
    rk.kernel(getattr(kernels, name)).tuned(BLOCK=[64, 128])[grid](x, out, *more, **ON)
    np.testing.assert_array_equal(out, 2 * x)
    assert len(stored.entries()[0]["microseconds"]) == 2


def test_a_grid_that_suits_none_or_cannot_be_checked_is_refused():
    x, out = integers(300), np.zeros(300, "f4")
    with pytest.raises(rk.ContractError, match=r"(?s)\(2, 1, 1\) covers only part of out.*meta"):
        double.tuned(BLOCK=[64, 128])[2](x, out, **ON)
    tuned, offsets = rk.kernel(kernels.from_offset).tuned(BLOCK=[64, 128]), np.int32([44])
    with pytest.raises(rk.ContractError, match="may cover only part of out"):
        tuned[2](x, out, offsets, **ON)
    assert not out.any()
    tuned[blocks_of(256)](x, out, offsets, **ON)
    np.testing.assert_array_equal(out[44:], 2 * x[44:])


def test_sizes_share_a_choice_within_a_class(stored):
    tuned = rk.kernel(kernels.striding).tuned(BLOCK=[64, 128])

    def classes_after(*arrays):
        for x in arrays:
            tuned[1](x, np.empty(x.shape, x.dtype), **ON)
        return len(stored.entries())

    assert classes_after(*(np.ones(size, "f4") for size in (129, 201, 255))) == 1
    assert classes_after(np.ones(257, "f4")) == 2
    assert classes_after(np.ones(402, "f4")[::2]) == 3
    assert classes_after(np.ones(1, "f4"), np.ones(15, "f4")) == 4


def test_an_empty_launch_and_a_call_that_names_the_constant_tune_nothing(jobs):
    tuned, x = double.tuned(BLOCK=[64, 128]), np.ones(64, "f4")
    tuned[blocks_of(0)](x[:0], x[:0], **ON)
    assert chosen(tuned[2](x, x, 32, **ON)) == {"BLOCK": 32}
    assert (x == 2).all() and not jobs


def test_refused_candidates_are_skipped_and_all_refused_says_why(stored):
    @rk.kernel
    def hoard(out, SIZE: rk.Const):
        assert SIZE > 1, "too few"
        array = rk.shared(SIZE)
        rk.store(array, 0, rk.full(64, 7.0))
        rk.barrier()
        rk.store(out, 0, rk.load(array, 0, 64))

    out = np.zeros(64, "f4")
    assert chosen(hoard.tuned(SIZE=[1, 1 << 15, 64], waves=[3, 1])[1](out, **ON)) == {"SIZE": 64}
    assert (out == 7).all()
    reasons = r"(?s)every candidate of hoard is out.*SIZE=1: .*too few.*SIZE=32768: .*LDS"
    with pytest.raises(rk.CompileError, match=reasons):
        hoard.tuned(SIZE=[1, 1 << 15])[1](out, **ON)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"BLOK": [1]}, "did you mean BLOCK"),
        ({"num_warps": [4]}, "did you mean waves"),
        ({"x": [1]}, "x: rk.Const"),
        ({"BLOCK": 64}, "give a list"),
        ({"BLOCK": []}, "give a list"),
        ({"BLOCK": range(100), "waves": range(100)}, "10000 candidates"),
        ({"executor": 4}, "not a concurrent.futures.Executor"),
        ({"table": ["a.json"]}, "not a path"),
        ({"table": "."}, "is a folder"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises(rk.InputError, match=message):
        double.tuned(**keywords)


def test_the_options_of_tuning_hide_no_parameter(tmp_path):
    @rk.kernel
    def look_up(executor, self, table: rk.Const, progress: rk.Const = 5):
        rk.store(self, 0, rk.load(executor, 0, 64) * table(progress))

    tuned = look_up.tuned(table=[lambda n: n + 1, lambda n: 1 + n], progress=False)
    x, out = integers(64), np.zeros(64, "f4")
    tuned.tuned(table=tmp_path / "own.json")[1](executor=x, self=out, **ON)
    np.testing.assert_array_equal(out, 6 * x)
    assert "table=<lambda> (2)" in (tmp_path / "own.json").read_text()


def test_stored_ir_is_tuned_by_its_options_and_pickles(stored):
    x, out = integers(1024), np.zeros(1024, "f4")
    tuned = rk.parse_kernel(double.compile(x, out, 512, **ON).ir).tuned(waves=[1, 2])
    pickle.loads(pickle.dumps(tuned))[2](x, out)
    np.testing.assert_array_equal(out, 2 * x)
    assert set(stored.entries()[0]["microseconds"]) == {"waves=1", "waves=2"}


def test_processes_build_a_closure_of_the_main_module(tmp_path):
    (tmp_path / "main.py").write_text("""
from concurrent.futures import ProcessPoolExecutor
import sys, numpy as np, rocke as rk
from rocke.jit.tuning import trials

def scaling(factor):
    @rk.kernel
    def scale(x, FUNCTION: rk.Const, BLOCK: rk.Const):
        at = rk.program_id(0) * BLOCK
        rk.store(x, at, FUNCTION(rk.load(x, at, BLOCK)) * factor)
    return scale

with ProcessPoolExecutor(1) as pool:
    pool.submit(int).result()
    del trials.build, sys.modules["rocke.jit.variants"].build  # Only the worker can build now.
    x, tuned = np.arange(200.0), scaling(3).tuned(BLOCK=[64, 128], executor=pool)
    tuned[lambda BLOCK: rk.cdiv(200, BLOCK)](x, lambda tile: -tile, target="gfx1201")
assert (x == -3 * np.arange(200)).all()
""")
    command = [sys.executable, "-c", "import runpy; runpy.run_path('main.py', run_name='__main__')"]
    environment = {"PYTHONPATH": str(ROOT), "ROCKE_CACHE_DIR": "", "ROCKE_TUNING_TABLE": ""}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_an_interrupted_sweep_leaves_nothing_and_can_be_repeated(stored):
    class Interrupted(ThreadPoolExecutor):
        def submit(self, *args):
            left.pop() if left else sys.exit()
            return super().submit(*args)

    x, left = np.ones(128, "f4"), [1]
    with Interrupted(1) as executor:
        launch = double.tuned(BLOCK=[64, 128], executor=executor)[blocks_of(128)]
        with pytest.raises(SystemExit):
            launch(x, x, **ON)
        assert (x == 1).all() and not stored.path.parent.exists()
        left += [1, 1]
        launch(x, x, **ON)
    assert (x == 2).all() and len(stored.entries()) == 1
