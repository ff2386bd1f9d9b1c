"""What a copy engine needs to know to plan one load, and the choice among the engines."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from rocke.catalog.memory import MemoryOp
from rocke.dtypes import DType
from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.lds_access import Access
from rocke.ir.memory_ops import Load
from rocke.ir.types import TileType
from rocke.layout.shared import SharedLayout
from rocke.layout.thread import Bit, ThreadLayout
from rocke.passes.context import Context
from rocke.passes.layouts import shared_layout
from rocke.passes.layouts.inference import memory_axis


class CopyPlanner(Protocol):
    def plan(self, request: CopyRequest) -> CopyPlan | None:
        """How this engine would copy the tile, or None if it cannot."""


def plan_copy(
    load: Load, context: Context, waves: int | None = None, is_for_loaders: bool = False
) -> CopyPlan:
    """The plan of the first engine that takes the load. By default all waves share the copy."""
    request = CopyRequest(load, context, waves or context.options.waves, is_for_loaders)
    plans = (context.assumptions.attempt(partial(each.plan, request)) for each in context.planners)
    return next(filter(None, plans))


class CopyRequest:
    """One load of a matrix. Its `axis` is the one along which memory is best read."""

    def __init__(
        self, load: Load, context: Context, waves: int, is_for_loaders: bool = False
    ) -> None:
        """Loader waves never patch a tile, so they take narrower vectors instead."""
        self.is_for_loaders = is_for_loaders
        self.load = load
        self.context = context
        self.assumptions = context.assumptions
        self.waves = waves
        self.memref = load.memref.memref
        self.shape = load.shape
        self.bits = self.memref.dtype.bits
        self.lead = self.memref.rank - 2
        axis = memory_axis(load, context)
        self.axis = 1 if axis is None else axis
        self.is_contiguous = self.assumptions.unit_axis(self.memref) == self.lead + self.axis
        in_bytes = shared_layout.row_major(self.shape, self.bits, self.axis).in_bytes()
        self.units = TileType(DType.U8 if self.bits < 8 else self.memref.dtype, in_bytes.shape)
        self.readers = [load.result.layout, *load.readers] if load.result.layout else []
        self.shared_axis = self._shared_axis()

    @property
    def has_indexed_rows(self) -> bool:
        return self.load.rows is not None

    @property
    def extents(self) -> tuple[int, ...] | None:
        """How far the tile reaches along each axis of the memref; None if it may be anywhere."""
        return None if self.has_indexed_rows else (1,) * self.lead + self.shape

    @property
    def rows(self) -> int:
        return self.shape[1 - self.axis]

    @property
    def row_bytes(self) -> int:
        return self.units.shape[self.axis] * self.memref.unit_bytes

    @property
    def thread_bits(self) -> int:
        return self.context.lane_bits + trailing_zeros(self.waves)

    def _shared_axis(self) -> int:
        """The readers' own axis, unless an instruction can transpose as it reads."""
        if operand := self.load.operand:
            return self.axis if operand.can_transpose(self.load) else operand.k_axis
        if self.is_for_loaders and self.memref.is_of_blocks:
            return self.axis
        across = 1 - self.axis
        are_across = (
            self._wanted_axis(reader) == across and not self._transposed_read(reader)
            for reader in self.readers
        )
        return across if all(are_across) else self.axis

    def _wanted_axis(self, reader: ThreadLayout) -> int:
        return reader.packed[0][0] if reader.packed and self.bits >= 8 else self.axis

    def _transposed_read(self, reader: ThreadLayout) -> Access | None:
        suits = self.bits == shared_layout.TRANSPOSED_READ_BITS and self.is_contiguous
        if not suits or self._wanted_axis(reader) == self.axis:
            return None
        as_in_memory = shared_layout.row_major(self.shape, self.bits, self.axis)
        if read := self._matrix_read(as_in_memory, reader):
            return read
        reads = (
            shared_layout.transposed_access(self.shape, self.axis, reader, instruction)
            for instruction in self.context.instructions("transposed_read")
        )
        return next(filter(None, reads), None)

    def _matrix_read(self, shared: SharedLayout, reader: ThreadLayout) -> Access | None:
        return shared_layout.matrix_access(shared, reader, self.context.instructions("matrix_read"))

    def _widest_read(self, shared: SharedLayout, reader: ThreadLayout) -> Access:
        plain, matrices = (
            shared_layout.plain_access(shared, reader),
            self._matrix_read(shared, reader),
        )
        is_wider = matrices and len(matrices.vector_bits) > len(plain.vector_bits)
        return matrices if matrices and is_wider else plain

    def reads(self, shared: SharedLayout) -> list[Access]:
        """How threads read the tile for each reader. A matrix instruction that does is none."""
        return [
            self._transposed_read(reader) or self._widest_read(shared, reader)
            for reader in self.readers
        ]

    def best_layout(self, *writes: Access, keeps_rows: bool = False) -> SharedLayout:
        """The layout in LDS for an engine that can write any."""
        target, matrix = self.context.target, (self.shape, self.bits, self.shared_axis)
        if operand := self.load.operand:
            span_bytes = operand.span_bytes(self.load, self.shared_axis)
            return shared_layout.hardware_swizzled(*matrix, span_bytes)
        if self.bits == 6:
            shared = shared_layout.row_major(*matrix)
            return shared_layout.padded(shared, self.reads(shared), target)
        shared = shared_layout.in_panels(*matrix)
        return shared_layout.swizzled(shared, [*self.reads(shared), *writes], target, keeps_rows)

    def allows_async_copy(self, reach: tuple[int, ...] | None = None) -> bool:
        """What every asynchronous engine needs: rows that reach LDS as they lie in memory.

        Its offsets must span the tile, unless it gives another `reach`.
        """
        return (
            self.context.options.async_copies
            and self.is_contiguous
            and self.shared_axis == self.axis
            and self.context.has_short_offsets(self.memref, reach or self.extents)
        )

    def starts_on(self, size_bytes: int) -> bool:
        vector = max(size_bytes // self.memref.unit_bytes, 1)
        known = self.load.known[self.lead + self.axis]
        return known.is_multiple_of(self.memref.elements_in(vector))

    def is_aligned(self, size_bytes: int, address_bytes: int | None = None) -> bool:
        """Whether rows are whole vectors of this size, at addresses that are multiples of it."""
        return (
            self.row_bytes % size_bytes == 0
            and self.starts_on(size_bytes)
            and self.assumptions.aligned(self.memref, address_bytes or size_bytes)
        )

    def is_exact(self, vector: int) -> bool:
        """Whether no vector of this many units can cross an edge of the tensor."""
        axis, elements = self.lead + self.axis, self.memref.elements_in(vector)
        starts_well = self.load.known[axis].is_multiple_of(elements)
        if self.load.extents and self.load.extents[self.axis] % elements:
            return False
        return starts_well and self.assumptions.divisible(self.memref, axis, elements)

    def fills_threads(self, size_bytes: int) -> bool:
        """Whether at least half of the threads get a vector of this size."""
        spreadable_bytes = power_of_two_part(self.units.size) * self.memref.unit_bytes
        return 2 * spreadable_bytes >= (size_bytes << self.thread_bits)

    def bit_order(self, vector: int, row_bits: int = 0) -> list[Bit]:
        """The bits of the tile's units in the order of a panelled layout.

        Those within a vector are left out, as are the lowest `row_bits` of the rows.
        """
        units, first = self.units, trailing_zeros(vector)
        along = [(self.axis, bit) for bit in range(first, trailing_zeros(units.shape[self.axis]))]
        across = [(1 - self.axis, bit) for bit in range(row_bits, trailing_zeros(self.rows))]
        panel_bytes = shared_layout.in_panels(units.shape, units.dtype.bits, self.axis).panel_bytes
        in_panel = max(trailing_zeros(panel_bytes // self.memref.unit_bytes) - first, 0)
        return along[:in_panel] + across + along[in_panel:]

    def planned(
        self,
        instruction: MemoryOp | None,
        shared: SharedLayout,
        vector: int = 1,
        layout: ThreadLayout | None = None,
        forward_axes: Sequence[int] = (),
    ) -> CopyPlan:
        """Along `forward_axes` of the memref, the engine needs an origin that is not negative."""
        unproved = tuple(axis for axis in forward_axes if not self.load.known[axis].non_negative)
        reads = self.reads(shared)
        plan = CopyPlan(
            instruction=instruction,
            shared=shared,
            read=next(iter(reads), None),
            units=self.units,
            axis=self.axis,
            vector=vector,
            layout=layout or ThreadLayout(()),
            waves=self.waves,
            exact=self.is_exact(vector) and not unproved,
            known=self.load.known,
            forward_axes=unproved,
            extents=self.load.extents,
            other_reads=tuple(zip(self.load.readers, reads[1:], strict=True)),
        )
        is_rolled = plan.has_many_narrow_accesses and not self.has_indexed_rows
        return plan._replace(is_rolled=True, exact=False) if is_rolled else plan
