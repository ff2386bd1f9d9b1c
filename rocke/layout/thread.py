"""Which thread of a workgroup holds which elements of a tile.

Each bit of the thread's number selects one bit of one coordinate, or makes copies. A thread holds
every element that agrees with it in those bits. For a 4x24 tile and

    threads = (1, 1), (1, 2), (0, 0), None

thread 5 (bits 0 and 2) holds rows 1 and 3, and columns 2, 3, 10, 11, 18 and 19; so does thread 13.
A thread's elements form a smaller tile, here 2x6, and its registers are that tile in row-major
order. Only the map from threads to coordinates is a LinearLayout. The rest of each size is in
registers and need not be a power of two, so sizes such as 192 work.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from rocke.integers import power_of_two_part, trailing_zeros
from rocke.layout.linear import LinearLayout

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

    @property
    def linear(self) -> LinearLayout:
        """The map from "thread" to the coordinates of its first element, by axis."""
        return _linear(self.threads)

    def mapped(self, move: Callable[[Bit], Bit | None]) -> ThreadLayout:
        """The layout with each bit moved. A thread bit that moves to None makes copies."""
        threads = tuple(None if bit is None else move(bit) for bit in self.threads)
        return ThreadLayout(threads, tuple(filter(None, map(move, self.packed))))

    def without(self, removed: Bit) -> ThreadLayout:
        """The layout of the half of a tile in which a register bit is fixed."""
        removed_axis, removed_position = removed

        def move(bit: Bit) -> Bit | None:
            axis, position = bit
            if axis != removed_axis or position < removed_position:
                return bit
            return None if bit == removed else (axis, position - 1)

        return self.mapped(move)

    @property
    def copies_mask(self) -> int:
        """The bits of the thread's number that only make copies."""
        return self.linear.copies_mask("thread")

    def weights(self, axis: int) -> Mapping[int, int]:
        """What each bit of the thread's number adds to the coordinate along `axis`."""
        return _weights(self.threads, axis)

    def period(self, axis: int) -> int:
        """After how many elements the layout repeats along `axis`."""
        return 1 << self.linear.outputs.get(axis, 0)

    def local_shape(self, shape: Shape) -> Shape:
        """The shape of the smaller tile that one thread holds."""
        return tuple(size >> len(self.weights(axis)) for axis, size in enumerate(shape))

    def vector_bits(self, shape: Shape, axis: int, max_length: int) -> tuple[Bit, ...]:
        """The bits of the longest vector of neighbours along `axis` that one thread holds."""
        length = min(max_length, power_of_two_part(shape[axis]), *self.weights(axis).values())
        return tuple((axis, bit) for bit in range(length.bit_length() - 1))

    def register_stride(self, shape: Shape, bit: Bit) -> int:
        """How many registers apart two elements are that differ only in a register bit."""
        axis, position = bit
        thread_bits_below = sum(weight < (1 << position) for weight in self.weights(axis).values())
        return prod(self.local_shape(shape)[axis + 1 :]) << (position - thread_bits_below)

    def groups(self, shape: Shape, bits: Sequence[Bit] = ()) -> list[Group]:
        """A thread's registers, gathered along `bits`; the first of those varies fastest."""
        return _groups(self, shape, tuple(bits))


@lru_cache(maxsize=1024)
def _linear(threads: tuple[Bit | None, ...]) -> LinearLayout:
    return LinearLayout.from_bits({"thread": threads})


@lru_cache(maxsize=1024)
def _weights(threads: tuple[Bit | None, ...], axis: int) -> Mapping[int, int]:
    return _linear(threads).weights("thread", axis)


@lru_cache(maxsize=256)
def _groups(layout: ThreadLayout, shape: Shape, bits: tuple[Bit, ...]) -> list[Group]:
    members = [0]
    for bit in bits:
        stride = layout.register_stride(shape, bit)
        members += [member + stride for member in members]
    local_shape = layout.local_shape(shape)
    # For each axis, the coordinate and the register at which each group starts along it.
    starts = []
    for axis, size in enumerate(shape):
        thread_mask = sum(layout.weights(axis).values())
        group_mask = sum(1 << position for along, position in bits if along == axis)
        stride = prod(local_shape[axis + 1 :])
        held = [at for at in range(size) if not at & thread_mask]
        starts.append(
            [(at, index * stride) for index, at in enumerate(held) if not at & group_mask]
        )
    groups = []
    for start in product(*starts):
        first = sum(register for _, register in start)
        groups.append(Group(tuple(at for at, _ in start), [first + member for member in members]))
    return groups


def from_bits(order: Iterable[Bit], thread_bits: int, packed: Sequence[Bit] = ()) -> ThreadLayout:
    """The layout whose threads take the first bits of `order`. Further threads hold copies."""
    threads: list[Bit | None] = [*order, *[None] * thread_bits]
    return ThreadLayout(tuple(threads[:thread_bits]), tuple(packed))


def coalesced(
    shape: Shape,
    axis: int,
    vector: range,
    lane_bits: int,
    wave_bits: int,
    in_registers: Collection[Bit] = (),
) -> ThreadLayout:
    """The layout with lanes side by side along `axis`, each holding a length within `vector`.

    Waves prefer the other axes, so that reducing along `axis` stays inside a wave. No thread
    takes a bit of `in_registers`.
    """
    per_thread = max(prod(shape) >> (lane_bits + wave_bits), 1)
    length = max(min(max(vector), power_of_two_part(per_thread)), min(vector))
    length_bits = trailing_zeros(min(length, power_of_two_part(shape[axis])))
    bits = [(axis, bit) for bit in range(trailing_zeros(shape[axis]))]
    packed, along = bits[:length_bits], bits[length_bits:]
    across = [
        (other, bit)
        for other in reversed(range(len(shape)))
        if other != axis
        for bit in range(trailing_zeros(shape[other]))
    ]
    along, across = ([bit for bit in bits if bit not in in_registers] for bits in (along, across))
    return from_bits(along[:lane_bits] + across + along[lane_bits:], lane_bits + wave_bits, packed)


def reshaped(layout: ThreadLayout, old: Shape, new: Shape) -> ThreadLayout:
    """The same elements in another shape. A bit that has no place there makes copies."""

    def move(bit: Bit) -> Bit | None:
        old_axis, position = bit
        stride = prod(old[old_axis + 1 :]) << position
        for axis, size in enumerate(new):
            steps, rest = divmod(stride, prod(new[axis + 1 :]))
            if not rest and steps.bit_count() == 1 and size % (2 * steps) == 0:
                return axis, trailing_zeros(steps)
        return None

    return layout.mapped(move)
