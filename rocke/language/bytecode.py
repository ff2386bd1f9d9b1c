"""Tells whether a syntax tree is what a function was compiled from."""

from __future__ import annotations
import __future__

import ast
import dis
import re
from collections.abc import Container, Iterator
from types import CodeType, FunctionType, ModuleType

# These depend on the code around the function, or on nothing that the source says.
_IGNORED = (
    *("NOP", "EXTENDED_ARG", "PUSH_NULL", "RESUME", "JUMP", "RETURN", "NOT_TAKEN", "POP_TOP"),
    *("MAKE_CELL", "COPY_FREE_VARS", "PRECALL"),
)


def is_source_of(tree: ast.FunctionDef | ast.Lambda, function: FunctionType) -> bool:
    code = function.__code__
    try:
        compiled = _compiled(tree, function)
    except SyntaxError:
        return False
    if _summary(compiled) == _summary(code):
        return True
    # pytest rewrites asserts, and a call of an imported name compiles differently.
    skipped: set[int] = set()
    if any(name.startswith("@") for name in code.co_names):
        for node in ast.walk(tree):
            if isinstance(node, ast.Assert):
                skipped.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return set(_steps(compiled, skipped)) == set(_steps(code, skipped))


def _compiled(tree: ast.FunctionDef | ast.Lambda, function: FunctionType) -> CodeType:
    """`tree` compiled inside a function that defines its free variables."""
    code, names = function.__code__, function.__globals__
    modules = [name for name in code.co_names if isinstance(names.get(name), ModuleType)]
    imports = "".join(f"import {name}\n" for name in modules if name.isidentifier())
    # The innermost class around it decides how names such as __x are mangled.
    classes = re.sub(r"[^.]+\.<locals>\.", "", code.co_qualname).split(".")[:-1]
    owner = classes[-1] if classes and classes[-1].isidentifier() else "_"
    module = ast.parse(f"{imports}class {owner}:\n def outer({', '.join(code.co_freevars)}): pass")
    outer = module.body[-1].body[0]  # type: ignore[attr-defined]
    assert isinstance(outer, ast.FunctionDef)
    if isinstance(tree, ast.Lambda):
        outer.body = [ast.copy_location(ast.Expr(tree), tree)]
    else:
        outer.body = [tree]
        if tree.name not in code.co_freevars:
            outer.body.insert(0, ast.copy_location(ast.Global([tree.name]), tree))
    flags = code.co_flags & __future__.annotations.compiler_flag
    compiled: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in ("the class", "outer", "the function"):
        compiled = _inner_code(compiled)[-1]
    return compiled


def _inner_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _summary(code: CodeType) -> object:
    constants = [
        _summary(constant) if isinstance(constant, CodeType) else repr(constant)
        for constant in code.co_consts
    ]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return code.co_code, code.co_argcount, code.co_kwonlyargcount, names, constants


def _steps(code: CodeType, skipped_lines: Container[int]) -> Iterator[object]:
    """What each instruction does, and for which part of the source."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for instruction in dis.get_instructions(code):
        name, value, place = instruction.opname, instruction.argval, instruction.positions
        is_implicit = value is None and name == "LOAD_CONST"
        if not place or place.lineno in skipped_lines or name.startswith(_IGNORED) or is_implicit:
            continue
        if isinstance(value, CodeType):
            yield from _steps(value, skipped_lines)
            continue
        if instruction.opcode in dis.hasjrel:
            name, value = name.replace("FORWARD_", "").replace("BACKWARD_", ""), None
        if name == "KW_NAMES":
            yield code.co_consts[instruction.arg or 0]
            continue
        if isinstance(value, frozenset):
            value = sorted(map(repr, value))
        name = "LOAD_FAST" if name.startswith("LOAD_FAST") else name.replace("METHOD", "ATTR")
        yield place.end_lineno, place.end_col_offset, name, repr(value)
