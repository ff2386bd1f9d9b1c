"""Reads from a compiler's assembly what the model needs beside the instructions."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from rocke.errors import InputError, Location, did_you_mean
from rocke.machine_code.instructions import Unit
from rocke.machine_code.program import Program, read_program
from rocke.validation import brief

_TARGET = re.compile(r'^\s*\.amdgcn_target\s+"[\w.-]*?-(gfx[^"]*)"', re.MULTILINE)
_KERNEL = re.compile(r"^\s*\.amdhsa_kernel\s+(\S+)", re.MULTILINE)
_FILE = re.compile(r'\s*\.file\s+(\d{1,9})\s+(?:"([^"]*)"\s+)?"([^"]*)"')
_LOC = re.compile(r"\s*\.loc\s+(\d{1,9})\s+(\d{1,9})")
_ENDS_KERNEL = re.compile(r"\s*(\.Lfunc_end|\.section|\.amdhsa_kernel)")
_METADATA_ENTRY = re.compile(r"^  - (?=\.)", re.MULTILINE)
_METADATA_FIELD = re.compile(r"^    \.(\w+):\s+(?:!str )?'?([^'\n]+)", re.MULTILINE)


class Needs(NamedTuple):
    """What decides how many workgroups fit on a compute unit. 0 is unknown."""

    threads: int = 0
    wave_size: int = 0
    vgprs: int = 0
    sgprs: int = 0
    lds_bytes: int = 0


class Listing(NamedTuple):
    """One kernel's machine code."""

    name: str
    target_id: str
    needs: Needs
    program: Program
    places: list[Location | None]
    """The source line of each instruction."""


def read_assembly(text: str, kernel: str | None = None) -> Listing:
    if re.search(r"^\.target sm_", text, re.MULTILINE):
        raise InputError(
            "this is PTX, and the timing model reads only AMD machine code",
            fix="compile for an AMD target, or time the kernel on its GPU",
        )
    name = choose_kernel(_KERNEL.findall(text), kernel)
    lines = [line.partition("//")[0] for line in text.split("\n")]
    program = read_program("\n".join(_only_kernel(lines, name)))
    for instruction, number in zip(program.instructions, program.lines, strict=True):
        if instruction.unit is Unit.UNKNOWN:
            raise InputError(
                f"line {number + 1} is not an AMD instruction: {brief(instruction.text)}",
                fix="give a compiler's assembly, without macros, or a code object",
            )
    target = _TARGET.search(text)
    places = _places(text.split("\n"))
    return Listing(
        name=name or "the kernel",
        target_id=target[1] if target else "",
        needs=_needs(text, name),
        program=program,
        places=[places[number] for number in program.lines],
    )


def choose_kernel(names: list[str], wanted: str | None) -> str:
    """Empty if there is none to choose from."""
    if wanted is not None and wanted not in names:
        fix = did_you_mean(wanted, names) if names else "leave the name out"
        raise InputError(f"there is no kernel {wanted!r}", fix=fix)
    if wanted is None and len(names) > 1:
        raise InputError(f"there are {len(names)} kernels", fix=f"name one of {brief(names)}")
    return wanted or "".join(names)


def _only_kernel(lines: list[str], name: str) -> list[str]:
    """Other lines are left empty, so that these keep their numbers."""
    start = next((at for at, line in enumerate(lines) if line.startswith(f"{name}:")), None)
    if not name or start is None:
        return lines
    ends = (at for at in range(start, len(lines)) if _ENDS_KERNEL.match(lines[at]))
    return [""] * start + lines[start : next(ends, len(lines))]


def _places(lines: list[str]) -> list[Location | None]:
    files: dict[str, str] = {}
    places, place = [], None
    for line in lines:
        if found := _FILE.match(line):
            files[found[1]] = os.path.join(found[2] or "", found[3])
        elif found := _LOC.match(line):
            place = Location(files.get(found[1], "?"), int(found[2])) if int(found[2]) else None
        places.append(place)
    return places


def _needs(text: str, name: str) -> Needs:
    metadata = text.partition(".amdgpu_metadata")[2]
    for entry in _METADATA_ENTRY.split(metadata)[1:]:
        fields = dict(_METADATA_FIELD.findall("    " + entry))
        if fields.get("name") == name:
            keys = ("max_flat_workgroup_size", "wavefront_size", "vgpr_count", "sgpr_count")
            values = [fields.get(key, "") for key in (*keys, "group_segment_fixed_size")]
            return Needs(*(int(each) if re.fullmatch(r"\d{1,9}", each) else 0 for each in values))
    return Needs()
