"""The numbered metadata of a module, source positions among it."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.errors import Location
from rocke.ir.names import file_label

_MAX_COLUMN = 65535


class Metadata:
    """The simulator always reads source positions. Only `line_tables` lets them reach assembly."""

    def __init__(
        self, symbol: str, at: Location | None, module_flags: Sequence[str], line_tables: bool
    ) -> None:
        self._at = at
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
        name = file_label(at.file) if at else "kernel"
        return self.node(f'!DIFile(filename: "{name}", directory: "")')
