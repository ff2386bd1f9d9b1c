"""`rocke inspect`: what a code object says about its kernels."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rocke.errors import InputError
from rocke.files import read_bytes

if TYPE_CHECKING:
    from rocke.toolchain import KernelInfo

MAX_FILE_BYTES = 1 << 28


def register(app: typer.Typer) -> None:
    app.command()(inspect)


def inspect(
    file: Annotated[Path, typer.Argument(help="A code object (.hsaco) or an offload bundle.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a code object's target, arguments, registers, LDS, spills and occupancy."""
    from rocke.toolchain.code_object import read_code_objects

    kernels = [
        _describe(kernel, code_object.target_id)
        for code_object in read_code_objects(read_bytes(file, MAX_FILE_BYTES), str(file))
        for kernel in code_object.kernels
    ]
    if as_json:
        print(json.dumps({"file": str(file), "kernels": kernels}, indent=2))
    else:
        print("\n\n".join(map(_as_text, kernels)) or f"{file} holds no kernel")


def _describe(kernel: "KernelInfo", target_id: str) -> dict[str, Any]:
    from rocke.catalog import ArchTarget
    from rocke.toolchain.occupancy_model import occupancy_limits

    try:
        target = ArchTarget.from_gfx(target_id.partition(":")[0])
    except InputError:
        limits = {}
    else:
        limits = occupancy_limits(kernel, target) if kernel.wave_size == target.wave_size else {}
    occupancy = min(limits.values(), default=None)
    return {
        "target_id": target_id,
        **kernel._asdict(),
        "arguments": [argument._asdict() for argument in kernel.arguments],
        "occupancy": occupancy,
        "occupancy_limited_by": [name for name, waves in limits.items() if waves == occupancy],
    }


def _as_text(kernel: dict[str, Any]) -> str:
    occupancy = "unknown: the catalog lacks this target or wave size"
    if kernel["occupancy"] is not None:
        limits = " and ".join(kernel["occupancy_limited_by"])
        occupancy = f"{kernel['occupancy']} waves per SIMD (a model), limited by {limits}"
    given = [each for each in kernel["arguments"] if not each["kind"].startswith("hidden_")]
    hidden = len(kernel["arguments"]) - len(given)
    lines = [
        "{name} for {target_id}".format_map(kernel),
        "  workgroup  up to {max_threads} threads, in waves of {wave_size}".format_map(kernel),
        "  registers  {vgprs} vector ({agprs} of them AGPRs), {sgprs} scalar".format_map(kernel),
        "  LDS        {lds_bytes} bytes".format_map(kernel),
        "  scratch    {scratch_bytes} bytes per lane".format_map(kernel),
        "  spills     {vgpr_spills} vector, {sgpr_spills} scalar".format_map(kernel),
        f"  occupancy  {occupancy}",
        f"  arguments  {kernel['kernarg_bytes']} bytes"
        + (f", with {hidden} hidden ones that the runtime fills in" if hidden else ""),
    ]
    if given:
        lines.append("    offset  size  kind           name")
        lines += ["    {offset:6}  {size:4}  {kind:13}  {name}".format_map(each) for each in given]
    # Names come from the file, and must not drive the terminal.
    return "\n".join(
        "".join(c if c.isprintable() else "?" for c in line).rstrip() for line in lines
    )
