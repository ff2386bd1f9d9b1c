"""Indexed rows by the tensor DMA's gather mode, which takes a few indices in each instruction.

It gives zeros for an index outside the tensor only if the indices are sorted, so it never sees one.
A wave gathers its rows up to the tile's last that is inside, and one plain copy fills the rest with
zeros. An index outside that comes earlier is a hole: it fetches row 0, and a patch clears that.
"""

from __future__ import annotations

from rocke.codegen.addressing import LaneWindow
from rocke.codegen.backends.amdgcn import amdgcn
from rocke.codegen.copies.tensor_descriptor import Descriptors
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, node_of
from rocke.integers import ceil_div
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import I32, Effect, Intrinsic, Node

_BALLOT = Intrinsic("llvm.amdgcn.ballot.i32", "__builtin_amdgcn_ballot_w32")
_LEADING_ZEROS = Intrinsic("llvm.ctlz.i32", "__builtin_clz", hip_arguments=1)
_WORD_BYTES = 4


def gather_rows(
    state: State, plan: CopyPlan, window: LaneWindow, rows: LaneTile, wave: Node, start: Node
) -> None:
    """Every wave has all of the indices in `rows`, and copies an equal share."""
    assert plan.instruction
    b, most, share = state.b, plan.instruction.max_indices, plan.shared.rows // plan.waves
    size = b.select(window.any_inside, window.sizes[-2], 0)
    indices = [node_of(b, element, rows.type.dtype) for element in rows.elements]
    are_inside = [b.compare("ult", index, size) for index in indices]
    safe = [b.select(inside, index, 0) for inside, index in zip(are_inside, indices, strict=True)]
    first_row, lanes = b.mul(wave, share), rows.layout.period(0)
    end = _end(state, are_inside, lanes)
    # What SGPRs cannot hold throughout a loop stays in lanes until its instruction starts.
    effect: Effect = "pure" if share <= most else "wave"

    def read_lane(word: Node, lane: Node) -> Node:
        same = b.call(amdgcn("readlane", ".i32"), I32, [word, lane], effect)
        same.varies = False
        return same

    def index_of(row: int) -> Node:
        """Of one of the wave's rows."""
        held = [safe[(other * share + row) // lanes] for other in range(plan.waves)]
        register = held[0]
        for other in range(1, plan.waves):
            if held[other] is not held[other - 1]:
                register = b.select(b.compare("uge", wave, other), held[other], register)
        if share % lanes == 0:
            return read_lane(register, b.bits(row % lanes))
        return read_lane(register, b.integer("and", b.add(first_row, row), lanes - 1))

    # Lane n has the number of rows for instruction n, and the lane behind those has their sum.
    instructions, lane = (
        ceil_div(share, most),
        b.integer("and", state.thread, state.target.wave_size - 1),
    )
    gathered = _clamp(state, b.integer("sub", end, first_row), share)
    counts = _clamp(state, b.integer("sub", gathered, b.mul(lane, most)), most)
    counts = b.select(b.compare("ult", lane, instructions), counts, gathered)
    descriptors = Descriptors(state, plan, window, window.origin)
    for number, first in enumerate(range(0, share, most)):
        own = [index_of(row) if row < share else b.bits(0) for row in range(first, first + most)]
        descriptors.start(
            start, b.add(first_row, first), read_lane(counts, b.bits(number)), size, own
        )
    gathered = read_lane(counts, b.bits(instructions))
    zeros = b.integer("sub", share, gathered)
    descriptors.start(start, b.add(first_row, gathered), zeros, b.bits(0))


def _clamp(state: State, count: Node, most: int) -> Node:
    return state.b.integer("smin", state.b.integer("smax", count, 0), most)


def _end(state: State, are_inside: list[Node], lanes: int) -> Node:
    """One past the last row that is inside. Each flag is that of the next `lanes` rows."""
    b, end = state.b, state.b.bits(0)
    for register, inside in enumerate(are_inside):
        votes = b.call(_BALLOT, I32, [inside])
        votes.varies = False
        votes = b.integer("and", votes, (1 << lanes) - 1)
        zeros = b.call(_LEADING_ZEROS, I32, [b.integer("or", votes, 1), b.compare("ne", 0, 0)])
        own_end = b.integer("sub", register * lanes + I32.bits, zeros)
        end = b.select(b.compare("ne", votes, 0), own_end, end)
    return end


def clear_holes(
    state: State, plan: CopyPlan, window: LaneWindow, rows: LaneTile, start: Node
) -> None:
    """Write zeros to each row whose index is outside. The waves take its words in turn."""
    b, shared, lanes = state.b, plan.shared.in_bytes(), rows.layout.period(0)
    lane = b.integer("and", state.thread, state.target.wave_size - 1)
    wave = b.integer("lshr", state.thread, state.context.lane_bits)

    def clear(register: int, column: Node) -> None:
        index = node_of(b, rows.elements[register], rows.type.dtype)
        is_hole = b.compare("uge", index, window.sizes[-2])
        is_own = [b.compare("ult", lane, lanes), b.compare("ult", column, shared.row_bytes)]
        offset = b.add(start, b.mul(b.add(lane, register * lanes), shared.pitch_bytes), column)
        b.branch(
            b.all([is_hole, *is_own]),
            lambda: state.store(state.lds_pointer(offset), b.bits(0), _WORD_BYTES),
        )

    def iteration(carried: list[Node]) -> list[Node]:
        for register in range(len(rows.elements)):
            clear(register, b.add(carried[0], b.mul(wave, _WORD_BYTES)))
        following = b.add(carried[0], plan.waves * _WORD_BYTES)
        return [b.compare("ult", following, shared.row_bytes), following]

    b.loop([b.bits(0)], iteration, hoists=False)
