"""The values of narrow float codes, worked out from their bit fields."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from rocke.sim.values import Array, reinterpret


class BitFields(NamedTuple):
    """The encoding of a narrow float.

    `specials` says where NaN is: as in IEEE, at the top code only, at -0, or nowhere.
    """

    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Literal["ieee", "top", "negative zero", "none"]


FORMATS = {
    "fp8e4m3": BitFields(exponent_bits=4, fraction_bits=3, bias=7, specials="top"),
    "bf8e5m2": BitFields(exponent_bits=5, fraction_bits=2, bias=15, specials="ieee"),
    "fp8e4m3fnuz": BitFields(exponent_bits=4, fraction_bits=3, bias=8, specials="negative zero"),
    "bf8e5m2fnuz": BitFields(exponent_bits=5, fraction_bits=2, bias=16, specials="negative zero"),
    "fp6e2m3": BitFields(exponent_bits=2, fraction_bits=3, bias=1, specials="none"),
    "fp6e3m2": BitFields(exponent_bits=3, fraction_bits=2, bias=3, specials="none"),
    "fp4e2m1": BitFields(exponent_bits=2, fraction_bits=1, bias=1, specials="none"),
    "e5m3": BitFields(exponent_bits=5, fraction_bits=3, bias=15, specials="top"),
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
        np.arange(1 << (exponent_bits + fraction_bits)), 1 << fraction_bits
    )
    significand = fraction / (1 << fraction_bits) + np.where(exponent > 0, 1, 0)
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


def encode(value: Array, name: str, saturates: Array | bool = False) -> Array:
    """Codes, to nearest even. Overflow gives infinity, or else NaN, except where it `saturates`.

    A format with neither always saturates. No manual says what it makes of NaN, so that gives its
    largest code, which no kernel that relies on it will expect.
    """
    values, specials = code_values(name), FORMATS[name].specials
    sign_bit = len(values) // 2
    sizes = values[:sign_bit][np.isfinite(values[:sign_bit])]
    # One more step stands for overflow. Its code is that of infinity or NaN in each format.
    steps = np.append(sizes, 2 * sizes[-1] - sizes[-2])
    halfway = (steps[1:] + steps[:-1]) / 2
    size = np.abs(value).astype(np.float64)
    size = np.where(saturates, np.minimum(size, sizes[-1]), size)
    below = np.searchsorted(halfway, size)
    above = np.searchsorted(halfway, size, "right")
    code = np.where(below & 1, above, below)
    sign = np.where(np.signbit(value), sign_bit, 0)
    if specials == "negative zero":
        code = np.where(code == 0, 0, code | sign)
    else:
        code = np.minimum(np.where(np.isnan(size), sign_bit, code), sign_bit - 1) | sign
    return code.astype(np.uint8)


def code_bits(name: str) -> int:
    return 1 + FORMATS[name].exponent_bits + FORMATS[name].fraction_bits


def unpack_codes(packed: Array, bits: int, first: int, count: int) -> Array:
    """Some of the codes in the little-endian bit stream of each lane."""
    stream = reinterpret(packed, np.uint8)
    byte, shift = np.divmod(bits * np.arange(first, first + count, dtype=np.uint16), 8)
    following = stream.take(byte + 1, axis=-1, mode="clip").astype(np.uint16)
    return np.asarray(((stream.take(byte, axis=-1) | (following << 8)) >> shift) % (1 << bits))


def pack_codes(codes: Array, bits: int) -> Array:
    """The bytes of each lane's codes as a little-endian bit stream."""
    if bits == 8:
        return codes
    stream = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(stream.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")
