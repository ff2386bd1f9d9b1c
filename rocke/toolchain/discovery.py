"""Where compilers are installed. Nothing here runs a program: it is on the compile path."""

import os
import sys
from functools import cache
from typing import NamedTuple

DEFAULT_ROCM = "/opt/rocm"
SYSTEM_LIBRARY_FOLDERS = ("/usr/local/lib", "/usr/lib64", "/usr/lib")
_COMGR_NAMES = ("libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so")


class Candidate(NamedTuple):
    """`major` is the LLVM version where the file names give it away."""

    kind: str
    path: str
    major: int | None = None


def find(kind: str) -> tuple[Candidate, ...]:
    """Every "clang", "hipcc" or "comgr": ROCm's first, then the search path's, newest first."""
    named = os.environ.get("ROCM_PATH")
    roots = (named, DEFAULT_ROCM) if named else (DEFAULT_ROCM,)
    variable = "LD_LIBRARY_PATH" if kind == "comgr" else "PATH"
    return _find(kind, roots, os.environ.get(variable, ""))


@cache
def _find(kind: str, roots: tuple[str, ...], search_path: str) -> tuple[Candidate, ...]:
    # A relative entry would let the current directory choose the compiler.
    searched = [folder for folder in search_path.split(os.pathsep) if os.path.isabs(folder)]
    paths = _libraries(roots, searched) if kind == "comgr" else _programs(kind, roots, searched)
    distinct: dict[str, Candidate] = {}
    for path in paths:
        real = os.path.realpath(path)
        major = _clang_major(path, real) if kind == "clang" else None
        distinct.setdefault(real, Candidate(kind, os.path.abspath(path), major))
    in_rocm = tuple(os.path.join(os.path.abspath(root), "") for root in roots)
    own = [each for each in distinct.values() if each.path.startswith(in_rocm)]
    others = [each for each in distinct.values() if each not in own]
    return (*own, *sorted(others, key=lambda each: -(each.major or 0)))


def _programs(name: str, roots: tuple[str, ...], searched: list[str]) -> list[str]:
    inside = ("llvm/bin", "lib/llvm/bin") if name == "clang" else ("bin",)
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
    paths = [os.path.join(folder, name) for folder in folders for name in _COMGR_NAMES]
    return [path for path in paths if os.path.isfile(path)]


def _clang_major(path: str, real: str) -> int | None:
    """From a name such as clang-22, or else from the only resource folder, lib/clang/22."""
    for name in (real, path):
        suffix = os.path.basename(name).removeprefix("clang-")
        if suffix.isdecimal():
            return int(suffix)
    versions = _entries(os.path.join(os.path.dirname(real), "..", "lib", "clang"))
    majors = {version.partition(".")[0] for version in versions}
    return int(majors.pop()) if len(majors) == 1 and min(majors).isdecimal() else None


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
