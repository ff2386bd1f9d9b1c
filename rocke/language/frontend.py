"""Turns a Python function into tile IR, by running its statements on symbolic values."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from rocke.errors import CompileError
from rocke.ir import limits
from rocke.ir.nodes import Function, Value
from rocke.ir.types import Type
from rocke.ir.verify import verify
from rocke.language import control
from rocke.language.control import Variables
from rocke.language.expressions import OPERATORS, Expressions
from rocke.language.functions import BUILTINS
from rocke.language.source import Source
from rocke.language.trace import Trace, tracing
from rocke.language.values import Symbol, value_of, wrap

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget

# The names from outside a kernel that it read, so that a cached build can tell when they change.
Captures = dict[tuple[Source, str], Any]


class _Returned(NamedTuple):
    value: Any


def trace_kernel(
    source: Source,
    parameters: Mapping[str, Type],
    constants: Mapping[str, Any],
    target: ArchTarget | None,
) -> tuple[Function, Captures]:
    trace, captures = Trace(target), Captures()
    at = source.location(source.tree)
    trace.block.arguments = [Value(type, name) for name, type in parameters.items()]
    variables = {value.name: wrap(value) for value in trace.block.arguments} | dict(constants)
    with tracing(trace):
        if _Reader(source, trace, variables, captures, depth=0).run() is not None:
            fix = "write results to a tensor argument with rk.store"
            raise CompileError("a kernel cannot return a value", fix=fix, at=at)
    function = Function(source.function.__name__, trace.block, at)
    verify(function)
    return function, captures


def _assigned(statements: Sequence[ast.AST]) -> list[str]:
    names = {}
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Name | ast.Subscript) and isinstance(node.ctx, ast.Store):
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names[node.id] = None
    return list(names)


def _holds_symbol(thing: Any) -> bool:
    if isinstance(thing, dict):
        thing = list(thing.values())
    return (
        any(map(_holds_symbol, thing))
        if isinstance(thing, tuple | list)
        else isinstance(thing, Symbol)
    )


class _Reader(Expressions):
    def __init__(
        self, source: Source, trace: Trace, variables: Variables, captures: Captures, depth: int
    ) -> None:
        super().__init__(source, trace, variables)
        self.captures, self.depth = captures, depth
        self.following: Sequence[ast.stmt] | None = ()  # None inside a loop.

    def run(self) -> Any:
        tree = self.source.tree
        if isinstance(tree, ast.Lambda):
            return self.visit(tree.body)
        returned = self.execute(tree.body, ())
        return returned.value if returned else None

    def execute(
        self, statements: Sequence[ast.stmt], following: Sequence[ast.stmt] | None
    ) -> _Returned | None:
        """`following` is the rest of the function, which a branch that returns must know."""
        for index, statement in enumerate(statements):
            if isinstance(statement, ast.If):
                rest = statements[index + 1 :]
                self.following = None if following is None else [*rest, *following]
            returned: _Returned | None = self.visit(statement)
            if returned:
                return returned
        return None

    def outer_value(self, name: str) -> Any:
        value = self.captures[self.source, name] = self.source.outer_value(name)
        return value

    def call(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        source = getattr(function, "_source", None)
        if isinstance(source, Source):
            return self._inline(source, args, keywords)
        if not _holds_symbol([args, keywords]):
            return function(*args, **keywords)
        if isinstance(function, FunctionType) and not function.__module__.startswith(
            ("rocke.language", "numpy")
        ):
            return self._inline(Source(function), args, keywords)
        name = getattr(function, "__name__", "")
        if function is print:
            fix = "store it to a tensor argument, and look at that"
            raise CompileError("print cannot show a run-time value", fix=fix)
        if str(getattr(function, "__module__", None) or type(function).__module__).startswith(
            ("numpy", "math", "torch")
        ):
            fact = f"{name} works on host values, and this one is known only at run time"
            raise CompileError(fact, fix="use the kernel language's functions, such as rk.exp")
        return BUILTINS.get(function, function)(*args, **keywords)

    def _inline(self, source: Source, args: list[Any], keywords: dict[str, Any]) -> Any:
        if self.depth >= limits.MAX_NESTING:
            raise CompileError(
                f"calls nest deeper than the limit of {limits.MAX_NESTING}",
                fix="calls are inlined, so recursion must end on an rk.Const",
            )
        bound = source.signature.bind(*args, **keywords)
        bound.apply_defaults()
        return _Reader(source, self.trace, bound.arguments, self.captures, self.depth + 1).run()

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
            if isinstance(value, Symbol) and not value_of(value).name:
                value_of(value).name = target.id
        elif isinstance(target, ast.Subscript):
            self.visit(target.value)[self.visit(target.slice)] = value
        elif isinstance(target, ast.Tuple | ast.List):
            items = self.unrolled(value)
            if len(items) != len(target.elts):
                fact = f"{len(items)} values do not unpack into {len(target.elts)} names"
                raise CompileError(fact, fix="check the rank of the tensor or tile")
            for element, item in zip(target.elts, items, strict=True):
                self.assign(element, item)
        else:
            raise CompileError("a kernel cannot assign to this", fix="assign to a name")

    def _Expr(self, node: ast.Expr) -> None:
        value = self.visit(node.value)
        if isinstance(value, Symbol) and getattr(value_of(value).op, "name", "") == "mma":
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
        if isinstance(holds, Symbol):
            fix = "check run-time values on the host, before the launch"
            raise CompileError("assert works only on compile-time values", fix=fix)
        if not holds:
            fact = str(self.visit(node.msg)) if node.msg else "this assertion fails"
            raise CompileError(fact, fix="change the constants or the arguments' types")

    def _Return(self, node: ast.Return) -> _Returned:
        return _Returned(self.visit(node.value) if node.value else None)

    def _Break(self, node: ast.stmt) -> NoReturn:
        raise CompileError(
            "a kernel's loops have no break or continue",
            fix="use while with the condition, or put the rest of the body under an if",
        )

    _Continue = _Break

    def _If(self, node: ast.If) -> _Returned | None:
        following, test = self.following, self.visit(node.test)
        if not isinstance(test, Symbol):
            return self.execute(node.body if test else node.orelse, following)
        outer = self.variables
        returns = any(isinstance(inner, ast.Return) for inner in ast.walk(node))
        if returns and following is None:
            self._refuse_return()

        def path(statements: list[ast.stmt]) -> Variables:
            self.variables = control.fresh_copy(outer)
            if not returns:
                self.execute(statements, None)
                return self.variables
            # The rest of the function moves into each path that has not returned.
            returned = self.execute([*statements, *(following or ())], ())
            return {"result": returned.value if returned else None}

        merged = control.run_if(test, lambda: path(node.body), lambda: path(node.orelse))
        if returns:
            return _Returned(merged["result"])
        self._leave(node, merged, "on one path of the branch")
        return None

    def _refuse_return(self) -> NoReturn:
        raise CompileError(
            "a kernel cannot return from inside a loop",
            fix="use while with the condition, and return after it",
        )

    def _leave(self, node: ast.stmt, variables: Variables, place: str) -> None:
        self.variables = variables
        for name in _assigned([node]):
            if name not in variables:
                self.expired[name] = f"{place} on line {node.lineno}"

    def _trip(self, body: list[ast.stmt], variables: Variables) -> Variables:
        self.variables = variables
        if self.execute(body, None):
            self._refuse_return()
        return self.variables

    def _carried(self, node: ast.For | ast.While, outer: Variables) -> Variables:
        if node.orelse:
            raise CompileError("a kernel's loops have no else", fix="put that code after the loop")
        return {name: outer[name] for name in _assigned(node.body) if name in outer}

    def _For(self, node: ast.For) -> None:
        steps = node.iter
        if not (isinstance(steps, ast.Call) and self.visit(steps.func) is range):
            self._carried(node, {})
            for item in self.unrolled(self.visit(steps)):
                self.assign(node.target, item)
                self._trip(node.body, self.variables)
            return
        counters = _assigned([node.target])
        bounds = self._items(steps.args)
        outer = {name: value for name, value in self.variables.items() if name not in counters}

        def body(counter: Any, carried: Variables) -> Variables:
            self.variables = outer | carried
            self.assign(node.target, counter)
            return self._trip(node.body, self.variables)

        after = control.run_for(bounds, self._carried(node, outer), body)
        self._leave(node, outer | after, "inside the loop")

    def _While(self, node: ast.While) -> None:
        outer = self.variables

        def test(carried: Variables) -> Any:
            self.variables = outer | carried
            holds = self.visit(node.test)
            if isinstance(node.test, ast.Constant) and holds:
                raise CompileError("this loop never ends", fix="give while a run-time condition")
            return holds

        after = control.run_while(
            test, self._carried(node, outer), lambda carried: self._trip(node.body, outer | carried)
        )
        self._leave(node, outer | after, "inside the loop")
