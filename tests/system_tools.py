"""System tools that tests need. A missing one skips the test, or fails it in CI."""

import os
import shutil
import subprocess
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(os.environ.get("ROCKE_TEST_TOOLS", ROOT / ".tools"))


def missing(what, install):
    message = f"{what} is missing; install it with: {install}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def tool(name, package):
    """The path of a program from a Debian package."""
    return shutil.which(name) or missing(name, f"apt-get install {package}")


def python_package(name):
    """A package that the `dev` extra does not install, imported."""
    return import_module(name) if find_spec(name) else missing(name, f"pip install {name}")


def llvm_tool(name, version=22):
    """A program of LLVM 22, or the clang of another version: only clang is installed for those."""
    if version == 22:
        package = {"clang": "clang-22", "ld.lld": "lld-22"}.get(name, "llvm-22")
        return tool(f"{name}-22", package)
    prefix = TOOLS / f"llvm{version}"
    if (prefix / "bin" / name).exists():
        return str(prefix / "bin" / name)
    return shutil.which(f"{name}-{version}") or missing(
        f"{name} {version}", f"micromamba create -y -p {prefix} -c conda-forge clang={version}"
    )


@cache
def ptxas_report(ptx):
    """What ptxas says of the registers and spills of a kernel for sm_90."""
    ptxas = shutil.which("ptxas") or missing("ptxas", "pip install nvidia-cuda-nvcc")
    command = [ptxas, "-arch=sm_90a", "-v", "-", "-o", os.devnull]
    return subprocess.run(command, input=ptx, capture_output=True, text=True, check=True).stderr


def rocm6():
    """The folder of ROCm 6.3.3's HIP runtime and comgr."""
    prefix = TOOLS / "rocm6"
    if not (prefix / "lib" / "libamdhip64.so.6").exists():
        packages = "hip-runtime-amd=6.3.3 rocm-comgr=6.3.3"
        missing("ROCm 6.3.3", f"micromamba create -y -p {prefix} -c conda-forge {packages}")
    return prefix
