"""Links one AMDGPU object into a code object, laid out as `ld.lld -shared` lays it out.

A kernel needs little from a linker: its references are all relative, so none is left for the
loader. Anything more (a GOT, an absolute address, an undefined symbol) is refused. Sections that
are not loaded, such as debug information, are dropped.
"""

import struct
from itertools import groupby
from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.errors import CompileError
from rocke.integers import align_up
from rocke.toolchain import elf, symbol_tables as tables
from rocke.toolchain.code_object import without_fixed_xnack
from rocke.toolchain.listing import without_listing

_PAGE_BYTES = 0x1000
_PT_LOAD, _PT_DYNAMIC, _PT_NOTE, _PT_PHDR = 1, 2, 4, 6
_PT_GNU_STACK, _PT_GNU_RELRO = 0x6474E551, 0x6474E552
_EXECUTE, _WRITE, _READ = 1, 2, 4
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_GNU_HASH = 4, 5, 6, 10, 11, 0x6FFFFEF5
_DYNAMIC_ENTRY = struct.Struct("<QQ")
_DESCRIPTOR_ENTRY_OFFSET = 16
_STT_SECTION = 3
_STV_DEFAULT, _STV_PROTECTED = 0, 3

# R_AMDGPU_REL32, REL64, REL32_LO and REL32_HI: the field's bytes, and the distance's first bit.
_RELATIVE_RELOCATIONS = {4: (4, 0), 5: (8, 0), 10: (4, 0), 11: (4, 32)}


class _SectionKind(NamedTuple):
    segment: str
    """Empty for a section that is not loaded."""
    type: int
    flags: int
    alignment: int = 1
    entry_bytes: int = 0
    link: str = ""


_READ_ONLY = elf.SHF_ALLOC
_WRITABLE = elf.SHF_ALLOC | elf.SHF_WRITE
_EXECUTABLE = elf.SHF_ALLOC | elf.SHF_EXECINSTR
# In file order.
_SECTIONS = {
    ".note": _SectionKind("constants", elf.SHT_NOTE, _READ_ONLY),
    ".dynsym": _SectionKind(
        "constants",
        elf.SHT_DYNSYM,
        _READ_ONLY,
        alignment=8,
        entry_bytes=elf.SYMBOL.size,
        link=".dynstr",
    ),
    ".gnu.hash": _SectionKind(
        "constants", elf.SHT_GNU_HASH, _READ_ONLY, alignment=8, link=".dynsym"
    ),
    ".hash": _SectionKind(
        "constants", elf.SHT_HASH, _READ_ONLY, alignment=4, entry_bytes=4, link=".dynsym"
    ),
    ".dynstr": _SectionKind("constants", elf.SHT_STRTAB, _READ_ONLY),
    ".rodata": _SectionKind("constants", elf.SHT_PROGBITS, _READ_ONLY),
    ".text": _SectionKind("code", elf.SHT_PROGBITS, _EXECUTABLE),
    ".dynamic": _SectionKind(
        "relro",
        elf.SHT_DYNAMIC,
        _WRITABLE,
        alignment=8,
        entry_bytes=_DYNAMIC_ENTRY.size,
        link=".dynstr",
    ),
    ".relro_padding": _SectionKind("relro", elf.SHT_NOBITS, _WRITABLE),
    ".data": _SectionKind("variables", elf.SHT_PROGBITS, _WRITABLE),
    ".bss": _SectionKind("variables", elf.SHT_NOBITS, _WRITABLE),
    ".symtab": _SectionKind(
        "", elf.SHT_SYMTAB, flags=0, alignment=8, entry_bytes=elf.SYMBOL.size, link=".strtab"
    ),
    ".shstrtab": _SectionKind("", elf.SHT_STRTAB, flags=0),
    ".strtab": _SectionKind("", elf.SHT_STRTAB, flags=0),
}
_FROM_INPUT = (".note", ".rodata", ".text", ".data", ".bss")


class _Output:
    """A section of the linked file."""

    def __init__(self, name: str) -> None:
        self.name = name
        kind = _SECTIONS[name]
        self.segment = kind.segment
        self.type = kind.type
        self.flags = kind.flags
        self.alignment = kind.alignment
        self.entry_bytes = kind.entry_bytes
        self.link = kind.link
        self.content = bytearray()
        self.index = self.address = self.offset = self.info = 0

    @property
    def file_bytes(self) -> int:
        return 0 if self.type == elf.SHT_NOBITS else len(self.content)

    def append(self, content: bytes, alignment: int) -> int:
        self.alignment = max(self.alignment, alignment)
        start = align_up(len(self.content), max(alignment, 1))  # ELF writes 0 for no alignment.
        self.content += bytes(start - len(self.content)) + content
        return start


def finish(output: bytes, target: ArchTarget, *, is_patched: bool = False) -> bytes:
    """A compiler's output as a code object: linked, if it needs that, and without its listing."""
    file = elf.ElfFile(output, "the compiler's output")
    needs_linking = is_patched or file.header.type == elf.ET_REL
    return without_fixed_xnack(link(output) if needs_linking else without_listing(file), target)


def link(relocatable: bytes) -> bytes:
    """Link one object; or link again a file whose code has grown and refers to nothing outside."""
    return _Linker(elf.ElfFile(relocatable, "the compiler's object")).link()


def _output_name(section: elf.Section) -> str:
    if section.type == elf.SHT_NOTE:
        return ".note"
    if section.flags & elf.SHF_WRITE:
        return ".bss" if section.type == elf.SHT_NOBITS else ".data"
    return ".text" if section.flags & elf.SHF_EXECINSTR else ".rodata"


def _is_input(source: elf.ElfFile, index: int) -> bool:
    """Whether a section is loaded. In a file that was linked before, the tables are made anew."""
    if source.header.type != elf.ET_REL:
        return index > 0 and index in (source.section_index(name.encode()) for name in _FROM_INPUT)
    return bool(source.sections[index].flags & elf.SHF_ALLOC)


def _is_exported(symbol: elf.SymbolEntry) -> bool:
    return not symbol.is_local and symbol.visibility in (_STV_DEFAULT, _STV_PROTECTED)


class _Linker:
    def __init__(self, source: elf.ElfFile) -> None:
        self.source = source
        self.symbols = source.symbols()
        loaded = {i: section for i, section in enumerate(source.sections) if _is_input(source, i)}
        needed = {_output_name(section) for section in loaded.values()}
        self.outputs = {
            name: _Output(name) for name in _SECTIONS if name in needed or name not in _FROM_INPUT
        }
        for index, output in enumerate(self.outputs.values(), start=1):
            output.index = index
        self.places: dict[int, tuple[_Output, int]] = {}
        for index, section in loaded.items():
            output = self.outputs[_output_name(section)]
            content = bytes(section.size) if output.name == ".bss" else source.content(section)
            self.places[index] = output, output.append(content, section.alignment)

    def link(self) -> bytes:
        # The tables hold addresses, but their sizes do not depend on them.
        self._fill_tables()
        self._assign_addresses()
        self._fill_tables()
        for section in self.source.sections:
            if section.type == elf.SHT_RELA and section.info in self.places:
                self._relocate(section)
        if self.source.header.type != elf.ET_REL:
            self._point_descriptors_at_code()
        return self._write()

    def _point_descriptors_at_code(self) -> None:
        """Set each kernel descriptor's entry, in a linked file that has lost its relocations."""
        by_name = {symbol.name: symbol for symbol in self.symbols}
        for name, symbol in by_name.items():
            if name.endswith(b".kd"):
                descriptor = self._placed(symbol)
                code = self._placed(by_name[name.removesuffix(b".kd")])
                output, _ = self.places[symbol.section]
                place = descriptor.value - output.address + _DESCRIPTOR_ENTRY_OFFSET
                struct.pack_into("<q", output.content, place, code.value - descriptor.value)

    def _placed(self, symbol: elf.SymbolEntry) -> elf.SymbolEntry:
        if symbol.section == elf.SHN_ABS:
            return symbol
        if symbol.section not in self.places:
            raise CompileError(
                f"cannot link: {symbol.name.decode(errors='replace')} is used but not defined",
                fix="define it in the same module: kernels are linked with no library",
            )
        output, start = self.places[symbol.section]
        offset = symbol.value - self.source.sections[symbol.section].address
        return symbol._replace(section=output.index, value=output.address + start + offset)

    def _fill_tables(self) -> None:
        kept = [
            self._placed(symbol)
            for symbol in self.symbols
            if symbol.type != _STT_SECTION
            and (symbol.section in self.places or symbol.section == elf.SHN_ABS)
        ]
        exported = [symbol for symbol in kept if _is_exported(symbol)]
        local = [s._replace(info=s.type) for s in kept if not _is_exported(s)]
        names = tables.StringTable(symbol.name for symbol in kept)
        exported_names = tables.StringTable(symbol.name for symbol in exported)
        hashed = tables.in_gnu_hash_order(exported)
        self.section_names = tables.StringTable(name.encode() for name in self.outputs)
        outputs = self.outputs
        dynamic = [
            (_DT_SYMTAB, outputs[".dynsym"].address),
            (_DT_SYMENT, elf.SYMBOL.size),
            (_DT_STRTAB, outputs[".dynstr"].address),
            (_DT_STRSZ, len(exported_names.content)),
            (_DT_GNU_HASH, outputs[".gnu.hash"].address),
            (_DT_HASH, outputs[".hash"].address),
            (0, 0),
        ]
        outputs[".dynsym"].content[:] = tables.symbol_table(hashed, exported_names)
        outputs[".gnu.hash"].content[:] = tables.gnu_hash_table(hashed)
        outputs[".hash"].content[:] = tables.sysv_hash_table(hashed)
        outputs[".dynstr"].content[:] = exported_names.content
        outputs[".dynamic"].content[:] = b"".join(_DYNAMIC_ENTRY.pack(*pair) for pair in dynamic)
        outputs[".symtab"].content[:] = tables.symbol_table(local + exported, names)
        outputs[".shstrtab"].content[:] = self.section_names.content
        outputs[".strtab"].content[:] = names.content
        # `info` counts a symbol table's local entries, the null one included.
        outputs[".dynsym"].info = 1
        outputs[".symtab"].info = len(local) + 1

    def _assign_addresses(self) -> None:
        address = offset = elf.HEADER.size + len(self._segment_table())
        segment = "constants"
        for output in self.outputs.values():
            if output.segment and output.segment != segment:
                # A new page in memory, at the same place within it, so the file needs no gap.
                address = align_up(address, _PAGE_BYTES) + address % _PAGE_BYTES
                segment = output.segment
            address = align_up(address, output.alignment)
            if output.name == ".relro_padding":
                output.content = bytearray(-address % _PAGE_BYTES)
            if not output.segment:
                offset = align_up(offset, output.alignment)
            elif output.type != elf.SHT_NOBITS or output is self._segments()[segment][0]:
                offset += (address - offset) % _PAGE_BYTES
            output.address = address if output.segment else 0
            output.offset = offset
            offset += output.file_bytes
            if output.name != ".relro_padding":
                address += len(output.content)

    def _relocate(self, relocations: elf.Section) -> None:
        output, start = self.places[relocations.info]
        entries = elf.RELOCATION.iter_unpack(self.source.content(relocations))
        for offset, kind, symbol_index, addend in entries:
            symbol = self._placed(self.symbols[symbol_index])
            if kind not in _RELATIVE_RELOCATIONS:
                raise CompileError(
                    f"cannot link: {symbol.name.decode(errors='replace') or 'a variable'} needs"
                    f" an address from the loader (relocation type {kind})",
                    fix="give it internal linkage, and keep no pointers in constants",
                )
            field_bytes, shift = _RELATIVE_RELOCATIONS[kind]
            place = start + offset
            distance = symbol.value + addend - (output.address + place)
            field = (distance >> shift) % (1 << (8 * field_bytes))
            output.content[place : place + field_bytes] = field.to_bytes(field_bytes, "little")

    def _segments(self) -> dict[str, list[_Output]]:
        groups = groupby(self.outputs.values(), key=lambda output: output.segment)
        return {segment: list(members) for segment, members in groups if segment}

    def _segment_table(self) -> bytes:
        def entry(kind: int, access: int, members: list[_Output], alignment: int) -> bytes:
            first = members[0]
            last = members[-1]
            offset = first.offset
            address = first.address
            if kind == _PT_LOAD and first.segment == "constants":
                offset = address = 0  # the headers are loaded too
            sizes = (
                last.offset + last.file_bytes - offset,
                last.address + len(last.content) - address,
            )
            return elf.SEGMENT.pack(kind, access, offset, address, address, *sizes, alignment)

        segments = self._segments()
        entries = []
        for members in segments.values():
            flags = members[0].flags
            access = _READ
            if flags & elf.SHF_WRITE:
                access |= _WRITE
            if flags & elf.SHF_EXECINSTR:
                access |= _EXECUTE
            entries.append(entry(_PT_LOAD, access, members, _PAGE_BYTES))
        entries.append(entry(_PT_DYNAMIC, _READ | _WRITE, [self.outputs[".dynamic"]], 8))
        entries.append(entry(_PT_GNU_RELRO, _READ, segments["relro"], 1))
        entries.append(elf.SEGMENT.pack(_PT_GNU_STACK, _READ | _WRITE, *[0] * 6))
        if note := self.outputs.get(".note"):
            entries.append(entry(_PT_NOTE, _READ, [note], note.alignment))
        start = elf.HEADER.size
        size = (len(entries) + 1) * elf.SEGMENT.size
        itself = elf.SEGMENT.pack(_PT_PHDR, _READ, start, start, start, size, size, 8)
        return b"".join([itself, *entries])

    def _write(self) -> bytes:
        segment_table = self._segment_table()
        image = bytearray(elf.HEADER.size) + segment_table
        section_table = bytearray(elf.SECTION.size)
        for output in self.outputs.values():
            image += bytes(output.offset - len(image)) + output.content[: output.file_bytes]
            section_table += elf.SECTION.pack(
                self.section_names.offsets[output.name.encode()],
                output.type,
                output.flags,
                output.address,
                output.offset,
                len(output.content),
                self.outputs[output.link].index if output.link else 0,
                output.info,
                output.alignment,
                output.entry_bytes,
            )
        image += bytes(-len(image) % 8)
        header = self.source.header._replace(
            type=elf.ET_DYN,
            segments_offset=elf.HEADER.size,
            segment_bytes=elf.SEGMENT.size,
            segment_count=len(segment_table) // elf.SEGMENT.size,
            sections_offset=len(image),
            section_count=len(self.outputs) + 1,
            names_section=self.outputs[".shstrtab"].index,
        )
        elf.HEADER.pack_into(image, 0, *header)
        return bytes(image + section_table)
