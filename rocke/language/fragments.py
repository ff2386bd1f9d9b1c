"""An atom's operands seen as its registers: tiles of [lane, slot].

Both directions only reorder index bits, so they cost nothing where the layouts already agree.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rocke.errors import CompileError, did_you_mean
from rocke.ir.ops import plain
from rocke.language.functions import full, where
from rocke.language.trace import current
from rocke.language.values import Tile, value_of
from rocke.layout.lane import LaneLayout, as_linear
from rocke.layout.linear import DimensionBit, Widths

if TYPE_CHECKING:
    from rocke.catalog import MmaOp

_ROLES = ("a", "b", "c", "d")


def _layout(atom: str | MmaOp, role: str) -> LaneLayout:
    target = current().target
    if role not in _ROLES:
        raise CompileError(f"unknown operand {role!r}", fix=did_you_mean(str(role), _ROLES))
    found = target.mma.by_op_id(atom) if target and isinstance(atom, str) else atom
    if not hasattr(found, "a_layout"):
        ids = [op.op_id for op in target.mma.ops] if target else []
        fix = did_you_mean(str(atom), ids) if ids else "pass an MmaOp from the catalog"
        raise CompileError(f"{atom!r} is not an atom of this target", fix=fix)
    layout: LaneLayout = getattr(found, f"{role}_layout")()
    if not as_linear(layout).only_selects_bits:
        raise CompileError(
            f"operand {role} of {atom} has a basis of more than one bit",
            fix="fragments need atoms whose every basis is one bit of one coordinate",
        )
    return layout


def _index_bits(widths: Widths, *dimensions: str) -> list[DimensionBit]:
    """The bits of a row-major index over `dimensions`, highest first."""
    return [(name, bit) for name in dimensions for bit in reversed(range(widths[name]))]


def _expect(tile: Any, shape: tuple[int, ...], what: str) -> None:
    if plain(value_of(tile).type, what).shape != shape:
        raise CompileError(
            f"{what} takes a tile of {list(shape)} for this atom, not {list(tile.shape)}",
            fix="slice one atom's part out of the tile",
        )


def to_fragment(tile: Any, atom: str | MmaOp, role: str) -> Tile:
    """[lane, slot]: what each lane holds when `tile` is operand "a", "b", "c" or "d" of `atom`."""
    layout = _layout(atom, role)
    _expect(tile, layout.shape, "to_fragment")
    linear = as_linear(layout)
    element = _index_bits(linear.outputs, "row", "col")
    position = _index_bits(linear.inputs, "lane", "slot")
    selected = [linear.selected_bits(name)[bit] for name, bit in position]
    bits = tile.reshape([2] * len(element))
    bits = bits.transpose([element.index(bit) for bit in selected if bit])
    bits = full([2] * len(position), bits.reshape([2 if bit else 1 for bit in selected]))
    for axis, basis in enumerate(reversed(layout.slot + layout.lane)):
        if basis is None:
            unused = Tile(current().op("arange", size=2)) == 1
            bits = where(unused.reshape(2, *[1] * (len(position) - 1 - axis)), 0, bits)
    return Tile(value_of(bits)).reshape(1 << len(layout.lane), -1)


def from_fragment(fragment: Any, atom: str | MmaOp, role: str) -> Tile:
    """The inverse of `to_fragment`. Of an element that two lanes hold, the first lane's counts."""
    layout = _layout(atom, role)
    _expect(fragment, (1 << len(layout.lane), 1 << len(layout.slot)), "from_fragment")
    inverse = as_linear(layout).invert()
    element = _index_bits(inverse.inputs, "row", "col")
    position = _index_bits(inverse.outputs, "lane", "slot")
    holders = [inverse.selected_bits(name)[bit] for name, bit in element]
    bits = fragment.reshape([2] * len(position))
    bits = bits[tuple(slice(None) if bit in holders else 0 for bit in position)]
    kept: list[DimensionBit | None] = [bit for bit in position if bit in holders]
    bits = bits.transpose([kept.index(holder) for holder in holders])
    return Tile(value_of(bits)).reshape(layout.shape)
