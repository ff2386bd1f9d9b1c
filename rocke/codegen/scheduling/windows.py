"""A segment's accesses, in the windows that its barriers and waits leave between them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from rocke.ir.lane import Node


@dataclass
class Window:
    opening: list[Node] = field(default_factory=list)
    """The barriers and waits in front of it. The first window has none."""
    reads: list[Node] = field(default_factory=list)
    writes: list[Node] = field(default_factory=list)
    """Stores to LDS, which the barrier behind the window publishes."""
    copies: list[Node] = field(default_factory=list)
    loads: list[Node] = field(default_factory=list)
    """Loads into registers, which no barrier here orders."""

    @property
    def in_lds(self) -> list[Node]:
        return [*self.reads, *self.writes, *self.copies]


def windows_of(nodes: Sequence[Node], syncs: Collection[Node]) -> list[Window]:
    windows = [Window()]
    for node in nodes:
        last = windows[-1]
        if node in syncs:
            if last.in_lds or last.loads or not last.opening:
                windows.append(Window())
            windows[-1].opening.append(node)
        elif node.effect == "read":
            last.reads.append(node)
        elif node.effect == "load":
            last.loads.append(node)
        elif node.effect == "copy":
            (last.writes if node.op == "store" else last.copies).append(node)
    return windows


def dependences(windows: Sequence[Window], mmas: Sequence[Node]) -> dict[Node, list[Node]]:
    """What each node must follow besides its arguments. Waits count on the order of the copies."""
    after: dict[Node, list[Node]] = {}
    syncs = [node for window in windows for node in window.opening]
    copies = [node for window in windows for node in window.copies]
    for chain in (syncs, copies, mmas):
        for earlier, later in pairwise(chain):
            after[later] = [earlier]
    for before, window in pairwise(windows):
        after.setdefault(window.opening[0], []).extend(before.in_lds)
        for node in window.in_lds:
            after.setdefault(node, []).append(window.opening[-1])
    return after
