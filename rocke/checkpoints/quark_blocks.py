"""The blocks of Quark's `mx` dtype: a signed exponent, and 16 bytes of FP4 or 24 of FP6."""

import numpy as np

from rocke.checkpoints.scheme import Arrays
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.codec import Array, pack, unpack

ELEMENTS = (DType.FP4, DType.FP6, DType.BF6)


def repack(stored: Array, scales: Array | None, element: DType, high_first: bool) -> Arrays:
    """Without `scales`, each block's exponent is its first byte."""
    bits = element.bits
    block_bytes = 4 * bits + (scales is None)
    *outer, row_bytes = stored.shape
    if row_bytes % block_bytes:
        raise InputError(
            f"a row of {row_bytes} bytes is not made of {element} blocks of {block_bytes} bytes",
            fix="check the element type, and that these are Quark's mx blocks",
        )
    body = stored.reshape(*outer, row_bytes // block_bytes, block_bytes)
    if scales is None:
        scales, body = body[..., 0], body[..., 1:]
    if scales.shape != body.shape[:-1]:
        raise InputError(f"its scales would then be {list(body.shape[:-1])}")
    exponents = scales.view(np.int8).astype(np.int16)
    if bits == 4:
        if high_first:
            body = (body << 4) | (body >> 4)
        codes = unpack(body, 4, 32)
    else:
        # Four codes to three bytes: all their top two bits, then their low four, first one high.
        tops, first, second = body[..., 0::3], body[..., 1::3], body[..., 2::3]
        lows = first >> 4, first & 15, second >> 4, second & 15
        highs = [(tops >> shift) & 3 for shift in (6, 4, 2, 0)]
        quads = [(high << 4) | low for high, low in zip(highs, lows, strict=True)]
        codes = np.stack(quads, axis=-1).reshape(*exponents.shape, 32)
    if (codes[exponents == -128] & (2 ** (bits - 1) - 1)).any():
        raise InputError(
            "a block has the scale 2**-128, which is below E8M0's range",
            fix="check that the file holds Quark's mx blocks",
        )
    data = pack(codes.reshape(*outer, 32 * exponents.shape[-1]), bits)
    return Arrays(data, np.maximum(exponents + 127, 0).astype(np.uint8))
