import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from system_tools import ROOT, missing, tool

from rocke.catalog import ArchTarget
from rocke.toolchain import discovery, select

KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture(autouse=True)
def no_chosen_toolchain(monkeypatch):
    monkeypatch.delenv("ROCKE_TOOLCHAIN", raising=False)


@pytest.fixture(scope="session")
def sources():
    return {path.stem: path.read_text() for path in KERNELS.iterdir()}


@pytest.fixture(scope="session")
def gfx90a():
    return ArchTarget.from_gfx("gfx90a")


@pytest.fixture(scope="session")
def builtin(gfx90a):
    return select("builtin", gfx90a)


@pytest.fixture(scope="session")
def hsaco(builtin, sources, gfx90a):
    return builtin.build(sources["reverse"], gfx90a)


@pytest.fixture(params=["hipcc", "comgr"])
def rocm(request, gfx90a):
    """Each of ROCm's two compilers of HIP."""
    if request.param == "hipcc":
        tool("hipcc", "hipcc")
    elif not discovery.find("comgr"):
        missing("comgr", "apt-get install libamd-comgr2")
    return select(request.param, gfx90a)


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    """No compiler is installed. Returns the only folder on PATH, which is empty."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(discovery, "DEFAULT_ROCM", str(tmp_path / "opt"))
    monkeypatch.setattr(discovery, "SYSTEM_LIBRARY_FOLDERS", ())
    return folder


@pytest.fixture
def start_python():
    """Starts scripts in new interpreters, and ends any that a test leaves running."""
    processes = []

    def start(script, *arguments, flags=(), env=(), **options):
        command = [sys.executable, *flags, "-c", textwrap.dedent(script), *map(str, arguments)]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **dict(env)}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, env=environment, text=True, **pipes, **options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run_python(start_python):
    """The output of a script, which must succeed and print no error."""

    def run(script, *arguments, **options):
        process = start_python(script, *arguments, **options)
        output, errors = process.communicate(timeout=120)
        assert (process.returncode, errors) == (0, "")
        return output

    return run
