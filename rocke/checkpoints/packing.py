"""Integers in the bit fields of words, as the tools pack them."""

from collections.abc import Sequence

import numpy as np

from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.scheme import unsupported
from rocke.checkpoints.stored import StoredTensor
from rocke.dtypes import DType, integer_range
from rocke.errors import InputError
from rocke.formats.codec import Array, pack, unpack
from rocke.integers import ceil_div

AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)
"""The field of a word that holds each of its eight values."""


def read_typed(tensor: StoredTensor, *types: str, rank: int | None = None) -> Array:
    if tensor.type not in types:
        raise InputError(f"{tensor} would then be {' or '.join(types)}")
    if rank is not None and len(tensor.shape) != rank:
        raise InputError(f"{tensor} would then have {rank} axes")
    return read_array(tensor)


def fields(
    words: Array, bits: int, count: int | None = None, order: Sequence[int] | None = None
) -> Array:
    """The unsigned fields of each row of words, lowest first. A field may span two words.

    A row must have just the words that `count` fields need.
    """
    if not words.ndim:
        raise InputError("its packed integers have no axes")
    word_bits = 8 * words.itemsize
    room = words.shape[-1] * word_bits // bits
    if count is not None and words.shape[-1] != ceil_div(count * bits, word_bits):
        raise InputError(
            f"{count} values of {bits} bits do not take {words.shape[-1]} words of {word_bits}"
        )
    stream = np.ascontiguousarray(words).view(np.uint8)
    outer = words.shape[:-1]
    if bits in (4, 6, 8):
        values = unpack(stream, bits, room)
    else:
        each_bit = np.unpackbits(stream, axis=-1, count=room * bits, bitorder="little")
        values = np.packbits(each_bit.reshape(*outer, room, bits), -1, "little")[..., 0]
    if order is not None:
        values = values.reshape(*outer, room // len(order), len(order))[..., order]
    return values.reshape(*outer, room)[..., :count]


def sign_extended(values: Array, bits: int) -> Array:
    """Two's complement fields as int8."""
    spare = 8 - bits
    return (values << spare).view(np.int8) >> spare


def packed(values: Array, element: DType) -> Array:
    """Integers as the data of a ScaledTensor."""
    allowed = integer_range(element)
    if values.min(initial=0) < allowed[0] or values.max(initial=0) > allowed[-1]:
        raise InputError(f"its values would then lie from {allowed[0]} to {allowed[-1]}")
    return pack(values.astype(np.uint8, order="C") & (len(allowed) - 1), element.bits)


def check_groups_in_order(indices: StoredTensor, columns: int, group_size: int) -> None:
    """Refuse a `g_idx` unless it says what the group size says."""
    found = read_typed(indices, "I32", "I64", "I16")
    wanted = np.arange(columns) // (group_size or max(columns, 1))
    if found.shape != wanted.shape or not np.array_equal(np.sort(found), wanted):
        raise InputError(f"{indices} does not divide {columns} columns into such groups")
    if not np.array_equal(found, wanted):
        error = unsupported(f"groups whose columns are not neighbours, as {indices} makes them")
        error.fix = "quantise without act-order (desc_act, actorder), or with static groups"
        raise error
