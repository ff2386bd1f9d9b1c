"""Indexed rows by the tensor DMA's gather mode, which takes a few indices in each instruction.

It gives zeros for an index outside the tensor only if the indices are sorted, so it never sees one.
A wave gathers its rows up to the tile's last that is inside, and one plain copy fills the rest with
zeros. An index outside that comes earlier is a hole: it fetches row 0, and a patch clears that.
"""

from __future__ import annotations

from functools import partial
from math import gcd

from rocke.codegen.addressing import LaneWindow
from rocke.codegen.backends.amdgcn import amdgcn
from rocke.codegen.copies.tensor_descriptor import Descriptors
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, node_of
from rocke.integers import ceil_div
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lane import I32, Effect, Intrinsic, Node
from rocke.layout.shared import VECTOR_BYTES

_BALLOT = Intrinsic("llvm.amdgcn.ballot.i32", "__builtin_amdgcn_ballot_w32")
_LEADING_ZEROS = Intrinsic("llvm.ctlz.i32", "__builtin_clz", hip_arguments=1)
_WORD_BYTES = 4


def gather_rows(
    state: State, plan: CopyPlan, window: LaneWindow, rows: LaneTile, wave: Node, start: Node
) -> None:
    """Every wave has all of the indices in `rows`, and copies an equal share."""
    assert plan.instruction
    b, most, share = state.b, plan.instruction.max_indices, plan.shared.rows // plan.waves
    # Nothing about the indices depends on the window's place, so a loop keeps only the wave's own.
    size, first_row, lanes = window.sizes[-2], b.mul(wave, share), rows.layout.period(0)
    indices = [node_of(b, element, rows.type.dtype) for element in rows.elements]
    end = _end(state, [b.compare("ult", index, size) for index in indices], lanes)
    end = b.select(window.any_inside, end, 0)
    # What SGPRs cannot hold throughout a loop stays in lanes until its instruction starts.
    effect: Effect = "pure" if share <= most else "wave"

    def read_lane(word: Node, lane: Node) -> Node:
        same = b.call(amdgcn("readlane", ".i32"), I32, [word, lane], effect)
        same.varies = False
        return same

    def index_of(row: int) -> Node:
        """Of one of the wave's rows."""
        index = _own_register(state, plan, rows, wave, row)
        register = b.select(b.compare("ult", index, size), index, 0)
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


def _own_register(state: State, plan: CopyPlan, rows: LaneTile, wave: Node, row: int) -> Node:
    """The register in which some lane has the index of this one of the wave's rows."""
    b, share, lanes = state.b, plan.shared.rows // plan.waves, rows.layout.period(0)
    numbers = [(other * share + row) // lanes for other in range(plan.waves)]
    register = node_of(b, rows.elements[numbers[0]], rows.type.dtype)
    for other in range(1, plan.waves):
        if numbers[other] != numbers[other - 1]:
            held = node_of(b, rows.elements[numbers[other]], rows.type.dtype)
            register = b.select(b.compare("uge", wave, other), held, register)
    return register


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
    """Write zeros to each row whose index is outside.

    A wave clears only rows that it has copied itself, so it need not wait for the others.
    """
    b, shared, lanes = state.b, plan.shared.in_bytes(), rows.layout.period(0)
    share = shared.rows // plan.waves
    lane = b.integer("and", state.thread, state.target.wave_size - 1)
    wave = b.integer("lshr", state.first_thread, state.context.lane_bits)
    first_row = b.mul(wave, share)
    size_bytes = gcd(VECTOR_BYTES, shared.row_bytes, shared.pitch_bytes)
    zeros = b.concat([b.bits(0)] * (size_bytes // _WORD_BYTES))

    def clear(row: Node) -> None:
        offset = b.add(start, b.mul(row, shared.pitch_bytes))
        for column in range(0, shared.row_bytes, size_bytes):
            state.store(state.lds_pointer(b.add(offset, column)), zeros, size_bytes)

    # A share may start in the middle of a register, and then ends in one more.
    is_aligned = share % lanes == 0 or lanes % share == 0
    for own in [*range(0, share, lanes), *([] if is_aligned else [share - 1])]:
        index = _own_register(state, plan, rows, wave, own)
        row = b.add(b.integer("and", b.add(first_row, own), -lanes), lane)
        is_own = b.compare("ult", b.integer("sub", row, first_row), share)
        is_hole = b.compare("uge", index, window.sizes[-2])
        b.branch(b.all([is_hole, is_own, b.compare("ult", lane, lanes)]), partial(clear, row))
