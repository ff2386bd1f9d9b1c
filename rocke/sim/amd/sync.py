"""AMD's fences, wait counters, barriers and scheduling hints."""

from __future__ import annotations

from rocke.sim.decoder import Decoder, Gate, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction
from rocke.sim.ops.intrinsics import no_effect
from rocke.sim.strand import Strand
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

    def step(strand: Strand) -> None:
        ordering = strand.batch.ordering
        ordering.fence(strand)
        if completes:
            ordering.wait_for_lds(strand)
            ordering.wait_for_copies(strand, "vmcnt", 0)

    return step


@RULES.add("llvm.amdgcn.s.waitcnt", generations=("gfx9", "gfx11"))
def _wait_counts(decoder: Decoder, call: Instruction) -> Step:
    word = decoder.immediate(call, 0)
    if decoder.target.isa == "gfx9":
        vmcnt, lgkmcnt = word & 15 | (word >> 14 & 3) << 4, word >> 8 & 15
    else:
        vmcnt, lgkmcnt = word >> 10 & 63, word >> 4 & 63

    def step(strand: Strand) -> None:
        if vmcnt < 63:
            strand.batch.ordering.wait_for_copies(strand, "vmcnt", vmcnt)
        if lgkmcnt == 0:
            strand.batch.ordering.wait_for_lds(strand)

    return step


@RULES.add("llvm.amdgcn.s.wait.dscnt", generations=_GFX12_UP)
def _wait_for_lds(decoder: Decoder, call: Instruction) -> Step | None:
    # The compiler merges and splits LDS accesses, so only a count of zero promises anything.
    if decoder.immediate(call, 0) & 63:
        return None
    return lambda strand: strand.batch.ordering.wait_for_lds(strand)


@RULES.add("llvm.amdgcn.s.wait.asynccnt", "llvm.amdgcn.s.wait.tensorcnt", generations=("gfx1250",))
def _wait_for_copies(decoder: Decoder, call: Instruction) -> Step:
    counter, allowed = call.detail.rpartition(".")[2], decoder.immediate(call, 0) & 63
    return lambda strand: strand.batch.ordering.wait_for_copies(strand, counter, allowed)


def _passing(strand: Strand) -> Array | None:
    return strand.batch.ordering.pass_barrier(strand)


@RULES.add("llvm.amdgcn.s.barrier")
def _barrier(decoder: Decoder, call: Instruction) -> Gate:
    if call.detail != "llvm.amdgcn.s.barrier":
        raise Unsupported(call, f"the simulator cannot call {call.detail}")
    return Gate(lambda strand: strand.batch.ordering.signal(strand, call), _passing)


@RULES.add("llvm.amdgcn.s.barrier.signal", "llvm.amdgcn.s.barrier.wait", generations=_GFX12_UP)
def _split_barrier(decoder: Decoder, call: Instruction) -> Step | Gate:
    half = call.detail.removeprefix("llvm.amdgcn.s.barrier.")
    all_ones = (1 << call.operands[0].type.bits) - 1
    if half not in ("signal", "wait") or decoder.immediate(call, 0) != all_ones:
        raise Unsupported(call, "the simulator has only the workgroup's barrier, number -1")
    if half == "signal":
        return lambda strand: strand.batch.ordering.signal(strand, call)
    return Gate(lambda strand: None, _passing)
