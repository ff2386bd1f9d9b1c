"""What each value of the tile IR has been lowered to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rocke.codegen import arithmetic
from rocke.codegen.state import State
from rocke.codegen.tiles import WORD_BITS, Element, LaneTile, node_of
from rocke.integers import trailing_zeros
from rocke.ir.lane import I32, Node
from rocke.ir.nodes import Value
from rocke.layout.thread import ThreadLayout


class Values(dict[Value, Any]):
    """Tiles and scalars become LaneTiles. Other values become whatever their users expect."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.b = state.b
        self._everywhere = ThreadLayout((None,) * trailing_zeros(state.context.threads))

    def layout(self, value: Value) -> ThreadLayout:
        return value.layout or self._everywhere

    def bind(self, value: Value, elements: Sequence[Element]) -> None:
        self[value] = LaneTile(value.tile, self.layout(value), list(elements))

    def tile(self, value: Value) -> LaneTile:
        if value.constant is None:
            tile: LaneTile = self[value]
            return tile
        node = arithmetic.constant(self.b, value.constant, value.tile.dtype)
        return LaneTile(value.tile, self._everywhere, [node])

    def scalar(self, value: Value) -> Node:
        return node_of(self.b, self.tile(value).elements[0], value.tile.dtype)

    def scalars(self, values: Sequence[Value]) -> list[Node]:
        return [self.scalar(value) for value in values]

    def make_uniform(self, scalar: Value) -> None:
        """LLVM cannot see that all lanes agree, and would branch and address lane by lane."""
        b, node = self.b, self.scalar(scalar)
        is_bool = node.type.bits < WORD_BITS
        words = b.bitcast(b.convert("zext", node, I32) if is_bool else node, "i32")
        uniform = self.state.backend.uniform
        same = b.concat([uniform(b.slice(words, at)) for at in range(words.type.length)])
        node = b.compare("ne", same, 0) if is_bool else b.bitcast(same, node.type.element)
        self.bind(scalar, [node])
