"""A kernel before it is compiled, and the variants that its launches have needed."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields
from enum import Enum
from functools import partial, update_wrapper
from inspect import isroutine
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rocke.catalog import ArchTarget, known_arches
from rocke.errors import CompileError, ContractError, InputError
from rocke.files import StrPath, read_text
from rocke.formats import ScaledTensor
from rocke.ir import limits
from rocke.ir.assumptions import Assumption, tile_extents, written_tensors
from rocke.ir.module import Module
from rocke.ir.types import Type
from rocke.jit.build import build
from rocke.jit.built import BuiltKernel
from rocke.jit.definitions import Call, Definition, IRDefinition, PythonDefinition
from rocke.jit.forks import protect_children
from rocke.language.frontend import Captures
from rocke.language.staleness import is_array
from rocke.runtime.arguments import Argument, describe
from rocke.runtime.arrays import signature, signatures
from rocke.runtime.contract import Contract, check_memory, check_type
from rocke.runtime.gpu.devices import gpu_for
from rocke.runtime.launch import Grid, Repeat, remember
from rocke.runtime.specialization import observe
from rocke.toolchain import Toolchain, select
from rocke.toolchain.selection import chosen_in_environment

_BUILD_OPTIONS = ("waves", "stages", "waves_per_eu")
_OPTION_TYPES = (str, int, type(None), ArchTarget, PurePath)

protect_children()


class _Request(NamedTuple):
    call: Call
    arguments: dict[str, Argument]
    target: ArchTarget
    toolchain: Toolchain
    options: dict[str, Any]


class _Traced(NamedTuple):
    module: Module
    captures: Captures
    tiles: dict[tuple[str, int], set[int]]
    variants: dict[tuple[Assumption, ...], BuiltKernel]

    def is_current(self) -> bool:
        try:
            for (source, name), seen in self.captures.items():
                if source.outer_value(name) is not seen:
                    return False
        except KeyError:
            return False
        return True


class Kernel:
    """Made by `@kernel`, `parse_kernel`, `load_kernel` or a `Builder`."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._source = getattr(definition, "source", None)  # Lets other kernels call this one.
        self._traced: dict[Any, _Traced] = {}
        self._repeats: dict[Hashable, tuple[Repeat, _Traced, BuiltKernel]] = {}
        constants = getattr(definition, "constant_names", ())
        self._run_time_names = frozenset(definition.names) - frozenset(constants)
        self._leading_arguments = min(
            map(definition.names.index, constants), default=len(definition.names)
        )

    def __repr__(self) -> str:
        return f"<kernel {self._definition.name}>"

    def __reduce__(self) -> Any:
        """By name, as a function is pickled; or as its text."""
        if isinstance(self._definition, IRDefinition):
            from rocke.ir.printer import print_module

            return parse_kernel, (print_module(self._definition.stored),)
        return vars(self)["__qualname__"]

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        name = self._definition.name
        raise ContractError(
            f"{name} was called without a grid", fix=f"launch it as {name}[grid](...)"
        )

    def compile(self, *args: Any, **keywords: Any) -> BuiltKernel:
        """Build for arguments like these, which may be arrays, numbers or specs.

        Keywords are the kernel's own parameters, and then `target`, `waves`, `stages`,
        `waves_per_eu` and `toolchain`. Options that are left out are chosen to fit. `device`
        may stand for its GPU's target.
        """
        device = self._take(keywords, ("device",)).get("device")
        request = self._request(args, keywords, device)
        traced = self._trace(request)
        built = self._build(request, traced, self._evidence(request, traced))
        built._warn_if_spilled()
        return built

    def __getitem__(self, grid: Grid) -> Callable[..., BuiltKernel]:
        """`kernel[grid](*args, ...)` compiles if it must, and runs. It takes `run`'s options."""
        return partial(self._launch, grid)

    def _launch(self, grid: Grid, /, *args: Any, **keywords: Any) -> BuiltKernel:
        given, names = args, self._definition.names
        parts = signatures(args) if len(args) <= self._leading_arguments else self._mixed_key(args)
        parts.append(chosen_in_environment())
        if keywords:
            given += tuple(keywords.values())
            for name, value in keywords.items():
                if name in self._run_time_names:
                    parts += name, signature(value)
                elif type(value) is int:
                    parts += name, value
                else:
                    parts += name, _frozen(value, name) if name in names else _option_key(value)
        key = tuple(parts)
        if known := self._repeats.get(key):
            again, traced, built = known
            if traced.is_current():
                again(grid, given)
                return built
        places = {name: place for place, name in enumerate([*names[: len(args)], *keywords])}
        how = self._take(keywords, ("device", "emitter"))
        request = self._request(args, keywords, how.get("device"))
        traced = self._current_trace(request)
        built = self._variant(request, traced)
        built._warn_if_spilled()
        if repeat := built._launch(grid, [*request.call.arguments.values()], given, places, **how):
            remember(self._repeats, key, (repeat, traced, built))
        return built

    def _mixed_key(self, args: Sequence[Any]) -> list[Any]:
        """For positional arguments with constants among them."""
        pairs = zip(self._definition.names, args, strict=False)
        keys = (signature(x) if n in self._run_time_names else _frozen(x, n) for n, x in pairs)
        return [("positional", len(args)), *keys]

    def _take(self, keywords: dict[str, Any], options: Sequence[str]) -> dict[str, Any]:
        """A kernel's own parameter outranks an option of the same name."""
        given = [
            name for name in options if name in keywords and name not in self._definition.names
        ]
        return {name: value for name in given if (value := keywords.pop(name)) is not None}

    def _request(
        self, args: Sequence[Any], keywords: dict[str, Any], device: str | None = None
    ) -> _Request:
        where, options = (
            self._take(keywords, ("target", "toolchain")),
            self._take(keywords, _BUILD_OPTIONS),
        )
        call = self._definition.bind(args, keywords)
        arguments = {
            name: describe(name, given)
            for name, given in call.arguments.items()
            if given is not None
        }
        stored = getattr(self._definition, "stored", None)
        target = resolve_target(
            where.get("target") or (stored and stored.target), arguments, device
        )
        for number, text in enumerate(stored.catalogs if stored else (), 1):
            if text not in target.extra_catalogs:
                target = target.with_catalog_text(
                    text, f"catalog {number} of {self._definition.name}"
                )
        return _Request(call, arguments, target, select(where.get("toolchain"), target), options)

    def _trace(self, request: _Request) -> _Traced:
        types = {name: argument.type for name, argument in request.arguments.items()}
        module, captures = self._definition.module(types, request.call.constants, request.target)
        return _Traced(module, captures, tile_extents(module.function), {})

    def _evidence(self, request: _Request, traced: _Traced) -> tuple[Assumption, ...]:
        if not request.call.arguments:
            return traced.module.assumed
        return tuple(
            fact
            for name, arg in request.arguments.items()
            for fact in observe(name, arg, traced.tiles)
        )

    def _current_trace(self, request: _Request) -> _Traced:
        types = tuple((name, argument.type) for name, argument in request.arguments.items())
        given = [*request.options.items(), *request.call.constants.items()]
        settings = tuple((name, _frozen(value, name)) for name, value in given)
        key = types, settings, request.target, request.toolchain
        traced = self._traced.get(key)
        if traced is None or not traced.is_current():
            traced = self._traced[key] = self._trace(request)
        return traced

    def _variant(self, request: _Request, traced: _Traced | None = None) -> BuiltKernel:
        traced = traced or self._current_trace(request)
        shown = self._evidence(request, traced)
        if shown not in traced.variants:
            traced.variants.setdefault(shown, self._build(request, traced, shown))
        return traced.variants[shown]

    def _build(
        self, request: _Request, traced: _Traced, shown: tuple[Assumption, ...]
    ) -> BuiltKernel:
        function, target = traced.module.function, request.target
        types: dict[str, Type | None] = dict.fromkeys(request.call.arguments)
        types |= {parameter.name: parameter.type for parameter in function.parameters}
        written = written_tensors(function)
        for name, argument in request.arguments.items():
            check_type(name, types[name] or argument.type, argument)
            check_memory(name, argument, name in written)
        options = {**traced.module.options, **request.options}
        module = Module(function, target.target_id, target.extra_catalogs, options, shown)
        result = build(module, target, request.toolchain)
        contract = Contract(types, self._definition.defaults, result.assumed, written)
        return BuiltKernel(
            module, request.call.constants, contract, target, request.toolchain, result
        )


def _frozen(value: Any, name: str) -> Any:
    """A key that tells 1 from 1.0 and True, and follows what containers hold now."""
    kind = type(value)
    if kind in (int, str, bool, FunctionType, NoneType):
        return kind, value
    if isinstance(value, type | Enum | ModuleType | Kernel | np.ufunc):
        return kind, value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return _frozen(value.item(), name)
    if isinstance(value, tuple | list):
        return tuple([_frozen(item, name) for item in value])
    if isinstance(value, dict):
        return _frozen(list(value.items()), name)
    if isinstance(value, float):
        return kind, repr(value)
    if isinstance(value, MethodType):
        return kind, value.__func__, _frozen(value.__self__, name)
    if isinstance(value, partial):
        return kind, _frozen((value.func, value.args, value.keywords), name)
    if is_array(value) or isinstance(value, ScaledTensor):
        _refuse_constant(name, value, "pass arrays as arguments, not as rk.Const")
    if dataclass := getattr(kind, "__dataclass_params__", None):
        if not dataclass.frozen:
            _refuse_constant(name, value, "make it frozen: @dataclass(frozen=True)")
        if kind.__module__.startswith("rocke."):  # atoms and the like, which are slow to walk
            return kind, value
        return kind, _frozen([getattr(value, field.name, None) for field in fields(value)], name)
    has_state = hasattr(value, "__dict__") or bool(getattr(kind, "__slots__", None))
    equality: object = kind.__eq__
    by_identity = equality is object.__eq__ and not isroutine(value)
    if kind.__hash__ is None or (has_state and by_identity and not hasattr(value, "__wrapped__")):
        fix = "make it frozen: a tuple, a frozenset, a NamedTuple or a @dataclass(frozen=True)"
        _refuse_constant(name, value, fix)
    return kind, value


def _refuse_constant(name: str, value: object, fix: str) -> NoReturn:
    kind = type(value).__name__
    raise CompileError(
        f"constant {name}: a {kind} cannot be a constant, since it may change between launches",
        fix=fix,
    )


def _option_key(value: Any) -> object:
    """What cannot be an option is left for `_request` to refuse by name."""
    return (type(value), value) if isinstance(value, _OPTION_TYPES) else object()


def resolve_target(
    given: object, arguments: Mapping[str, Argument], device: str | None = None
) -> ArchTarget:
    """The one given; or else that of the arrays' GPU, of `device`, or of $ROCKE_TARGET."""
    if isinstance(given, ArchTarget):
        return given
    if not given and (gpu := gpu_for(arguments, device)):
        return gpu.target
    name = given or os.environ.get("ROCKE_TARGET")
    if not name:
        raise CompileError(
            "there is no target: none was given, no array is on a GPU, and ROCKE_TARGET is not set",
            fix=f"pass target=, one of {', '.join(known_arches())}",
        )
    return ArchTarget.from_gfx(name)  # type: ignore[arg-type]


def kernel(function: Callable[..., Any]) -> Kernel:
    """Mark a function as a kernel. Other kernels may call it too."""
    if not isinstance(function, FunctionType):
        raise InputError(f"@rk.kernel takes a function, not {function!r}", fix="put it above a def")
    result = Kernel(PythonDefinition(function))
    update_wrapper(result, function, updated=())
    return result


def parse_kernel(text: str, name: str = "<text>") -> Kernel:
    """The kernel in `.rk` text. `name` stands for the file in errors."""
    from rocke.ir.parser import parse_module

    return Kernel(IRDefinition(parse_module(text, name)))


def load_kernel(path: StrPath) -> Kernel:
    """The kernel in a `.rk` file."""
    return parse_kernel(read_text(path, limits.MAX_SOURCE_BYTES), os.fspath(path))
