"""Interleaves memory instructions with matrix instructions, and keeps LLVM to that order.

Matrix instructions are cut into groups by the LDS reads that they need. Each group issues the next
one's reads, last needed first, so that a single wait covers them all. A trip's prefetches are
spread over its first instructions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rocke.ir.lane import Node, Region

Fence = Callable[[], list[Node]]  # What keeps LLVM from moving instructions across a point.

_REGISTER_BITS = 32
_ADDRESS_REGISTERS = 24
_MOST_READ_REGISTERS = 64
_LEAST_READ_REGISTERS = 8
_LOADS_PER_WAIT = 4
_MASKS_AT_ONCE = 8
# Beyond these, an instruction's registers are named with the help of another instruction.
_DIRECT_REGISTERS = 256


def registers(nodes: Iterable[Node]) -> int:
    return sum(-(-node.type.bits // _REGISTER_BITS) for node in nodes)


def schedule(region: Region, budget: int, fence: Fence) -> None:
    """`budget` is how many registers a lane may use."""
    loads = (node for node in region.nodes if node.effect == "load")
    taken = registers(region.parameters) + registers(loads) + _ADDRESS_REGISTERS
    spare = (
        min(budget, _DIRECT_REGISTERS) if taken < _DIRECT_REGISTERS * 3 // 4 else budget
    ) - taken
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

    def arranged(self, group_registers: int, fence: Fence) -> list[Node]:
        products = sum(node.op == "mma" for node in self.nodes)
        if not products:
            return self.nodes
        transfers = self._classify()
        reads = registers(node for node in self.nodes if node.effect == "read")
        work = [node for node in self.nodes if node in self.fixed]
        groups = self._groups(work, min(group_registers, max(reads // 2, 1)))
        turns_for_transfers = products // 2
        result = [*self._with_inputs(reversed(groups[0].reads)), *fence()]
        for group, following in zip(groups, [*groups[1:], _Group()], strict=True):
            ahead, turns = following.reads[::-1], sum(n.op == "mma" for n in group.work) // 2
            for node in group.work:
                result += self._with_inputs([node])
                if node.op == "mma":
                    # Nothing may delay the first product; after it, LLVM may fill hazard slots.
                    result += fence() if turns_for_transfers == products // 2 else []
                    issued = _share(ahead, turns) + _share(transfers, turns_for_transfers)
                    turns, turns_for_transfers = turns - 1, turns_for_transfers - 1
                    result += [*self._with_inputs(issued), *fence()] if issued else []
            result += [*self._with_inputs(ahead), *fence()]
        rest = [node for node in self.nodes if node in self.pending]
        return _with_masks_fenced(result + self._with_inputs(transfers + rest), fence)

    def _classify(self) -> list[Node]:
        """What depends on a product keeps its order; the rest waits until it is needed."""
        for node in self.nodes:
            if node.op == "mma" or not self.fixed.isdisjoint(node.args):
                self.fixed.add(node)
        self.pending = set(self.nodes) - self.fixed
        consumed = set(self._inputs((n for n in self.nodes if n in self.fixed), set(self.pending)))
        transfers = [n for n in self.nodes if n.effect in ("copy", "load") and n in self.pending]
        early = [node for node in transfers if node in consumed]
        loads = [node for node in transfers if node.effect == "load" and node not in consumed]
        writes = [node for node in transfers if node.op == "store"]
        # Loads return in order, so after waiting for the last of a batch the others are there.
        # Where a trip writes what the last one loaded, each batch frees the registers of the next.
        batch = min(_LOADS_PER_WAIT, len(loads) // 2) or 1
        for at in range(0, max(len(loads), len(writes)), batch):
            early += writes[at : at + batch] + loads[at : at + batch][::-1]
        return early + [node for node in transfers if node.effect == "copy" and node.op != "store"]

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


def _with_masks_fenced(nodes: list[Node], fence: Fence) -> list[Node]:
    """A comparison holds a scalar register until its select, and LLVM would do all first."""
    result, masks = [], 0
    for node in nodes:
        result.append(node)
        masks += node.op in ("icmp", "fcmp")
        if node.op == "select" and masks >= _MASKS_AT_ONCE:
            result += fence()
            masks = 0
    return result


def _share(queue: list[Node], turns_left: int) -> list[Node]:
    """Take this turn's even share off the front of `queue`."""
    count = -(-len(queue) // max(turns_left, 1))
    taken = queue[:count]
    del queue[:count]
    return taken
