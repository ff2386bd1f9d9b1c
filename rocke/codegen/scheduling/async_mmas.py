"""Orders the vector work around asynchronous mmas, which ptxas leaves about where it is."""

from __future__ import annotations

from collections.abc import Collection

from rocke.codegen.scheduling.order import take_with_inputs
from rocke.ir.lane import Node, Region


def compute_operands_late(region: Region) -> None:
    """Compute each operand just before its mma, and so while the earlier ones run."""
    roots: list[Node] = []
    for position, node in enumerate(region.nodes):
        if node.regions:  # They may use any value from in front of them.
            roots += region.nodes[:position]
        if node.effect != "pure":
            roots.append(node)
    region.nodes[:] = take_with_inputs([*roots, *region.nodes], set(region.nodes), {})


def use_results_early(region: Region, pieces: Collection[Node]) -> None:
    """Use up one piece of a partial sum before the next is started, which needs its registers.

    `pieces` has the nodes that start one, and those that give its results.
    """
    for inner in (inner for node in region.nodes for inner in node.regions):
        use_results_early(inner, pieces)
    if not any(node in pieces for node in region.nodes):
        return
    pending = set(region.nodes)
    placed: list[Node] = []
    for node in region.nodes:
        if node in pieces and not node.args:
            waiting = [each for each in region.nodes if each in pending]
            users = _ready_users(waiting, {*placed}.intersection(pieces))
            placed += take_with_inputs(users, pending, {})
        placed += take_with_inputs([node], pending, {})
    region.nodes[:] = placed


def _ready_users(waiting: list[Node], results: set[Node]) -> list[Node]:
    """The pure nodes that follow from the results, and need nothing that must stay behind."""
    blocked: set[Node] = set()
    users = []
    for node in waiting:
        if node.effect != "pure" or not blocked.isdisjoint(node.args):
            blocked.add(node)
            blocked.update(node.attr.results if node.regions else ())
        elif not results.isdisjoint(node.args):
            results.add(node)
            users.append(node)
    return users
