"""Runs a kernel's loops: unrolled, or traced once as run-time loops."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.language import control, syntax
from rocke.language.branches import Branches, Changing, Exit, OpenLoop
from rocke.language.calls import Closure
from rocke.language.control import BROKE, UNUSED, Variables
from rocke.language.values import Tile, exact_value

_Loop = ast.For | ast.While
_HAS_RUN = "whether the loop's variable has a value"


class Loops(Branches):
    def _For(self, node: ast.For) -> Exit | None:
        iterable = node.iter
        if not (isinstance(iterable, ast.Call) and self._names_range(iterable.func)):
            return self._after_loop(node, self._unroll(node))
        if iterable.keywords:
            raise CompileError("range takes no keywords", fix="write range(start, stop, step)")
        bounds = self.items(iterable.args)
        self.effects.use(*bounds)
        kept = syntax.kept_counter(self.function, node)
        flags: Variables = {BROKE: False} if node.orelse else {}
        if kept and not _is_counter(before := self.variables.get(kept)):
            self.variables[kept], flags[_HAS_RUN] = 0, False
        elif kept and type(before) is Tile:
            has_value = self.session.maybe_unassigned.get(exact_value(before))
            flags |= {_HAS_RUN: Tile(has_value)} if has_value else {}
        with self._loop(node, kept) as (changing, typed):

            def body(counter: Any, state: Variables) -> Variables:
                return self._iteration(changing, state, node, counter) | {_HAS_RUN: True}

            after = control.run_for(bounds, changing.entry | flags, body, typed)
            if kept and _HAS_RUN in after:
                has_run = exact_value(after.pop(_HAS_RUN))
                self.session.maybe_unassigned[exact_value(after[kept])] = has_run
            exit = self._leave(changing, node, after)
        return self._after_loop(node, exit)

    def _names_range(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name | ast.Attribute) and self.visit(node) is range

    def _While(self, node: ast.While) -> Exit | None:
        flags = {BROKE: False} if ast.Break in syntax.jumps(node.body) else {}
        with self._loop(node) as (changing, typed):

            def condition() -> Any:
                with self.effects.region(self.visible_variables()):
                    return self.truth(self.visit(node.test))

            def test(state: Variables) -> Any:
                changing.restore(_without_flags(state))
                if state.get(BROKE, False) is False:
                    return condition()
                return self._short_circuit(True, ~state[BROKE], condition)

            body = partial(self._iteration, changing, node=node)
            after = control.run_while(test, changing.entry | flags, body, typed)
            exit = self._leave(changing, node, after)
        return self._after_loop(node, exit)

    def _unroll(self, node: ast.For) -> Exit | None:
        def iteration(item: Any) -> Exit | None:
            self.assign(node.target, item)
            exit = self._body(node)
            self._drop_undefined(node)
            return self._without(exit, "continues")

        items = self.iterate(self.visit(node.iter))
        has_jumps = syntax.jumps(node.body)
        with self._opened(syntax.iteration_locals(self.function, node) if has_jumps else ()):
            exit = self._run_steps((partial(iteration, item) for item in items), [node])
            self._drop_undefined(node)
        return exit

    def _body(self, node: _Loop) -> Exit | None:
        """With jumps it ends in a `continue`, so that its rest can move into a branch."""
        if not syntax.jumps(node.body):
            return self._execute(node.body, None)
        return self._execute([*node.body, ast.copy_location(ast.Continue(), node)], ())

    def _without(self, exit: Exit | None, jump: str) -> Exit | None:
        """What is left of an exit where the paths that "breaks" or "continues" marks go on."""
        if exit is None or (jumped := getattr(exit, jump)) is False:
            return exit
        exit = exit._replace(**{jump: False})
        when = exit.breaks
        if exit.value is not UNUSED:
            when = jumped is not True and ~jumped & exit.when
        return None if when is False else exit._replace(when=when)

    def _after_loop(self, node: _Loop, exit: Exit | None) -> Exit | None:
        if not node.orelse or (exit and exit.when is True):
            return self._without(exit, "breaks")
        otherwise = partial(self._execute, node.orelse, None)
        if exit is None:
            return otherwise()
        left = partial(self._without, exit._replace(when=True), "breaks")
        return self._branch(exit.when, left, otherwise, node.orelse)

    @contextmanager
    def _opened(self, temporaries: Container[str]) -> Iterator[None]:
        outer, self.open_loop = self.open_loop, OpenLoop(temporaries, set())
        try:
            yield
        finally:
            self.open_loop = outer

    def _drop_undefined(self, node: _Loop) -> None:
        assert self.open_loop
        if undefined := self.open_loop.undefined:
            self.variables = {n: v for n, v in self.variables.items() if n not in undefined}
            reason = f"only on some paths through the loop on line {node.lineno}"
            self.expired |= dict.fromkeys(undefined, reason)

    @contextmanager
    def _loop(
        self, node: _Loop, kept: str | None = None
    ) -> Iterator[tuple[Changing, dict[str, DType]]]:
        """`kept` is the loop's own variable, if that is carried."""
        own = syntax.assigned_names([node.target]) if isinstance(node, ast.For) else []
        counters = [name for name in own if name != kept] + self._dropped_counters(node.body)
        dropped = dict.fromkeys(counters, "only as the counter of a loop")
        for name in syntax.assigned_names(node.body):
            if isinstance(self.variables.get(name), Closure):
                dropped[name] = f"again inside the loop on line {node.lineno}"
        self.expired |= dropped
        self.variables = {n: value for n, value in self.variables.items() if n not in dropped}
        loop_types = self.session.loop_types
        is_outermost = not loop_types
        target = [node.target] if kept and isinstance(node, ast.For) else []
        changing = Changing(self, [*target, *node.body], is_loop=True)
        self.effects.aliases.use_all(changing.entry)
        try:
            with self._opened({*own, *changing.names} - set(changing.entry)):
                yield changing, loop_types.setdefault(node, {})
        finally:
            if is_outermost:
                loop_types.clear()

    def _dropped_counters(self, body: Sequence[ast.stmt]) -> list[str]:
        """The variables of inner loops, but for integers that are read after those loops."""
        return [
            name
            for loop in syntax.for_loops(body)
            for name in syntax.assigned_names([loop.target])
            if not (
                _is_counter(self.variables.get(name)) and syntax.kept_counter(self.function, loop)
            )
        ]

    def _iteration(
        self, changing: Changing, state: Variables, node: _Loop, counter: Any = None
    ) -> Variables:
        aliases, state = self.effects.aliases, _without_flags(state)
        aliases.derive(state, [changing.entry])
        with changing.region(state) as older, aliases.loop(older):
            if isinstance(node, ast.For):
                self.assign(node.target, counter)
            exit = self._body(node) or Exit()
            if exit.value is not UNUSED:
                raise CompileError(
                    "a kernel cannot return from inside a run-time loop",
                    fix="leave the loop with break, and return after it",
                )
            for name in changing.names:
                if name in changing.entry:
                    self.lookup(name)  # It says why a variable that must be carried is gone.
            changing.last = changing.state()
            aliases.repeat(state, changing.last)
        return changing.last | {BROKE: exit.breaks}

    def _leave(self, changing: Changing, node: _Loop, after: Variables) -> Exit | None:
        broke = after.pop(BROKE, None)
        self.effects.aliases.derive(after, [changing.entry, changing.last])
        changing.restore(after)
        self._note_dropped(changing, f"only inside the loop on line {node.lineno}")
        return None if broke is None else Exit(when=broke, breaks=broke)


def _without_flags(state: Variables) -> Variables:
    return {name: value for name, value in state.items() if name not in (BROKE, _HAS_RUN)}


def _is_counter(thing: Any) -> bool:
    """Whether a loop's counter can take its place in a variable."""
    if isinstance(thing, Tile):
        return thing.dtype is DType.I32 and not thing.shape
    return type(thing) is int
