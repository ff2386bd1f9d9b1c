"""Turns a Python function into tile IR, by running its statements on symbolic values."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import Signature, getattr_static, signature
from types import FunctionType, MemberDescriptorType, UnionType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from rocke.errors import CompileError
from rocke.ir import limits
from rocke.ir.nodes import Function, Value
from rocke.ir.types import Type
from rocke.ir.verify import verify
from rocke.language import control, memory  # noqa: F401 - rk.load must not import mid-compile
from rocke.language.control import Variables
from rocke.language.expressions import OPERATORS, Expressions
from rocke.language.functions import BUILTINS
from rocke.language.source import Source, source_of
from rocke.language.staleness import (
    Watched,
    WatchedArray,
    WatchedAttributes,
    WatchedContainers,
    arrays_in,
    mutable_parts,
)
from rocke.language.trace import Trace, tracing
from rocke.language.values import TracedValue, value_of, wrap

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget

# What a kernel read from outside itself, so that a cached build can tell when that changes.
Captures = dict[tuple[Watched, str], Any]


class _Returned(NamedTuple):
    value: Any


def trace_kernel(
    source: Source,
    parameters: Mapping[str, Type],
    constants: Mapping[str, Any],
    target: ArchTarget | None,
) -> tuple[Function, Captures]:
    """The kernel's verified IR for these parameter types and constants, and what it read."""
    trace = Trace(target)
    captures = Captures()
    at = source.location(source.tree)
    trace.block.arguments = [Value(type, name) for name, type in parameters.items()]
    variables = {value.name: wrap(value) for value in trace.block.arguments} | dict(constants)
    with tracing(trace):
        if _Interpreter(source, trace, variables, captures, {}, depth=0).run() is not None:
            fix = "write results to a tensor argument with rk.store"
            raise CompileError("a kernel cannot return a value", fix=fix, at=at)
    function = Function(source.function.__name__, trace.block, at)
    verify(function)
    return function, captures


def _assigned(
    statements: Sequence[ast.AST], kinds: type | UnionType = ast.Name | ast.Subscript
) -> list[str]:
    """The variables that are given a value (a Name) or are assigned into (a Subscript)."""
    names: dict[str, None] = {}
    todo = list(reversed(statements))
    while todo:
        node = todo.pop()
        if not isinstance(node, ast.comprehension):
            todo += reversed(list(ast.iter_child_nodes(node)))
        if isinstance(node, kinds) and isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names[node.id] = None
    return list(names)


def _counters(loop: ast.stmt) -> list[str]:
    return _assigned([node.target for node in ast.walk(loop) if isinstance(node, ast.For)])


def _module_of(function: Any) -> str:
    return str(getattr(function, "__module__", None) or type(function).__module__)


def _bind_arguments(
    name: str, signature: Signature, args: list[Any], keywords: Variables
) -> Variables:
    try:
        bound = signature.bind(*args, **keywords)
    except TypeError as error:
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        fix = f"it takes {Signature(bare)}"
        if "mask" in keywords or "other" in keywords:
            fix += "; a tensor's edges need no mask, and rk.where makes any other"
        raise CompileError(f"{name}: {error}", fix=fix) from None
    bound.apply_defaults()
    return bound.arguments


def _holds_traced(thing: Any) -> bool:
    if isinstance(thing, dict):
        thing = list(thing.values())
    if isinstance(thing, tuple | list):
        return any(map(_holds_traced, thing))
    return isinstance(thing, TracedValue)


def _refuse_change(name: str) -> NoReturn:
    raise CompileError(
        f"{name} is changed in place under a run-time loop or branch",
        fix="that works only for items of a list that the function made, and that has one name;"
        " else assign a new value, or unroll with rk.static_range",
    )


@contextmanager
def _unchanged(variables: Variables) -> Iterator[None]:
    """Refuse changes in place inside a run-time loop or branch, whose body is traced only once."""
    before = WatchedContainers(variables)
    yield
    if name := before.changed():
        _refuse_change(name)


class _Interpreter(Expressions):
    """Runs the statements of one call of a function: the kernel, or one that is inlined."""

    def __init__(
        self,
        source: Source,
        trace: Trace,
        variables: Variables,
        captures: Captures,
        unread: dict[int, Any],
        depth: int,
    ) -> None:
        super().__init__(source, trace, variables)
        self.captures = captures
        self.depth = depth
        self.unread = unread  # Arrays from outside, by id, whose elements were not yet used.
        self.following: Sequence[ast.stmt] | None = ()  # None inside a loop.
        # The containers that the caller, or code outside the kernel, can see too.
        self.borrowed = list(mutable_parts(tuple(variables.values())))

    def run(self) -> Any:
        tree = self.source.tree
        if isinstance(tree, ast.Lambda):
            return self.visit(tree.body)
        self.expired = dict.fromkeys(_assigned(tree.body, ast.Name), "only later, or not at all")
        returned = self.execute(tree.body, ())
        return returned.value if returned else None

    def execute(
        self, statements: Sequence[ast.stmt], following: Sequence[ast.stmt] | None
    ) -> _Returned | None:
        """Run statements. `following` is the rest of the function, for a branch that returns."""
        for index, statement in enumerate(statements):
            if isinstance(statement, ast.If):
                rest = statements[index + 1 :]
                self.following = None if following is None else [*rest, *following]
            returned: _Returned | None = self.visit(statement)
            if returned:
                return returned
        return None

    def outer_value(self, name: str) -> Any:
        return self._capture(self.source, name)

    def attribute(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        if isinstance(owner, TracedValue) or callable(value):
            return value
        stored = getattr_static(owner, name, self)
        if isinstance(stored, MemberDescriptorType):  # a slot
            stored = getattr(owner, name)
        return self._capture(WatchedAttributes(owner), name) if stored is value else value

    def watch(self, value: Any) -> None:
        if id(value) in self.unread:
            self.captures[WatchedArray(self.unread.pop(id(value))), ""] = True

    def _capture(self, watched: Watched, name: str) -> Any:
        """Read a value from outside the kernel, and record that the build depends on it."""
        is_new = (watched, name) not in self.captures
        value = watched.outer_value(name)
        self.captures[watched, name] = value
        if is_new:
            self.unread |= {id(array): array for array in arrays_in(value)}
        if is_new and (contents := WatchedContainers({name: value})):
            self.captures[contents, name] = None
            self.borrowed += mutable_parts(value)
        return value

    def call(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        source = getattr(function, "_source", None)
        if isinstance(source, Source):
            return self._inline(source, args, keywords)
        name = getattr(function, "__name__", "")
        module = _module_of(function)
        if module.startswith("rocke.language"):
            try:
                return function(*args, **keywords)
            except TypeError:
                _bind_arguments(name, signature(function), args, keywords)
                raise
        if not _holds_traced([args, keywords]):
            return function(*args, **keywords)
        if function is print:
            fix = "store it to a tensor argument, and look at that"
            raise CompileError("print cannot show a run-time value", fix=fix)
        if module.partition(".")[0] in ("numpy", "math", "torch"):
            message = f"{name} works on host values, and this one is known only at run time"
            raise CompileError(message, fix="use the kernel language's functions, such as rk.exp")
        if isinstance(function, FunctionType):
            return self._inline(source_of(function), args, keywords)
        return BUILTINS.get(function, function)(*args, **keywords)

    def _inline(self, source: Source, args: list[Any], keywords: dict[str, Any]) -> Any:
        if self.depth >= limits.MAX_NESTING:
            raise CompileError(
                f"calls nest deeper than the limit of {limits.MAX_NESTING}",
                fix="calls are inlined, so recursion must end on an rk.Const",
            )
        variables = _bind_arguments(source.function.__name__, source.signature, args, keywords)
        return _Interpreter(
            source, self.trace, variables, self.captures, self.unread, self.depth + 1
        ).run()

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
            if isinstance(value, TracedValue) and not value_of(value).name:
                value_of(value).name = target.id
        elif isinstance(target, ast.Subscript):
            owner = self.visit(target.value)
            if not (
                isinstance(owner, TracedValue) or set(_assigned([target])) & set(self.variables)
            ):
                fix = "pass arrays as arguments, and write them with rk.store"
                raise CompileError("a kernel cannot change what is defined outside it", fix=fix)
            owner[self.visit(target.slice)] = value
        elif isinstance(target, ast.Tuple | ast.List):
            items = self.unrolled(value)
            if len(items) != len(target.elts):
                message = f"{len(items)} values do not unpack into {len(target.elts)} names"
                raise CompileError(message, fix="check the rank of the tensor or tile")
            for element, item in zip(target.elts, items, strict=True):
                self.assign(element, item)
        else:
            raise CompileError("a kernel cannot assign to this", fix="assign to a name")

    def _Expr(self, node: ast.Expr) -> None:
        value = self.visit(node.value)
        if isinstance(value, TracedValue) and getattr(value_of(value).op, "name", "") == "mma":
            raise CompileError(
                "the result of rk.mma is dropped; it does not change its accumulator",
                fix="write acc = rk.mma(a, b, acc)",
            )

    def _Pass(self, node: ast.Pass) -> None:
        return None

    def _Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.visit(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        combine = OPERATORS[type(node.op)]
        self.assign(node.target, combine(self.visit(node.target), self.visit(node.value)))

    def _Assert(self, node: ast.Assert) -> None:
        holds = self.visit(node.test)
        if isinstance(holds, TracedValue):
            fix = "check run-time values on the host, before the launch"
            raise CompileError("assert works only on compile-time values", fix=fix)
        if not holds:
            message = str(self.visit(node.msg)) if node.msg else "this assertion fails"
            raise CompileError(message, fix="change the constants or the arguments' types")

    def _Return(self, node: ast.Return) -> _Returned:
        return _Returned(self.visit(node.value) if node.value else None)

    def _Break(self, node: ast.stmt) -> NoReturn:
        raise CompileError(
            "a kernel's loops have no break or continue",
            fix="use while with the condition, or put the rest of the body under an if",
        )

    _Continue = _Break

    def _If(self, node: ast.If) -> _Returned | None:
        following = self.following
        test = self.visit(node.test)
        if not isinstance(test, TracedValue):
            return self.execute(node.body if test else node.orelse, following)
        outer = self.variables
        returns = any(isinstance(inner, ast.Return) for inner in ast.walk(node))
        if returns and following is None:
            self._refuse_return()

        changing = self._changing([node, *(following or ())] if returns else [node], outer)

        def path(statements: list[ast.stmt]) -> Variables:
            self.variables = outer | control.fresh_copy(changing)
            if not returns:
                self.execute(statements, None)
                return self.variables
            # The rest of the function moves into each path that has not returned.
            returned = self.execute([*statements, *(following or ())], ())
            return {"result": returned.value if returned else None}

        with _unchanged(outer):
            merged = control.run_if(test, lambda: path(node.body), lambda: path(node.orelse))
        if returns:
            return _Returned(merged["result"])
        self._leave(node, merged, "only on one path of the branch")
        return None

    def _refuse_return(self) -> NoReturn:
        raise CompileError(
            "a kernel cannot return from inside a loop",
            fix="use while with the condition, and return after it",
        )

    def _leave(self, node: ast.stmt, variables: Variables, place: str) -> None:
        """Continue after a loop or branch, and note why the names that it dropped are undefined."""
        self.variables = variables
        for name in _assigned([node]):
            if name not in variables:
                self.expired[name] = f"{place} on line {node.lineno}"

    def _iteration(self, body: list[ast.stmt], variables: Variables) -> Variables:
        self.variables = variables
        if self.execute(body, None):
            self._refuse_return()
        return self.variables

    def _carried(self, node: ast.For | ast.While, outer: Variables) -> Variables:
        if node.orelse:
            raise CompileError("a kernel's loops have no else", fix="put that code after the loop")
        return self._changing(node.body, outer)

    def _changing(self, statements: Sequence[ast.stmt], outer: Variables) -> Variables:
        """The variables that statements may change. Lists get copied, so none may be shared."""
        for name in _assigned(statements, ast.Subscript):
            others = [thing for other, thing in outer.items() if other != name]
            seen = Counter(map(id, mutable_parts((*others, outer.get(name)))))
            seen.update(map(id, self.borrowed))
            if any(seen[id(part)] > 1 for part in mutable_parts(outer.get(name))):
                _refuse_change(name)
        return {name: outer[name] for name in _assigned(statements) if name in outer}

    def _without_counters(self, loop: ast.stmt) -> Variables:
        counters = _counters(loop)
        self.expired |= dict.fromkeys(counters, "only as the counter of a loop")
        return {name: value for name, value in self.variables.items() if name not in counters}

    def _For(self, node: ast.For) -> None:
        iterable = node.iter
        if not (isinstance(iterable, ast.Call) and self.visit(iterable.func) is range):
            self._carried(node, {})
            for item in self.unrolled(self.visit(iterable)):
                self.assign(node.target, item)
                self._iteration(node.body, self.variables)
            return
        if iterable.keywords:
            raise CompileError("range takes no keywords", fix="write range(start, stop, step)")
        bounds = self._items(iterable.args)
        outer = self._without_counters(node)

        def body(counter: Any, carried: Variables) -> Variables:
            self.variables = outer | carried
            self.assign(node.target, counter)
            return self._iteration(node.body, self.variables)

        with _unchanged(outer):
            after = control.run_for(bounds, self._carried(node, outer), body)
        self._leave(node, outer | after, "only inside the loop")

    def _While(self, node: ast.While) -> None:
        outer = self._without_counters(node)

        def test(carried: Variables) -> Any:
            self.variables = outer | carried
            return self.visit(node.test)

        def body(carried: Variables) -> Variables:
            return self._iteration(node.body, outer | carried)

        with _unchanged(outer):
            after = control.run_while(test, self._carried(node, outer), body)
        self._leave(node, outer | after, "only inside the loop")
