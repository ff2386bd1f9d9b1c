"""The operations that scan, sort and join tiles."""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.ir import limits
from rocke.ir.control import require_types
from rocke.ir.nodes import Block, Op, Value
from rocke.ir.ops import Elementwise, View, check_axis, plain, refuse
from rocke.ir.types import ScaledType, Shape, TileType, Type


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class Piece(NamedTuple):
    """`length` elements of `source`, from `start` on and `step` apart, which go to `offset`."""

    source: Value
    start: int
    step: int
    length: int
    offset: int


class Splice(Op):
    """Puts pieces of its operands one after another along an axis. What follows is padding."""

    def pieces(self) -> list[Piece]:
        raise NotImplementedError

    @property
    def spliced_axis(self) -> int:
        axis: int = self.attrs["axis"]
        return axis

    def _result_type(self, first: TileType | ScaledType) -> Type:
        length = sum(piece.length for piece in self.pieces())
        size = self.attrs.get("padded_size") or length
        if size < length:
            refuse(f"{length} elements do not fit in a padded size of {size}", "leave it out")
        shape = limits.tile_shape(resized(first.shape, self.spliced_axis, size))
        return first._replace(shape=shape)


class StridedSlice(View, Splice, names="strided_slice"):
    """`size` elements from `start` on, `step` apart. The step may be negative."""

    axis: int
    start: int
    step: int
    size: int
    padded_size: int | None = None

    def pieces(self) -> list[Piece]:
        return [Piece(self.source, self.start, self.step, self.size, 0)]

    def infer(self) -> Type:
        type = self.source.type
        if not isinstance(type, ScaledType):
            type = plain(type, self.name)
        elif type.block and type.axis == self.axis:
            refuse("a step along this axis cuts blocks", "call .dequantize() on the tile first")
        whole = type.shape[check_axis(self.axis, len(type.shape))]
        last = self.start + self.step * (self.size - 1)
        if self.size < 1 or self.step == 0 or not (0 <= self.start < whole and 0 <= last < whole):
            refuse(
                f"{self.size} steps of {self.step} from {self.start} are no part of a size of"
                f" {whole}",
                "stay inside it, with a step other than 0",
            )
        return self._result_type(type)


class Concatenate(Splice, names="concatenate"):
    tiles: list[Value]
    axis: int
    extents: Shape = ()
    """If the tiles are padded, how much of each counts along the axis."""
    padded_size: int | None = None

    def pieces(self) -> list[Piece]:
        lengths = self.extents or [tile.tile.shape[self.axis] for tile in self.tiles]
        pieces, offset = [], 0
        for tile, length in zip(self.tiles, lengths, strict=True):
            pieces.append(Piece(tile, 0, 1, length, offset))
            offset += length
        return pieces

    def infer(self) -> Type:
        if not self.tiles:
            refuse("there is nothing to concatenate", "give at least one tile")
        types = [plain(tile.type, self.name) for tile in self.tiles]
        first, axis = types[0], check_axis(self.axis, len(types[0].shape))
        for type in types:
            has_rank = len(type.shape) == len(first.shape)
            if not has_rank or resized(type.shape, axis, 1) != resized(first.shape, axis, 1):
                refuse(
                    f"{first} and {type} cannot be joined along axis {axis}",
                    "give them the same rank, and the same sizes along every other axis",
                )
            if type.dtype is not first.dtype:
                refuse(f"{first} and {type} differ in type", "convert one with .astype")
        sizes = [type.shape[axis] for type in types]
        pairs = zip(self.extents, sizes, strict=False)
        fits = all(isinstance(extent, int) and 0 < extent <= size for extent, size in pairs)
        if not fits or len(self.extents) not in (0, len(sizes)):
            refuse(f"{list(self.extents)} are not extents of {sizes}", "leave them out")
        return self._result_type(first)


class AlongAxis(Op):
    """Works on each row along an axis of some tiles of one shape, which go together."""

    values: list[Value]
    axis: int

    @property
    def tiles(self) -> list[Value]:
        return [*takewhile(lambda value: not value.is_scalar, self.values)]

    @property
    def keeps_shape(self) -> bool:
        return True

    def _tile_types(self) -> list[TileType]:
        types = [plain(tile.type, self.name) for tile in self.tiles]
        if not types:
            refuse(f"{self.name} needs a tile", "give one of rank 1 or more")
        for type in types:
            if type.shape != types[0].shape:
                refuse(
                    f"{self.name} needs tiles of one shape, not {types[0]} and {type}",
                    "broadcast them first",
                )
        return types


class Combining(AlongAxis):
    """Applies an associative function along the axis. Scalars for it may follow the tiles.

    The function takes an element of each tile, a later one of each, and those scalars, and sees
    nothing else. So it is an attribute, which passes neither enter nor change in place.
    """

    combine: Block

    @property
    def scalars(self) -> list[Value]:
        return self.values[len(self.tiles) :]

    def parameter_types(self) -> list[Type]:
        elements = [TileType(type.dtype) for type in self._tile_types()]
        if not all(value.is_scalar for value in self.scalars):
            refuse(f"{self.name} has a scalar in front of a tile", "give its tiles first")
        return [*elements, *elements, *(value.type for value in self.scalars)]

    def _check_function(self) -> None:
        function, types = self.combine, self.parameter_types()
        check_axis(self.axis, len(self.tiles[0].tile.shape))
        subject = f"the function of {self.label}"
        require_types(f"{subject} has the arguments", function.arguments, types)
        require_types(f"{subject} yields", function.yields, types[: len(self.tiles)])
        for op in function.ops:
            if not (isinstance(op, Elementwise) and op.result.is_scalar):
                refuse(f"{subject} holds {op.label}", "use only elementwise operations on scalars")
        own = {*function.arguments, *(op.result for op in function.ops)}
        for value in (*function.yields, *(value for op in function.ops for value in op.operands)):
            if value.constant is None and value not in own:
                refuse(
                    f"{subject} uses {value.name or 'a value'} from outside",
                    "pass it behind the tiles, and take it as one more argument",
                )


class Scan(Combining, names="scan"):
    """Each element becomes the combination of all up to it, itself included."""

    def infer(self) -> list[Type]:
        self._check_function()
        return [*self._tile_types()]


class Fold(Combining, names="fold"):
    """The combination of each row."""

    extent: int | None = None
    """If the axis is padded, how much of it counts."""

    @property
    def keeps_shape(self) -> bool:
        return False

    def infer(self) -> list[Type]:
        self._check_function()
        shape, axis = self.tiles[0].tile.shape, self.axis
        if self.extent is not None and not 0 < self.extent <= shape[axis]:
            refuse(f"{self.extent} is no extent of {shape[axis]}", "leave it out")
        return [TileType(tile.tile.dtype, shape[:axis] + shape[axis + 1 :]) for tile in self.tiles]


class Sort(AlongAxis, names="sort"):
    """Sorts keys in ascending order. Each tile holds one u32 word of them, the highest first."""

    first: int | None = None
    """How many of each sorted row to give, if not all."""
    padded_size: int | None = None

    @property
    def keeps_shape(self) -> bool:
        return self.first is None

    def infer(self) -> list[Type]:
        shape = self._tile_types()[0].shape
        check_axis(self.axis, len(shape))
        if any(value.type != TileType(DType.U32, shape) for value in self.values):
            refuse("sort takes tiles of u32", "turn the values into words that keep their order")
        if self.first is not None:
            size = self.padded_size or self.first
            if not 0 < self.first <= min(size, shape[self.axis]):
                refuse(f"a row of {shape[self.axis]} has no first {self.first}", "ask for fewer")
            shape = limits.tile_shape(resized(shape, self.axis, size))
        return [TileType(DType.U32, shape)] * len(self.values)
