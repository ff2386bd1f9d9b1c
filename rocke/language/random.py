"""Random numbers that depend on a seed and an offset alone."""

from __future__ import annotations

from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.ir.builder import constant
from rocke.ir.nodes import Value
from rocke.ir.ops import plain
from rocke.language.promotion import broadcast_shapes
from rocke.language.trace import current
from rocke.language.values import Integer, Tile, exact_value, is_number

_FP32_DIGITS = 24


def _integer(thing: Integer, what: str) -> Value:
    if isinstance(thing, int) and is_number(thing):
        if not -(2**63) <= thing < 2**64:
            raise CompileError(f"{what} of {thing} has over 64 bits", fix="take it modulo 2**64")
        return constant(thing % 2**64, DType.U64)
    value = exact_value(thing)
    dtype = plain(value.type, what).dtype
    if not dtype.is_integer:
        raise CompileError(
            f"{what} must be an integer, not {dtype}", fix='use .astype("i64") first'
        )
    return current().op("cast", value, dtype=DType.I32) if dtype.bits < 32 else value


def random_bits(seed: Integer, offsets: Integer) -> Tile:
    """A u32 for each offset: word `offset % 4` of Philox 4x32-10 for the counter `offset // 4`.

    The seed is the key. Both count modulo 2^64, and they broadcast with each other.
    """
    trace = current()
    key = trace.op("cast", _integer(seed, "a seed"), dtype=DType.U64)
    places = _integer(offsets, "an offset")
    shape = broadcast_shapes([key.tile.shape, places.tile.shape])
    return Tile(trace.op("random_bits", trace.expand(key, shape), trace.expand(places, shape)))


def random_uniform(seed: Integer, offsets: Integer) -> Tile:
    """An fp32 in [0, 1) for each offset: the 24 high bits of `random_bits`, over 2^24."""
    digits = random_bits(seed, offsets) >> (32 - _FP32_DIGITS)
    return digits.astype(DType.FP32) * 2.0**-_FP32_DIGITS
