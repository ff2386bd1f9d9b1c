"""The kernel language in numpy, for one workgroup: a witness that shares no code with rocke's."""

from itertools import accumulate

import numpy as np
from language.numpy_philox import random_bits
from language.support import picked, window

where, maximum, minimum, arange, full, zeros = (
    np.where, np.maximum, np.minimum, np.arange, np.full, np.zeros
)  # fmt: skip
shared, stack, concatenate = np.zeros, np.stack, np.concatenate
sin, cos, ceil, round, clip, isnan = np.sin, np.cos, np.ceil, np.round, np.clip, np.isnan
argmax, argmin = np.argmax, np.argmin


class _Scaled(np.ndarray):
    def dequantize(self, dtype):
        return np.asarray(self).astype(dtype)


def program_id(axis):
    return 0


def num_programs(axis):
    return 1


def barrier():
    pass


def load(tensor, origin, shape, fill=0, mask=True):
    if isinstance(tensor, np.ndarray):
        tile = picked(tensor, _grid(origin, shape), fill).reshape(shape)
        return np.where(mask, tile, np.array(fill).astype(tile.dtype))
    return window(tensor.dequantize(), origin, shape).view(_Scaled)


def quantize(x, format, axis):
    """Right only for values that every format holds."""
    return x.view(_Scaled)


def gather(tensor, indices, fill=0):
    return picked(tensor, indices, fill)


def _inside(tensor, indices, tile, mask):
    *indices, tile = np.broadcast_arrays(*indices, tile)
    inside = mask & np.all(
        [(i >= 0) & (i < n) for i, n in zip(indices, tensor.shape, strict=True)], 0
    )
    return tuple(index[inside] for index in indices), tile[inside]


def _grid(origin, shape):
    """A coordinate that is an array holds the indices along its axis."""
    sizes = (1,) * (len(origin) - len(shape)) + tuple(shape)
    return np.ix_(
        *(at if np.ndim(at) else at + np.arange(n) for at, n in zip(origin, sizes, strict=True))
    )


def scatter(tensor, indices, tile, mask=True):
    indices, values = _inside(tensor, indices, tile, mask)
    tensor[indices] = values


def store(tensor, origin, tile, mask=True):
    scatter(tensor, _grid(origin, np.shape(tile)), tile, mask)


def _atomic(operation):
    def update(tensor, origin, tile, mask=True):
        indices = origin if any(map(np.ndim, origin)) else _grid(origin, np.shape(tile))
        operation.at(tensor, *_inside(tensor, indices, tile, mask))

    return update


atomic_add, atomic_max, atomic_min = map(_atomic, (np.add, np.maximum, np.minimum))


def sqrt(x):
    with np.errstate(invalid="ignore"):
        return np.sqrt(x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def random_uniform(seed, offsets):
    return (random_bits(seed, offsets) >> 8) / 2**24


def cumsum(x, axis):
    return x.astype(float).cumsum(axis)


def scan(combine, x, axis):
    return np.stack(list(accumulate(np.moveaxis(x.astype(float), axis, 0), combine)), axis)


def reduce(combine, x, axis):
    return scan(combine, x, axis).take(-1, axis)


def sort(x, axis, descending):
    ordered = np.sort(x.astype(float), axis).astype(x.dtype)
    return np.flip(ordered, axis) if descending else ordered


def topk(x, k, axis):
    indices = np.argsort(-x.astype(float), axis, stable=True).take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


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
