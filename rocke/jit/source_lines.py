"""The source line of each instruction of a build.

A second compile, with debug information, supplies them. The code that ships is thus the same
whether or not anybody asks.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from difflib import SequenceMatcher

from rocke.errors import Location
from rocke.ir.lane import LaneKernel
from rocke.ir.module import Module
from rocke.ir.names import file_label, printable
from rocke.jit.emitters import emitter
from rocke.machine_code.reuse import without_hints
from rocke.runtime.compiled import Build
from rocke.timing.assembly import Listing, read_assembly
from rocke.toolchain import Toolchain
from rocke.toolchain.line_table import Row, add_line_table


def listing_of(assembly: str, module: Module, kernel: LaneKernel, toolchain: Toolchain) -> Listing:
    listing = read_assembly(assembly)
    texts = (instruction.text for instruction in listing.program.instructions)
    return listing._replace(places=_places(texts, module, kernel, toolchain))


def with_line_table(build: Build, module: Module, toolchain: Toolchain) -> Build:
    assert build.lowered
    texts = (line.text for line in build.instructions)
    places = _places(texts, module, build.lowered.kernel, toolchain)
    rows = [
        Row(line.offset, os.path.abspath(at.file) if at else "", at.line if at else 0)
        for line, at in zip(build.instructions, places, strict=True)
    ]
    return build._replace(binary=add_line_table(build.binary, rows))


def annotated(assembly: str, listing: Listing) -> str:
    """With a `.loc` directive, which quotes the source, wherever the line changes."""
    lines = assembly.split("\n")
    files: dict[str, int] = {}
    previous = None
    for number, at in zip(listing.program.lines, listing.places, strict=True):
        if at == previous:
            continue
        previous = at
        if at is None:
            lines[number] = f"\t.loc 1 0\n{lines[number]}"
            continue
        declaration = ""
        if at.file not in files:
            files[at.file] = len(files) + 1
            declaration = f'\t.file {len(files)} "{file_label(at.file)}"\n'
        source = printable(f"{at}: {at.text.strip()}")
        lines[number] = (
            f"{declaration}\t.loc {files[at.file]} {at.line} ; {source}\n{lines[number]}"
        )
    return "\n".join(lines)


def _places(
    texts: Iterable[str], module: Module, kernel: LaneKernel, toolchain: Toolchain
) -> list[Location | None]:
    """An instruction that rocke added to the compiler's continues the line before."""
    text = emitter(toolchain.source).emit(kernel._replace(line_tables=True), toolchain.llvm_version)
    other = read_assembly(toolchain.assembly(text, kernel.target))
    positions = (module.function.at, *(op.at for op in module.function.body.walk()))
    lines = {
        (file_label(at.file), at.line): Location(at.file, at.line, text=at.text)
        for at in positions
        if at
    }
    other_places = [at and lines.get((os.path.basename(at.file), at.line)) for at in other.places]
    ours = list(map(_comparable, texts))
    theirs = [_comparable(instruction.text) for instruction in other.program.instructions]
    if ours == theirs:
        return other_places
    places: list[Location | None] = []
    for start, other_start, size in SequenceMatcher(None, ours, theirs).get_matching_blocks():
        places += [places[-1] if places else None] * (start - len(places))
        places += other_places[other_start : other_start + size]
    return places


def _comparable(text: str) -> str:
    """Listings name a branch's target in different ways, and hints are set after compiling."""
    words = without_hints(text).split()
    return words[0] if "branch" in words[0] else " ".join(words)
