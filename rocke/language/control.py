"""Run-time loops and branches over named variables, for the front end and rk.Builder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.control import If
from rocke.ir.nodes import Block, Value
from rocke.ir.tensor_ops import TensorWrite, whole_tensor
from rocke.ir.types import BOOL, TileType, Type
from rocke.language.promotion import number_dtype, with_number
from rocke.language.ranges import range_bounds
from rocke.language.trace import current
from rocke.language.values import (
    PythonNumber,
    Tensor,
    Tile,
    TracedValue,
    exact_value,
    is_number,
    type_of,
    value_of,
    wrap,
)
from rocke.language.windows import branch, empty_like

Variables = dict[str, Any]

UNUSED = object()
"""As a variable's value on one path of a branch: nothing reads it if that path is taken."""

BROKE = "whether it has left the loop"
"""Among the variables that the body of a `for` gives: if true, no iteration follows."""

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


def _rebuild(name: str, like: Any, leaves: Mapping[str, Any]) -> Any:
    """A copy of `like` with the given leaves replaced: the inverse of `_leaves`."""
    if not isinstance(like, tuple | list):
        return leaves.get(name, like)
    items = [_rebuild(f"{name}[{index}]", item, leaves) for index, item in enumerate(like)]
    if isinstance(like, tuple) and all(a is b for a, b in zip(items, like, strict=True)):
        return like
    return getattr(like, "_make", type(like))(items)


def _replaced(variables: Variables, leaves: Mapping[str, Any]) -> Variables:
    return {name: _rebuild(name, thing, leaves) for name, thing in variables.items()}


def _named(name: str, value: Value, is_python_number: bool) -> Any:
    value.name = value.name or name.partition("[")[0]
    return PythonNumber(value) if is_python_number else wrap(value)


def _other_structure(name: str, first: Any, second: Any) -> str | None:
    """The name of a part at which two nests of tuples and lists differ in more than their items."""
    are_nests = [isinstance(each, tuple | list) for each in (first, second)]
    if not all(are_nests):
        return name if any(are_nests) else None
    # A tuple, a list and one class of named tuples are alike to code that only takes their items.
    kinds = {type(first), type(second)}
    subclasses = kinds - {tuple, list}
    are_alike = len(kinds) == 1 or (
        len(subclasses) < 2 and all(hasattr(k, "_fields") for k in subclasses)
    )
    if len(first) != len(second) or not are_alike:
        return name
    parts = enumerate(zip(first, second, strict=True))
    return next(filter(None, (_other_structure(f"{name}[{i}]", *pair) for i, pair in parts)), None)


def is_old_values(thing: Any) -> bool:
    """Whether this is an atomic's result. It may be dropped wherever a store's None may."""
    return isinstance(thing, Tile) and _comes_from_atomic(exact_value(thing))


def _comes_from_atomic(value: Value) -> bool:
    if isinstance(op := value.op, If):
        index = op.results.index(value)
        return any(_comes_from_atomic(block.yields[index]) for block in op.blocks)
    return isinstance(op, TensorWrite)


def _drops_old_values(thing: Any, other: Any) -> bool:
    """Whether a path gives an atomic's result, for which the other path has no match."""
    if isinstance(thing, list) and len(thing) == 1 and isinstance(other, list) and len(other) < 2:
        return _drops_old_values(thing[0], other[0] if other else None)
    if is_old_values(thing) and is_old_values(other):
        return type_of(thing) != type_of(other)
    return is_old_values(thing) and other is None


def _is_value(thing: Any) -> bool:
    return isinstance(thing, TracedValue) or is_number(thing) or getattr(thing, "shape", None) == ()


def _has_axes(thing: Any) -> bool:
    return getattr(thing, "ndim", 0) > 0


def _is_python_number(thing: Any) -> bool:
    return is_number(thing) or isinstance(thing, PythonNumber)


def _is_python_float(thing: Any) -> bool:
    return _is_python_number(thing) and type_of(thing) == TileType(DType.FP32)


def _as_type(thing: Any, type: Type) -> Value:
    """A Python number as a value of `type`, where it fits."""
    if not (_is_python_number(thing) and isinstance(type, TileType)):
        return value_of(thing)
    dtype = with_number(type.dtype, thing) if is_number(thing) else type.dtype
    return current().expand(value_of(thing, dtype), type.shape)


def _as_python_number(thing: Any, dtype: DType) -> Value:
    """A Python number as i64 or fp64. An i32 scalar may stand for one too."""
    if dtype is DType.I64 and type_of(thing) == TileType(DType.I32):
        return current().op("cast", exact_value(thing), dtype=dtype)
    return _as_type(thing, TileType(dtype))


def condition_value(thing: Any) -> Value:
    type = type_of(thing)
    if isinstance(thing, Tensor):
        fix = "test one of its elements, or an optional argument with `is not None`"
        raise CompileError(f"the condition is a {type}", fix=fix)
    if not isinstance(type, TileType) or type.shape:
        raise CompileError(
            f"the condition is a {type}, so lanes would take different paths",
            fix="use rk.where, or reduce it to a scalar; a matrix instruction needs every lane,"
            " so control flow is never lane-divergent",
        )
    return current().op("cast", exact_value(thing), dtype=DType.BOOL)


class _OtherTypes(Exception):
    """A loop must be traced again, since a variable is not of the kind that it started as."""


class _Carried:
    """The variables that a loop may change, as block arguments."""

    def __init__(
        self, variables: Variables, typed: dict[str, DType] | None, may_retry: bool
    ) -> None:
        """`typed` learns the types that Python numbers turn into. Without it, they have 32 bits."""
        self.variables = variables
        self.leaves = _flatten(variables)
        self.typed = typed
        self.may_retry = may_retry
        self.names = [name for name, thing in self.leaves.items() if _is_value(thing)]
        self.exact: set[str] = set()  # The names of those that stay Python numbers.
        self.starts = [self._start(name) for name in self.names]

    def _start(self, name: str) -> Value:
        thing = self.leaves[name]
        if self.typed is None or not _is_python_number(thing) or _has_axes(thing):
            return value_of(thing)
        if _is_python_float(thing):
            dtype = self.typed.get(name)
            if dtype is None or not dtype.is_float:
                self.exact.add(name)
                return value_of(thing, DType.FP64)
            return value_of(thing, dtype)
        is_widened = type(thing) is int and self.typed.get(name) is DType.I64
        if isinstance(thing, PythonNumber) or is_widened:
            self.exact.add(name)
            return value_of(thing, DType.I64)
        return value_of(thing)

    def named(self, values: Sequence[Value]) -> Variables:
        pairs = zip(self.names, values, strict=True)
        return _replaced(self.variables, {n: _named(n, v, n in self.exact) for n, v in pairs})

    def next_values(self, changed: Variables) -> list[Value]:
        leaves = _flatten({name: changed[name] for name in self.variables})
        wrong = [
            _other_structure(name, each, changed[name]) for name, each in self.variables.items()
        ]
        for name, before in self.leaves.items():
            after = leaves.get(name, _MISSING)
            if not (_same(before, after) or (_is_value(before) and _is_value(after))):
                wrong.append(name)
        if name := next(filter(None, wrong), ""):
            raise CompileError(
                f"{name} changes in a run-time loop, but is not a tile or a number throughout",
                fix="start it as a tile before the loop, or unroll with rk.static_range",
            )
        self._check_kinds(leaves)
        values = []
        for name, start in zip(self.names, self.starts, strict=True):
            if name in self.exact:
                value = _as_python_number(leaves[name], start.tile.dtype)
            else:
                value = _as_type(leaves[name], start.type)
            if start.type != value.type:
                raise CompileError(
                    f"{name} enters the loop as {type_of(self.leaves[name])} and ends an iteration"
                    f" as {type_of(leaves[name])}",
                    fix="keep one type: start it with rk.zeros(shape, dtype), or use .astype",
                )
            values.append(value)
        return values

    def _check_kinds(self, leaves: Variables) -> None:
        """A Python float that meets a typed value takes its type; an int may need 64 bits."""
        if self.typed is None:
            return
        learnt = {}
        for name in self.names:
            before, after = self.leaves[name], leaves[name]
            if _is_python_float(before) and not _is_python_number(after):
                is_wide = type_of(after) == TileType(DType.FP64)
                learnt[name] = DType.FP64 if is_wide else DType.FP32
            elif type(before) is int and isinstance(after, PythonNumber) and after.dtype.is_integer:
                learnt[name] = DType.I64
        new = {n: dtype for n, dtype in learnt.items() if self.typed.get(n) is not dtype}
        if new and self.may_retry:
            self.typed |= new
            raise _OtherTypes


def _trace_loop(
    variables: Variables,
    typed: dict[str, DType] | None,
    trace_with: Callable[[_Carried], Variables],
) -> Variables:
    """Each new trace settles one variable or more, and each of them at most twice."""
    retries = 2 * len(_flatten(variables))
    while True:
        try:
            return trace_with(_Carried(variables, typed, may_retry=retries > 0))
        except _OtherTypes:
            retries -= 1


def run_for(
    bounds: Sequence[Any],
    variables: Variables,
    body: Callable[[Tile, Variables], Variables],
    typed: dict[str, DType] | None = None,
) -> Variables:
    """Trace a loop over `range(*bounds)`, and return the variables as they are after it.

    With `typed`, which is as for `_Carried`, the body may be traced more than once.
    """
    trace, limits = current(), range_bounds(bounds)

    def trace_with(carried: _Carried) -> Variables:
        counter, *arguments = (Value(value.type) for value in (limits[0], *carried.starts))
        with trace.inside(Block([counter, *arguments])) as block:
            at = trace.at
            changed = body(Tile(counter), carried.named(arguments))
            trace.at = at
            block.yields = carried.next_values(changed)
        if changed.get(BROKE, False) is not False:
            return carried.named(_breakable_loop(limits, carried.starts, block, changed[BROKE]))
        return carried.named(trace.control("for", [*limits, *carried.starts], [block]))

    return _trace_loop(variables, typed, trace_with)


def _breakable_loop(
    limits: Sequence[Value], starts: list[Value], body: Block, broke: Any
) -> list[Value]:
    """The body of a `for` as that of a loop with a condition, which carries the counter."""
    trace, counter = current(), Tile(body.arguments[0])
    start, stop, step = map(Tile, limits)

    def by_direction(upwards: Callable[[], Any], downwards: Callable[[], Any]) -> Any:
        if (known := limits[2].constant) is not None:
            return upwards() if known > 0 else downwards()
        return ((step > 0) & upwards()) | ((step < 0) & downwards())

    def exceeds(distance: Any, length: Any) -> Any:
        """Neither is negative, and both fit in u32, where `counter + step` might wrap."""
        return distance.astype(DType.U32) > length.astype(DType.U32)

    with trace.inside(Block()) as entered:
        with trace.inside(body):
            has_more = by_direction(
                lambda: exceeds(stop - counter, step), lambda: exceeds(counter - stop, -step)
            )
            goes_on = has_more & ~Tile(condition_value(broke))
            body.yields[:0] = value_of(goes_on), value_of(counter + step)
        _, *entered.yields = trace.control("loop", [limits[0], *starts], [body])
    is_entered = value_of(by_direction(lambda: start < stop, lambda: start > stop))
    return trace.control("if", [is_entered], [entered, Block(yields=starts)])


def run_while(
    test: Callable[[Variables], Any],
    variables: Variables,
    body: Callable[[Variables], Variables],
    typed: dict[str, DType] | None = None,
) -> Variables:
    """Trace a while loop. The IR's loop tests at its end, so a first test goes in front of it."""
    trace = current()
    first = condition_value(test(_replaced(variables, {})))

    def trace_with(carried: _Carried) -> Variables:
        with trace.inside(Block()) as entered:
            with trace.inside(Block([Value(start.type) for start in carried.starts])) as block:
                at = trace.at
                changed = body(carried.named(block.arguments))
                trace.at = at
                values = carried.next_values(changed)
                goes_on = test(carried.named(values))
                if not isinstance(goes_on, TracedValue) and goes_on:
                    fix = "give while a run-time condition"
                    raise CompileError("this loop never ends", fix=fix)
                block.yields = [condition_value(goes_on), *values]
            entered.yields = trace.control("loop", carried.starts, [block])
        return carried.named(trace.control("if", [first], [entered, Block(yields=carried.starts)]))

    return _trace_loop(variables, typed, trace_with)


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
            outcomes.append(_replaced(path(), {}))  # A copy, since the other path reuses lists.
    common = [name for name in outcomes[0] if name in outcomes[1]]
    for name in common:
        for own, other in ((0, 1), (1, 0)):
            if _drops_old_values(outcomes[own][name], outcomes[other][name]):
                nothing: Any = [] if isinstance(outcomes[own][name], list) else None
                outcomes[own][name] = outcomes[other][name] = nothing
            if outcomes[own][name] is UNUSED:
                outcomes[own][name] = _stand_in(name, outcomes[other][name], blocks[other])
        if part := _other_structure(name, *(outcome[name] for outcome in outcomes)):
            raise _not_mergeable(part)
    first, second = (_flatten({name: outcome[name] for name in common}) for outcome in outcomes)
    names = [name for name in first if not _same(first[name], second[name])]
    are_exact = [_merge(name, (first[name], second[name]), blocks) for name in names]
    results = branch(test, blocks)
    merged = dict(zip(names, map(_named, names, results, are_exact), strict=True))
    return _replaced({name: outcomes[0][name] for name in common}, merged)


def can_merge(first: Any, second: Any) -> bool:
    """Whether a variable can have these values on the two paths of a branch."""
    if _other_structure("", first, second):
        return False
    for (_, a), (_, b) in zip(_leaves("", first), _leaves("", second), strict=True):
        if _same(a, b):
            continue
        if not (_is_value(a) and _is_value(b)):
            return False
        if len({whole_tensor(value_of(x)) if isinstance(x, Tensor) else None for x in (a, b)}) > 1:
            return False
        if not (_is_python_number(a) or _is_python_number(b)) and type_of(a) != type_of(b):
            return False
    return True


def _not_mergeable(name: str) -> CompileError:
    return CompileError(
        f"{name} differs between the paths of a run-time branch, but is not a tile or a number",
        fix="branch on an rk.Const instead",
    )


def _stand_in(name: str, thing: Any, block: Block) -> Any:
    """`thing` for the other path: with False, a zero of any type, for what `block` defines."""
    own = {value for op in block.ops for value in op.results}
    zeros = {
        leaf: False
        for leaf, item in _leaves(name, thing)
        if isinstance(item, Tile) and exact_value(item) in own
    }
    windows = {
        leaf: Tensor(empty_like(value_of(item), own))
        for leaf, item in _leaves(name, thing)
        if isinstance(item, Tensor) and value_of(item) in own
    }
    return _rebuild(name, thing, {**zeros, **windows})


def _merge(name: str, pair: tuple[Any, Any], blocks: list[Block]) -> bool:
    """Have each block yield its value of a variable. Returns whether that is a Python number."""
    if not all(map(_is_value, pair)):
        raise _not_mergeable(name)
    exact = _python_dtype(pair)
    # A number takes the type of a typed value, or else that of the larger number.
    model = max(pair, key=lambda x: (not _is_python_number(x), _rank(x)))
    for block, thing in zip(blocks, pair, strict=True):
        with current().inside(block):
            value = _as_python_number(thing, exact) if exact else _as_type(thing, type_of(model))
            block.yields.append(value)
    types = [block.yields[-1].type for block in blocks]
    if types[0] != types[1]:
        raise CompileError(
            f"{name} is {types[0]} on one path and {types[1]} on the other",
            fix="give both one type and shape",
        )
    return exact is not None


def _rank(thing: Any) -> int:
    return number_dtype(thing).bits if is_number(thing) else 64


def _python_dtype(pair: tuple[Any, Any]) -> DType | None:
    """If a choice between these is a Python number that may not fit 32 bits, the type for it."""
    if any(map(_has_axes, pair)):
        return None
    if all(map(_is_python_number, pair)) and any(map(_is_python_float, pair)):
        return DType.FP64
    are_integers = all(is_number(x) or type_of(x) == TileType(DType.I32) for x in pair)
    has_exact = any(isinstance(thing, PythonNumber) for thing in pair)
    return DType.I64 if are_integers and has_exact else None


def _same(a: Any, b: Any) -> bool:
    """Whether nothing can tell two values apart. `repr` tells 0.0 from -0.0, as == does not."""
    is_simple = type(a) is type(b) and isinstance(a, int | float | str)
    return a is b or (is_simple and repr(a) == repr(b))
