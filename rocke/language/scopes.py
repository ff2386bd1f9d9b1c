"""The variables of a function or a comprehension while it is traced."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError, RockeError, did_you_mean
from rocke.ir import limits
from rocke.ir.nodes import Value
from rocke.language.control import Variables
from rocke.language.effects import Effects
from rocke.language.messages import Messages
from rocke.language.source import Source
from rocke.language.trace import Trace


@dataclass
class Session:
    """What all the scopes of one trace share."""

    trace: Trace
    effects: Effects
    has_constants: bool
    copies_code: bool
    """Whether the rest of a function is traced again on each path that has not returned."""
    used_flags: bool = False
    depth: int = 0
    is_describing: bool = False
    """Whether the text that is being made is only for the user to read."""
    maybe_unassigned: dict[Value, Value] = field(default_factory=dict)
    """For a loop's variable afterwards: the condition that the loop has run."""
    messages: Messages = field(default_factory=Messages)
    loop_types: dict[ast.AST, dict[str, DType]] = field(default_factory=dict)
    """What the open loops, and those inside them, have learnt; see `control.run_for`."""


class Scope:
    """Runs syntax nodes. A subclass has a method `_Name` for each kind of node `ast.Name`."""

    def __init__(
        self, session: Session, source: Source, variables: Variables, parent: Scope | None = None
    ) -> None:
        self.session = session
        self.trace = session.trace
        self.effects = session.effects
        self.source = source
        self.variables = variables
        self.parent = parent
        self.expired: dict[str, str] = {}  # Why a name that was assigned is not defined here.

    def visit(self, node: ast.stmt | ast.expr, handler: Callable[[], Any] | None = None) -> Any:
        """Run a node's handler, or `handler`. Whatever goes wrong is reported at that node."""
        outer = self.trace.at
        at = self.source.location(node)
        self.trace.at = at
        self.trace.steps += 1
        try:
            if self.trace.steps > limits.MAX_EVALUATION_STEPS:
                raise CompileError(
                    f"unrolling takes over the limit of {limits.MAX_EVALUATION_STEPS} steps",
                    fix="loop over a range, at run time",
                )
            return handler() if handler else self._handler(node)(node)
        except RockeError as error:
            if error.at and isinstance(error, CompileError):
                raise
            raise CompileError(error.fact, fix=error.fix, at=at) from None
        except RecursionError:
            raise CompileError(
                "this nests too deeply", fix="assign its parts to variables first", at=at
            ) from None
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            raise CompileError(
                message, fix="fix it as you would in Python, which runs it at compile time", at=at
            ) from error
        finally:
            self.trace.at = outer

    def _handler(self, node: ast.AST) -> Callable[[Any], Any]:
        handler: Callable[[Any], Any] | None = getattr(self, f"_{type(node).__name__}", None)
        if handler is None:
            raise CompileError(
                f"a kernel cannot hold Python's {type(node).__name__} syntax",
                fix="move it out of the kernel",
            )
        return handler

    def visible_variables(self) -> Variables:
        return (self.parent.visible_variables() if self.parent else {}) | self.variables

    def lookup(self, name: str) -> Any:
        if name in self.variables:
            return self.variables[name]
        if name in self.expired:
            raise CompileError(
                f"{name} is not defined here: it is assigned {self.expired[name]}",
                fix="give it a value before that",
            )
        if self.parent:
            return self.parent.lookup(name)
        try:
            return self.effects.outer_value(self.source.function, name)
        except KeyError:
            names = [*self.variables, *self.source.function.__globals__]
            known = [each for each in names if not each.startswith("__")]
            raise CompileError(f"{name} is not defined", fix=did_you_mean(name, known)) from None

    def iterate(self, things: Iterable[Any]) -> Iterator[Any]:
        """The items one at a time, as Python would get them, for unrolling."""
        is_plain = type(things) in (list, tuple)
        reached = [things] if is_plain else self.effects.use(things)
        lists = [each for each in reached if isinstance(each, list)]
        if is_plain:
            self.effects.use_container(things)
        items = iter(things)
        for item in islice(items, limits.MAX_UNROLL):
            for each in lists:
                self.effects.aliases.use(each)
            yield item
        for _ in items:
            raise CompileError(
                f"this is over the limit of {limits.MAX_UNROLL} steps for unrolling",
                fix="loop over a range, at run time",
            )


class InnerCode:
    """A function or a generator that a kernel defines, and that can see the kernel's variables."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def _visible_variables(self) -> Mapping[str, Any]:
        return self.scope.visible_variables()


class Generator(InnerCode):
    def __init__(self, scope: Scope, node: ast.GeneratorExp, items: Iterator[Any]) -> None:
        super().__init__(scope)
        self.node = node
        self._items = items

    def __iter__(self) -> Generator:
        return self

    def __next__(self) -> Any:
        return next(self._items)

    def named_values(self) -> list[Any]:
        """The values of the variables that it reads."""
        visible = self.scope.visible_variables()
        return [visible.get(node.id) for node in ast.walk(self.node) if isinstance(node, ast.Name)]
