"""Decides whether accumulators live in AGPRs, and keeps them there."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from rocke.catalog import ArchTarget
from rocke.codegen.scheduling.early_reads import Room
from rocke.codegen.scheduling.groups import carried_registers
from rocke.ir.lane import IN_AGPRS, Node, Region


def needs_agprs(body: Region, target: ArchTarget, rooms: Mapping[Region, Room]) -> bool:
    """Whether accumulators should live in AGPRs.

    They stay in VGPRs, where other instructions reach them, unless a loop would crowd those.
    Where vector work needs the sums of an overlapped loop, its operands move to AGPRs instead.
    """
    crowded = (loop for loop, room in rooms.items() if room.in_all > target.vgprs)
    if any(map(_only_accumulates, crowded)):
        return True
    loops = (node.regions[0] for node in body.walk() if node.op == "loop")
    others = (loop for loop in loops if not _holds_any(loop, rooms))
    return any(carried_registers(loop) > target.vgprs * 3 // 4 for loop in others)


def _only_accumulates(loop: Region) -> bool:
    return not any(node.op == "mma" and node.args[2].op == "const" for node in loop.nodes)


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
