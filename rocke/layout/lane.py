"""Which element of a matrix each lane of a wave holds in each slot of its registers.

A layout lists one (row, col) basis for each bit of the slot number and of the lane number. The
element at a position is the XOR of the bases of its set bits. With

    slot = (1, 0), (2, 0)        lane = (0, 1), (0, 2), (0, 4), (0, 8), (4, 0), (8, 0)

lane 17 (bits 0 and 4), slot 2 (bit 1) holds (0, 1) ^ (4, 0) ^ (2, 0) = (6, 1).
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import NamedTuple

from rocke.errors import InputError
from rocke.integers import ceil_div, trailing_zeros
from rocke.layout.linear import LinearLayout
from rocke.properties import cached_property
from rocke.validation import is_index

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
        for row, col in filter(None, self.slot + self.lane):
            self._check_coordinate(row, col)
        for dimension, bit in self._linear.unreached_bits():
            missed = (1 << bit, 0) if dimension == "row" else (0, 1 << bit)
            raise InputError(
                f"the layout misses coordinate {missed} of {rows}x{cols}",
                fix="give every bit of the row and of the column a basis",
            )
        for dimension, bit in self._linear.redundant_bits():
            basis = self.lane[bit] if dimension == "lane" else self.slot[bit]
            if basis and any(basis):
                raise InputError(
                    f"basis {list(basis)} repeats what other bases reach",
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
        return ceil_div(self.slots * self.bits, REGISTER_BITS)

    @property
    def copies(self) -> int:
        """How many positions hold each element."""
        return 1 << (self.slot + self.lane).count((0, 0))

    def transposed(self) -> LaneLayout:
        rows, cols = self.shape
        return replace(
            self,
            shape=(cols, rows),
            slot=_swap_coordinates(self.slot),
            lane=_swap_coordinates(self.lane),
        )

    def element(self, lane: int, slot: int) -> Coordinate | None:
        """The (row, col) at a position, or None if the instruction ignores that position."""
        self._check_position(lane, slot)
        return self._table[lane][slot]

    def table(self) -> list[list[Coordinate | None]]:
        """`table()[lane][slot]` is `element(lane, slot)`."""
        return [list(held) for held in self._table]

    def positions(self, row: int, col: int) -> tuple[Position, ...]:
        """Every (lane, slot) that holds an element."""
        self._check_coordinate(row, col)
        return self._positions[row, col]

    def register_bit(self, slot: int) -> tuple[int, int]:
        """The register and bit at which a slot starts. Six-bit slots can end in the next one."""
        if not isinstance(slot, Integral):
            raise InputError(f"the slot is {slot!r}", fix="give an integer")
        return divmod(int(slot) * self.bits, REGISTER_BITS)

    @cached_property
    def _linear(self) -> LinearLayout:
        rows, cols = self.shape
        bases = {
            "slot": [basis or (0, 0) for basis in _swap_coordinates(self.slot)],
            "lane": [basis or (0, 0) for basis in _swap_coordinates(self.lane)],
        }
        # With the column first, a packed output is the element's index in row-major order.
        outputs = {"col": trailing_zeros(cols), "row": trailing_zeros(rows)}
        return LinearLayout.from_bases(bases, outputs)

    @cached_property
    def _table(self) -> list[list[Coordinate | None]]:
        _, cols = self.shape
        origin_lane, origin_slot = self.origin
        origin = origin_lane * self.slots + origin_slot
        unused = sum(1 << bit for bit, basis in enumerate(self.slot + self.lane) if basis is None)
        indices = self._linear.table()

        def element_at(lane: int, slot: int) -> Coordinate | None:
            position = (lane * self.slots + slot) ^ origin
            return None if position & unused else divmod(indices[position], cols)

        return [
            [element_at(lane, slot) for slot in range(self.slots)] for lane in range(self.lanes)
        ]

    @cached_property
    def _positions(self) -> dict[Coordinate, tuple[Position, ...]]:
        found: dict[Coordinate, tuple[Position, ...]] = {}
        for lane, held in enumerate(self._table):
            for slot, element in enumerate(held):
                if element is not None:
                    found[element] = (*found.get(element, ()), Position(lane, slot))
        return found

    def _check_position(self, lane: int, slot: int) -> None:
        if not (is_index(lane, self.lanes) and is_index(slot, self.slots)):
            raise InputError(
                f"lane {lane}, slot {slot} is outside the layout",
                fix=f"lanes run from 0 to {self.lanes - 1} and slots from 0 to {self.slots - 1}",
            )

    def _check_coordinate(self, row: int, col: int) -> None:
        rows, cols = self.shape
        if not (is_index(row, rows) and is_index(col, cols)):
            raise InputError(
                f"({row}, {col}) is outside the {rows}x{cols} matrix",
                fix=f"rows run from 0 to {rows - 1} and columns from 0 to {cols - 1}",
            )


def as_linear(layout: LaneLayout) -> LinearLayout:
    """The map from "slot" and "lane" to "col" and "row". Unused bits become copies."""
    return layout._linear


def _swap_coordinates(bases: tuple[Basis, ...]) -> tuple[Basis, ...]:
    return tuple(None if basis is None else (basis[1], basis[0]) for basis in bases)
