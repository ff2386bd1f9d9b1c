"""A built kernel's machine code, with the source line of each instruction."""

from __future__ import annotations

import os
from difflib import SequenceMatcher

from rocke.errors import Location
from rocke.ir.lane import LaneKernel
from rocke.ir.module import Module
from rocke.jit.emitters import emitter
from rocke.timing.assembly import Listing, read_assembly
from rocke.toolchain import Toolchain


def listing_of(module: Module, kernel: LaneKernel, toolchain: Toolchain, isa: str) -> Listing:
    """The instructions are those of `isa`. If it has no lines, a second compile supplies them."""
    listing = read_assembly(isa)
    places = listing.places
    if not kernel.line_tables:
        with_lines = kernel._replace(line_tables=True)
        text = emitter(toolchain.source).emit(with_lines, toolchain.llvm_version)
        places = _matched_places(listing, read_assembly(toolchain.assembly(text, kernel.target)))
    lines = {
        _key(op.at): Location(op.at.file, op.at.line, text=op.at.text)
        for op in module.function.body.walk()
        if op.at
    }
    return listing._replace(places=[at and lines.get(_key(at), at) for at in places])


def _key(at: Location) -> tuple[str, int]:
    return os.path.basename(at.file), at.line


def _matched_places(listing: Listing, other: Listing) -> list[Location | None]:
    """An instruction that `other` lacks, as rocke added it, continues the line before."""
    texts = [instruction.text for instruction in listing.program.instructions]
    other_texts = [instruction.text for instruction in other.program.instructions]
    if texts == other_texts:
        return other.places
    places: list[Location | None] = []
    for start, other_start, size in SequenceMatcher(None, texts, other_texts).get_matching_blocks():
        places += [places[-1] if places else None] * (start - len(places))
        places += other.places[other_start : other_start + size]
    return places
