"""An atom's operands seen as its registers: tiles of [lane, slot].

Both directions only reorder index bits, so they cost nothing where the layouts already agree.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rocke.errors import CompileError, did_you_mean
from rocke.integers import trailing_zeros
from rocke.ir.ops import plain
from rocke.language.functions import full, where
from rocke.language.trace import current
from rocke.language.values import Tile, value_of

if TYPE_CHECKING:
    from rocke.catalog import MmaOp
    from rocke.layout.lane import LaneLayout

_ROLES = ("a", "b", "c", "d")
_Basis = tuple[int, int] | None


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
    return layout


def _index_bits(layout: LaneLayout) -> tuple[list[_Basis], list[_Basis]]:
    """The bits of a [lane, slot] index and of a [row, column] index, highest first."""
    rows, columns = (range(trailing_zeros(size) - 1, -1, -1) for size in layout.shape)
    element: list[_Basis] = [(1 << bit, 0) for bit in rows]
    element += [(0, 1 << bit) for bit in columns]
    return [*reversed(layout.lane), *reversed(layout.slot)], element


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
    position, element = _index_bits(layout)
    order = [element.index(basis) for basis in position if basis in element]
    bits = tile.reshape([2] * len(element)).transpose(order)
    # A position bit that selects no element holds copies, or is unused and holds zeros.
    bits = bits.reshape([2 if basis in element else 1 for basis in position])
    bits = full([2] * len(position), bits)
    for axis, basis in enumerate(position):
        if basis is None:
            unused = Tile(current().op("arange", size=2)) == 1
            bits = where(unused.reshape(2, *[1] * (len(position) - 1 - axis)), 0, bits)
    return Tile(value_of(bits)).reshape(1 << len(layout.lane), -1)


def from_fragment(fragment: Any, atom: str | MmaOp, role: str) -> Tile:
    """The inverse of `to_fragment`. Of an element that two lanes hold, the first lane's counts."""
    layout = _layout(atom, role)
    _expect(fragment, (1 << len(layout.lane), 1 << len(layout.slot)), "from_fragment")
    position, element = _index_bits(layout)
    bits = fragment.reshape([2] * len(position))
    bits = bits[tuple(slice(None) if basis in element else 0 for basis in position)]
    kept = [basis for basis in position if basis in element]
    return Tile(value_of(bits.transpose([kept.index(b) for b in element]))).reshape(layout.shape)
