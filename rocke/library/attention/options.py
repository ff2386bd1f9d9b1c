"""Checks the options that all forms of attention take."""

from __future__ import annotations

import math
from numbers import Integral
from typing import NamedTuple

from rocke.errors import ContractError
from rocke.validation import MAX_INTEGER, brief, real_number, truth


class Options(NamedTuple):
    causal: bool
    scale: float | None
    window: int | None
    """It fits i32."""
    softcap: float | None
    return_lse: bool


def checked_options(
    causal: object, scale: object, window: object, softcap: object, return_lse: object = False
) -> Options:
    causal = truth(causal, "causal")
    return Options(
        causal,
        None if scale is None else _finite(scale, "scale"),
        None if window is None else _window(window, causal),
        None if softcap is None else _softcap(softcap),
        truth(return_lse, "return_lse"),
    )


def count_of(value: object, name: str, least: int) -> int:
    """An integer option, cut to what i32 holds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ContractError(f"{name} is {brief(value)}", fix=f"give an int of {least} or more")
    return min(int(value), MAX_INTEGER)


def _window(window: object, causal: bool) -> int:
    if not causal:
        raise ContractError(
            "a window counts back from a query's own key, which takes a causal mask",
            fix="pass causal=True, or leave window out",
        )
    return count_of(window, "window", 1)


def _softcap(softcap: object) -> float:
    number = _finite(softcap, "softcap")
    if number <= 0:
        raise ContractError(
            f"softcap is {number}", fix="give a positive number, or None for no cap"
        )
    return number


def _finite(value: object, name: str) -> float:
    number = real_number(value)
    if number is None or not math.isfinite(number) or isinstance(value, bool):
        raise ContractError(f"{name} is {brief(value)}", fix="give a finite number")
    return number
