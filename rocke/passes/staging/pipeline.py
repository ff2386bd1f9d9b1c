"""Software pipelining: each iteration of a loop starts the loads of a later one."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rocke.errors import reported_at
from rocke.ir.builder import IRBuilder
from rocke.ir.control import AnyLoop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Function, Op
from rocke.ir.tensor_ops import Barrier
from rocke.ir.utils import remove_unused
from rocke.passes.context import Context
from rocke.passes.staging.bands import in_bands, remark_on_narrow_scales
from rocke.passes.staging.choice import choose_schedule
from rocke.passes.staging.copy_request import plan_copy
from rocke.passes.staging.expand import expand
from rocke.passes.staging.forecast import Forecast
from rocke.passes.staging.index_loads import vector_loads, with_vectors_ahead
from rocke.passes.staging.row_indices import recompute_changing_rows
from rocke.passes.staging.schedule import Schedule
from rocke.passes.staging.staged_loads import scales_beside_mmas, staged_loads

Scheduler = Callable[[AnyLoop, Mapping[Load, CopyPlan], Context], Schedule]


def pipeline(function: Function, context: Context, scheduler: Scheduler = choose_schedule) -> None:
    if context.options.stages > 1 and (staged := staged_loads(function)):
        _Pipeliner(staged, context, scheduler).visit(function.body)
        remove_unused(function)


class _Pipeliner:
    def __init__(self, staged: set[Load], context: Context, scheduler: Scheduler) -> None:
        self.staged = staged
        self.context = context
        self.scheduler = scheduler

    def visit(self, block: Block) -> None:
        ir = IRBuilder()
        for op in block.ops:
            ir.at = op.at
            with reported_at(op.at):
                if isinstance(op, AnyLoop) and self._pipelines(ir, op):
                    continue
            for inner in op.blocks:
                self.visit(inner)
            ir.add(op)
        block.ops = ir.block.ops

    def _loads_in(self, block: Block) -> list[Load]:
        return [op for op in block.walk() if isinstance(op, Load) and op in self.staged]

    def _pipelines(self, ir: IRBuilder, loop: AnyLoop) -> bool:
        """Emit `loop` with those of its loads prefetched that can be. False if there are none."""
        context, loads = self.context, self._loads_in(loop.body)
        inner_loops = (op for op in loop.body.walk() if isinstance(op, AnyLoop))
        nested = {load for inner in inner_loops for load in self._loads_in(inner.body)}
        if nested:
            for load in (load for load in loads if load not in nested):
                context.remark(
                    load.at,
                    "this load is not prefetched, since only the innermost loop with loads is",
                    "move it into the inner loop or out of the outer one, or merge the two loops",
                )
        if nested or not loads:
            return False
        if "overlapped_loops" in context.target.features:
            # Loads return in order, so a wait for even one scale would be a wait for all.
            loads += [load for load in scales_beside_mmas(loop.body) if load not in loads]
        forecast = Forecast(loop)
        obstacles = {load: _obstacle(load, forecast) for load in loads}
        plans = {load: plan_copy(load, context) for load in loads if obstacles[load] is None}
        for load, obstacle in obstacles.items():
            if obstacle:
                reason, advice = obstacle
                cause = f"this load is not prefetched, since {reason}"
                context.remark(load.at, cause, advice, option=None if plans else "stages")
        if plans:
            origins = [value for load in plans for value in load.operands]
            has_branch = any(load not in loop.body.ops for load in loads)
            context.may_drop_stages |= has_branch or not forecast.needs_only_counter(origins)
            if forecast.has_barrier:  # It also orders the loads after stores in front of the loop.
                ir.append(Barrier())
            recompute_changing_rows(ir, loop, plans)
            if vectors := vector_loads(loop, plans):
                schedule = self._schedule_without(vectors, loop, plans)
            else:
                schedule = self.scheduler(loop, plans, context)
            if any(load.rows for load in plans):
                forecast = Forecast(loop, vectors)
            if schedule.overlaps:
                plans = in_bands(plans, forecast, schedule.stages, context)
                remark_on_narrow_scales(loop, plans, context)
            expand(ir, forecast, plans, schedule, context)
        return bool(plans)

    def _schedule_without(
        self, vectors: list[Op], loop: AnyLoop, plans: Mapping[Load, CopyPlan]
    ) -> Schedule:
        """To the scheduler, vectors that are loaded ahead are as good as given."""
        ops = loop.body.ops
        loop.body.ops = [op for op in ops if op not in vectors]
        schedule = self.scheduler(loop, plans, self.context)
        loop.body.ops = ops
        return with_vectors_ahead(schedule, loop, vectors)


def _obstacle(load: Load, forecast: Forecast) -> tuple[str, str] | None:
    """Why a load cannot start iterations early, and what to write instead."""
    memref = load.memref.memref
    if load not in forecast.loop.body.ops:
        advice = "load it in every iteration: what lies outside a tensor reads as zero"
        return "it is inside a branch", advice
    if memref.name in forecast.written:
        return f"the loop also writes {memref.tensor}", "write the results to another tensor"
    if forecast.is_fenced:
        reason = "the loop has stores and a barrier, which may order the load after them"
        return reason, "move the barrier or the stores out of the loop"
    if not all(map(forecast.knows, load.operands)):
        advice = "compute it from counters, scalars, and tensors that the loop does not write"
        return "its origin depends on what the loop computes", advice
    return None
