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


def for_loops(statements: Sequence[ast.stmt]) -> list[ast.For]:
    return [node for node in _walk(statements) if isinstance(node, ast.For)]


def may_exit(statement: ast.stmt) -> bool:
    returns = any(isinstance(node, ast.Return) for node in _walk([statement]))
    return returns or bool(jumps([statement]))


def always_exits(statements: Sequence[ast.stmt]) -> bool:
    """Whether every path ends in `return`, `break` or `continue`."""
    return any(
        isinstance(each, ast.Return | ast.Break | ast.Continue)
        or (isinstance(each, ast.If) and always_exits(each.body) and always_exits(each.orelse))
        for each in statements
    )


def jumps(statements: Sequence[ast.AST]) -> set[type[ast.AST]]:
    """Which of `break` and `continue` these hold for the loop around them."""
    found: set[type[ast.AST]] = set()
    for each in statements:
        if isinstance(each, ast.Break | ast.Continue):
            found.add(type(each))
        elif isinstance(each, ast.If):
            found |= jumps([*each.body, *each.orelse])
        elif isinstance(each, ast.For | ast.While):
            found |= jumps(each.orelse)
    return found


def _reads(node: ast.AST, name: str, first_line: int = 0) -> Iterator[ast.expr | ast.stmt]:
    """Where `name` is read, unless an inner loop, comprehension or function has bound it."""
    parts = list(ast.iter_child_nodes(node))
    clauses = getattr(node, "generators", [node] if isinstance(node, ast.For) else [])
    if name in assigned_names([clause.target for clause in clauses]):
        parts = [clauses[0].iter, *getattr(node, "orelse", [])]
    if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
        yield node
    if isinstance(node, ast.AugAssign) and getattr(node.target, "id", None) == name:
        yield node
    for part in parts:
        if getattr(part, "end_lineno", first_line) >= first_line and name not in _parameters(part):
            yield from _reads(part, name, first_line)


def _parameters(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.FunctionDef | ast.Lambda):
        return []
    return [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]


def _start(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def kept_counter(function: ast.AST, loop: ast.stmt) -> str | None:
    """The variable of a `for`, if later code seems to read the value that the loop left in it."""
    if not (isinstance(loop, ast.For) and isinstance(loop.target, ast.Name)):
        return None
    name, end = loop.target.id, _end(loop.body[-1])
    later = [_start(read) for read in _reads(function, name, end[0]) if _start(read) >= end]
    if not later:
        return None
    assignments = (each for each in ast.walk(function) if isinstance(each, ast.Assign))
    is_replaced = any(
        end < _end(each) <= min(later) and name in assigned_names(each.targets)
        for each in assignments
    )
    return None if is_replaced and not jumps(loop.body) else name


def iteration_locals(function: ast.AST, loop: ast.For) -> set[str]:
    """The variables that each iteration assigns before it reads them, and no other code reads."""
    assigned, mentioned = set(assigned_names([loop.target])), set[str]()
    for statement in loop.body:
        first = statement.value if isinstance(statement, ast.Assign) else statement
        mentioned.update(node.id for node in ast.walk(first) if isinstance(node, ast.Name))
        assigned.update(set(assigned_names(getattr(statement, "targets", []))) - mentioned)
    start, end = _start(loop), _end(loop.body[-1])
    return {n for n in assigned if all(start <= _start(at) < end for at in _reads(function, n))}
