"""Finds the kernel that a command line names, and compiles it."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rocke.catalog import ArchTarget
from rocke.cli.catalog_options import chosen_targets, target_option_advice
from rocke.errors import InputError, Location, RockeError, did_you_mean
from rocke.files import read_bytes

if TYPE_CHECKING:
    from rocke.jit.built import BuiltKernel
    from rocke.jit.kernel import Kernel

Source = Annotated[str, typer.Argument(metavar="KERNEL", help="FILE.py:kernel, or FILE.rk.")]
Waves = Annotated[int | None, typer.Option(help="Waves in a workgroup. Default: chosen to fit.")]
Stages = Annotated[int | None, typer.Option(help="K steps in flight. Default: chosen to fit.")]
WavesPerEu = Annotated[int | None, typer.Option(help="Waves that must fit on one SIMD.")]
ToolchainName = Annotated[
    str | None, typer.Option(help="builtin, clang, hipcc, comgr, or the path of a clang.")
]


def file_and_name(source: str) -> tuple[str, str]:
    if source.lower().endswith((".py", ".rk")):
        return source, ""
    file, _, name = source.rpartition(":")
    return file, name


def find_kernel(source: str) -> Kernel:
    from rocke.ir import limits
    from rocke.jit.kernel import Kernel, load_kernel

    file, name = file_and_name(source)
    if file.lower().endswith(".rk") and not name:
        return load_kernel(file)
    if not file.lower().endswith(".py"):
        from rocke.jit.saved import refuse_as_source

        refuse_as_source(source)
        raise InputError(f"{source} names no kernel", fix="write FILE.py:kernel, or FILE.rk")
    read_bytes(file, limits.MAX_SOURCE_BYTES)
    kernels = {key: value for key, value in _run_file(file).items() if isinstance(value, Kernel)}
    if name in kernels or (not name and len(kernels) == 1):
        return kernels[name or next(iter(kernels))]
    if not kernels:
        raise InputError(f"{file} defines no kernel", fix="put @rk.kernel above a function")
    message = f"{file} has no kernel {name}" if name else f"{file} has several kernels"
    raise InputError(message, fix=f"write {file}:NAME; {did_you_mean(name, kernels)}")


def _run_file(file: str) -> dict[str, Any]:
    """Run a file as an import would. It can import its neighbours, and prints to stderr."""
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    try:
        with redirect_stdout(sys.stderr):
            return runpy.run_path(file, run_name=f"rocke_file_{Path(file).stem}")
    except RockeError:
        raise
    except SyntaxError as error:
        text = (error.text or "").rstrip()
        at = Location(error.filename or file, error.lineno or 1, error.offset or 0, 1, text)
        raise InputError(error.msg, fix="correct the syntax error", at=at) from None
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        places = [Location(file, frame.lineno or 1, text=frame.line or "") for frame in frames]
        raise InputError(
            f"importing {file} raised {type(error).__name__}: {error}",
            fix='fix it, or move code that is only for scripts under if __name__ == "__main__"',
            at=places[-1] if places else None,
        ) from None


def targets_of(ids: list[str] | None, catalogs: list[Path] | None) -> list[ArchTarget | None]:
    """None leaves the target to a `.rk` file or to the environment."""
    if not ids and not catalogs:
        return [None]
    groups = [[id] for id in ids] if ids else [[]]
    found = [target for group in groups for target in chosen_targets(group, catalogs)]
    return [*{target.target_id: target for target in found}.values()]


def compile_kernel(kernel: Kernel, values: Mapping[str, Any], **options: Any) -> BuiltKernel:
    from rocke.jit.internal import definition_of

    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & set(definition_of(kernel).names):
        raise InputError(
            f"the kernel's own parameter {name} hides the option of that name",
            fix="set ROCKE_TARGET instead" if name == "target" else "rename the parameter",
        )
    with target_option_advice():
        return kernel.compile(**values, **given)
