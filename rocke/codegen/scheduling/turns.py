"""Orders a ping-pong loop: each turn has mmas alone, and all else lies between the turns."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen.scheduling.freedom import Freedom
from rocke.codegen.scheduling.order import Order, SchedulingFence, following
from rocke.codegen.scheduling.windows import dependences, windows_of
from rocke.integers import ceil_div
from rocke.ir.lane import Node


def take_turns(nodes: Sequence[Node], freedom: Freedom, fence: SchedulingFence) -> list[Node]:
    mmas = [node for node in nodes if node.op == "mma"]
    windows = windows_of(nodes, freedom.syncs)
    order = Order(nodes, dependences(windows, mmas), fence)
    share = ceil_div(len(mmas), len(freedom.turns.intersection(nodes)))
    from_mmas = following(nodes, mmas)
    for window in windows:
        for node in window.opening:
            order.issue([node])
            if node in freedom.turns:
                order.fence()
                order.issue(mmas[:share])
                order.fence()
                del mmas[:share]
        order.fence()
        for access in _mixed(window.reads, window.copies):
            order.issue([access])
            order.fence()
        order.issue(arg for mma in mmas[:share] for arg in mma.args if arg not in from_mmas)
        if len(mmas) <= share:
            order.issue(node for node in nodes if node.effect == "pure" and node not in from_mmas)
        order.fence()
    order.issue(nodes)
    return order.issued


def _mixed(reads: list[Node], copies: list[Node]) -> list[Node]:
    """Both in their own order, spread evenly. They queue at different units."""
    places = {node: at / len(nodes) for nodes in (reads, copies) for at, node in enumerate(nodes)}
    return sorted(places, key=places.__getitem__)
