"""Runs blocks of statements, their branches, and the statements that leave them early."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from rocke.language import control, syntax
from rocke.language.calls import Calls, Closure
from rocke.language.control import UNUSED, Variables
from rocke.language.values import TracedValue

# Up to this depth, the rest of a function goes into the one path of a branch that has not returned.
_MAX_MOVES = 4
# Not identifiers, so that no variable has these names.
_EXIT = ("the result", "whether it has returned", "whether it breaks", "whether it continues")


class Exit(NamedTuple):
    """How statements end early. Each flag is a bool or a run-time condition."""

    value: Any = UNUSED
    """What is returned; UNUSED if no path returns."""
    when: Any = True
    breaks: Any = False
    continues: Any = False

    @property
    def may_jump(self) -> bool:
        return not (self.breaks is False and self.continues is False)


class OpenLoop(NamedTuple):
    """What a `break` or a `continue` needs to know of its loop."""

    temporaries: Container[str]
    """The variables that nothing reads once an iteration has ended."""
    undefined: set[str]
    """Collects those that had no value at some jump."""


Step = Callable[[], Exit | None]


class Changing:
    """What a run-time loop or branch may change: variables, and the items of lists in place."""

    def __init__(self, scope: Branches, statements: Sequence[ast.AST], is_loop: bool) -> None:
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


class Branches(Calls):
    function: ast.FunctionDef
    open_loop: OpenLoop | None = None
    _following: Sequence[ast.stmt] | None = None
    """For an `if`, the rest of the function or iteration; None if that cannot move into it."""
    _moves = 0
    borrowed: Container[int] = ()
    """The ids of the objects that its caller can reach too."""

    def _execute(
        self, statements: Sequence[ast.stmt], following: Sequence[ast.stmt] | None
    ) -> Exit | None:
        return self._run_steps(self._steps(statements, following), statements)

    def _steps(
        self, statements: Sequence[ast.stmt], following: Sequence[ast.stmt] | None
    ) -> Iterator[Step]:
        for index, statement in enumerate(statements):
            if isinstance(statement, ast.If):
                rest = statements[index + 1 :]
                self._following = None if following is None else [*rest, *following]
            yield partial(self.visit, statement)

    def _run_steps(self, steps: Iterator[Step], code: Sequence[ast.stmt]) -> Exit | None:
        """Once a step may have exited, the next ones run in a branch, until one of them may."""

        def until_return(first: Sequence[Step] = ()) -> Exit | None:
            return next(filter(None, (step() for step in chain(first, steps))), None)

        returned = until_return()
        while returned and returned.when is not True and (step := next(steps, None)):
            self._following = None
            done = partial(returned._replace, when=True)
            returned = self._branch(returned.when, done, partial(until_return, [step]), code)
        return returned

    def _Return(self, node: ast.Return) -> Exit:
        return Exit(self.visit(node.value) if node.value else None)

    def _Break(self, node: ast.Break) -> Exit:
        return Exit(breaks=True)

    def _Continue(self, node: ast.Continue) -> Exit:
        return Exit(continues=True)

    def _If(self, node: ast.If) -> Exit | None:
        following = self._following
        test = self.truth(self.visit(node.test))
        if not isinstance(test, TracedValue):
            return self._execute(node.body if test else node.orelse, following)
        if following is not None and syntax.may_exit(node) and self._should_move(node):
            first, second = ([*path, *following] for path in (node.body, node.orelse))
            self._moves += 1
            paths = partial(self._execute, first, ()), partial(self._execute, second, ())
            returned = self._branch(test, *paths, [node, *following])
            self._moves -= 1
            return returned
        paths = partial(self._execute, node.body, None), partial(self._execute, node.orelse, None)
        return self._branch(test, *paths, [node])

    def _should_move(self, node: ast.If) -> bool:
        """Whether the rest of the function moves into the paths of a branch that may exit.

        If both paths go on, that doubles the code, so a flag says whether it has exited instead.
        """
        has_one_way_on = syntax.always_exits(node.body) or syntax.always_exits(node.orelse)
        return self.session.copies_code or (has_one_way_on and self._moves < _MAX_MOVES)

    def _branch(
        self, test: Any, when_true: Step, when_false: Step, code: Sequence[ast.stmt]
    ) -> Exit | None:
        changing = Changing(self, code, is_loop=False)
        outcomes: list[Variables] = []
        outdated: list[set[int]] = []
        exits: list[Exit] = []
        unlike: list[str] = []

        def path(run: Step) -> Variables:
            with changing.region(changing.entry), self.effects.aliases.path(outdated):
                exits.append(run() or Exit(when=False))
            outcome = changing.state()
            if exits[-1].when is True and exits[-1].may_jump:
                outcome |= self._unused_after_jump(changing.names, outcome)
            elif exits[-1].when is True:
                outcome |= changing.unused_after_return()
            if outcomes:
                _drop_redefined_functions(outcome, outcomes[0])
                if any(each.may_jump for each in exits):
                    unlike.extend(self._drop_at_jump(changing.names, outcome, outcomes[0], exits))
            outcome |= zip(_EXIT, exits[-1], strict=True)
            outcomes.append(outcome)
            return outcome

        merged = control.run_if(test, partial(path, when_true), partial(path, when_false))
        merged = self.with_identities(merged, outcomes, outdated)
        exit = Exit(*map(merged.pop, _EXIT))
        changing.restore(merged)
        if exit.when is True and not exit.may_jump:  # Only a closure could still read them.
            self.variables = {n: v for n, v in self.variables.items() if n not in changing.names}
        self._note_dropped(changing, f"only on one path of the branch on line {code[0].lineno}")
        reason = f"values of different types on the paths from line {code[0].lineno}"
        self.expired |= dict.fromkeys(unlike, reason)
        self.session.used_flags |= not isinstance(exit.when, bool)
        return None if exit.when is False else exit

    def _unused_after_jump(self, names: Sequence[str], outcome: Variables) -> Variables:
        assert self.open_loop
        temporaries = self.open_loop.temporaries
        return {name: UNUSED for name in names if name in temporaries or name not in outcome}

    def _drop_at_jump(
        self, names: Sequence[str], outcome: Variables, other: Variables, exits: list[Exit]
    ) -> list[str]:
        """Leave out of a branch with a jump what need not merge. Gives the names that cannot."""
        assert self.open_loop
        unlike = []
        for name in [name for name in names if name in outcome and name in other]:
            pair = other[name], outcome[name]
            unused = [exit for exit, each in zip(exits, pair, strict=True) if each is UNUSED]
            if not unused and not control.can_merge(*pair):
                unlike.append(name)
                del outcome[name]
            elif any(exit.may_jump for exit in unused):
                # The other path may use it, but only up to the end of the iteration.
                self.open_loop.undefined.add(name)
                if all(exit.when is True for exit in exits):
                    del outcome[name]
        return unlike

    def _note_dropped(self, changing: Changing, reason: str) -> None:
        for name in changing.names:
            if name not in self.variables:
                self.expired[name] = reason


def _drop_redefined_functions(outcome: Variables, other: Variables) -> None:
    """Two functions cannot be merged. That matters only if their name is used later."""
    for name in [name for name in outcome if name in other and name.isidentifier()]:
        pair = outcome[name], other[name]
        if all(isinstance(each, Closure) for each in pair) and pair[0] is not pair[1]:
            del outcome[name]
