"""Addresses and edge masks for the accesses of one tile.

Positions count units: bytes along a packed axis, and elements otherwise. A position is the
uniform origin, plus the thread's part, plus a constant for each register.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from math import prod
from typing import NamedTuple

from rocke.catalog.memory import StreamingPolicy, streaming_policy
from rocke.codegen.backends import amdgcn
from rocke.codegen.backends.amdgcn import BufferAddress
from rocke.codegen.state import State
from rocke.codegen.tiles import LaneTile, from_memory, memory_type, node_of, to_memory
from rocke.ir.known import Known
from rocke.ir.lane import GLOBAL, I32, I64, Node
from rocke.ir.lane_builder import LaneBuilder
from rocke.ir.memory_ops import FAR_OFFSET
from rocke.ir.types import MemRefType, Shape
from rocke.layout.thread import Group, ThreadLayout

# A descriptor covers this much, and a masked lane's offset points just past it.
_DESCRIPTOR_BYTES = 1 << 31


class LaneMemRef(NamedTuple):
    type: MemRefType
    pointer: Node
    sizes: Sequence[Node]
    strides: Sequence[Node]
    starts: Sequence[Node] = ()
    """If it is a window: the coordinates in its array of the element that `pointer` is at."""


class Position(NamedTuple):
    threads: Sequence[Node]
    registers: Sequence[int]


def in_indexed_row(
    b: LaneBuilder, at: Position, rows: LaneTile, shape: Shape, layout: ThreadLayout, group: Group
) -> Position:
    """The position of a group of a tile's registers, in the row that `rows` has for it."""
    index = group.registers[0] // prod(layout.local_shape(shape)[1:])
    threads, registers = list(at.threads), list(at.registers)
    threads[-len(shape)] = node_of(b, rows.elements[index], rows.type.dtype)
    registers[-len(shape)] = 0
    return Position(threads, registers)


class Advance(NamedTuple):
    """A lowered `mem.advance`."""

    iterations: Node
    step: Shape
    zero: Node


class LaneWindow:
    def __init__(
        self,
        state: State,
        memref: LaneMemRef,
        origin: Sequence[Node] | None = None,
        known: Sequence[Known] = (),
        shape: Shape = (),
        advance: Advance | None = None,
        bias_bytes: int = 0,
        has_indexed_rows: bool = False,
    ) -> None:
        """Without an origin, positions are absolute and every axis is checked in each lane.

        A descriptor starts `bias_bytes` early, so that an immediate can be taken off its offsets.
        """
        self.state = state
        self.b = state.b
        self.memref = memref
        self.type = memref.type
        self.advance = advance
        self.bias_bytes = bias_bytes
        rank, context = self.type.rank, state.context
        self.in_lds = self.type.is_in_lds
        self.lead = rank - len(shape)
        self.extents = (1,) * self.lead + shape
        self.unit_axis = rank - 1 if self.in_lds else state.assumptions.unit_axis(self.type)
        reach = None if origin is None or has_indexed_rows else self.extents
        self.by_descriptor = not self.in_lds and context.uses_descriptor(self.type, reach)
        self.tolerates_misalignment = self.by_descriptor and context.tolerates_misalignment(
            self.type, reach
        )
        self.known = list(known) or [Known()] * rank
        starts = origin or [self.b.bits(0)] * rank
        # Along a whole axis the tile lies entirely inside the tensor or entirely outside.
        self.whole = [bool(origin) and self._is_whole(axis, starts[axis]) for axis in range(rank)]
        if has_indexed_rows:
            self.whole[self.lead] = False
        self.origin = [self.in_units(axis, start) for axis, start in enumerate(starts)]
        self.sizes = [self.in_units(axis, size) for axis, size in enumerate(memref.sizes)]
        whole_axes = [axis for axis in range(rank) if self.whole[axis]]
        self.any_inside = self.b.all([self._fits(axis, starts[axis]) for axis in whole_axes])
        self.thread = state.thread
        self.policy = self._streaming_policy()
        if advance and not all(self.whole):
            self._depend_on(advance.zero)

    def _streaming_policy(self) -> StreamingPolicy:
        """Zeros for an ordinary access."""
        target = self.state.target
        policy = streaming_policy(target.architecture) if self.type.is_streaming else None
        if self.type.is_streaming and not policy:
            self.state.remark(
                f"{self.type.name} is cached as usual: rocke has no streaming on {target.gfx}",
                "leave streaming out for this target",
            )
        return policy or StreamingPolicy(0, 0)

    def _depend_on(self, zero: Node) -> None:
        b = self.b
        self.thread = b.integer("xor", self.thread, zero)
        strides = [b.integer("xor", s, b.convert("zext", zero, I64)) for s in self.memref.strides]
        self.memref = self.memref._replace(strides=strides)

    def _is_whole(self, axis: int, start: Node) -> bool:
        extent, size = self.extents[axis], self.memref.sizes[axis].constant
        if size is not None and start.constant is not None and start.constant + extent <= size:
            return True
        return self.known[axis].is_multiple_of(extent) and self.state.assumptions.divisible(
            self.type, axis, extent
        )

    def _fits(self, axis: int, start: Node) -> Node:
        extent, limit = self.extents[axis], self.memref.sizes[axis]
        if extent.bit_count() > 1:  # A prefetch past a loop's end may wrap off its multiples.
            limit = self.b.integer("smax", self.b.add(limit, 1 - extent), 0)
        return self.b.compare("ult", start, limit)

    def units(self, axis: int, elements: int) -> int:
        return elements * self.type.dtype.bits // 8 if axis == self.type.packed_axis else elements

    def in_units(self, axis: int, elements: Node) -> Node:
        """Rounded down, and safe from overflow."""
        if axis != self.type.packed_axis:
            return elements
        b, bits = self.b, self.type.dtype.bits
        if bits == 4:
            return b.integer("ashr", elements, 1)
        rest = b.integer("lshr", b.mul(b.integer("and", elements, 7), bits), 3)
        return b.add(b.mul(b.integer("ashr", elements, 3), bits), rest)

    def in_array(self, axis: int, coordinate: Node) -> Node:
        """A coordinate inside the memref, counted from the start of its array."""
        if not self.type.cut(axis):
            return coordinate
        return self.b.add(self.in_units(axis, self.memref.starts[axis]), coordinate)

    def is_inside_along(self, axis: int) -> Node:
        b = self.b
        room = b.add(self.sizes[axis], 1 - self.units(axis, self.extents[axis]))
        return b.compare("ult", self.origin[axis], b.integer("smax", room, 0))

    def is_clear_of_cuts(self) -> Node:
        """Whether the tile is inside the memref along each axis where its array may go on."""
        return self.b.all([self.is_inside_along(axis) for axis in self.type.cut_axes])

    def spare_bits(self) -> Node:
        """How many bits of the byte after the last whole one belong to the tensor."""
        assert self.type.packed_axis is not None
        size = self.memref.sizes[self.type.packed_axis]
        return self.b.integer("and", self.b.mul(size, self.type.dtype.bits), 7)

    def with_partial_byte(self) -> LaneWindow:
        """The same window, except that a last byte which the tensor only partly fills is inside."""
        window = copy(self)
        if (axis := self.type.packed_axis) is not None:
            window.sizes = list(self.sizes)
            extra = self.b.integer("umin", self.spare_bits(), 1)
            window.sizes[axis] = self.b.add(self.sizes[axis], extra)
        return window

    def trim_partial_byte(self, byte: Node, position: Position) -> Node:
        """Clear the bits of a byte that lie beyond the tensor's last element."""
        if (axis := self.type.packed_axis) is None:
            return byte
        b, whole_bytes = self.b, self.in_units(axis, self.memref.sizes[axis])
        mask = b.add(b.integer("shl", 1, self.spare_bits()), -1)
        is_last = b.compare("eq", self._index(axis, position), whole_bytes)
        return b.integer("and", byte, b.select(is_last, mask, 0xFF))

    def advance_bytes(self, wide: bool = False) -> Node:
        b = self.b
        for axis, elements in enumerate(self.advance.step if self.advance else ()):
            if self.advance and elements:
                stride = self.stride(axis, wide)
                iterations = b.convert("zext", self.advance.iterations, stride.type)
                return b.mul(iterations, b.mul(stride, self.units(axis, elements)))
        return b.bits(0, I64 if wide else I32)

    def stride(self, axis: int, wide: bool = False) -> Node:
        type = I64 if wide else I32
        if axis == self.unit_axis:
            return self.b.bits(self.type.unit_bytes, type)
        return self.b.convert("trunc", self.memref.strides[axis], type)

    def threads(
        self, layout: ThreadLayout, in_units: bool, thread: Node | None = None
    ) -> list[Node]:
        """The thread's part of the position along each axis of the memref."""
        parts = [self.b.bits(0)] * self.lead
        for axis in range(self.lead, self.type.rank):
            weights = layout.weights(axis - self.lead)
            if not in_units:
                weights = {bit: self.units(axis, weight) for bit, weight in weights.items()}
            parts.append(self.b.spread(thread or self.thread, weights))
        return parts

    def _index(self, axis: int, position: Position) -> Node:
        if _is_offset(position.threads[axis]):
            return position.threads[axis]
        return self.b.add(self.origin[axis], position.threads[axis], position.registers[axis])

    def inside(self, position: Position, span: int = 1) -> Node:
        """Whether `span` units along the unit axis are inside. Whole axes are left out."""
        b, checks = self.b, []
        for axis in (axis for axis, whole in enumerate(self.whole) if not whole):
            limit = self.sizes[axis]
            if _is_offset(position.threads[axis]):
                checks.append(b.compare("slt", position.threads[axis], b.bits(FAR_OFFSET, I64)))
                continue
            if axis == self.unit_axis and span > 1:
                limit = b.integer("smax", b.add(limit, 1 - span), 0)
            checks.append(b.compare("ult", self._index(axis, position), limit))
        return b.all(checks)

    def buffer_address(
        self, position: Position, inside: Node, skip_bytes: int = 0
    ) -> BufferAddress:
        """The address of a position, less `skip_bytes`.

        Along a whole axis a register's part is the same in every lane, so it costs no vector work.
        """
        b, axes = self.b, range(self.type.rank)
        lanes = b.add(*(b.mul(position.threads[axis], self.stride(axis)) for axis in axes))
        if self.state.assumptions.small(self.type):
            corner, advance = b.bits(0, I64), self.advance_bytes()
            start = b.add(*(b.mul(self.origin[axis], self.stride(axis)) for axis in axes))
            # LLVM makes an added constant the immediate, and the rest must then not be negative.
            if start.op != "const" and any(map(self._may_have_negative_part, axes)):
                start = amdgcn.opaque(b, start)
            lanes = b.add(start, lanes)
        else:
            corner = b.add(self.corner_bytes(self.origin), self.advance_bytes(wide=True))
            advance = b.bits(0)
        scalar, immediate, has_scalars = b.bits(self.bias_bytes - skip_bytes), 0, False
        for axis in axes:
            part = b.mul(self.stride(axis), position.registers[axis])
            if not self.whole[axis]:
                lanes = b.add(lanes, part)
            elif axis == self.unit_axis and not self.bias_bytes:
                immediate = part.attr
            else:
                scalar = b.add(scalar, part)
                has_scalars |= self.extents[axis] > 1 and axis != self.unit_axis
        if has_scalars:
            lanes = b.add(lanes, advance)
        else:
            scalar = b.add(scalar, advance)
        limit = _DESCRIPTOR_BYTES + self.bias_bytes
        base = self.offset_pointer(b.add(corner, -self.bias_bytes))
        size = b.select(self.any_inside, limit, 0)
        descriptor = amdgcn.descriptor(b, self.state.context, base, size)
        return BufferAddress(descriptor, b.add(b.select(inside, lanes, limit), immediate), scalar)

    def _may_have_negative_part(self, axis: int) -> bool:
        """Whether a coordinate inside the tensor may be a negative number plus a constant."""
        known = self.known[axis]
        if known.non_negative:
            return False
        # Along a whole axis, a negative coordinate masks every lane, but a negative term does not.
        is_plain = self.whole[axis] and not _has_added_constant(self.origin[axis])
        return not (known.nominally_non_negative and is_plain)

    def corner_bytes(self, corner: Sequence[Node]) -> Node:
        b = self.b
        return b.add(
            *(
                b.mul(b.convert("sext", at, I64), self.stride(axis, True))
                for axis, at in enumerate(corner)
            )
        )

    def offset_pointer(self, offset_bytes: Node) -> Node:
        if offset_bytes.constant == 0:
            return self.memref.pointer
        return self.b.pure("offset_pointer", GLOBAL, [self.memref.pointer, offset_bytes])

    def offset_bytes(self, position: Position) -> Node:
        b, wide = self.b, not self.in_lds
        total = self.advance_bytes(wide)
        for axis in range(self.type.rank):
            index = b.convert("zext", self._index(axis, position), total.type)
            total = b.add(b.mul(index, self.stride(axis, wide)), total)
        return total

    def guarded(
        self,
        position: Position,
        inside: Node,
        use: Callable[[Node], Sequence[Node] | None],
        zero: Node | None = None,
    ) -> list[Node]:
        """What `use` makes of the position's pointer where it is inside, and elsewhere `zero`."""

        def pointer() -> Node:
            offset = self.offset_bytes(position)
            if self.in_lds:
                return self.state.lds_pointer(self.b.add(self.memref.pointer, offset))
            return self.offset_pointer(offset)

        otherwise = [zero] if zero else []
        return self.b.branch(
            self.b.all([inside, self.any_inside]), lambda: use(pointer()), lambda: otherwise
        )

    def load(self, position: Position, size_bytes: int, inside: Node) -> Node:
        b, type = self.b, memory_type(size_bytes)
        if self.by_descriptor:
            address = self.buffer_address(position, inside)
            return from_memory(b, amdgcn.buffer_load(b, type, address, self.policy.load))

        def load_at(pointer: Node) -> list[Node]:
            return [self.state.load(pointer, size_bytes, streaming=bool(self.policy.load))]

        zero = from_memory(b, b.bits(0, type))
        if not self._shares_pointers:
            return self.guarded(position, inside, load_at, zero)[0]
        pointer, is_inside = self._shared_pointer(position), b.all([inside, self.any_inside])
        return b.branch(is_inside, lambda: load_at(pointer), lambda: [zero])[0]

    def store(self, position: Position, words: Node, size_bytes: int, inside: Node) -> None:
        def store_at(pointer: Node) -> None:
            self.state.store(pointer, words, size_bytes, streaming=bool(self.policy.store))

        if self.by_descriptor:
            value = to_memory(self.b, words, size_bytes)
            address = self.buffer_address(position, inside)
            amdgcn.buffer_store(self.b, self.state.context, value, address, self.policy.store)
        elif self._shares_pointers:
            pointer = self._shared_pointer(position)
            self.b.branch(self.b.all([inside, self.any_inside]), lambda: store_at(pointer))
        else:
            self.guarded(position, inside, store_at)

    @property
    def _shares_pointers(self) -> bool:
        """Where there are descriptors, plain pointers serve only rare tensors of over 2 GiB."""
        return not self.in_lds and "buffer_descriptors" not in self.state.target.features

    def _shared_pointer(self, position: Position) -> Node:
        """A pointer made outside the branch of its access, so that a row's accesses share it.

        Where the position is inside, no sum has wrapped, so its parts can be widened one by one.
        """
        b, axes = self.b, range(self.type.rank)
        of_thread = position._replace(registers=[0] * len(axes))
        first = self.corner_bytes([self._index(axis, of_thread) for axis in axes])
        steps = (b.mul(self.stride(axis, wide=True), position.registers[axis]) for axis in axes)
        row, constant = b.split(b.add(first, self.advance_bytes(wide=True), *steps))
        pointer = self.offset_pointer(row)
        return (
            b.pure("offset_pointer", GLOBAL, [pointer, b.bits(constant, I64)])
            if constant
            else pointer
        )


def _is_offset(coordinate: Node) -> bool:
    """Whether it is an indexed row of `mem.by_offset` in an array that may exceed 2 GiB."""
    return coordinate.type == I64


def _has_added_constant(node: Node) -> bool:
    """Whether LLVM might find a constant term in a sum."""
    seen, todo = set(), [node]
    while todo:
        node = todo.pop()
        if node in seen or node.op not in ("add", "sub", "or", "mul", "shl", "trunc"):
            continue
        if node.op in ("add", "sub", "or") and any(arg.op == "const" for arg in node.args):
            return True
        seen.add(node)
        todo += node.args
    return False
