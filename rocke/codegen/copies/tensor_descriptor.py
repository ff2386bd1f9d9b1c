"""The descriptors of tensor copies, in SGPRs (CDNA5 manual, tables 62 to 67)."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen.addressing import LaneWindow
from rocke.codegen.backends.amdgcn import with_policy
from rocke.codegen.state import State
from rocke.integers import trailing_zeros
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import I32, I64, VOID, Intrinsic, LaneType, Node
from rocke.ir.lane_builder import Term
from rocke.layout.shared import SharedLayout

SIZE_LIMIT = 1 << 16
_GATHERS_BY_WORDS = 0b11 << 30
_ADDRESS_MASK = (1 << 57) - 1
_IMAGE_TYPE = 2 << 62
_PAD_ENABLE = 1 << 20
_PAD_INTERVAL_SHIFT = 22
_PAD_AMOUNT_SHIFT = 25
_SIZE_SHIFT = 16


class Descriptors:
    """Starts copies of rows from `corner` on. The caller gives what differs between them."""

    def __init__(
        self, state: State, plan: CopyPlan, window: LaneWindow, corner: Sequence[Node]
    ) -> None:
        self.state = state
        self.b = state.b
        self.plan = plan
        self.window = window
        self.corner = corner

    def available(self, axis: int, extent: int) -> Node:
        """How much of this many units along an axis is inside the tensor."""
        b, size, start = self.b, self.window.sizes[axis], self.corner[axis]
        left = b.integer("umin", b.integer("sub", size, start), extent)
        return b.select(b.compare("ult", start, size), left, 0)

    def start(
        self,
        start: Node,
        first_row: Node,
        rows: Term,
        tensor_rows: Node,
        indices: Sequence[Node] = (),
    ) -> None:
        """Fill `rows` rows of the buffer at `start`; with zeros, from the `tensor_rows`th on.

        With eight `indices`, those are the rows of the tensor, and all must be inside.
        """
        state, b, window, shared = self.state, self.b, self.window, self.plan.shared.in_bytes()
        along, across = window.lead + shared.axis, window.lead + 1 - shared.axis
        width = b.mul(self.available(along, shared.shape[shared.axis]), window.type.unit_bytes)
        base = b.convert("pointer_bits", window.memref.pointer, I64)
        address = b.add(base, window.corner_bytes(self.corner))
        # Outside the tensor nothing is read, but a wild address must not reach the other fields.
        address = b.integer("or", b.integer("and", address, _ADDRESS_MASK), _IMAGE_TYPE)
        address = b.bitcast(b.add(address, window.advance_bytes(wide=True)), "i32")
        destination = state.lds_address(b.add(b.mul(first_row, shared.pitch_bytes), start))
        high_rows = b.integer("lshr", tensor_rows, _SIZE_SHIFT) if indices else 0
        words: list[Term] = [
            _padding_fields(shared),
            b.integer("shl", width, _SIZE_SHIFT),
            b.integer("shl", tensor_rows, _SIZE_SHIFT),
            b.integer("or", high_rows, shared.row_bytes << _SIZE_SHIFT),
            rows,
            window.stride(across),
            0,
            0,
        ]
        # A count of zero makes a copy that does nothing, but is counted.
        count = b.add(b.integer("umin", rows, 1), _GATHERS_BY_WORDS if indices else 0)
        first = [count, destination, b.slice(address, 0), b.slice(address, 1)]
        groups = [b.concat(first), b.concat([b.term(word, I32) for word in words])]
        if indices:
            groups += [b.concat(indices[:4]), b.concat(indices[4:])]
        self._call(groups, "rk_tensor_gather" if indices else "rk_tensor_load")

    def _call(self, groups: list[Node], helper: str) -> None:
        assert self.plan.instruction
        name, policy, given = self.plan.instruction.intrinsic, self.window.policy.load, len(groups)
        if self.state.context.llvm_version > 22:  # It always takes all groups.
            lengths = (4, 8, 4, 4, 8)[given:]
            groups = [*groups, *(self.b.bits(0, LaneType("i32", length)) for length in lengths)]
        elif given == 2:
            name += ".d2"
        intrinsic = Intrinsic(name, with_policy(helper, policy), given)
        self.b.call(intrinsic, VOID, [*groups, policy], "copy")


def _padding_fields(shared: SharedLayout) -> int:
    if not shared.pad_bytes:
        return 0
    interval, amount = trailing_zeros(shared.row_bytes // 8), shared.pad_bytes // 4 - 1
    return _PAD_ENABLE | (interval << _PAD_INTERVAL_SHIFT) | (amount << _PAD_AMOUNT_SHIFT)
