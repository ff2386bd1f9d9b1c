"""NVIDIA's special registers, shuffles, byte permute, paired products and approximate functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import BFLOAT, FLOAT, HALF, Instruction
from rocke.sim.ops import lanes
from rocke.sim.ops.intrinsics import APPROXIMATED, flushing, in_double
from rocke.sim.ptx.assembly import Statement, defined, statement
from rocke.sim.values import Array, intersect, narrow, reinterpret, uniform

RULES = Rules()

RULES.add(*(f"llvm.nvvm.read.ptx.sreg.tid.{axis}" for axis in "xyz"))(lanes.thread_id)
RULES.add(*(f"llvm.nvvm.read.ptx.sreg.ctaid.{axis}" for axis in "xyz"))(lanes.group_id)

_LANE = np.arange(32).reshape(1, 1, -1, 1)
_FUNCTIONS = {"ex2": "exp2", "lg2": "log", "rcp": "rcp", "rsqrt": "rsq", "sqrt": "sqrt"}
_ON_PAIRS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": lambda a, b, addend: a * b + addend,
    "max": np.fmax,
    "max.NaN": np.maximum,
    "min": np.fmin,
}


@RULES.add(*(f"llvm.nvvm.read.ptx.sreg.nctaid.{axis}" for axis in "xyz"))
def _group_count(decoder: Decoder, call: Instruction) -> Step:
    axis = "xyz".index(call.detail[-1])
    return decoder.computed(call, lambda context: uniform(context.batch.grid[axis], np.uint32))


def require_members(context: ExecutionContext, call: Instruction, vreg: int) -> None:
    """Check the mask of the lanes that a `.sync` instruction waits for."""
    members = defined(context, call, vreg, "the member mask")
    active = intersect(context.mask, _LANE >= 0)
    absent = (members & ~np.where(active, 1 << _LANE, 0).sum(axis=2, keepdims=True)) != 0
    if index := context.first(absent | (((members >> _LANE) & 1) == 0)):
        raise context.fault(
            call,
            index,
            "the member mask leaves out this lane, or names one that is inactive",
            "move the instruction out of the control flow that depends on the lane",
        )


@RULES.add(*(f"llvm.nvvm.shfl.sync.{m}.{t}" for m in ("bfly", "idx") for t in ("i32", "f32")))
def _shuffle(decoder: Decoder, call: Instruction) -> Step:
    def source_lanes(selector: Array, control: Array) -> Array:
        segment = (control >> 8) & 31
        first = _LANE & segment
        last = first | (control & 31 & ~segment)
        if "bfly" in call.detail:
            source = _LANE ^ (selector & 31)
        else:
            source = first | (selector & 31 & ~segment)
        return np.where(source <= last, source, _LANE)

    members = decoder.use(call.operands[0])
    move = lanes.shuffle(decoder, call, 1, [2, 3], source_lanes)

    def step(context: ExecutionContext) -> None:
        require_members(context, call, members)
        move(context)

    return step


@RULES.add("llvm.nvvm.elect.sync")
def _elect(decoder: Decoder, call: Instruction) -> Step:
    """Elect the first lane of the member mask."""
    members = decoder.use(call.operands[0])
    out = decoder.result(call)

    def step(context: ExecutionContext) -> None:
        require_members(context, call, members)
        is_member = (context.values[members][..., None] >> np.arange(32)) & 1
        leader = is_member.argmax(axis=4).astype(np.uint32)
        context.values[out] = (leader, leader == _LANE)
        context.poison[out] = (None, None)

    return step


@RULES.add("llvm.nvvm.prmt")
def _permute_bytes(decoder: Decoder, call: Instruction) -> Step:
    if call.detail != "llvm.nvvm.prmt":
        raise Unsupported(call, f"the simulator cannot call {call.detail}")
    nibbles = np.arange(0, 16, 4, dtype=np.uint32)

    def permute(low: Array, high: Array, selector: Array) -> Array:
        picks = selector >> nibbles
        raw_bytes = (((high.astype(np.uint64) << 32) | low) >> (8 * (picks & 7))).astype(np.uint8)
        return reinterpret(np.where(picks & 8, (raw_bytes >> 7) * 255, raw_bytes), np.uint32)

    return decoder.lanewise(call, permute)


@statement(f"({'|'.join(_FUNCTIONS)}).approx.ftz.f32")
def _approximate(decoder: Decoder, found: Statement) -> Step:
    found.require_arguments(1, 1)
    found.require_writes_outputs()
    call = replace(found.call, operands=tuple(found.operands(1)))
    if call.type is not FLOAT or call.operands[0].type is not FLOAT:
        raise found.refusal("it takes and gives a float")
    function = APPROXIMATED[_FUNCTIONS[found.opcode.partition(".")[0]]]
    return decoder.lanewise(call, flushing(in_double(function)))


@statement("lop3.b32")
def _three_input_logic(decoder: Decoder, found: Statement) -> Step:
    found.require_arguments(1, 1, 1, 1, 1)
    found.require_writes_outputs()
    call = replace(found.call, operands=tuple(found.operands(at)[0] for at in (1, 2, 3)))
    table = found.literal(4)
    cases = [bits for row, bits in enumerate(product((0, 1), repeat=3)) if table >> row & 1]

    def compute(*words: Array) -> Array:
        result = np.zeros_like(words[0])
        for bits in cases:
            a, b, c = (word if bit else ~word for word, bit in zip(words, bits, strict=True))
            result = result | (a & b & c)
        return result

    return decoder.lanewise(call, compute)


@statement("((add|sub|mul)(.rn)?|fma.rn|max(.NaN)?|min).b?f16x2")
def _on_pairs(decoder: Decoder, found: Statement) -> Step:
    inputs = range(1, 4 if found.opcode.startswith("fma") else 3)
    found.require_arguments(1, *(1 for _ in inputs))
    found.require_writes_outputs()
    call = replace(found.call, operands=tuple(found.operands(at)[0] for at in inputs))
    if any(t.bits * t.length != 32 for t in (call.type, *(o.type for o in call.operands))):
        raise found.refusal("it takes and gives 32 bits")
    dtype = (BFLOAT if "bf16" in found.opcode else HALF).dtype
    operation = _ON_PAIRS[found.opcode.rpartition(".")[0].removesuffix(".rn")]

    def compute(*pairs: Array) -> Array:
        result = operation(*(reinterpret(pair, dtype).astype(np.float64) for pair in pairs))
        return reinterpret(narrow(result, dtype), call.type.dtype)

    return decoder.lanewise(call, compute, mixes_elements=True)
