"""Spells a lane kernel as HIP. A comment names the source line of the statements below it."""

from __future__ import annotations

import math
import os
import re
import struct
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from rocke.errors import Location
from rocke.ir.lane import LaneKernel, LaneType, Node, Region, signed
from rocke.ir.names import distinct_identifiers, identifier, printable

from ..contract import Immediate, mma_call

if TYPE_CHECKING:
    import jinja2

_SCALARS = {"i1": "bool", "global": "char*", "lds": "RK_LDS char*"}
_SIGNED = {"i8": "signed char", "i16": "short", "i32": "int", "i64": "long"}
_HALVES = {"f16": "_Float16", "bf16": "__bf16"}
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "udiv": "/",
    "urem": "%",
    "shl": "<<",
    "lshr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "fadd": "+",
    "fsub": "-",
    "fmul": "*",
    "fdiv": "/",
}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LIBRARY = {"minnum": "fmin", "maxnum": "fmax"} | {n: n for n in ("fabs", "sqrt", "floor", "rint")}
_MMA_ARGUMENTS = ("a", "b", "c", "a_scale", "b_scale")
_LONGEST_INLINED = 60


def emit(kernel: LaneKernel, flavor: int) -> str:
    return _Source(kernel, flavor).text()


@cache
def _template() -> jinja2.Template:
    import jinja2

    with open(os.path.join(os.path.dirname(__file__), "kernel.hip.j2"), encoding="utf-8") as file:
        options = {"trim_blocks": True, "keep_trailing_newline": True}
        return jinja2.Environment(undefined=jinja2.StrictUndefined, **options).from_string(
            file.read()
        )  # type: ignore[arg-type]


def _bare(expression: str) -> str:
    """Without the parentheses that every operator's expression comes in."""
    return expression[1:-1] if expression.startswith("( ") else expression


class _Source:
    def __init__(self, kernel: LaneKernel, flavor: int) -> None:
        self.kernel, self.flavor = kernel, flavor
        self.lines: list[str] = []
        self.names: dict[Node, str] = {}
        self.types: set[LaneType] = set()
        self.count, self.depth, self.place = 0, 1, ("", 0)
        self.uses: Counter[Node] = Counter()
        self.used_elsewhere: set[Node] = set()
        self._count_uses(kernel.body)

    def _count_uses(self, region: Region) -> None:
        own = set(region.nodes)
        for node in region.nodes:
            # These spell an argument more than once.
            repeats = node.op in ("concat", "slice", "smin", "smax", "umin", "umax", "loop")
            self.uses.update(node.args * (1 + repeats))
            self.used_elsewhere.update(arg for arg in node.args if arg not in own)
            for inner in node.attr.regions if node.op in ("loop", "if") else ():
                self._count_uses(inner)
        self.used_elsewhere.update(region.yields)

    def text(self) -> str:
        kernel, parameters = self.kernel, self.kernel.body.parameters
        names = distinct_identifiers(f"p_{node.attr}" for node in parameters)
        self.names |= dict(zip(parameters, names, strict=True))
        self._region(kernel.body)
        helpers = set(
            re.findall(
                r"\b(?:rk|RK)_\w+", "\n".join(line.partition("//")[0] for line in self.lines)
            )
        )
        attributes = [f"amdgpu_flat_work_group_size({kernel.threads}, {kernel.threads})"]
        attributes += [f"amdgpu_waves_per_eu({kernel.waves_per_eu})"] * bool(kernel.waves_per_eu)
        accesses = {
            f"{verb}s": [
                (
                    bits,
                    self._type(LaneType("i32", bits // 32) if bits >= 32 else LaneType(f"i{bits}")),
                )
                for bits in (8, 16, 32, 64, 128)
                if f"rk_{verb}_b{bits}" in helpers
            ]
            for verb in ("load", "store")
        }
        return _template().render(
            accesses,
            name=printable(kernel.name),
            symbol=identifier(kernel.name),
            target=kernel.target.target_id,
            threads=kernel.threads,
            lds_bytes=kernel.lds_bytes,
            attributes=attributes,
            parameters=[f"{self._type(node.type)} {self.names[node]}" for node in parameters],
            helpers=helpers,
            extremes=[
                pair for pair in (("maximum", ">"), ("minimum", "<")) if f"rk_{pair[0]}" in helpers
            ],
            halves=[
                pair for pair in _HALVES.items() if any(t.element == pair[0] for t in self.types)
            ],
            # Builtins take vectors of signed integers; only scalars are computed with.
            vectors=[
                (*t, _SIGNED.get(t.element, t.element)) for t in sorted(self.types) if t.length > 1
            ],
            body=self.lines,
        )

    def _type(self, type: LaneType) -> str:
        self.types.add(type)
        element = _SCALARS.get(type.element, type.element)
        return element if type.length == 1 else f"{element}x{type.length}"

    def _literal(self, bits: int, type: LaneType) -> str:
        if type.length > 1:
            return f"{self._type(type)}({self._literal(bits, LaneType(type.element))})"
        if type.element == "i1":
            return "true" if bits else "false"
        if type.element in ("f32", "f64"):
            wide = type.element == "f64"
            value = struct.unpack("<d" if wide else "<f", bits.to_bytes(type.bits // 8, "little"))[
                0
            ]
            if math.isfinite(value):
                digits = repr(value if wide else float(f"{value:.9g}")) + "f" * (not wide)
                return f"( {digits})" if digits[0] == "-" else digits
        if type.is_float:
            return f"RK_AS({self._type(type)}, i{type.bits}({bits:#x}))"
        suffix = "ul" if type.bits == 64 else "u"
        if -4096 <= (value := signed(bits, type)) < 0:
            return f"( {value}{suffix})"
        return f"{bits}{suffix}" if bits < 1 << 20 else f"{bits:#x}{suffix}"

    def _value(self, node: Node) -> str:
        return self._literal(node.attr, node.type) if node.op == "const" else self.names[node]

    def _list(self, nodes: Sequence[Node]) -> str:
        return ", ".join(_bare(self._value(node)).lstrip() for node in nodes)

    def _signed(self, node: Node) -> str:
        if node.op == "const":
            return f"{_SIGNED[node.type.element]}({signed(node.attr, node.type)})"
        return f"{_SIGNED[node.type.element]}({self._list([node])})"

    def _write(self, statement: str) -> None:
        self.lines.append("  " * self.depth + statement.replace("( ", "("))

    def _comment(self, at: Location | None) -> None:
        if at and (at.file, at.line) != self.place:
            self.place = at.file, at.line
            source = f"{os.path.basename(at.file)}:{at.line}: {at.text.strip()[:80]}"
            self.lines.append(f"{'  ' * self.depth}// {printable(source)}".rstrip())

    def _declare(self, node: Node, expression: str | None = None) -> str:
        self.count += 1
        name = self.names[node] = f"v{self.count}"
        value = "" if expression is None else f" = {_bare(expression).lstrip()}"
        self._write(f"{self._type(node.type)} {name}{value};")
        return name

    def _region(self, region: Region) -> None:
        for node in region.nodes:
            if node.op in ("loop", "if"):
                self._comment(node.at)
                self._loop(node) if node.op == "loop" else self._branch(node)
                continue
            expression = self._expression(node)
            is_simple = node.effect == "pure" or node.op == "lds_pointer"
            is_single = self.uses[node] == 1 and node not in self.used_elsewhere
            if is_simple and is_single and len(expression) <= _LONGEST_INLINED:
                self.names[node] = expression
            elif expression:
                self._comment(node.at)
                self._write(f"{expression};") if node.type.element == "void" else self._declare(
                    node, expression
                )

    def _expression(self, node: Node) -> str:
        op, args, type = node.op, node.args, self._type(node.type)
        values = [self._value(arg) for arg in args]
        if op in _OPERATORS:
            return (
                f"( {values[0]} {_OPERATORS[op]} {values[1]})"
                if type != "bool"
                else f"bool({values[0]} {_OPERATORS[op]} {values[1]})"
            )
        if op in ("sdiv", "ashr"):
            return f"{type}({self._signed(args[0])} {'/' if op == 'sdiv' else '>>'} {self._signed(args[1])})"
        if op in ("smin", "smax", "umin", "umax"):
            test = self._comparison(op[0] + ("lt" if op.endswith("min") else "gt"), args)
            return f"( {_bare(test)} ? {values[0]} : {values[1]})".replace("(  ", "( ")
        if op in ("icmp", "fcmp"):
            return self._comparison(node.attr, args)
        if op in ("sext", "sitofp"):
            return f"{type}({self._signed(args[0])})"
        if op == "fptosi":
            return f"{type}({_SIGNED[type]}({self._list(args)}))"
        if op in ("zext", "trunc", "uitofp", "fptoui", "fpext", "fptrunc", "pointer_bits"):
            if node.type.length > 1:
                return f"__builtin_convertvector({self._list(args)}, {type})"
            return f"{type}({self._list(args)})"
        if op in _LIBRARY or (op == "fma" and node.type.length == 1):
            return f"__builtin_{_LIBRARY.get(op, op)}{'f' * (type == 'f32')}({self._list(args)})"
        if op in ("minimum", "maximum", "fma", "in_vector_register"):
            helper = {"fma": "fma2", "in_vector_register": "in_vgpr"}.get(op, op)
            return f"rk_{helper}({self._list(args)})"
        if op in ("slice", "concat"):
            return self._vector(node)
        return self._other(node, values)

    def _other(self, node: Node, values: list[str]) -> str:
        op, args, type = node.op, node.args, self._type(node.type)
        match op:
            case "select":
                return "( {} ? {} : {})".format(*values)
            case "fneg":
                return f"( -{values[0]})"
            case "bitcast":
                return f"RK_AS({type}, {self._list(args)})"
            case "offset_pointer":
                # By way of an integer, since a descriptor's base may lie outside its tensor.
                return f"rk_offset({self._list(args)})"
            case "lds_base":
                return "i32(i64(lds))"
            case "lds_pointer":
                return f"( lds + {self._signed(args[0])}{f' + {node.attr}' * bool(node.attr)})"
            case "load":
                return f"*({'RK_LDS ' * (args[0].type.element == 'lds')}{type}*){values[0]}"
            case "store":
                space = "RK_LDS " * (args[1].type.element == "lds")
                return f"*({space}{self._type(args[0].type)}*){values[1]} = {self._list(args[:1])}"
            case "atomic_add":
                pointer = f"({self._type(args[0].type)}*){values[1]}"
                return f"__hip_atomic_fetch_add({pointer}, {values[0]}, __ATOMIC_RELAXED, /* agent */ 4)"
            case "fence":
                ordering, scope, space = node.attr
                name = "rk_lds_fence" if space == "lds" else "__builtin_amdgcn_fence"
                return f'{name}(__ATOMIC_{ordering.upper()}, "{scope}")'
            case "call":
                return f"{node.attr.hip}({self._list(args[: node.attr.hip_arguments])})"
            case "mma":
                return self._mma(node)
        assert op == "trip", op
        return ""

    def _comparison(self, relation: str, args: Sequence[Node]) -> str:
        if relation in ("uno", "ord", "one"):
            builtin = "__builtin_islessgreater" if relation == "one" else "__builtin_isunordered"
            return f"{'!' * (relation == 'ord')}bool({builtin}({self._list(args)}))"
        left, right = map(self._signed if relation[0] == "s" else self._value, args)
        return f"( {left} {_RELATIONS[relation[-2:]]} {right})"

    def _elements(self, node: Node) -> list[str]:
        value = self._value(node)
        return (
            [value]
            if node.type.length == 1
            else [f"{value}[{at}]" for at in range(node.type.length)]
        )

    def _vector(self, node: Node) -> str:
        type, first = self._type(node.type), node.args[0]
        if node.op == "slice" and node.type.length == 1:
            return f"{type}({self._value(first)}[{node.attr}])"
        halves = len(node.args) == 2 and first.type == node.args[1].type and first.type.length > 1
        if node.op == "slice" or halves:
            indices = ", ".join(str((node.attr or 0) + at) for at in range(node.type.length))
            return f"__builtin_shufflevector({self._list([first, node.args[-1]])}, {indices})"
        cast = _SIGNED.get(node.type.element)
        items = [
            self._signed(arg) if cast and arg.type.length == 1 else ", ".join(self._elements(arg))
            for arg in node.args
        ]
        return f"{type}{{{', '.join(items)}}}"

    def _mma(self, node: Node) -> str:
        use, arguments = node.attr, []
        call = mma_call(use.atom, self.flavor, a_select=use.a_select, b_select=use.b_select)
        for arg in call.builtin_args:
            if isinstance(arg, Immediate):
                arguments.append(f"/* {arg.name} */ {arg.value}" if arg.value else "0")
                continue
            operand, wanted = node.args[_MMA_ARGUMENTS.index(arg.role)], LaneType(*arg.carrier)
            text = self._list([operand])
            if wanted != operand.type:
                # The builtin has one width for every format. The rest of it is ignored.
                indices = [at if at < operand.type.length else -1 for at in range(wanted.length)]
                text = f"__builtin_shufflevector({text}, {text}, {', '.join(map(str, indices))})"
            arguments.append(text)
        return f"{call.builtin}({', '.join(arguments)})"

    def _block(self, region: Region, variables: Sequence[str], values: Sequence[Node]) -> None:
        self.depth += 1
        self._region(region)
        # A carried value may feed another one, so it is copied before any is overwritten.
        sources = [self._value(value) for value in values]
        for index, source in enumerate(sources):
            if source in variables[:index]:
                self.count += 1
                sources[index] = f"v{self.count}"
                self._write(f"{self._type(values[index].type)} {sources[index]} = {source};")
        for variable, source in zip(variables, sources, strict=True):
            if variable != source:
                self._write(f"{variable} = {_bare(source).lstrip()};")
        self.depth -= 1

    def _branch(self, node: Node) -> None:
        (first, second), results = node.attr
        variables = [self._declare(result) for result in results]
        self._write(f"if ({self._list(node.args)}) {{")
        self._block(first, variables, first.yields)
        if second.nodes or results:
            self._write("} else {")
            self._block(second, variables, second.yields)
        self._write("}")

    def _loop(self, node: Node) -> None:
        (region,), results = node.attr
        starts = zip(region.parameters, node.args, strict=True)
        variables = [self._declare(own, self._value(start)) for own, start in starts]
        goes_on = self._declare(Node("parameter", region.yields[0].type))
        self._write("#pragma nounroll")
        self._write("do {")
        self._block(region, [goes_on, *variables], region.yields)
        self._write(f"}} while ({goes_on});")
        self.names |= dict(zip(results, variables, strict=True))
