"""`rocke compile`: a kernel in, code objects or any of the texts out."""

from __future__ import annotations

import json
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocke.cli.catalog_options import Catalogs
from rocke.cli.kernel_files import (
    Source,
    Stages,
    ToolchainName,
    Waves,
    WavesPerEu,
    compile_kernel,
    file_and_name,
    find_kernel,
    targets_of,
)
from rocke.errors import InputError
from rocke.files import is_stream, write_atomically

if TYPE_CHECKING:
    from rocke.jit.built import BuiltKernel


class Emit(StrEnum):
    IR = "ir"
    LLVM = "llvm"
    HIP = "hip"
    ISA = "isa"
    HSACO = "hsaco"
    MANIFEST = "manifest"


_SUFFIXES = {"ir": "rk", "llvm": "ll", "isa": "s", "manifest": "json"}


def register(app: typer.Typer) -> None:
    app.command("compile")(compile_command)


def compile_command(
    source: Source,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...",
            help="A spec such as a=fp16:4096,K or w=mxfp4:N,K:scale_layout=gfx950_shuffled, a"
            " scalar's type, an example .npy file, or a constant such as BM=64.",
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            metavar="GFX",
            help="May be repeated. Default: the .rk file's, or ROCKE_TARGET.",
        ),
    ] = None,
    catalog: Catalogs = None,
    emit: Annotated[Emit, typer.Option(help="What to make.", case_sensitive=False)] = Emit.HSACO,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file or a folder/. Default: NAME.GFX.hsaco, or for one text standard output.",
        ),
    ] = None,
    waves: Waves = None,
    stages: Stages = None,
    waves_per_eu: WavesPerEu = None,
    toolchain: ToolchainName = None,
    dump: Annotated[
        bool, typer.Option("--dump", help="Print the IR after each pass, to standard error.")
    ] = False,
    remarks: Annotated[
        bool, typer.Option("--remarks", help="Print each slow path taken, to standard error.")
    ] = False,
    line_tables: Annotated[
        bool, typer.Option("--line-tables", help="Keep each instruction's source line.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Make a failed assert trap.")] = False,
) -> None:
    """Compile a kernel. A code object gets its manifest beside it, ending in .json."""
    from rocke.cli.kernel_arguments import read_values
    from rocke.jit.internal import manifest_path

    kernel, targets = find_kernel(source), targets_of(target, catalog)
    values = read_values(kernel, arguments or (), allocate=False)
    options = {"waves": waves, "stages": stages, "waves_per_eu": waves_per_eu}
    options |= {"line_tables": line_tables or None, "debug": debug or None}
    # Everything is made before anything is written, so a refusal leaves no file.
    builds = [
        compile_kernel(kernel, values, target=t, toolchain=toolchain, **options) for t in targets
    ]
    texts = [_text(built, emit) for built in builds]
    for built in builds:
        if dump:
            _dump_passes(built)
        for remark in built.remarks if remarks else ():
            print(f"{built.target.target_id}: {remark}", file=sys.stderr)
    if texts[0] is not None and output is None and len(builds) == 1:
        sys.stdout.write(texts[0])
        return
    paths = [_destination(built, emit, output, is_only=len(builds) == 1) for built in builds]
    own, _ = file_and_name(source)
    for built, path in zip(builds, paths, strict=True):
        if path.exists() and path.samefile(own):
            raise InputError(f"{path} is the kernel's own source", fix="choose another with -o")
        if emit is Emit.HSACO:
            manifest_path(built, path)
    for built, text, path in zip(builds, texts, paths, strict=True):
        if text is None:
            built.save(path)
        else:
            write_atomically(path, text)
        has_manifest = text is None and not is_stream(path)
        print(f"wrote {path}" + (f" and {path.with_suffix('.json')}" if has_manifest else ""))


def _text(built: BuiltKernel, emit: Emit) -> str | None:
    if emit is Emit.MANIFEST:
        return json.dumps(built.manifest, indent=2) + "\n"
    return None if emit is Emit.HSACO else getattr(built, "llvm_ir" if emit is Emit.LLVM else emit)


def _destination(built: BuiltKernel, emit: Emit, output: str | None, is_only: bool) -> Path:
    from rocke.catalog.target import is_nvidia
    from rocke.ir.names import identifier
    from rocke.jit.internal import module_of

    label, suffix = built.target.target_id.replace(":", "_"), _SUFFIXES.get(emit, emit)
    if is_nvidia(built.target) and emit in (Emit.HSACO, Emit.ISA):
        suffix = "ptx"
    if not output or output.endswith(("/", os.sep)) or os.path.isdir(output):
        return Path(output or "", f"{identifier(module_of(built).function.name)}.{label}.{suffix}")
    path = Path(output)
    return (
        path
        if is_only or is_stream(path)
        else path.with_name(f"{path.stem}.{label}{path.suffix or f'.{suffix}'}")
    )


def _dump_passes(built: BuiltKernel) -> None:
    from rocke.jit.internal import dumps

    target = built.target.target_id
    print(f"// {target}, as written\n{built.ir}", file=sys.stderr)
    for step, text in dumps(built).items():
        print(f"// {target}, after {step}\n{text}", file=sys.stderr)
