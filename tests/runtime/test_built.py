"""Options, the disk cache, saved files, and compiling from threads and forks."""

import json
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from runtime.samples import fresh_axpy, gemm, integers
from system_tools import llvm_tool

import rocke as rk
from rocke.toolchain import read_code_object, select
from rocke.toolchain.builtin import BuiltinToolchain

axpy, X = fresh_axpy(), integers(32, 32)


def test_the_target_is_given_or_comes_from_the_environment(monkeypatch):
    with pytest.raises(rk.CompileError, match="there is no target"):
        axpy[1](X, 1.0, X.copy())
    monkeypatch.setenv("ROCKE_TARGET", "GFX1201")
    assert axpy.compile(X, 1.0, X).target.gfx == "gfx1201"
    assert axpy.compile(X, 1.0, X, target="gfx908").target.gfx == "gfx908"


@pytest.mark.parametrize(
    "option", [{"waves_per_eu": 99}, {"waves": 3}, {"stages": True}, {"stages": []}, {"wavse": 1}]
)
def test_bad_options_are_refused(option):
    with pytest.raises(rk.CompileError, match=next(iter(option))):
        axpy[1](X, 1.0, X.copy(), target="gfx942", **option)


def test_a_spill_is_a_warning_once():
    a, c = integers(256, 32, dtype="f2"), np.empty((256, 256), "f4")
    with pytest.warns(RuntimeWarning, match=r"gemm spills \d+ bytes") as caught:
        for _ in range(2):
            gemm[0](a, a, c, BM=128, BN=128, BK=16, waves=1, stages=1, target="gfx1201")
    assert [each.filename for each in caught] == [__file__]


def test_the_disk_cache_keys_on_everything_that_reaches_the_binary(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path))
    changes = [{}, {"waves_per_eu": 1}, {"waves_per_eu": 2}, {"waves": 2}, {"BLOCK": 16}]
    changes += [{"target": "gfx942:xnack+"}, {"target": "sm_90"}, {"x": X[:, 1:]}]
    changes += [{"toolchain": llvm_tool("clang")}]

    def build_all():
        usual = {"x": X, "factor": 1.0, "y": X, "target": "gfx942"}
        return [fresh_axpy().compile(**usual | change) for change in changes]

    select(llvm_tool("clang"), rk.ArchTarget.from_gfx("gfx942"))
    before = len(os.listdir(tmp_path))  # the description of clang, if it was new
    first = build_all()
    assert len(os.listdir(tmp_path)) == before + len(changes)
    assert '"amdgpu-waves-per-eu"="2' in first[2].llvm_ir
    monkeypatch.delattr(BuiltinToolchain, "run")
    for made, found in zip(first, build_all(), strict=True):
        assert (made._build.binary, made.manifest) == (found._build.binary, found.manifest)


def test_tensor_maps_survive_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path))
    a, c = integers(64, 128, dtype="f2"), np.empty((64, 64), "f4")
    made, found = (gemm.compile(a, a, c, target="sm_90") for _ in range(2))
    assert made._build.tensor_maps == found._build.tensor_maps != ()
    found.run(1, a, a, c)
    np.testing.assert_array_equal(c, a.astype("f8") @ a.T)


def _kinds(value):
    """Every path into JSON data, with the kind of value at its end."""
    if isinstance(value, dict):
        return {(key, *path) for key, item in value.items() for path in _kinds(item)}
    if isinstance(value, list):
        return {path for item in value for path in _kinds(item)}
    return {(type(value).__name__,)}


def test_the_stored_manifest_still_describes_its_kernel():
    stored = json.loads(Path(__file__).with_name("manifest_1.json").read_text())
    operands = rk.spec("mxfp8", (64, 256)), rk.spec("mxfp4", (64, 256)), rk.spec("bf16", (64, 64))
    built = gemm.compile(*operands, target="gfx950", waves=4, stages=2)
    manifest = json.loads(json.dumps(built.manifest))
    assert _kinds(stored) <= _kinds(manifest)
    fixed = "format symbol target workgroup_size kernarg_bytes arguments parameters constants"
    assert all(manifest[key] == stored[key] for key in fixed.split())
    (kernel,) = read_code_object(built.hsaco).kernels
    assert [(a["name"], a["offset"], a["size"]) for a in manifest["arguments"]] == [
        argument[:3] for argument in kernel.arguments
    ]


def test_arguments_come_in_the_order_of_the_manifest():
    x, y = integers(32, 64)[:, :32], X.copy()
    found = axpy.compile(x, 1.0, y, target="gfx942").arguments(x, 2.5, y)
    assert found[0] is x and found[6] is y
    assert found[1:6] + found[7:] == [32, 32, 256, 4, 2.5, 32, 32, 128, 4, 3]


def test_nvidia_has_ptx_and_no_code_object(tmp_path):
    built = axpy.compile(X, 1.0, X, target="sm_90")
    built.save(tmp_path / "axpy.ptx")
    assert (tmp_path / "axpy.ptx").read_text() == built.isa and ".target sm_90a\n" in built.isa
    assert json.loads((tmp_path / "axpy.json").read_text())["resources"].keys() == {"lds_bytes"}
    for ask in (
        lambda: built.hsaco,
        lambda: built.hip,
        lambda: built.run(1, X, 1.0, X, emitter="hip"),
    ):
        with pytest.raises(rk.CompileError, match="only AMD targets"):
            ask()
    for toolchain in ("clang", "hipcc", "comgr", llvm_tool("clang")):
        with pytest.raises(rk.CompileError, match="only the builtin toolchain"):
            select(toolchain, built.target)
    y = X.copy()
    built.simulate(1, X, 2.0, y, optimize=True)
    np.testing.assert_array_equal(y, 3 * X + 3)


def test_saving_code_that_is_unfit_says_so(tmp_path):
    built = axpy.compile(X, 1.0, X, target="gfx1250", toolchain="builtin")
    with pytest.warns(UserWarning, match="not for hardware"):
        built.save(tmp_path / "axpy.hsaco")
    with pytest.raises(rk.InputError, match=r"\.hsaco"):
        built.save(tmp_path / "axpy.json")


def _compile_and_run(kernel, number):
    y, target = X.copy(), ("gfx942", "gfx1201", "sm_90", "gfx950")[number % 4]
    built = kernel[2](X, float(number), y, BLOCK=16, target=target)
    np.testing.assert_array_equal(y, X * (number + 1) + 3)
    return built.isa


def test_eight_threads_compile_what_one_does(tmp_path, monkeypatch):
    alone = [_compile_and_run(fresh_axpy(), number) for number in range(4)]
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path))
    shared, start = fresh_axpy(), threading.Barrier(8)

    def work(number):
        start.wait()
        return _compile_and_run(shared, number)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == alone * 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_forked_during_a_compile_can_compile():
    expected, inside, stop = _compile_and_run(fresh_axpy(), 0), threading.Event(), threading.Event()
    held = axpy.compile(X, 1.0, X, target="gfx942")

    def wait_inside_a_property(*_):
        inside.set()
        stop.wait()

    def keep_compiling():
        while not stop.is_set():
            assert _compile_and_run(fresh_axpy(), 0) == expected

    def in_child():
        assert _compile_and_run(fresh_axpy(), 0) == expected
        assert fresh_axpy().compile(X, 1.0, X, target="gfx942").hip

    held._require_amd = wait_inside_a_property
    with ThreadPoolExecutor(2) as pool:
        busy = pool.submit(keep_compiling)
        pool.submit(lambda: held.hip)
        try:
            assert inside.wait(60)
            for _ in range(3):
                child = multiprocessing.get_context("fork").Process(target=in_child)
                child.start()
                child.join(60)
                status = child.exitcode
                child.kill()
                assert status == 0
        finally:
            stop.set()
        busy.result()
