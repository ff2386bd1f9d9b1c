"""Loader waves on NVIDIA's GPUs: the split of a workgroup, and the mbarriers between its parts."""

from __future__ import annotations

from collections.abc import Callable

from rocke.codegen.backends.nvidia import NvidiaBackend, run_ptx
from rocke.codegen.state import State
from rocke.codegen.values import Values
from rocke.errors import CompileError
from rocke.ir.control import LOADER_WAVES, Specialized
from rocke.ir.lane import I32, Node
from rocke.ir.nodes import Block
from rocke.ir.ring_ops import Publish


def lower_specialized(
    values: Values, op: Specialized, lower_block: Callable[[Block], None]
) -> list[Node]:
    state, b, (loading, computing) = values.state, values.b, op.blocks
    backend, target, own_threads = state.backend, state.target, state.context.threads
    if not isinstance(backend, NvidiaBackend):
        raise CompileError(f"{target.gfx} has no loader waves", fix="use waves.only")
    state.threads = own_threads + LOADER_WAVES * target.wave_size
    state.waves_per_eu = op.workgroups * state.threads // target.wave_size // target.simds_per_cu
    reserved_bytes = target.lds_bytes_per_cu - target.lds_bytes  # For each workgroup.
    state.lds_share_bytes = target.lds_bytes_per_cu // op.workgroups - reserved_bytes
    at_launch = target.simd_registers // state.waves_per_eu
    moves_registers = op.loader_registers < at_launch < op.registers

    def load() -> None:
        if moves_registers:
            run_ptx(b, f"setmaxnreg.dec.sync.aligned.u32 {op.loader_registers};")
        wave = b.integer("udiv", b.add(state.first_thread, -own_threads), target.wave_size)
        values.bind(loading.arguments[0], [wave])
        state.is_in_loaders = True
        with state.led_by(state.first_thread):
            lower_block(loading)
        state.is_in_loaders = False
        if any(isinstance(each, Publish) for each in loading.walk()):
            run_ptx(b, "cp.async.wait_all;")  # A wave must outlive its copies.

    def compute() -> None:
        if moves_registers:
            run_ptx(b, f"setmaxnreg.inc.sync.aligned.u32 {op.registers};")
        backend.barrier_threads = own_threads
        lower_block(computing)

    return b.branch(b.compare("uge", state.first_thread, own_threads), load, compute)


def wait_on(state: State, mbarrier: Node, phase: Node) -> None:
    """Wait until the mbarrier at this offset has completed a phase of this parity."""
    wait = "mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1;"
    loop = f"{{ .reg .pred p; again: {wait} @!p bra again; }}"
    run_ptx(state.b, loop, state.lds_address(mbarrier), phase)


def arrive_on(state: State, mbarrier: Node, needed: Node | None = None) -> None:
    """Every lane arrives. That takes no longer than for one, and racecheck can follow it."""
    b = state.b
    arrives = b.convert("zext", needed, I32) if needed else b.bits(1)
    # With a branch here, LLVM would move the vector work in front of it to behind it.
    arrive = "mbarrier.arrive.shared::cta.b64 _, [$0];"
    text = f"{{ .reg .pred p; setp.ne.u32 p, $1, 0; @p {arrive} }}"
    run_ptx(b, text, state.lds_address(mbarrier), arrives)
