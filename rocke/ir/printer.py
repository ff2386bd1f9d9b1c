"""The tile IR as `.rk` text."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from rocke.dtypes import DType
from rocke.errors import Location
from rocke.ir.module import FORMAT_VERSION, Module
from rocke.ir.nodes import Block, Op, Value

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_]+")
_BARE_LITERALS = (DType.I32, DType.FP32, DType.BOOL)


def print_module(
    module: Module, locations: bool = True, remark: Callable[[Value], str] | None = None
) -> str:
    """`remark` adds a comment for each result, as dumps between passes do."""
    return _Printer(locations, remark).text(module)


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name)


def _attribute(value: Any) -> str:
    if type(value) is tuple:
        return f"[{', '.join(map(_attribute, value))}]"
    return json.dumps(value) if type(value) is str else str(value)


class _Printer:
    def __init__(self, locations: bool, remark: Callable[[Value], str] | None) -> None:
        self.locations, self.remark = locations, remark
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()
        self.repeats: dict[str, int] = {}
        self.lines: list[str] = []

    def text(self, module: Module) -> str:
        function, lines = module.function, self.lines
        lines.append(f"rocke {FORMAT_VERSION}")
        lines += [f"target {json.dumps(module.target)}"] * bool(module.target)
        lines += [f"catalog {json.dumps(text)}" for text in module.catalogs]
        if module.options:
            lines.append(f"options({', '.join(f'{k}={v}' for k, v in module.options.items())})")
        lines += ["", f"kernel @{_quoted(function.name)}("]
        lines += [f"    {self._define(value)}: {value.type}," for value in function.parameters]
        lines.append(f"){self._place(function.at)}")
        for tensor, part, kind, axis, value in module.assumed:
            details = f", axis={axis}" * (kind != "small") + f", value={value}" * bool(value)
            lines.append(f"assume {kind}(%{_quoted(tensor)}.{part}{details})")
        lines.append("{")
        self._block(function.body, 1)
        return "\n".join([*lines, "}", ""])

    def _define(self, value: Value) -> str:
        name = value.name
        while not name or name in self.taken:
            self.repeats[value.name] = count = self.repeats.get(value.name, 0) + 1
            name = f"{value.name}_{count}" if value.name else str(count)
        self.taken.add(name)
        self.names[value] = f"%{_quoted(name)}"
        return self.names[value]

    def _use(self, value: Value) -> str:
        if value.constant is None:
            return self.names[value]
        text = repr(value.constant).lower()
        return text if value.tile.dtype in _BARE_LITERALS else f"{value.tile.dtype}({text})"

    def _place(self, at: Location | None) -> str:
        if not (at and self.locations):
            return ""
        return f" at({json.dumps(os.path.basename(at.file))}, {at.line}, {at.column})"

    def _block(self, block: Block, depth: int) -> None:
        for op in block.ops:
            self._op(op, depth)
        if block.yields:
            self.lines.append(f"{'  ' * depth}yield {', '.join(map(self._use, block.yields))}")

    def _op(self, op: Op, depth: int) -> None:
        arguments = [*map(self._use, op.operands)]
        arguments += [f"{key}={_attribute(value)}" for key, value in op.attrs.items()]
        line = f"{op.name if '.' in op.name else f'tile.{op.name}'}({', '.join(arguments)})"
        if op.results:
            types = ", ".join(str(value.type) for value in op.results)
            line = f"{', '.join(map(self._define, op.results))} = {line} : {types}"
        line = "  " * depth + line + self._place(op.at)
        remarks = self._remarks(op.results)
        for index, block in enumerate(op.blocks):
            names = f" ({', '.join(map(self._define, block.arguments))})" * bool(block.arguments)
            self.lines.append(f"{line}{' else' * index}{names} {{")
            self._block(block, depth + 1)
            line = "  " * depth + "}"
        self.lines.append(line + remarks)

    def _remarks(self, results: Sequence[Value]) -> str:
        notes = [note for value in results if self.remark and (note := self.remark(value))]
        return f"  // {'; '.join(notes)}" if notes else ""
