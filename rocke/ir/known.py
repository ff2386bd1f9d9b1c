"""What is proved of an integer."""

from __future__ import annotations

from math import gcd, lcm
from typing import NamedTuple

from rocke.integers import power_of_two_part

# Repeated squaring would otherwise double the digits of a multiple each time.
_MAX_PRODUCT = 1 << 64


class Known(NamedTuple):
    """An integer is a `multiple` of this (0 if it is zero), and perhaps never negative.

    Those two hold even if the arithmetic wraps. The nominal facts hold only if nothing does, so
    they may choose a fast path, but that path must check them at run time.
    """

    multiple: int = 1
    non_negative: bool = False
    nominal_multiple: int = 1
    nominally_non_negative: bool = False

    @staticmethod
    def surely(multiple: int, non_negative: bool) -> Known:
        return Known(multiple, non_negative, multiple, non_negative)

    def is_multiple_of(self, divisor: int) -> bool:
        return self.multiple % divisor == 0

    def either(self, other: Known) -> Known:
        """Of one of two integers, or of their exact sum."""
        return Known(
            gcd(self.multiple, other.multiple),
            self.non_negative and other.non_negative,
            gcd(self.nominal_multiple, other.nominal_multiple),
            self.nominally_non_negative and other.nominally_non_negative,
        )

    def times(self, other: Known) -> Known:
        """Of the exact product."""
        return self.either(other)._replace(
            multiple=_product(self.multiple, other.multiple),
            nominal_multiple=_product(self.nominal_multiple, other.nominal_multiple),
        )

    def over(self, divisor: int) -> Known:
        """Of the quotient by a positive number, rounded down."""
        multiple = _quotient(self.multiple, divisor)
        # A prefetch past a loop's end may wrap where the loop does not, and it relies on powers of
        # two to stay aligned and inside the tensor. So those never rest on an odd factor.
        if multiple and divisor.bit_count() > 1:
            multiple //= power_of_two_part(multiple)
        nominal = _quotient(self.nominal_multiple, divisor)
        return self._replace(multiple=multiple, nominal_multiple=nominal)

    def wrapped(self, bits: int) -> Known:
        """Of the integer once it is reduced to `bits`, which loses its sign and its odd factors."""
        return self._replace(multiple=gcd(self.multiple, 1 << bits), non_negative=False)


def _product(a: int, b: int) -> int:
    return a * b if a * b <= _MAX_PRODUCT else lcm(a, b)


def _quotient(multiple: int, divisor: int) -> int:
    return multiple // divisor if multiple % divisor == 0 else 1
