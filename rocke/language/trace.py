"""The kernel being built, which the language's functions append to."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rocke.dtypes import DType, integer_range
from rocke.errors import CompileError, Location
from rocke.ir.builder import IRBuilder
from rocke.ir.nodes import Value
from rocke.ir.ops import Cast

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget


def _call_as_python(function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    return function(*args, **keywords)


class Trace(IRBuilder):
    """The IR builder of the kernel that is being traced."""

    def __init__(self, target: ArchTarget | None) -> None:
        super().__init__()
        self.target = target
        self.steps = 0  # Expressions and statements evaluated so far.
        self.needed_constant: CompileError | None = None  # Kept, in case Python code catches it.
        self.is_undecidable = False  # Whether an error arose that running as Python would hide.
        # How the language's functions call one that they were given. A kernel's source inlines it.
        self.call: Callable[[Any, list[Any], dict[str, Any]], Any] = _call_as_python

    def undecidable(self, fact: str, fix: str) -> CompileError:
        """An error for a question about a run-time value, which Python would answer wrongly."""
        self.is_undecidable = True
        return CompileError(fact, fix=fix)

    def require(self, condition: Value, message: str) -> None:
        """Stop the kernel at run time unless all of `condition` holds."""
        if condition.is_tile:
            condition = self.op("cast", condition, dtype=DType.I32)
            while condition.is_tile:
                condition = self.op("reduce", condition, kind="min", axis=0)
        self.effect("assert", self.op("cast", condition, dtype=DType.BOOL), message=message)

    def fits(self, value: Value, dtype: DType) -> Value:
        """Whether an integer is in the range of another integer type."""
        own, wanted = integer_range(value.tile.dtype), integer_range(dtype)
        below = self.with_number("le", value, min(own[-1], wanted[-1]))
        if own[0] >= wanted[0]:
            return below
        return self.op("and", below, self.with_number("ge", value, wanted[0]))

    def convert_exactly(self, value: Value, dtype: DType) -> Value:
        """An integer as another integer type. The kernel stops if it does not fit."""
        value = before_widening(value)
        own, wanted = integer_range(value.tile.dtype), integer_range(dtype)
        if own[0] < wanted[0] or own[-1] > wanted[-1]:
            advice = "convert with .astype, which wraps, or keep it in a wider type"
            self.require(self.fits(value, dtype), f"an integer does not fit in {dtype}: {advice}")
        return self.op("cast", value, dtype=dtype)


def before_widening(value: Value) -> Value:
    """The narrower integer that an i64 was made from, or else the value itself."""
    if isinstance(value.op, Cast) and value.op.dtype is DType.I64:
        source = value.op.source
        if source.tile.dtype.is_integer and source.tile.dtype.bits < 64:
            return source
    return value


def current_op_id(op_id: str, target: ArchTarget, at: Location | None) -> str:
    """The successor of a retired id, with a warning; or else the id itself."""
    successor = target.mma.retired_ids.get(op_id)
    if successor:
        message = f"atom id {op_id} is retired; use {successor}"
        file, line = (at.file, at.line) if at else ("<kernel>", 1)
        # Python hides deprecations unless they are the main module's.
        warnings.warn_explicit(message, DeprecationWarning, file, line, module="__main__")
    return successor or op_id


_CURRENT: ContextVar[Trace | None] = ContextVar("rocke_trace", default=None)


@contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    token = _CURRENT.set(trace)
    try:
        yield trace
    finally:
        _CURRENT.reset(token)


def current() -> Trace:
    trace = _CURRENT.get()
    if trace is None:
        raise CompileError(
            "this function of the kernel language was called outside a kernel",
            fix="call it in an @rk.kernel function, and launch that with kernel[grid](...)",
        )
    return trace
