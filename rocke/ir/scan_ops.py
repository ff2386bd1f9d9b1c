"""The operations that scan, sort and join tiles."""

from __future__ import annotations

from typing import NamedTuple

from rocke.ir import limits
from rocke.ir.nodes import Op, Value
from rocke.ir.ops import View, check_axis, plain, refuse
from rocke.ir.types import Shape, TileType, Type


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

    def _result_type(self, first: TileType) -> TileType:
        length = sum(piece.length for piece in self.pieces())
        size = self.attrs.get("padded_size") or length
        if size < length:
            refuse(f"{length} elements do not fit in a padded size of {size}", "leave it out")
        return TileType(
            first.dtype, limits.tile_shape(resized(first.shape, self.spliced_axis, size))
        )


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
        type = plain(self.source.type, "a slice with a step")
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
