"""AMD's fences, wait counters, barriers and scheduling hints."""

from __future__ import annotations

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Gate, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction
from rocke.sim.ops.intrinsics import no_effect
from rocke.sim.values import Array

RULES = Rules()

_GFX12_UP = ("gfx12", "gfx1250")
_HINTS = ("sched.barrier", "sched.group.barrier", "iglp.opt", "s.setprio", "wave.barrier")

RULES.add(*(f"llvm.amdgcn.{name}" for name in (*_HINTS, "s.nop", "s.sleep")))(no_effect)
# Loads into registers finish at once here, as the compiler itself waits before their use.
RULES.add("llvm.amdgcn.s.wait.loadcnt", "llvm.amdgcn.s.wait.storecnt", generations=_GFX12_UP)(
    no_effect
)


@RULES.add("fence")
def _fence(decoder: Decoder, fence: Instruction) -> Step:
    metadata = decoder.program.metadata
    spaces = metadata.strings(metadata.attached(fence.attachments, "mmra")) & {"local", "global"}
    completes = (
        fence.flags != ("acquire",)
        and not fence.detail.startswith(("wavefront", "singlethread"))
        and not fence.detail.endswith("one-as")
        and spaces != {"global"}
    )

    def step(context: ExecutionContext) -> None:
        ordering = context.state.ordering
        ordering.fence(context)
        if completes:
            ordering.wait_for_lds(context)
            ordering.wait_for_copies(context, "vmcnt", 0)

    return step


@RULES.add("llvm.amdgcn.s.waitcnt", generations=("gfx9", "gfx11"))
def _wait_counts(decoder: Decoder, call: Instruction) -> Step:
    word = decoder.immediate(call, 0)
    if decoder.target.isa == "gfx9":
        vmcnt = (word & 15) | (((word >> 14) & 3) << 4)
        lgkmcnt = (word >> 8) & 15
    else:
        vmcnt = (word >> 10) & 63
        lgkmcnt = (word >> 4) & 63

    def step(context: ExecutionContext) -> None:
        if vmcnt < 63:
            context.state.ordering.wait_for_copies(context, "vmcnt", vmcnt)
        if lgkmcnt == 0:
            context.state.ordering.wait_for_lds(context)

    return step


@RULES.add("llvm.amdgcn.s.wait.dscnt", generations=_GFX12_UP)
def _wait_for_lds(decoder: Decoder, call: Instruction) -> Step | None:
    # The compiler merges and splits LDS accesses, so only a count of zero promises anything.
    if decoder.immediate(call, 0) & 63:
        return None
    return lambda context: context.state.ordering.wait_for_lds(context)


@RULES.add("llvm.amdgcn.s.wait.asynccnt", "llvm.amdgcn.s.wait.tensorcnt", generations=("gfx1250",))
def _wait_for_copies(decoder: Decoder, call: Instruction) -> Step:
    counter = call.detail.rpartition(".")[2]
    allowed = decoder.immediate(call, 0) & 63
    return lambda context: context.state.ordering.wait_for_copies(context, counter, allowed)


def _passing(context: ExecutionContext) -> Array | None:
    return context.state.ordering.pass_barrier(context)


@RULES.add("llvm.amdgcn.s.barrier")
def _barrier(decoder: Decoder, call: Instruction) -> Gate:
    if call.detail != "llvm.amdgcn.s.barrier":
        raise Unsupported(call, f"the simulator cannot call {call.detail}")
    return Gate(lambda context: context.state.ordering.signal(context, call), _passing)


@RULES.add("llvm.amdgcn.s.barrier.signal", "llvm.amdgcn.s.barrier.wait", generations=_GFX12_UP)
def _split_barrier(decoder: Decoder, call: Instruction) -> Step | Gate:
    half = call.detail.removeprefix("llvm.amdgcn.s.barrier.")
    all_ones = (1 << call.operands[0].type.bits) - 1
    if half not in ("signal", "wait") or decoder.immediate(call, 0) != all_ones:
        raise Unsupported(call, "the simulator has only the workgroup's barrier, number -1")
    if half == "signal":
        return lambda context: context.state.ordering.signal(context, call)
    return Gate(lambda context: None, _passing)
