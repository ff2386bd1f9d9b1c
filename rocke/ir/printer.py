"""The tile IR as `.rk` text."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator

from rocke.dtypes import DType
from rocke.errors import Location
from rocke.ir.assumptions import Assumption
from rocke.ir.attributes import as_text
from rocke.ir.module import FORMAT_VERSION, Module
from rocke.ir.nodes import Block, Op, Value

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_]+")
_BARE_LITERALS = (DType.I32, DType.FP32, DType.BOOL)


def print_module(module: Module, locations: bool = True) -> str:
    return _Printer(locations).text(module)


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name)


def _header(module: Module) -> Iterator[str]:
    yield f"rocke {FORMAT_VERSION}"
    if module.target:
        yield f"target {json.dumps(module.target)}"
    for text in module.catalogs:
        yield f"catalog {json.dumps(text)}"
    if module.options:
        yield f"options({', '.join(f'{key}={value}' for key, value in module.options.items())})"
    if module.after:
        yield f"after {json.dumps(module.after)}"


def _assumption(assumption: Assumption) -> str:
    arguments = [f"%{_quoted(assumption.tensor)}.{assumption.part}"]
    if assumption.kind != "small":
        arguments.append(f"axis={assumption.axis}")
    if assumption.value:
        arguments.append(f"value={assumption.value}")
    return f"assume {assumption.kind}({', '.join(arguments)})"


def _type(value: Value) -> str:
    return f"{value.type} in {as_text(value.layout)}" if value.layout else str(value.type)


class _Printer:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()
        self.repeats: dict[str, int] = {}
        self.lines: list[str] = []

    def text(self, module: Module) -> str:
        function, lines = module.function, self.lines
        lines += [*_header(module), "", f"kernel @{_quoted(function.name)}("]
        lines += [f"    {self._define(value)}: {value.type}," for value in function.parameters]
        lines.append(f"){self._place(function.at)}")
        lines += map(_assumption, module.assumed)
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
        blocks = list(op.blocks)
        for key, value in op.attrs.items():
            if isinstance(value, Block):
                blocks.append(value)
            elif key not in op.defaults or value != op.defaults[key]:
                arguments.append(f"{key}={as_text(value)}")
        line = f"{op.label}({', '.join(arguments)})"
        if op.results:
            types = ", ".join(map(_type, op.results))
            line = f"{', '.join(map(self._define, op.results))} = {line} : {types}"
        indent = "  " * depth
        line = indent + line + self._place(op.at)
        for index, block in enumerate(blocks):
            if index:
                line += " else"
            if block.arguments:
                line += f" ({', '.join(map(self._define, block.arguments))})"
            self.lines.append(f"{line} {{")
            self._block(block, depth + 1)
            line = indent + "}"
        self.lines.append(line)
