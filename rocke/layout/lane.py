"""Which element of a matrix each lane of a wave holds in each slot of its registers.

A layout lists one (row, col) basis for each bit of the slot number and of the lane number. The
element at a position is the XOR of the bases of its set bits. With

    slot = (1, 0), (2, 0)        lane = (0, 1), (0, 2), (0, 4), (0, 8), (4, 0), (8, 0)

lane 17 (bits 0 and 4), slot 2 (bit 1) holds (0, 1) ^ (4, 0) ^ (2, 0) = (6, 1).
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rocke.errors import InputError
from rocke.properties import cached_property

REGISTER_BITS = 32

Coordinate = tuple[int, int]
Basis = Coordinate | None


class Position(NamedTuple):
    lane: int
    slot: int


@dataclass(frozen=True)
class LaneLayout:
    """A map from (lane, slot) to (row, col) that is linear over GF(2) and covers `shape`.

    A basis of (0, 0) makes copies, and None marks a bit that leads to unused positions. `origin`
    is the (lane, slot) of element (0, 0). Slot `s` starts at bit `s * bits` of the operand.
    """

    shape: tuple[int, int]
    bits: int
    slot: tuple[Basis, ...]
    lane: tuple[Basis, ...]
    origin: tuple[int, int] = (0, 0)
    sources: tuple[str, ...] = field(default=(), compare=False)
    single_source: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        rows, cols = self.shape
        if any(size < 1 or size & (size - 1) for size in self.shape):
            raise InputError(f"shape {rows}x{cols} is not linear", fix="use powers of two")
        self._check_position(*self.origin)
        moving = [basis for basis in self.slot + self.lane if basis and basis != (0, 0)]
        for row, col in moving:
            self._check_coordinate(row, col)
        span = _Span()
        repeated = [(row, col) for row, col in moving if not span.add(row * cols + col)]
        for bit in range((rows * cols).bit_length() - 1):
            if span.add(1 << bit):
                raise InputError(
                    f"the layout misses coordinate {divmod(1 << bit, cols)} of {rows}x{cols}",
                    fix="give every bit of the row and of the column a basis",
                )
        if repeated:
            raise InputError(
                f"basis {list(repeated[0])} repeats what other bases reach",
                fix="write a copy as [0, 0]",
            )

    @property
    def lanes(self) -> int:
        return 1 << len(self.lane)

    @property
    def slots(self) -> int:
        return 1 << len(self.slot)

    @property
    def registers(self) -> int:
        return -(-self.slots * self.bits // REGISTER_BITS)

    @property
    def copies(self) -> int:
        """How many positions hold each element."""
        return 1 << (self.slot + self.lane).count((0, 0))

    def transposed(self) -> LaneLayout:
        def swap(bases: tuple[Basis, ...]) -> tuple[Basis, ...]:
            return tuple(basis and (basis[1], basis[0]) for basis in bases)

        rows, cols = self.shape
        return replace(self, shape=(cols, rows), slot=swap(self.slot), lane=swap(self.lane))

    def element(self, lane: int, slot: int) -> Coordinate | None:
        """The (row, col) at a position, or None if the instruction ignores that position."""
        self._check_position(lane, slot)
        row = col = 0
        for index, bases in (lane ^ self.origin[0], self.lane), (slot ^ self.origin[1], self.slot):
            for bit, basis in enumerate(bases):
                if index >> bit & 1:
                    if basis is None:
                        return None
                    row, col = row ^ basis[0], col ^ basis[1]
        return row, col

    def table(self) -> list[list[Coordinate | None]]:
        """`table()[lane][slot]` is `element(lane, slot)`."""
        return [list(held) for held in self._table]

    def positions(self, row: int, col: int) -> tuple[Position, ...]:
        """Every (lane, slot) that holds an element."""
        self._check_coordinate(row, col)
        return self._positions[row, col]

    def register_bit(self, slot: int) -> tuple[int, int]:
        """The register and bit at which a slot starts. Six-bit slots can end in the next one."""
        return divmod(slot * self.bits, REGISTER_BITS)

    @cached_property
    def _table(self) -> list[list[Coordinate | None]]:
        return [[self.element(i, s) for s in range(self.slots)] for i in range(self.lanes)]

    @cached_property
    def _positions(self) -> dict[Coordinate, tuple[Position, ...]]:
        found: dict[Coordinate, tuple[Position, ...]] = {}
        for lane, held in enumerate(self._table):
            for slot, element in enumerate(held):
                if element is not None:
                    found[element] = (*found.get(element, ()), Position(lane, slot))
        return found

    def _check_position(self, lane: int, slot: int) -> None:
        if not (0 <= lane < self.lanes and 0 <= slot < self.slots):
            raise InputError(
                f"lane {lane}, slot {slot} is outside the layout",
                fix=f"lanes run from 0 to {self.lanes - 1} and slots from 0 to {self.slots - 1}",
            )

    def _check_coordinate(self, row: int, col: int) -> None:
        rows, cols = self.shape
        if not (0 <= row < rows and 0 <= col < cols):
            raise InputError(
                f"({row}, {col}) is outside the {rows}x{cols} matrix",
                fix=f"rows run from 0 to {rows - 1} and columns from 0 to {cols - 1}",
            )


class _Span:
    """The numbers that XORs of those added so far can reach."""

    def __init__(self) -> None:
        self._pivots: list[int] = []

    def add(self, vector: int) -> bool:
        """Add a number, and say whether it was out of reach before."""
        for pivot in self._pivots:
            vector = min(vector, vector ^ pivot)
        if vector:
            self._pivots.append(vector)
        return vector != 0
