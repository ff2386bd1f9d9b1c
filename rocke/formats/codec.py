"""Values to codes and back, and the packing of codes into bytes.

Codes of 8 bits or fewer are uint8, one to a byte. Wider types are their own arrays.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rocke.dtypes import DType, integer_range, normalize_dtype
from rocke.errors import InputError
from rocke.formats.minifloats import MINIFLOATS
from rocke.integers import ceil_div

Array = NDArray[Any]

_SMALL_INTEGERS = (DType.I8, DType.I4, DType.U8, DType.U4)
_CODED = (*MINIFLOATS, *_SMALL_INTEGERS, DType.E8M0, DType.FP32)


def _coded_dtype(dtype: object) -> DType:
    found = normalize_dtype(dtype)
    if found not in _CODED:
        raise InputError(f"{found} has no codes", fix=f"choose from {', '.join(_CODED)}")
    return found


def storage_dtype(dtype: DType) -> np.dtype[Any]:
    """The array type that holds codes of `dtype`."""
    return np.dtype(np.uint8) if dtype.bits <= 8 else dtype.numpy


def exact_float(dtype: np.dtype[Any]) -> type[np.float32] | type[np.float64]:
    """float32 where it holds every value of `dtype`, else float64."""
    narrow = dtype.itemsize < 4 or (dtype.kind == "f" and dtype.itemsize == 4)
    return np.float32 if narrow else np.float64


def encode(values: ArrayLike, dtype: object) -> Array:
    """The nearest codes, ties to even. Values out of range, infinities too, saturate.

    NaN becomes the type's NaN, or code 0 if it has none. An unsigned type clamps at its lowest.
    """
    target = _coded_dtype(dtype)
    given = np.asarray(values)
    with np.errstate(invalid="ignore"):
        # The rounding constant for bf16's top binades does not fit float32.
        working = np.float64 if target is DType.BF16 else exact_float(given.dtype)
        floats = np.atleast_1d(given.astype(working, copy=False))
        if target in MINIFLOATS:
            codes = _encode_minifloat(floats, target)
        elif target is DType.E8M0:
            codes = _encode_e8m0(floats)
        elif target is DType.FP32:
            codes = np.clip(floats, -target.largest, target.largest).astype(np.float32)
        else:
            rounded = np.rint(np.clip(floats, integer_range(target).start, target.largest))
            rounded[np.isnan(rounded)] = 0
            codes = (rounded.astype(np.int16) & (2**target.bits - 1)).astype(np.uint8)
    return codes.reshape(given.shape)


def _encode_minifloat(values: Array, dtype: DType) -> Array:
    spec = MINIFLOATS[dtype]
    host = np.finfo(values.dtype)
    word = np.dtype(f"i{values.itemsize}")
    dropped_bits = host.nmant - spec.mantissa_bits
    lowest_normal = (host.maxexp - spec.bias) << host.nmant

    magnitude = np.clip(np.abs(values) if spec.signed else values, 0, spec.largest)
    exponent = magnitude.view(word) & ((2**host.nexp - 1) << host.nmant)
    np.maximum(exponent, lowest_normal, out=exponent)
    # Adding a power of two whose last place is the target's makes the FPU round to even.
    rounder = exponent + (dropped_bits << host.nmant)
    magnitude += rounder.view(values.dtype)
    steps = magnitude.view(word)
    steps -= rounder
    exponent -= lowest_normal
    exponent >>= dropped_bits
    steps += exponent

    codes: Array = steps.astype(np.uint8 if dtype.bits <= 8 else np.uint16)
    if spec.signed:
        negative = np.signbit(values) if spec.negative_zero else (values < 0) & (codes != 0)
        codes |= negative.astype(codes.dtype) << (dtype.bits - 1)
    codes[np.isnan(values)] = spec.nan_code or 0
    return codes.view(storage_dtype(dtype))


def _encode_e8m0(values: Array) -> Array:
    fraction, exponent = np.frexp(np.clip(values, DType.E8M0.smallest, DType.E8M0.largest))
    below = exponent + 126
    rounds_up = (fraction > 0.75) | ((fraction == 0.75) & (below % 2 == 1))
    codes: Array = np.where(rounds_up, below + 1, below)
    codes[np.isnan(values)] = 255
    return codes.astype(np.uint8)


@cache
def _value_table(dtype: DType) -> Array:
    """The value of every code of a type of up to 8 bits."""
    codes = np.arange(2**dtype.bits, dtype=np.uint8)
    if dtype is not DType.E5M3:
        return codes.view(dtype.numpy).astype(np.float32)
    exponent = codes.astype(np.int32) >> 3
    mantissa = codes & 7
    significand = np.where(exponent > 0, mantissa + 8.0, mantissa)
    values = np.ldexp(significand * dtype.smallest, np.maximum(exponent, 1) - 1)
    return np.where(codes == 255, np.nan, values).astype(np.float32)


def decode(codes: ArrayLike, dtype: object) -> Array:
    """The values of codes, as float32, which holds all of them exactly."""
    source = _coded_dtype(dtype)
    given = np.asarray(codes)
    if source.bits > 8:
        if given.dtype != source.numpy:
            raise InputError(
                f"codes of {source} are {source.numpy} arrays, not {given.dtype}",
                fix="view raw bits as that type first",
            )
        with np.errstate(invalid="ignore"):
            return given.astype(np.float32)
    return np.asarray(_value_table(source).take(_as_codes(given, source.bits)))


def _as_codes(given: Array, bits: int) -> Array:
    if given.size and not (given.dtype == np.uint8 and bits == 8):
        integers = given.dtype.kind in "iu"
        if not integers or given.min() < 0 or given.max() >= 2**bits:
            raise InputError(
                f"{bits}-bit codes are integers from 0 to {2**bits - 1}, and these are not",
                fix="encode values, and unpack bytes, first",
            )
    return given.astype(np.uint8, copy=False)


def _check_width(bits: int) -> None:
    if bits not in (4, 6):
        raise InputError(f"codes of {bits} bits cannot be packed", fix="use 4, 6, or 8 and more")


def _columns(array: Array, group: int, groups: int) -> list[Array]:
    """Pad the last axis with zeros to whole groups, and deinterleave it into `group` arrays."""
    if missing := groups * group - array.shape[-1]:
        array = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)])
    return [array[..., place::group] for place in range(group)]


def _interleave(columns: list[Array], count: int) -> Array:
    *outer, groups = columns[0].shape
    joined = np.empty((*outer, groups * len(columns)), np.uint8)
    for place, column in enumerate(columns):
        joined[..., place :: len(columns)] = column
    return joined[..., :count]


def pack(codes: ArrayLike, bits: int, axis: int = -1) -> Array:
    """Pack codes into bytes along `axis`. The first code is lowest, and spare bits are zero."""
    if bits >= 8:
        return _as_codes(np.asarray(codes), 8) if bits == 8 else np.asarray(codes)
    _check_width(bits)
    rows = np.moveaxis(_as_codes(np.asarray(codes), bits), axis, -1)
    count = rows.shape[-1]
    if bits == 4:
        a, b = _columns(rows, 2, ceil_div(count, 2))
        columns = [a | (b << 4)]
    else:
        a, b, c, d = _columns(rows, 4, ceil_div(count, 4))
        columns = [a | (b << 6), (b >> 2) | (c << 4), (c >> 4) | (d << 2)]
    return np.moveaxis(_interleave(columns, ceil_div(count * bits, 8)), -1, axis)


def unpack(packed: ArrayLike, bits: int, count: int, axis: int = -1) -> Array:
    """The first `count` codes along `axis`."""
    rows = np.moveaxis(np.asarray(packed), axis, -1)
    needed = ceil_div(count * min(bits, 8), 8)
    if not 0 <= needed <= rows.shape[-1]:
        raise InputError(
            f"{rows.shape[-1]} bytes do not hold {count} codes of {bits} bits",
            fix="check the count and the axis",
        )
    rows = rows[..., :needed]
    if bits >= 8:
        return np.moveaxis(rows, -1, axis)
    _check_width(bits)
    rows = _as_codes(rows, 8)
    if bits == 4:
        columns = [rows & 15, rows >> 4]
    else:
        a, b, c = _columns(rows, 3, ceil_div(count, 4))
        columns = [a & 63, (a >> 6) | ((b & 15) << 2), (b >> 4) | ((c & 3) << 4), c >> 2]
    return np.moveaxis(_interleave(columns, count), -1, axis)
