"""The kernel language in numpy, for one workgroup: a witness that shares no code with rocke's."""

import numpy as np
from language.support import picked, window

where, maximum, minimum, arange, full, zeros = (
    np.where, np.maximum, np.minimum, np.arange, np.full, np.zeros
)  # fmt: skip
shared = np.zeros


class _Scaled(np.ndarray):
    def dequantize(self, dtype):
        return np.asarray(self).astype(dtype)


def program_id(axis):
    return 0


def barrier():
    pass


def load(tensor, origin, shape, fill=0):
    if isinstance(tensor, np.ndarray):
        return window(tensor, origin, shape, fill)
    return window(tensor.dequantize(), origin, shape).view(_Scaled)


def quantize(x, format, axis):
    """Right only for values that every format holds."""
    return x.view(_Scaled)


def gather(tensor, indices, fill=0):
    return picked(tensor, indices, fill)


def _inside(tensor, indices, tile):
    *indices, tile = np.broadcast_arrays(*indices, tile)
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(indices, tensor.shape, strict=True)], 0)
    return tuple(index[inside] for index in indices), tile[inside]


def _grid(origin, tile):
    sizes = (1,) * (len(origin) - np.ndim(tile)) + np.shape(tile)
    return np.ix_(*(start + np.arange(n) for start, n in zip(origin, sizes, strict=True)))


def scatter(tensor, indices, tile):
    indices, values = _inside(tensor, indices, tile)
    tensor[indices] = values


def store(tensor, origin, tile):
    scatter(tensor, _grid(origin, tile), tile)


def atomic_add(tensor, origin, tile):
    indices = origin if any(map(np.ndim, origin)) else _grid(origin, tile)
    np.add.at(tensor, *_inside(tensor, indices, tile))


def mma(a, b, acc):
    return (acc + np.asarray(a, float) @ np.asarray(b, float)).astype(acc.dtype)


def sum(x, axis, keepdims):
    total = x.astype(float).sum(axis, keepdims=keepdims)
    wide = np.float32 if x.dtype.itemsize < 4 else x.dtype
    return total.astype(np.int64 if x.dtype.kind == "i" else wide)


def max(x, axis, keepdims):
    return x.max(axis, keepdims=keepdims)


def min(x, axis, keepdims):
    return x.min(axis, keepdims=keepdims)
