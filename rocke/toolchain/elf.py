"""The records of a 64-bit AMDGPU ELF file, and a reader that trusts none of them."""

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rocke.errors import InputError
from rocke.integers import align_up

MAGIC = b"\x7fELF"
EM_AMDGPU = 224
ET_REL, ET_DYN = 1, 3
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH = 1, 2, 3, 4, 5
SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM, SHT_GNU_HASH = 6, 7, 8, 11, 0x6FFFFFF6
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
SHN_ABS = 0xFFF1

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SECTION = struct.Struct("<IIQQQQIIQQ")
SEGMENT = struct.Struct("<IIQQQQQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")
_NOTE = struct.Struct("<III")


class Header(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    segments_offset: int
    sections_offset: int
    flags: int
    header_bytes: int
    segment_bytes: int
    segment_count: int
    section_bytes: int
    section_count: int
    names_section: int


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_bytes: int


class SymbolEntry(NamedTuple):
    name: bytes
    info: int
    other: int
    section: int
    value: int
    size: int

    @property
    def type(self) -> int:
        return self.info & 15

    @property
    def is_local(self) -> bool:
        return (self.info >> 4) == 0

    @property
    def visibility(self) -> int:
        return self.other & 3


def damaged(name: str, cause: str) -> InputError:
    return InputError(f"{name} is {cause}", fix="copy or build the file again")


def bytes_at(data: bytes, offset: int, size: int, name: str, what: str) -> bytes:
    if offset + size > len(data):
        raise damaged(
            name, f"truncated: {what} ends at byte {offset + size}, the file at byte {len(data)}"
        )
    return data[offset : offset + size]


class ElfFile:
    """A parsed ELF file, whose sections all lie inside it. `name` is for error messages."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        if not data:
            raise damaged(name, "empty")
        if not MAGIC.startswith(data[:4]):
            raise InputError(
                f"{name} is not a code object: it does not begin as an ELF file does",
                fix="give a .hsaco file",
            )
        header = Header(*HEADER.unpack(bytes_at(data, 0, HEADER.size, name, "the ELF header")))
        if header.ident[4:6] != b"\x02\x01" or header.machine != EM_AMDGPU:
            raise InputError(
                f"{name} is an ELF file for another processor (machine {header.machine})",
                fix="give a .hsaco file built for an AMD GPU",
            )
        if header.section_bytes != SECTION.size:
            raise damaged(name, f"corrupt: its section headers have {header.section_bytes} bytes")
        table_bytes = header.section_count * SECTION.size
        table = bytes_at(data, header.sections_offset, table_bytes, name, "the section table")
        self.header = header
        self.sections = [Section(*fields) for fields in SECTION.iter_unpack(table)]
        for index, section in enumerate(self.sections):
            if section.type != SHT_NOBITS and section.offset + section.size > len(data):
                raise damaged(name, f"corrupt: section {index} lies outside the file")

    def content(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.size]

    def section_index(self, name: bytes) -> int:
        """The index of a section; 0, the null section, if there is none of this name."""
        names = self.content(self.sections[self.header.names_section])
        for index, section in enumerate(self.sections):
            if names.startswith(name + b"\0", section.name_offset):
                return index
        return 0

    def with_contents(self, contents: Mapping[int, bytes]) -> "ElfFile":
        """The file with new contents for these sections, as input to the linker."""
        data = bytearray(self.data)
        for index, content in contents.items():
            section = self.sections[index]._replace(offset=len(data), size=len(content))
            SECTION.pack_into(data, self.header.sections_offset + index * SECTION.size, *section)
            data += content
        return ElfFile(bytes(data), self.name)

    def symbols(self) -> list[SymbolEntry]:
        """The symbol table of an object that a compiler has just made."""
        table = next(section for section in self.sections if section.type == SHT_SYMTAB)
        names = self.content(self.sections[table.link])
        return [
            SymbolEntry(names[start : names.index(0, start)], *fields)
            for start, *fields in SYMBOL.iter_unpack(self.content(table))
        ]

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """The owner, type and content of each note."""
        for section in self.sections:
            content = self.content(section) if section.type == SHT_NOTE else b""
            position = 0
            while position + _NOTE.size <= len(content):
                owner_bytes, size, kind = _NOTE.unpack_from(content, position)
                owner = position + _NOTE.size
                start = owner + align_up(owner_bytes, 4)
                if start + size > len(content):
                    raise damaged(self.name, "corrupt: a note is longer than its section")
                yield (
                    content[owner : owner + owner_bytes].rstrip(b"\0"),
                    kind,
                    content[start : start + size],
                )
                position = start + align_up(size, 4)
