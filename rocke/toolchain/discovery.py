"""Where compilers are installed. Nothing here runs a program: it is on the compile path."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

DEFAULT_ROCM = "/opt/rocm"
SYSTEM_LIBRARY_FOLDERS = ("/usr/local/lib", "/usr/lib64", "/usr/lib")
_PIP_PACKAGE = "_rocm_sdk_core"
_COMGR = "libamd_comgr.so"
# rocke is tested up to this LLVM. A later one on the search path may be a snapshot of its main
# branch, whose code objects no released ROCm need accept.
_MAX_TESTED_LLVM = 23


class Installation(NamedTuple):
    """A compiler on this machine. `major` is its LLVM version, if the file names show it."""

    kind: str
    path: str
    major: int | None = None


def rocm_roots() -> tuple[str, ...]:
    """Where ROCm may be: $ROCM_PATH, then among this Python's packages, then /opt/rocm."""
    roots = os.environ.get("ROCM_PATH"), package_folder(_PIP_PACKAGE), DEFAULT_ROCM
    return tuple(root for root in roots if root)


def package_folder(name: str) -> str | None:
    """Where a Python package is installed, without importing it."""
    try:
        spec = find_spec(name)
    except ValueError:  # a mock has taken its place in sys.modules
        return None
    return next(iter(spec.submodule_search_locations or ()), None) if spec else None


def versions_of(library: str, folder: str) -> list[str]:
    """The versions of a library in a folder, each file once: libx.so.7, libx.so.6, libx.so."""
    majors = [entry.removeprefix(f"{library}.") for entry in _entries(folder)]
    newest_first = sorted(filter(str.isdecimal, majors), key=int, reverse=True)
    names = [*(f"{library}.{major}" for major in newest_first), library]
    distinct: dict[str, str] = {}
    for path in (os.path.join(folder, name) for name in names):
        if os.path.lexists(path):
            distinct.setdefault(os.path.realpath(path), path)
    return list(distinct.values())


def find(kind: str) -> tuple[Installation, ...]:
    """Every "clang", "hipcc", "comgr" or "llvm-objdump": ROCm's first, then the search path's."""
    variable = "LD_LIBRARY_PATH" if kind == "comgr" else "PATH"
    return _find(kind, rocm_roots(), os.environ.get(variable, ""))


@cache
def _find(kind: str, roots: tuple[str, ...], search_path: str) -> tuple[Installation, ...]:
    # A relative entry would let the current directory choose the compiler.
    searched = [folder for folder in search_path.split(os.pathsep) if os.path.isabs(folder)]
    paths = _libraries(roots, searched) if kind == "comgr" else _programs(kind, roots, searched)
    distinct: dict[str, Installation] = {}
    for path in paths:
        real = os.path.realpath(path)
        major = _llvm_major(kind, path, real) if kind in ("clang", "llvm-objdump") else None
        distinct.setdefault(real, Installation(kind, os.path.abspath(path), major))
    in_rocm = tuple(os.path.join(os.path.abspath(root), "") for root in roots)
    own = [each for each in distinct.values() if each.path.startswith(in_rocm)]
    others = [each for each in distinct.values() if each not in own]
    return (*own, *sorted(others, key=_rank))


def _rank(installation: Installation) -> tuple[int, int]:
    """A sort key that puts the newest tested version first, and those beyond it last."""
    major = installation.major or 0
    return max(major - _MAX_TESTED_LLVM, 0), -major


def _programs(name: str, roots: tuple[str, ...], searched: list[str]) -> list[str]:
    inside = ("llvm/bin", "lib/llvm/bin") if name != "hipcc" else ("bin",)
    folders = [os.path.join(root, folder) for root in roots for folder in inside] + searched
    paths = [
        os.path.join(folder, entry)
        for folder in dict.fromkeys(folders)
        for entry in sorted(entry for entry in _entries(folder) if entry.startswith(name))
        if entry == name or entry.removeprefix(f"{name}-").isdecimal()
    ]
    return [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]


def _libraries(roots: tuple[str, ...], searched: list[str]) -> list[str]:
    folders = [os.path.join(root, "lib") for root in roots] + searched
    multiarch = getattr(sys.implementation, "_multiarch", "")
    for folder in SYSTEM_LIBRARY_FOLDERS:
        folders += [folder, os.path.join(folder, multiarch)]
    paths = [path for folder in folders for path in versions_of(_COMGR, folder)]
    return [path for path in paths if os.path.isfile(path)]


def _llvm_major(program: str, path: str, real: str) -> int | None:
    """A program's version, from a name such as clang-22 or from its only folder lib/clang/22."""
    for name in (real, path):
        suffix = os.path.basename(name).removeprefix(f"{program}-")
        if suffix.isdecimal():
            return int(suffix)
    versions = _entries(os.path.join(os.path.dirname(real), "..", "lib", "clang"))
    majors = {version.partition(".")[0] for version in versions}
    return int(majors.pop()) if len(majors) == 1 and min(majors).isdecimal() else None


def _entries(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError:
        return []
