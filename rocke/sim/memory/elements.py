"""Which bytes of a strided array's extent are elements, found without touching the extent."""

from __future__ import annotations

import math

import numpy as np

from rocke.properties import cached_property
from rocke.sim.values import Array


class ElementMap:
    """Locates the elements of a strided array.

    Offsets count bytes from the array's lowest address. Ranks count elements in that order.
    """

    def __init__(self, array: Array) -> None:
        self.shape = array.shape
        self.strides = array.strides
        self.itemsize = array.itemsize
        moving = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        self._axes = sorted(moving, key=lambda axis: -abs(self.strides[axis]))
        spans = [(self.shape[axis] - 1) * self.strides[axis] for axis in moving]
        self.first_offset = -sum(span for span in spans if span < 0) if array.size else 0
        self.extent = sum(map(abs, spans)) + self.itemsize if array.size else 0
        self.count = math.prod(self.shape[axis] for axis in moving) if array.size else 0

        # The innermost axes that leave no gaps are contiguous together.
        self._outer = [(abs(self.strides[axis]), self.shape[axis]) for axis in self._axes]
        self._contiguous_bytes = self.itemsize
        while self._outer and self._outer[-1][0] == self._contiguous_bytes:
            _, size = self._outer.pop()
            self._contiguous_bytes *= size
        self.has_gaps = bool(self._outer)
        self._nested = True
        reach = self._contiguous_bytes
        for stride, size in reversed(self._outer):
            self._nested &= stride >= reach
            reach += stride * (size - 1)

    @cached_property
    def _offsets(self) -> Array:
        """Every element's offset, for layouts whose axes interleave or overlap."""
        grid: tuple[Array, ...] = np.indices(self.shape, sparse=True)
        steps = (index * stride for index, stride in zip(grid, self.strides, strict=True))
        return np.asarray(self.first_offset + sum(steps))

    @cached_property
    def _sorted_offsets(self) -> Array:
        return np.unique(self._offsets)

    def ranks(self, offsets: Array, size: int) -> Array:
        """For accesses of `size` bytes, a row of the elements that each covers; -1 in a gap."""
        unit = math.gcd(size, self.itemsize, int(np.bitwise_or.reduce(offsets)), *self.strides)
        rest = offsets[:, None] + np.arange(0, size, unit)
        if not self._nested:
            rank = np.searchsorted(self._sorted_offsets, rest, side="right") - 1
            return np.where(rest - self._sorted_offsets[rank] < self.itemsize, rank, -1)
        rank = np.zeros_like(rest)
        inside = np.ones(rest.shape, bool)
        for stride, count in self._outer:
            index, rest = np.divmod(rest, stride)
            rank = rank * count + index
            inside = inside & (index < count)
        rank = rank * (self._contiguous_bytes // self.itemsize) + rest // self.itemsize
        return np.where(inside & (rest < self._contiguous_bytes), rank, -1)

    def in_shape(self, by_rank: Array) -> Array:
        """One flag for each rank, arranged as the array is."""
        if not self.count:
            return np.zeros(self.shape, bool)
        if not self._nested:
            return np.asarray(by_rank[np.searchsorted(self._sorted_offsets, self._offsets)])
        flags = by_rank.reshape([self.shape[axis] for axis in self._axes])
        flags = flags.transpose(np.argsort(self._axes).astype(int))
        flags = flags.reshape([n if a in self._axes else 1 for a, n in enumerate(self.shape)])
        backwards = tuple(axis for axis in self._axes if self.strides[axis] < 0)
        return np.broadcast_to(np.flip(flags, backwards), self.shape)

    def index_near(self, offset: int) -> list[int]:
        """The index that an offset would have, with no bound on any axis."""
        index = [0] * len(self.shape)
        for axis in self._axes:
            steps, offset = divmod(offset, abs(self.strides[axis]))
            index[axis] = steps if self.strides[axis] > 0 else self.shape[axis] - 1 - steps
        return index
