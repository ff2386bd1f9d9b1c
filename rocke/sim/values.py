"""How values are held, and the conversions that every kind of instruction needs.

A value is an array with the axes (workgroup, wave, lane, element). Any of the first three has
length 1 where the value is the same along it, so a uniform value costs one number. Masks and
addresses have the same axes. Values are never changed in place.

A value's poison is None, or an array that broadcasts against it and holds, for each poisoned
element, the number of the cause (see `Decoder.cause`).
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from rocke.sim.llvm.program import BFLOAT, Type

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Index: TypeAlias = tuple[int, ...]

_SIGNED = {1: np.int8, 2: np.int16, 4: np.int32, 8: np.int64}


def uniform(elements: Any, dtype: Any) -> Array:
    """A value that is the same in every lane of every wave and workgroup."""
    return np.array(elements, dtype).reshape(1, 1, 1, -1)


def entry_at(value: Array, index: Index) -> Any:
    """One entry of an array that may be shorter than `index` assumes along uniform axes."""
    return value[tuple(i if n > 1 else 0 for i, n in zip(index, value.shape, strict=False))]


def first_true(mask: Array) -> Index | None:
    """The index of the first true entry, or None."""
    if not mask.any():
        return None
    return tuple(int(i) for i in np.unravel_index(int(mask.argmax()), mask.shape))


def intersect(mask: Array | None, other: Array) -> Array:
    """The intersection of two masks, where None is every lane."""
    return other if mask is None else mask & other


def compact_mask(mask: Array) -> Array | None:
    """The same mask without the axes along which it is constant; None if it is every lane."""
    if mask.all():
        return None
    for head in (np.s_[:1], np.s_[:, :1], np.s_[:, :, :1]):
        if mask[head].size < mask.size and (mask == mask[head]).all():
            mask = mask[head]
    return mask


def poison_where(condition: Array, cause: np.int32) -> Array:
    """Poison of one cause, for the elements where `condition` holds."""
    return np.where(condition, cause, np.int32(0))


def merge_poison(poisons: Iterable[Array | None]) -> Array | None:
    """The union of several poisons."""
    union = None
    for poison in poisons:
        if poison is not None:
            union = poison if union is None else np.maximum(union, poison)
    return union


def poison_of_any_element(poison: Array | None) -> Array | None:
    """Poison for a result that depends on all the elements of a value."""
    return None if poison is None else poison.max(axis=-1, keepdims=True)


def poison_or_none(poison: Array) -> Array | None:
    return poison if poison.any() else None


def is_native(type: Type) -> bool:
    """Whether the type fills its container, so that numpy's wrapping is the type's own."""
    return type.bits in (8, 16, 32, 64)


def signed(value: Array, type: Type) -> Array:
    """Integers, which are held unsigned, as their two's complement values."""
    if is_native(type):
        return value.view(_SIGNED[value.itemsize])
    wide = value if type.bits > 64 else value.astype(np.int64)
    sign = 1 << (type.bits - 1)
    extended: Array = (wide ^ sign) - sign
    return extended


def wrap(value: Array, type: Type) -> Array:
    """Integers of any container, signed or not, reduced to the width of `type`."""
    if is_native(type) and value.dtype != object:
        return value.astype(type.dtype, copy=False)
    if type.bits > 64 or value.dtype == object:
        low: Array = value.astype(object) & ((1 << type.bits) - 1)
    else:
        low = value.astype(np.uint64) & np.uint64((1 << type.bits) - 1)
    return low.astype(type.dtype)


def reinterpret(value: Array, dtype: Any) -> Array:
    view: Array = np.ascontiguousarray(value).view(dtype)
    return view


def to_bytes(value: Array, type: Type) -> Array:
    """The little-endian image of a value, in which the last axis counts bytes."""
    if is_native(type):
        return reinterpret(value, np.uint8)
    if type.bits > 64:
        shifts = np.arange(0, type.bits, 8).astype(object)
        raw_bytes = ((value[..., None] >> shifts) & 255).astype(np.uint8)
    else:
        raw_bytes = reinterpret(value[..., None], np.uint8)
    bits = np.unpackbits(raw_bytes, axis=-1, count=type.bits, bitorder="little")
    packed: Array = np.packbits(bits.reshape(*value.shape[:3], -1), axis=-1, bitorder="little")
    return packed


def from_bytes(raw_bytes: Array, type: Type) -> Array:
    """The inverse of `to_bytes`."""
    if is_native(type):
        return reinterpret(raw_bytes, type.dtype)
    bits = np.unpackbits(raw_bytes, axis=-1, count=type.bits * type.length, bitorder="little")
    bits = bits.reshape(*raw_bytes.shape[:3], type.length, type.bits)
    raw_bytes = np.packbits(bits, axis=-1, bitorder="little")
    wide = object if type.bits > 64 else np.uint64
    shifted = raw_bytes.astype(wide) << np.arange(0, type.bits, 8).astype(wide)
    value: Array = shifted.sum(axis=-1).astype(type.dtype)
    return value


def regroup_poison(poison: Array, length: int) -> Array:
    """Poison after a bitcast to `length` elements: each is poisoned by those it overlaps."""
    before = poison.shape[-1]
    if before in (1, length):
        return poison
    pieces = np.repeat(poison, np.lcm(before, length) // before, axis=-1)
    regrouped: Array = pieces.reshape(*poison.shape[:3], length, -1).max(axis=-1)
    return regrouped


def concatenate(parts: list[Array]) -> Array:
    """The elements of several values in a row."""
    shapes = {part.shape[:3] for part in parts}
    if len(shapes) > 1:
        lanes = tuple(map(max, *shapes))
        parts = [np.broadcast_to(part, (*lanes, part.shape[3])) for part in parts]
    return np.concatenate(parts, axis=-1)


def _to_odd(rounded: Array, error: Array) -> Array:
    """Move each inexact result to its odd neighbour, so that a second rounding is harmless."""
    bits = rounded.view(_SIGNED[rounded.itemsize])
    move = (error != 0) & ((bits & 1) == 0) & np.isfinite(rounded)
    step = np.where(np.signbit(rounded) == (error < 0), 1, -1).astype(bits.dtype)
    odd: Array = np.where(move, bits + step, bits).view(rounded.dtype)
    return odd


def sum_for_narrowing(a: Array, b: Array) -> Array:
    """a + b in float64, such that rounding it to a narrower type rounds the exact sum."""
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)
    return _to_odd(total, error) if error.any() else total


def narrow(value: Array, dtype: np.dtype[Any]) -> Array:
    """Floats rounded once to `dtype`. ml_dtypes alone would round float64 twice."""
    if dtype == BFLOAT.dtype and value.dtype == np.float64:
        single = value.astype(np.float32)
        value = _to_odd(single, value - single)
    return value.astype(dtype, copy=False)


def widen(value: Array) -> Array:
    """16-bit floats as float32, in which one operation and a rounding back are exact enough."""
    return value.astype(np.float32) if value.itemsize == 2 else value


def choose(mask: Array, chosen: Any, other: Any) -> Any:
    """Each lane's pick between two values, which may be aggregates."""
    if isinstance(chosen, tuple):
        return tuple(choose(mask, a, b) for a, b in zip(chosen, other, strict=True))
    # Keeping equal values small keeps later LDS addresses the same for every workgroup.
    comparable = chosen.shape == other.shape and chosen.nbytes <= 4096
    if comparable and chosen.tobytes() == other.tobytes():
        return chosen
    return np.where(mask, chosen, other)


def choose_poison(mask: Array, chosen: Any, other: Any) -> Any:
    """The poison of the result of `choose`."""
    if chosen is None and other is None:
        return None
    if isinstance(chosen, tuple):
        return tuple(choose_poison(mask, a, b) for a, b in zip(chosen, other, strict=True))
    clean = np.int32(0)
    return poison_or_none(
        np.where(mask, clean if chosen is None else chosen, clean if other is None else other)
    )
