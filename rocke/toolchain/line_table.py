"""Adds a DWARF 4 line table to a linked code object of one kernel. Nothing that is loaded moves."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rocke.toolchain import elf
from rocke.toolchain.listing import kernel_symbol

_VERSION = 4
_ADDRESS_BYTES = 8
_TAG_COMPILE_UNIT, _TAG_SUBPROGRAM = 0x11, 0x2E
_AT_NAME, _AT_STMT_LIST, _AT_LOW_PC, _AT_HIGH_PC, _AT_PRODUCER = 0x03, 0x10, 0x11, 0x12, 0x25
_FORM_ADDR, _FORM_DATA4, _FORM_STRING, _FORM_SEC_OFFSET = 0x01, 0x06, 0x08, 0x17
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = 1, 2, 3, 4
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_OPERAND_COUNTS = bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])  # Of the standard opcodes.

_NAME_AND_RANGE = (_AT_NAME, _FORM_STRING, _AT_LOW_PC, _FORM_ADDR, _AT_HIGH_PC, _FORM_DATA4)
_UNIT_ONLY = (_AT_STMT_LIST, _FORM_SEC_OFFSET, _AT_PRODUCER, _FORM_STRING)
# Each has its number, its tag, whether it has children, and its attributes.
_ABBREVIATIONS = bytes(
    [
        *(1, _TAG_COMPILE_UNIT, 1, *_NAME_AND_RANGE, *_UNIT_ONLY, 0, 0),
        *(2, _TAG_SUBPROGRAM, 0, *_NAME_AND_RANGE, 0, 0),
        0,
    ]
)


class Row(NamedTuple):
    offset: int
    """Of an instruction, from the kernel's start."""
    file: str
    line: int
    """0 if it has none."""


def add_line_table(binary: bytes, rows: Sequence[Row]) -> bytes:
    file = elf.ElfFile(binary, "the code object")
    kernel = kernel_symbol(file)
    files = list(dict.fromkeys(row.file for row in rows if row.line)) or ["kernel"]
    code_range = struct.pack("<QI", kernel.value, kernel.size)
    unit = b"\1" + _string(files[0]) + code_range + struct.pack("<I", 0) + _string("rocke")
    function = b"\2" + kernel.name + b"\0" + code_range
    ranges = struct.pack("<HIBB4x4Q", 2, 0, _ADDRESS_BYTES, 0, kernel.value, kernel.size, 0, 0)
    sections = {
        b".debug_abbrev": _ABBREVIATIONS,
        b".debug_info": _sized(
            struct.pack("<HIB", _VERSION, 0, _ADDRESS_BYTES) + unit + function + b"\0"
        ),
        b".debug_aranges": _sized(ranges),
        b".debug_line": _sized(_line_header(files) + _line_program(rows, files, kernel)),
    }
    return _with_sections(file, sections)


def _line_header(files: list[str]) -> bytes:
    # The least instruction, operations in one, `is_stmt`, and the unused range of special opcodes.
    parameters = struct.pack("<BBBbBB", 1, 1, 1, -5, 14, len(_OPERAND_COUNTS) + 1)
    no_folders = b"\0"
    names = b"".join(_string(name) + bytes(3) for name in files) + b"\0"
    return struct.pack("<H", _VERSION) + _sized(parameters + _OPERAND_COUNTS + no_folders + names)


def _line_program(rows: Sequence[Row], files: list[str], kernel: elf.SymbolEntry) -> bytes:
    program = bytearray(_extended(_SET_ADDRESS, struct.pack("<Q", kernel.value)))
    state = Row(0, files[0], 1)
    for index, row in enumerate(rows):
        row = row._replace(file=row.file or state.file)
        if index and (row.file, row.line) == (state.file, state.line):
            continue
        if row.file != state.file:
            program += bytes([_SET_FILE]) + _leb128(files.index(row.file) + 1)
        program += bytes([_ADVANCE_PC]) + _leb128(row.offset - state.offset)
        program += bytes([_ADVANCE_LINE]) + _leb128(row.line - state.line) + bytes([_COPY])
        state = row
    program += bytes([_ADVANCE_PC]) + _leb128(kernel.size - state.offset)
    return bytes(program + _extended(_END_SEQUENCE, b""))


def _leb128(value: int) -> bytes:
    """The signed form. For a value that is not negative, it reads as the unsigned form too."""
    encoded = bytearray()
    while not -64 <= value < 64:
        encoded.append(0x80 | (value & 0x7F))
        value >>= 7
    return bytes([*encoded, value & 0x7F])


def _extended(opcode: int, operand: bytes) -> bytes:
    return bytes([0, len(operand) + 1, opcode]) + operand


def _sized(content: bytes) -> bytes:
    return struct.pack("<I", len(content)) + content


def _string(text: str) -> bytes:
    return os.fsencode(text) + b"\0"


def _with_sections(file: elf.ElfFile, contents: Mapping[bytes, bytes]) -> bytes:
    """The contents, the sections' names and the section table follow the old file."""
    data, sections = bytearray(file.data), list(file.sections)
    old_names = sections[file.header.names_section]
    names = bytearray(file.content(old_names))
    for name, content in contents.items():
        sections.append(
            elf.Section(
                name_offset=len(names),
                type=elf.SHT_PROGBITS,
                flags=0,
                address=0,
                offset=len(data),
                size=len(content),
                link=0,
                info=0,
                alignment=1,
                entry_bytes=0,
            )
        )
        names += name + b"\0"
        data += content
    sections[file.header.names_section] = old_names._replace(offset=len(data), size=len(names))
    data += names
    data += bytes(-len(data) % 8)
    header = file.header._replace(sections_offset=len(data), section_count=len(sections))
    elf.HEADER.pack_into(data, 0, *header)
    return bytes(data) + b"".join(elf.SECTION.pack(*section) for section in sections)
