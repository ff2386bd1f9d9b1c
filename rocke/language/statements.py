"""Runs a function's body, and the statements that hold no others."""

from __future__ import annotations

import ast
import operator
from typing import Any

from rocke.errors import CompileError
from rocke.language import syntax
from rocke.language.expressions import OPERATORS, Truth
from rocke.language.loops import Loops
from rocke.language.messages import as_condition, only_for_debugging
from rocke.language.values import TracedValue, exact_value


class Interpreter(Loops):
    """Runs one call of a function: the kernel, or one that is inlined."""

    def run(self, tree: ast.FunctionDef | ast.Lambda) -> Any:
        if isinstance(tree, ast.Lambda):
            return self.visit(tree.body)
        self.function = tree
        self.borrowed = self.effects.own_objects(self.visible_variables())
        self.expired = dict.fromkeys(syntax.assigned_names(tree.body), "only later, or not at all")
        returned = self._execute([*tree.body, ast.copy_location(ast.Return(), tree)], ())
        assert returned
        return returned.value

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
            with (
                only_for_debugging(keeps_checks=False),
                self.effects.region(self.visible_variables()),
            ):
                text, values = messages.template(self._message(node))
            self.trace.effect("check", as_condition(holds), *values, text=text)
        elif not holds:
            message = messages.with_types(self._message(node)) or "this assertion fails"
            raise CompileError(message, fix="change the constants or the arguments' types")

    def _message(self, node: ast.Assert) -> str:
        with self.describing():
            return str(self.for_text(self.visit(node.msg))) if node.msg else ""
