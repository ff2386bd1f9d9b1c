"""`rocke doctor`: the toolchains that are installed, and what each can build."""

import json
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rocke.errors import RockeError

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget

_TEST_KERNELS = {
    "llvm": "define amdgpu_kernel void @nothing() { ret void }",
    "hip": 'extern "C" __attribute__((global)) void nothing() {}',
}
_TEXTS = {"llvm": "LLVM IR, in the dialect of LLVM {flavor}", "hip": "HIP"}


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List the toolchains that were found, the targets that each can build, and the errata."""
    from rocke.catalog import ArchTarget, known_arches
    from rocke.catalog.errata import all_errata
    from rocke.toolchain import discovery
    from rocke.toolchain.selection import INSTALL_ADVICE

    targets = [ArchTarget.from_gfx(gfx) for gfx in known_arches()]
    found = [("builtin", "")]
    found += [(kind, each.path) for kind in INSTALL_ADVICE for each in discovery.find(kind)]
    report: dict[str, Any] = {
        "toolchains": [_examine(kind, path, targets) for kind, path in found],
        "missing": {kind: fix for kind, fix in INSTALL_ADVICE.items() if not discovery.find(kind)},
        "defaults": {target.gfx: _default(target) for target in targets},
        "errata": [erratum._asdict() for erratum in all_errata()],
    }
    print(json.dumps(report, indent=2) if as_json else _as_text(report))
    if all(default["problem"] for default in report["defaults"].values()):
        raise typer.Exit(1)


def _examine(kind: str, path: str, targets: list["ArchTarget"]) -> dict[str, Any]:
    from rocke.toolchain.selection import open_toolchain

    record: dict[str, Any] = {"name": kind, "path": path, "targets": [], "simulation_only": []}
    record |= dict.fromkeys(("version", "source", "flavor", "problem"))
    try:
        toolchain = open_toolchain(kind, path)
        record |= {key: getattr(toolchain, key) for key in ("path", "version", "source")}
        record["flavor"] = toolchain.llvm_version
        supported = [target for target in targets if toolchain.supports(target)]
        if not supported:
            toolchain.require(targets[0])
        toolchain.build(_TEST_KERNELS[toolchain.source], supported[0])
    except RockeError as error:
        return record | {"problem": error.fact}
    return record | {
        "targets": [target.gfx for target in supported],
        "simulation_only": [each.gfx for each in supported if not toolchain.hardware_ready(each)],
    }


def _default(target: "ArchTarget") -> dict[str, Any]:
    from rocke.toolchain import select

    try:
        toolchain = select(None, target)
    except RockeError as error:
        return {"name": None, "path": None, "hardware_ready": False, "problem": error.fact}
    ready = toolchain.hardware_ready(target)
    return {
        "name": toolchain.name,
        "path": toolchain.path,
        "hardware_ready": ready,
        "problem": None,
    }


def _as_text(report: dict[str, Any]) -> str:
    from rocke.catalog import ArchTarget

    lines = []
    for toolchain in report["toolchains"]:
        lines.append("{name}: {path}".format_map(toolchain))
        if toolchain["problem"]:
            lines.append(indent(f"unusable: {toolchain['problem']}", "  "))
            continue
        lines.append(f"  version  {toolchain['version']}")
        lines.append(f"  takes    {_TEXTS[toolchain['source']].format_map(toolchain)}")
        lines.append(f"  builds   {' '.join(toolchain['targets'])}")
        if unfit := toolchain["simulation_only"]:
            lines.append(f"           ({' '.join(unfit)} for reading and simulation only)")
    lines += [f"{kind}: not found; {fix}" for kind, fix in report["missing"].items()]

    targets_by_default: dict[str, list[str]] = {}
    for gfx, default in report["defaults"].items():
        words = default["problem"] or (
            "builtin" if default["name"] == "builtin" else default["path"]
        )
        if not default["problem"] and not default["hardware_ready"]:
            needed = ArchTarget.from_gfx(gfx).min_llvm_for_hardware
            words += f", not fit for hardware: a real GPU needs LLVM {needed} or later"
        targets_by_default.setdefault(words, []).append(gfx)
    lines += ["", "Used by default:"]
    lines += [f"  {' '.join(names)}: {words}" for words, names in targets_by_default.items()]
    lines += ["", "Errata that rocke works around (--json has their cures and sources):"]
    for erratum in report["errata"]:
        versions = ", ".join(map(str, erratum["llvm"]))
        where = " ".join(erratum["targets"]) + (f"; LLVM {versions}" if versions else "")
        lines += [f"  {erratum['name']} ({where})", f"    {erratum['fault']}"]
    return "\n".join(lines)
