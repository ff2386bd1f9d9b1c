"""What can be proved of a function's integer scalars, whose arithmetic wraps.

Each gets a range. An operation keeps its operands' signs and odd factors only if its exact result
is sure to fit its type.
"""

from __future__ import annotations

from itertools import product
from math import gcd
from typing import NamedTuple

from rocke.dtypes import DType, integer_range
from rocke.ir.control import AnyLoop, For
from rocke.ir.known import Known
from rocke.ir.memory_ops import MemRefSize
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import Binary, Cast, GridQuery, Size, Where

_MAX_SIZE = 2**31 - 1
_OUTSIDE = -(2**31)  # What a coordinate becomes if it does not fit in 32 bits.


class Facts(NamedTuple):
    """An integer lies from `low` to `high`, both included."""

    low: int
    high: int
    known: Known

    @staticmethod
    def of_constant(number: int) -> Facts:
        return Facts(number, number, Known.surely(abs(number), number >= 0))

    @staticmethod
    def of_type(dtype: DType) -> Facts:
        values = range(2) if dtype is DType.BOOL else integer_range(dtype)
        return Facts(values[0], values[-1], Known.surely(1, values[0] == 0))

    def either(self, other: Facts) -> Facts:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Facts(low, high, self.known.either(other.known))

    def within(self, dtype: DType) -> Facts:
        """Of an exact result once it is held in `dtype`."""
        limits = Facts.of_type(dtype)
        if limits.low <= self.low and self.high <= limits.high:
            return self
        return limits._replace(known=self.known.wrapped(dtype.bits))

    def widened(self, other: Facts, dtype: DType) -> Facts:
        """As `either`, but a bound that moves goes all the way, so that a loop soon settles."""
        limits = Facts.of_type(dtype)
        return Facts(
            self.low if self.low <= other.low else limits.low,
            self.high if self.high >= other.high else limits.high,
            self.known.either(other.known),
        )


class Integers:
    def __init__(self, function: Function) -> None:
        self._facts: dict[Value, Facts] = {}
        self._visit(function.body)

    def __getitem__(self, value: Value) -> Known:
        return self.facts(value).known if _is_integer(value) else Known()

    def facts(self, value: Value) -> Facts:
        if value.constant is not None:
            return Facts.of_constant(int(value.constant))
        return self._facts.get(value) or Facts.of_type(value.tile.dtype)

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, AnyLoop):
                self._visit_loop(op)
            elif op.blocks:
                for inner in op.blocks:
                    self._visit(inner)
                for result, a, b in zip(op.results, *(b.yields for b in op.blocks), strict=True):
                    if _is_integer(result):
                        self._facts[result] = self.facts(a).either(self.facts(b))
            elif op.results and _is_integer(op.result):
                dtype = op.result.tile.dtype
                self._facts[op.result] = (self._exact(op) or Facts.of_type(dtype)).within(dtype)

    def _visit_loop(self, op: AnyLoop) -> None:
        facts = self._facts
        if isinstance(op, For):
            facts[op.counter] = _counter(*map(self.facts, (op.start, op.stop, op.step)))
        carried = [each for each in op.carried() if _is_integer(each.argument)]
        # A second visit starts from what the first one left, so nested visits never multiply.
        for initial, argument, _, _ in carried:
            start = self.facts(initial)
            facts[argument] = facts.get(argument, start).widened(start, argument.tile.dtype)
        settled = False
        while not settled:
            self._visit(op.body)
            settled = True
            for _, argument, following, result in carried:
                facts[result] = facts[argument].widened(self.facts(following), result.tile.dtype)
                settled &= facts[result] == facts[argument]
                facts[argument] = facts[result]

    def _exact(self, op: Op) -> Facts | None:
        """Of an operation's result before it wraps. None if it may be anything."""
        if isinstance(op, GridQuery | Size | MemRefSize):
            return Facts(0, _MAX_SIZE, Known.surely(1, True))
        if isinstance(op, Cast) and _is_integer(op.source) and op.dtype is not DType.BOOL:
            return self.facts(op.source)
        if isinstance(op, Where):
            return _choice(self.facts(op.if_true), self.facts(op.if_false))
        if isinstance(op, Binary) and _is_integer(op.left):
            return _binary(op.name, self.facts(op.left), self.facts(op.right))
        return None


def _is_integer(value: Value) -> bool:
    return value.is_scalar and (value.tile.dtype.is_integer or value.tile.dtype is DType.BOOL)


def _counter(start: Facts, stop: Facts, step: Facts) -> Facts:
    """It stays between its bounds, so it never wraps."""
    low = start.low if step.low >= 0 else min(start.low, stop.low)
    high = start.high if step.high <= 0 else max(start.high, stop.high)
    return Facts(low, high, start.known.either(step.known))


def _choice(a: Facts, b: Facts) -> Facts:
    both = a.either(b)
    if b.low == b.high == _OUTSIDE:  # Nominally, every coordinate fits.
        return both._replace(known=both.known._replace(nominal_multiple=a.known.nominal_multiple))
    return both


def _binary(name: str, a: Facts, b: Facts) -> Facts | None:
    both = a.known.either(b.known)
    match name:
        case "add":
            return Facts(a.low + b.low, a.high + b.high, both)
        case "sub":
            return Facts(a.low - b.high, a.high - b.low, _with_sign(both))
        case "mul":
            corners = [x * y for x, y in product((a.low, a.high), (b.low, b.high))]
            return Facts(min(corners), max(corners), a.known.times(b.known))
        case "shl" if b.low == b.high and 0 <= b.low < 64:
            return _binary("mul", a, Facts.of_constant(1 << b.low))
        case "shr" if b.low == b.high and 0 <= b.low < 64:
            return _floordiv(a, Facts.of_constant(1 << b.low))
        case "floordiv":
            return _floordiv(a, b)
        case "mod":  # It has the divisor's sign, and is zero for a zero divisor.
            return Facts(min(b.low + 1, 0), max(b.high - 1, 0), _with_sign(both, b.known))
        case "minimum":
            return Facts(min(a.low, b.low), min(a.high, b.high), both)
        case "maximum":
            known = _with_sign(both, a.known, b.known)
            return Facts(max(a.low, b.low), max(a.high, b.high), known)
        case "and":
            return _and(a, b)
    return None


def _with_sign(known: Known, *operands: Known) -> Known:
    """`known`, for a result that is not negative if any one of `operands` is not."""
    return known._replace(
        non_negative=any(each.non_negative for each in operands),
        nominally_non_negative=any(each.nominally_non_negative for each in operands),
    )


def _floordiv(a: Facts, b: Facts) -> Facts:
    if b.low == b.high > 0:
        return Facts(a.low // b.low, a.high // b.low, a.known.over(b.low))
    known = a.known.either(b.known)._replace(multiple=1, nominal_multiple=1)
    if b.low >= 0:
        return Facts(min(a.low, 0), max(a.high, 0), known)
    largest = max(-a.low, a.high)
    return Facts(-largest, largest, known)


def _and(a: Facts, b: Facts) -> Facts:
    def low_bits(x: int, y: int) -> int:
        return max(gcd(x, 1 << 64), gcd(y, 1 << 64))

    known = Known(
        multiple=low_bits(a.known.multiple, b.known.multiple),
        nominal_multiple=low_bits(a.known.nominal_multiple, b.known.nominal_multiple),
    )
    known = _with_sign(known, a.known, b.known)
    if highs := [each.high for each in (a, b) if each.low >= 0]:
        return Facts(0, min(highs), known)
    # Both have ones in every bit from this one up, if they are negative.
    sign_bit = (~min(a.low, b.low)).bit_length()
    return Facts(-(1 << sign_bit), max(a.high, b.high), known)
