"""The steps by which a group of loads moves through a ring of LDS buffers.

These are the `stage.*` operations. A `slot` is the byte offset of one step's buffers in the ring.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocke.dtypes import DType
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.nodes import Block, Op, Value
from rocke.ir.types import BUFFERS
from rocke.passes.context import Context
from rocke.passes.scales.memrefs import memref_size
from rocke.passes.staging.copy_plan import Staging, elements_in, plan_staging

Origins = Sequence[Sequence[Value]]
_SIGNAL_BYTES = 8


class Advance(NamedTuple):
    """Copies read `trips` steps past their origins, where the same cells are inside the tensor."""

    trips: Value
    steps: Sequence[tuple[int, ...]]
    zero: Value
    """Zero, but to LLVM a new value in each run. Masks that depend on it are not hoisted out of
    the outer loop, where they would hold registers all through the inner one."""


class StagedLoads:
    def __init__(
        self, ir: IRBuilder, loads: list[Op], context: Context, slots: int | None = None
    ) -> None:
        """By default there is a slot for each stage that registers do not hold."""
        self.ir, self.loads, self.context = ir, list(loads), context
        self.in_trip = False  # Whether reads and copies now belong to one trip of a pipeline.
        self.memrefs = [load.operands[0] for load in loads]
        self.stagings = [plan_staging(load, context) for load in loads]
        self.async_copies = sum(staging.async_copies for staging in self.stagings)
        self.slots = slots or context.options.stages - (not self.async_copies)
        self.arrivals = sum(staging.signals for staging in self.stagings)
        self.offsets, end = [], 0
        for staging in self.stagings:
            self.offsets.append(_aligned(end, staging.shared.alignment_bytes))
            end = self.offsets[-1] + staging.size_bytes
        alignment = max(staging.shared.alignment_bytes for staging in self.stagings)
        self.signal_offset = end
        self.slot_bytes = _aligned(end + _SIGNAL_BYTES * bool(self.arrivals), alignment)
        self.signals = tuple(
            slot * self.slot_bytes + end for slot in range(self.slots * bool(self.arrivals))
        )
        # Hardware that reads LDS by itself, or refills it, sees ordinary stores only after a fence.
        self.fences_stores = any(
            s.shared.has_hardware_swizzle and not (s.signals and s.exact) for s in self.stagings
        )
        attrs = {"alignment": alignment, "signals": self.signals, "arrivals": self.arrivals}
        attrs |= {"slots": self.slots, "copies": self.async_copies - self.arrivals}
        self.buffers = ir.unchecked(
            "stage.allocate", [], BUFFERS, bytes=self.slots * self.slot_bytes, **attrs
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
        pairs = enumerate(self.stagings)
        return [i for i, s in pairs if (s.instruction is None) == by_registers and not s.is_rolled]

    def issue(
        self,
        origins: Origins,
        slot: Value,
        advance: Advance | None = None,
        needed: Value | None = None,
    ) -> list[Value]:
        """Start one step. Returns the tiles that come through registers, for `commit`.

        Those go first, so that waiting for them leaves this step's copies in flight. Copies that
        signal start only if `needed`, since nothing else would wait for them.
        """
        fetched = []
        for index in self._indices(by_registers=True) + self._indices(by_registers=False):
            staging, memref, origin = self.stagings[index], self.memrefs[index], origins[index]
            source = [
                memref,
                *((advance.trips, advance.zero) if advance else [constant(0)] * 2),
                *origin,
            ]
            step = advance.steps[index] if advance else None
            if staging.signals:
                operands = [
                    self.buffers,
                    slot,
                    memref,
                    needed or constant(True, DType.BOOL),
                    *origin,
                ]
                self._emit("stage.signalling_copy", index, operands, signal=self.signal_offset)
            elif staging.instruction:
                self._emit(
                    "stage.copy",
                    index,
                    [self.buffers, slot, *source],
                    step=step,
                    in_trip=self.in_trip,
                )
            else:
                fetched.append(self._emit("stage.fetch", index, source, step=step).result)
                self.context.layouts[fetched[-1]] = staging.copier
        return fetched

    def commit(self, fetched: Sequence[Value], slot: Value, movable: bool = False) -> None:
        """The writes are `movable` if nothing touches their slot before the next barrier."""
        for index, tile in zip(self._indices(by_registers=True), fetched, strict=True):
            self._emit("stage.write", index, [self.buffers, slot, tile], movable=movable)

    def await_signal(self, slot: Value, phase: Value) -> None:
        """`phase` flips each time that the ring comes round."""
        if self.arrivals:
            self.ir.unchecked("stage.await", [self.buffers, slot, phase], offset=self.signal_offset)

    def publish(self, pending: int) -> None:
        """Make all but the last `pending` steps visible to every wave."""
        copies = pending * self.async_copies if self.async_copies else None
        self.ir.unchecked("stage.barrier", [], copies=copies, fences_stores=self.fences_stores)

    def crosses_edge(self, index: int, origin: Sequence[Value]) -> Value:
        """Whether the tensor ends inside one of this tile's granules."""
        ir, staging, memref = self.ir, self.stagings[index], self.memrefs[index]
        if staging.is_rolled:
            return constant(True, DType.BOOL)
        axis, extent = memref.memref.rank - 2 + staging.axis, staging.shared.shape[staging.axis]
        left = ir.op("sub", memref_size(memref, axis), origin[axis])
        cut = ir.op("ne", ir.op("mod", left, elements_in(memref.memref, staging.granule)), 0)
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
                        [self.buffers, slot, self.memrefs[index], *origins[index]],
                    )
            ir.control("if", [needed], [patching, Block()])

    def turn_into_read(self, load: Op, slot: Value) -> None:
        index = self.loads.index(load)
        staging: Staging = self.stagings[index]
        load.name, load.operands = "stage.read", [self.buffers, slot]
        operand = load.attrs.get("operand")
        load.attrs = {"staging": staging, "offset": self.offsets[index], "in_trip": self.in_trip}
        load.attrs |= {"operand": operand} if operand else {}

    def release(self, copies_in_flight: bool = False) -> None:
        drain = copies_in_flight and self.async_copies > self.arrivals
        self.ir.unchecked("stage.release", [self.buffers], drain=drain, signals=self.signals)


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment
