"""What a compile may assume of its arguments, and the record of what it did assume."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from rocke.ir.nodes import Function
from rocke.ir.ops import WRITES
from rocke.ir.types import MemRefType, ScaledType, Shape, TensorType, TileType

MAX_ALIGNMENT_BYTES = 16
SMALL_EXTENT_BYTES = 1 << 31
NEAR_SPAN_BYTES = 1 << 30
MOST_NEAR_STRIDES = 1 << 12
COMMON_DIVISOR = 16
ASSUMPTION_KINDS = ("unit_stride", "aligned", "divisible", "small", "near")


class Assumption(NamedTuple):
    """One assumption about a `part` ("data" or "scales") of a tensor.

    unit_stride  neighbours along `axis` are adjacent in memory
    aligned      the address, and each stride but that of `axis`, are multiples of `value` bytes
    divisible    the size along `axis` is a multiple of `value`
    small        no stride is negative, and the extent is under 2 GiB
    near         the stride of `axis` is not negative, and `value` of them span at most 1 GiB
    """

    tensor: str
    part: str
    kind: str
    axis: int = 0
    value: int = 0


class Assumptions:
    """Answers the passes' questions from what the examples showed. Each yes enters `used`."""

    def __init__(self, shown: Iterable[Assumption]) -> None:
        self._shown: dict[tuple[str, str, str], list[Assumption]] = {}
        for fact in sorted(shown):
            self._shown.setdefault(fact[:3], []).append(fact)
        self.used: set[Assumption] = set()

    def _rely(self, wanted: Assumption) -> bool:
        holds = any(
            fact.axis == wanted.axis and fact.value % (wanted.value or 1) == 0
            for fact in self._shown.get(wanted[:3], ())
        )
        if holds:
            self.used.add(wanted)
        return holds

    def unit_axis(self, memref: MemRefType) -> int | None:
        for fact in self._shown.get((memref.tensor, memref.part, "unit_stride"), ()):
            self.used.add(fact)
            return memref.order.index(fact.axis) if memref.order else fact.axis
        return None

    def aligned(self, memref: MemRefType, size_bytes: int) -> bool:
        """Whether every row along the unit axis starts on a multiple of `size_bytes`."""
        if size_bytes <= max(memref.dtype.bits // 8, 1):
            return True
        axis = self.unit_axis(memref)
        fact = Assumption(
            memref.tensor, memref.part, "aligned", memref.array_axis(axis or 0), size_bytes
        )
        return axis is not None and self._rely(fact)

    def divisible(self, memref: MemRefType, axis: int, divisor: int) -> bool:
        rule = memref.sizes[axis]
        if rule.multiple % divisor == 0:
            return True
        return rule.axis is not None and self._rely(
            Assumption(memref.tensor, "data", "divisible", rule.axis, divisor * rule.block)
        )

    def small(self, memref: MemRefType) -> bool:
        return self._rely(Assumption(memref.tensor, memref.part, "small"))

    def near(self, memref: MemRefType, extents: Shape) -> bool:
        """Whether 32-bit offsets reach all of a tile from its corner."""
        steps = {axis: 1 << (n - 1).bit_length() for axis, n in enumerate(extents) if n > 1}
        return len(steps) <= 2 and all(
            axis == self.unit_axis(memref)
            or self._rely(
                Assumption(memref.tensor, memref.part, "near", memref.array_axis(axis), n)
            )
            for axis, n in steps.items()
        )

    def strongest(self) -> list[Assumption]:
        """The facts relied on, without those that another implies."""
        return sorted(
            fact
            for fact in self.used
            if not any(
                other[:4] == fact[:4] and other.value > fact.value and other.value % fact.value == 0
                for other in self.used
            )
        )


def tile_extents(function: Function) -> dict[tuple[str, int], set[int]]:
    """For each axis of each tensor, the sizes of the tiles in which the kernel accesses it."""
    extents: dict[tuple[str, int], set[int]] = {}
    for op in function.body.walk():
        if op.name in ("load", "store", "atomic_add"):
            tensor = op.operands[0]
            tile = (op.operands[1] if op.name in WRITES else op.result).type
            if isinstance(tensor.type, TensorType) and isinstance(tile, TileType | ScaledType):
                for axis, size in enumerate(tile.shape, tensor.type.rank - len(tile.shape)):
                    extents.setdefault((tensor.name, axis), set()).add(size)
    return extents


def written_tensors(function: Function) -> set[str]:
    tensors = (op.operands[0] for op in function.body.walk() if op.name in WRITES)
    return {tensor.name for tensor in tensors if isinstance(tensor.type, TensorType)}
