"""Spells a lane kernel as HIP. A comment names the source line of the statements below it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from rocke.catalog.errata import has_erratum
from rocke.errors import Location
from rocke.ir.lane import LaneKernel, LaneType, Node, Region
from rocke.ir.names import identifier, printable

from .expressions import MMA_ROLES, Expressions
from .spelling import Expression, type_name
from .variables import Variables

if TYPE_CHECKING:
    import jinja2

_LONGEST_INLINED = 60
_LONGEST_QUOTED = 80
_SIGNATURE_WIDTH = 96
_WORD = re.compile(r"\w+")
_VECTOR = re.compile(r"((?:b?f|i|u)\d+)x(\d+)")


def emit(kernel: LaneKernel, llvm_version: int) -> str:
    body = _Body(kernel, llvm_version)
    joins, widenings = sorted(body.expressions.joins), sorted(body.expressions.widenings)
    code = "\n".join(line.partition("//")[0] for line in [*body.parameters, *body.lines])
    words = set(_WORD.findall(code))
    words.update(type_name(type) for types in (*joins, *widenings) for type in types)
    words.update(type_name(_joined(parts)) for parts in joins)
    if "rk_tensor_load" in words:
        words |= {"i32x4", "i32x8", "u32x4"}
    accesses = {
        verb: {
            bits: type_name(LaneType("i32", bits // 32) if bits > 32 else LaneType(f"i{bits}"))
            for bits in (8, 16, 32, 64, 96, 128)
            if f"rk_{verb}_b{bits}" in words
        }
        for verb in ("load", "store")
    }
    words.update(type for types in accesses.values() for type in types.values())
    words.update(f"u32x{bits // 32}" for bits in accesses["store"] if bits > 32)
    vectors = {(found[1], int(found[2])) for found in map(_VECTOR.fullmatch, words) if found}
    return _template().render(
        kernel=kernel,
        name=printable(kernel.name),
        symbol=identifier(kernel.name),
        words=words | {element for element, _ in vectors},
        vectors=sorted(vectors),
        joins=[(_joined(parts), parts) for parts in joins],
        widenings=widenings,
        intrinsics=_declared_intrinsics(kernel),
        unpacked_fp32=has_erratum(kernel.target.gfx, "packed-fma") and _has_fp32_fma(kernel),
        loads=accesses["load"],
        stores=accesses["store"],
        parameter_types=_wrapped([type_name(node.type) for node in kernel.body.parameters]),
        parameters=_wrapped(body.parameters, before="char*"),
        body=body.lines,
    )


def _declared_intrinsics(kernel: LaneKernel) -> list[tuple[str, str, str, str]]:
    """The result type, name, parameter type and LLVM name of each that is called directly."""
    calls = (node for node in kernel.body.walk() if node.op == "call" and node.attr.is_declared)
    return sorted(
        {
            (type_name(node.type), node.attr.hip, type_name(node.args[0].type), node.attr.llvm)
            for node in calls
        }
    )


def _has_fp32_fma(kernel: LaneKernel) -> bool:
    return any(node.op == "fma" and node.type.element == "f32" for node in kernel.body.walk())


@cache
def _template() -> jinja2.Template:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(os.path.dirname(__file__)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["type"] = type_name
    return environment.get_template("kernel.hip.j2")


def _joined(parts: Sequence[LaneType]) -> LaneType:
    return LaneType(parts[0].element, sum(part.length for part in parts))


def _wrapped(items: Sequence[str], before: str | None = None) -> str:
    """An indented list, with a new line where one is full and `before` each such item."""
    lines: list[str] = []
    for item in items:
        is_full = not lines or len(lines[-1]) + len(item) + 2 > _SIGNATURE_WIDTH
        if is_full or item.split()[0] == before:
            lines.append(f"\n    {item}")
        else:
            lines[-1] += f", {item}"
    return ",".join(lines)


class _Body:
    def __init__(self, kernel: LaneKernel, llvm_version: int) -> None:
        self.expressions, self.variables = Expressions(llvm_version), Variables(kernel.body)
        self.known = self.expressions.known
        self.lines: list[str] = []
        self.parameters: list[str] = []
        self.held: set[Node] = set()  # The values that have a local variable.
        self.depth, self.place = 1, ("", 0)
        for node in kernel.body.parameters:
            self.known[node] = Expression(self.variables.parameter(node.attr))
            self.parameters.append(f"{type_name(node.type)} {self.known[node].text}")
        self._region(kernel.body)

    def _write(self, statement: str) -> None:
        self.lines.append("  " * self.depth + statement)

    def _comment(self, at: Location | None) -> None:
        if at and (at.file, at.line) != self.place:
            self.place = at.file, at.line
            source = f"{os.path.basename(at.file)}:{at.line}: {at.text.strip()[:_LONGEST_QUOTED]}"
            self._write(f"// {printable(source)}".rstrip())

    def _hold(self, node: Node, variable: str) -> str:
        self.known[node] = Expression(variable)
        self.held.add(node)
        return variable

    def _declare(self, node: Node, value: Expression | None = None) -> str:
        variable = self._hold(node, self.variables.name(node))
        self._write(f"{type_name(node.type)} {variable}{f' = {value.text}' if value else ''};")
        return variable

    def _can_take_over(self, old: Node, new: Node) -> bool:
        """Whether `new`, which is made from `old`, may live in the same variable."""
        return old in self.held and old.type == new.type and self.variables.is_used_once(old)

    def _region(self, region: Region) -> None:
        for node in region.nodes:
            if node.op == "loop":
                self._loop(node)
            elif node.op == "if":
                self._branch(node)
            elif node.op != "alias_scope":  # clang cannot be told which buffers stay apart
                self._statement(node)

    def _statement(self, node: Node) -> None:
        value = self.expressions.compute(node)
        is_simple = (node.effect == "pure" and node.op != "call") or node.op == "lds_pointer"
        is_short = len(value.text) <= _LONGEST_INLINED and node.op != "mma"
        if is_simple and is_short and self.variables.is_used_once(node):
            self.known[node] = value
            return
        self._comment(node.at)
        if node.type.element == "void":
            self._write(f"{value.text};")
        elif node.op == "mma" and self._can_take_over(old := node.args[MMA_ROLES.index("c")], node):
            self._write(f"{self._hold(node, self.known[old].text)} = {value.text};")
        else:
            self._declare(node, value)

    def _block(self, region: Region, variables: Sequence[str]) -> None:
        """The region's statements, and then its yields assigned to `variables`, as if at once."""
        self.depth += 1
        self._region(region)
        moves, overwritten = [], set[str]()
        for variable, node in zip(variables, region.yields, strict=True):
            source = self.expressions.converted(node).text
            if overwritten.intersection(_WORD.findall(source)):
                copy = self.variables.fresh("next")
                self._write(f"{type_name(node.type)} {copy} = {source};")
                source = copy
            if source != variable:
                moves.append(f"{variable} = {source};")
                overwritten.add(variable)
        for move in moves:
            self._write(move)
        self.depth -= 1

    def _branch(self, node: Node) -> None:
        (first, second), results = node.attr
        self._comment(node.at)
        variables = [self._declare(result) for result in results]
        self._write(f"if ({self.expressions.value(node.args[0]).text}) {{")
        self._block(first, variables)
        if second.nodes or results:
            self._write("} else {")
            self._block(second, variables)
        self._write("}")

    def _loop(self, node: Node) -> None:
        (region,), results = node.attr
        self._comment(node.at)
        variables = [
            self._hold(own, self.known[start].text)
            if self._can_take_over(start, own)
            else self._declare(own, self.expressions.converted(start))
            for own, start in zip(region.parameters, node.args, strict=True)
        ]
        again = self.variables.fresh("again")
        self._write(f"bool {again};")
        self._write("#pragma nounroll")
        self._write("do {")
        self._block(region, [again, *variables])
        self._write(f"}} while ({again});")
        for result, variable in zip(results, variables, strict=True):
            self._hold(result, variable)
