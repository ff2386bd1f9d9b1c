"""`rocke profile`: a kernel, or any compiler's machine code, on the timing model."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rocke.cli.catalog_options import Catalogs
from rocke.cli.kernel_files import (
    Stages,
    ToolchainName,
    WavesPerEu,
    compile_kernel,
    file_and_name,
    find_kernel,
    targets_of,
)
from rocke.errors import InputError
from rocke.files import read_bytes, write_atomically
from rocke.validation import located

if TYPE_CHECKING:
    from rocke.timing.assembly import Listing
    from rocke.timing.profile import Profile

_MAX_FILE_BYTES = 1 << 28
_DEFAULT_COLUMNS = 120


def register(app: typer.Typer) -> None:
    app.command()(profile)


def profile(
    source: Annotated[
        str,
        typer.Argument(
            metavar="KERNEL", help="FILE.py:kernel or FILE.rk; or AMD assembly, or a code object."
        ),
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="As for rocke compile."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option("--target", "-t", metavar="GFX", help="Default: the file's, or ROCKE_TARGET."),
    ] = None,
    catalog: Catalogs = None,
    waves: Annotated[
        int | None,
        typer.Option(min=1, help="Waves in a workgroup. Default: chosen to fit, or the file's."),
    ] = None,
    stages: Stages = None,
    waves_per_eu: WavesPerEu = None,
    toolchain: ToolchainName = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="For machine code that holds several.")
    ] = None,
    lds_bytes: Annotated[
        int | None, typer.Option(min=0, help="For machine code: the LDS that its launch asks for.")
    ] = None,
    workgroups: Annotated[
        int | None, typer.Option(min=1, help="On a compute unit. Default: as many as fit.")
    ] = None,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Also print what each wave does in one iteration.")
    ] = False,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw that timeline.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Model a main loop on one AMD compute unit: cycles, matrix utilisation and stalls."""
    own, _ = file_and_name(source)
    is_source = own.lower().endswith((".py", ".rk"))
    if svg:
        _check_apart(svg, own if is_source else source)
    options = {"stages": stages, "waves_per_eu": waves_per_eu, "toolchain": toolchain}
    if is_source:
        from rocke.cli.kernel_arguments import read_values
        from rocke.timing.model import require_timing

        _refuse({"--kernel": kernel, "--lds-bytes": lds_bytes}, "machine code")
        found, chosen = find_kernel(source), targets_of([target] if target else None, catalog)[0]
        if chosen:
            require_timing(chosen)
        values = read_values(found, arguments or (), allocate=False)
        built = compile_kernel(found, values, target=chosen, waves=waves, **options)
        result = built.profile(workgroups=workgroups)
    else:
        flags = {f"--{name.replace('_', '-')}": value for name, value in options.items()}
        others = {"NAME=VALUE": arguments or None, "--catalog": catalog or None}
        _refuse(flags | others, "a kernel's source, in FILE.py or FILE.rk")
        data = read_bytes(source, _MAX_FILE_BYTES)
        with located(source):
            result = _profile_code(_listing(data, kernel), target, waves, lds_bytes, workgroups)
    if svg:
        write_atomically(svg, result.svg())
    if as_json:
        print(json.dumps(_as_json(result), indent=2))
        return
    print(result)
    if timeline:
        print(f"\n{result.timeline(shutil.get_terminal_size((_DEFAULT_COLUMNS, 0)).columns)}")
    if svg:
        print(f"wrote {svg}")


def _check_apart(svg: Path, source: str) -> None:
    if svg.exists() and os.path.exists(source) and svg.samefile(source):
        raise InputError(f"{svg} is the kernel's own file", fix="choose another for --svg")


def _refuse(options: dict[str, Any], meant_for: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} is only for {meant_for}", fix="leave it out")


def _listing(data: bytes, kernel: str | None) -> Listing:
    from rocke.timing.assembly import read_assembly
    from rocke.timing.disassembly import read_disassembly
    from rocke.toolchain import bundles, elf

    if data.startswith(elf.MAGIC) or bundles.is_bundle(data):
        return read_disassembly(data, "the file", kernel)
    return read_assembly(data.decode(errors="replace"), kernel)


def _profile_code(
    listing: Listing,
    target_id: str | None,
    waves: int | None,
    lds_bytes: int | None,
    workgroups: int | None,
) -> Profile:
    from rocke.catalog import ArchTarget
    from rocke.timing.model import profile_of

    own = listing.target_id.partition(":")[0]
    target_id = target_id or own or os.environ.get("ROCKE_TARGET")
    if not target_id:
        raise InputError("the assembly names no target", fix="give one, such as --target gfx950")
    target = ArchTarget.from_gfx(target_id)
    if own and ArchTarget.from_gfx(own).gfx != target.gfx:
        raise InputError(f"the code is for {own}, not {target.gfx}", fix="leave --target out")
    needs = listing.needs._replace(
        threads=waves * target.wave_size if waves else listing.needs.threads,
        lds_bytes=listing.needs.lds_bytes + (lds_bytes or 0),
    )
    return profile_of(listing._replace(needs=needs), target, workgroups=workgroups)


def _as_json(result: Profile) -> dict[str, Any]:
    return {
        "cycles": result.cycles,
        "matrix_utilization": result.matrix_utilization,
        "workgroups": result.workgroups,
        "stalls_by_cause": result.stalls_by_cause,
        "stalls": [stall._asdict() | {"at": stall.at and str(stall.at)} for stall in result.stalls],
        "notes": result.notes,
    }
