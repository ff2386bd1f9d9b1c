"""One mma on instructions that read operands from LDS and run asynchronously."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from typing import Any, NamedTuple

from rocke.codegen.backends.nvidia import opaque, run_ptx
from rocke.codegen.lds import in_scratch
from rocke.codegen.mma import Fragments
from rocke.codegen.state import State
from rocke.codegen.tiles import Element, LaneTile, node_of, pack
from rocke.integers import trailing_zeros
from rocke.ir.lane import I64, LaneType, MmaUse, Node
from rocke.ir.layout_ops import TiledMma
from rocke.ir.mma_plan import AXES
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


def wait_for_mmas(state: State, tiles: Sequence[LaneTile], pending: int) -> list[LaneTile]:
    """Wait until at most `pending` groups run. `tiles` are the results of those that are done."""
    b = state.b
    registers = [[node_of(b, each, tile.type.dtype) for each in tile.elements] for tile in tiles]
    run_ptx(b, f"wgmma.wait_group.sync.aligned {pending};")
    return [
        tile._replace(elements=[opaque(b, node) for node in nodes])
        for tile, nodes in zip(tiles, registers, strict=True)
    ]


class AsyncMma:
    def __init__(self, state: State, op: TiledMma, operands: Sequence[Any]) -> None:
        assert op.plan
        self.state = state
        self.b = state.b
        self.op = op
        self.plan = op.plan
        self.atom = op.atom
        self.operands = [
            each._replace(k_axis=1 - each.k_axis) if role in op.flipped else each
            for role, each in zip("abc", operands, strict=True)
        ]

    def _written_to_lds(self, tile: LaneTile, scratches: ExitStack) -> InLds:
        self.state.remark(
            "the second operand of this mma takes a detour through LDS, where wgmma reads it",
            "load it beside the mma and use it for nothing else, or swap the operands",
        )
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
        group_stride = _GROUP_ROWS * shared.panel_bytes
        fields = ((leading >> _UNIT_SHIFT) << 16) | ((group_stride >> _UNIT_SHIFT) << 32)
        fields |= _SWIZZLE_CODES[shared.panel_bytes] << 62
        units = b.convert("zext", b.integer("lshr", base, _UNIT_SHIFT), I64)
        return b.add(units, fields + ((offset + place(outer, k)) >> _UNIT_SHIFT))

    def _registers(self, operand: Fragments, tile: LaneTile) -> dict[tuple[int, ...], list[Node]]:
        b, found = self.b, {}
        for key in operand.groups:
            elements = operand.elements(tile, key)
            if operand.role == "c":
                found[key] = [node_of(b, element, operand.dtype) for element in elements if element]
            else:
                words = b.bitcast(pack(b, elements, operand.dtype), operand.carrier.element)
                found[key] = [b.slice(words, at) for at in range(words.type.length)]
        return found

    def lower(self) -> LaneTile:
        b, op, (left, right, acc) = self.b, self.op, self.operands
        result = Fragments(self.plan, "d", op.result.tile)
        with ExitStack() as scratches:
            if not isinstance(right, InLds):
                right = self._written_to_lds(right, scratches)
            sums = self._registers(Fragments(self.plan, "c", acc.type), acc)
            a_in_lds = isinstance(left, InLds)
            rows = {} if a_in_lds else self._registers(Fragments(self.plan, "a", left.type), left)
            for group in (*sums.values(), *rows.values()):
                group[:] = [opaque(b, node) for node in group]
            run_ptx(b, "wgmma.fence.sync.aligned;")
            in_lds = a_in_lds, a_in_lds and left.is_transposed, right.is_transposed
            for k, (m, n) in product(range(0, op.depth, self.atom.k), list(sums)):
                a = [self._descriptor(left, "a", m, k)] if a_in_lds else rows[m, k]
                args = [*sums[m, n], *a, self._descriptor(right, "b", n, k)]
                use = MmaUse(self.atom, in_lds=in_lds)
                total = b.effect("mma", LaneType(*result.carrier), args, use)
                sums[m, n] = [b.slice(total, at) for at in range(total.type.length)]
            if op.ends_group:
                run_ptx(b, "wgmma.commit_group.sync.aligned;")
            held = {
                at: node
                for key, group in result.groups.items()
                for at, node in zip(group, sums[key], strict=True)
            }
            elements: list[Element] = [held[at] for at in range(len(held))]
            tile = LaneTile(op.result.tile, self.plan.layout("d"), elements)
            return wait_for_mmas(self.state, [tile], 0)[0] if op.waits else tile
