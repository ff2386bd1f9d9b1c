"""Calls in a kernel: which are inlined, and which run as Python."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature, getattr_static, signature
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError, RockeError
from rocke.formats.block import BlockFormat
from rocke.ir import limits
from rocke.language.control import Variables
from rocke.language.expressions import Expressions, holds_traced
from rocke.language.objects import is_iterator, is_pure, module_of
from rocke.language.python_builtins import BUILTINS, as_spelled_in
from rocke.language.scopes import Generator, InnerCode
from rocke.language.source import NoSourceError, Source, source_of
from rocke.language.staleness import Watches

_MAKES_TEXT = (str, repr, ascii, format)
# These use a list or a dict without looking inside its items.
_SHALLOW_FUNCTIONS = (len, list, tuple)
_SHALLOW_METHODS: dict[type, tuple[str, ...]] = {
    list: ("append", "insert", "pop"),
    dict: ("get", "items", "keys", "values"),
}
_TAKES_KEY = ("get", "pop", "setdefault")


def _is_one_of(function: Any, functions: Any) -> bool:
    return any(function is each for each in functions)


def _bind_arguments(
    name: str, signature: Signature, args: list[Any], keywords: Variables
) -> Variables:
    try:
        bound = signature.bind(*args, **keywords)
    except TypeError as error:
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        fix = f"it takes {Signature(bare)}"
        if "mask" in keywords or "other" in keywords:
            fix += "; a tensor's edges need no mask, and rk.where makes any other"
        raise CompileError(f"{name}: {error}", fix=fix) from None
    bound.apply_defaults()
    return bound.arguments


class Closure(InnerCode):
    """A `def` or a `lambda` in a kernel. It is inlined, whoever calls it."""

    scope: Calls

    def __init__(self, scope: Calls, node: ast.FunctionDef | ast.Lambda) -> None:
        super().__init__(scope)
        self.node = node
        self.__name__ = getattr(node, "name", "<lambda>")
        self.signature = Signature(scope.parameters(node.args))

    def _visible_variables(self) -> Variables:
        defaults = {f"{p.name}'s default": p.default for p in self.signature.parameters.values()}
        return self.scope.visible_variables() | defaults

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        variables = _bind_arguments(self.__name__, self.signature, list(args), keywords)
        return self.scope.inner_scope(variables).run_inlined(self.node)


class Calls(Expressions):
    @abstractmethod
    def run(self, tree: ast.FunctionDef | ast.Lambda) -> Any: ...

    def run_inlined(self, tree: ast.FunctionDef | ast.Lambda) -> Any:
        if self.session.depth >= limits.MAX_NESTING:
            raise CompileError(
                f"calls nest deeper than the limit of {limits.MAX_NESTING}",
                fix="calls are inlined, so recursion must end on an rk.Const",
            )
        self.session.depth += 1
        try:
            return self.run(tree)
        finally:
            self.session.depth -= 1

    def parameters(self, arguments: ast.arguments) -> list[Parameter]:
        """The parameters of a function that is being defined, with their defaults evaluated."""
        positional = [Parameter(a.arg, Parameter.POSITIONAL_ONLY) for a in arguments.posonlyargs]
        positional += [Parameter(a.arg, Parameter.POSITIONAL_OR_KEYWORD) for a in arguments.args]
        for index, node in enumerate(arguments.defaults, -len(arguments.defaults)):
            positional[index] = positional[index].replace(default=self.visit(node))
        others = []
        if arguments.vararg:
            others.append(Parameter(arguments.vararg.arg, Parameter.VAR_POSITIONAL))
        for argument, given in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            default = self.visit(given) if given else Parameter.empty
            others.append(Parameter(argument.arg, Parameter.KEYWORD_ONLY, default=default))
        if arguments.kwarg:
            others.append(Parameter(arguments.kwarg.arg, Parameter.VAR_KEYWORD))
        return positional + others

    def _Lambda(self, node: ast.Lambda) -> Closure:
        return Closure(self, node)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = self.items(node.decorator_list)
        function: Any = Closure(self, node)
        for decorator in reversed(decorators):
            function = self.call(decorator, [function], {})
        self.variables[node.name] = function

    def call(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(function, Closure):
            return function(*args, **keywords)
        source = getattr(function, "_source", None)
        if isinstance(source, Source):
            return self._inline(source.current(), args, keywords)
        if module_of(function).startswith("rocke.language"):
            return self._call_language(function, args, keywords)
        if _is_one_of(function, (getattr, hasattr)) and len(args) > 1 and not keywords:
            return self._get_attribute(function, *args)
        if isinstance(function, BuiltinFunctionType | type) and is_pure(function):
            return self._call_builtin(function, args, keywords)
        if not holds_traced([args, keywords]):
            return self._run_or_inline(function, args, keywords)
        self._refuse_host_function(function)
        if isinstance(function, FunctionType) and not _is_library(function):
            return self._inline_or_run(function, args, keywords)
        return self._run_or_inline(function, args, keywords)

    def _call_language(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        args = [self._listed(each) for each in args]
        keywords = {name: self._listed(each) for name, each in keywords.items()}
        self.effects.use(*args, *keywords.values())
        try:
            return function(*args, **keywords)
        except TypeError:
            _bind_arguments(getattr(function, "__name__", ""), signature(function), args, keywords)
            raise

    def _listed(self, thing: Any) -> Any:
        return list(self.iterate(thing)) if isinstance(thing, Generator) else thing

    def _get_attribute(self, function: Any, owner: Any, name: Any, *default: Any) -> Any:
        if not isinstance(name, str) or len(default) > (function is getattr):
            return function(owner, name, *default)  # It raises Python's own error.
        try:
            value = self.effects.attribute(owner, name)
        except AttributeError:
            if function is hasattr:
                return False
            if not default:
                raise
            return default[0]
        return value if function is getattr else True

    def _refuse_host_function(self, function: Any) -> None:
        if function is print:
            fix = "store it to a tensor argument, and look at that"
            raise CompileError("print cannot show a run-time value", fix=fix)
        if module_of(function).partition(".")[0] in ("numpy", "math", "torch"):
            name = getattr(function, "__name__", "")
            message = f"{name} works on host values, and this one is known only at run time"
            raise CompileError(message, fix="use the kernel language's functions, such as rk.exp")

    def _call_builtin(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Call a class or a C function of Python's own library, or of numpy."""
        owner, name = getattr(function, "__self__", None), function.__name__
        if isinstance(owner, dict) and name in _TAKES_KEY and args:
            args = [self.key_in(owner, args[0]), *args[1:]]
        if name in _SHALLOW_METHODS.get(type(owner), ()):
            self.effects.use_container(owner)
            if type(owner) is list:
                self.effects.aliases.change(owner)
            return function(*args, **keywords)
        takes_sequences = not keywords and all(type(each) in (list, tuple) for each in args)
        if takes_sequences and _is_one_of(function, _SHALLOW_FUNCTIONS):
            for each in args:
                self.effects.use_container(each)
            return function(*args)
        if _is_one_of(function, _MAKES_TEXT) or isinstance(owner, str):
            self.refuse_as_text(
                [each for each in args if not isinstance(each, Generator)], keywords
            )
        elif holds_traced([[each for each in args if not isinstance(each, Generator)], keywords]):
            self._refuse_host_function(function)
        with self.effects.running(function, *args, *keywords.values()):
            if function in BUILTINS:
                if "key" in keywords and keywords["key"] is not None:
                    keywords["key"] = partial(self._call_with, keywords["key"])
                return BUILTINS[function](*args, **keywords)
            return self._with_numpy_types(function, args, keywords)

    def _call_with(self, function: Any, *args: Any) -> Any:
        return self.call(function, list(args), {})

    def _with_numpy_types(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Call a function. If it is numpy's, types get numpy's names: its "i8" has 64 bits."""
        owner = getattr(function, "__self__", None)
        modules = (module_of(function), module_of(type(owner)))
        if any(module.partition(".")[0] in ("numpy", "ml_dtypes") for module in modules):
            args = [each.numpy if isinstance(each, DType) else each for each in args]
            keywords = {n: v.numpy if isinstance(v, DType) else v for n, v in keywords.items()}
        return function(*args, **keywords)

    def _run(self, function: Any, args: list[Any], keywords: dict[str, Any], undo: Watches) -> Any:
        """Let Python run a call. `undo` learns what it could change."""
        trace = self.trace
        with self.effects.running(function, *args, *keywords.values()) as reached:
            if not _is_library(function):
                _refuse_misspelled_keys(reached, [*args, *keywords.values()])
                for thing in reached:
                    undo.add_contents(thing, "")
            earlier, trace.needed_constant = trace.needed_constant, None
            try:
                result = self._with_numpy_types(function, args, keywords)
                if trace.needed_constant and not _is_library(function):
                    raise trace.needed_constant  # The function caught it.
            finally:
                trace.needed_constant = earlier
        return result

    def _run_or_inline(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Run a call as Python. If that meets a run-time value that it cannot handle, inline it."""
        first_op, before = len(self.trace.block.ops), Watches()
        try:
            return self._run(function, args, keywords, before)
        except RockeError as error:
            inner = _as_function(function, args, keywords)
            has_iterator = any(map(is_iterator, (*args, *keywords.values())))
            if inner is None or has_iterator or before.changed() is not None:
                raise
            del self.trace.block.ops[first_op:]
            try:
                source_of(inner[0]).tree  # noqa: B018 - it is parsed on demand
            except NoSourceError:
                raise error from None
        return self._inline(source_of(inner[0]), *inner[1:])

    def _inline_or_run(self, function: FunctionType, args: list[Any], keywords: Variables) -> Any:
        """Inline a function. Without its source, it can still run if it has no run-time branch."""
        source = source_of(function)
        try:
            source.tree  # noqa: B018 - it is parsed on demand
        except NoSourceError as error:
            try:
                return self._run(function, args, keywords, Watches())
            except RockeError:
                raise error from None
        return self._inline(source, args, keywords)

    def _inline(self, source: Source, args: list[Any], keywords: dict[str, Any]) -> Any:
        function = source.function
        self.effects.inlines(function)
        parameters = signature(function, follow_wrapped=False)
        variables = _bind_arguments(function.__name__, parameters, args, keywords)
        return type(self)(self.session, source, variables).run_inlined(source.tree)


def _is_library(function: Callable[..., Any]) -> bool:
    """Whether a function is from Python's own library or numpy, and wraps none of the user's."""
    if isinstance(function, MethodType | partial) or hasattr(function, "__wrapped__"):
        return False
    return is_pure(function) and not module_of(function).startswith("rocke")


def _as_function(
    function: Any, args: list[Any], keywords: Variables
) -> tuple[FunctionType, list[Any], Variables] | None:
    """The call of a plain function that a method, a partial or a callable object stands for."""
    if isinstance(function, FunctionType):
        return None if _is_library(function) else (function, args, keywords)
    if isinstance(function, MethodType):
        return _as_function(function.__func__, [function.__self__, *args], keywords)
    if isinstance(function, partial):
        return _as_function(function.func, [*function.args, *args], function.keywords | keywords)
    method = getattr_static(type(function), "__call__", None)
    if isinstance(method, FunctionType) and not is_pure(method):
        return method, [function, *args], keywords
    return None


def _refuse_misspelled_keys(reached: list[Any], arguments: list[Any]) -> None:
    """Python's own dicts and sets find a type only under the name that it hashes as."""
    types = [getattr(each, "dtype", each) for each in arguments]
    tables = [thing for thing in reached if isinstance(thing, dict | set | frozenset)]
    for wanted in (each for each in types if isinstance(each, DType | BlockFormat)):
        for table in tables:
            if (key := as_spelled_in(table, wanted)) is not wanted:
                raise CompileError(
                    f"this call runs as Python, which will not find {wanted} under {key!r}",
                    fix="look it up in the kernel, or make the keys with rk.normalize_dtype",
                )
