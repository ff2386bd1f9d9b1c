"""Calls in a kernel: which are inlined, and which run as Python."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature, getattr_static, signature
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError, RockeError
from rocke.formats.block import BlockFormat
from rocke.ir import limits
from rocke.ir.control import AnyLoop
from rocke.ir.nodes import Block
from rocke.language.control import Variables
from rocke.language.expressions import Expressions, holds_traced
from rocke.language.objects import is_iterator, is_pure, module_of
from rocke.language.python_builtins import BUILTINS
from rocke.language.scopes import Generator, InnerCode
from rocke.language.source import Source, source_of

_Way = Callable[[], Any]

_MAKES_TEXT = (str, repr, ascii, format)
# These use a list or a dict without looking inside its items.
_SHALLOW_FUNCTIONS = (len, list, tuple)
_SHALLOW_METHODS: dict[type, tuple[str, ...]] = {
    list: ("append", "insert", "pop"),
    dict: ("get", "items", "keys", "values"),
}
_SEE_THEIR_CALLER = (globals, locals, vars, dir, super, eval, exec)
_MAX_TYPES = 16  # A longer list of arguments is not searched for types.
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
        if "other" in keywords:
            fix += "; write fill= for other="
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
        if _is_one_of(function, _SEE_THEIR_CALLER) and len(args) <= _is_one_of(
            function, (eval, exec)
        ):
            return self._inspect_frame(function)
        if isinstance(function, BuiltinFunctionType | type) and is_pure(function):
            return self._call_builtin(function, args, keywords)
        return self._call_python(function, args, keywords)

    def _inspect_frame(self, function: Any) -> Any:
        if function is globals:
            return self.effects.from_outside(self.source.function.__globals__, "globals()")
        raise CompileError(
            f"{function.__name__}() looks at its caller's frame, and a kernel has none",
            fix="name what you need",
        )

    def _call_python(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Inline a call or let Python run it, whichever suits its arguments, or else the other."""
        given = [*args, *keywords.values()]
        has_traced, inner = holds_traced(given), _as_function(function, args, keywords)
        if has_traced:
            self._refuse_host_function(function)
        run = partial(self._run, function, args, keywords)
        if inner is None:
            return run()
        source = source_of(inner[0])
        inline = partial(self._inline, source, *inner[1:])
        if has_traced and function is inner[0]:
            return _inline_if_readable(source, inline, run)

        def inline_without_loops() -> Any:
            """Inlined, a function compares types as the kernel does. But its loops count later."""
            first_op = len(self.trace.block.ops)
            result = inline()
            added = Block(ops=self.trace.block.ops[first_op:])
            if any(isinstance(op, AnyLoop) for op in added.walk()):
                raise CompileError(
                    "a function that gets a type has a loop, and changes an object",
                    fix="move the loop into a function that gets no type",
                )
            return result

        ways: list[_Way]
        if has_traced:
            ways = [
                inline,
                run,
                inline,
            ]  # The last one fails again, with an error that has a place.
        elif _holds_type(given) and not is_pure(inner[0]):
            ways = [inline_without_loops, run, inline]
        else:
            ways = [run, inline]
        return self._first_that_works(ways, run, source, [function, *given])

    def _first_that_works(
        self, ways: list[_Way], run: _Way, source: Source, reached: list[Any]
    ) -> Any:
        """Try each way to make a call in turn, while the failed ones have left no trace."""
        ops = self.trace.block.ops
        first_op, is_unchanged = len(ops), self.effects.checkpoint(*reached)
        for way in ways[:-1]:
            if way is not run and source.problem():
                continue
            try:
                return way()
            except RockeError:
                is_final = self.trace.is_undecidable or source.problem()
                if is_final or any(map(is_iterator, reached)) or not is_unchanged():
                    raise
            del ops[first_op:]
        return ways[-1]()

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
            fix = "write print(...) in the kernel, or in a function that it calls"
            raise CompileError("print shows a run-time value only if called directly", fix=fix)
        if module_of(function).partition(".")[0] in ("numpy", "math", "torch"):
            name = getattr(function, "__name__", "")
            message = f"{name} works on host values, and this one is known only at run time"
            raise CompileError(message, fix="use the kernel language's functions, such as rk.exp")

    def _call_builtin(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Call a class or a C function of Python's own library, or of numpy."""
        owner, name = getattr(function, "__self__", None), function.__name__
        if isinstance(owner, dict | MappingProxyType) and name in _TAKES_KEY and args:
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
            given = [[each for each in args if not isinstance(each, Generator)], keywords]
            marked_args, marked_keywords = self.for_text(given)
            if holds_traced(given) and not _is_one_of(function, (repr, ascii)):
                return function(*marked_args, **marked_keywords)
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

    def _run(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Let Python run a call."""
        trace = self.trace
        with self.effects.running(function, *args, *keywords.values()):
            earlier, trace.needed_constant = trace.needed_constant, None
            try:
                result = self._with_numpy_types(function, args, keywords)
                if trace.needed_constant and not _is_library(function):
                    raise trace.needed_constant  # The function caught it.
            finally:
                trace.needed_constant = earlier
        if module_of(function) == "logging" and result is not None:
            self.effects.cannot_watch("a logger")
        return result

    def _inline(self, source: Source, args: list[Any], keywords: dict[str, Any]) -> Any:
        function = source.function
        self.effects.inlines(function)
        parameters = signature(function, follow_wrapped=False)
        variables = _bind_arguments(function.__name__, parameters, args, keywords)
        return type(self)(self.session, source, variables).run_inlined(source.tree)


def _inline_if_readable(source: Source, inline: _Way, run: _Way) -> Any:
    """Without its source, a function can still run, if it has no run-time branch."""
    problem = source.problem()
    if problem is None:
        return inline()
    try:
        return run()
    except RockeError:
        raise problem from None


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


def _holds_type(thing: Any) -> bool:
    if type(thing) in (list, tuple) and len(thing) <= _MAX_TYPES:
        return any(map(_holds_type, thing))
    return isinstance(thing, DType | BlockFormat)
