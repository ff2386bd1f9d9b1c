"""What the syntax of some statements says about them, before they run."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def _walk(statements: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The nodes in source order, but not those inside a function or a comprehension."""
    todo = list(reversed(statements))
    while todo:
        node = todo.pop()
        yield node
        if not isinstance(node, _SCOPES):
            todo += reversed(list(ast.iter_child_nodes(node)))


def assigned_names(statements: Sequence[ast.AST]) -> list[str]:
    names = []
    for node in _walk(statements):
        if isinstance(node, ast.FunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
    return list(dict.fromkeys(names))


def subscripted_name(target: ast.expr) -> tuple[str | None, int]:
    """For `name[i][j]`, the name and the number of subscripts."""
    depth = 0
    while isinstance(target, ast.Subscript):
        target, depth = target.value, depth + 1
    return target.id if isinstance(target, ast.Name) else None, depth


def assigned_items(statements: Sequence[ast.AST]) -> dict[str, int]:
    """The variables that are assigned into, each with the fewest subscripts that that takes."""
    depths: dict[str, int] = {}
    for node in _walk(statements):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            name, depth = subscripted_name(node)
            if name:
                depths[name] = min(depth, depths.get(name, depth))
    return depths


def counters(loop: ast.stmt) -> list[str]:
    return assigned_names([node.target for node in _walk([loop]) if isinstance(node, ast.For)])


def may_return(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Return) for node in _walk([statement]))


def always_returns(statements: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(each, ast.Return)
        or (isinstance(each, ast.If) and always_returns(each.body) and always_returns(each.orelse))
        for each in statements
    )
