"""Decides whether accumulators live in AGPRs, and keeps them there."""

from __future__ import annotations

from rocke.catalog import ArchTarget
from rocke.codegen.schedule import carried_registers
from rocke.ir.lane import IN_AGPRS, Node, Region


def needs_agprs(body: Region, target: ArchTarget, forced: bool) -> bool:
    """Whether accumulators should live in AGPRs.

    They stay in VGPRs, where other instructions reach them, unless a loop would crowd those.
    """
    if forced:
        return True
    loops = (region for node in body.walk() if node.op == "loop" for region in node.regions)
    return any(carried_registers(loop) > target.vgprs * 3 // 4 for loop in loops)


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
