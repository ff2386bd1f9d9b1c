"""The steps by which a group of loads moves through a ring of LDS buffers.

These are the `stage.*` operations. A `slot` is the byte offset of one step's buffers in the ring.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.nodes import Block, Op, Value
from rocke.ir.types import BUFFERS
from rocke.passes.context import Context
from rocke.passes.planes import plane_size
from rocke.passes.staging_plan import Staging, elements_in, plan_staging

Origins = Sequence[Sequence[Value]]


class Advance(NamedTuple):
    """Copies read `trips` steps past their origins, where the same cells are inside the tensor."""

    trips: Value
    steps: Sequence[tuple[int, ...]]


class StagedLoads:
    def __init__(
        self, ir: IRBuilder, loads: list[Op], context: Context, slots: int | None = None
    ) -> None:
        """By default there is a slot for each stage that registers do not hold."""
        self.ir, self.loads, self.context = ir, list(loads), context
        self.in_trip = False  # Whether reads and copies now belong to one trip of a pipeline.
        self.planes = [load.operands[0] for load in loads]
        self.stagings = [plan_staging(load, context) for load in loads]
        *self.offsets, self.slot_bytes = accumulate(
            (s.size_bytes for s in self.stagings), initial=0
        )
        self.async_copies = sum(staging.async_copies for staging in self.stagings)
        self.slots = slots or context.options.stages - (not self.async_copies)
        self.buffers = ir.unchecked(
            "stage.allocate", [], BUFFERS, bytes=self.slots * self.slot_bytes
        ).result

    def _emit(self, name: str, index: int, operands: Sequence[Value], **attrs: object) -> Op:
        staging, at, self.ir.at = self.stagings[index], self.ir.at, self.loads[index].at
        type = staging.cells if name == "stage.fetch" else None
        op = self.ir.unchecked(
            name, operands, type, staging=staging, offset=self.offsets[index], **attrs
        )
        self.ir.at = at
        return op

    def _indices(self, by_registers: bool) -> list[int]:
        return [i for i, s in enumerate(self.stagings) if (s.instruction is None) == by_registers]

    def issue(self, origins: Origins, slot: Value, advance: Advance | None = None) -> list[Value]:
        """Start one step. Returns the tiles that come through registers, for `commit`.

        Those go first, so that waiting for them leaves this step's copies in flight.
        """
        fetched = []
        for index in self._indices(by_registers=True) + self._indices(by_registers=False):
            source = [
                self.planes[index],
                advance.trips if advance else constant(0),
                *origins[index],
            ]
            step = advance.steps[index] if advance else None
            if self.stagings[index].instruction:
                self._emit(
                    "stage.copy",
                    index,
                    [self.buffers, slot, *source],
                    step=step,
                    in_trip=self.in_trip,
                )
            else:
                fetched.append(self._emit("stage.fetch", index, source, step=step).result)
                self.context.layouts[fetched[-1]] = self.stagings[index].copier
        return fetched

    def commit(self, fetched: Sequence[Value], slot: Value) -> None:
        for index, tile in zip(self._indices(by_registers=True), fetched, strict=True):
            self._emit("stage.write", index, [self.buffers, slot, tile])

    def publish(self, pending: int) -> None:
        """Make all but the last `pending` steps visible to every wave."""
        copies = pending * self.async_copies if self.async_copies else None
        self.ir.unchecked("stage.barrier", [], copies=copies)

    def crosses_edge(self, index: int, origin: Sequence[Value]) -> Value:
        """Whether the tensor ends inside one of this tile's granules."""
        ir, staging, plane = self.ir, self.stagings[index], self.planes[index]
        axis, extent = plane.plane.rank - 2 + staging.axis, staging.shared.shape[staging.axis]
        left = ir.op("sub", plane_size(plane, axis), origin[axis])
        cut = ir.op("ne", ir.op("mod", left, elements_in(plane.plane, staging.granule)), 0)
        return ir.op("and", cut, ir.op("and", ir.op("gt", left, 0), ir.op("lt", left, extent)))

    def patch(self, origins: Origins, slot: Value) -> None:
        """Where a granule crosses an edge, fill in the part of it that is inside the tensor."""
        ir, needed = self.ir, constant(False, DType.BOOL)
        ragged = [index for index, staging in enumerate(self.stagings) if not staging.exact]
        for index in ragged:
            needed = ir.op("or", self.crosses_edge(index, origins[index]), needed)
        if ragged:
            with ir.inside(Block()) as patching:
                self.publish(pending=0)
                for index in ragged:
                    self._emit(
                        "stage.patch",
                        index,
                        [self.buffers, slot, self.planes[index], *origins[index]],
                    )
            ir.control("if", [needed], [patching, Block()])

    def turn_into_read(self, load: Op, slot: Value) -> None:
        index = self.loads.index(load)
        staging: Staging = self.stagings[index]
        load.name, load.operands = "stage.read", [self.buffers, slot]
        load.attrs = {"staging": staging, "offset": self.offsets[index], "in_trip": self.in_trip}

    def release(self, copies_in_flight: bool = False) -> None:
        self.ir.unchecked(
            "stage.release", [self.buffers], drain=copies_in_flight and self.async_copies > 0
        )
