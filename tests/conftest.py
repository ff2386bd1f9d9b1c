"""Lets one numeric test serve the simulator and a real GPU.

    @pytest.mark.targets("gfx950", "gfx1250", "sm_90")
    def test_sum(target, device):
        add[grid](x, y, out, target=target, device=device)      # numpy arrays

`pytest` runs it with device "sim", once for each target. `pytest -m gpu` runs it on the card that
is present, for that card's own target whether listed or not: with device "cuda", or with "hip"
twice, built by the builtin toolchain and by hipcc (through ROCKE_TOOLCHAIN).

`targets(..., only=True)` keeps a test to the cards that it lists. So does a test that takes
`device` and has no such mark, but parametrises `target` itself.
"""

import os
import runpy
from functools import cache
from pathlib import Path

import pytest
from system_tools import ROOT, llvm_tool, missing

os.environ["ROCKE_CACHE_DIR"] = ""
os.environ.pop("ROCKE_TARGET", None)

_TOOLCHAINS = {"hip": ("builtin", "hipcc"), "cuda": ("builtin",)}


def pytest_addoption(parser):
    """CI runs the tests with no tools, and then with all tools those that have not passed yet."""
    parser.addoption("--list-passed", type=Path, help="write the tests that passed to this file")
    parser.addoption("--leave-out", type=Path, help="leave out the tests that this file lists")


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("--list-passed"):
        passed = terminalreporter.stats.get("passed", [])
        path.write_text("".join(f"{report.nodeid}\n" for report in passed))


def pytest_configure(config):
    config.addinivalue_line("markers", "targets(*names, only=False): see tests/conftest.py")


@cache
def _card():
    from rocke.runtime.gpu.devices import find_gpu

    return find_gpu()


def _wants_gpu(config):
    return "gpu" in config.option.markexpr.replace("not gpu", "")


def _gpu_cases():
    """(target, (device, toolchain), id) for each way of running on the card."""
    from rocke.catalog.target import processor_of

    if (card := _card()) is None:
        return [(None, (None, None), "gpu")]
    return [
        (processor_of(card.target), (card.kind, toolchain), f"{card.kind}-{toolchain}")
        for toolchain in _TOOLCHAINS[card.kind]
    ]


def pytest_generate_tests(metafunc):
    mark = metafunc.definition.get_closest_marker("targets")
    if "device" not in metafunc.fixturenames:
        if mark:
            metafunc.parametrize("target", mark.args)
        return
    if any("device" in own.args[0] for own in metafunc.definition.iter_markers("parametrize")):
        return
    on_gpu, gpu = _gpu_cases() if _wants_gpu(metafunc.config) else [], pytest.mark.gpu
    if mark:
        cases = [pytest.param(name, ("sim", None), id=name) for name in mark.args]
        cases += [pytest.param(name, how, id=id, marks=gpu) for name, how, id in on_gpu]
        metafunc.parametrize(("target", "device"), cases, indirect=["device"])
    else:
        cases = [pytest.param(("sim", None), id="sim")]
        cases += [pytest.param(how, id=id, marks=gpu) for _, how, id in on_gpu]
        metafunc.parametrize("device", cases, indirect=True)


@pytest.fixture(autouse=True)
def clang_for_the_hip_output(monkeypatch):
    """Simulating with emitter="hip" takes a clang, which is then a tool like any other."""
    from rocke.errors import CompileError
    from rocke.runtime import simulation
    from rocke.toolchain.selection import hip_front_end

    def front_end(target, chosen):
        try:
            return hip_front_end(target, chosen)
        except CompileError:
            return missing(f"a clang for {target.gfx}", "apt-get install clang-22")

    monkeypatch.setattr(simulation, "hip_front_end", front_end)


@pytest.fixture
def device(request, monkeypatch):
    kind, toolchain = request.param
    if kind is None:
        pytest.skip("there is no GPU")
    if toolchain:
        monkeypatch.setenv("ROCKE_TOOLCHAIN", toolchain)
    return kind


@cache
def _example(name):
    import rocke as rk

    script = ROOT / "examples" / f"{name}.py"
    if not script.exists():
        return rk.load_kernel(script.with_suffix(".rk"))
    return runpy.run_path(str(script))[name]


@pytest.fixture
def runs(target, device):
    """Yields an example's build after each way of running it. `out` is spoilt before each."""
    import numpy as np
    from machine_code.library_plans import assert_cured

    def each_way(name, grid, args, out, **constants):
        built = _example(name).compile(*args, target=target, **constants)
        assert_cured(built)
        ways = [{}, {"optimize": True}, {"emitter": "hip"}] if device == "sim" else [{}]
        for way in ways if target.startswith("gfx") else ways[:2]:
            for array in (out,) if isinstance(out, np.ndarray) else (out.data, out.scales):
                array.view(np.uint8)[...] = 0xFF
            if "emitter" in way:
                llvm_tool("clang")
            if device == "sim":
                assert not built.simulate(grid, *args, **way).races
            else:
                built.run(grid, *args, device=device)
            yield built

    return each_way


def _is_left_out(item):
    if not item.get_closest_marker("gpu"):
        return False
    if not _wants_gpu(item.config):
        return True
    if _card() is None:
        item.add_marker(pytest.mark.skip(reason="there is no GPU"))
        return False
    own, mark = _card().target.gfx, item.get_closest_marker("targets")
    if mark:
        return mark.kwargs.get("only", False) and own not in mark.args
    target = item.callspec.params.get("target", own) if hasattr(item, "callspec") else own
    return getattr(target, "gfx", target) != own


def pytest_collection_modifyitems(config, items):
    path = config.getoption("--leave-out")
    listed = set(path.read_text().splitlines()) if path else set()
    left_out = dict.fromkeys(item for item in items if item.nodeid in listed or _is_left_out(item))
    if left_out:
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
