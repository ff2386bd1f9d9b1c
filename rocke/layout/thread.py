"""Which thread of a workgroup holds which elements of a tile.

Each bit of the thread's number selects one bit of one coordinate, or makes copies. A thread holds
every element that agrees with it in those bits. For a 4x24 tile and

    threads = (1, 1), (1, 2), (0, 0), None

thread 5 (bits 0 and 2) holds rows 1 and 3, and columns 2, 3, 10, 11, 18 and 19; so does thread 13.
A thread's elements form a smaller tile, here 2x6, and its registers are that tile in row-major
order. Only the power of two in a size can be spread over threads, so sizes such as 192 work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from rocke.integers import trailing_zeros

Shape = tuple[int, ...]
Bit = tuple[int, int]  # An axis, and a bit of the coordinate along it.
Coordinates = tuple[int, ...]


class Group(NamedTuple):
    """Registers that are accessed together, and the coordinates of the first in thread 0."""

    start: Coordinates
    registers: list[int]


class ThreadLayout(NamedTuple):
    threads: tuple[Bit | None, ...]
    packed: tuple[Bit, ...] = ()
    """Register bits whose elements are best kept in one vector."""

    def mapped(self, move: Callable[[Bit], Bit | None]) -> ThreadLayout:
        threads = tuple(bit and move(bit) for bit in self.threads)
        return ThreadLayout(threads, tuple(filter(None, map(move, self.packed))))

    def without(self, gone: Bit) -> ThreadLayout:
        """The layout of the half of a tile in which a register bit is fixed."""

        def move(bit: Bit) -> Bit | None:
            above = bit[0] == gone[0] and bit[1] > gone[1]
            return None if bit == gone else (bit[0], bit[1] - above)

        return self.mapped(move)

    @property
    def copies_mask(self) -> int:
        """The bits of the thread's number that only make copies."""
        return sum(1 << index for index, bit in enumerate(self.threads) if bit is None)

    def weights(self, axis: int) -> dict[int, int]:
        """What each bit of the thread's number adds to the coordinate along `axis`."""
        return {at: 1 << bit[1] for at, bit in enumerate(self.threads) if bit and bit[0] == axis}

    def period(self, axis: int) -> int:
        """The layout repeats along `axis` after this many elements."""
        return 2 * max(self.weights(axis).values(), default=0) or 1

    def local_shape(self, shape: Shape) -> Shape:
        return tuple(size >> len(self.weights(axis)) for axis, size in enumerate(shape))

    def run(self, shape: Shape, axis: int, most: int) -> tuple[Bit, ...]:
        """The bits of the longest run of neighbours along `axis`, up to `most`, in one thread."""
        length = min(most, 1 << trailing_zeros(shape[axis]), *self.weights(axis).values())
        return tuple((axis, bit) for bit in range(length.bit_length() - 1))

    def register_stride(self, shape: Shape, bit: Bit) -> int:
        axis, position = bit
        below = sum(weight < 1 << position for weight in self.weights(axis).values())
        return prod(self.local_shape(shape)[axis + 1 :]) << position - below

    def groups(self, shape: Shape, bits: Sequence[Bit] = ()) -> list[Group]:
        """A thread's registers, gathered along `bits`; the first of those varies fastest."""
        return _groups(self, shape, tuple(bits))


@lru_cache(maxsize=256)
def _groups(layout: ThreadLayout, shape: Shape, bits: tuple[Bit, ...]) -> list[Group]:
    members = [0]
    for bit in bits:
        stride = layout.register_stride(shape, bit)
        members += [member + stride for member in members]
    local, axes = layout.local_shape(shape), []
    for axis, size in enumerate(shape):
        of_threads = sum(layout.weights(axis).values())
        of_group = sum(1 << bit for along, bit in bits if along == axis)
        held = enumerate(at for at in range(size) if not at & of_threads)
        axes.append(
            [(at, index * prod(local[axis + 1 :])) for index, at in held if not at & of_group]
        )
    found = []
    for choice in product(*axes):
        first = sum(register for _, register in choice)
        found.append(Group(tuple(at for at, _ in choice), [first + member for member in members]))
    return found


def from_bits(order: Iterable[Bit], thread_bits: int, packed: Sequence[Bit] = ()) -> ThreadLayout:
    """Threads take the first bits of `order`; any that are left over make copies."""
    threads: list[Bit | None] = [*order, *[None] * thread_bits]
    return ThreadLayout(tuple(threads[:thread_bits]), tuple(packed))


def coalesced(
    shape: Shape, axis: int, vector: range, lane_bits: int, wave_bits: int
) -> ThreadLayout:
    """Lanes side by side along `axis`, each with a run whose length is within `vector`.

    Waves prefer the other axes, so that reducing along `axis` stays inside a wave.
    """
    share = max(prod(shape) >> lane_bits + wave_bits, 1)
    run = min(
        max(min(vector[-1], 1 << trailing_zeros(share)), vector[0]),
        1 << trailing_zeros(shape[axis]),
    )
    bits = [(axis, bit) for bit in range(trailing_zeros(shape[axis]))]
    packed, along = bits[: trailing_zeros(run)], bits[trailing_zeros(run) :]
    across = [
        (other, bit)
        for other in reversed(range(len(shape)))
        for bit in range(trailing_zeros(shape[other]) * (other != axis))
    ]
    return from_bits(along[:lane_bits] + across + along[lane_bits:], lane_bits + wave_bits, packed)


def reshaped(layout: ThreadLayout, old: Shape, new: Shape) -> ThreadLayout:
    """The same elements in another shape. A bit that has no place there makes copies."""

    def move(bit: Bit) -> Bit | None:
        stride = prod(old[bit[0] + 1 :]) << bit[1]
        for axis, size in enumerate(new):
            steps, rest = divmod(stride, prod(new[axis + 1 :]))
            if steps and not rest and steps & (steps - 1) == 0 and size % (2 * steps) == 0:
                return axis, trailing_zeros(steps)
        return None

    return layout.mapped(move)
