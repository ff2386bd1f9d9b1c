"""What can be proved of a function's integer scalars, and where its tiles flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from rocke.ir.control import AnyLoop, For
from rocke.ir.known import Known
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import AnyMma, Cast, Elementwise, ProgramId, Size, View


class Integers:
    def __init__(self, function: Function) -> None:
        self._known: dict[Value, Known] = {}
        self._visit(function.body)

    def __getitem__(self, value: Value) -> Known:
        if isinstance(value.constant, int):
            return Known(abs(value.constant), value.constant >= 0)
        return self._known.get(value, Known())

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, AnyLoop):
                self._visit_loop(op)
            elif op.blocks:
                for inner in op.blocks:
                    self._visit(inner)
                for result, a, b in zip(op.results, *(b.yields for b in op.blocks), strict=True):
                    self._known[result] = self[a].either(self[b])
            elif op.results and op.result.is_scalar and op.result.tile.dtype.is_integer:
                self._known[op.result] = self._of(op)

    def _visit_loop(self, op: AnyLoop) -> None:
        body, known = op.body, self._known
        if isinstance(op, For):
            known[op.counter] = self[op.start].either(self[op.step])
        # A second visit starts from what the first one left, so nested visits never multiply.
        for start, argument, _, _ in op.carried():
            known[argument] = self[start].either(known.get(argument, self[start]))
        settled = False
        while not settled:
            self._visit(body)
            settled = True
            for _, argument, following, result in op.carried():
                known[result] = known[argument].either(self[following])
                settled &= known[result] == known[argument]
                known[argument] = known[result]

    def _of(self, op: Op) -> Known:
        if isinstance(op, ProgramId | Size):
            return Known(1, True)
        if isinstance(op, Cast) and op.source.tile.dtype.is_integer:
            return Known(min(self[op.source].power_of_two, 1 << op.dtype.bits))
        if (
            not isinstance(op, Elementwise)
            or len(op.operands) < 2
            or op.result.tile.dtype.bits < 32
        ):
            return Known()
        a, b = (self[value] for value in op.operands[-2:])
        both, right = a.either(b), op.operands[-1].constant
        if op.name == "shl" and isinstance(right, int) and 0 <= right < 31:
            return a.times(1 << right)
        if op.name == "floordiv" and isinstance(right, int) and right > 0:
            return a.over(right)
        if op.name == "mul":
            product = a.times(b.multiple)
            if both.non_negative:
                return product
            # An integer of unknown sign may be anything, and odd factors do not survive wrapping.
            return Known(product.power_of_two if product.multiple else 0)
        return {
            "add": both,
            "where": both,
            "minimum": both,
            "maximum": Known(both.multiple, a.non_negative or b.non_negative),
            "and": Known(max(a.power_of_two, b.power_of_two), a.non_negative or b.non_negative),
            "sub": Known(both.multiple),
            "floordiv": Known(1, both.non_negative),
            "mod": Known(both.multiple, b.non_negative),
        }.get(op.name, Known())


class Flow:
    """Follows tiles through elementwise operations, views and control flow."""

    def __init__(self, function: Function) -> None:
        self.uses: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        self._becomes: dict[Value, list[Value]] = defaultdict(list)
        self._mma_results = [op.result for op in function.body.walk() if isinstance(op, AnyMma)]
        for op in function.body.walk():
            for index, value in enumerate(op.operands):
                self.uses[value].append((op, index))
            for source, destination in _passes_on(op):
                self._becomes[source].append(destination)

    def ends(self, value: Value) -> Iterator[tuple[Op, int]]:
        """The operations that use what `value` flows into, each with the operand's index."""
        reached = _closure([value], self._becomes)
        return (use for current in reached for use in self.uses[current])

    def sources(self, values: list[Value], through_mmas: bool = True) -> set[Value]:
        """Everything that flows into one of `values`; if asked, not by way of an mma's result."""
        came_from = defaultdict(list)
        for source, destinations in self._becomes.items():
            for destination in destinations:
                came_from[destination].append(source)
        blocked = {} if through_mmas else _closure(self._mma_results, self._becomes)
        return set(_closure(values, came_from, blocked))


def _closure(
    start: list[Value], steps: Mapping[Value, list[Value]], blocked: Collection[Value] = ()
) -> dict[Value, None]:
    """An ordered set, so that what is derived from it is the same in every run."""
    seen: dict[Value, None] = {}
    todo = list(start)
    while todo:
        value = todo.pop()
        if value not in seen and value not in blocked:
            seen[value] = None
            todo += steps.get(value, ())
    return seen


def _passes_on(op: Op) -> Iterator[tuple[Value, Value]]:
    if isinstance(op, Elementwise | View):
        yield from ((value, op.result) for value in op.operands if value.is_tile)
    elif isinstance(op, AnyMma):
        yield op.acc, op.result
    yield from control_edges(op)


def control_edges(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each value that a loop or branch hands on, and the name under which it arrives."""
    if isinstance(op, AnyLoop):
        for initial, argument, following, result in op.carried():
            yield from ((initial, argument), (following, argument), (argument, result))
    else:
        for block in op.blocks:
            yield from zip(block.yields, op.results, strict=True)
