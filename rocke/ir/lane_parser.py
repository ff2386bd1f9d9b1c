"""Reads the text that `print_lane` writes. A value may have any name, and `;` starts a comment."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar, get_args

from rocke.catalog import ArchTarget, MmaOp
from rocke.errors import CompileError, Location, RockeError, did_you_mean
from rocke.ir.lane import (
    ELEMENT_BITS,
    VOID,
    Control,
    CopyBounds,
    Effect,
    LaneKernel,
    LaneType,
    Node,
    Region,
    TensorMap,
)
from rocke.ir.lane_ops import LANE_OPS, REGION_COUNTS
from rocke.ir.lane_printer import HEADER_DEFAULTS
from rocke.ir.lane_verifier import annotation_text, field_types, has_type, verify_lane
from rocke.ir.limits import MAX_NESTING

Item = TypeVar("Item")

_HEADER_TYPES: dict[str, Any] = {
    "name": str,
    "target": str,
    "catalogs": tuple[str, ...],
    "threads": int,
    "lds_bytes": int,
    "waves_per_eu": int | None,
    "accumulators_in_agprs": bool,
    "tensor_maps": tuple[TensorMap, ...],
    "copy_bounds": CopyBounds,
    "line_tables": bool,
}
# Lowering makes several regions of one loop of the source.
_MAX_DEPTH = 8 * MAX_NESTING
_SPACE = re.compile(r"\s*(;.*)?")
_WORD = re.compile(r"\w+")
_NAME = re.compile(r"%\w+")
_POSITION = re.compile(r"@\w+")
_TYPE = re.compile(rf"({'|'.join(ELEMENT_BITS)})(?:x([1-9][0-9]{{0,5}}))?\b")
_BITS = re.compile(r"(0x[0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19})\b")
_EFFECT = re.compile(rf"({'|'.join(get_args(Effect))})\b")
_JSON_STARTS = tuple('{["-0123456789')


def parse_lane(text: str, file: str = "<lane IR>") -> LaneKernel:
    """Read a kernel, and verify it. `file` stands for the text in errors."""
    kernel = _Parser(text, file).kernel()
    verify_lane(kernel)
    return kernel


class _Scanner:
    """A cursor that stays within a line until `end_line` moves it on."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self._lines = enumerate(text.split("\n"), 1)
        self._number = 0
        self._line = ""
        self._column = 0
        self.end_line()

    @property
    def at_end_of_line(self) -> bool:
        return self._column == len(self._line)

    def error(self, message: str, fix: str = "") -> CompileError:
        at = Location(self.file, self._number, self._column + 1, text=self._line)
        return CompileError(message, fix=fix, at=at)

    def _advance(self, column: int) -> None:
        space = _SPACE.match(self._line, column)
        assert space
        self._column = space.end()

    def end_line(self) -> None:
        """Move to the next line that has anything on it."""
        if not self.at_end_of_line:
            raise self.error("expected the end of the line")
        for number, line in self._lines:
            self._number = number
            self._line = line
            self._advance(0)
            if not self.at_end_of_line:
                return

    def sees(self, text: str | tuple[str, ...]) -> bool:
        return self._line.startswith(text, self._column)

    def skip(self, text: str) -> bool:
        found = self.sees(text)
        if found:
            self._advance(self._column + len(text))
        return found

    def expect(self, text: str) -> None:
        if not self.skip(text):
            raise self.error(f"expected {text!r}")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._line, self._column)
        if found:
            self._advance(found.end())
        return found

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        found = self.match(pattern)
        if found is None:
            raise self.error(f"expected {what}")
        return found

    def json(self) -> Any:
        try:
            value, end = json.JSONDecoder().raw_decode(self._line, self._column)
        except (ValueError, RecursionError) as error:
            raise self.error(f"expected JSON: {error}") from None
        self._advance(end)
        return value

    def items(self, read: Callable[[], Item], closing: str) -> list[Item]:
        """Read items with commas between them, and then `closing`."""
        items: list[Item] = []
        while not self.skip(closing):
            if items:
                self.expect(",")
            items.append(read())
        return items


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.scanner = _Scanner(text, file)
        self.values: dict[str, Node] = {}
        self.constants: dict[tuple[LaneType, int], Node] = {}
        self.positions: dict[str, Location] = {}
        self.target: ArchTarget

    def kernel(self) -> LaneKernel:
        scanner = self.scanner
        scanner.expect("kernel")
        fields = HEADER_DEFAULTS | self._fields(scanner.json(), _HEADER_TYPES, HEADER_DEFAULTS)
        try:
            self.target = ArchTarget.from_gfx(fields.pop("target"))
            for catalog in fields.pop("catalogs"):
                self.target = self.target.with_catalog_text(catalog)
        except RockeError as error:
            raise scanner.error(error.args[0], error.fix) from None
        position = scanner.match(_POSITION)
        scanner.end_line()
        while name := scanner.match(_POSITION):
            scanner.expect("=")
            self.positions[name[0]] = self._decode(scanner.json(), Location)
            scanner.end_line()
        at = self._position(position)
        body = self._region(parent=None, depth=0)
        if not scanner.at_end_of_line:
            raise scanner.error("expected the end of the text")
        return LaneKernel(target=self.target, body=body, at=at, **fields)

    def _fields(self, data: Any, types: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(data, dict):
            raise self.scanner.error(f"expected an object with the keys {', '.join(types)}")
        for name in data:
            if name not in types:
                raise self.scanner.error(f"unknown key {name!r}", did_you_mean(name, types))
        for name in types:
            if name not in data and name not in defaults:
                raise self.scanner.error(f"the key {name!r} is missing")
        return {name: self._decode(value, types[name]) for name, value in data.items()}

    def _decode(self, data: Any, annotation: Any) -> Any:
        """A value of the annotated type, from what JSON has for it."""
        if annotation is MmaOp:
            atom = self.target.mma.by_op_id(data) if isinstance(data, str) else None
            if atom is None:
                raise self.scanner.error(f"{self.target.gfx} has no atom {data!r}")
            return atom
        if hasattr(annotation, "_fields"):
            types = field_types(annotation)
            return annotation(**self._fields(data, types, annotation._field_defaults))
        arguments = get_args(annotation)
        if isinstance(data, list) and arguments[-1:] == (Ellipsis,):
            return tuple(self._decode(item, arguments[0]) for item in data)
        value = tuple(data) if isinstance(data, list) else data
        if not has_type(value, annotation):
            wanted = annotation_text(annotation)
            raise self.scanner.error(f"expected {wanted}, but found {json.dumps(data)}")
        return value

    def _position(self, name: re.Match[str] | None) -> Location | None:
        if name and name[0] not in self.positions:
            raise self.scanner.error(f"the source position {name[0]} is not defined")
        return self.positions[name[0]] if name else None

    def _type(self) -> LaneType:
        element, length = self.scanner.require(_TYPE, "a type").groups("1")
        return LaneType(element, int(length))

    def _definition(self) -> tuple[str, LaneType]:
        name = self.scanner.require(_NAME, "a name such as %0")[0]
        self.scanner.expect(":")
        return name, self._type()

    def _define(self, name: str, node: Node, region: Region) -> Node:
        if name in self.values:
            raise self.scanner.error(f"{name} is defined twice")
        self.values[name] = node
        node.region = region
        return node

    def _use(self) -> Node:
        if name := self.scanner.match(_NAME):
            if name[0] not in self.values:
                raise self.scanner.error(f"{name[0]} is not defined")
            return self.values[name[0]]
        type = self._type()
        bits = int(self.scanner.require(_BITS, "the bits of a constant")[0], base=0)
        return self.constants.setdefault((type, bits), Node("const", type, attr=bits))

    def _parameter(self, region: Region) -> Node:
        name, type = self._definition()
        label = self.scanner.json() if self.scanner.sees('"') else None
        return self._define(name, Node("parameter", type, attr=label), region)

    def _region(self, parent: Region | None, depth: int) -> Region:
        scanner = self.scanner
        if depth > _MAX_DEPTH:
            raise scanner.error(f"regions are nested more than {_MAX_DEPTH} deep")
        region = Region(parent)
        scanner.expect("region(")
        region.parameters = scanner.items(lambda: self._parameter(region), ")")
        scanner.expect("{")
        scanner.end_line()
        while not scanner.sees(("}", "yield(")):
            region.nodes.append(self._node(region, depth))
        if scanner.skip("yield("):
            region.yields = scanner.items(self._use, ")")
            scanner.end_line()
        scanner.expect("}")
        scanner.end_line()
        return region

    def _node(self, region: Region, depth: int) -> Node:
        scanner = self.scanner
        definitions = scanner.items(self._definition, "=") if scanner.sees("%") else []
        op = scanner.require(_WORD, "an operation or '}'")[0]
        if op not in LANE_OPS:
            raise scanner.error(f"unknown lane operation {op!r}", did_you_mean(op, LANE_OPS))
        declared = LANE_OPS[op]
        scanner.expect("(")
        node = Node(op, VOID, scanner.items(self._use, ")"), effect=declared.effects[0])
        node.region = region
        if op not in REGION_COUNTS and scanner.sees(_JSON_STARTS):
            node.attr = self._decode(scanner.json(), declared.attribute)
        if effect := scanner.match(_EFFECT):
            node.effect = self._decode(effect[0], Effect)
        node.staged = scanner.skip("staged")
        node.at = self._position(scanner.match(_POSITION))
        if op in REGION_COUNTS:
            results = [
                self._define(name, Node("result", type), region) for name, type in definitions
            ]
            scanner.end_line()
            regions = [self._region(region, depth + 1) for _ in range(REGION_COUNTS[op])]
            node.attr = Control(regions, results)
            return node
        if len(definitions) > 1:
            raise scanner.error(f"{op} has one result, but {len(definitions)} are named")
        for name, type in definitions:
            node.type = type
            self._define(name, node, region)
        scanner.end_line()
        return node
