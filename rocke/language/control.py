"""Run-time loops and branches over named variables, for the front end and rk.Builder."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.builder import constant
from rocke.ir.nodes import Block, Value
from rocke.ir.types import BOOL, I32, TileType, Type
from rocke.language.promotion import with_number
from rocke.language.trace import current
from rocke.language.values import Tensor, Tile, TracedValue, index_value, is_number, value_of, wrap

Variables = dict[str, Any]

_MISSING = object()


def _leaves(name: str, thing: Any) -> Iterator[tuple[str, Any]]:
    """The items of nested tuples and lists, under names such as "acc[0][1]"."""
    if isinstance(thing, tuple | list):
        for index, item in enumerate(thing):
            yield from _leaves(f"{name}[{index}]", item)
    else:
        yield name, thing


def _flatten(variables: Mapping[str, Any]) -> Variables:
    return dict(leaf for name, thing in variables.items() for leaf in _leaves(name, thing))


def _rebuild(name: str, like: Any, leaves: Mapping[str, Any], copy: bool = False) -> Any:
    """`like` with the given leaves replaced: the inverse of `_leaves`."""
    if not isinstance(like, tuple | list):
        return leaves.get(name, like)
    items = [_rebuild(f"{name}[{index}]", item, leaves, copy) for index, item in enumerate(like)]
    if not copy and all(map(operator.is_, items, like)):
        return like
    return getattr(like, "_make", type(like))(items)


def _replaced(variables: Variables, names: Sequence[str], values: Sequence[Value]) -> Variables:
    for name, value in zip(names, values, strict=True):
        value.name = value.name or name.partition("[")[0]
    leaves = dict(zip(names, map(wrap, values), strict=True))
    return {name: _rebuild(name, thing, leaves) for name, thing in variables.items()}


def fresh_copy(variables: Variables) -> Variables:
    """Copy the variables' lists, so that assigning into one on one path leaves the others alone."""
    return {name: _rebuild(name, thing, {}, copy=True) for name, thing in variables.items()}


def _is_value(thing: Any) -> bool:
    return isinstance(thing, TracedValue) or is_number(thing) or getattr(thing, "shape", None) == ()


def _as_type(thing: Any, type: Type) -> Value:
    """A Python number as a value of `type`, where it fits."""
    if is_number(thing) and isinstance(type, TileType):
        dtype = with_number(type.dtype, thing)
        return current().expand(value_of(thing, dtype), type.shape)
    return value_of(thing)


def condition_value(thing: Any) -> Value:
    value = value_of(thing)
    if isinstance(thing, Tensor):
        fix = "test one of its elements, or an optional argument with `is not None`"
        raise CompileError(f"the condition is a {value.type}", fix=fix)
    if not isinstance(value.type, TileType) or value.type.shape:
        raise CompileError(
            f"the condition is a {value.type}, so lanes would take different paths",
            fix="use rk.where, or reduce it to a scalar; a matrix instruction needs every lane,"
            " so control flow is never lane-divergent",
        )
    return current().op("cast", value, dtype=DType.BOOL)


class _Carried:
    """The variables that a loop may change, as block arguments."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.leaves = _flatten(variables)
        self.names = [name for name, thing in self.leaves.items() if _is_value(thing)]
        self.starts = [value_of(self.leaves[name]) for name in self.names]
        self.arguments = [Value(start.type) for start in self.starts]

    def named(self, values: Sequence[Value]) -> Variables:
        return _replaced(self.variables, self.names, values)

    def next_values(self, changed: Variables) -> list[Value]:
        leaves = _flatten({name: changed[name] for name in self.variables})
        for name in {**self.leaves, **leaves}:
            before, after = self.leaves.get(name, _MISSING), leaves.get(name, _MISSING)
            if not (before is after or (_is_value(before) and _is_value(after))):
                raise CompileError(
                    f"{name} changes in a run-time loop, but is not a tile or a number throughout",
                    fix="start it as a tile before the loop, or unroll with rk.static_range",
                )
        values = [_as_type(leaves[n], s.type) for n, s in zip(self.names, self.starts, strict=True)]
        for name, start, value in zip(self.names, self.starts, values, strict=True):
            if start.type != value.type:
                raise CompileError(
                    f"{name} enters the loop as {start.type} and ends an iteration as {value.type}",
                    fix="keep one type: start it with rk.zeros(shape, dtype), or use .astype",
                )
        return values


def _bound(thing: Any) -> Value:
    """A bound of `range` as i32, the type of counters. A wider bound saturates."""
    trace = current()
    value = value_of(thing)
    dtype = getattr(value.type, "dtype", None)
    if value.constant is not None and dtype and dtype.is_integer:
        return constant(value.constant)
    if isinstance(thing, Tile) and dtype in (DType.U32, DType.U64, DType.I64):
        value = trace.with_number("minimum", value, 2**31 - 1)
        if dtype is DType.I64:
            value = trace.with_number("maximum", value, -(2**31))
    return index_value(wrap(value))


def run_for(
    bounds: Sequence[Any], variables: Variables, body: Callable[[Tile, Variables], Variables]
) -> Variables:
    """Trace a loop over `range(*bounds)`, and return the variables as they are after it."""
    trace = current()
    given = [_bound(bound) for bound in bounds]
    if not 1 <= len(given) <= 3 or any(bound.type != I32 for bound in given):
        types = ", ".join(str(bound.type) for bound in given)
        raise CompileError(
            f"range takes one to three integer scalars, not ({types})",
            fix="divide with // or rk.cdiv",
        )
    if len(given) == 1:
        given.insert(0, constant(0))
    if len(given) == 2:
        given.append(constant(1))
    start, stop, step = given
    if step.constant == 0:
        raise CompileError("the step of range is zero", fix="use a step above or below zero")
    carried = _Carried(variables)
    counter = Value(I32)
    with trace.inside(Block([counter, *carried.arguments])) as block:
        at = trace.at
        changed = body(Tile(counter), carried.named(carried.arguments))
        trace.at = at
        block.yields = carried.next_values(changed)
    return carried.named(trace.control("for", [start, stop, step, *carried.starts], [block]))


def run_while(
    test: Callable[[Variables], Any], variables: Variables, body: Callable[[Variables], Variables]
) -> Variables:
    """Trace a while loop. The IR's loop tests at its end, so a first test goes in front of it."""
    trace = current()
    carried = _Carried(variables)
    first = condition_value(test(fresh_copy(variables)))
    with trace.inside(Block()) as entered:
        with trace.inside(Block(carried.arguments)) as block:
            at = trace.at
            changed = body(carried.named(carried.arguments))
            trace.at = at
            values = carried.next_values(changed)
            goes_on = test(carried.named(values))
            if not isinstance(goes_on, TracedValue) and goes_on:
                raise CompileError("this loop never ends", fix="give while a run-time condition")
            block.yields = [condition_value(goes_on), *values]
        entered.yields = trace.control("loop", carried.starts, [block])
    return carried.named(trace.control("if", [first], [entered, Block(yields=carried.starts)]))


def run_if(
    condition: Any, when_true: Callable[[], Variables], when_false: Callable[[], Variables]
) -> Variables:
    """Trace a branch, and return the variables that both paths define."""
    trace = current()
    test = condition_value(condition)
    assert test.type == BOOL
    blocks = [Block(), Block()]
    outcomes = []
    for block, path in zip(blocks, (when_true, when_false), strict=True):
        with trace.inside(block):
            outcomes.append(path())
    common = [name for name in outcomes[0] if name in outcomes[1]]
    first, second = (_flatten({name: outcome[name] for name in common}) for outcome in outcomes)
    names = [name for name in {**first, **second} if not _same(first, second, name)]
    for name in names:
        pair = first.get(name), second.get(name)
        if not all(map(_is_value, pair)):
            raise CompileError(
                f"{name} differs between the paths of a run-time branch,"
                " but is not a tile or a number",
                fix="branch on an rk.Const instead",
            )
        # A number takes the type of a traced value, and an int that of a float.
        model = max(pair, key=lambda thing: (not is_number(thing), isinstance(thing, float)))
        for block, thing in zip(blocks, pair, strict=True):
            with trace.inside(block):
                block.yields.append(_as_type(thing, value_of(model).type))
        types = [block.yields[-1].type for block in blocks]
        if types[0] != types[1]:
            raise CompileError(
                f"{name} is {types[0]} on one path and {types[1]} on the other",
                fix="give both one type and shape",
            )
    results = trace.control("if", [test], blocks)
    return _replaced({name: outcomes[0][name] for name in common}, names, results)


def _same(first: Variables, second: Variables, name: str) -> bool:
    if name not in first or name not in second:
        return False
    a, b = first[name], second[name]
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)
