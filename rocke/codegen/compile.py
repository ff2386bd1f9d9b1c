"""Runs the passes in order, and then lowers their result to a kernel in the lane IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rocke.catalog import ArchTarget, MmaOp
from rocke.codegen.copies import ENGINES
from rocke.codegen.copies.tma import prefetch_tensor_maps
from rocke.codegen.lower import lower
from rocke.codegen.registers import keep_results_in_agprs, keep_scales_low, needs_agprs
from rocke.codegen.scheduling.async_mmas import compute_operands_late, use_results_early
from rocke.codegen.scheduling.early_reads import plan_reads
from rocke.codegen.scheduling.lone_wave import release_lone_wave
from rocke.codegen.scheduling.order import DIRECT_REGISTERS
from rocke.codegen.scheduling.schedule import Scheduler
from rocke.errors import CompileError, did_you_mean, reported_at
from rocke.ir.assumptions import Assumption, Assumptions
from rocke.ir.lane import LaneKernel, remove_dead_nodes
from rocke.ir.layout_ops import TiledMma
from rocke.ir.module import Module
from rocke.ir.nodes import Function
from rocke.ir.ring_ops import AllocateRing
from rocke.ir.utils import clone_function
from rocke.passes.barriers import insert_barriers
from rocke.passes.context import Context
from rocke.passes.gathers.rows import gather_rows
from rocke.passes.layouts.assign import assign_layouts
from rocke.passes.layouts.stores import plan_stores
from rocke.passes.masks import fold_masks
from rocke.passes.mma.lds_operands import keep_operands_in_lds
from rocke.passes.mma.select_atoms import select_atoms
from rocke.passes.options import Options
from rocke.passes.padding.pad import pad_tiles
from rocke.passes.remarks import Remark
from rocke.passes.rescale import skip_rescaling
from rocke.passes.scales.split import split_scales
from rocke.passes.simplify import simplify
from rocke.passes.squeeze_loads import squeeze_loads
from rocke.passes.staging.count_copies import copy_bounds, count_copies
from rocke.passes.staging.peel_edges import peel_edges
from rocke.passes.staging.pipeline import pipeline
from rocke.passes.staging.rereads import read_again, share_loads
from rocke.passes.staging.row_indices import reload_row_indices
from rocke.passes.staging.stage import stage_loads


def _add_loaders(function: Function, context: Context) -> None:
    if context.may_have_loaders:  # Other targets need not import it.
        from rocke.passes.loaders.specialize import add_loaders

        add_loaders(function, context)


# Each changes a function in place, from valid IR to valid IR.
PASSES: dict[str, Callable[[Function, Context], None]] = {
    "fold-masks": fold_masks,
    "select-atoms": select_atoms,
    "split-scales": split_scales,
    "gather-rows": gather_rows,
    "squeeze-loads": squeeze_loads,
    "simplify": simplify,
    "pad-tiles": pad_tiles,
    "lds-operands": keep_operands_in_lds,
    "assign-layouts": assign_layouts,
    "plan-stores": plan_stores,
    "skip-rescaling": skip_rescaling,
    "share-loads": share_loads,
    "loaders": _add_loaders,
    "pipeline": pipeline,
    "peel-edges": peel_edges,
    "stage-loads": stage_loads,
    "read-again": read_again,
    "reload-indices": reload_row_indices,
    "count-copies": count_copies,
    "barriers": insert_barriers,
}

Dump = Callable[[str, Function | LaneKernel], None]


class Lowered(NamedTuple):
    kernel: LaneKernel
    atoms: tuple[MmaOp, ...]
    assumed: list[Assumption]
    remarks: tuple[Remark, ...]
    is_pipelined: bool
    planned_registers: int
    """How many its overlapped loops were meant to stay within; 0 if it has none."""


def new_context(module: Module, target: ArchTarget, llvm_version: int, options: Options) -> Context:
    assumptions = Assumptions(module.assumed)
    if module.after:  # The passes that have run may have relied on any of them.
        assumptions.used.update(module.assumed)
    return Context(target, llvm_version, options, assumptions, ENGINES)


def passes_after(name: str | None) -> list[str]:
    names = list(PASSES)
    if name is not None and name not in PASSES:
        raise CompileError(f"there is no pass {name!r}", fix=did_you_mean(name, names))
    return names if name is None else names[names.index(name) + 1 :]


def compile_module(module: Module, context: Context, dump: Dump | None = None) -> Lowered:
    """`module` is left as it is. `dump` sees the result of each step."""
    function = clone_function(module.function)
    with reported_at(function.at):
        remaining = passes_after(module.after)
        if "assign-layouts" not in remaining:
            from rocke.ir.verify_layouts import verify_layouts

            verify_layouts(function)
        for name in remaining:
            PASSES[name](function, context)
            if dump:
                dump(name, function)
        kernel, planned_registers = _lane_kernel(function, context, dump)
    ops = list(function.body.walk())
    return Lowered(
        kernel,
        atoms=tuple(dict.fromkeys(op.atom for op in ops if isinstance(op, TiledMma))),
        assumed=context.assumptions.strongest(),
        remarks=tuple(context.remarks),
        is_pipelined=any(isinstance(op, AllocateRing) and op.lead for op in ops),
        planned_registers=planned_registers,
    )


def _lane_kernel(function: Function, context: Context, dump: Dump | None) -> tuple[LaneKernel, int]:
    state, target, options = lower(function, context), context.target, context.options
    body, budget = state.b.region, context.register_budget
    body.parameters += state.tensor_maps.values()
    prefetch_tensor_maps(state)
    rooms = plan_reads(body, state.freedom, context, state.lds_bytes)
    remove_dead_nodes(body)
    for region in state.widening:
        compute_operands_late(region)
    if state.pieces:
        use_results_early(body, state.pieces)
    planned = max((room.in_all for room in rooms.values()), default=0)
    release_lone_wave(body, context, state.lds_bytes, planned)
    for loop, room in rooms.items():
        if min(room.in_all, target.vgprs) > DIRECT_REGISTERS:
            keep_scales_low(loop)
    in_agprs = budget > target.vgprs and (options.use_agprs or needs_agprs(body, target, rooms))
    if in_agprs:
        keep_results_in_agprs(body)
    else:
        budget = min(budget, target.vgprs)
    kernel = LaneKernel(
        name=function.name,
        target=target,
        body=body,
        threads=state.threads,
        lds_bytes=state.lds_bytes,
        waves_per_eu=state.waves_per_eu,
        accumulators_in_agprs=in_agprs,
        at=function.at,
        tensor_maps=tuple(state.tensor_maps),
        copy_bounds=copy_bounds(function),
    )
    if dump:
        dump("lower", kernel)
    Scheduler(target, budget, state.backend.scheduling_fence, state.freedom, rooms).schedule(body)
    if dump:
        dump("schedule", kernel)
    return kernel, planned
