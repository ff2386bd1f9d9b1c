"""Turns values into unsigned integers of the same order, which are what is sorted, and back."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.dtypes import DType, normalize_dtype
from rocke.language.functions import full, where
from rocke.language.values import Tile

_WORD_BITS = 32
_FRACTION_BITS = {DType.FP16: 10, DType.BF16: 7, DType.FP32: 23, DType.FP64: 52}


def _unsigned(dtype: DType) -> DType:
    return normalize_dtype(f"u{max(dtype.bits, 8)}")


def _sign(dtype: DType) -> int:
    return 1 << (dtype.bits - 1)


def _nans(dtype: DType) -> int:
    """How many there are of each sign."""
    return (1 << _FRACTION_BITS[dtype]) - 1


def to_key(tile: Tile) -> Tile:
    dtype = tile.dtype
    if dtype is DType.BOOL:
        return tile.astype(DType.U8)
    bits, sign = tile.view(_unsigned(dtype)), _sign(dtype)
    if not dtype.is_float:
        return bits ^ sign if dtype.kind == "int" else bits
    # The negative NaNs would come first. They wrap around to the end.
    return where(bits >= sign, ~bits, bits | sign) - _nans(dtype)


def from_key(key: Tile, dtype: DType) -> Tile:
    if dtype is DType.BOOL:
        return key.astype(dtype)
    sign = _sign(dtype)
    if not dtype.is_float:
        return (key ^ sign if dtype.kind == "int" else key).view(dtype)
    key += _nans(dtype)
    return where(key >= sign, key ^ sign, ~key).view(dtype)


def to_words(key: Tile) -> list[Tile]:
    parts = [key >> _WORD_BITS, key] if key.dtype.bits > _WORD_BITS else [key]
    return [part.astype(DType.U32) for part in parts]


def from_words(words: Sequence[Tile], dtype: DType) -> Tile:
    parts = [word.astype(dtype) for word in words]
    return (parts[0] << _WORD_BITS) | parts[1] if len(parts) > 1 else parts[0]


class Ranking:
    """Keys that put the largest value first, and of equal ones that with the lowest index.

    All NaNs are equal, and so are the two zeros. A bit behind the index keeps a zero's sign.
    """

    def __init__(self, dtype: DType, size: int) -> None:
        self.dtype = dtype
        self.key_dtype = _unsigned(dtype)
        self.tag_bits = (size - 1).bit_length() + dtype.is_float
        self.has_one_word = self.key_dtype.bits + self.tag_bits <= _WORD_BITS

    def to_words(self, tile: Tile, indices: Tile) -> list[Tile]:
        tag = full(tile.shape, indices, DType.U32)
        if self.dtype.is_float:
            bits, sign = tile.view(self.key_dtype), _sign(self.dtype)
            is_negative_zero = bits == sign
            is_nan = (bits & (sign - 1)) >= sign - _nans(self.dtype)
            tile = where(is_nan, sign - 1, where(is_negative_zero, 0, bits)).view(self.dtype)
            tag = (tag << 1) | is_negative_zero
        words = to_words(~to_key(tile))
        return [(words[0] << self.tag_bits) | tag] if self.has_one_word else [*words, tag]

    def from_words(self, words: Sequence[Tile]) -> tuple[Tile, Tile]:
        """The values and their indices."""
        *high, tag = words
        if self.has_one_word:
            high, tag = [tag >> self.tag_bits], tag & ((1 << self.tag_bits) - 1)
        values = from_key(~from_words(high, self.key_dtype), self.dtype)
        if self.dtype.is_float:
            values, tag = where((tag & 1) == 1, -0.0, values), tag >> 1
        return values, tag.view(DType.I32)
