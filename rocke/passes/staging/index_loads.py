"""Loads indices an iteration before the copies that need them, where they change in a loop."""

from __future__ import annotations

from collections.abc import Mapping

from rocke.ir.control import AnyLoop, Loop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.memory_ops import Gather, Load
from rocke.ir.nodes import Op, Value
from rocke.ir.utils import inputs
from rocke.layout.lane import REGISTER_BITS
from rocke.passes.staging.forecast import Forecast, is_vector
from rocke.passes.staging.residency import bits_per_lane
from rocke.passes.staging.schedule import Action, Schedule, Step

# A lane holds such a vector twice over, or more often.
_MOST_BITS = 16 * REGISTER_BITS


def vector_loads(loop: AnyLoop, plans: Mapping[Load, CopyPlan]) -> list[Op]:
    """The loads of vectors that can start early, in a loop whose indexed rows change.

    Besides the indices, these are such as one scale for each row.
    """
    if not any(load.rows and load.rows.op in loop.body.ops for load in plans):
        return []
    forecast = Forecast(loop)
    # What decides the next iteration's scalars cannot be ahead of them.
    decisive = [value for own, value in forecast.following.items() if forecast.knows(own)]
    decisive += [loop.goes_on] if isinstance(loop, Loop) and forecast.knows(loop.goes_on) else []
    recurrent = {op for value in decisive for op in forecast.slice_of(value)}
    return [
        op
        for op in loop.body.ops
        if isinstance(op, Load | Gather)
        and is_vector(op.result)
        and op not in plans
        and bits_per_lane(op.result) <= _MOST_BITS
        and op not in recurrent
        and forecast.leaves_alone(op)
        and all(map(forecast.knows, op.operands))
    ]


def with_vectors_ahead(schedule: Schedule, loop: AnyLoop, loads: list[Op]) -> Schedule:
    """Each of these loads starts an iteration before its first use, in front of the copies.

    Loads return in order, so the wait for it then leaves that iteration's copies in flight.
    """
    steps = schedule.steps
    in_steps: dict[Op, int] = {}
    for step in steps:
        for op in step.ops:
            in_steps[op] = max(in_steps.get(op, 0), step.ahead)
    wanted: dict[Value, int] = {}
    first = []
    for op in reversed(loop.body.ops):
        ahead = max([in_steps.get(op, 0), *(wanted.get(value, 0) for value in op.results)])
        if op in loads:
            ahead += 1
            first.append(Step(Action.LOAD, [op], ahead))
        for value in inputs(op):
            wanted[value] = max(wanted.get(value, 0), ahead)
    # A wait that opens the iteration would be for these loads too, since it counts only copies.
    opening = (Action.PATCH, Action.WAIT, Action.BARRIER)
    start = next(at for at, step in enumerate(steps) if step.action not in opening)
    return schedule._replace(steps=[*steps[:start], *first, *steps[start:]])
