"""AMD's intrinsics that identify a lane or move values between the lanes of a wave."""

from __future__ import annotations

import numpy as np

from rocke.catalog import ArchTarget
from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction
from rocke.sim.ops.lanes import from_lanes, group_id, shuffle, thread_id
from rocke.sim.values import Array, intersect, merge_poison, poison_or_none, uniform

RULES = Rules()

_WAVE32 = ("gfx11", "gfx12", "gfx1250")

RULES.add(*(f"llvm.amdgcn.workitem.id.{axis}" for axis in "xyz"))(thread_id)
RULES.add(*(f"llvm.amdgcn.workgroup.id.{axis}" for axis in "xyz"))(group_id)


@RULES.add("llvm.amdgcn.dispatch.ptr")
def _dispatch_packet(decoder: Decoder, call: Instruction) -> Step:
    def address(context: ExecutionContext) -> Array:
        return uniform(context.state.dispatch_packet, np.uint64)

    return decoder.computed(call, address)


def _lanes(decoder: Decoder) -> Array:
    """The number of each lane in its wave."""
    return np.arange(decoder.target.wave_size).reshape(1, 1, -1, 1)


@RULES.add("llvm.amdgcn.wave.id", generations=("gfx12", "gfx1250"))
def _wave_id(decoder: Decoder, call: Instruction) -> Step:
    return decoder.computed(
        call,
        lambda context: np.arange(context.batch.shape.waves, dtype=np.uint32).reshape(1, -1, 1, 1),
    )


@RULES.add("llvm.amdgcn.mbcnt.lo", "llvm.amdgcn.mbcnt.hi")
def _count_lower_lanes(decoder: Decoder, call: Instruction) -> Step:
    first_lane = 32 if call.detail.endswith("hi") else 0
    bits = np.clip(_lanes(decoder) - first_lane, 0, 32)
    lower = ((1 << bits) - 1).astype(np.uint32)
    return decoder.lanewise(call, lambda mask, start: np.bitwise_count(mask & lower) + start)


@RULES.add("llvm.amdgcn.ballot")
def _ballot(decoder: Decoder, call: Instruction) -> Step:
    source = decoder.use(call.operands[0])
    weights = np.uint64(1) << _lanes(decoder).astype("u8")

    def vote(context: ExecutionContext) -> Array:
        context.refuse_poison(call, context.poison[source], "the vote")
        votes = np.where(intersect(context.mask, context.values[source]), weights, np.uint64(0))
        return np.asarray(votes.sum(axis=2, keepdims=True), call.type.dtype)

    return decoder.computed(call, vote)


@RULES.add("llvm.amdgcn.readfirstlane")
def _read_first_lane(decoder: Decoder, call: Instruction) -> Step:
    source = decoder.use(call.operands[0])
    out = decoder.result(call)

    def step(context: ExecutionContext) -> None:
        poison = context.poison[source]
        context.values[out] = context.first_lane(context.values[source])
        context.poison[out] = None if poison is None else context.first_lane(poison)

    return step


@RULES.add("llvm.amdgcn.readlane")
def _read_lane(decoder: Decoder, call: Instruction) -> Step:
    return shuffle(decoder, call, 0, [1], lambda lane: lane)


@RULES.add("llvm.amdgcn.ds.bpermute")
def _backward_permute(decoder: Decoder, call: Instruction) -> Step:
    return shuffle(decoder, call, 1, [0], lambda address: address >> 2)


@RULES.add("llvm.amdgcn.ds.swizzle")
def _swizzle(decoder: Decoder, call: Instruction) -> Step:
    pattern = decoder.immediate(call, 1)
    lane = _lanes(decoder)
    if pattern < 0x8000:
        and_mask = pattern & 31
        or_mask = (pattern >> 5) & 31
        xor_mask = (pattern >> 10) & 31
        lanes = (lane & 32) | (((lane & and_mask) | or_mask) ^ xor_mask)
    elif pattern < 0xC000:
        lanes = (lane & ~3) | ((pattern >> (2 * (lane & 3))) & 3)
    else:
        raise Unsupported(call, "the simulator has no rotate or FFT swizzles")
    return shuffle(decoder, call, 0, [], lambda: lanes)


@RULES.add("llvm.amdgcn.permlane16", "llvm.amdgcn.permlanex16", generations=_WAVE32)
def _permute_rows(decoder: Decoder, call: Instruction) -> Step:
    lane = _lanes(decoder)
    row = lane & 16
    if "permlanex16" in call.detail:
        row = row ^ 16
    if ".var" in call.detail:
        return shuffle(decoder, call, 1, [2], lambda selector: row | (selector & 15))
    return shuffle(
        decoder,
        call,
        1,
        [2, 3],
        lambda low, high: row | ((((high << 32) | low) >> (4 * (lane & 15))) & 15),
    )


@RULES.add("llvm.amdgcn.permlane16.swap", "llvm.amdgcn.permlane32.swap")
def _swap_rows(decoder: Decoder, call: Instruction) -> Step:
    """Swap the upper rows of the first operand with the lower rows of the second."""
    span = 16 if "permlane16" in call.detail else 32
    decoder.require_generation(call, ("CDNA4", "gfx1250") if span == 16 else ("CDNA4",))
    lane = _lanes(decoder)
    partner = lane ^ span
    is_upper = (lane & span) != 0
    vregs = decoder.uses(call.operands[:2])
    out = decoder.result(call)

    def swap(first: Array, second: Array) -> tuple[Array, Array]:
        return (
            np.where(is_upper, from_lanes(second, partner), first),
            np.where(is_upper, second, from_lanes(first, partner)),
        )

    def step(context: ExecutionContext) -> None:
        context.require_whole_waves(call, "a swap between rows")
        context.values[out] = swap(*(context.values[vreg] for vreg in vregs))
        poisons = [context.poison[vreg] for vreg in vregs]
        clean = uniform(0, np.int32)
        if merge_poison(poisons) is not None:
            poisons = list(swap(*(clean if p is None else p for p in poisons)))
        context.poison[out] = tuple(poisons)

    return step


def _dpp_lanes(control: int, lane: Array, target: ArchTarget) -> Array | None:
    """The lane that each lane reads, with -1 for none; None if the target lacks the control."""
    row = lane & ~15
    column = lane & 15
    amount = control & 15
    kind = control & ~15
    if control < 0x100:
        return (lane & ~3) | ((control >> (2 * (lane & 3))) & 3)
    choices = {0x140: lane ^ 15, 0x141: lane ^ 7}
    by_amount = {
        0x100: np.where(column + amount < 16, lane + amount, -1),
        0x110: np.where(column >= amount, lane - amount, -1),
        0x120: row | ((column - amount) & 15),
    }
    if amount and kind in by_amount:
        return by_amount[kind]
    if target.isa == "gfx9":
        choices |= {
            0x130: np.where(lane < 63, lane + 1, -1),
            0x134: (lane + 1) & 63,
            0x138: lane - 1,
            0x13C: (lane - 1) & 63,
            0x142: row - 1,
            0x143: (lane & 32) - 1,
        }
    elif kind == 0x160:
        return lane ^ amount
    if kind == 0x150 and target.architecture != "CDNA1":
        return row | amount
    return choices.get(control)


@RULES.add("llvm.amdgcn.update.dpp", "llvm.amdgcn.mov.dpp")
def _data_parallel_move(decoder: Decoder, call: Instruction) -> Step:
    control, rows, banks, zero_fill = (decoder.immediate(call, n) for n in range(-4, 0))
    lane = _lanes(decoder)
    target = decoder.target
    lanes = _dpp_lanes(control, lane, target)
    if lanes is None:
        raise Unsupported(call, f"{target.gfx} does not have the DPP control {control:#x}")
    enabled = ((rows >> (lane >> 4)) & (banks >> ((lane >> 2) & 3)) & 1) != 0
    old, source = decoder.uses([call.operands[0], call.operands[-5]])
    out = decoder.result(call)
    has_source = lanes >= 0

    def move(kept: Array, moved: Array, found: Array) -> Array:
        missing = np.zeros((), kept.dtype) if zero_fill else kept
        return np.where(enabled, np.where(found, from_lanes(moved, lanes), missing), kept)

    def step(context: ExecutionContext) -> None:
        found = has_source
        if context.mask is not None and context.mask.shape[2] > 1:
            found = found & from_lanes(context.mask, lanes)
        context.values[out] = move(context.values[old], context.values[source], found)
        poisons = (context.poison[old], context.poison[source])
        clean = uniform(0, np.int32)
        context.poison[out] = None
        if merge_poison(poisons) is not None:
            kept, moved = (clean if poison is None else poison for poison in poisons)
            context.poison[out] = poison_or_none(move(kept, moved, found))

    return step
