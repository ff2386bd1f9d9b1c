"""Inserts waits, no-ops, mode switches and reuse hints into a compiler's output."""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Iterable, Mapping

from rocke.errors import CompileError
from rocke.machine_code.findings import Insertion
from rocke.toolchain import elf, listing
from rocke.toolchain.listing import WORD_BYTES, Line

_EVERY_ISA = {"s_nop 0": 0xBF800000, "v_nop": 0x7E000000}
_SEPARATE_COUNTERS = {
    "s_wait_loadcnt 0x0": 0xBFC00000,
    "s_wait_storecnt 0x0": 0xBFC10000,
    "s_wait_dscnt 0x0": 0xBFC60000,
    "s_wait_kmcnt 0x0": 0xBFC70000,
}
ENCODINGS = {
    "gfx9": {**_EVERY_ISA, "s_waitcnt vmcnt(0)": 0xBF8C0F70, "s_waitcnt lgkmcnt(0)": 0xBF8CC07F},
    "gfx11": {
        **_EVERY_ISA,
        "s_waitcnt vmcnt(0)": 0xBF8903F7,
        "s_waitcnt lgkmcnt(0)": 0xBF89FC07,
        "s_waitcnt_vscnt null, 0x0": 0xBC7C0000,
    },
    "gfx12": _EVERY_ISA | _SEPARATE_COUNTERS,
    "gfx1250": _EVERY_ISA | _SEPARATE_COUNTERS,
}
_WITH_IMMEDIATE = {"s_set_vgpr_msb": 0xBF860000, "s_wait_tensorcnt": 0xBFCB0000}
# In an instruction's first word, scaled or not (CDNA5 manual, VOP3P and VOP3PX2).
_HINT_BITS = {"matrix_a_reuse": 1 << 13, "matrix_b_reuse": 1 << 14}


def encode(text: str, isa: str) -> int:
    mnemonic, _, operand = text.partition(" ")
    if mnemonic in _WITH_IMMEDIATE:
        return _WITH_IMMEDIATE[mnemonic] | int(operand, 0)
    return ENCODINGS[isa][text]


def set_hints(
    file: elf.ElfFile, lines: list[Line], texts: Mapping[int, str]
) -> tuple[elf.ElfFile, list[Line]]:
    """Give instructions the reuse hints of their new texts. Nothing moves."""
    kernel = listing.kernel_symbol(file)
    section = file.sections[kernel.section]
    start = section.offset + kernel.value - section.address
    data, lines = bytearray(file.data), list(lines)
    for position, text in texts.items():
        offset = start + lines[position].offset
        (word,) = struct.unpack_from("<I", data, offset)
        for hint, bit in _HINT_BITS.items():
            word = word | bit if hint in text else word & ~bit
        struct.pack_into("<I", data, offset, word)
        lines[position] = lines[position]._replace(text=text)
    return elf.ElfFile(bytes(data), file.name), lines


def insert_instructions(
    file: elf.ElfFile, lines: list[Line], insertions: Iterable[Insertion], isa: str
) -> elf.ElfFile:
    """The object with the instructions in its code and in its listing, and branches adjusted.

    It must be linked afterwards, even if it was before.
    """
    if listing.has_relative_addresses(lines):
        raise CompileError(
            "this kernel needs instructions for its errata, but its code addresses constants",
            fix='use emitter="llvm", and please report this kernel',
        )
    before: dict[int, list[str]] = {}
    after: dict[int, list[str]] = {}
    for insertion in insertions:
        side = after if insertion.after else before
        side.setdefault(insertion.position, []).append(insertion.text)

    old_code = listing.kernel_code(file)
    code = bytearray()
    rows = list[str]()
    entries = []
    offsets = []  # For each old line: where a branch to it lands, and where it is.

    def add(texts: list[str]) -> None:
        for text in texts:
            encoded = encode(text, isa).to_bytes(WORD_BYTES, "little")
            code.extend(encoded)
            rows.append(listing.row(Line(text, 0, WORD_BYTES), encoded))

    for position, line in enumerate(lines):
        entries.append(len(code))
        add(before.get(position, []))
        offsets.append(len(code))
        encoded = old_code[line.offset : line.offset + line.size]
        code += encoded
        rows.append(listing.row(line, encoded))
        add(after.get(position, []))
    entries.append(len(code))

    old_offsets = [line.offset for line in lines]
    for line, offset in zip(lines, offsets, strict=True):
        if line.target is not None:
            # A distance starts at the end of an instruction: the branch, or the one that reads PC.
            source = bisect_left(old_offsets, line.origin) - 1
            origin = offsets[source] + lines[source].size
            target = entries[bisect_left(old_offsets, line.target)]
            _set_distance(code, line, offset, target - origin)

    kernel = listing.kernel_symbol(file)
    section = file.sections[kernel.section]
    text = file.content(section)
    start = kernel.value - section.address
    contents = {
        kernel.section: text[:start] + code + text[start + kernel.size :],
        file.section_index(listing.SECTION): "\n".join(rows).encode(),
        file.section_index(b".symtab"): _symbols_with_size(file, kernel, len(code)),
    }
    return file.with_contents(contents)


def _set_distance(code: bytearray, line: Line, offset: int, distance: int) -> None:
    if not line.is_short_branch:
        struct.pack_into("<i", code, offset + WORD_BYTES, distance)
    elif -(1 << 15) <= distance // WORD_BYTES < (1 << 15):
        struct.pack_into("<h", code, offset, distance // WORD_BYTES)
    else:
        raise CompileError(
            "the instructions that this kernel needs for its errata put a branch out of reach",
            fix="use smaller tiles, or a run-time loop instead of unrolling",
        )


def _symbols_with_size(file: elf.ElfFile, kernel: elf.SymbolEntry, size: int) -> bytes:
    table = bytearray(file.content(file.sections[file.section_index(b".symtab")]))
    offset = file.symbols().index(kernel) * elf.SYMBOL.size
    *fields, _ = elf.SYMBOL.unpack_from(table, offset)
    elf.SYMBOL.pack_into(table, offset, *fields, size)
    return bytes(table)
