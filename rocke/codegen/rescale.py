"""Multiplies a tile by factors, unless they are one in every lane of the wave."""

from __future__ import annotations

from functools import partial, reduce

from rocke.codegen import arithmetic, views
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, from_registers, node_of, to_registers
from rocke.ir.lane import Node


def rescale(state: State, tile: LaneTile, factor: LaneTile) -> LaneTile:
    b, type, layout = state.b, tile.type, tile.layout

    def multiplied() -> list[Node]:
        operands = [tile, views.broadcast(factor, type, layout)]
        product = arithmetic.elementwise(state, "mul", {}, operands, type, layout)
        return to_registers(b, product, layout)

    differ = (b.compare("une", node_of(b, each, type.dtype), 1.0) for each in factor.elements)
    any_differs = state.backend.for_wave(reduce(partial(b.integer, "or"), differ))
    unchanged = to_registers(b, tile, layout)
    results = b.branch(any_differs, multiplied, lambda: unchanged)
    return from_registers(list(results), type, layout)
