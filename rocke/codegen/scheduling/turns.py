"""Orders a ping-pong loop: each turn has mmas alone, and all else lies between the turns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from rocke.codegen.scheduling.freedom import Freedom
from rocke.codegen.scheduling.order import (
    RESULT_SLOTS,
    Order,
    SchedulingFence,
    following,
    scaling_work,
)
from rocke.codegen.scheduling.windows import dependences, windows_of
from rocke.integers import ceil_div
from rocke.ir.lane import Node


def take_turns(nodes: Sequence[Node], freedom: Freedom, fence: SchedulingFence) -> list[Node]:
    mmas = [node for node in nodes if node.op == "mma"]
    windows = windows_of(nodes, freedom.syncs)
    order = Order(nodes, dependences(windows, mmas), fence)
    share = ceil_div(len(mmas), len(freedom.turns.intersection(nodes)))
    from_mmas = following(nodes, mmas)
    # The work on each partial sum, by the mma behind which it can run without a stall.
    scaling: dict[int, list[Node]] = defaultdict(list)
    for node, number in scaling_work(nodes, freedom.partial_sums).items():
        scaling[number + RESULT_SLOTS].append(node)
    done = 0
    for window in windows:
        for node in window.opening:
            order.issue([node])
            if node in freedom.turns:
                order.fence()
                for number, mma in enumerate(mmas[done : done + share], done):
                    order.issue([mma])
                    if number in scaling:
                        order.fence()
                        order.issue(scaling[number])
                        order.fence()
                order.fence()
                done += share
        order.fence()
        for access in _mixed(window.reads, window.copies):
            order.issue([access])
            order.fence()
        users = [*mmas[done : done + share]]
        users += [node for number in range(done, done + share) for node in scaling.get(number, ())]
        order.issue(arg for user in users for arg in user.args if arg not in from_mmas)
        if len(mmas) - done <= share:
            order.issue(node for node in nodes if node.effect == "pure" and node not in from_mmas)
        order.fence()
    order.issue(nodes)
    return order.issued


def _mixed(reads: list[Node], copies: list[Node]) -> list[Node]:
    """Both in their own order, spread evenly. They queue at different units."""
    places = {node: at / len(nodes) for nodes in (reads, copies) for at, node in enumerate(nodes)}
    return sorted(places, key=places.__getitem__)
