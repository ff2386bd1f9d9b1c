"""The instructions of a code object, from the listing that LLVM writes into it.

With the feature `dumpcode`, the run that encodes a kernel also records each instruction's text and
words. Those words are compared with the code, and branch targets are read from the code itself, so
the text describes the very bytes that ship.
"""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from rocke.errors import CompileError
from rocke.toolchain import elf

SECTION = b".AMDGPU.disasm"
WORD_BYTES = 4

_STT_FUNC = 2
_ALIGNMENT_NOP = bytes.fromhex("000080bf")
_LABEL = '""'  # LLVM prints no names for labels when it writes an object. Old releases do.
_NAMED_LABEL = re.compile(r"\.L\w+")
_SHORT_BRANCHES = ("s_branch", "s_cbranch")
_READS_PC = ("s_getpc_b64", "s_get_pc_i64")


class Line(NamedTuple):
    text: str
    offset: int
    size: int
    origin: int = 0
    """For an instruction that holds the distance of a branch: where that distance starts."""
    target: int | None = None

    @property
    def is_short_branch(self) -> bool:
        return self.text.startswith(_SHORT_BRANCHES)


def _unverifiable(cause: str) -> CompileError:
    return CompileError(
        f"the code object cannot be verified: {cause}",
        fix="use another toolchain; `rocke doctor` lists them",
    )


def kernel_symbol(file: elf.ElfFile) -> elf.SymbolEntry:
    functions = [symbol for symbol in file.symbols() if symbol.type == _STT_FUNC]
    if len(functions) != 1:
        raise _unverifiable(f"it has {len(functions)} functions, where one kernel was expected")
    return functions[0]


def kernel_code(file: elf.ElfFile) -> bytes:
    symbol = kernel_symbol(file)
    section = file.sections[symbol.section]
    start = symbol.value - section.address
    return file.content(section)[start : start + symbol.size]


def read_listing(file: elf.ElfFile) -> list[Line]:
    """Each instruction of the file's only kernel."""
    section = file.section_index(SECTION)
    if not section:
        raise _unverifiable("the compiler wrote no listing of its instructions")
    code = kernel_code(file)
    lines: list[Line] = []
    offset = last_pc = 0
    for entry in file.content(file.sections[section]).decode().split("\n"):
        text, _, digits = entry.partition(";")
        if not digits:
            continue
        text = _NAMED_LABEL.sub(_LABEL, text.strip())
        listed = bytes.fromhex("".join(reversed(digits.split())))[::-1]  # Little-endian words.
        while listed != _ALIGNMENT_NOP and code.startswith(_ALIGNMENT_NOP, offset):
            offset += WORD_BYTES
        line = Line(text, offset, len(listed))
        actual = code[offset : offset + line.size]
        offset += line.size
        if _LABEL in text and len(actual) == line.size:
            line = _with_target(line, actual, last_pc)
            actual = _without_distance(line, actual)
        elif text.startswith(_READS_PC):
            last_pc = offset
        if actual != listed:
            raise _unverifiable(f"its bytes at {line.offset:#x} are not those of `{text}`")
        lines.append(line)
    if code[offset:].replace(_ALIGNMENT_NOP, b""):
        raise _unverifiable(f"its code from {offset:#x} on is not in the listing")
    return lines


def _with_target(line: Line, encoded: bytes, last_pc: int) -> Line:
    end = line.offset + line.size
    if line.is_short_branch:
        (words,) = struct.unpack_from("<h", encoded)
        return line._replace(origin=end, target=end + words * WORD_BYTES)
    if line.text.endswith(">>32"):  # The high word of a long branch's distance is only its sign.
        return line
    origin = end if line.text.startswith("s_add_pc") else last_pc
    (distance,) = struct.unpack_from("<i", encoded, WORD_BYTES)
    return line._replace(origin=origin, target=origin + distance)


def _without_distance(line: Line, encoded: bytes) -> bytes:
    """A branch's bytes with a distance of zero, as LLVM lists it before it knows better."""
    if line.is_short_branch:
        return bytes(2) + encoded[2:]
    return encoded[:WORD_BYTES].ljust(line.size, b"\0")


def row(line: Line, encoded: bytes) -> str:
    """An instruction as LLVM lists it."""
    if _LABEL in line.text:
        encoded = _without_distance(line, encoded)
    words = struct.unpack(f"<{len(encoded) // WORD_BYTES}I", encoded)
    return f"{line.text} ; {' '.join(map('{:08X}'.format, words))}"


def has_relative_addresses(lines: list[Line]) -> bool:
    """Whether the code reads its own address for anything but a long branch."""
    origins = {line.origin for line in lines if line.target is not None}
    reads = (line for line in lines if line.text.startswith(_READS_PC))
    return any(line.offset + line.size not in origins for line in reads)


def as_assembly(lines: list[Line]) -> str:
    """The instructions, with a label for each branch target."""
    targets = sorted({line.target for line in lines if line.target is not None}, reverse=True)
    rows = []
    for line in lines:
        while targets and targets[-1] <= line.offset:  # It may be the padding before this line.
            rows.append(f".L{targets.pop()}:")
        text = line.text
        if line.target is not None:
            text = text.replace(_LABEL, f".L{line.target}", 1).replace(_LABEL, ".Lpc")
        rows.append(text)
    return "\n".join([*rows, *(f".L{target}:" for target in targets)])


def without_listing(file: elf.ElfFile) -> bytes:
    """A linked file with its listing emptied. That lies after all that is loaded."""
    if not file.section_index(SECTION):
        return file.data
    listing = file.sections[file.section_index(SECTION)]
    cut = listing.size - listing.size % 8  # The tables after it stay aligned.
    data = bytearray(file.data)
    data[listing.offset : listing.offset + listing.size] = bytes(listing.size - cut)
    header = file.header._replace(sections_offset=file.header.sections_offset - cut)
    elf.HEADER.pack_into(data, 0, *header)
    for index, section in enumerate(file.sections):
        if section is listing:
            section = section._replace(size=0)
        elif section.offset > listing.offset and not (section.flags & elf.SHF_ALLOC):
            section = section._replace(offset=section.offset - cut)
        elf.SECTION.pack_into(data, header.sections_offset + index * elf.SECTION.size, *section)
    return bytes(data)
