"""`rocke compile`: a kernel in, code objects or any of the texts out."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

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
from rocke.errors import InputError, RockeError
from rocke.files import StrPath, is_stream, write_together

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


_File = tuple[StrPath, bytes | str]


class _Made(NamedTuple):
    built: BuiltKernel
    prefix: str
    """The number of its variant and a dot; empty without --variant."""
    text: str | None
    """What --emit asks for, unless that is the code."""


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
    variant: Annotated[
        list[str] | None,
        typer.Option(
            metavar='"NAME=VALUE ..."',
            help="One variant: the arguments, constants, waves, stages and waves_per_eu in which it"
            " differs. May be repeated. Writes NAME.N.GFX.hsaco, and NAME.json for rk.load_built.",
        ),
    ] = None,
    header: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.h",
            help="Also write a C header that holds the code, and whose FILE_launch picks a variant,"
            " checks its contract and launches.",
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
    from rocke.cli.variant_options import Variant, read_variant

    if header is not None and emit is not Emit.HSACO:
        raise typer.BadParameter("a header holds code objects", param_hint="--header with --emit")
    kernel, targets = find_kernel(source), targets_of(target, catalog)
    values = read_values(kernel, arguments or (), allocate=False)
    options = {"waves": waves, "stages": stages, "waves_per_eu": waves_per_eu}
    options |= {"line_tables": line_tables or None, "debug": debug or None}
    # Everything is made before anything is written, so a refusal leaves no file.
    made: list[_Made] = []
    variants: Sequence[str | None] = variant or [None]
    for number, words in enumerate(variants):
        with _naming_variant(number, words):
            own = Variant({}, {}) if words is None else read_variant(kernel, words)
            settings = {**options, **own.options, "toolchain": toolchain}
            for each in targets:
                built = compile_kernel(kernel, {**values, **own.values}, target=each, **settings)
                made.append(_Made(built, "" if words is None else f"{number}.", _text(built, emit)))
    for built, prefix, _ in made:
        if dump:
            _dump_passes(built)
        for remark in built.remarks if remarks else ():
            print(f"{prefix}{built.target.target_id}: {remark}", file=sys.stderr)
    if made[0].text is not None and output is None and len(made) == 1:
        sys.stdout.write(made[0].text)
        return
    is_only = len(made) == 1 and not variant
    paths = [_destination(each, emit, output, is_only) for each in made]
    own_source, _ = file_and_name(source)
    header_path = None if header is None else _header_path(made[0].built, header)
    for path in filter(None, [*paths, header_path]):
        if os.path.exists(path) and os.path.samefile(path, own_source):
            fix = f"choose another with {'--header' if path is header_path else '-o'}"
            raise InputError(f"{path} is the kernel's own source", fix=fix)
    groups = _files(made, paths, emit, output, header_path)
    write_together(file for group in groups for file in group)
    for group in groups:
        print(f"wrote {' and '.join(str(path) for path, _ in group)}")


@contextmanager
def _naming_variant(number: int, words: str | None) -> Iterator[None]:
    try:
        yield
    except RockeError as error:
        if words is not None:
            error.fact = f"variant {number} ({words}): {error.fact}"
        raise


def _files(
    made: Sequence[_Made],
    paths: Sequence[Path],
    emit: Emit,
    output: str | None,
    header: Path | None,
) -> list[list[_File]]:
    """All that is to be written. Code and its manifest are one group."""
    from rocke.cli.variant_options import header_text, warn_of_hidden
    from rocke.jit import manifest
    from rocke.jit.internal import code_of, saved_files
    from rocke.jit.variant_sets import set_manifest

    is_set = bool(made[0].prefix)
    groups: list[list[_File]] = [
        saved_files(built, path) if text is None else [(path, text)]
        for (built, _, text), path in zip(made, paths, strict=True)
    ]
    if emit is not Emit.HSACO or not (is_set or header):
        return groups
    manifests = [each.built.manifest for each in made]
    warn_of_hidden(paths, manifests)
    if is_set and not is_stream(paths[0]):
        name = _name(made[0].built) if _is_folder(output) else Path(output or "").stem
        beside = paths[0].with_name(f"{name}.json")
        manifest.check_replaceable(beside)
        groups.append([(beside, manifest.as_text(set_manifest(paths, manifests)))])
    if header is not None:
        codes = [code_of(each.built) for each in made]
        groups.append([(header, header_text(header, paths, manifests, codes))])
    return groups


def _text(built: BuiltKernel, emit: Emit) -> str | None:
    from rocke.jit import manifest

    if emit is Emit.MANIFEST:
        return manifest.as_text(built.manifest)
    return None if emit is Emit.HSACO else getattr(built, "llvm_ir" if emit is Emit.LLVM else emit)


def _name(built: BuiltKernel) -> str:
    from rocke.ir.names import identifier
    from rocke.jit.internal import module_of

    return identifier(module_of(built).function.name)


def _is_folder(output: str | None) -> bool:
    return not output or output.endswith(("/", os.sep)) or os.path.isdir(output)


def _header_path(built: BuiltKernel, header: str) -> Path:
    return Path(header, f"{_name(built)}.h") if _is_folder(header) else Path(header)


def _destination(made: _Made, emit: Emit, output: str | None, is_only: bool) -> Path:
    from rocke.catalog.target import is_nvidia

    target = made.built.target
    label, suffix = made.prefix + target.target_id.replace(":", "_"), _SUFFIXES.get(emit, emit)
    if is_nvidia(target) and emit in (Emit.HSACO, Emit.ISA):
        suffix = "ptx"
    path = Path(output or "")
    if _is_folder(output):
        return path / f"{_name(made.built)}.{label}.{suffix}"
    if is_only or is_stream(path):
        return path
    # A set may be for both vendors, and may be named by its manifest.
    keeps_suffix = path.suffix and not (made.prefix and path.suffix in (".hsaco", ".ptx", ".json"))
    return path.with_name(f"{path.stem}.{label}{path.suffix if keeps_suffix else f'.{suffix}'}")


def _dump_passes(built: BuiltKernel) -> None:
    from rocke.jit.internal import dumps

    target = built.target.target_id
    print(f"// {target}, as written\n{built.ir}", file=sys.stderr)
    for step, text in dumps(built).items():
        print(f"// {target}, after {step}\n{text}", file=sys.stderr)
