"""Interleaves memory instructions with matrix instructions, between two barriers.

Matrix instructions are cut into groups by the LDS reads that they need. Each group issues the next
one's reads, last needed first, so that a single wait covers them all. An iteration's prefetches
are spread over its first instructions.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from rocke.codegen.scheduling.order import (
    DIRECT_REGISTERS,
    SchedulingFence,
    following,
    registers,
    take_with_inputs,
)
from rocke.integers import ceil_div
from rocke.ir.lane import Node, Region

_ADDRESS_REGISTERS = 24
_MAX_GROUP_REGISTERS = 64
_MIN_GROUP_REGISTERS = 8
_MAX_LOADS_PER_WAIT = 4
_MAX_LIVE_MASKS = 8


def carried_registers(region: Region) -> int:
    """How many registers are live all through a region: its parameters and its prefetches."""
    loads = (node for node in region.nodes if node.effect == "load")
    return registers(region.parameters) + registers(loads)


def in_groups(nodes: list[Node], group_registers: int, fence: SchedulingFence) -> list[Node]:
    """Reorder nodes of which none must keep its place, and at least one is an mma."""
    return _Segment(nodes, fence).scheduled(group_registers)


def group_registers(region: Region, budget: int) -> int:
    """How many registers the LDS reads of one group should fill."""
    taken = carried_registers(region) + _ADDRESS_REGISTERS
    if taken < DIRECT_REGISTERS * 3 // 4:
        budget = min(budget, DIRECT_REGISTERS)
    # Two groups are live at once, and one operand outlives its group.
    share = max((budget - taken) // 3, _MIN_GROUP_REGISTERS)
    return min(1 << (share.bit_length() - 1), _MAX_GROUP_REGISTERS)


@dataclass
class _ReadGroup:
    """Matrix instructions with what depends on them, and the reads that they are first to need."""

    reads: list[Node] = field(default_factory=list)
    work: list[Node] = field(default_factory=list)


class _IssueQueue:
    """Nodes to be issued in even shares, one share after each of the next `turns` mmas."""

    def __init__(self, nodes: list[Node], turns: int) -> None:
        self.remaining = nodes
        self.turns = turns

    def next_share(self) -> list[Node]:
        count = ceil_div(len(self.remaining), max(self.turns, 1))
        share = self.remaining[:count]
        self.remaining = self.remaining[count:]
        self.turns -= 1
        return share


class _Segment:
    """The nodes between two that must keep their place."""

    def __init__(self, nodes: list[Node], fence: SchedulingFence) -> None:
        self.nodes = nodes
        self.fence = fence
        # Matrix instructions and what depends on them keep their order.
        self.fixed = following(nodes, (node for node in nodes if node.op == "mma"))
        # The others wait until they are needed.
        self.pending = set(nodes) - self.fixed
        self.issued: list[Node] = []

    def scheduled(self, group_registers: int) -> list[Node]:
        work = [node for node in self.nodes if node in self.fixed]
        read_registers = registers(node for node in self.nodes if node.effect == "read")
        groups = self._groups(work, min(group_registers, max(read_registers // 2, 1)))
        # Both kinds of memory instruction go out in the first half of the mmas that hide them.
        transfers = _IssueQueue(self._transfers(work), turns=_count_mmas(work) // 2)
        self._issue_and_fence(reversed(groups[0].reads))
        for group, after in zip(groups, [*groups[1:], _ReadGroup()], strict=True):
            reads = _IssueQueue(after.reads[::-1], turns=_count_mmas(group.work) // 2)
            for node in group.work:
                self._issue([node])
                if node is work[0]:
                    # Nothing may delay the first mma; after it, LLVM may fill hazard slots.
                    self.issued += self.fence()
                if node.op == "mma" and (share := reads.next_share() + transfers.next_share()):
                    self._issue_and_fence(share)
            self._issue_and_fence(reads.remaining)
        self._issue(transfers.remaining + [node for node in self.nodes if node in self.pending])
        return _with_masks_fenced(self.issued, self.fence)

    def _issue(self, nodes: Iterable[Node]) -> None:
        """Append `nodes`, each after those of its inputs that are still pending."""
        self.issued += self._inputs(nodes, self.pending)

    def _issue_and_fence(self, nodes: Iterable[Node]) -> None:
        self._issue(nodes)
        self.issued += self.fence()

    def _transfers(self, work: list[Node]) -> list[Node]:
        """The global loads and the copies to LDS, in the order in which to issue them."""
        needed = set(self._inputs(work, set(self.pending)))
        transfers = [n for n in self.nodes if n.effect in ("copy", "load") and n in self.pending]
        loads = [node for node in transfers if node.effect == "load" and node not in needed]
        writes = [node for node in transfers if node.op == "store"]
        copies = [node for node in transfers if node.effect == "copy" and node.op != "store"]
        order = [node for node in transfers if node in needed]
        # Loads return in order, so after waiting for the last of a batch the others are there.
        # Where an iteration writes what the last one loaded, each batch frees the registers of
        # the next.
        batch = max(min(_MAX_LOADS_PER_WAIT, len(loads) // 2), 1)
        for start in range(0, max(len(loads), len(writes)), batch):
            order += writes[start : start + batch]
            order += reversed(loads[start : start + batch])
        return order + copies

    def _inputs(self, roots: Iterable[Node], pending: set[Node]) -> list[Node]:
        """Take `roots` and all that they need out of `pending`, each after its arguments."""
        roots = list(roots)
        pending.update(self.fixed.intersection(roots))
        return take_with_inputs(roots, pending, {})

    def _groups(self, work: list[Node], group_registers: int) -> list[_ReadGroup]:
        """Cut `work` wherever its reads have filled `group_registers` and more are needed."""
        unclaimed = set(self.pending)
        groups = [_ReadGroup()]
        for node in work:
            reads = [
                need
                for need in self._inputs([node], unclaimed)
                if need.effect == "read" and need is not node
            ]
            if reads and registers(groups[-1].reads) >= group_registers:
                groups.append(_ReadGroup())
            groups[-1].reads += reads
            groups[-1].work.append(node)
        return groups


def _count_mmas(nodes: list[Node]) -> int:
    return sum(node.op == "mma" for node in nodes)


def _with_masks_fenced(nodes: list[Node], fence: SchedulingFence) -> list[Node]:
    """Add a fence after every few comparisons and their selects.

    A comparison holds a scalar register until its select, and LLVM would do all of them first.
    """
    result = []
    masks = 0
    for node in nodes:
        result.append(node)
        if node.op in ("icmp", "fcmp"):
            masks += 1
        elif node.op == "select" and masks >= _MAX_LIVE_MASKS:
            result += fence()
            masks = 0
    return result
