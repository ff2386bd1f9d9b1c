"""The kernel being built, which the language's functions append to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from rocke.errors import CompileError
from rocke.ir.builder import IRBuilder

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget


class Trace(IRBuilder):
    def __init__(self, target: ArchTarget | None) -> None:
        super().__init__()
        self.target = target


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
