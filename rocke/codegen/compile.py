"""Runs the passes in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rocke.catalog import MmaOp
from rocke.codegen.lower import lower
from rocke.codegen.schedule import registers, schedule
from rocke.ir.assumptions import Assumption
from rocke.ir.builder import located
from rocke.ir.lane import IN_AGPRS, CopyBounds, LaneKernel, Node, Region, remove_dead_nodes
from rocke.ir.nodes import Function, Value
from rocke.passes.barriers import order_memory
from rocke.passes.context import Context
from rocke.passes.layouts.assign import assign_layouts
from rocke.passes.mma.lds_operands import keep_operands_in_lds
from rocke.passes.scales.split import split_scales
from rocke.passes.simplify import simplify
from rocke.passes.squeeze_loads import squeeze_loads
from rocke.passes.staging.stage import stage

Dump = Callable[[str, Function, Context], None]


class Lowered(NamedTuple):
    kernel: LaneKernel
    atoms: tuple[MmaOp, ...]
    assumed: list[Assumption]


def run_passes(source: Function, context: Context, dump: Dump | None = None) -> Lowered:
    """`source` is left as it is."""
    with located(source.at):
        function = split_scales(source, context)
        steps: dict[str, Callable[[], None]] = {
            "split-scales": lambda: None,
            "squeeze-loads": lambda: squeeze_loads(function),
            "simplify": lambda: simplify(function),
            "lds-operands": lambda: keep_operands_in_lds(function),
            "assign-layouts": lambda: assign_layouts(function, context),
            "stage": lambda: stage(function, context),
            "order-memory": lambda: order_memory(function),
        }
        for name, step in steps.items():
            step()
            if dump:
                dump(name, function, context)
        state = lower(function, context)
    body, budget = state.b.region, context.register_budget
    body.parameters += state.tensor_maps.values()
    remove_dead_nodes(body)
    in_agprs = budget > context.target.vgprs and _needs_agprs(body, context)
    if in_agprs:
        _keep_results_in_agprs(body)
    schedule(
        body,
        budget if in_agprs else min(budget, context.target.vgprs),
        state.backend.scheduling_fence,
    )
    ops = list(function.body.walk())
    atoms = tuple(dict.fromkeys(op.attrs["choice"].atom for op in ops if op.name == "mma"))
    kernel = LaneKernel(
        function.name,
        context.target,
        body,
        context.threads,
        state.lds_bytes,
        context.options.waves_per_eu,
        in_agprs,
        function.at,
        tuple(state.tensor_maps),
        _copy_bounds(function),
    )
    return Lowered(kernel, atoms, context.assumptions.strongest())


def _copy_bounds(function: Function) -> CopyBounds:
    """From the sizes of the rings alone, so that the verifier can hold the waits to them."""
    live: dict[Value, tuple[int, int]] = {}
    bounds = CopyBounds()
    for op in function.body.walk():
        if op.name == "stage.allocate":
            ahead, copies = op.attrs["slots"] - 1, op.attrs["copies"]
            live[op.result] = ahead * copies, max(ahead, 1) * copies
            at_reads, at_peak = map(sum, zip(*live.values(), strict=True))
            bounds = CopyBounds(
                max(bounds.at_reads, at_reads),
                max(bounds.at_peak, at_peak),
                bounds.pipelines + (1 if ahead and copies else 0),
            )
        elif op.name == "stage.release":
            del live[op.operands[0]]
    return bounds


def _needs_agprs(body: Region, context: Context) -> bool:
    """Accumulators stay in VGPRs, where other instructions reach them, unless they crowd those."""
    carried = [
        registers(region.parameters) + registers(n for n in region.nodes if n.effect == "load")
        for node in body.walk()
        if node.op == "loop"
        for region in node.attr.regions
    ]
    return context.options.use_agprs or max(carried, default=0) > context.target.vgprs * 3 // 4


def _keep_results_in_agprs(body: Region) -> None:
    """After a loop LLVM would copy every accumulator into VGPRs at once, and spill to make room."""
    products = {node.type for node in body.walk() if node.op == "mma"}
    nodes = []
    for node in body.nodes:
        nodes.append(node)
        results = node.attr.results if node.op in ("loop", "if") else []
        for index, result in enumerate(results):
            if result.type in products:
                # Its users stay as they are: the old node becomes the marker, of a new result.
                results[index] = Node("result", result.type)
                result.op, result.args, result.attr = "bitcast", (results[index],), IN_AGPRS
                nodes.append(result)
    body.nodes = nodes
