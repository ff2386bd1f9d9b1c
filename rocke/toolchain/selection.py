"""Chooses a toolchain for a target."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from rocke.catalog.target import is_nvidia, processor_of, stepping_of
from rocke.errors import CompileError, did_you_mean
from rocke.toolchain import discovery
from rocke.toolchain.base import Toolchain

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget
    from rocke.toolchain.builtin import BuiltinToolchain
    from rocke.toolchain.clang import ClangToolchain

INSTALL_ADVICE = {
    "clang": "install one with `apt-get install clang-22` or `conda install -c conda-forge clang`",
    "hipcc": "install ROCm and set ROCM_PATH, or `apt-get install hipcc`",
    "comgr": "install ROCm and set ROCM_PATH, or `apt-get install libamd-comgr2`",
}
_PREFERRED_HIP_FRONT_END = 22

_opened: dict[tuple[str, str], Toolchain] = {}


def chosen_in_environment() -> str | None:
    """The toolchain that $ROCKE_TOOLCHAIN names, if it names one."""
    return os.environ.get("ROCKE_TOOLCHAIN") or None


def select(choice: str | os.PathLike[str] | None, target: ArchTarget) -> Toolchain:
    """The toolchain for a name or a path.

    None means $ROCKE_TOOLCHAIN, or else the builtin toolchain, unless only an installed one makes
    code that is fit for this target's hardware.
    """
    if choice is None:
        choice = chosen_in_environment()
    if choice is None:
        installed = None if builtin().hardware_ready(target) else _installed_for_hardware(target)
        return installed or select("builtin", target)
    if isinstance(choice, str) and choice.lower() in INSTALL_ADVICE:
        if is_nvidia(target):
            raise CompileError(
                f"{choice} cannot build for {target.gfx}: only the builtin toolchain builds for"
                " NVIDIA GPUs",
                fix='use toolchain="builtin"',
            )
        return _best_installed(choice.lower(), target)
    chosen = (
        builtin() if isinstance(choice, str) and choice.lower() == "builtin" else _open_path(choice)
    )
    chosen.require(target)
    return chosen


def for_hardware(target: ArchTarget) -> Toolchain:
    """The default toolchain if its code is fit for a real GPU, or else an installed one that is."""
    default = select(None, target)
    toolchain = default if default.hardware_ready(target) else _installed_for_hardware(target)
    if toolchain is None and (stepping := stepping_of(target)):
        raise CompileError(
            f"code for a real {processor_of(target)} needs a clang that knows that processor, and"
            f" none is installed{_describe_broken('clang')}",
            fix=f"install the GPU's ROCm and set ROCM_PATH; or {stepping.way_out}",
        )
    if toolchain is None:
        needed = target.min_llvm_for_hardware
        raise CompileError(
            f"code for a real {target.gfx} needs LLVM {needed} or later, and none is installed;"
            f" what {default.name} ({default.version}) builds is for reading and simulation"
            + _describe_broken("clang"),
            fix=f"install the GPU's ROCm and set ROCM_PATH, or put clang {needed} on PATH"
            f" (`conda install -c conda-forge clang={needed}`)",
        )
    return toolchain


def hip_compiler(target: ArchTarget) -> Toolchain:
    """What builds the HIP output for a real GPU: ROCm's compilers if they can, or else a clang."""
    for kind in ("hipcc", "comgr", "clang"):
        for toolchain in _installed(kind, 0):
            if toolchain.hardware_ready(target):
                return open_toolchain("clang-hip", toolchain.path) if kind == "clang" else toolchain
    raise CompileError(
        f"no compiler that is installed can build HIP for a real {processor_of(target)}"
        + _describe_broken(*INSTALL_ADVICE),
        fix=f'{INSTALL_ADVICE["hipcc"]}; or use emitter="llvm"',
    )


def for_launch(chosen: Toolchain, target: ArchTarget, emitter: str) -> Toolchain:
    """What builds the code that a GPU runs: the chosen toolchain, wherever it can."""
    is_ready = chosen.hardware_ready(target)
    if is_ready and emitter in ("llvm", chosen.source):
        return chosen
    if emitter != "hip":
        return for_hardware(target)
    if is_ready and chosen.name == "clang":
        return open_toolchain("clang-hip", chosen.path)
    return hip_compiler(target)


def hip_front_end(target: ArchTarget, chosen: Toolchain | None = None) -> Toolchain:
    """The clang that turns HIP into IR for the simulator: the chosen toolchain, if it is one."""
    if chosen and chosen.name == "clang":
        return chosen
    capable = _installed("clang", _PREFERRED_HIP_FRONT_END)
    preferred = next((each for each in capable if each.supports(target)), None)
    return preferred or _best_installed("clang", target)


def optimize(llvm_ir: str, target: ArchTarget, chosen: Toolchain | None = None) -> str:
    """The IR after the O3 pipeline of the builtin LLVM, or of a clang whose dialect differs."""
    if chosen and chosen.name == "clang" and chosen.llvm_version != builtin().llvm_version:
        return cast("ClangToolchain", chosen).optimize(llvm_ir, target)
    return builtin().optimize(llvm_ir, target)


def hip_to_llvm(hip: str, target: ArchTarget, clang: str | None = None) -> str:
    """clang's optimised device IR for self-contained HIP, with line tables."""
    front_end = hip_front_end(target) if clang is None else select(clang, target)
    if front_end.name != "clang":
        raise CompileError(
            f"{clang} is not a clang", fix="pass the path of a clang, such as /usr/bin/clang-22"
        )
    return cast("ClangToolchain", front_end).hip_to_llvm(hip, target)


def builtin() -> BuiltinToolchain:
    return cast("BuiltinToolchain", open_toolchain("builtin", ""))


def open_toolchain(kind: str, path: str) -> Toolchain:
    """One instance for each installation. Threads may race to make it; all get the same one."""
    return _opened.get((kind, path)) or _opened.setdefault((kind, path), _create(kind, path))


def _create(kind: str, path: str) -> Toolchain:
    if kind == "builtin":
        from rocke.toolchain.builtin import BuiltinToolchain

        return BuiltinToolchain()
    if kind == "hipcc":
        from rocke.toolchain.hipcc import HipccToolchain

        return HipccToolchain(path)
    if kind == "comgr":
        from rocke.toolchain.comgr import ComgrToolchain

        return ComgrToolchain(path)
    from rocke.toolchain.clang import ClangHipToolchain, ClangToolchain

    return ClangHipToolchain(path) if kind == "clang-hip" else ClangToolchain(path)


def _open_path(choice: str | os.PathLike[str]) -> Toolchain:
    if not isinstance(choice, str | os.PathLike):
        raise CompileError(f"toolchain={choice!r} is neither a name nor a path", fix=_choices(""))
    path = os.path.expanduser(choice)
    if isinstance(choice, str) and os.sep not in path:
        import shutil

        found = shutil.which(path) if path.startswith(("clang", "amdclang", "hipcc")) else None
        if found is None:
            raise CompileError(f"there is no toolchain named {choice!r}", fix=_choices(choice))
        path = found
    if not os.path.isfile(path):
        raise CompileError(
            f"the toolchain {path} is not a file",
            fix="give the path of a clang, a hipcc or a libamd_comgr.so",
        )
    name = os.path.basename(path)
    kind = next((kind for kind in ("hipcc", "comgr") if kind in name), "clang")
    return open_toolchain(kind, os.path.abspath(path))


def _choices(word: str) -> str:
    return f"{did_you_mean(word, ['builtin', *INSTALL_ADVICE])} (or give the path of a clang)"


def _installed(kind: str, min_llvm: int) -> Iterator[Toolchain]:
    """The working installations of that version or later. Older ones are not even started."""
    for installation in discovery.find(kind):
        if installation.major is None or installation.major >= min_llvm:
            try:
                toolchain = open_toolchain(kind, installation.path)
            except CompileError:
                continue  # `rocke doctor` shows why
            if toolchain.llvm_major >= min_llvm:
                yield toolchain


def _describe_broken(*kinds: str) -> str:
    """For an error: a line for each of ROCm's own compilers that is there and does not start."""
    roots = tuple(os.path.join(os.path.abspath(root), "") for root in discovery.rocm_roots())
    lines = []
    for installation in (each for kind in kinds for each in discovery.find(kind)):
        if installation.path.startswith(roots):
            try:
                open_toolchain(installation.kind, installation.path)
            except CompileError as error:
                lines.append(f"\n  {error.fact}")
    return "".join(lines)


def _installed_for_hardware(target: ArchTarget) -> Toolchain | None:
    # Every hipcc and comgr comes with a clang of its version, and asking them would take long.
    installed = _installed("clang", target.min_llvm_for_hardware)
    return next((each for each in installed if each.hardware_ready(target)), None)


def _best_installed(kind: str, target: ArchTarget) -> Toolchain:
    """The first that is fit for hardware, or else the first that can build at all."""
    fallback = None
    obstacles = []
    for installation in discovery.find(kind):
        try:
            toolchain = open_toolchain(kind, installation.path)
            toolchain.require(target)
        except CompileError as error:
            obstacles.append(error.fact)
            continue
        if toolchain.hardware_ready(target):
            return toolchain
        fallback = fallback or toolchain
    if fallback:
        return fallback
    raise CompileError(
        "\n".join(obstacles) or f"no {kind} was found in a ROCm or on the search path",
        fix=f"{INSTALL_ADVICE[kind]}; {target.gfx} needs LLVM {target.min_llvm} or later",
    )
