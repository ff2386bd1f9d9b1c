"""Reads a tile from LDS in which each of four neighbouring lanes needs one byte of every word.

wgmma's first operand has that layout if it is widened from four bits. The lanes then all read the
same 16 bytes and pick their own, instead of reading byte by byte.
"""

from __future__ import annotations

from rocke.codegen.lds import read_tile
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, from_groups, vector_of
from rocke.integers import trailing_zeros
from rocke.ir.lane import Node
from rocke.ir.types import TileType
from rocke.layout.shared import VECTOR_BYTES, SharedLayout
from rocke.layout.thread import ThreadLayout
from rocke.passes.layouts.shared_layout import plain_access

_LOW_HALVES = 0x05040100
_OF_BOTH_WORDS = 0x04000400


def read_by_words(
    state: State, shared: SharedLayout, start: Node, type: TileType, layout: ThreadLayout
) -> LaneTile | None:
    """None if the layout is not of that kind."""
    if shared.bits not in (4, 8):
        return None
    b, axis, first = state.b, shared.axis, trailing_zeros(8 // shared.bits)
    if layout.threads[:2] != ((axis, first), (axis, first + 1)):
        return None
    whole = ThreadLayout((None, None, *layout.threads[2:]))
    access = plain_access(shared, whole)
    if access.piece_bytes != VECTOR_BYTES:
        return None
    read = read_tile(state, shared, access, start, type, whole)
    selectors = b.add(b.mul(b.integer("and", state.thread, 3), 0x01010101), _OF_BOTH_WORDS)
    permute, picked = state.backend.permute_bytes, []
    for group in whole.groups(type.shape, access.vector_bits):
        vector = b.bitcast(vector_of(read.elements[group.registers[0]]), "i32")
        low, high = (
            permute(b.slice(vector, at + 1), b.slice(vector, at), selectors) for at in (0, 2)
        )
        picked.append(permute(high, low, _LOW_HALVES))
    own_bits = [bit for bit in access.vector_bits if bit not in layout.threads]
    return from_groups(type, layout, own_bits, picked)
