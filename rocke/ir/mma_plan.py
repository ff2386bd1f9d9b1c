"""How one mma is spread over waves and instructions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rocke.catalog import MmaOp
from rocke.errors import CompileError
from rocke.integers import trailing_zeros
from rocke.layout.lane import LaneLayout
from rocke.layout.thread import Bit, ThreadLayout

# The operands of mma in order, and which of m, n and k runs along each of their axes.
ROLES = ("a", "b", "c", "a_scale", "b_scale")
AXES = {"a": "mk", "b": "kn", "c": "mn", "d": "mn", "a_scale": "mk", "b_scale": "kn"}
_ATOM_AXES = {**AXES, "b_scale": "nk"}
_SWAPPED_ROLE = {"a": "b", "b": "a", "a_scale": "b_scale", "b_scale": "a_scale"}
_SWAPPED_AXIS = {"m": "n", "n": "m", "k": "k"}

NamedBit = tuple[str, int]


class Oriented(NamedTuple):
    """An atom, perhaps computing the transposed product."""

    atom: MmaOp
    swapped: bool

    def size(self, axis: str) -> int:
        size: int = getattr(self.atom, _SWAPPED_AXIS[axis] if self.swapped else axis)
        return size

    def atom_role(self, role: str) -> str:
        return _SWAPPED_ROLE.get(role, role) if self.swapped else role

    def lane_layout(self, role: str) -> LaneLayout:
        return self.atom.layout(self.atom_role(role))

    def bits(self, role: str, of: str) -> list[NamedBit | None]:
        """The bit of the atom's m, n or k that each "lane" or "slot" bit selects."""
        found: list[NamedBit | None] = []
        layout = self.lane_layout(role)
        has_idle_lanes = role == "d" and None in layout.lane
        if has_idle_lanes or any(
            basis and layout.origin[0] >> at & 1 for at, basis in enumerate(layout.lane)
        ):
            raise CompileError(
                f"operand {role} of {self.atom.op_id} leaves lanes idle or starts past lane 0",
                fix="kernels need atoms whose results fill the wave, starting from lane 0",
            )
        for basis in getattr(layout, of):
            steps = [(at, step) for at, step in enumerate(basis or ()) if step]
            if sum(step.bit_count() for _, step in steps) > 1:
                raise CompileError(
                    f"a layout of {self.atom.op_id} has the basis {list(basis)}",
                    fix="kernels need atoms whose every basis is one bit of one coordinate",
                )
            if not steps:
                found.append(None)
                continue
            axis, bit = _ATOM_AXES[self.atom_role(role)][steps[0][0]], trailing_zeros(steps[0][1])
            bit += self.block_bits(role) * (axis == "k")
            found.append((_SWAPPED_AXIS[axis] if self.swapped else axis, bit))
        return found

    def block_bits(self, role: str) -> int:
        return trailing_zeros(self.atom.scale_block_k or 1) * role.endswith("scale")


class MmaPlan(NamedTuple):
    oriented: Oriented
    places: Mapping[NamedBit, int]
    """For each bit of the atom's m, n and k, the bit of the tile's."""
    waves: tuple[NamedBit | None, ...]

    def __str__(self) -> str:
        grid = "x".join(str(1 << sum(bit[0] == a for bit in self.waves if bit)) for a in "mn")
        return f"{self.oriented.atom.op_id}{' swapped' * self.oriented.swapped} on {grid} waves"

    def _tile_bit(self, role: str, axis: str, bit: int) -> Bit | None:
        if axis not in AXES[role]:
            return None
        return AXES[role].index(axis), bit - self.oriented.block_bits(role) * (axis == "k")

    def bits(self, role: str, of: str) -> list[Bit | None]:
        named = self.oriented.bits(role, of)
        return [bit and self._tile_bit(role, bit[0], self.places[bit]) for bit in named]

    def layout(self, role: str) -> ThreadLayout:
        waves = [bit and self._tile_bit(role, *bit) for bit in self.waves]
        packed = tuple(filter(None, self.bits(role, "slot")))
        return ThreadLayout((*self.bits(role, "lane"), *waves), packed)
