"""The values of a loop's iterations, as seen from before, inside or after its pipelined form."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.ir.builder import constant
from rocke.ir.control import For, Loop
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Op, Value
from rocke.ir.utils import clone
from rocke.passes.staging.forecast import Forecast
from rocke.passes.staging.ring import Ring, Stage


class EarlyRead(NamedTuple):
    load: Load


# A value of the old loop's body; a load, for its token or its tile on the way to LDS; or what a
# READ step has of it.
Source = Value | Load | EarlyRead
Key = tuple[Source, int]


class Frame:
    """Iterations count from the one that the frame stands at. Before the loop, that is the first.

    What the forecast knows is computed on demand, for any iteration. All else must have been put
    into `values` by a step, or else `missing` is asked for it.
    """

    def __init__(
        self,
        ring: Ring,
        forecast: Forecast,
        values: dict[Key, Value],
        stages: dict[int, Stage],
        missing: Callable[[Key], Value],
        read_early: Collection[Op],
        count: Value | None = None,
    ) -> None:
        """`count` is the number of iterations before the frame's, which a ring with bands needs."""
        self.count = count
        self.ir = ring.ir
        self.ring = ring
        self.forecast = forecast
        self.values = values
        self._stages = stages
        self._missing = missing
        self.read_early = read_early

    def get(self, source: Source, iteration: int) -> Value:
        if isinstance(source, Value) and self.forecast.is_invariant(source):
            return source
        key = source, iteration
        if key not in self.values:
            self.values[key] = self._derive(source, iteration) or self._missing(key)
        return self.values[key]

    def _derive(self, source: Source, iteration: int) -> Value | None:
        ir, forecast, loop = self.ir, self.forecast, self.forecast.loop
        if not isinstance(source, Value):
            return None
        if source in loop.body.arguments and iteration == 0:
            return None
        if isinstance(loop, For) and source is loop.counter:
            return ir.op("add", self.get(source, 0), ir.op("mul", iteration, loop.step))
        if source in forecast.following:
            return self.get(forecast.following[source], iteration - 1)
        if not forecast.knows(source) or source.op in forecast.loaded_ahead:
            return None
        self._compute_ahead(source, iteration)
        return self.values[source, iteration]

    def _compute_ahead(self, value: Value, iteration: int) -> None:
        # In program order, so that a long chain of operations does not become deep recursion.
        for op in self.forecast.slice_of(value):
            if (op.result, iteration) not in self.values:
                copy = self.ir.add(clone(op, lambda operand: self.get(operand, iteration)))
                for old, new in zip(op.results, copy.results, strict=True):
                    self.values[old, iteration] = new

    def stage(self, iteration: int) -> Stage:
        count = self.count and self.ir.op("add", self.count, iteration)
        return self._stage(iteration)._replace(iteration=count)

    def _stage(self, iteration: int) -> Stage:
        if not self.ring.has_mbarriers:  # Then there is no phase to tell its rounds apart.
            iteration %= self.ring.stages
        if iteration not in self._stages:
            self._stages[iteration] = self.ring.following(self._stage(iteration - 1))
        return self._stages[iteration]

    def is_reached(self, iteration: int) -> Value:
        """Whether the old loop would get that far."""
        loop = self.forecast.loop
        if isinstance(loop, For):
            return self._counts_as_far(loop, iteration)
        assert isinstance(loop, Loop)
        reached = constant(True, DType.BOOL)
        for earlier in range(iteration):
            reached = self.ir.op("and", reached, self.get(loop.goes_on, earlier))
        return reached

    def _counts_as_far(self, loop: For, iteration: int) -> Value:
        """In 64 bits, where nothing wraps."""
        ir = self.ir
        numbers = (
            self.get(loop.counter, 0),
            loop.stop,
            loop.step,
            constant(iteration),
            constant(0),
        )
        now, stop, step, count, zero = (ir.op("cast", n, dtype=DType.I64) for n in numbers)
        later = ir.op("add", now, ir.op("mul", step, count))
        backwards = ir.op("and", ir.op("lt", step, zero), ir.op("gt", later, stop))
        return ir.op("where", ir.op("gt", step, zero), ir.op("lt", later, stop), backwards)
