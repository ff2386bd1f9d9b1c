"""Operands whose products are exact in fp32, laid out in memory with NaN all around them."""

import mmap
import sys

import ml_dtypes
import numpy as np

import rocke as rk

ELEMENTS = {
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2,
    "fp6": ml_dtypes.float6_e2m3fn,
    "fp4": ml_dtypes.float4_e2m1fn,
}
# Bytes of 0xFF are NaN in every float type of 8 bits or more, and as an E8M0 scale.
POISON = 0xFF
VIEWS = ("dense", "padded", "odd pitch", "misaligned", "transposed", "strided", "reversed")
FAR_VIEWS = ("far rows", "far columns")
_MARGIN_BYTES = 256
_FAR_EXTENT_BYTES = 5 << 30
# Only the pages that are touched take memory.
_SPARSE = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000 * (sys.platform == "linux"))


def placed(matrix, view="dense"):
    """A copy of `matrix` with the strides and alignment that `view` names."""
    (rows, columns), item = matrix.shape, matrix.itemsize
    padded_row, padded_column = (-(-n * item // 16) * 16 + 16 for n in (columns, rows))
    offset, strides = {
        "dense": (0, (columns * item, item)),
        "padded": (0, (padded_row, item)),
        "odd pitch": (0, (padded_row + item, item)),
        "misaligned": (item, (padded_row, item)),
        "transposed": (0, (item, padded_column)),
        "strided": (0, (4 * padded_row, 3 * item)),
        "reversed": (rows * padded_row, (-padded_row, item)),
        "far rows": (0, (_FAR_EXTENT_BYTES // max(rows - 1, 1) // 16 * 16, item)),
        "far columns": (0, (item, _FAR_EXTENT_BYTES // max(columns - 1, 1) // 16 * 16)),
    }[view]
    size = sum(n * abs(stride) for n, stride in zip(matrix.shape, strides, strict=True))
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * _MARGIN_BYTES + offset, _SPARSE), np.uint8)
    if view not in FAR_VIEWS:
        memory[:] = POISON
    result = np.ndarray(matrix.shape, matrix.dtype, memory, _MARGIN_BYTES + offset, strides)
    result[...] = matrix
    return result


def operand(rng, format, shape, view="dense", scale_view="dense"):
    """An argument and its values in float64. `format` is "fp16", "fp8/32", "bf8/16" and so on."""
    element, _, block = format.partition("/")
    values = rng.integers(-3, 4, shape).astype(np.float64)
    data = values.astype(ELEMENTS[element])
    if not block:
        return placed(data, view), values
    exponents = rng.integers(-2, 3, (shape[0], -(-shape[1] // int(block))))
    values *= np.exp2(exponents).repeat(int(block), axis=1)[:, : shape[1]]
    codes, scales = _packed(data), (exponents + 127).astype(np.uint8)
    block_format = rk.BlockFormat(element, "e8m0", int(block))
    tensor = rk.ScaledTensor(
        placed(codes, view), placed(scales, scale_view), block_format, shape=shape
    )
    return tensor, values


def swizzled(tensor, layout):
    """The tensor with its scales in `layout`, and NaN in their padding."""
    zeros = np.zeros_like(tensor.scales)
    marks = rk.ScaledTensor(tensor.data, zeros, tensor.format, shape=tensor.shape)
    result = tensor.with_scale_layout(layout)
    result.scales[marks.with_scale_layout(layout).scales != 0] = POISON
    return result


def _packed(data):
    """Each row as a little-endian bit stream, whose spare bits are set."""
    width, (rows, columns) = ml_dtypes.finfo(data.dtype).bits, data.shape
    bits = np.unpackbits(data.view(np.uint8)[..., None], axis=2, count=width, bitorder="little")
    stream = np.ones((rows, -(-columns * width // 8) * 8), np.uint8)
    stream[:, : columns * width] = bits.reshape(rows, columns * width)
    return np.packbits(stream, axis=1, bitorder="little")


def output(shape, dtype="fp32", view="dense"):
    return placed(np.full(shape, np.nan, ELEMENTS[dtype]), view)
