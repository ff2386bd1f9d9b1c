"""Where a function's tiles flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from rocke.ir.control import AnyLoop
from rocke.ir.layout_ops import Convert
from rocke.ir.nodes import Function, Op, Value
from rocke.ir.ops import AnyMma, Elementwise, View
from rocke.ir.scan_ops import Concatenate


class Flow:
    """Follows tiles through elementwise operations, views and control flow."""

    def __init__(self, function: Function, through_conversions: bool = False) -> None:
        self.uses: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        self._becomes: dict[Value, list[Value]] = defaultdict(list)
        self._mma_results = [op.result for op in function.body.walk() if isinstance(op, AnyMma)]
        for op in function.body.walk():
            for index, value in enumerate(op.operands):
                self.uses[value].append((op, index))
            if through_conversions and isinstance(op, Convert):
                self._becomes[op.source].append(op.result)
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
    if isinstance(op, Elementwise | View | Concatenate):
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
