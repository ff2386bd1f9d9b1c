"""A Python function's syntax tree, with the positions that errors cite."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType

from rocke.errors import CompileError, Location
from rocke.ir import limits
from rocke.language.bytecode import is_source_of


class NoSourceError(CompileError):
    """A function's source is gone, or is not what Python compiled."""


class Source:
    """A function's source. It is read at once, since the file may change, and parsed on demand."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.code = function.__code__
        self.file = self.code.co_filename
        self._tree: ast.FunctionDef | ast.Lambda | None = None
        try:
            self._lines = inspect.findsource(function.__code__)[0]
        except OSError:
            self._lines = []

    @property
    def tree(self) -> ast.FunctionDef | ast.Lambda:
        if self._tree is None:
            self._tree = self._parse()
        return self._tree

    def problem(self) -> NoSourceError | None:
        """Why the function cannot be compiled from its source, if it cannot."""
        try:
            self._tree = self.tree
        except NoSourceError as error:
            return error
        return None

    def _parse(self) -> ast.FunctionDef | ast.Lambda:
        code = self.code
        at = Location(self.file, code.co_firstlineno)
        nodes: list[ast.AST] = []
        candidates = ["".join(self._lines)] if code.co_name == "<lambda>" else self._blocks()
        for text in candidates:
            if len(text) > limits.MAX_SOURCE_BYTES:
                message = f"the source is over the limit of {limits.MAX_SOURCE_BYTES} bytes"
                raise CompileError(message, fix="split it into functions", at=at)
            with suppress(SyntaxError, RecursionError, MemoryError):
                nodes = list(ast.walk(ast.parse(text)))
                break
        named = [n for n in nodes if isinstance(n, ast.FunctionDef) and n.name == code.co_name]
        lambdas = [n for n in nodes if isinstance(n, ast.Lambda) and n.lineno == at.line]
        for tree in named[:1] or lambdas:
            if is_source_of(tree, self.function):
                return tree
        if self._lines:
            raise NoSourceError(
                f"the file no longer holds the {code.co_name} that Python compiled from it",
                fix="reload its module, or restart Python",
                at=at,
            )
        raise NoSourceError(
            f"cannot read the source of {code.co_name}",
            fix="define it with `def` in a file or a notebook cell, or use rk.Builder",
            at=at,
        )

    def _blocks(self) -> Iterator[str]:
        """The text up to each line that may end the function. The first that parses is right.

        inspect.getblock would do, but starting its tokenizer takes longer than a cached compile.
        """
        code = self.code
        lines = self._lines
        first = code.co_firstlineno - 1
        if first >= len(lines):
            return
        margin = _indentation(lines[first])
        # Blank lines keep the line numbers, and a dummy block keeps the columns.
        opening = "\n" * first
        if margin and first:
            opening = "\n" * (first - 1) + "if 1:\n"
        last_code_line = max(first + 1, *(line or 0 for *_, line in code.co_lines()))
        for end in range(last_code_line, len(lines)):
            if lines[end].strip()[:1] not in ("", "#") and _indentation(lines[end]) <= margin:
                yield opening + "".join(lines[first:end])
        yield opening + "".join(lines[first:])

    def location(self, node: ast.stmt | ast.expr | ast.arg) -> Location:
        text = self._lines[node.lineno - 1].rstrip("\r\n").lstrip("\ufeff")
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        # The parser counts UTF-8 bytes.
        before, marked = text.encode()[: node.col_offset], text.encode()[node.col_offset : end]
        column, width = (len(part.decode(errors="replace")) for part in (before, marked))
        return Location(self.file, node.lineno, column + 1, width, text)

    def current(self) -> Source:
        """Itself, unless a tool that reloads modules has replaced the function's code."""
        return self if self.function.__code__ is self.code else source_of(self.function)


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def source_of(function: FunctionType) -> Source:
    """The source of a plain function. The cache is keyed on its code, which a reload replaces."""
    return _cached_source(function, function.__code__)


@lru_cache(maxsize=128)
def _cached_source(function: FunctionType, code: CodeType) -> Source:
    return Source(function)
