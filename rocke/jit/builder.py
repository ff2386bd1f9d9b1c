"""Builds a kernel by calls, for programs that generate kernels."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import starmap
from linecache import getline
from traceback import walk_stack, walk_tb
from types import FrameType, TracebackType
from typing import Any, TypeVar

from rocke.catalog import ArchTarget
from rocke.errors import CompileError, Location
from rocke.ir import limits
from rocke.ir.module import Module
from rocke.ir.nodes import Function, Op, Value
from rocke.ir.verify import verify
from rocke.jit.definitions import IRDefinition
from rocke.jit.kernel import Kernel
from rocke.language import control
from rocke.language.messages import as_condition, shown
from rocke.language.trace import Trace, tracing
from rocke.language.values import wrap
from rocke.runtime.arguments import describe

_Op = TypeVar("_Op", bound=Op)


def _place(frame: FrameType, line: int) -> Location | None:
    """The source position of a frame, or None if the frame is rocke's own."""
    if frame.f_globals.get("__package__") in (
        "rocke.ir",
        "rocke.language",
        "rocke.runtime",
        "rocke.jit",
    ):
        return None
    file = frame.f_code.co_filename
    return Location(file, line, text=getline(file, line).rstrip())


def _caller() -> Location | None:
    return next(filter(None, starmap(_place, walk_stack(sys._getframe()))), None)


class _CallerTrace(Trace):
    def add(self, op: _Op) -> _Op:
        op.at = _caller()
        return super().add(op)


def _named(values: Any) -> control.Variables:
    return {"values": list(values) if isinstance(values, tuple | list) else [values]}


class Builder:
    """Inside `with Builder(...) as b`, the language's functions append to a new kernel.

    `parameters` maps names to specs or example arguments. Python's own loops unroll; those of
    this class run on the GPU, and take and return lists of carried values.
    """

    def __init__(
        self, name: str, parameters: Mapping[str, Any], *, target: str | ArchTarget | None = None
    ) -> None:
        if not isinstance(parameters, Mapping):
            fix = "give a dict from names to specs or example arguments"
            raise CompileError(f"the parameters are {parameters!r:.60}", fix=fix, at=_caller())
        for given in (name, *parameters):
            if not (isinstance(given, str) and 0 < len(given) <= limits.MAX_NAME_LENGTH):
                fix = f"give a string of 1 to {limits.MAX_NAME_LENGTH} characters"
                raise CompileError(f"{given!r:.60} is not a valid name", fix=fix, at=_caller())
        self._target = ArchTarget.from_gfx(target) if isinstance(target, str) else target
        self._trace = _CallerTrace(self._target)
        self._exits = ExitStack()
        self._trace.block.arguments = [
            Value(describe(n, given).type, n) for n, given in parameters.items()
        ]
        self._function = Function(name, self._trace.block, _caller())
        self._is_finished = False

    def __enter__(self) -> Builder:
        self._exits.enter_context(tracing(self._trace))
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._exits.close()
        self._is_finished = error is None
        if isinstance(error, CompileError) and error.at is None:
            places = (_place(frame, line) for frame, line in walk_tb(traceback))
            error.at = next(filter(None, reversed(list(places))), None)

    @property
    def parameters(self) -> tuple[Any, ...]:
        return tuple(map(wrap, self._function.parameters))

    def for_range(
        self, bounds: Sequence[Any], body: Callable[..., Any], carried: Sequence[Any] = ()
    ) -> list[Any]:
        """`for counter in range(*bounds): carried = body(counter, *carried)`."""

        def iteration(counter: Any, variables: control.Variables) -> control.Variables:
            result = body(counter, *variables["values"])
            return _named(result if carried else ())

        return list(control.run_for(bounds, _named(carried), iteration)["values"])

    def while_loop(
        self, test: Callable[..., Any], body: Callable[..., Any], carried: Sequence[Any]
    ) -> list[Any]:
        """`while test(*carried): carried = body(*carried)`."""
        after = control.run_while(
            lambda v: test(*v["values"]), _named(carried), lambda v: _named(body(*v["values"]))
        )
        return list(after["values"])

    def branch(
        self, condition: Any, when_true: Callable[[], Any], when_false: Callable[[], Any] = tuple
    ) -> list[Any]:
        """The values that `when_true()` or `when_false()` returns, by a run-time condition."""

        def path(function: Callable[[], Any]) -> control.Variables:
            result = function()
            return _named(() if result is None else result)

        return list(
            control.run_if(condition, lambda: path(when_true), lambda: path(when_false))["values"]
        )

    def print(self, text: str, *values: Any) -> None:
        """`print(text.format(*values))` at run time, with a field such as `{:.3f}` for each."""
        self._trace.effect("print", *map(shown, values), text=f"{text}\n")

    def assert_(self, condition: Any, text: str = "", *values: Any) -> None:
        """`assert condition, text.format(*values)` at run time, for every element."""
        self._trace.effect("check", as_condition(condition), *map(shown, values), text=text)

    def kernel(self) -> Kernel:
        """The finished kernel, once the `with` block has ended."""
        if not self._is_finished:
            raise CompileError(
                "the kernel is not finished", fix="call kernel() after the with block"
            )
        verify(self._function)
        target = self._target
        module = (
            Module(self._function, target.target_id, target.extra_catalogs)
            if target
            else Module(self._function)
        )
        return Kernel(IRDefinition(module))
