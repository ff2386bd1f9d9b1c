"""Reads `.rk` text. Every error names a line and column of that text."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from rocke.dtypes import DType, normalize_dtype
from rocke.errors import CompileError, InputError, Location, did_you_mean
from rocke.formats.block import BlockFormat, ScaleLayout, block_format, element_of, tensor_format
from rocke.ir import limits
from rocke.ir.assumptions import ASSUMPTION_KINDS, Assumption
from rocke.ir.builder import IRBuilder, constant, located
from rocke.ir.module import FORMAT_VERSION, OPTION_NAMES, Module
from rocke.ir.nodes import Block, Function, Number, Op, Value
from rocke.ir.ops import CONTROL, ELEMENTWISE, OPS
from rocke.ir.types import I32, ScaledType, SharedType, TensorType, TileType, Type
from rocke.ir.verify import check_op, verify

_Tree = Tree[Token]
_WORD_LITERALS: dict[str, Number] = {
    "true": True,
    "false": False,
    "inf": 1e999,
    "nan": float("nan"),
}
_LONGEST_NUMBER = 40
_VERSION = re.compile(r"(?:\s|//.*|#.*)*+rocke\s+(\d{1,9})\b")
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_ROUGH_TOKEN = re.compile(rf"(?://|#).*|{_STRING}|tile\.|(?P<name>[%@]{_STRING}|[%@]?\w+)|\S")
_TOKEN_NAMES = {
    "VALUE": "%name",
    "SYMBOL": "@name",
    "OPERATION": "tile.operation",
    "$END": "the end",
}


@cache
def _grammar() -> Lark:
    with open(os.path.join(os.path.dirname(__file__), "grammar.lark"), encoding="utf-8") as file:
        return Lark(file.read(), parser="lalr", propagate_positions=True)


def parse_module(text: str, file: str = "<text>") -> Module:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return _Parser(text, file).module()


def _children(tree: _Tree, *kinds: str) -> list[Any]:
    return [c for c in tree.children if (c.type if isinstance(c, Token) else c.data) in kinds]


def _string(token: str) -> str:
    try:
        text: str = json.loads(token) if token.startswith('"') else str(token)
        text.encode()
    except ValueError:
        raise CompileError(f"{token[:40]} has a bad escape", fix="escape as in JSON") from None
    return text


def _number(token: str) -> Number:
    if token in _WORD_LITERALS:
        return _WORD_LITERALS[token]
    if token[0].isalpha() or token[0] == "_" or len(token) > _LONGEST_NUMBER:
        raise CompileError(f"{token[:40]} is no number", fix="a value's name starts with %")
    return int(token) if token.lstrip("-").isdigit() else float(token)


def _integer(value: object) -> int:
    number = _number(value) if isinstance(value, Token) else value
    if type(number) is not int:
        raise CompileError(f"{value} is no integer", fix="give one")
    return number


def _dtype_or_format(name: str) -> DType | BlockFormat:
    try:
        return normalize_dtype(name)
    except InputError:
        return tensor_format(name)


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file, self.lines = text, file, text.split("\n")
        self.ir = IRBuilder()
        self.scope: dict[str, Value] = {}

    def _location(self, line: int | None, column: int | None, width: int = 1) -> Location:
        line = min(max(line or 1, 1), len(self.lines))
        return Location(self.file, line, max(column or 1, 1), width, self.lines[line - 1][:400])

    def _location_of(self, offset: int) -> Location:
        line = self.text.count("\n", 0, offset) + 1
        return self._location(line, offset - self.text.rfind("\n", 0, offset))

    def _where(self, item: _Tree | Token) -> Location:
        if isinstance(item, Token):
            return self._location(item.line, item.column, min(len(item), 80))
        return self._location(getattr(item.meta, "line", 1), getattr(item.meta, "column", 1))

    def _tree(self) -> _Tree:
        if len(self.text) > limits.MAX_SOURCE_BYTES:
            fact = f"the text is over the limit of {limits.MAX_SOURCE_BYTES} bytes"
            raise CompileError(fact, fix="use run-time loops", at=self._location(1, 1))
        # The version comes first: a newer file's syntax would be the wrong complaint.
        version = _VERSION.match(self.text)
        if not version or int(version[1]) != FORMAT_VERSION:
            raise CompileError(
                f"this is .rk format {version[1]}, and this rocke reads format {FORMAT_VERSION}"
                if version
                else "the text does not start with its format's version",
                fix="upgrade rocke" if version else f"start with: rocke {FORMAT_VERSION}",
                at=self._location_of(version.start(1) if version else 0),
            )
        self._check_size()
        try:
            return _grammar().parse(self.text)
        except UnexpectedInput as error:
            names = (
                error.expected
                if isinstance(error, UnexpectedToken)
                else getattr(error, "allowed", ())
            )
            spellings = {
                t.name: t.pattern.value for t in _grammar().terminals if t.pattern.type == "str"
            }
            wanted = sorted(_TOKEN_NAMES.get(n) or spellings.get(n, n.lower()) for n in names or ())
            found = str(getattr(error, "token", getattr(error, "char", "")))[:40] or "end of text"
            at = self._location(error.line, error.column)
            raise CompileError(
                f"unexpected {found}", fix=f"expected {' or '.join(wanted)}", at=at
            ) from None

    def _check_size(self) -> None:
        """One quick scan, since parsing comes before any other check and is far slower."""
        depth = operations = 0
        for count, token in enumerate(_ROUGH_TOKEN.finditer(self.text)):
            text = token[0]
            depth += (text == "{") - (text == "}")
            operations += text == "tile."
            if depth > limits.MAX_NESTING + 1:
                fact = f"loops and branches nest deeper than the limit of {limits.MAX_NESTING}"
            elif operations > limits.MAX_OPERATIONS:
                fact = f"the kernel has more than the limit of {limits.MAX_OPERATIONS} operations"
            elif count > limits.MAX_TEXT_TOKENS:
                fact = f"the text has more than the limit of {limits.MAX_TEXT_TOKENS} tokens"
            elif token["name"] and len(text) > limits.MAX_NAME_LENGTH:
                fact = f"this is longer than the limit of {limits.MAX_NAME_LENGTH} characters"
            else:
                continue
            raise CompileError(fact, fix="make it smaller", at=self._location_of(token.start()))

    def module(self) -> Module:
        tree = self._tree()
        (kernel,) = _children(tree, "kernel")
        texts, options = dict[str, list[str]](target=[], catalog=[]), dict[str, int]()
        for header in _children(tree, "target", "catalog", "options"):
            with located(self._where(header)):
                if header.data == "options":
                    options |= {
                        k: _integer(v) for k, v in self._attributes(header, OPTION_NAMES).items()
                    }
                else:
                    texts[header.data].append(_string(header.children[0]))
        with located(self._where(kernel)):
            if len(texts["target"]) > 1:
                raise CompileError("there are several targets", fix="keep one")
            for parameter in _children(kernel, "parameter"):
                name, type = parameter.children
                self.ir.block.arguments.append(self._define(name, Value(self._type(type))))
            assumed = tuple(map(self._assumption, _children(kernel, "assumption")))
            self._body(_children(kernel, "block")[0], [])
            function = Function(_string(kernel.children[0][1:]), self.ir.block, self._place(kernel))
            verify(function)
        return Module(
            function, next(iter(texts["target"]), None), tuple(texts["catalog"]), options, assumed
        )

    def _place(self, tree: _Tree) -> Location:
        for place in _children(tree, "place"):
            file, line, column = place.children
            return Location(_string(file), max(_integer(line), 0) % 2**31, max(_integer(column), 0))
        token = next(child for child in tree.children if isinstance(child, Token))
        return self._where(token)

    def _attributes(self, tree: _Tree, allowed: Sequence[str] | None = None) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in (attribute.children for attribute in _children(tree, "attribute")):
            if key in found or (allowed is not None and key not in allowed):
                fix = "keep one" if key in found else did_you_mean(key, allowed or ())
                raise CompileError(f"{key} does not belong here", fix=fix, at=self._where(key))
            if isinstance(value, Tree):
                found[str(key)] = tuple(map(_integer, value.children))
            else:
                found[str(key)] = _number(value) if value.type == "NUMBER" else _string(value)
        return found

    def _type(self, tree: _Tree) -> Type:
        with located(self._where(tree)):
            words = [str(word) for word in _children(tree, "WORD")]
            sizes = [size for numbers in _children(tree, "numbers") for size in numbers.children]
            shape = limits.tile_shape(tuple(map(_integer, sizes)))
            if tree.data == "tile_type":
                return TileType(normalize_dtype(words[0]), shape)
            kind, element, *flags = words
            if kind == "shared":
                return SharedType(normalize_dtype(element), shape)
            if kind not in ("tensor", "scaled") or set(flags) - {"tensor_scale"}:
                raise CompileError(
                    "this is no type", fix="write tensor<...>, scaled<...> or shared<...>"
                )
            attrs = self._attributes(tree, ("rank", "axis", "scale_layout"))
            is_scaled = "axis" in attrs or kind == "scaled" or bool(flags)
            format = tensor_format(element) if is_scaled else _dtype_or_format(element)
            block = format if isinstance(format, BlockFormat) else None
            if kind == "tensor" and (sizes or "rank" not in attrs):
                fix = f"write tensor<{element}, rank={len(sizes) or 2}>"
                raise CompileError("a tensor's type gives its rank, and no sizes", fix=fix)
            rank = _integer(attrs.get("rank", len(shape)))
            axis = _integer(attrs.get("axis", rank - 1)) if is_scaled or block else None
            if kind == "scaled":
                return ScaledType(element_of(format), shape, block, axis or 0, bool(flags))
            layout = ScaleLayout(attrs.get("scale_layout", "compact"))
            return TensorType(element_of(format), rank, block, axis, bool(flags), layout)

    def _assumption(self, tree: _Tree) -> Assumption:
        kind, name, part = _children(tree, "WORD", "VALUE")
        with located(self._where(kind)):
            tensor, attrs = self._use(name), self._attributes(tree, ("axis", "value"))
            axis, value = (_integer(attrs.get(key, 0)) for key in ("axis", "value"))
            if kind not in ASSUMPTION_KINDS:
                raise CompileError(
                    f"unknown assumption {kind}", fix=did_you_mean(kind, ASSUMPTION_KINDS)
                )
            type = tensor.type
            if not (
                isinstance(type, TensorType)
                and (part == "data" or (part == "scales" and type.block))
                and 0 <= axis < max(type.rank, 1)
                and (value > 0) == (kind in ("aligned", "divisible", "near"))
            ):
                raise CompileError(
                    f"this does not describe {name}",
                    fix="name a tensor's .data or .scales and one of its axes; aligned, divisible"
                    " and near take a positive value",
                )
            return Assumption(tensor.name, str(part), str(kind), axis, value)

    def _define(self, token: Token, value: Value) -> Value:
        value.name = _string(token[1:])
        if not value.name:
            raise CompileError("this name is empty", fix="give another", at=self._where(token))
        if value.name in self.scope:
            raise CompileError(
                f"{token} is defined twice", fix="give it a new name", at=self._where(token)
            )
        self.scope[value.name] = value
        return value

    def _use(self, token: Token) -> Value:
        name = _string(token[1:])
        if name not in self.scope:
            raise CompileError(
                f"{token} is not defined here",
                fix=did_you_mean(f"%{name}", [f"%{known}" for known in self.scope][-500:]),
                at=self._where(token),
            )
        return self.scope[name]

    def _operands(self, tree: _Tree, like_the_others: bool = False) -> list[Value]:
        """In an elementwise operation, scalars and bare numbers take the other operand's type."""
        items = _children(tree, "VALUE", "literal", "typed_literal")
        named = [self._use(item) for item in items if isinstance(item, Token)]
        tiles = [
            value.type for value in named if isinstance(value.type, TileType) and like_the_others
        ]
        values = []
        for item in items:
            if isinstance(item, Token):
                values.append(self._use(item))
            elif item.data == "typed_literal":
                values.append(
                    constant(
                        _number(item.children[1].children[0]),
                        normalize_dtype(str(item.children[0])),
                    )
                )
            else:
                number = _number(item.children[0])
                own = {bool: DType.BOOL, int: DType.I32}.get(type(number), DType.FP32)
                like = [
                    t.dtype for t in tiles if t.dtype is not DType.BOOL and own is not DType.BOOL
                ]
                values.append(constant(number, like[-1] if like else own))
        shape = max((type.shape for type in tiles), default=())
        return [
            self.ir.expand(v, shape) if isinstance(v.type, TileType) and not v.is_tile else v
            for v in values
        ]

    @contextmanager
    def _nested(self) -> Iterator[Block]:
        outer = len(self.scope)
        with self.ir.inside(Block()) as block:
            yield block
        while len(self.scope) > outer:
            self.scope.popitem()

    def _body(self, tree: _Tree, types: Sequence[Type]) -> None:
        names = _children(tree, "VALUE")
        if len(names) != len(types):
            raise CompileError(
                f"this block takes {len(types)} arguments, not {len(names)}",
                fix="name one for the counter of tile.for, and one for each carried value",
            )
        self.ir.block.arguments += [
            self._define(n, Value(t)) for n, t in zip(names, types, strict=True)
        ]
        for operation in _children(tree, "operation"):
            with located(self._where(_children(operation, "OPERATION")[0])):
                self._operation(operation)
        for yields in _children(tree, "yields"):
            self.ir.block.yields = self._operands(yields)

    def _operation(self, tree: _Tree) -> None:
        ir, name = self.ir, _children(tree, "OPERATION")[0].removeprefix("tile.")
        ir.at, attrs = self._place(tree), self._attributes(tree)
        operands, blocks = self._operands(tree, name in ELEMENTWISE), []
        carried = [value.type for value in operands]
        for block in _children(tree, "block"):
            with self._nested() as inner:
                self._body(block, {"for": [I32, *carried[3:]], "loop": carried}.get(name, []))
            blocks.append(inner)
        if name == "if" and len(blocks) == 1:
            blocks.append(Block())
        if name in CONTROL and blocks:
            ir.control(name, operands, blocks)
            op = ir.block.ops[-1]
            op.attrs = attrs
        elif name in CONTROL or blocks:
            op = Op(name, operands, blocks=blocks)
        else:
            op = ir.effect(
                name, *operands, **{key: _typed(name, key, value) for key, value in attrs.items()}
            )
        check_op(op)
        self._name_results(tree, op)

    def _name_results(self, tree: _Tree, op: Op) -> None:
        names = [name for results in _children(tree, "results") for name in results.children]
        if len(names) != len(op.results):
            raise CompileError(
                f"tile.{op.name} has {len(op.results)} result(s), but {len(names)} are named",
                fix="write one %name before the = for each result",
            )
        for types in _children(tree, "types"):
            written, found = (
                [str(self._type(t)) for t in types.children],
                [str(v.type) for v in op.results],
            )
            if written != found:
                raise CompileError(
                    f"tile.{op.name} gives {', '.join(found) or 'nothing'},"
                    f" not {', '.join(written)}",
                    fix="mend the type, or leave it out",
                )
        for name, value in zip(names, op.results, strict=True):
            self._define(name, value)


def _typed(name: str, key: str, value: object) -> object:
    declared = OPS.get(name)
    kind = declared and {**declared.required, **declared.optional}.get(key)
    if key in ("name", "self", "type"):
        raise CompileError(f"tile.{name} has no attribute {key}", fix="remove it")
    if kind is DType:
        return normalize_dtype(value)
    return block_format(value) if kind is BlockFormat else value
