"""Prints a lane kernel as text that `parse_lane` reads back.

    kernel {"name": "count", "target": "gfx942", "threads": 64} @0
    @0 = {"file": "count.py", "line": 3}
    region(%0: global "out") {
      %1: i32 = loop(i32 0) @0
      region(%2: i32) {
        %3: i32 = add(%2, i32 1)
        %4: i1 = icmp(%3, i32 10) "ult"
        yield(%4, %3)
      }
      store(%1, %0)
    }

After its operands a node has its attribute as JSON, its effect unless that is the operation's
usual one, the word `staged`, and its source position. A constant is its type and its bits.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from rocke.catalog import MmaOp
from rocke.errors import Location
from rocke.ir.lane import VOID, CopyBounds, LaneKernel, Node, Region
from rocke.ir.lane_ops import LANE_OPS, type_text

# What the first line may leave out.
HEADER_DEFAULTS: dict[str, Any] = {
    "catalogs": (),
    "lds_bytes": 0,
    "waves_per_eu": None,
    "accumulators_in_agprs": False,
    "tensor_maps": (),
    "copy_bounds": CopyBounds(),
    "line_tables": False,
}
_MAX_DECIMAL = 0xFFFF


def print_lane(kernel: LaneKernel) -> str:
    printer = _Printer()
    first_line = f"kernel {_json(_header(kernel))}{printer.position(kernel.at)}"
    printer.region(kernel.body, indent="")
    positions = [f"@{number} = {_json(at)}" for at, number in printer.positions.items()]
    return "\n".join([first_line, *positions, *printer.lines, ""])


def _header(kernel: LaneKernel) -> dict[str, Any]:
    fields = kernel._asdict()
    del fields["body"], fields["at"]
    fields |= {"target": kernel.target.target_id, "catalogs": kernel.target.extra_catalogs}
    return _without_defaults(fields, HEADER_DEFAULTS)


def _without_defaults(fields: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _plain(value)
        for name, value in fields.items()
        if name not in defaults or value != defaults[name]
    }


def _plain(value: Any) -> Any:
    """A value in JSON's types: a record as an object, and an atom as its op id."""
    if isinstance(value, MmaOp):
        return value.op_id
    if hasattr(value, "_asdict"):
        return _without_defaults(value._asdict(), value._field_defaults)
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _json(value: Any) -> str:
    return json.dumps(_plain(value))


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Node, str] = {}
        self.positions: dict[Location, int] = {}

    def position(self, at: Location | None) -> str:
        return f" @{self.positions.setdefault(at, len(self.positions))}" if at else ""

    def _name(self, node: Node) -> str:
        return self.names.setdefault(node, f"%{len(self.names)}")

    def _definition(self, node: Node) -> str:
        text = f"{self._name(node)}: {type_text(node.type)}"
        is_named = node.op == "parameter" and node.attr is not None
        return f"{text} {_json(node.attr)}" if is_named else text

    def _use(self, node: Node) -> str:
        if node.op != "const":
            return self._name(node)
        in_hex = node.type.is_float or node.attr > _MAX_DECIMAL
        return f"{type_text(node.type)} {hex(node.attr) if in_hex else node.attr}"

    def _uses(self, nodes: Iterable[Node]) -> str:
        return f"({', '.join(map(self._use, nodes))})"

    def region(self, region: Region, indent: str) -> None:
        parameters = ", ".join(map(self._definition, region.parameters))
        self.lines.append(f"{indent}region({parameters}) {{")
        inside = indent + "  "
        for node in region.nodes:
            self.lines.append(inside + self._node(node))
            for inner in node.regions:
                self.region(inner, inside)
        if region.yields:
            self.lines.append(f"{inside}yield{self._uses(region.yields)}")
        self.lines.append(f"{indent}}}")

    def _node(self, node: Node) -> str:
        words = []
        if values := (node.results if node.type == VOID else [node]):
            words += [", ".join(map(self._definition, values)), "="]
        words.append(node.op + self._uses(node.args))
        if node.attr is not None and not node.regions:
            words.append(_json(node.attr))
        if node.effect != LANE_OPS[node.op].effects[0]:
            words.append(node.effect)
        if node.staged:
            words.append("staged")
        return " ".join(words) + self.position(node.at)
