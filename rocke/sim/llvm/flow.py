"""Control-flow analyses: an order of blocks in which diverged lanes meet again, and liveness."""

from collections.abc import Mapping, Sequence

import numpy as np


def structured_order(successors: Mapping[str, Sequence[str]]) -> tuple[list[str], dict[str, str]]:
    """The reachable blocks with every loop in one piece, and the last block of each loop.

    Only back edges point backwards in this order. The first key of `successors` is the entry.
    """
    entry = next(iter(successors))
    finished: list[str] = []
    predecessors: dict[str, list[str]] = {entry: []}
    stack = [(entry, reversed(successors[entry]))]
    while stack:
        block, remaining = stack[-1]
        following = next(remaining, None)
        if following is None:
            finished.append(stack.pop()[0])
            continue
        if following not in predecessors:
            stack.append((following, reversed(successors[following])))
        predecessors.setdefault(following, []).append(block)

    rank = {block: n for n, block in enumerate(reversed(finished))}
    headers: dict[str, list[int]] = {block: [] for block in rank}
    loops: dict[str, set[str]] = {}
    for header in rank:
        work = [block for block in predecessors[header] if rank[block] >= rank[header]]
        if not work:
            continue
        body = loops[header] = {header}
        while work:
            block = work.pop()
            if block not in body and rank[block] > rank[header]:
                body.add(block)
                work += predecessors[block]
        for block in body:
            headers[block].append(rank[header])

    def position(block: str) -> list[int]:
        return [*headers[block], rank[block]]

    return sorted(rank, key=position), {h: max(body, key=position) for h, body in loops.items()}


def liveness(
    reads: Sequence[int], writes: Sequence[int], edges: Sequence[Sequence[tuple[int, int, int]]]
) -> tuple[list[int], list[int]]:
    """The vregs that are live at the start and at the end of each block, as bit sets.

    `reads` holds what a block reads before writing it. An edge is its target block, the vregs
    that its phis read and those that they write.
    """
    at_start = list(reads)
    at_end = [0] * len(reads)
    changed = True
    while changed:
        changed = False
        for block in reversed(range(len(reads))):
            live = 0
            for target, sources, destinations in edges[block]:
                live |= (at_start[target] & ~destinations) | sources
            if live != at_end[block]:
                at_end[block] = live
                changed = True
                at_start[block] = reads[block] | (live & ~writes[block])
    return at_start, at_end


def members(bit_set: int) -> list[int]:
    """The positions of the bits that are set."""
    raw_bytes = np.frombuffer(bit_set.to_bytes((bit_set.bit_length() + 7) // 8, "little"), np.uint8)
    vregs: list[int] = np.flatnonzero(np.unpackbits(raw_bytes, bitorder="little")).tolist()
    return vregs
