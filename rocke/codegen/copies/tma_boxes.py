"""The instructions with which one thread has TMA copy a tile, box by box."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from math import gcd

from rocke.codegen.addressing import LaneWindow
from rocke.codegen.backends.nvidia import run_ptx
from rocke.codegen.state import State
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import Node, TensorMap
from rocke.ir.lane_builder import Term
from rocke.layout.shared import SharedLayout

_OUTSIDE = -(1 << 31)
_ARRIVING = "mbarrier::complete_tx::bytes"
# Smaller tiles hold too few zeros to pay for more instructions.
_MIN_CUT_ROWS, _MIN_CUT_ROW_BYTES = 48, 64


class Boxes:
    def __init__(
        self, state: State, plan: CopyPlan, window: LaneWindow, start: Node, mbarrier: Node
    ) -> None:
        assert plan.instruction
        self.state, self.b, self.mnemonic = state, state.b, plan.instruction.mnemonic
        self.window, self.start, self.mbarrier = window, start, mbarrier
        self.shared = shared = plan.shared.in_bytes()
        self.width = shared.panel_bytes // window.type.unit_bytes
        lead = window.lead
        self.axes = (lead + shared.axis, lead + 1 - shared.axis, *reversed(range(lead)))
        self.origin = _hiding_padding(state, window)

    def copy(self, rows: int) -> None:
        """With boxes of this many rows, unless the tensor ends well inside the tile."""
        b, shared, row_axis = self.b, self.shared, self.axes[1]
        expect = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"
        run_ptx(b, expect, self.mbarrier, shared.size_bytes)
        if not self._may_cut():
            self._copy_whole(rows)
            return
        low = gcd(shared.rows, 16 if shared.rows <= 128 else 32)
        inside = b.integer("sub", self.window.sizes[row_axis], self.origin[row_axis])
        is_cut = b.compare("ult", b.add(inside, -1), shared.rows - low)
        b.branch(is_cut, lambda: self._copy_cut(inside, low), lambda: self._copy_whole(rows))

    def _may_cut(self) -> bool:
        """Whether a whole loop may copy the same ragged rows. That is worth a second tensor map."""
        shared, row_axis = self.shared, self.axes[1]
        return (
            self.state.is_in_loaders
            and shared.rows >= _MIN_CUT_ROWS
            and shared.size_bytes >= shared.rows * _MIN_CUT_ROW_BYTES
            and not self.window.whole[row_axis]
            and self.b.is_invariant(self.origin[row_axis])
        )

    def _copy_whole(self, rows: int) -> None:
        shared = self.shared
        columns = range(0, shared.shape[shared.axis], self.width)
        for column, row in product(columns, range(0, shared.rows, rows)):
            offset = shared.unswizzled_offset((row, column) if shared.axis else (column, row))
            self._copy_box(rows, column, row, offset)

    def _copy_cut(self, inside: Node, low: int) -> None:
        """The engine makes zeros at a quarter of the rate at which it copies them from memory."""
        b, shared = self.b, self.shared
        covered = b.integer("and", b.add(inside, low - 1), -low)
        zeros_bytes = b.mul(b.integer("sub", shared.rows, covered), shared.panel_bytes)
        zeros = f".global .align 128 .b8 zeros[{(shared.rows - low) * shared.panel_bytes}];"
        fill = f"cp.async.bulk.shared::cluster.global.{_ARRIVING} [$0], [zeros], $1, [$2];"

        def copy_panel(panel: Node) -> None:
            def offset(row: Node) -> Node:
                return b.mul(b.add(b.mul(panel, shared.rows), row), shared.panel_bytes)

            column = b.mul(panel, self.width)
            self._repeat(covered, low, lambda row: self._copy_box(low, column, row, offset(row)))
            address = self.state.lds_address(b.add(self.start, offset(covered)))
            run_ptx(b, f"{{ {zeros} {fill} }}", address, zeros_bytes, self.mbarrier)

        self._repeat(shared.shape[shared.axis] // self.width, 1, copy_panel)

    def _repeat(self, stop: Term, step: int, action: Callable[[Node], None]) -> None:
        b = self.b

        def body(carried: list[Node]) -> list[Node]:
            action(carried[0])
            following = b.add(carried[0], step)
            return [b.compare("ult", following, stop), following]

        b.loop([b.bits(0)], body, hoists=False)

    def _copy_box(self, rows: int, column: Term, row: Term, offset: Term) -> None:
        b, rank = self.b, len(self.axes)
        box = (self.width, rows, *[1] * (rank - 2))
        described = tensor_map_of(self.window, self.axes, box, self.shared)
        opcode = f"{self.mnemonic}.{rank}d.shared::cluster.global.tile.{_ARRIVING}"
        coordinates = ", ".join(f"${2 + axis}" for axis in range(rank))
        text = f"{opcode} [$0], [$1, {{{coordinates}}}], [${2 + rank}];"
        steps = (column, row, *[0] * (rank - 2))
        corner = [b.add(self.origin[at], step) for at, step in zip(self.axes, steps, strict=True)]
        address = self.state.lds_address(b.add(self.start, offset))
        run_ptx(b, text, address, self.state.tensor_map(described), *corner, self.mbarrier)


def tensor_map_of(
    window: LaneWindow, axes: tuple[int, ...], box: tuple[int, ...], shared: SharedLayout
) -> TensorMap:
    """For boxes that lie in LDS as `shared` does. Both tuples start with the innermost axis."""
    memref = window.type
    return TensorMap(
        tensor=memref.tensor,
        part=memref.part,
        element_bytes=memref.unit_bytes,
        axes=tuple(map(memref.array_axis, axes)),
        box=box,
        swizzle_bytes=shared.panel_bytes if shared.xor_swizzle else 0,
        packed_bits=0 if memref.packed_axis is None else memref.dtype.bits,
    )


def _hiding_padding(state: State, window: LaneWindow) -> list[Node]:
    """The window's origin. A map of swizzled scales includes their padding, which is outside."""
    if window.type.part != "scales":
        return window.origin
    b = state.b
    return [
        b.select(b.compare("slt", start, size), start, _OUTSIDE)
        for start, size in zip(window.origin, window.sizes, strict=True)
    ]
