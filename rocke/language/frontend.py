"""Turns a Python function into tile IR, by running its statements on symbolic values."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from rocke.errors import CompileError
from rocke.ir.nodes import Function, Value
from rocke.ir.types import Type
from rocke.ir.verify import verify
from rocke.language import memory  # noqa: F401 - rk.load must not import mid-compile
from rocke.language.control import is_old_values
from rocke.language.effects import Effects
from rocke.language.scopes import Session
from rocke.language.source import Source
from rocke.language.staleness import Watches
from rocke.language.statements import Interpreter
from rocke.language.trace import Trace, tracing
from rocke.language.values import PythonNumber, wrap

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget


def trace_kernel(
    source: Source,
    parameters: Mapping[str, Type],
    constants: Mapping[str, Any],
    target: ArchTarget | None,
    python_floats: Collection[str] = (),
) -> tuple[Function, Watches]:
    """The kernel's verified IR for these parameter types and constants, and what it read.

    The parameters in `python_floats` are fp64, but promote as Python floats do.
    """

    def new_session(copies_code: bool) -> Session:
        trace = Trace(target)
        trace.block.arguments = [Value(type, name) for name, type in parameters.items()]
        has_constants = any(value is not None for value in constants.values())
        return Session(trace, Effects(trace), has_constants, copies_code)

    session = new_session(copies_code=False)
    try:
        return _trace(session, source, constants, python_floats)
    except CompileError as error:
        if not session.used_flags:
            raise
        # The paths past a return may differ in a type or a constant, and need code of their own.
        try:
            return _trace(new_session(copies_code=True), source, constants, python_floats)
        except CompileError:
            raise error from None


def _trace(
    session: Session, source: Source, constants: Mapping[str, Any], python_floats: Collection[str]
) -> tuple[Function, Watches]:
    trace, effects, source = session.trace, session.effects, source.current()
    effects.inlines(source.function)
    variables = {
        value.name: PythonNumber(value) if value.name in python_floats else wrap(value)
        for value in trace.block.arguments
    }
    variables |= {name: effects.from_outside(value, name) for name, value in constants.items()}
    at = source.location(source.tree)
    interpreter = Interpreter(session, source, variables)
    trace.call = interpreter.call
    with tracing(trace):
        returned = interpreter.run(source.tree)
        if returned is not None and not is_old_values(returned):
            fix = "write results to a tensor argument with rk.store"
            raise CompileError("a kernel cannot return a value", fix=fix, at=at)
    function = Function(source.function.__name__, trace.block, at)
    verify(function)
    return function, effects.watches
