"""Interleaves memory instructions with matrix instructions, and keeps LLVM to that order.

Matrix instructions are cut into groups by the LDS reads that they need. Each group issues the next
one's reads, last needed first, so that a single wait covers them all. A trip's prefetches are
spread over its first instructions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rocke.ir.lane import Node, Region

_REGISTER_BITS = 32
_ADDRESS_REGISTERS = 32
_MOST_READ_REGISTERS = 64
_LEAST_READ_REGISTERS = 8


def registers(nodes: Iterable[Node]) -> int:
    return sum(-(-node.type.bits // _REGISTER_BITS) for node in nodes)


def schedule(region: Region, budget: int, fence: Callable[[], Node]) -> None:
    """`budget` is how many registers a lane may use."""
    loads = (node for node in region.nodes if node.effect == "load")
    spare = budget - registers(region.parameters) - registers(loads) - _ADDRESS_REGISTERS
    # Two groups are live at once, and one operand outlives its group.
    group_registers = min(
        max(1 << max(spare // 3, 1).bit_length() - 1, _LEAST_READ_REGISTERS), _MOST_READ_REGISTERS
    )
    nodes, stretch = list[Node](), list[Node]()
    for node in region.nodes:
        if node.effect != "ordered":
            stretch.append(node)
            continue
        nodes += _Stretch(stretch).arranged(group_registers, fence)
        nodes.append(node)
        stretch = []
        for inner in node.attr.regions if node.op in ("loop", "if") else ():
            schedule(inner, budget, fence)
    region.nodes = nodes + _Stretch(stretch).arranged(group_registers, fence)


@dataclass
class _Group:
    reads: list[Node] = field(default_factory=list)
    work: list[Node] = field(default_factory=list)


class _Stretch:
    """Nodes between two that must keep their place."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.pending: set[Node] = set()
        self.fixed: set[Node] = set()

    def arranged(self, group_registers: int, fence: Callable[[], Node]) -> list[Node]:
        if not any(node.op == "mma" for node in self.nodes):
            return self.nodes
        prefetches = self._classify()
        groups = self._groups([n for n in self.nodes if n not in self.pending], group_registers)
        total = sum(node.op == "mma" for node in self.nodes)
        for_prefetches, done = max(total // 2, 1), 0
        result = self._with_inputs(reversed(groups[0].reads))
        for group, following in zip(groups, [*groups[1:], _Group()], strict=True):
            reads, for_reads = (
                following.reads[::-1],
                max(sum(n.op == "mma" for n in group.work) // 2, 1),
            )
            for node in group.work:
                if node.op == "mma" and not done:
                    result.append(fence())
                result += self._with_inputs([node])
                if node.op == "mma":
                    issued = _share(reads, for_reads) + _share(prefetches, for_prefetches - done)
                    for_reads, done = for_reads - 1, done + 1
                    if issued or (for_reads < 0 and node is group.work[-1]):
                        result += [*self._with_inputs(issued), fence()]
            result += self._with_inputs(reads)
        return result + self._with_inputs(
            [*prefetches, *(n for n in self.nodes if n in self.pending)]
        )

    def _classify(self) -> list[Node]:
        """What depends on a product keeps its order; the rest waits until it is needed."""
        for node in self.nodes:
            if node.op == "mma" or not self.fixed.isdisjoint(node.args):
                self.fixed.add(node)
        self.pending = set(self.nodes) - self.fixed
        consumed = set(self._inputs((n for n in self.nodes if n in self.fixed), set(self.pending)))
        transfers = [n for n in self.nodes if n.effect in ("copy", "load") and n in self.pending]
        # Loads that this stretch consumes start first.
        return sorted(transfers, key=lambda node: node not in consumed)

    def _inputs(self, roots: Iterable[Node], pending: set[Node]) -> list[Node]:
        """The nodes of `pending` that `roots` need, and those roots, each after its arguments."""
        order: list[Node] = []
        for root in roots:
            if root not in pending and root not in self.fixed:
                continue
            pending.discard(root)
            stack = [(root, iter(root.args))]
            while stack:
                following = next((arg for arg in stack[-1][1] if arg in pending), None)
                if following is None:
                    order.append(stack.pop()[0])
                else:
                    pending.remove(following)
                    stack.append((following, iter(following.args)))
        return order

    def _with_inputs(self, roots: Iterable[Node]) -> list[Node]:
        return self._inputs(roots, self.pending)

    def _groups(self, work: list[Node], group_registers: int) -> list[_Group]:
        unclaimed, groups = set(self.pending), [_Group()]
        for node in work:
            reads = [
                need
                for need in self._inputs([node], unclaimed)
                if need.effect == "read" and need is not node
            ]
            if reads and registers(groups[-1].reads) >= group_registers:
                groups.append(_Group())
            groups[-1].reads += reads
            groups[-1].work.append(node)
        return groups


def _share(queue: list[Node], turns_left: int) -> list[Node]:
    """Take this turn's even share off the front of `queue`."""
    count = -(-len(queue) // max(turns_left, 1))
    taken = queue[:count]
    del queue[:count]
    return taken
