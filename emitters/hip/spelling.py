"""HIP's spelling of types and constants, and expressions that know when they need parentheses."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from rocke.ir.lane import LaneType, signed

_POINTERS = {"global": "char*", "lds": "RK_LDS char*"}
_LARGEST_DECIMAL = 1 << 17
_LARGEST_INT = 2**31 - 1


class Expression(NamedTuple):
    """C++ text whose type is exactly that of its node."""

    text: str
    operator: str = ""
    """The outermost one, if the text is not a name, a literal or a call."""
    as_signed: Expression | None = None
    """The same bits in the signed type, where that needs no cast."""

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.operator else self.text


def call(function: str, *arguments: Expression | str) -> Expression:
    texts = (each if isinstance(each, str) else each.text for each in arguments)
    return Expression(f"{function}({', '.join(texts)})")


def binary(left: Expression, operator: str, right: Expression) -> Expression:
    sums = left.operator in ("+", "-") and operator in ("+", "-")
    chains = sums or (left.operator == operator and operator in ("*", "&", "|", "^", "&&", "||"))
    return Expression(
        f"{left.text if chains else left.operand} {operator} {right.operand}", operator
    )


def is_integer(type: LaneType) -> bool:
    return type.element[0] == "i" and type.element != "i1"


def type_name(type: LaneType) -> str:
    """Scalar integers are unsigned, so that they wrap. Vectors are signed, as builtins want."""
    if type.length > 1:
        return f"{type.element}x{type.length}"
    if is_integer(type):
        return f"u{type.bits}"
    return "bool" if type.element == "i1" else _POINTERS.get(type.element, type.element)


def number(value: int) -> Expression:
    """An integer of whichever type it fits, for places that convert it."""
    digits = str(value) if abs(value) < _LARGEST_DECIMAL else f"{value:#x}"
    return Expression(digits)


def literal(bits: int, type: LaneType) -> Expression:
    if type.length > 1:
        one = literal(bits, LaneType(type.element))
        return call(type_name(type), one.as_signed or one)
    if type.element == "i1":
        return Expression("true" if bits else "false")
    if type.is_float:
        return _float_literal(bits, type)
    value, digits = signed(bits, type), number(bits).text
    fits = abs(value) <= _LARGEST_INT
    as_signed = number(value) if fits else call(type.element, f"{digits}ul")
    if type.bits < 32:
        return call(type_name(type), digits)._replace(as_signed=as_signed)
    return Expression(digits + ("ul" if type.bits == 64 else "u"), as_signed=as_signed)


def _float_literal(bits: int, type: LaneType) -> Expression:
    if type.bits >= 32:
        is_double = type.bits == 64
        (value,) = struct.unpack(
            "<d" if is_double else "<f", bits.to_bytes(type.bits // 8, "little")
        )
        if math.isfinite(value):
            digits = repr(value) if is_double else f"{float(f'{value:.9g}')!r}f"
            return Expression(digits, "sign" if digits[0] == "-" else "")
    return call(f"rk_as<{type.element}>", f"u{type.bits}({bits:#x})")
