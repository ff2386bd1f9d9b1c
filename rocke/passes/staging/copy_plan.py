"""Decides how one load travels through LDS: the copy instruction, the layout and the reads."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from rocke.catalog.memory import MemoryOp
from rocke.dtypes import DType
from rocke.integers import power_of_two_part, trailing_zeros
from rocke.ir.lds_access import Access
from rocke.ir.nodes import Op
from rocke.ir.types import MemRefType, TileType
from rocke.layout.shared import VECTOR_BYTES, SharedLayout
from rocke.layout.thread import Bit, ThreadLayout, from_bits
from rocke.passes.analysis import Known
from rocke.passes.context import Context
from rocke.passes.layouts import shared_layout
from rocke.passes.layouts.assign import memory_axis
from rocke.passes.mma.lds_operands import LdsOperand, shaped

# A tensor copy encodes an interval of 8 bytes, and a padding of 4, as zero. With just one of the
# two fields zero, the manual calls the result unpredictable (CDNA5, 10.11.2).
_SMALLEST_PAD_INTERVAL_BYTES = 16
_TENSOR_PADDINGS_BYTES = (0, 8, 12, 16, 32, 64)
_CANONICAL_PANELS_BYTES = (128, 64, 32, 16)
_SWIZZLE_ROWS = 8
_MOST_MAP_AXES = 5
_WORD_BYTES = 4  # Wider buffer loads need only this alignment.
_MOST_NARROW_ACCESSES = 64


class Staging(NamedTuple):
    """Copies count in cells: bytes for packed elements, and otherwise elements."""

    shared: SharedLayout
    read: Access | None
    """None where a matrix instruction reads LDS by itself."""
    cells: TileType
    axis: int
    """The axis of the tile along which a copy moves several cells at once."""
    granule: int
    """That number of cells. A granule that crosses the tensor's edge is copied as zeros."""
    copier: ThreadLayout
    instruction: MemoryOp | None
    """An asynchronous copy, or None to go through registers."""
    exact: bool
    """Whether no granule can cross an edge, so that none needs patching."""
    known: tuple[Known, ...]

    @property
    def is_rolled(self) -> bool:
        """With too many narrow accesses to hold, a loop copies the cells when they are needed."""
        accesses = prod(self.copier.local_shape(self.cells.shape)) // self.granule
        is_narrow = self.granule * self.cells.dtype.bits < 8 * VECTOR_BYTES
        return self.instruction is None and is_narrow and accesses > _MOST_NARROW_ACCESSES

    @property
    def size_bytes(self) -> int:
        """Threads that have nothing to copy get a spare area, which saves a branch."""
        unit = self.shared.alignment_bytes
        size = -(-self.shared.size_bytes // unit) * unit
        return size << self.copier.copies_mask.bit_count()

    @property
    def signals(self) -> bool:
        """Whether its copies report to a barrier object in LDS, instead of to a counter."""
        return self.instruction is not None and self.instruction.kind == "mapped_copy"

    @property
    def async_copies(self) -> int:
        """How many asynchronous instructions each wave issues for one tile."""
        if self.instruction is None or self.instruction.kind != "direct_copy":
            return int(self.instruction is not None)
        return prod(self.copier.local_shape(self.cells.shape)) // self.granule

    def __str__(self) -> str:
        return f"{self.instruction.mnemonic if self.instruction else 'registers'} to {self.shared}"


def cell_bytes(memref: MemRefType) -> int:
    return max(memref.dtype.bits // 8, 1)


def elements_in(memref: MemRefType, cells: int) -> int:
    """The fewest elements that fill a whole number of runs of `cells`."""
    return cells if memref.dtype.bits >= 8 else cells * 8 // power_of_two_part(memref.dtype.bits)


def box_rows(rows: int, instruction: MemoryOp) -> int:
    most = instruction.max_offset
    return rows if rows <= most else min(power_of_two_part(rows), most)


def plan_staging(load: Op, context: Context) -> Staging:
    planner = _Planner(load, context)
    asynchronous = context.options.async_copies and planner.may_copy_async()
    return (
        asynchronous and (planner.by_map() or planner.by_tensor_copy() or planner.directly())
    ) or planner.by_registers()


class _Planner:
    def __init__(self, load: Op, context: Context) -> None:
        self.context, self.assumptions, self.memref = (
            context,
            context.assumptions,
            load.operands[0].memref,
        )
        self.known: tuple[Known, ...] = load.attrs["known"]
        (dtype, self.shape), self.reader = shaped(load.result), context.layouts.get(load.result)
        self.operand: LdsOperand | None = load.attrs.get("operand")
        self.bits, self.lead = dtype.bits, self.memref.rank - 2
        self.extents = (1,) * self.lead + self.shape
        axis = memory_axis(load, context)
        self.axis = 1 if axis is None else axis
        self.contiguous = self.assumptions.unit_axis(self.memref) == self.lead + self.axis
        cells = shared_layout.row_major(self.shape, self.bits, self.axis).in_bytes().shape
        self.cells = TileType(DType.U8 if self.bits < 8 else dtype, cells)

        self.transposed: Access | None = None
        self.shared_axis = self._shared_axis()

    def _shared_axis(self) -> int:
        """The reader's own axis, unless an instruction can transpose as it reads."""
        if self.reader is None:
            assert self.operand
            atom, role, k_axis = self.operand
            wide_enough = self._atom_span_bytes(self.axis) > VECTOR_BYTES
            return (
                self.axis
                if wide_enough and atom.signature.encodes(f"{role}_transposed")
                else k_axis
            )
        wanted = self.reader.packed[0][0] if self.reader.packed and self.bits >= 8 else self.axis
        if wanted != self.axis and self.bits == 16 and self.contiguous:
            for instruction in self.context.instructions("transposed_read"):
                self.transposed = shared_layout.transposed_access(
                    self.shape, self.axis, self.reader, instruction
                )
        return self.axis if self.transposed else wanted

    def _atom_span_bytes(self, axis: int) -> int:
        """Along K a matrix instruction may start inside a panel; along M or N it must not."""
        assert self.operand
        atom, role, k_axis = self.operand
        span = self.shape[axis] if axis == k_axis else atom.m if role == "a" else atom.n
        return power_of_two_part(span) * self.bits // 8

    def _read(self, shared: SharedLayout) -> Access | None:
        if self.reader is None:
            return None
        return self.transposed or shared_layout.plain_access(shared, self.reader)

    def _reads(self, shared: SharedLayout) -> list[Access]:
        return [*filter(None, [self._read(shared)])]

    def _staging(
        self, shared: SharedLayout, granule: int, copier: ThreadLayout, op: MemoryOp | None
    ) -> Staging:
        axis, elements = self.lead + self.axis, elements_in(self.memref, granule)
        exact = self.known[axis].is_multiple_of(elements) and self.assumptions.divisible(
            self.memref, axis, elements
        )
        parts = self._read(shared), self.cells, self.axis, granule, copier, op, exact, self.known
        staging = Staging(shared, *parts)
        return staging._replace(exact=False) if staging.is_rolled else staging

    def _laid_out(self, *others: Access) -> SharedLayout:
        target, make = self.context.target, (self.shape, self.bits, self.shared_axis)
        if self.operand:
            return shared_layout.hardware_swizzled(*make, self._atom_span_bytes(self.shared_axis))
        if self.bits == 6:
            shared = shared_layout.row_major(*make)
            return shared_layout.padded(shared, self._reads(shared), target)
        shared = shared_layout.in_panels(*make)
        return shared_layout.swizzled(shared, [*self._reads(shared), *others], target)

    def may_copy_async(self) -> bool:
        in_order = self.contiguous and self.shared_axis == self.axis
        return in_order and self.context.has_short_offsets(self.memref, self.extents)

    def _starts_on(self, size_bytes: int) -> bool:
        granule = max(size_bytes // cell_bytes(self.memref), 1)
        return self.known[self.lead + self.axis].is_multiple_of(elements_in(self.memref, granule))

    def _is_aligned(self, size_bytes: int, address_bytes: int | None = None) -> bool:
        """Whether rows are whole granules of this size, at addresses that are multiples of it."""
        whole_rows = self.cells.shape[self.axis] * cell_bytes(self.memref) % size_bytes == 0
        return (
            whole_rows
            and self._starts_on(size_bytes)
            and self.assumptions.aligned(self.memref, address_bytes or size_bytes)
        )

    def by_map(self) -> Staging | None:
        """The copy engine knows a few swizzles. Of those, the reads choose."""
        rows, make = self.shape[1 - self.axis], (self.shape, self.bits, self.axis)
        for instruction in self.context.instructions("mapped_copy"):
            fits = (
                self.memref.rank <= _MOST_MAP_AXES
                and box_rows(rows, instruction) % _SWIZZLE_ROWS == 0
            )
            if not (fits and self._is_aligned(instruction.bytes) and self._has_forward_strides()):
                continue
            if self.operand:
                layouts = [self._laid_out()]
            elif self.bits == 6:
                layouts = [shared_layout.row_major(*make)._replace(has_hardware_swizzle=True)]
            else:
                layouts = [
                    shared_layout.hardware_swizzled(*make, width)
                    for width in _CANONICAL_PANELS_BYTES
                ]
            target = self.context.target
            shared = min(layouts, key=lambda s: shared_layout.conflicts(s, self._reads(s), target))
            if shared.panel_bytes <= instruction.max_offset:
                return self._staging(shared, 1, ThreadLayout(()), instruction)
        return None

    def _has_forward_strides(self) -> bool:
        """A tile's own axes are known to; a map also holds the strides of the others."""
        axes = range(self.memref.rank)
        others = (tuple(1 + (at == axis) for at in axes) for axis in range(self.lead))
        return all(self.context.has_short_offsets(self.memref, extents) for extents in others)

    def by_tensor_copy(self) -> Staging | None:
        """Each wave copies a band of rows. It cannot start left of the tensor and end inside."""
        rows = self.shape[1 - self.axis]
        for instruction in self.context.instructions("tensor_copy"):
            starts_well = all(
                known.non_negative or known.is_multiple_of(size)
                for known, size in zip(self.known[self.lead :], self.shape, strict=True)
            )
            aligned = self._is_aligned(VECTOR_BYTES) or self._is_aligned(instruction.bytes)
            whole_words = self.cells.shape[self.axis] * cell_bytes(self.memref) % _WORD_BYTES == 0
            if starts_well and aligned and whole_words and rows % self.context.options.waves == 0:
                shared = shared_layout.row_major(self.shape, self.bits, self.axis)
                width = shared.row_bytes
                if (
                    width.bit_count() == 1
                    and _SMALLEST_PAD_INTERVAL_BYTES <= width <= instruction.max_offset
                ):
                    reads, target = self._reads(shared), self.context.target
                    shared = shared_layout.padded(shared, reads, target, _TENSOR_PADDINGS_BYTES)
                if max(width, rows) < 1 << 16:
                    return self._staging(shared, 1, ThreadLayout(()), instruction)
        return None

    def _order(self, granule: int, keep_rows: int = 0) -> list[Bit]:
        """The bits of the tile's cells above a granule, in the order of a panelled layout."""
        along = [
            (self.axis, bit)
            for bit in range(trailing_zeros(granule), trailing_zeros(self.cells.shape[self.axis]))
        ]
        across = [
            (1 - self.axis, bit)
            for bit in range(keep_rows, trailing_zeros(self.shape[1 - self.axis]))
        ]
        panel = shared_layout.in_panels(
            self.cells.shape, self.cells.dtype.bits, self.axis
        ).panel_bytes
        in_panel = max(
            trailing_zeros(panel // cell_bytes(self.memref)) - trailing_zeros(granule), 0
        )
        return along[:in_panel] + across + along[in_panel:]

    def _fills_threads(self, size_bytes: int) -> bool:
        spreadable = power_of_two_part(self.cells.size) * cell_bytes(self.memref)
        return 2 * spreadable >= self.context.threads * size_bytes

    def _takes_vectors(self) -> bool:
        row_bytes = self.cells.shape[self.axis] * cell_bytes(self.memref)
        return row_bytes % VECTOR_BYTES == 0 and self._fills_threads(VECTOR_BYTES)

    def directly(self) -> Staging | None:
        """A wave writes LDS in lane order, so the swizzle is applied to the global addresses."""
        lanes, waves = self.context.lane_bits, self.context.wave_bits
        instructions = self.context.instructions("direct_copy") if self.bits != 6 else []
        for instruction in instructions:
            size, granule = instruction.bytes, instruction.bytes // cell_bytes(self.memref)
            # Narrow copies are for tiles too small for wide ones; else registers do better.
            narrowest = instruction is instructions[-1] and not self._takes_vectors()
            if size < VECTOR_BYTES and not narrowest:
                continue
            aligned = self._is_aligned(size) or self._is_aligned(size, _WORD_BYTES)
            if granule and (narrowest or self._fills_threads(size)) and aligned:
                shared, order = self._laid_out(), self._order(granule)
                places = [shared.in_bytes().offset_of_bit(bit) for bit in order[:lanes]]
                if places != [size << bit for bit in range(lanes)]:
                    continue
                # Waves take the highest bits, so that a wave's copies can share a base.
                for_waves = order[max(lanes, len(order) - waves) :]
                copier = from_bits(order[:lanes] + for_waves, lanes + waves)
                return self._staging(shared, granule, copier, instruction)
        return None

    def by_registers(self) -> Staging:
        cell, context = cell_bytes(self.memref), self.context
        granule = min(VECTOR_BYTES // cell, power_of_two_part(self.cells.shape[self.axis]))
        while granule > 1 and not self._suits(granule * cell):
            granule //= 2
        thread_bits = context.lane_bits + context.wave_bits
        packed = [(self.axis, bit) for bit in range(trailing_zeros(granule))]
        if self.shared_axis == self.axis:
            copier = from_bits(self._order(granule), thread_bits, packed)
            return self._staging(self._laid_out(), granule, copier, None)
        # Each thread takes a block of several rows, and transposes it as it writes.
        spare = max(len(self._order(granule)) - thread_bits, 0)
        rows = min(
            spare,
            trailing_zeros(VECTOR_BYTES // cell),
            trailing_zeros(self.shape[self.shared_axis]),
        )
        copier = from_bits(self._order(granule, rows), thread_bits, packed)
        unswizzled = shared_layout.in_panels(self.shape, self.bits, self.shared_axis)
        shared = self._laid_out(shared_layout.plain_access(unswizzled, copier))
        return self._staging(shared, granule, copier, None)

    def _suits(self, size_bytes: int) -> bool:
        if not self.contiguous or (size_bytes > 4 and not self._fills_threads(size_bytes)):
            return False
        if self._is_aligned(size_bytes):
            return True
        # A granule that starts left of the tensor is never patched.
        starts_well = self._starts_on(size_bytes) or self.known[self.lead + self.axis].non_negative
        return starts_well and self.context.tolerates_misalignment(self.memref, self.extents)
