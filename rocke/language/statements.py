"""Runs a kernel's statements."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.language import control, syntax
from rocke.language.calls import Calls, Closure
from rocke.language.control import UNUSED, Variables
from rocke.language.expressions import OPERATORS, Truth
from rocke.language.messages import as_condition, only_for_debugging
from rocke.language.values import TracedValue, exact_value

# Up to this depth, the rest of a function goes into the one path of a branch that has not returned.
_MAX_MOVES = 4
# Not identifiers, so that no variable has these names.
_RETURNED, _RESULT = "whether it has returned", "the result"


class _Returned(NamedTuple):
    value: Any
    when: Any = True
    """True, or a run-time condition."""


_Step = Callable[[], _Returned | None]


class _Changing:
    """What a run-time loop or branch may change: variables, and the items of lists in place."""

    def __init__(self, scope: Interpreter, statements: Sequence[ast.stmt], is_loop: bool) -> None:
        self._scope = scope
        self._outer = scope.variables
        self.names = syntax.assigned_names(statements)
        self._lists: dict[str, list[Any]] = {}
        visible = scope.visible_variables()
        depths = syntax.assigned_items(statements)
        if is_loop:  # It carries a copy of the lists whose names it assigns.
            depths = {name: depth for name, depth in depths.items() if name not in self.names}
        elif depths:  # An assignment may give any of their lists a name that is assigned into.
            depths = dict.fromkeys(self.names, min(depths.values())) | depths
        for name, depth in depths.items():
            self._find_lists(name, visible.get(name), depth)
        self.entry: Variables = {}
        self.entry = self.state()
        self.last = self.entry  # For a loop, the state at the end of an iteration.

    def _find_lists(self, label: str, thing: Any, depth: int) -> None:
        if not isinstance(thing, tuple | list) or self._scope.effects.is_outside(thing):
            return
        if depth > 1:
            for index, item in enumerate(thing):
                self._find_lists(f"{label}[{index}]", item, depth - 1)
        elif isinstance(thing, list) and all(thing is not each for each in self._lists.values()):
            self._lists[f"{label}[:]"] = thing

    def state(self) -> Variables:
        variables = self._scope.variables
        assigned = {name: variables[name] for name in self.names if name in variables}
        for label, items in self._lists.items():
            before = self.entry.get(label, ())
            is_same = len(before) == len(items) and all(map(operator.is_, before, items))
            assigned[label] = before if is_same else tuple(items)
        return assigned

    def unused_after_return(self) -> Variables:
        """Marks all but the lists that the function's caller can see."""
        own = [label for label, each in self._lists.items() if id(each) not in self._scope.borrowed]
        return dict.fromkeys([*self.names, *own], UNUSED)

    def restore(self, state: Variables) -> None:
        unchanged = {name: value for name, value in self._outer.items() if name not in self.names}
        assigned = {name: value for name, value in state.items() if name not in self._lists}
        self._scope.variables = unchanged | assigned
        for label, items in self._lists.items():
            items[:] = self.entry[label] if state[label] is UNUSED else state[label]

    @contextmanager
    def region(self, state: Variables) -> Iterator[Any]:
        """Start a path or an iteration from `state`, and refuse any other change."""
        self.restore(state)
        scope = self._scope
        inner, scope.variables = scope.variables, self._outer  # Closures look there too.
        with scope.effects.region(scope.visible_variables(), self._lists.values()) as region:
            scope.variables = inner
            yield region


class Interpreter(Calls):
    """Runs one call of a function: the kernel, or one that is inlined."""

    _following: Sequence[ast.stmt] | None = None
    """For an `if`, the rest of the function; None if that cannot be moved into its paths."""
    _moves = 0
    borrowed: Container[int] = ()
    """The ids of the objects that its caller can reach too."""

    def run(self, tree: ast.FunctionDef | ast.Lambda) -> Any:
        if isinstance(tree, ast.Lambda):
            return self.visit(tree.body)
        self.borrowed = self.effects.own_objects(self.visible_variables())
        self.expired = dict.fromkeys(syntax.assigned_names(tree.body), "only later, or not at all")
        returned = self._execute([*tree.body, ast.copy_location(ast.Return(), tree)], ())
        assert returned
        return returned.value

    def _execute(
        self, statements: Sequence[ast.stmt], following: Sequence[ast.stmt] | None
    ) -> _Returned | None:
        return self._run_steps(self._steps(statements, following), statements)

    def _steps(
        self, statements: Sequence[ast.stmt], following: Sequence[ast.stmt] | None
    ) -> Iterator[_Step]:
        for index, statement in enumerate(statements):
            if isinstance(statement, ast.If):
                rest = statements[index + 1 :]
                self._following = None if following is None else [*rest, *following]
            yield partial(self.visit, statement)

    def _run_steps(self, steps: Iterator[_Step], code: Sequence[ast.stmt]) -> _Returned | None:
        """Once a step may have returned, the next ones run in a branch, until one of them may."""

        def until_return(first: Sequence[_Step] = ()) -> _Returned | None:
            return next(filter(None, (step() for step in chain(first, steps))), None)

        returned = until_return()
        while returned and returned.when is not True and (step := next(steps, None)):
            self._following = None
            done = partial(_Returned, returned.value)
            returned = self._branch(returned.when, done, partial(until_return, [step]), code)
        return returned

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
            if isinstance(value, TracedValue) and not isinstance(value, Truth):
                exact_value(value).name = exact_value(value).name or target.id
        elif isinstance(target, ast.Subscript):
            self._set_item(self._owner(target), self.visit(target.slice), value)
        elif isinstance(target, ast.Tuple | ast.List):
            for element, item in self._unpacked(target.elts, list(self.iterate(value))):
                self.assign(element, item)
        else:
            raise CompileError("a kernel cannot assign to this", fix="assign to a name")

    def _owner(self, target: ast.Subscript) -> Any:
        owner, (name, _) = self.visit(target.value), syntax.subscripted_name(target)
        if not isinstance(owner, TracedValue) and name not in self.visible_variables():
            fix = "pass arrays as arguments, and write them with rk.store"
            raise CompileError("a kernel cannot change what is defined outside it", fix=fix)
        return owner

    def _set_item(self, owner: Any, index: Any, value: Any) -> None:
        if type(owner) is list and type(index) is int:
            self.effects.use_container(owner)
            self.effects.aliases.change(owner)
            owner[index] = value
        else:
            index = self.key_in(owner, index) if isinstance(owner, dict) else index
            self.apply(operator.setitem, owner, index, value)

    def _unpacked(self, targets: list[ast.expr], items: list[Any]) -> list[tuple[ast.expr, Any]]:
        targets, count = list(targets), len(items)
        for at, target in enumerate(targets):
            if isinstance(target, ast.Starred) and count >= len(targets) - 1:
                end = count - (len(targets) - 1 - at)
                targets[at], items[at:end] = target.value, [items[at:end]]
        if len(items) != len(targets):
            message = f"{count} values do not unpack into {len(targets)} names"
            raise CompileError(message, fix="check the rank of the tensor or tile")
        return list(zip(targets, items, strict=True))

    def _Expr(self, node: ast.Expr) -> None:
        value = self.visit(node.value)
        is_call = isinstance(node.value, ast.Call) and isinstance(value, TracedValue)
        if is_call and getattr(exact_value(value).op, "name", "") == "mma":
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
        name, target = f"i{OPERATORS[type(node.op)]}", node.target
        if isinstance(target, ast.Subscript):
            owner, index = self._owner(target), self.visit(target.slice)
            old = self.item(owner, index)
            self._set_item(owner, index, self.combine(name, old, self.visit(node.value)))
        elif isinstance(target, ast.Name):
            self.assign(target, self.combine(name, self.visit(target), self.visit(node.value)))
        else:
            self.assign(target, None)

    def _Assert(self, node: ast.Assert) -> None:
        messages = self.session.messages
        with only_for_debugging():
            holds = self.truth(self.visit(node.test))
        if isinstance(holds, TracedValue):
            # Python evaluates the message only on failure, so it must change nothing.
            with only_for_debugging(keeps_checks=False):
                with self.effects.region(self.visible_variables()):
                    text, values = messages.template(self._message(node))
            self.trace.effect("check", as_condition(holds), *values, text=text)
        elif not holds:
            message = messages.with_types(self._message(node)) or "this assertion fails"
            raise CompileError(message, fix="change the constants or the arguments' types")

    def _message(self, node: ast.Assert) -> str:
        with self.describing():
            return str(self.for_text(self.visit(node.msg))) if node.msg else ""

    def _Return(self, node: ast.Return) -> _Returned:
        return _Returned(self.visit(node.value) if node.value else None)

    def _Break(self, node: ast.stmt) -> NoReturn:
        raise CompileError(
            "a kernel's loops have no break or continue",
            fix="use while with the condition, or put the rest of the body under an if",
        )

    _Continue = _Break

    def _If(self, node: ast.If) -> _Returned | None:
        following = self._following
        test = self.truth(self.visit(node.test))
        if not isinstance(test, TracedValue):
            return self._execute(node.body if test else node.orelse, following)
        if following is not None and syntax.may_return(node) and self._should_move(node):
            first, second = ([*path, *following] for path in (node.body, node.orelse))
            self._moves += 1
            paths = partial(self._execute, first, ()), partial(self._execute, second, ())
            returned = self._branch(test, *paths, [node, *following])
            self._moves -= 1
            return returned
        paths = partial(self._execute, node.body, None), partial(self._execute, node.orelse, None)
        return self._branch(test, *paths, [node])

    def _should_move(self, node: ast.If) -> bool:
        """Whether the rest of the function moves into the paths of a branch that may return.

        If both paths go on, that doubles the code, so a flag says whether it has returned instead.
        """
        has_one_way_on = syntax.always_returns(node.body) or syntax.always_returns(node.orelse)
        return self.session.copies_code or (has_one_way_on and self._moves < _MAX_MOVES)

    def _branch(
        self, test: Any, when_true: _Step, when_false: _Step, code: Sequence[ast.stmt]
    ) -> _Returned | None:
        changing = _Changing(self, code, is_loop=False)
        outcomes: list[Variables] = []
        outdated: list[set[int]] = []

        def path(run: _Step) -> Variables:
            with changing.region(changing.entry), self.effects.aliases.path(outdated):
                returned = run()
            outcome = changing.state()
            if returned and returned.when is True:
                outcome |= changing.unused_after_return()
            outcome[_RESULT] = returned.value if returned else UNUSED
            outcome[_RETURNED] = returned.when if returned else False
            if outcomes:
                _drop_redefined_functions(outcome, outcomes[0])
            outcomes.append(outcome)
            return outcome

        merged = control.run_if(test, partial(path, when_true), partial(path, when_false))
        merged = self.with_identities(merged, outcomes, outdated)
        value, when = merged.pop(_RESULT), merged.pop(_RETURNED)
        changing.restore(merged)
        if when is True:  # Only a closure could still read them.
            self.variables = {n: v for n, v in self.variables.items() if n not in changing.names}
        self._note_dropped(changing, f"only on one path of the branch on line {code[0].lineno}")
        self.session.used_flags |= not isinstance(when, bool)
        return None if when is False else _Returned(value, when)

    def _note_dropped(self, changing: _Changing, reason: str) -> None:
        for name in changing.names:
            if name not in self.variables:
                self.expired[name] = reason

    def _For(self, node: ast.For) -> _Returned | None:
        _refuse_else(node)
        iterable = node.iter
        if not (isinstance(iterable, ast.Call) and self._names_range(iterable.func)):
            return self._run_steps(self._unrolled(node), [node])
        if iterable.keywords:
            raise CompileError("range takes no keywords", fix="write range(start, stop, step)")
        bounds = self.items(iterable.args)
        self.effects.use(*bounds)
        with self._loop(node) as (changing, typed):

            def body(counter: Any, state: Variables) -> Variables:
                return self._iteration(changing, state, node, counter)

            self._leave(changing, node, control.run_for(bounds, changing.entry, body, typed))
        return None

    def _names_range(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name | ast.Attribute) and self.visit(node) is range

    def _unrolled(self, node: ast.For) -> Iterator[_Step]:
        def iteration(item: Any) -> _Returned | None:
            self.assign(node.target, item)
            return self._execute(node.body, None)

        return (partial(iteration, item) for item in self.iterate(self.visit(node.iter)))

    def _While(self, node: ast.While) -> None:
        _refuse_else(node)
        with self._loop(node) as (changing, typed):

            def test(state: Variables) -> Any:
                changing.restore(state)
                with self.effects.region(self.visible_variables()):
                    return self.truth(self.visit(node.test))

            body = partial(self._iteration, changing, node=node)
            self._leave(changing, node, control.run_while(test, changing.entry, body, typed))

    @contextmanager
    def _loop(self, node: ast.For | ast.While) -> Iterator[tuple[_Changing, dict[str, DType]]]:
        dropped = dict.fromkeys(syntax.counters(node), "only as the counter of a loop")
        for name in syntax.assigned_names(node.body):
            if isinstance(self.variables.get(name), Closure):
                dropped[name] = f"again inside the loop on line {node.lineno}"
        self.expired |= dropped
        self.variables = {n: value for n, value in self.variables.items() if n not in dropped}
        loop_types = self.session.loop_types
        is_outermost = not loop_types
        changing = _Changing(self, node.body, is_loop=True)
        self.effects.aliases.use_all(changing.entry)
        try:
            yield changing, loop_types.setdefault(node, {})
        finally:
            if is_outermost:
                loop_types.clear()

    def _iteration(
        self, changing: _Changing, state: Variables, node: ast.For | ast.While, counter: Any = None
    ) -> Variables:
        aliases = self.effects.aliases
        aliases.derive(state, [changing.entry])
        with changing.region(state) as older, aliases.loop(older):
            if isinstance(node, ast.For):
                self.assign(node.target, counter)
            if self._execute(node.body, None):
                raise CompileError(
                    "a kernel cannot return from inside a run-time loop",
                    fix="use while with the condition, and return after it",
                )
            changing.last = changing.state()
            aliases.repeat(state, changing.last)
        return changing.last

    def _leave(self, changing: _Changing, node: ast.stmt, after: Variables) -> None:
        self.effects.aliases.derive(after, [changing.entry, changing.last])
        changing.restore(after)
        self._note_dropped(changing, f"only inside the loop on line {node.lineno}")


def _drop_redefined_functions(outcome: Variables, other: Variables) -> None:
    """Two functions cannot be merged. That matters only if their name is used later."""
    for name in [name for name in outcome if name in other and name.isidentifier()]:
        pair = outcome[name], other[name]
        if all(isinstance(each, Closure) for each in pair) and pair[0] is not pair[1]:
            del outcome[name]


def _refuse_else(node: ast.For | ast.While) -> None:
    if node.orelse:
        raise CompileError("a kernel's loops have no else", fix="put that code after the loop")
