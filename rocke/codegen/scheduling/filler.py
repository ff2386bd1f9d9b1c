"""Hands out the work that is neither an mma nor an access, to fill the gaps between mmas."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from rocke.codegen.scheduling.costs import Costs
from rocke.codegen.scheduling.order import RESULT_SLOTS, following, take_with_inputs
from rocke.ir.lane import Node


class Filler:
    """Arithmetic on floats goes as early as it can. Addresses, masks and operands would only hold
    registers meanwhile, so they go as late as they can.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        accesses: Sequence[Sequence[Node]],
        yields: Collection[Node],
        read_ahead: Collection[Node],
        scaling: Mapping[Node, int],
        costs: Costs,
    ) -> None:
        """`accesses` has those of each slot, with the syncs. Slot n is in front of mma n.

        `read_ahead` has the reads of the iteration before.
        `scaling` has the work on partial sums, each with the number of its mma.
        """
        self.costs = costs
        mmas = [node for node in nodes if node.op == "mma"]
        self.ready_at = {mma: slot + RESULT_SLOTS for slot, mma in enumerate(mmas, 1)}
        for slot, in_slot in enumerate(accesses):
            self.ready_at |= dict.fromkeys(in_slot, slot + 1)
        work = [node for node in nodes if node not in self.ready_at]
        self.cycles = {node: costs.issue(node) for node in work}
        self.free = self._free_cycles(mmas, accesses, costs)
        self.deadlines = _deadlines(work, mmas, accesses, scaling)
        floats = following(work, (node for node in (*mmas, *work) if node.type.is_float))
        reads = [*read_ahead, *(node for node in nodes if node.effect == "read")]
        from_reads = following(work, reads)
        wanted = {*self.deadlines, *yields, *floats, *from_reads}
        self.queue = self._in_order(work, mmas, wanted)
        # The oldest partial sum goes first, so that few hold registers.
        self.queue.sort(key=lambda node: scaling.get(node, -1))
        late = (node for node in self.deadlines if node in from_reads or node not in floats)
        self.not_before = self._latest_slots(list(late))
        self.debt = 0.0

    def _free_cycles(
        self, mmas: list[Node], accesses: Sequence[Sequence[Node]], costs: Costs
    ) -> list[float]:
        """For each slot. If there is too much to hide, every one gets an even share."""
        counts = (sum(node.effect != "ordered" for node in slot) for slot in accesses)
        taken = [costs.access * count for count in counts]
        even = (sum(self.cycles.values()) + sum(taken)) / len(mmas)
        gaps = [0, *(max(costs.hidden(mma), even) for mma in mmas)]
        return [gap - cycles for gap, cycles in zip(gaps, taken, strict=True)]

    def _in_order(self, work: list[Node], mmas: list[Node], wanted: set[Node]) -> list[Node]:
        """First what mmas and accesses need, in that order; then the rest as the program has it.

        Work that needs no mma goes right behind its inputs, so that their registers are soon free.
        What is not `wanted` for itself comes along with its first user.
        """
        places = {node: place for place, node in enumerate(self.deadlines)}
        places |= dict.fromkeys(mmas, len(places))
        on_demand = set(work) - wanted
        for node in (node for node in work if node not in self.deadlines):
            places[node] = max((places.get(arg, -1) for arg in node.args), default=-1)
            if node in wanted:
                brought = take_with_inputs(node.args, on_demand, {})
                self.cycles[node] += sum(self.cycles[each] for each in brought)
        rest = (node for node in work if node in wanted and node not in self.deadlines)
        return sorted([*self.deadlines, *rest], key=places.__getitem__)

    def _latest_slots(self, nodes: list[Node]) -> dict[Node, int]:
        slots, slot, free = {}, len(self.free) - 1, list(self.free)
        for node in reversed(nodes):
            slot = max(min(slot, self.deadlines[node] - 1), 0)
            while slot > 0 and free[slot] < self.cycles[node]:
                slot -= 1
            free[slot] -= self.cycles[node]
            slots[node] = slot
        return slots

    def for_slot(self, slot: int, pending: set[Node]) -> list[Node]:
        free, chosen = self.free[slot] + self.debt, []
        self.queue = [node for node in self.queue if node in pending]
        waiting = set(self.queue)
        for node in self.queue:
            if free <= 0:
                break
            if self.not_before.get(node, 0) > slot or not waiting.isdisjoint(node.args):
                continue
            if all(self.ready_at.get(arg, 0) <= slot for arg in node.args):
                chosen.append(node)
                waiting.remove(node)
                free -= self.cycles[node]
                self.ready_at[node] = slot + self.costs.has_latency(node)
        self.debt = min(free, 0)
        return chosen


def _deadlines(
    work: list[Node],
    mmas: list[Node],
    accesses: Sequence[Sequence[Node]],
    scaling: Mapping[Node, int],
) -> dict[Node, int]:
    """The slot that first needs each node, in the order of those slots."""
    pending = set(work) - scaling.keys()
    users = [[*in_slot, *mmas[slot : slot + 1]] for slot, in_slot in enumerate(accesses)]
    for node, number in scaling.items():
        users[min(number + 1 + RESULT_SLOTS, len(mmas))].append(node)
    deadlines: dict[Node, int] = {}
    for slot, in_slot in enumerate(users):
        inputs = (arg for user in in_slot for arg in user.args)
        deadlines |= dict.fromkeys(take_with_inputs(inputs, pending, {}), slot)
    return deadlines
