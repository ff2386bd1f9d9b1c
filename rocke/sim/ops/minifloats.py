"""The values of narrow float codes, worked out from their bit fields."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from rocke.sim.values import Array


class Minifloat(NamedTuple):
    """`specials` says where NaN is: as in IEEE, at the top code only, at -0, or nowhere."""

    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Literal["ieee", "top", "negative zero", "none"]


FORMATS = {
    "fp8e4m3": Minifloat(4, 3, 7, "top"),
    "bf8e5m2": Minifloat(5, 2, 15, "ieee"),
    "fp8e4m3fnuz": Minifloat(4, 3, 8, "negative zero"),
    "bf8e5m2fnuz": Minifloat(5, 2, 16, "negative zero"),
    "fp6e2m3": Minifloat(2, 3, 1, "none"),
    "fp6e3m2": Minifloat(3, 2, 3, "none"),
    "fp4e2m1": Minifloat(2, 1, 1, "none"),
    "e5m3": Minifloat(5, 3, 15, "top"),
}


def fp8_format(spelling: str, architecture: str) -> str:
    """What "fp8" or "bf8" means in the name of one of an architecture's instructions."""
    name = {"fp8": "fp8e4m3", "bf8": "bf8e5m2"}[spelling]
    return f"{name}fnuz" if architecture == "CDNA3" else name


@cache
def code_values(name: str) -> Array:
    """The float64 value of every code. Unsigned formats use only the first half."""
    if name == "e8m0":
        return np.append(np.ldexp(1.0, np.arange(255) - 127), np.nan)
    exponent_bits, fraction_bits, bias, specials = FORMATS[name]
    exponent, fraction = np.divmod(
        np.arange(1 << exponent_bits + fraction_bits), 1 << fraction_bits
    )
    significand = fraction / (1 << fraction_bits) + (exponent > 0)
    sizes = np.ldexp(significand, np.maximum(exponent, 1) - bias)
    if specials == "ieee":
        top = exponent == exponent[-1]
        sizes[top] = np.where(fraction[top], np.nan, np.inf)
    elif specials == "top":
        sizes[-1] = np.nan
    values = np.concatenate([sizes, -sizes])
    if specials == "negative zero":
        values[len(sizes)] = np.nan
    return values


def encode(value: Array, name: str) -> Array:
    """8-bit codes, to nearest even. Overflow gives infinity where there is one, and else NaN."""
    sizes = code_values(name)[:128]
    sizes = sizes[np.isfinite(sizes)]
    # One more step stands for overflow. Its code is that of infinity or NaN in each format.
    steps = np.append(sizes, 2 * sizes[-1] - sizes[-2])
    halfway, size = (steps[1:] + steps[:-1]) / 2, np.abs(value).astype(np.float64)
    below, above = np.searchsorted(halfway, size), np.searchsorted(halfway, size, "right")
    code = np.where(below & 1, above, below)
    if FORMATS[name].specials == "negative zero":
        code = np.where(code == 0, 0, code | np.signbit(value) << 7)
    else:
        code = np.where(np.isnan(size), 127, code) | np.signbit(value) << 7
    return code.astype(np.uint8)
