"""What the schedulers share: who needs which node when, and a growing order of nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from rocke.integers import ceil_div
from rocke.ir.lane import Node
from rocke.layout.lane import REGISTER_BITS

# Makes the nodes that keep LLVM from moving instructions across a point.
SchedulingFence = Callable[[], list[Node]]
# Beyond these, registers are AGPRs, or are named with the help of another instruction.
DIRECT_REGISTERS = 256
# After this many further mmas, a result can be used without a stall.
RESULT_SLOTS = 2


def registers(nodes: Iterable[Node]) -> int:
    """How many registers the values of `nodes` fill."""
    return sum(ceil_div(node.type.bits, REGISTER_BITS) for node in nodes)


class Uses(NamedTuple):
    """The numbers of the first and the last mma that need a value."""

    first: int
    last: int


def scaling_work(nodes: Sequence[Node], partial_sums: Collection[Node]) -> dict[Node, int]:
    """The work that adds up partial sums, each with the number of the last mma that it needs."""
    mmas = (node for node in nodes if node.op == "mma")
    numbers = {mma: number for number, mma in enumerate(mmas) if mma in partial_sums}
    work: dict[Node, int] = {}
    for node in nodes if numbers else ():
        needed = [numbers[arg] for arg in node.args if arg in numbers]
        if needed and node.op != "mma":
            work[node] = numbers[node] = max(needed)
    return work


def uses_by_mmas(nodes: Sequence[Node], partial_sums: Collection[Node]) -> dict[Node, Uses]:
    """For each value that leads to an mma, other than through another mma.

    What a partial sum is scaled by counts as needed by the mma that completes it.
    """
    uses: dict[Node, Uses] = {}
    scaling = scaling_work(nodes, partial_sums)
    number = sum(node.op == "mma" for node in nodes)
    for node in reversed(nodes):
        own = uses.get(node)
        if node.op == "mma":
            number -= 1
            own = Uses(number, number)
        elif node in scaling:
            own = Uses(scaling[node], scaling[node])
        if own is None:
            continue
        for arg in node.args:
            other = uses.get(arg, own)
            uses[arg] = Uses(min(own.first, other.first), max(own.last, other.last))
    return uses


def following(nodes: Iterable[Node], roots: Iterable[Node]) -> set[Node]:
    """`roots`, and those of `nodes` that depend on them."""
    found = set(roots)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def take_with_inputs(
    roots: Iterable[Node], pending: set[Node], after: Mapping[Node, Sequence[Node]]
) -> list[Node]:
    """Take `roots` out of `pending`, each behind its arguments and the nodes that it is `after`."""
    order: list[Node] = []
    for root in roots:
        if root not in pending:
            continue
        pending.remove(root)
        stack = [(root, iter((*after.get(root, ()), *root.args)))]
        while stack:
            node, inputs = stack[-1]
            needed = next((each for each in inputs if each in pending), None)
            if needed is None:
                order.append(node)
                stack.pop()
            else:
                pending.remove(needed)
                stack.append((needed, iter((*after.get(needed, ()), *needed.args))))
    return order


class Order:
    """Nodes as they are issued. However it is asked, it keeps to arguments and to `after`."""

    def __init__(
        self, nodes: Iterable[Node], after: Mapping[Node, Sequence[Node]], fence: SchedulingFence
    ) -> None:
        self.pending = set(nodes)
        self.issued: list[Node] = []
        self._after = after
        self._fence = fence
        self._fenced_at = 0

    def issue(self, nodes: Iterable[Node]) -> None:
        self.issued += take_with_inputs(nodes, self.pending, self._after)

    def fence(self) -> None:
        if len(self.issued) > self._fenced_at:
            self.issued += self._fence()
            self._fenced_at = len(self.issued)
