"""Checks a lane kernel against the declarations of its operations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from rocke.catalog import MmaOp
from rocke.errors import CompileError, did_you_mean
from rocke.ir.lane import (
    ELEMENT_BITS,
    I1,
    LDS,
    Control,
    LaneKernel,
    LaneType,
    Node,
    Region,
    result_yields,
)
from rocke.ir.lane_ops import LANE_OPS, REGION_COUNTS, LaneOp, type_text


def verify_lane(kernel: LaneKernel) -> None:
    """Raise a CompileError for the first node that breaks a rule of the lane IR."""
    if not all(isinstance(parameter.attr, str) for parameter in kernel.body.parameters):
        raise CompileError("a parameter of the kernel has no name", at=kernel.at)
    if kernel.body.yields:
        raise CompileError("the kernel's body yields values, but nothing takes them", at=kernel.at)
    _Verifier(kernel).region(kernel.body, owner=Node("kernel", LaneType("void"), at=kernel.at))


def has_type(value: Any, annotation: Any) -> bool:
    """Whether a value fits an annotation of the kinds that attributes use."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if annotation is None:
        return value is None
    if origin is Literal:
        return value in arguments
    if origin is UnionType:
        return any(has_type(value, member) for member in arguments)
    if origin is tuple and isinstance(value, tuple):
        if arguments[-1] is Ellipsis:
            return all(has_type(item, arguments[0]) for item in value)
        return len(value) == len(arguments) and all(map(has_type, value, arguments))
    if not isinstance(value, origin or annotation):
        return False
    fields = field_types(annotation) if hasattr(annotation, "_fields") else {}
    return all(has_type(getattr(value, name), type) for name, type in fields.items())


def annotation_text(annotation: Any) -> str:
    is_class = isinstance(annotation, type)
    return annotation.__name__ if is_class else str(annotation).replace("typing.", "")


@cache
def field_types(record: type) -> dict[str, Any]:
    return get_type_hints(record, localns={"MmaOp": MmaOp})


def _error(node: Node, message: str) -> CompileError:
    return CompileError(f"{node.op}: {message}", at=node.at)


class _Verifier:
    def __init__(self, kernel: LaneKernel) -> None:
        self.kernel = kernel
        self.defined: set[Node] = set()
        self.in_scope: set[Node] = set()
        self.has_alias_scope = False

    def region(self, region: Region, owner: Node) -> None:
        own = list(region.parameters)
        self._define(region.parameters, owner)
        for node in region.nodes:
            self._node(node)
            self._define([node, *node.results], node)
            own += [node, *node.results]
        for index, value in enumerate(region.yields):
            self._check_use(owner, f"yield {index}", value)
        self.in_scope.difference_update(own)

    def _define(self, values: Sequence[Node], owner: Node) -> None:
        for value in values:
            _check_type(owner, value.type)
            if value in self.defined:
                raise _error(owner, "a value is defined twice")
            self.defined.add(value)
            self.in_scope.add(value)

    def _check_use(self, user: Node, name: str, value: Node) -> None:
        if value.op != "const":
            if value not in self.in_scope:
                raise _error(user, f"{name} is used before its definition, or outside its region")
            return
        _check_type(user, value.type)
        if not (isinstance(value.attr, int) and 0 <= value.attr < (1 << value.type.scalar.bits)):
            raise _error(user, f"{name} is {value.attr}, which does not fit {value.type.element}")

    def _node(self, node: Node) -> None:
        if node.op not in LANE_OPS:
            raise CompileError(
                f"unknown lane operation {node.op!r}",
                fix=did_you_mean(node.op, LANE_OPS),
                at=node.at,
            )
        declared = LANE_OPS[node.op]
        _check_type(node, node.type)
        if not has_type(node.attr, declared.attribute):
            wanted = annotation_text(declared.attribute)
            raise _error(node, f"the attribute must be {wanted}, but is {node.attr!r}")
        self._check_operands(node, declared)
        if not declared.result.holds(node.type, node):
            wanted = declared.result.description
            raise _error(node, f"the result must be {wanted}, but is {type_text(node.type)}")
        self._check_effect(node, declared)
        if node.op in ("lds_base", "lds_pointer") and not self.kernel.lds_bytes:
            raise _error(node, "the kernel has no LDS")
        if declared.attribute is Control:
            self._check_control(node)

    def _check_operands(self, node: Node, declared: LaneOp) -> None:
        rules = declared.operands(node)
        if len(rules) != len(node.args):
            raise _error(
                node, f"the operands are ({', '.join(rules)}), but {len(node.args)} were given"
            )
        for (name, rule), arg in zip(rules.items(), node.args, strict=True):
            self._check_use(node, name, arg)
            if not rule.holds(arg.type, node):
                found = type_text(arg.type)
                raise _error(node, f"{name} must be {rule.description}, but is {found}")

    def _check_effect(self, node: Node, declared: LaneOp) -> None:
        allowed = declared.effects
        if node.op == "load":
            allowed = ("read",) if node.args[0].type == LDS else ("load",)
        elif node.op == "store" and node.args[1].type != LDS:
            allowed = ("ordered",)
        if node.effect not in allowed:
            raise _error(node, f"the effect must be {' or '.join(allowed)}, but is {node.effect}")
        if node.op == "alias_scope":
            self.has_alias_scope = True
        if node.staged and node.effect not in ("read", "copy"):
            raise _error(node, "only reads and copies can be staged")
        if node.staged and not self.has_alias_scope:
            raise _error(node, "a staged access needs an alias_scope before it")

    def _check_control(self, node: Node) -> None:
        count = REGION_COUNTS[node.op]
        if len(node.regions) != count:
            raise _error(node, f"it takes {count} regions, but has {len(node.regions)}")
        results = [result.type for result in node.results]
        carried = results if node.op == "loop" else []
        for region in node.regions:
            self.region(region, node)
            _check_types(node, "parameters", region.parameters, carried)
            _check_types(node, "yields", result_yields(node.op, region), results)
            if node.op == "loop":
                _check_types(node, "starts", node.args, carried)
                _check_types(node, "condition", region.yields[:1], [I1])


def _check_type(node: Node, type: LaneType) -> None:
    if type.element not in ELEMENT_BITS or type.length < 1:
        raise _error(node, f"unknown type {type_text(type)}")


def _check_types(node: Node, what: str, values: Sequence[Node], wanted: list[LaneType]) -> None:
    found = [value.type for value in values]
    if found != wanted:
        must, but = (", ".join(map(type_text, types)) for types in (wanted, found))
        raise _error(node, f"the {what} must be ({must}), not ({but})")
