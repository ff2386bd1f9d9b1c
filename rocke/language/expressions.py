"""Evaluates a kernel's expressions. Constants stay Python values; the rest becomes IR."""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import ModuleType
from typing import Any

from rocke.dtypes import DType
from rocke.errors import CompileError, RockeError, did_you_mean
from rocke.ir import limits
from rocke.ir.control import Loop
from rocke.ir.nodes import Block
from rocke.ir.tensor_ops import Barrier, TensorWrite
from rocke.language import control
from rocke.language.functions import where
from rocke.language.source import Source
from rocke.language.trace import Trace
from rocke.language.values import Tile, TracedValue, is_number

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
}

# Names that other tile languages and numpy have, and what to write here.
_ABSENT = {
    *("sin", "cos", "cumsum", "cumprod", "sort", "argmin", "concatenate", "cat", "join"),
    *("atomic_max", "atomic_min", "atomic_cas", "device_print"),
}
_WRITTEN_AS = {
    **dict.fromkeys(("dot", "dot_scaled"), "rk.mma(a, b, acc)"),
    **dict.fromkeys(("to", "cast", "float", "half"), "tile.astype(dtype)"),
    **dict.fromkeys(("trans", "permute"), "tile.T or tile.transpose(axes)"),
    **dict.fromkeys(("stride", "strides"), "coordinates: strides come with the tensor"),
    **{name: f"rk.{name}(tile)" for name in ("sum", "max", "min", "exp", "sqrt")},
    **{f"float{bits}": f'the name "fp{bits}"' for bits in (16, 32, 64)},
    "bfloat16": 'the name "bf16"',
    "num_programs": "an argument that holds the grid's size",
    "sigmoid": "1 / (1 + rk.exp(-x))",
    **dict.fromkeys(("clamp", "clip"), "rk.minimum(rk.maximum(x, low), high)"),
    "broadcast_to": "rk.full(shape, tile)",
    "zeros_like": "rk.zeros(tile.shape, tile.dtype)",
    "argmax": "rk.min of rk.where(x == rk.max(x, axis, keepdims=True), index, size)",
}


class Expressions(ABC):
    """Has a method `_Name` for each kind of expression node `ast.Name` that a kernel may hold."""

    def __init__(self, source: Source, trace: Trace, variables: control.Variables) -> None:
        self.source = source
        self.trace = trace
        self.variables = variables
        self.expired: dict[str, str] = {}  # Why a name that was assigned is not defined here.

    @abstractmethod
    def call(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def outer_value(self, name: str) -> Any: ...

    @abstractmethod
    def attribute(self, owner: Any, name: str) -> Any: ...

    @abstractmethod
    def watch(self, value: Any) -> None: ...

    def visit(self, node: ast.stmt | ast.expr, reads_elements: bool = True) -> Any:
        """Run a node's handler. Whatever goes wrong is reported at that node."""
        outer = self.trace.at
        at = self.source.location(node)
        self.trace.at = at
        self.trace.steps += 1
        try:
            if self.trace.steps > limits.MAX_EVALUATION_STEPS:
                raise CompileError(
                    f"unrolling takes over the limit of {limits.MAX_EVALUATION_STEPS} steps",
                    fix="loop over a range, at run time",
                )
            handler = getattr(self, f"_{type(node).__name__}", None)
            if handler is None:
                raise CompileError(
                    f"a kernel cannot hold Python's {type(node).__name__} syntax",
                    fix="move it out of the kernel",
                )
            value = handler(node)
            if reads_elements:
                self.watch(value)
            return value
        except RockeError as error:
            if error.at and isinstance(error, CompileError):
                raise
            raise CompileError(error.fact, fix=error.fix, at=at) from None
        except RecursionError:
            raise CompileError(
                "this nests too deeply", fix="assign its parts to variables first", at=at
            ) from None
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            raise CompileError(
                message, fix="fix it as you would in Python, which runs it at compile time", at=at
            ) from error
        finally:
            self.trace.at = outer

    def unrolled(self, things: Iterable[Any]) -> list[Any]:
        items = list(islice(things, limits.MAX_UNROLL + 1))
        if len(items) > limits.MAX_UNROLL:
            raise CompileError(
                f"this is over the limit of {limits.MAX_UNROLL} steps for unrolling",
                fix="loop over a range, at run time",
            )
        return items

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        if node.id in self.variables:
            return self.variables[node.id]
        if node.id in self.expired:
            raise CompileError(
                f"{node.id} is not defined here: it is assigned {self.expired[node.id]}",
                fix="give it a value before that",
            )
        try:
            return self.outer_value(node.id)
        except KeyError:
            names = [*self.variables, *self.source.function.__globals__]
            known = [name for name in names if not name.startswith("__")]
            raise CompileError(
                f"{node.id} is not defined", fix=did_you_mean(node.id, known)
            ) from None

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value, node.attr not in ("shape", "ndim", "size", "dtype"))
        try:
            return self.attribute(owner, node.attr)
        except AttributeError:
            label = owner.__name__ if isinstance(owner, ModuleType) else repr(owner)
            names = [name for name in dir(owner) if not name.startswith("_")]
            fix = did_you_mean(node.attr, names)
            if node.attr in _WRITTEN_AS and (isinstance(owner, TracedValue) or label == "rocke"):
                fix = f"use {_WRITTEN_AS[node.attr]}"
            elif node.attr in _ABSENT and label == "rocke":
                fix = "the language has nothing like it; docs/language.md lists what there is"
            raise CompileError(f"{label} has no {node.attr}", fix=fix) from None

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.unrolled(self.visit(node.value))
            else:
                items.append(self.visit(node))
        return items

    def _Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._items(node.elts))

    def _List(self, node: ast.List) -> Any:
        return self._items(node.elts)

    def _Dict(self, node: ast.Dict) -> Any:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result |= {self.visit(key): self.visit(value)} if key else self.visit(value)
        return result

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        return "".join(str(self.visit(part)) for part in node.values)

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        return self.visit(node.value)

    def _Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def _Subscript(self, node: ast.Subscript) -> Any:
        return self.visit(node.value)[self.visit(node.slice)]

    def _BinOp(self, node: ast.BinOp) -> Any:
        return OPERATORS[type(node.op)](self.visit(node.left), self.visit(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        if not isinstance(node.op, ast.Not):
            return OPERATORS[type(node.op)](operand)
        return ~_truth(operand) if isinstance(operand, TracedValue) else not operand

    def _Compare(self, node: ast.Compare) -> Any:
        left = self.visit(node.left)
        result: Any = True
        for relation, other in zip(node.ops, node.comparators, strict=True):
            right = self.visit(other)
            holds = OPERATORS[type(relation)](left, right)
            if not isinstance(holds, TracedValue) and not holds:
                return False
            result = holds if result is True else result & holds
            left = right
        return result

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        is_and = isinstance(node.op, ast.And)
        result = self.visit(node.values[0])
        for other in node.values[1:]:
            if isinstance(result, TracedValue):
                holds = _truth(result)
                second = self._without_effects(other)
                if not (is_number(second) or (isinstance(second, Tile) and not second.shape)):
                    second = _truth(second)
                if isinstance(result, Tile) and result.dtype is DType.BOOL and _is_bool(second):
                    result = result & second if is_and else result | second
                elif is_and:
                    result = where(holds, second, result)
                else:
                    result = where(holds, result, second)
            elif bool(result) == is_and:
                result = self.visit(other)
        return result

    def _without_effects(self, node: ast.expr) -> Any:
        """The second operand of a run-time `and` or `or`, which is evaluated either way."""
        first = len(self.trace.block.ops)
        value = self.visit(node)
        added = Block(ops=self.trace.block.ops[first:])
        if any(isinstance(op, TensorWrite | Barrier | Loop) for op in added.walk()):
            raise CompileError(
                "`and` and `or` always evaluate this operand, but it has effects or may not end",
                fix="use nested ifs",
                at=self.source.location(node),
            )
        return value

    def _IfExp(self, node: ast.IfExp) -> Any:
        test = self.visit(node.test)
        if not isinstance(test, TracedValue):
            return self.visit(node.body if test else node.orelse)
        return control.run_if(
            test,
            lambda: {"result": self.visit(node.body)},
            lambda: {"result": self.visit(node.orelse)},
        )["result"]

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        def expand(clauses: list[ast.comprehension]) -> Iterator[Any]:
            if not clauses:
                yield self.visit(node.elt)
                return
            for item in self.unrolled(self.visit(clauses[0].iter)):
                self.assign(clauses[0].target, item)
                if all(self.visit(test) for test in clauses[0].ifs):
                    yield from expand(clauses[1:])

        outer = self.variables
        self.variables = dict(outer)
        try:
            return self.unrolled(expand(node.generators))
        finally:
            self.variables = outer

    _GeneratorExp = _ListComp

    def _Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        args = self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            keywords |= {keyword.arg: value} if keyword.arg else value
        return self.call(function, args, keywords)


def _is_bool(thing: Any) -> bool:
    return isinstance(thing, bool) or getattr(thing, "dtype", None) is DType.BOOL


def _truth(thing: Any) -> Any:
    if isinstance(thing, Tile) and not thing.shape:
        return thing.astype("bool")
    if isinstance(thing, TracedValue):
        raise CompileError(
            "and, or and not take scalars, not tiles",
            fix="use &, | and ~, with parentheses around each comparison",
        )
    return bool(thing)
