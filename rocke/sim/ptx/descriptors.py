"""Where wgmma finds a matrix in shared memory, and the swizzle that it shares with copies."""

from __future__ import annotations

import numpy as np

from rocke.sim.values import Array

CHUNK_BYTES = 16
K_BYTES = 32
"""Every dense wgmma sums over this many bytes of each row."""

_SPANS = np.array([CHUNK_BYTES, 128, 64, 32])
_FIELD = 0x3FFF
_USED_BITS = np.uint64(_FIELD | (_FIELD << 16) | (_FIELD << 32) | (3 << 62))


def swizzled(address: Array, span_bytes: Array | int) -> Array:
    """An address after the XOR swizzle: bits 7 and up change the chunk within its span."""
    chunks = np.maximum(span_bytes // CHUNK_BYTES, 1)
    return np.asarray(address ^ (((address >> 7) & (chunks - 1)) * CHUNK_BYTES))


def _fields(descriptor: Array) -> tuple[Array, Array, Array, Array]:
    """The start address, leading offset, stride offset and swizzle span, all in bytes."""
    start, leading, stride = (
        ((descriptor >> shift) & _FIELD).astype(np.int64) * CHUNK_BYTES for shift in (0, 16, 32)
    )
    return start, leading, stride, _SPANS[(descriptor >> 62).astype(np.intp)]


def broken_rules(descriptor: Array) -> dict[str, Array]:
    """For each rule of descriptors, the mask of those that break it."""
    start, _, _, span = _fields(descriptor)
    return {
        "has a base offset or reserved bits set": (descriptor & ~_USED_BITS) != 0,
        "starts past the first row of its swizzle pattern": swizzled(start, span) != start,
    }


def chunk_addresses(descriptor: Array, rows: int, is_transposed: bool) -> Array:
    """The address of each 16 bytes of a matrix with `rows` along M or N, along the lane axis.

    They come row by row, or for a transposed matrix of 16-bit elements, K by K.
    """
    start, leading, stride, span = _fields(descriptor)
    is_plain = span == CHUNK_BYTES
    number = np.arange(rows * K_BYTES // CHUNK_BYTES).reshape(1, 1, -1, 1)
    if is_transposed:
        line, chunk = np.divmod(number, rows // 8)
        next_span, next_8_lines = np.where(is_plain, (stride, leading), (leading, stride))
        spans, within = np.divmod(chunk * CHUNK_BYTES, span)
        along = spans * next_span + within
    else:
        line, chunk = np.divmod(number, K_BYTES // CHUNK_BYTES)
        next_8_lines = stride
        along = chunk * np.where(is_plain, leading, CHUNK_BYTES)
    return swizzled(start + line // 8 * next_8_lines + line % 8 * span + along, span)
