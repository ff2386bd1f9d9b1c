"""Runs contexts where a wait may be ended by any later instruction of another wave."""

from __future__ import annotations

import numpy as np

from rocke.errors import SimulationError
from rocke.sim.code import DecodedBlock
from rocke.sim.context import ExecutionContext
from rocke.sim.engine import Engine
from rocke.sim.llvm.program import Instruction
from rocke.sim.ptx.ordering import WARPGROUP_WAVES
from rocke.sim.ptx.state import lds_of, ordering_of
from rocke.sim.values import Array, compact_mask, first_true, intersect


class PtxEngine(Engine):
    """The engine for sm_90.

    While a lane waits on an mbarrier, the rest of its wave and warpgroup stay where they are.
    So they meet again as they would had it not waited, and reach a wgmma together.
    """

    _phases_seen = 0

    def _next(self) -> tuple[DecodedBlock, ExecutionContext] | None:
        if not self.blocked:
            return super()._next()
        _, waiting = self.blocked[0]
        ordering = ordering_of(waiting)
        if ordering.phases_completed != self._phases_seen:
            self._phases_seen = ordering.phases_completed
            self._open_gates()
        waves = (ordering.awaited >= 0).any(axis=2, keepdims=True)
        if not waves.any():
            return super()._next()
        starts = np.arange(0, ordering.waves, WARPGROUP_WAVES)
        warpgroups = np.logical_or.reduceat(waves, starts, axis=1)
        stalled = warpgroups[:, ordering.own // WARPGROUP_WAVES]
        return self._next_outside(stalled) or self._next_outside(np.asarray(waves))

    def _next_outside(self, stalled: Array) -> tuple[DecodedBlock, ExecutionContext] | None:
        for key in sorted(self.ready):
            context = self.ready[key]
            free = intersect(context.mask, ~stalled)
            held = intersect(context.mask, stalled)
            if not free.any():
                continue
            del self.ready[key]
            if held.any():
                self.ready[key] = context.fork(compact_mask(held))
                context.mask = compact_mask(free)
            return self.blocks[key.block], context
        return None

    def _run_block(self, block: DecodedBlock, context: ExecutionContext) -> None:
        try:
            super()._run_block(block, context)
        except IncompleteWarpgroup as error:
            # The missing waves were left behind only because nothing else could run.
            raise self._endless_wait() or error from None

    def _deadlock(self) -> SimulationError:
        return self._endless_wait() or super()._deadlock()

    def _endless_wait(self) -> SimulationError | None:
        for block, context in self.blocked:
            ordering = ordering_of(context)
            if index := context.first(ordering.awaited_registers[:, :, None, None] > 0):
                free = -ordering.extra_registers[index[0]].sum() // WARPGROUP_WAVES
                return context.fault(
                    block.exit,
                    index[:2],
                    "this setmaxnreg can never end: each thread of the warpgroup asks for "
                    f"{ordering.awaited_registers[index[:2]]} more registers, and {free} are free",
                    "the warpgroups' counts may add up to no more than they did at the launch",
                )
        for block, context in self.blocked:
            ordering = ordering_of(context)
            if index := context.first(ordering.awaited >= 0):
                mbarrier = lds_of(context).mbarriers[int(ordering.awaited[index]) >> 1]
                return mbarrier.never_ends(context, block.exit, index)
        return None


class IncompleteWarpgroup(SimulationError):
    """Some waves of a warpgroup reach an instruction for all four without the others."""


def require_whole_warpgroups(context: ExecutionContext, call: Instruction, what: str) -> None:
    context.require_whole_waves(call, f"a {what} instruction")
    active = ordering_of(context).active_waves(context)
    if active.all() and active.shape[1] % WARPGROUP_WAVES == 0:
        return
    padded = np.pad(active, ((0, 0), (0, -active.shape[1] % WARPGROUP_WAVES)))
    quads = padded.reshape(len(padded), -1, WARPGROUP_WAVES)
    if index := first_true((quads & ~quads.all(axis=2, keepdims=True)).reshape(padded.shape)):
        message = f"the other waves of its warpgroup do not run this {what}"
        fault = context.fault(call, index, message)
        fix = "a warpgroup is four waves that start at a multiple of four"
        raise IncompleteWarpgroup(fault.fact, fix=fix, at=fault.at)
