"""Orders the vector work around asynchronous mmas, which ptxas leaves about where it is."""

from __future__ import annotations

from collections.abc import Collection

from rocke.ir.lane import Node, Region


class _Reordering:
    def __init__(self, region: Region) -> None:
        self.waiting = dict.fromkeys(region.nodes)
        self.placed: list[Node] = []

    def place(self, node: Node) -> None:
        """Place a node, behind whatever it needs."""
        todo = [node]
        while todo:
            if needed := [arg for arg in todo[-1].args if arg in self.waiting]:
                todo += reversed(needed)
            elif (ready := todo.pop()) in self.waiting:
                del self.waiting[ready]
                self.placed.append(ready)


def compute_operands_late(region: Region) -> None:
    """Compute each operand just before its mma, and so while the earlier ones run."""
    order = _Reordering(region)
    for position, node in enumerate(region.nodes):
        if node.regions:  # They may use any value from in front of them.
            for earlier in region.nodes[:position]:
                order.place(earlier)
        if node.effect != "pure":
            order.place(node)
    region.nodes[:] = [*order.placed, *order.waiting]


def use_results_early(region: Region, pieces: Collection[Node]) -> None:
    """Use up one piece of a partial sum before the next is started, which needs its registers.

    `pieces` has the nodes that start one, and those that give its results.
    """
    for inner in (inner for node in region.nodes for inner in node.regions):
        use_results_early(inner, pieces)
    if not any(node in pieces for node in region.nodes):
        return
    order = _Reordering(region)
    for node in region.nodes:
        if node in pieces and not node.args:
            for user in _ready_users(list(order.waiting), {*order.placed}.intersection(pieces)):
                order.place(user)
        order.place(node)
    region.nodes[:] = order.placed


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
