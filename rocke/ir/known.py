"""What is proved of an integer."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

_MAX_MULTIPLE = 1 << 30


class Known(NamedTuple):
    """An integer is a `multiple` of this (0 if it is zero), and perhaps never negative."""

    multiple: int = 1
    non_negative: bool = False

    def either(self, other: Known) -> Known:
        return Known(gcd(self.multiple, other.multiple), self.non_negative and other.non_negative)

    def is_multiple_of(self, divisor: int) -> bool:
        return self.multiple % divisor == 0

    @property
    def power_of_two(self) -> int:
        """The part of `multiple` that survives wrapping and masking."""
        return gcd(self.multiple, _MAX_MULTIPLE)

    def over(self, divisor: int) -> Known:
        exact = self.is_multiple_of(divisor)
        return Known(self.multiple // divisor if exact else 1, self.non_negative)

    def times(self, factor: int) -> Known:
        product = self.multiple * factor
        return Known(product if product <= _MAX_MULTIPLE else factor, self.non_negative)
