"""The numbered metadata of a module, source positions among it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from rocke.errors import Location
from rocke.ir.names import printable

_MAX_COLUMN = 65535
_PLAIN_BYTES = frozenset(range(ord(" "), ord("~") + 1)) - frozenset(b'"\\;')


class Metadata:
    """The simulator always reads source positions. Only `line_tables` puts them in the object."""

    def __init__(
        self, symbol: str, at: Location | None, module_flags: Sequence[str], line_tables: bool
    ) -> None:
        self._at = at
        self._line_tables = line_tables
        self._numbers: dict[str, str] = {}
        self._suffixes: dict[Location, str] = {}
        file = self._file(at)
        kind = "LineTablesOnly" if line_tables else "NoDebug"
        self._unit = self.node(
            f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, emissionKind: {kind})"
        )
        type = self.node(f"!DISubroutineType(types: {self.node('!{}')})")
        self.subprogram = self.node(
            f'distinct !DISubprogram(name: "{symbol}", file: {file}, type: {type},'
            f" spFlags: DISPFlagDefinition, unit: {self._unit})"
        )
        flags = ['!{i32 2, !"Debug Info Version", i32 3}', *module_flags]
        self._flags = [self.node(flag) for flag in flags]

    def node(self, text: str) -> str:
        """The reference, such as `!3`, to the metadata with this text."""
        return self._numbers.setdefault(text, f"!{len(self._numbers)}")

    def debug_suffix(self, at: Location | None) -> str:
        """What follows an instruction to give it a source position."""
        if at is None:
            return ""
        if at not in self._suffixes:
            scope = self.subprogram
            if self._at and at.file != self._at.file:
                scope = self.node(
                    f"!DILexicalBlockFile(scope: {scope}, file: {self._file(at)}, discriminator: 0)"
                )
            column = min(at.column, _MAX_COLUMN)
            location = self.node(f"!DILocation(line: {at.line}, column: {column}, scope: {scope})")
            self._suffixes[at] = f", !dbg {location}"
        return self._suffixes[at]

    def lines(self) -> list[str]:
        return [
            f"!llvm.dbg.cu = !{{{self._unit}}}",
            f"!llvm.module.flags = !{{{', '.join(self._flags)}}}",
            *(f"{number} = {text}" for text, number in self._numbers.items()),
        ]

    def _file(self, at: Location | None) -> str:
        name = printable(os.path.basename(at.file) if at else "kernel").replace('"', "_")
        # A profiler must find the file. Other output is the same from whichever folder it is built.
        folder = os.path.dirname(os.path.abspath(at.file)) if at and self._line_tables else ""
        return self.node(f'!DIFile(filename: "{name}", directory: "{_escaped(folder)}")')


def _escaped(path: str) -> str:
    return "".join(
        chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:02X}" for byte in os.fsencode(path)
    )
