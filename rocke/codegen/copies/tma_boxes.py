"""The instructions with which one thread has TMA copy a tile, box by box."""

from __future__ import annotations

from itertools import product

from rocke.codegen.addressing import LaneWindow
from rocke.codegen.backends.nvidia import run_ptx
from rocke.codegen.state import State
from rocke.integers import align_up
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import Node, TensorMap
from rocke.ir.lane_builder import Term
from rocke.layout.shared import SharedLayout

_OUTSIDE = -(1 << 31)
_ARRIVING = "mbarrier::complete_tx::bytes"
# Smaller tiles hold too few zeros to pay for more instructions.
_MIN_CUT_ROWS, _MIN_CUT_ROW_BYTES = 48, 64
_CUT_BOXES, _MAX_CUT_BOX_ROWS = 4, 64
_ROW_UNIT = 8
_BOX_ALIGNMENT_BYTES = 128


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

    def copy(self, rows: int, has_zeros: Node | None) -> None:
        """With boxes of this many rows, unless the last rows of the tile can be left out."""
        b, shared, row_axis = self.b, self.shared, self.axes[1]
        if not (has_zeros and self._may_cut()):
            self._copy_whole(rows)
            return
        inside = b.integer("sub", self.window.sizes[row_axis], self.origin[row_axis])
        is_cut = b.all([b.compare("ult", b.add(inside, -1), shared.rows - _ROW_UNIT), has_zeros])
        b.branch(is_cut, lambda: self._copy_cut(inside), lambda: self._copy_whole(rows))

    def _may_cut(self) -> bool:
        """Whether leaving rows out is worth a second tensor map."""
        shared = self.shared
        return (
            shared.rows >= _MIN_CUT_ROWS
            and shared.size_bytes >= shared.rows * _MIN_CUT_ROW_BYTES
            and not self.window.whole[self.axes[1]]
        )

    def _expect(self, size_bytes: Term) -> None:
        text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"
        run_ptx(self.b, text, self.mbarrier, size_bytes)

    def _copy_whole(self, rows: int) -> None:
        shared = self.shared
        self._expect(shared.size_bytes)
        columns = range(0, shared.shape[shared.axis], self.width)
        for column, row in product(columns, range(0, shared.rows, rows)):
            offset = shared.unswizzled_offset((row, column) if shared.axis else (column, row))
            self._copy_box(rows, column, row, offset)

    def _copy_cut(self, inside: Node) -> None:
        """Only the rows that hold data, since the engine makes zeros at a quarter of its rate.

        The last box moves up to end with them, and copies some again. The swizzle goes by the
        address in LDS, so a box may start anywhere in its pattern.
        """
        b, shared = self.b, self.shared
        rows = min(align_up(shared.rows // _CUT_BOXES, _ROW_UNIT), _MAX_CUT_BOX_ROWS)
        boxes = b.integer("udiv", b.add(inside, rows - 1), rows)
        self._expect(b.mul(boxes, rows * shared.size_bytes // shared.rows))
        unit = _BOX_ALIGNMENT_BYTES // shared.panel_bytes
        last = b.integer("and", b.integer("smax", b.add(inside, unit - 1 - rows), 0), -unit)

        def copy_rows(carried: list[Node]) -> list[Node]:
            row = b.integer("umin", carried[0], last)
            for panel, column in enumerate(range(0, shared.shape[shared.axis], self.width)):
                offset = b.mul(b.add(row, panel * shared.rows), shared.panel_bytes)
                self._copy_box(rows, column, row, offset)
            following = b.add(carried[0], rows)
            return [b.compare("ult", following, inside), following]

        b.loop([b.bits(0)], copy_rows, hoists=False)

    def _copy_box(self, rows: int, column: Term, row: Term, offset: Term) -> None:
        b, rank = self.b, len(self.axes)
        box = (self.width, rows, *[1] * (rank - 2))
        described = tensor_map_of(self.window, self.axes, box, self.shared)
        opcode = f"{self.mnemonic}.{rank}d.shared::cluster.global.tile.{_ARRIVING}"
        coordinates = ", ".join(f"${2 + axis}" for axis in range(rank))
        text = f"{opcode} [$0], [$1, {{{coordinates}}}], [${2 + rank}];"
        steps = (column, row, *[0] * (rank - 2))
        corner = [
            self.window.in_array(axis, b.add(self.origin[axis], step))
            for axis, step in zip(self.axes, steps, strict=True)
        ]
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
    if not window.type.is_of_blocks:
        return window.origin
    b = state.b
    return [
        b.select(b.compare("slt", start, size), start, _OUTSIDE)
        for start, size in zip(window.origin, window.sizes, strict=True)
    ]
