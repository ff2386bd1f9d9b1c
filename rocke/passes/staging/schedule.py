"""What each iteration of a pipelined loop does, as data."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

from rocke.ir.nodes import Op

_ITERATIONS_TO_SETTLE = 3


class Action(Enum):
    COPY = auto()
    """Start loads: to LDS, or into registers."""
    LOAD = auto()
    """Load vectors, such as indices, into registers."""
    WRITE = auto()
    """Write those to LDS that went into registers."""
    WAIT = auto()
    """Wait for those that went to LDS."""
    PATCH = auto()
    """Fill in their vectors that an edge of the tensor cuts."""
    BARRIER = auto()
    TURN = auto()
    """Between two barriers, run a share of the mmas that follow, while other waves use memory."""
    READ = auto()
    """Offer loads' buffers for reading. Their COMPUTE step reads what has not been read here."""
    REREAD = auto()
    """Read loads' buffers in other layouts. Its operations are conversions of those loads."""
    COMPUTE = auto()
    """Run operations of the loop's body. A load of the ring reads its buffer."""
    START = auto()
    """Start asynchronous mmas as one group, and do not wait for them."""
    FINISH = auto()
    """Wait until at most `amount` groups run. The step's mmas must then be done."""
    PRIORITY = auto()
    """Set the waves' priority to `amount`."""


class Waves(NamedTuple):
    first: int
    size: int


class Step(NamedTuple):
    action: Action
    ops: Sequence[Op] = ()
    ahead: int = 0
    """In iteration i of the new loop, the step works on iteration i + ahead of the old one."""
    waves: Waves | None = None
    """The waves that take the step, if not all."""
    amount: int = 0


class Schedule(NamedTuple):
    """Steps that are ahead also run before the loop, to fill the pipeline, and past its end.

    Whatever one step leaves for another that is less far ahead is carried between iterations.
    """

    stages: int
    """Of the ring."""
    steps: Sequence[Step]
    before: Sequence[Step] = ()
    """Steps to take once, when the pipeline is full."""
    after: Sequence[Step] = ()
    overlaps: bool = False
    """Whether the barriers and waits may move in among the instructions of the mmas."""

    def of(self, *actions: Action) -> list[Step]:
        return [step for step in self.steps if step.action in actions]

    def unpublished(self) -> tuple[int, int]:
        """For how many iterations a load's copies may lack their wait or the barrier after it.

        The first number holds while the ring is read, and the second at any time.
        """
        loads = {op for step in self.of(Action.COPY) for op in step.ops}
        started: dict[Op, int] = {}
        arrived: dict[Op, int] = {}
        published: dict[Op, int] = {}
        at_reads = at_peak = 1
        is_read = False
        for iteration, step in product(range(_ITERATIONS_TO_SETTLE), self.steps):
            reached = dict.fromkeys(loads.intersection(step.ops), iteration + step.ahead)
            if step.action is Action.COPY:
                started |= reached
            elif step.action is Action.WAIT:
                arrived |= reached
            elif step.action in (Action.COMPUTE, Action.READ) and reached:
                is_read = True
            elif step.action in (Action.BARRIER, Action.TURN):
                counts = [started[op] - published[op] for op in published if op in started]
                at_peak = max([at_peak, *counts])
                at_reads = max([at_reads, *counts]) if is_read else at_reads
                published, is_read = dict(arrived), False
        return at_reads, at_peak
