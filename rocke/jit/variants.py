"""Traces and builds the variants of one kernel, and keeps those that were used last.

A kernel is traced once for each set of argument types, constants, options and target. Each trace
is built once for each specialisation: the assumptions that a call's arguments satisfy.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.assumptions import Assumption, tile_extents, written_tensors
from rocke.ir.module import Module
from rocke.ir.printer import print_module
from rocke.ir.types import TileType, Type
from rocke.jit.build import build
from rocke.jit.built import BuiltKernel
from rocke.jit.definitions import BoundCall, Definition, IRDefinition
from rocke.jit.keys import constant_key
from rocke.jit.target import resolve_target
from rocke.language.staleness import Watches
from rocke.passes.options import plain_options
from rocke.passes.remarks import Remark
from rocke.runtime.arguments import Argument, describe
from rocke.runtime.compiled import Build
from rocke.runtime.contract import Contract, check_memory, check_type
from rocke.runtime.launch_cache import LaunchCache
from rocke.runtime.specialization import observe, size_divisors
from rocke.toolchain import Toolchain, select

MAX_TRACES = 1024
MAX_BUILDS_PER_TRACE = 256
_BUILD_OPTIONS = ("waves", "stages", "waves_per_eu", "line_tables", "debug")


class CompileRequest(NamedTuple):
    """A call, with its arguments described and its target and toolchain settled."""

    call: BoundCall
    arguments: dict[str, Argument]
    target: ArchTarget
    toolchain: Toolchain
    options: dict[str, Any]
    python_floats: tuple[str, ...]
    """The Python floats that are passed whole, as fp64."""


class TracedKernel(NamedTuple):
    module: Module
    watches: Watches
    tile_extents: dict[tuple[str, int], set[int]]
    builds: LaunchCache[BuiltKernel]

    def has_code_of(self, other: TracedKernel) -> bool:
        places = [[op.at for op in each.module.function.body.walk()] for each in (self, other)]
        return places[0] == places[1] and print_module(self.module) == print_module(other.module)

    @property
    def remarks(self) -> tuple[Remark, ...]:
        if self.watches.unwatched is None:
            return ()
        what, at = self.watches.unwatched
        cause = f"each launch traces the kernel again, since it could not tell if {what} changed"
        return (Remark(at, cause, "compute that value outside, and pass it as an rk.Const"),)


class Variants:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._traces = LaunchCache[TracedKernel](MAX_TRACES)
        self.free_axes: set[tuple[str, int]] = set()
        """Tensors and axes, other than their last, whose sizes no build is specialised on."""

    def clear(self) -> None:
        self._traces.clear()

    def pop_options(self, keywords: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        """Remove these options from `keywords`, and return those that are not None.

        A kernel's own parameter outranks an option of the same name.
        """
        options = {}
        for name in names:
            if name in keywords and name not in self._definition.names:
                value = keywords.pop(name)
                if value is not None:
                    options[name] = value
        return options

    def request(
        self, args: Sequence[Any], keywords: dict[str, Any], device: str | None = None
    ) -> CompileRequest:
        """Bind a call. The options are removed from `keywords`."""
        tools = self.pop_options(keywords, ("target", "toolchain"))
        options = plain_options(self.pop_options(keywords, _BUILD_OPTIONS))
        call = self._definition.bind(args, keywords)
        arguments = {
            name: describe(name, given)
            for name, given in call.arguments.items()
            if given is not None
        }
        target = self._target(tools.get("target"), arguments, device)
        toolchain = select(tools.get("toolchain"), target)
        python_floats: tuple[str, ...] = ()
        if any(argument.type.dtype is DType.FP64 for argument in arguments.values()):
            python_floats = tuple(n for n, given in call.arguments.items() if type(given) is float)
        for name in python_floats:
            arguments[name] = arguments[name]._replace(type=TileType(DType.FP64))
        return CompileRequest(call, arguments, target, toolchain, options, python_floats)

    def _target(
        self, given: object, arguments: dict[str, Argument], device: str | None
    ) -> ArchTarget:
        """Resolve the target. Stored IR brings a default one, and catalogs to add to it."""
        definition = self._definition
        if not isinstance(definition, IRDefinition):
            return resolve_target(given, arguments, device)
        stored = definition.stored.target
        given = None if isinstance(given, str) and not given else given
        target = resolve_target(stored if given is None else given, arguments, device)
        for number, text in enumerate(definition.stored.catalogs, 1):
            if text not in target.extra_catalogs:
                target = target.with_catalog_text(text, f"catalog {number} of {definition.name}")
        return target

    def new_build(self, request: CompileRequest) -> BuiltKernel:
        """Trace and build, and keep neither result."""
        traced = self._trace(request)
        return self._build(request, traced, _specialization(request, traced))

    def cached_trace(self, request: CompileRequest) -> TracedKernel:
        entry = self._traces.entry(*trace_key(request))
        earlier = entry.value
        if earlier and earlier.watches.hold():
            return earlier
        traced = self._trace(request)
        if earlier and traced.has_code_of(earlier):
            traced = traced._replace(builds=earlier.builds)
        entry.value = traced
        return traced

    def kept_build(self, request: CompileRequest, traced: TracedKernel) -> BuiltKernel | None:
        return traced.builds.entry(_specialization(request, traced)).value

    def module_to_build(self, request: CompileRequest, traced: TracedKernel) -> Module:
        """For a caller that builds elsewhere, and hands the result to `cached_build`."""
        return _checked_module(request, traced, _specialization(request, traced))

    def cached_build(
        self, request: CompileRequest, traced: TracedKernel, result: Build | None = None
    ) -> BuiltKernel:
        assumptions = _specialization(request, traced)
        entry = traced.builds.entry(assumptions)
        if entry.value is None:
            built = self._build(request, traced, assumptions, result)
            entry.value = entry.value or built  # another thread may have finished first
        return entry.value

    def _trace(self, request: CompileRequest) -> TracedKernel:
        types = {name: argument.type for name, argument in request.arguments.items()}
        module, watches = self._definition.module(
            types, request.call.constants, request.target, request.python_floats
        )
        builds = LaunchCache[BuiltKernel](MAX_BUILDS_PER_TRACE)
        found = tile_extents(module.function)
        extents = {axis: sizes for axis, sizes in found.items() if axis not in self.free_axes}
        return TracedKernel(module, watches, extents, builds)

    def _build(
        self,
        request: CompileRequest,
        traced: TracedKernel,
        assumptions: tuple[Assumption, ...],
        result: Build | None = None,
    ) -> BuiltKernel:
        target = request.target
        module = _checked_module(request, traced, assumptions)
        result = result or build(module, target, request.toolchain)
        result = result._replace(remarks=(*traced.remarks, *result.remarks))
        types, written = _parameter_types(request, traced), written_tensors(module.function)
        contract = Contract(types, self._definition.defaults, result.assumed, written)
        constants, given = request.call.constants, tuple(request.options)
        return BuiltKernel(module, constants, contract, target, request.toolchain, result, given)


def trace_key(request: CompileRequest) -> tuple[object, ...]:
    """All that a trace depends on, but for the Python state that it reads."""
    types = tuple((name, argument.type) for name, argument in request.arguments.items())
    given = [*request.options.items(), *request.call.constants.items()]
    settings = tuple((name, constant_key(value, name)) for name, value in given)
    return types, request.python_floats, settings, request.target, request.toolchain


def _parameter_types(request: CompileRequest, traced: TracedKernel) -> dict[str, Type | None]:
    types: dict[str, Type | None] = dict.fromkeys(request.call.arguments)
    return types | {each.name: each.type for each in traced.module.function.parameters}


def _checked_module(
    request: CompileRequest, traced: TracedKernel, assumptions: tuple[Assumption, ...]
) -> Module:
    """The module to build, if the arguments and the options suit the trace."""
    function = traced.module.function
    target = request.target
    types, written = _parameter_types(request, traced), written_tensors(function)
    for name, argument in request.arguments.items():
        check_type(name, types[name] or argument.type, argument)
        check_memory(name, argument, name in written)
    if traced.module.after and (request.options or target.target_id != traced.module.target):
        raise CompileError(
            f"this dump was made for {traced.module.target}, with its options settled",
            fix="leave out the target and the options, or compile the kernel's source",
        )
    options = {**traced.module.options, **request.options}
    after = traced.module.after
    if after:  # A dump has been compiled for its own assumptions already.
        assumptions = traced.module.assumed
    return Module(function, target.target_id, target.extra_catalogs, options, assumptions, after)


def divisors(request: CompileRequest, traced: TracedKernel) -> list[tuple[str, int, int]]:
    """Each tensor, axis and divisor on which it depends which build of a trace a call gets."""
    return [
        (name, axis, divisor)
        for name, argument in request.arguments.items()
        for axis, found in size_divisors(name, len(argument.shape), traced.tile_extents)
        for divisor in found
    ]


def _specialization(request: CompileRequest, traced: TracedKernel) -> tuple[Assumption, ...]:
    """What the arguments allow a build to assume; with no arguments, what the stored IR does."""
    if not request.call.arguments:
        return traced.module.assumed
    return tuple(
        assumption
        for name, argument in request.arguments.items()
        for assumption in observe(name, argument, traced.tile_extents)
    )
