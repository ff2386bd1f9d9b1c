"""Linear maps over GF(2) between named dimensions: the algebra under every other layout.

A layout lists one basis for each bit of each input: where that bit leads when it alone is set. Any
other input leads to the XOR of the bases of its set bits. Here four lanes, with two slots each,
hold a 4x2 matrix:

    >>> held = LinearLayout.from_bases(
    ...     {"slot": [(0, 1)], "lane": [(1, 0), (2, 0)]}, outputs={"row": 2, "col": 1}
    ... )
    >>> held.apply({"lane": 3, "slot": 1})  # (1, 0) ^ (2, 0) ^ (0, 1)
    {'row': 3, 'col': 1}

A place in memory is a layout too. This one is row-major, but swaps the columns of rows 2 and 3:

    >>> stored = LinearLayout.from_bases({"row": [(2,), (5,)], "col": [(1,)]}, {"offset": 3})

`compose` then says which offset a lane reads, and `invert` which lane reads an offset:

    >>> read = held.compose(stored)
    >>> read.apply({"lane": 3, "slot": 1})  # 2 ^ 5 ^ 1
    {'offset': 6}
    >>> read.invert().apply({"offset": 6})
    {'slot': 1, 'lane': 3}

A zero basis makes copies, bases of one bit each make a transpose or a reshape, and a basis of
several bits makes an XOR swizzle. Padding, and sizes that are not powers of two, are not linear:
the layouts that need them add them as a separate step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

# A dimension is named by a string, or by its number if it is an axis of a tile.
Dimension = Any
DimensionBit = tuple[Dimension, int]
Widths = Mapping[Dimension, int]
Point = Mapping[Dimension, int]


class LinearLayout:
    """A matrix over GF(2). `inputs` and `outputs` give the width of each dimension in bits.

    A point is packed into one integer with its first dimension in the lowest bits. `columns` holds
    the packed basis of each bit of the packed input.
    """

    __slots__ = ("_moving", "columns", "inputs", "outputs")

    def __init__(self, inputs: Widths, outputs: Widths, columns: Iterable[int]) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.columns = tuple(columns)
        self._moving = sum(1 << bit for bit, column in enumerate(self.columns) if column)

    @staticmethod
    def from_bases(
        bases: Mapping[Dimension, Sequence[Sequence[int]]], outputs: Widths
    ) -> LinearLayout:
        """The layout with these bases, each of which has one coordinate for each of `outputs`."""
        columns = (
            _pack(dict(zip(outputs, basis, strict=True)), outputs)
            for of_input in bases.values()
            for basis in of_input
        )
        return LinearLayout(_lengths(bases), outputs, columns)

    @staticmethod
    def from_bits(bits: Mapping[Dimension, Sequence[DimensionBit | None]]) -> LinearLayout:
        """The layout in which each input bit selects one output bit, or with None makes copies."""
        selected = [bit for of_input in bits.values() for bit in of_input]
        outputs: dict[Dimension, int] = {}
        for dimension, position in filter(None, selected):
            outputs[dimension] = max(outputs.get(dimension, 0), position + 1)
        index = {bit: index for index, bit in enumerate(_bits_of(outputs))}
        columns = (1 << index[bit] if bit else 0 for bit in selected)
        return LinearLayout(_lengths(bits), outputs, columns)

    def __repr__(self) -> str:
        bases = {dimension: self.bases(dimension) for dimension in self.inputs}
        return f"LinearLayout.from_bases({bases}, {dict(self.outputs)})"

    def apply(self, point: Point) -> dict[Dimension, int]:
        """The output for an input. A dimension that `point` leaves out is 0."""
        return _unpack(self.apply_packed(_pack(point, self.inputs)), self.outputs)

    def apply_packed(self, point: int) -> int:
        """As `apply`, for packed points. Bits above the inputs are ignored."""
        result = 0
        point &= self._moving
        while point:
            bit = point.bit_length() - 1
            result ^= self.columns[bit]
            point ^= 1 << bit
        return result

    def table(self) -> list[int]:
        """The packed output of every packed input, in order."""
        outputs = [0]
        for column in self.columns:
            outputs += [output ^ column for output in outputs]
        return outputs

    def bases(self, input: Dimension) -> list[tuple[int, ...]]:
        return [tuple(_unpack(column, self.outputs).values()) for column in self._columns(input)]

    def weights(self, input: Dimension, output: Dimension) -> dict[int, int]:
        """What each bit of one input contributes to one output, without those that give 0."""
        points = (_unpack(column, self.outputs) for column in self._columns(input))
        return {bit: point[output] for bit, point in enumerate(points) if point.get(output)}

    def copies_mask(self, input: Dimension) -> int:
        """The bits of an input that make no difference to the output."""
        return sum(1 << bit for bit, column in enumerate(self._columns(input)) if not column)

    @property
    def only_selects_bits(self) -> bool:
        """Whether no basis has more than one bit set."""
        return all(column.bit_count() <= 1 for column in self.columns)

    def selected_bits(self, input: Dimension) -> tuple[DimensionBit | None, ...]:
        """The output bit that each bit of an input selects, as `from_bits` takes them."""
        if not self.only_selects_bits:
            raise ValueError(f"a basis of {self} has more than one bit")
        bits = _bits_of(self.outputs)
        columns = self._columns(input)
        return tuple(bits[column.bit_length() - 1] if column else None for column in columns)

    def compose(self, outer: LinearLayout) -> LinearLayout:
        """This layout followed by `outer`, whose inputs take this one's outputs by name."""
        points = (_unpack(column, self.outputs) for column in self.columns)
        columns = (outer.apply_packed(_pack(point, outer.inputs)) for point in points)
        return LinearLayout(self.inputs, outer.outputs, columns)

    def mapped(self, move: Callable[[DimensionBit], DimensionBit | None]) -> LinearLayout:
        """This layout followed by one that moves each output bit, or drops it for None."""
        moves = {
            dimension: [move((dimension, position)) for position in range(width)]
            for dimension, width in self.outputs.items()
        }
        return self.compose(LinearLayout.from_bits(moves))

    def invert(self) -> LinearLayout:
        """The layout that finds an input for each output. Of several copies it finds the lowest."""
        span = _Span(self.columns)
        columns = []
        for index, bit in enumerate(_bits_of(self.outputs)):
            remainder, combination = span.reduce(1 << index)
            if remainder:
                raise ValueError(f"{self} has no inverse, since it never reaches {bit}")
            columns.append(combination)
        return LinearLayout(self.outputs, self.inputs, columns)

    def unreached_bits(self) -> list[DimensionBit]:
        """The output bits that no input leads to. With none, every output is reached."""
        span = _Span(self.columns)
        bits = _bits_of(self.outputs)
        return [bit for index, bit in enumerate(bits) if not span.contains(1 << index)]

    def redundant_bits(self) -> list[DimensionBit]:
        """The input bits whose basis is an XOR of earlier ones. With none, there are no copies."""
        bits = _bits_of(self.inputs)
        return [bits[index] for index in _Span(self.columns).redundant]

    def _columns(self, input: Dimension) -> tuple[int, ...]:
        start = 0
        for dimension, width in self.inputs.items():
            if dimension == input:
                return self.columns[start : start + width]
            start += width
        raise ValueError(f"the layout has no input {input!r}")


class _Span:
    """All XORs of some vectors, by Gaussian elimination."""

    def __init__(self, vectors: Sequence[int]) -> None:
        self._pivots: list[tuple[int, int]] = []
        self.redundant: list[int] = []
        for index, vector in enumerate(vectors):
            remainder, combination = self.reduce(vector)
            if remainder:
                self._pivots.append((remainder, combination | (1 << index)))
            else:
                self.redundant.append(index)

    def reduce(self, vector: int) -> tuple[int, int]:
        """The part of `vector` outside the span, and a mask of the vectors that make the rest."""
        combination = 0
        for pivot, of_pivot in self._pivots:
            if (vector ^ pivot) < vector:
                vector ^= pivot
                combination ^= of_pivot
        return vector, combination

    def contains(self, vector: int) -> bool:
        remainder, _ = self.reduce(vector)
        return remainder == 0


def _lengths(lists: Mapping[Dimension, Sequence[object]]) -> Widths:
    return {dimension: len(items) for dimension, items in lists.items()}


def _bits_of(widths: Widths) -> list[DimensionBit]:
    """The bits of a packed point, lowest first."""
    return [(dimension, bit) for dimension, width in widths.items() for bit in range(width)]


def _pack(point: Point, widths: Widths) -> int:
    for dimension, value in point.items():
        if value >> widths.get(dimension, 0):
            raise ValueError(f"{dimension!r} = {value} does not fit the widths {dict(widths)}")
    packed = 0
    shift = 0
    for dimension, width in widths.items():
        packed |= point.get(dimension, 0) << shift
        shift += width
    return packed


def _unpack(packed: int, widths: Widths) -> dict[Dimension, int]:
    point = {}
    for dimension, width in widths.items():
        packed, point[dimension] = divmod(packed, 1 << width)
    return point
