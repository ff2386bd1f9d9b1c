"""Decides whether accumulators live in AGPRs, and keeps them there."""

from __future__ import annotations

from collections.abc import Collection

from rocke.catalog import ArchTarget
from rocke.codegen.scheduling.groups import carried_registers
from rocke.ir.lane import IN_AGPRS, Node, Region


def crowds_vgprs(body: Region, target: ArchTarget, planned: Collection[Region]) -> bool:
    """Whether a loop, other than those whose registers are `planned`, leaves few VGPRs free.

    Otherwise accumulators stay in VGPRs, where other instructions reach them.
    """
    loops = (node.regions[0] for node in body.walk() if node.op == "loop")
    others = (loop for loop in loops if not _holds_any(loop, planned))
    return any(carried_registers(loop) > target.vgprs * 3 // 4 for loop in others)


def _holds_any(loop: Region, regions: Collection[Region]) -> bool:
    inner = (region for node in loop.walk() for region in node.regions)
    return any(region in regions for region in (loop, *inner))


def keep_results_in_agprs(body: Region) -> None:
    """Mark the accumulators that leave a top-level loop or branch as being in AGPRs.

    LLVM would otherwise copy them all into VGPRs at once, and spill to make room.
    """
    accumulator_types = {node.type for node in body.walk() if node.op == "mma"}
    nodes = []
    for node in body.nodes:
        nodes.append(node)
        for index, marker in enumerate(node.results):
            if marker.type not in accumulator_types:
                continue
            # The old result becomes the marker of a new one, so that its users stay as they are.
            result = node.attr.results[index] = Node("result", marker.type)
            marker.op = "bitcast"
            marker.args = (result,)
            marker.attr = IN_AGPRS
            nodes.append(marker)
    body.nodes = nodes
