"""Builds lane IR that needs no optimiser: it folds, reuses and hoists nodes as it goes."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from rocke.errors import CompileError, Location
from rocke.integers import trailing_zeros
from rocke.ir import limits
from rocke.ir.lane import (
    ELEMENT_BITS,
    F32,
    I1,
    I32,
    VOID,
    Control,
    Effect,
    Intrinsic,
    LaneType,
    Node,
    Region,
    result_yields,
    signed,
)

Term = Node | int | float

_UNSIGNED_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "udiv": operator.floordiv,
    "urem": operator.mod,
    "umin": min,
    "umax": max,
}
_SIGNED_FOLDS: dict[str, Callable[[int, int], int]] = {
    "ashr": operator.rshift,
    "smin": min,
    "smax": max,
}
_COMMUTATIVE = frozenset(("add", "mul", "and", "or", "xor"))
_ZERO_IS_IDENTITY = frozenset(("add", "sub", "or", "xor", "shl", "lshr", "ashr"))
_ZEROS_OF_ZERO = 64


def _known_zeros(op: str, a: Node, b: Node) -> int:
    """How many low bits of an integer operation's result are known to be zero."""
    if op in ("add", "sub", "or", "xor"):
        return min(a.zeros, b.zeros)
    if op == "mul":
        return a.zeros + b.zeros
    if op == "and":
        return max(a.zeros, b.zeros)
    if op == "shl":
        return a.zeros + (b.constant or 0)
    return 0


class LaneBuilder:
    """Appends nodes to `region`, each with the source position `at`."""

    def __init__(self) -> None:
        self.region = Region()
        self.at: Location | None = None
        self._made: dict[tuple[Any, ...], Node] = {}
        self._folded: dict[tuple[str, Term, Term], Node] = {}
        self._count = 0

    def _place(self, node: Node, region: Region) -> Node:
        self._count += 1
        if self._count > limits.MAX_LANE_INSTRUCTIONS:
            raise CompileError(
                f"each lane would exceed the limit of {limits.MAX_LANE_INSTRUCTIONS} instructions",
                fix="use smaller tiles, more waves, or a run-time loop instead of unrolling",
            )
        node.region = region
        region.nodes.append(node)
        return node

    def effect(
        self,
        op: str,
        type: LaneType,
        args: Sequence[Node],
        attr: Any = None,
        effect: Effect = "ordered",
    ) -> Node:
        """Append a node that is never reused or hoisted."""
        return self._place(Node(op, type, args, attr, effect, self.at), self.region)

    def pure(self, op: str, type: LaneType, args: Sequence[Node] = (), attr: Any = None) -> Node:
        """An equal node that is in scope, or else a new one, outside the loop if invariant."""
        key = (op, type, attr, *args)
        node = self._made.get(key)
        if node is not None and node.region is not None and node.region.open:
            return node
        region = self.region
        if region.hoists and region.parent and all(arg.region is not region for arg in args):
            region = region.parent
        node = self._made[key] = Node(op, type, args, attr, "pure", self.at)
        return self._place(node, region)

    def call(
        self, intrinsic: Intrinsic, type: LaneType, args: Sequence[Term], effect: Effect = "pure"
    ) -> Node:
        nodes = [self.term(arg, I32) for arg in args]
        if effect == "pure":
            return self.pure("call", type, nodes, intrinsic)
        return self.effect("call", type, nodes, intrinsic, effect)

    def bits(self, bits: int, type: LaneType = I32) -> Node:
        """The constant with these bits in each element."""
        bits &= (1 << ELEMENT_BITS[type.element]) - 1
        key = ("const", type, bits)
        node = self._made.get(key)
        if node is None:
            node = self._made[key] = Node("const", type, attr=bits)
            node.zeros = trailing_zeros(bits) if bits else _ZEROS_OF_ZERO
        return node

    def term(self, term: Term, type: LaneType) -> Node:
        """A node as it is, or a number as a constant of `type`."""
        if isinstance(term, Node):
            return term
        if not type.is_float:
            return self.bits(int(term), type)
        if type.element != F32.element:
            return self.bits(int.from_bytes(struct.pack("<d", term), "little"), type)
        try:
            packed = struct.pack("<f", term)
        except OverflowError:
            packed = struct.pack("<f", term * float("inf"))
        return self.bits(int.from_bytes(packed, "little"), type)

    def _alike(self, terms: Sequence[Term]) -> list[Node]:
        """The terms as nodes. Numbers take the type of the first node, or else i32."""
        type = I32
        for term in terms:
            if isinstance(term, Node):
                type = term.type
                break
        return [term if isinstance(term, Node) else self.term(term, type) for term in terms]

    def real(self, op: str, *terms: Term) -> Node:
        """A floating-point operation. These are never folded."""
        nodes = self._alike(terms)
        return self.pure(op, nodes[0].type, nodes)

    def integer(self, op: str, left: Term, right: Term) -> Node:
        """An integer operation, folded where its right operand is a constant."""
        # Addresses ask for the same sums again and again, and folding them is most of lowering.
        key = (op, left, right)
        node = self._folded.get(key)
        if node is None or not (node.op == "const" or (node.region and node.region.open)):
            node = self._folded[key] = self._fold(op, *self._alike((left, right)))
        return node

    def _fold(self, op: str, a: Node, b: Node) -> Node:
        if a.op == "const" and op in _COMMUTATIVE:
            a, b = b, a
        folded = self._fold_constant(op, a, b.attr) if b.op == "const" else None
        if folded is not None:
            return folded
        if op == "add" and b.op != "const":
            # Constants move outwards, where they become immediate offsets.
            x, first = self.split(a)
            y, second = self.split(b)
            if x is not a or y is not b:
                return self.add(self.add(x, y), first + second)
        node = self.pure(op, a.type, (a, b))
        node.zeros = min(_known_zeros(op, a, b), _ZEROS_OF_ZERO)
        return node

    def _fold_constant(self, op: str, a: Node, bits: int) -> Node | None:
        """Something simpler than `a op bits`, if there is any."""
        type = a.type
        if a.op == "const" and op in _UNSIGNED_FOLDS:
            return self.bits(_UNSIGNED_FOLDS[op](a.attr, bits), type)
        if a.op == "const" and op in _SIGNED_FOLDS:
            return self.bits(_SIGNED_FOLDS[op](signed(a.attr, type), signed(bits, type)), type)
        is_all_ones = bits == (1 << type.bits) - 1
        if (bits == 0 and op in _ZERO_IS_IDENTITY) or (is_all_ones and op == "and"):
            return a
        if (bits == 0 and op in ("mul", "and")) or (is_all_ones and op == "or"):
            return self.bits(bits, type)
        if op == "sub":
            return self.add(a, -bits)
        base, offset = self.split(a)
        if base is not a and op == "add":
            return self.add(base, offset + bits)
        if base is not a and op == "mul":
            return self.add(self.mul(base, bits), offset * bits)
        if bits.bit_count() <= 1 and op in ("mul", "udiv", "urem"):
            if op == "urem":
                return self.integer("and", a, bits - 1)
            return self.integer("shl" if op == "mul" else "lshr", a, trailing_zeros(bits))
        return None

    def split(self, node: Node) -> tuple[Node, int]:
        """A node as another one plus a constant."""
        if node.op == "const":
            return self.bits(0, node.type), node.attr
        if node.op == "add" and node.args[1].op == "const":
            return node.args[0], node.args[1].attr
        return node, 0

    def add(self, *terms: Term) -> Node:
        if len(terms) == 2:
            return self.integer("add", *terms)
        return reduce(lambda a, b: self.integer("add", a, b), self._alike(terms or (0,)))

    def mul(self, a: Term, b: Term) -> Node:
        return self.integer("mul", a, b)

    def all(self, conditions: Sequence[Node]) -> Node:
        return reduce(lambda a, b: self.integer("and", a, b), conditions, self.bits(1, I1))

    def compare(self, relation: str, left: Term, right: Term) -> Node:
        """Compare by LLVM's predicate: eq, slt, ult ... for integers; oeq, uno ... for floats."""
        a, b = self._alike((left, right))
        if a.type.is_float:
            return self.pure("fcmp", I1, (a, b), relation)
        if a.op == b.op == "const":
            x, y = a.attr, b.attr
            if relation.startswith("s"):
                x, y = signed(x, a.type), signed(y, b.type)
            holds = getattr(operator, relation.lstrip("su"))
            return self.bits(holds(x, y), I1)
        return self.pure("icmp", I1, (a, b), relation)

    def select(self, condition: Node, if_true: Term, if_false: Term) -> Node:
        a, b = self._alike((if_true, if_false))
        if condition.op == "const" or a is b:
            return a if condition.attr else b
        return self.pure("select", a.type, (condition, a, b))

    def select_each(
        self, condition: Node, if_true: Sequence[Node], if_false: Sequence[Node]
    ) -> tuple[Node, ...]:
        return tuple(self.select(condition, *pair) for pair in zip(if_true, if_false, strict=True))

    def convert(self, op: str, node: Node, type: LaneType) -> Node:
        """The cast `op` of a node to `type`, unless it has that type already."""
        if node.type == type:
            return node
        if node.op == "const" and op in ("zext", "sext", "trunc"):
            return self.bits(signed(node.attr, node.type) if op == "sext" else node.attr, type)
        if op == "trunc" and node.op in ("zext", "sext") and node.args[0].type == type:
            return node.args[0]
        return self.pure(op, type, (node,))

    def bitcast(self, node: Node, element: str) -> Node:
        """The same bits as one or more values of `element`."""
        if node.op == "bitcast":
            node = node.args[0]
        type = LaneType(element, node.type.bits // ELEMENT_BITS[element])
        if node.op == "const" and (node.attr == 0 or type.length == node.type.length):
            return self.bits(node.attr, type)
        return self.convert("bitcast", node, type)

    def slice(self, node: Node, start: int, length: int = 1) -> Node:
        if length == node.type.length:
            return node
        type = LaneType(node.type.element, length)
        if node.op == "const":
            return self.bits(node.attr, type)
        if node.op == "slice":
            return self.slice(node.args[0], node.attr + start, length)
        if node.op == "concat":
            offset = start
            for part in node.args:
                if 0 <= offset <= part.type.length - length:
                    return self.slice(part, offset, length)
                offset -= part.type.length
        return self.pure("slice", type, (node,), start)

    def concat(self, parts: Sequence[Node]) -> Node:
        type = LaneType(parts[0].type.element, sum(part.type.length for part in parts))
        if len(parts) == 1:
            return parts[0]
        if all(part.op == "const" and part.attr == parts[0].attr for part in parts):
            return self.bits(parts[0].attr, type)
        return self.pure("concat", type, parts)

    def spread(self, index: Node, weights: Mapping[int, int], combine: str = "add") -> Node:
        """The weights of those bits of `index` that are set, added or xored together."""
        total = self.bits(0)
        bits = sorted(bit for bit, weight in weights.items() if weight)
        while bits:
            # Neighbouring bits whose weights double make one field, which is multiplied once.
            first = bits.pop(0)
            weight = weights[first]
            width = 1
            mergeable = combine == "add" or weight.bit_count() == 1
            while mergeable and weights.get(first + width) == weight << width:
                width += 1
                bits.pop(0)
            field = self.integer("and", self.integer("lshr", index, first), (1 << width) - 1)
            total = self.integer(combine, total, self.mul(field, weight))
        return total

    @contextmanager
    def _inside(self, hoists: bool = False) -> Iterator[Region]:
        outer = self.region
        at = self.at
        self.region = region = Region(outer, hoists)
        yield region
        region.open = False
        self.region = outer
        self.at = at

    def _control(self, op: str, args: Sequence[Node], regions: list[Region]) -> list[Node]:
        results = [Node("result", node.type) for node in result_yields(op, regions[0])]
        for index, result in enumerate(results):
            result.region = self.region
            result.varies = any(result_yields(op, region)[index].varies for region in regions)
        self.effect(op, VOID, args, Control(regions, results))
        return results

    def branch(
        self,
        condition: Node,
        when_true: Callable[[], Sequence[Node] | None],
        when_false: Callable[[], Sequence[Node] | None] = list,
    ) -> list[Node]:
        """Build an "if" from two functions that each build one path and return its values."""
        if condition.op == "const":
            taken = when_true if condition.attr else when_false
            return list(taken() or ())
        regions = []
        for path in (when_true, when_false):
            with self._inside() as region:
                region.yields = list(path() or ())
            regions.append(region)
        return self._control("if", [condition], regions)

    def loop(
        self, starts: Sequence[Node], body: Callable[[list[Node]], Sequence[Node]], hoists: bool
    ) -> list[Node]:
        """Build a loop that runs at least once, and give the last values of what it carries.

        `body` returns whether to go on, then the next values. With `hoists`, invariants move out.
        """
        with self._inside(hoists) as region:
            region.parameters = [Node("parameter", start.type) for start in starts]
            for parameter, start in zip(region.parameters, starts, strict=True):
                parameter.region = region
                parameter.varies = start.varies
            region.yields = list(body(region.parameters))
        return self._control("loop", starts, [region])
