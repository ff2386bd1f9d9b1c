"""What lowering leaves for the scheduler to decide in an overlapped loop."""

from __future__ import annotations

from typing import NamedTuple

from rocke.ir.lane import Node


class CopyWait(NamedTuple):
    counter: str
    pending: int


class Freedom:
    def __init__(self) -> None:
        # Barriers and waits that order only accesses to LDS, so that all else may cross them.
        self.syncs: set[Node] = set()
        # Those that wait for copies. A later copy may move behind one, which then counts one fewer.
        self.waits: dict[Node, CopyWait] = {}
        # Those after which an equal share of the mmas must run.
        self.turns: set[Node] = set()
        # For a vector that is read from LDS, the same vector from an earlier read.
        self.earlier: dict[Node, Node] = {}
        # The mmas that complete a partial sum, which vector work then adds to an accumulator.
        self.partial_sums: set[Node] = set()
        # Those that end a sum for which vector work widens an operand.
        self.widening: set[Node] = set()
