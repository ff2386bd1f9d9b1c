"""Turns prints and asserts into records in two more arguments, which the host then reads.

That takes only atomics and stores, so it works on every target and in the simulator alike.

A log is a vector of i64. Its first word counts those that have been reserved after it. A record is
the operation's number from 1, the workgroup's three ids, the place of the element that failed, and
then a word for each element of each value.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from rocke.dtypes import DType
from rocke.errors import reported_at
from rocke.ir.builder import constant
from rocke.ir.control import AnyLoop, Assert, Control, For, Loop
from rocke.ir.debug_ops import Check, Print, debug_ops
from rocke.ir.nodes import Block, Effect, Function, Op, Value
from rocke.ir.types import BOOL, Shape, TensorType
from rocke.ir.utils import clone_function, count_uses
from rocke.language import functions, memory
from rocke.language.trace import Trace, tracing
from rocke.language.values import Tensor, Tile, exact_value

PRINT_LOG, FAILURE_LOG = "printed values", "failed asserts"
HEADER_WORDS = 5


def record_words(op: Print | Check) -> int:
    return HEADER_WORDS + sum(prod(value.tile.shape) for value in op.values)


def with_logs(function: Function) -> Function:
    """A workgroup whose assert has failed writes nothing more, and cuts its loops short."""
    function = clone_function(function)
    logs = [Value(TensorType(DType.I64, 1), name) for name in (PRINT_LOG, FAILURE_LOG)]
    function.body.arguments += logs
    with tracing(Trace(None)) as trace:
        _Logger(trace, function, *map(Tensor, logs)).rewrite(function.body, constant(1, DType.BOOL))
    return function


def _may_wait(op: Op) -> bool:
    """Whether it may spin on a lock or a flag, which a workgroup that has failed never sets."""
    if not isinstance(op, Loop):
        return False
    uses = count_uses(op.body)
    atomics = (each for each in op.body.walk() if each.effects & Effect.WRITE)
    return any(uses[result] for each in atomics for result in each.results)


class _Logger:
    """`passed` is always the run-time condition that no assert has failed so far."""

    def __init__(self, trace: Trace, function: Function, prints: Tensor, failures: Tensor) -> None:
        self.trace = trace
        self.numbers = {op: number for number, op in enumerate(debug_ops(function), 1)}
        has_checks = any(isinstance(op, Check) for op in self.numbers)
        self.waiting = set(filter(_may_wait, function.body.walk())) if has_checks else set()
        self.prints = prints
        self.failures = failures

    def rewrite(self, block: Block, passed: Value) -> Value:
        ops, block.ops = block.ops, []
        outer, self.trace.block = self.trace.block, block
        for op in ops:
            self.trace.at = op.at
            with reported_at(op.at):
                passed = self._rewrite_op(op, passed)
        self.trace.block = outer
        return passed

    def _rewrite_op(self, op: Op, passed: Value) -> Value:
        if isinstance(op, Check):
            return self._check(op, passed)
        if isinstance(op, Control):
            return self._control(op, passed)
        if isinstance(op, Print):
            self._only_if(passed, partial(self._record, self.prints, op, 0))
        elif passed.constant is None and (op.effects & Effect.WRITE or isinstance(op, Assert)):
            self._guard(op, passed)
        else:
            self.trace.add(op)
        return passed

    def _only_if(self, condition: Value, action: Callable[[], None]) -> None:
        with self.trace.inside(Block()) as block:
            action()
        self.trace.control("if", [condition], [block, Block()])

    def _guard(self, op: Op, passed: Value) -> None:
        results = op.results
        op.define([value.twin() for value in results])
        with self.trace.inside(Block()) as skipped:
            skipped.yields = [self.trace.full(value.tile, 0) for value in results]
        self.trace.control("if", [passed], [Block(ops=[op], yields=list(op.results)), skipped])
        self.trace.block.ops[-1].define(results)

    def _control(self, op: Control, passed: Value) -> Value:
        inside = [each for block in op.blocks for each in block.walk()]
        is_carried = any(isinstance(each, Check) or each in self.waiting for each in [op, *inside])
        if isinstance(op, For) and passed.constant is None and op.stop.constant is None:
            # The assert may have been about this bound.
            op.operands[1] = self.trace.op("where", passed, op.stop, op.start)
        if is_carried and isinstance(op, AnyLoop):
            op.operands.append(passed)
            passed = Value(BOOL)
            op.body.arguments.append(passed)
            op.with_blocks(op.body)
        for block in op.blocks:
            at_end = self.rewrite(block, passed)
            if isinstance(op, Loop):
                with self.trace.inside(block):
                    if op in self.waiting:
                        none_failed = memory.atomic_add(self.failures, 0, 0) == 0
                        at_end = exact_value(Tile(at_end) & (none_failed | ~Tile(op.goes_on)))
                    block.yields[0] = self.trace.op("and", op.goes_on, at_end)
            if is_carried:
                block.yields.append(at_end)
        self.trace.add(op)
        return op.define([*op.results, Value(BOOL)]).results[-1] if is_carried else passed

    def _check(self, op: Check, passed: Value) -> Value:
        holds, first_failed = Tile(op.condition), 0
        if holds.shape:
            size = prod(holds.shape)
            first_failed = functions.min(functions.where(holds, size, _places(holds.shape)))
            holds = first_failed == size
        fails = exact_value(Tile(passed) & ~holds)
        self._only_if(fails, partial(self._record, self.failures, op, first_failed))
        return exact_value(Tile(passed) & holds)

    def _record(self, log: Tensor, op: Print | Check, element: Any) -> None:
        reserved = memory.atomic_add(log, 0, record_words(op))
        start = functions.minimum(reserved + 1, log.shape[0]).astype(DType.I32)
        header = [self.numbers[op], *map(functions.program_id, range(3)), element]
        for tile in [*map(Tile, map(exact_value, header)), *map(Tile, op.values)]:
            if tile.shape:
                memory.scatter(log, start + _places(tile.shape), _as_words(tile))
            else:
                memory.store(log, start, _as_words(tile))
            start += prod(tile.shape)


def _places(shape: Shape) -> Any:
    """Each element's place in row-major order."""
    places: Any = 0
    for axis, size in enumerate(shape):
        places = places * size + functions.arange(size).reshape(-1, *[1] * (len(shape) - 1 - axis))
    return places


def _as_words(tile: Tile) -> Tile:
    """Floats become the bits of an fp32, unless they are fp64."""
    if tile.dtype.bits == 64:
        return tile.view(DType.I64)
    if tile.dtype.is_float:
        tile = tile.astype(DType.FP32).view(DType.U32)
    return tile.astype(DType.I64)
