"""Which copy of the HIP runtime is used, and what is said of one that does not load.

Each case has a process of its own, since a library stays loaded.
"""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from runtime.stand_ins import compile_c, stand_in_library
from system_tools import ROOT, rocm6

LAUNCH = """
import ctypes, sys
import numpy as np
from runtime.samples import fresh_axpy
from rocke.runtime.gpu import devices
from rocke.toolchain import discovery

discovery.DEFAULT_ROCM = "/no/rocm"
axpy, x = fresh_axpy(), np.zeros((32, 32), "f4")

def launch(*copies):
    "Prints the number of the copy that a launch reaches."
    axpy[1](x, 1.0, x, device="hip")
    for number, path in enumerate(copies):
        calls = []
        note = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(calls.append)
        hook = ctypes.c_void_p.in_dll(ctypes.CDLL(path), "on_call")
        hook.value = ctypes.cast(note, ctypes.c_void_p).value
        axpy[1](x, 1.0, x, device="hip")
        hook.value = None
        if any(call.startswith(b"launch") for call in calls):
            print(number, end="")
"""
# As torch's own does, this extension module reaches the runtime through a dependency.
EXTENSION = "int hipInit(unsigned); int start(void) { return hipInit(0); }"
TORCH = """
import ctypes, os, sys, types
_C = sys.modules["torch._C"] = types.ModuleType("torch._C")
_C.__file__ = os.path.join(os.path.dirname(__file__), "extension.so")
ctypes.CDLL(_C.__file__)
cuda = types.SimpleNamespace(is_initialized=lambda: False)
class Tensor: pass
"""


@pytest.fixture
def copy_to(tmp_path, tmp_path_factory):
    def copy_to(place):
        path = tmp_path / place
        path.parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(stand_in_library("hip", tmp_path_factory.getbasetemp()), path))

    return copy_to


@pytest.fixture
def torchs(tmp_path, copy_to):
    """Installs a package named torch that has a copy of its own, and gives that copy's path."""
    library, package = copy_to("site/torch/lib/libamdhip64.so"), tmp_path / "site/torch"
    (package / "__init__.py").write_text(TORCH)
    (package / "extension.c").write_text(EXTENSION)
    compile_c("-shared", "-fPIC", package / "extension.c", library, "-o", package / "extension.so")
    return library


@pytest.fixture
def python(tmp_path):
    def python(script, *copies, rocm_path=""):
        folders = os.pathsep.join(map(str, [tmp_path / "site", ROOT, ROOT / "tests"]))
        environment = {**os.environ, "PYTHONPATH": folders, "ROCM_PATH": str(rocm_path)}
        command = [sys.executable, "-c", LAUNCH + textwrap.dedent(script), *copies]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return python


@pytest.mark.parametrize(
    "steps", ["import torch; ctypes.CDLL(sys.argv[1])", "ctypes.CDLL(sys.argv[1]); import torch"]
)
def test_of_two_copies_torchs_is_used(python, copy_to, torchs, steps):
    done = python(f"{steps}; launch(*sys.argv[1:])", copy_to("other/libamdhip64.so.6"), torchs)
    assert (done.stdout, done.stderr) == ("1", "")


def test_launches_move_to_torchs_copy_when_it_is_imported(python, copy_to, torchs, tmp_path):
    script = """
        launch(*sys.argv[1:])
        import torch
        launch(*sys.argv[1:])
        assert devices.driver("hip") is devices.driver("hip")
    """
    done = python(script, copy_to("rocm/lib/libamdhip64.so"), torchs, rocm_path=tmp_path / "rocm")
    assert (done.stdout, done.stderr) == ("01", "")


def test_an_installed_torchs_copy_is_used_before_it_is_imported(python, torchs):
    script = """
        launch(*sys.argv[1:])
        assert "torch" not in sys.modules
        before = devices.driver("hip")
        import torch
        assert devices.driver("hip") is before
    """
    done = python(script, torchs)
    assert (done.stdout, done.stderr) == ("0", "")


@pytest.fixture
def site(tmp_path):
    """Installed packages, among them a torch with no ROCm, which hides any real one."""
    for package in ("torch", "_rocm_sdk_core"):
        (tmp_path / "site" / package).mkdir(parents=True)
        (tmp_path / "site" / package / "__init__.py").touch()
    return tmp_path / "site"


def test_a_rocm_from_pip_is_found(python, copy_to, site):
    done = python("launch(*sys.argv[1:])", copy_to("site/_rocm_sdk_core/lib/libamdhip64.so.8"))
    assert (done.stdout, done.stderr) == ("0", "")


@pytest.fixture
def broken_rocm(tmp_path):
    """The real library of ROCm 6.3.3, without those that it depends on."""
    (tmp_path / "rocm/lib").mkdir(parents=True)
    content = (rocm6() / "lib/libamdhip64.so.6").read_bytes()
    # The system may have a library of the real name.
    content = content.replace(b"libhsa-runtime64.so.1\0", b"libhsa-runtime64.so.0\0")
    (tmp_path / "rocm/lib/libamdhip64.so.6").write_bytes(content)
    return tmp_path / "rocm"


@pytest.mark.parametrize(
    ("setup", "outcome"),
    [
        ("", "RuntimeWarning: using the HIP runtime"),
        ("ctypes.c_int.in_dll(ctypes.CDLL(sys.argv[1]), 'devices').value = 0", "no usable GPU"),
        ("import os; os.remove(sys.argv[1])", "DeviceError: the HIP runtime cannot be loaded"),
    ],
    ids=["another works", "another has no GPU", "there is no other"],
)
def test_a_library_that_does_not_load_is_named(python, copy_to, site, broken_rocm, setup, outcome):
    script = f"""
        from rocke.runtime.gpu import hip
        hip._SUFFIXES, hip._mapped_libraries = (), list
        {setup}
        launch()
    """
    other = copy_to("site/_rocm_sdk_core/lib/libamdhip64.so.7")
    errors = python(script, other, rocm_path=broken_rocm).stderr
    assert outcome in errors
    assert f"{broken_rocm}/lib/libamdhip64.so.6: lib" in errors
    assert "cannot open shared object file" in errors
    assert "kernel driver" not in errors


def test_rocm_6_has_every_call_and_names_its_errors(python, site, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rocm6() / "lib"))  # for its newer libstdc++
    script = """
        from rocke.runtime.gpu.hip import HipDriver
        driver = HipDriver.__new__(HipDriver)
        driver.library, _ = driver._open()
        assert all(driver.function(call) for call in driver.symbols)
        print(driver.library._name, driver.error_name(100))
    """
    done = python(script, rocm_path=rocm6())
    assert done.stdout == f"{rocm6()}/lib/libamdhip64.so.6 hipErrorNoDevice\n", done.stderr
