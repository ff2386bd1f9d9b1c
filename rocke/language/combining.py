"""Traces the function of a scan or a reduction, on scalars that stand for elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Signature, signature
from typing import Any

from rocke.errors import CompileError
from rocke.ir.control import If
from rocke.ir.nodes import Block, Effect, Op, Value
from rocke.ir.ops import Elementwise, Where
from rocke.ir.types import TileType
from rocke.ir.utils import inputs, replace
from rocke.language.trace import current
from rocke.language.values import PythonNumber, Tile, exact_value, is_number, value_of


def trace_function(
    function: Callable[..., Any], tiles: Sequence[Value], takes_tuples: bool
) -> tuple[Block, list[Value]]:
    """The function as a block that sees only its arguments, and the scalars that it also takes."""
    trace = current()
    types = [TileType(tile.tile.dtype) for tile in tiles]
    with trace.inside(Block([Value(type) for type in types * 2])) as block:
        elements = [*map(Tile, block.arguments)]
        returned = trace.call(function, _arguments(function, elements, takes_tuples), {})
        block.yields = _results(returned, types)
    trace.block.ops += _take_invariants(block)
    return block, _close(block)


def _signature(function: Any) -> Signature | None:
    """Also of a kernel, and of a function that is defined in one."""
    if isinstance(own := getattr(function, "signature", None), Signature):
        return own
    source = getattr(function, "_source", None)
    try:
        return signature(getattr(source, "function", function))
    except (TypeError, ValueError):
        return None


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        if known := _signature(function):
            known.bind(*[None] * count)
    except TypeError:
        return False
    return True


def _arguments(function: Any, elements: list[Tile], takes_tuples: bool) -> list[Any]:
    count = len(elements) // 2
    if not callable(function):
        raise CompileError(
            "the first argument is not a function", fix="give the function, the tiles and the axis"
        )
    if _takes(function, 2):
        return [tuple(elements[:count]), tuple(elements[count:])] if takes_tuples else elements
    if _takes(function, len(elements)):
        return elements
    fix = "give it two parameters: the earlier element and the later one"
    if count > 1:
        fix += f", each a tuple of {count}; or {2 * count} parameters, the earlier elements first"
    raise CompileError("this function cannot take two elements", fix=fix)


def _results(returned: Any, types: Sequence[TileType]) -> list[Value]:
    things = returned if isinstance(returned, tuple | list) else [returned]
    if len(things) != len(types):
        raise CompileError(
            f"the function returns {len(things)} value(s) for {len(types)} tile(s)",
            fix="return one for each tile",
        )
    values = []
    for thing, type in zip(things, types, strict=True):
        is_float = isinstance(thing, float) or getattr(thing, "dtype", None) == "fp32"
        if is_float and not type.dtype.is_float:
            value = value_of(thing)
        elif isinstance(thing, PythonNumber):
            value = current().op("cast", exact_value(thing), dtype=type.dtype)
        else:
            value = value_of(thing, type.dtype if is_number(thing) else None)
        if value.type != type:
            raise CompileError(
                f"the function returns a {value.type} for elements of {type}",
                fix="convert its result or the tile with .astype, and use only scalars in it",
            )
        values.append(value)
    return values


def _take_invariants(block: Block) -> list[Op]:
    """Remove and return what needs no element. The other branches become choices."""
    varying = set(block.arguments)
    invariant: list[Op] = []
    kept: list[Op] = []

    def place(op: Op, is_conditional: bool) -> None:
        is_invariant = varying.isdisjoint(inputs(op))
        writes = any(inner.effects & Effect.WRITE for inner in Block(ops=[op]).walk())
        if is_invariant and not (writes or (is_conditional and op.effects & Effect.ORDERED)):
            invariant.append(op)
        elif isinstance(op, If):
            for inner in (inner for branch in op.blocks for inner in branch.ops):
                place(inner, is_conditional=True)
            for result, *choices in zip(op.results, *(b.yields for b in op.blocks), strict=True):
                choice = replace(op, Where(op.condition, *choices)).define([result])
                place(choice, is_conditional)
        elif isinstance(op, Elementwise):
            varying.add(op.result)
            kept.append(op)
        else:
            raise CompileError(
                f"the function of a scan or a reduction cannot hold this {op.name}",
                fix="use only elementwise operations and branches on its scalars",
                at=op.at,
            )

    for op in block.ops:
        place(op, is_conditional=False)
    block.ops = kept
    return invariant


def _close(block: Block) -> list[Value]:
    """Make an argument of each value from outside, and return those values."""
    own = {*block.arguments, *(op.result for op in block.ops)}
    captured: dict[Value, Value] = {}

    def inside(value: Value) -> Value:
        if value.constant is not None or value in own:
            return value
        return captured.setdefault(value, Value(value.type))

    for op in block.ops:
        op.operands = [*map(inside, op.operands)]
    block.yields = [*map(inside, block.yields)]
    block.arguments += captured.values()
    return list(captured)
