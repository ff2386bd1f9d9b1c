"""One tile product on instructions that read operands from LDS and run asynchronously."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from typing import NamedTuple

from rocke.codegen.lds import in_scratch
from rocke.codegen.mma import Operand
from rocke.codegen.state import State
from rocke.codegen.tiles import Element, LaneTile, node_of, pack
from rocke.integers import trailing_zeros
from rocke.ir.lane import I64, LaneType, MmaUse, Node
from rocke.ir.mma_plan import AXES, MmaPlan
from rocke.ir.types import TileType
from rocke.layout.shared import SharedLayout
from rocke.passes.layouts import shared_layout

# A matrix descriptor counts 16 bytes, and finds the matrix as groups of 8 rows (PTX ISA, wgmma).
_UNIT_SHIFT = 4
_GROUP_ROWS = 8
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}


class InLds(NamedTuple):
    shared: SharedLayout
    start: Node
    k_axis: int

    @property
    def is_transposed(self) -> bool:
        return self.shared.axis != self.k_axis


def await_tile(state: State, tile: LaneTile) -> LaneTile:
    nodes = [node_of(state.b, element, tile.type.dtype) for element in tile.elements]
    return tile._replace(elements=list(state.nvidia.await_products(0, nodes)))


class AsyncProduct:
    def __init__(self, state: State, plan: MmaPlan, type: TileType, depth: int) -> None:
        self.state, self.b, self.plan, self.type, self.depth = state, state.b, plan, type, depth
        self.atom = plan.oriented.atom

    def _spilled(self, tile: LaneTile, scratches: ExitStack) -> InLds:
        """A B operand that was computed, written to LDS."""
        shared = shared_layout.hardware_swizzled(tile.type.shape, tile.type.dtype.bits, 0)
        return InLds(shared, scratches.enter_context(in_scratch(self.state, shared, tile)), 0)

    def _descriptor(self, operand: InLds, role: str, outer: int, k: int) -> Node:
        b, shared, axis = self.b, operand.shared, AXES[role].replace("k", "")

        def place(outer: int, k: int) -> int:
            return shared.unswizzled_offset((outer, k) if operand.k_axis else (k, outer))

        first = trailing_zeros(self.atom.a_layout().lanes)
        of_waves = {
            at: place(1 << bit[1], 0)
            for at, bit in enumerate(self.plan.waves, first)
            if bit and bit[0] == axis
        }
        address = b.add(
            self.state.lds_address(operand.start), b.spread(self.state.first_thread, of_waves)
        )
        base, offset = b.split(address)
        # Past its last panel, a transposed matrix goes on at the leading offset.
        leading = shared.rows * shared.panel_bytes if operand.is_transposed else 1 << _UNIT_SHIFT
        fields = (
            leading >> _UNIT_SHIFT << 16 | _GROUP_ROWS * shared.panel_bytes >> _UNIT_SHIFT << 32
        )
        fields |= _SWIZZLE_CODES[shared.panel_bytes] << 62
        units = b.convert("zext", b.integer("lshr", base, _UNIT_SHIFT), I64)
        return b.add(units, fields + (offset + place(outer, k) >> _UNIT_SHIFT))

    def _registers(self, operand: Operand, tile: LaneTile) -> dict[tuple[int, ...], list[Node]]:
        b, found = self.b, {}
        for key in operand.groups:
            elements = operand.elements(tile, key)
            if operand.role == "c":
                found[key] = [node_of(b, element, operand.dtype) for element in elements if element]
            else:
                words = b.bitcast(pack(b, elements, operand.dtype), operand.carrier.element)
                found[key] = [b.slice(words, at) for at in range(words.type.length)]
        return found

    def lower(
        self, a: LaneTile | InLds, right: LaneTile | InLds, acc: LaneTile, waits: bool
    ) -> LaneTile:
        """Unless it `waits`, the result may only be handed to the next product or awaited."""
        b, machine, result = self.b, self.state.nvidia, Operand(self.plan, "d", self.type)
        with ExitStack() as scratches:
            right = right if isinstance(right, InLds) else self._spilled(right, scratches)
            sums = self._registers(Operand(self.plan, "c", acc.type), acc)
            rows = (
                {} if isinstance(a, InLds) else self._registers(Operand(self.plan, "a", a.type), a)
            )
            groups = [*sums.values(), *rows.values()]
            pinned = iter(machine.start_products([node for group in groups for node in group]))
            for group in groups:
                group[:] = [next(pinned) for _ in group]
            a_in_lds = isinstance(a, InLds)
            use = MmaUse(
                self.atom,
                in_lds=(a_in_lds, isinstance(a, InLds) and a.is_transposed, right.is_transposed),
            )
            for k, (m, n) in product(range(0, self.depth, self.atom.k), list(sums)):
                left = [self._descriptor(a, "a", m, k)] if isinstance(a, InLds) else rows[m, k]
                args = [*sums[m, n], *left, self._descriptor(right, "b", n, k)]
                total = b.effect("mma", LaneType(*result.carrier), args, use)
                sums[m, n] = [b.slice(total, at) for at in range(total.type.length)]
            machine.commit_products()
            held = {
                at: node
                for key, group in result.groups.items()
                for at, node in zip(group, sums[key], strict=True)
            }
            elements: Sequence[Element] = [held[at] for at in range(len(held))]
            tile = LaneTile(self.type, self.plan.layout("d"), list(elements))
            return await_tile(self.state, tile) if waits else tile
