"""Lets a wave that has its SIMD to itself go on issuing while its matrix instructions run.

Some targets hold it back by default, so that other waves can use those cycles.
"""

from __future__ import annotations

from rocke.catalog.timing import timing_of
from rocke.codegen.backends.amdgcn import set_sched_mode
from rocke.codegen.scheduling.groups import carried_registers
from rocke.ir.lane import Node, Region
from rocke.passes.context import Context


def release_lone_wave(body: Region, context: Context, lds_bytes: int, planned: int) -> None:
    """`planned` is how many registers the overlapped loops may take."""
    target, is_alone = context.target, context.options.waves_are_alone
    if "mma_holds_wave" not in target.features:
        return
    first = next((node for node in body.nodes if _multiplies(node)), None)
    if first is None:
        return
    if is_alone is None:
        loops = (node.regions[0] for node in body.walk() if node.op == "loop")
        registers = max([planned, *map(carried_registers, loops)])
        is_alone = context.resident_waves(lds_bytes, registers) == 1
    context.assumed_alone = is_alone
    if is_alone:
        timing = timing_of(target)
        assert timing
        body.nodes.insert(body.nodes.index(first), set_sched_mode(timing.sched_mode_mask))


def _multiplies(node: Node) -> bool:
    inside = (inner for region in node.regions for inner in region.walk())
    return any(each.op == "mma" for each in (node, *inside))
