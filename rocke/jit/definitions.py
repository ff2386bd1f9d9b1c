"""The two sources of a kernel: a Python function, and finished tile IR."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple, Protocol

from rocke.catalog import ArchTarget
from rocke.errors import CompileError, did_you_mean
from rocke.ir.module import Module
from rocke.ir.ops import Mma
from rocke.ir.types import Type
from rocke.ir.utils import clone_function
from rocke.language.frontend import trace_kernel
from rocke.language.functions import Const
from rocke.language.source import Source
from rocke.language.staleness import Watches
from rocke.language.trace import current_op_id


class BoundCall(NamedTuple):
    arguments: dict[str, Any]
    """The run-time parameters, in order. Those given as None are constants as well."""
    constants: dict[str, Any]


class Definition(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def constant_names(self) -> Sequence[str]: ...

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The defaults of the run-time parameters."""

    @property
    def constant_defaults(self) -> Mapping[str, Any]: ...

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> BoundCall: ...

    def module(
        self,
        types: Mapping[str, Type],
        constants: Mapping[str, Any],
        target: ArchTarget,
        python_floats: Collection[str],
    ) -> tuple[Module, Watches]: ...


def _is_const(annotation: object) -> bool:
    # Under `from __future__ import annotations` it is only text.
    return annotation is Const or (
        isinstance(annotation, str) and annotation.split(".")[-1] == "Const"
    )


def nearest_option(name: str, known: Sequence[str]) -> str:
    """Advice for an unknown option. Triton's num_warps and num_stages are waves and stages here."""
    return did_you_mean(name.replace("num_", "").replace("warps", "waves"), known)


def _bind(
    name: str,
    names: Sequence[str],
    defaults: Mapping[str, Any],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> dict[str, Any]:
    """Map each parameter's name to its value in a call."""
    given = dict(zip(names, args, strict=False))
    usage = f"it takes ({', '.join(names)})"
    if len(args) > len(names):
        raise CompileError(f"{name} got {len(args)} arguments", fix=usage)
    for key in keywords:
        if key in given:
            raise CompileError(f"{name} got {key} twice", fix=usage)
        if key not in names:
            known = [*names, "target", "waves", "stages", "waves_per_eu", "toolchain"]
            known += "line_tables", "debug"
            raise CompileError(
                f"{name} has no parameter or option {key}", fix=nearest_option(key, known)
            )
    given = {**defaults, **given, **keywords}
    if len(given) < len(names):
        missing = ", ".join(parameter for parameter in names if parameter not in given)
        raise CompileError(f"{name} got no {missing}", fix=usage)
    return given


class PythonDefinition:
    def __init__(self, function: FunctionType) -> None:
        self.source = Source(function)
        self.name = function.__name__
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        for parameter in parameters:
            if parameter.kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
                raise CompileError(f"{self.name} takes {parameter}", fix="name each parameter")
        self.names = [parameter.name for parameter in parameters]
        self.constant_names = [p.name for p in parameters if _is_const(p.annotation)]
        self._run_time_names = [name for name in self.names if name not in self.constant_names]
        self._all_defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.defaults: dict[str, Any] = {}
        self.constant_defaults: dict[str, Any] = {}
        for name, default in self._all_defaults.items():
            if name in self.constant_names:
                self.constant_defaults[name] = default
            else:
                self.defaults[name] = default

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> BoundCall:
        given = _bind(self.name, self.names, self._all_defaults, args, keywords)
        constants = {name: given[name] for name in self.constant_names}
        for name, value in constants.items():
            if (
                getattr(value, "shape", None) == ()
                and hasattr(value, "item")
                and not isinstance(value, type)
            ):
                constants[name] = value.item()
        return BoundCall({name: given[name] for name in self._run_time_names}, constants)

    def module(
        self,
        types: Mapping[str, Type],
        constants: Mapping[str, Any],
        target: ArchTarget,
        python_floats: Collection[str],
    ) -> tuple[Module, Watches]:
        absent = dict.fromkeys(name for name in self._run_time_names if name not in types)
        known = {**constants, **absent}
        function, watches = trace_kernel(self.source, types, known, target, python_floats)
        return Module(function), watches


class IRDefinition:
    def __init__(self, module: Module) -> None:
        self.stored = module
        self.name = module.function.name
        self.names = [parameter.name for parameter in module.function.parameters]
        self.constant_names: Sequence[str] = ()
        self.constant_defaults: dict[str, Any] = {}
        self.defaults: dict[str, Any] = {}

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> BoundCall:
        """Bind a call. With no arguments at all, the stored assumptions stand in for examples."""
        given = _bind(self.name, self.names, {}, args, keywords) if args or keywords else {}
        return BoundCall({name: given[name] for name in self.names if given}, {})

    def module(
        self,
        types: Mapping[str, Type],
        constants: Mapping[str, Any],
        target: ArchTarget,
        python_floats: Collection[str],
    ) -> tuple[Module, Watches]:
        retired = target.mma.retired_ids
        named = [op.atom for op in self.stored.function.body.walk() if isinstance(op, Mma)]
        if not any(atom in retired for atom in named):
            return self.stored, Watches()
        module = self.stored._replace(function=clone_function(self.stored.function))
        for op in module.function.body.walk():
            if isinstance(op, Mma) and isinstance(op.atom, str):
                op.atom = current_op_id(op.atom, target, op.at)
        return module, Watches()
