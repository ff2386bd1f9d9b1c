"""Turns masks into what accesses have anyway: windows, indexed rows and coordinates outside.

A mask is taken apart at its `&`s. What is left of it, `split-scales` applies to the tile that was
read, or hands to the store.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from functools import partial, reduce

from rocke.errors import CompileError
from rocke.ir.assumptions import written_tensors
from rocke.ir.builder import IRBuilder
from rocke.ir.nodes import Block, Effect, Function, Value
from rocke.ir.ops import Arange, Broadcast, Compare, Size, Slice, View
from rocke.ir.tensor_ops import (
    NO_STOP,
    TensorAccess,
    TensorLoad,
    TensorStore,
    TensorWrite,
    access_unit,
    tile_axes,
    update_of,
    whole_axis,
    whole_tensor,
)
from rocke.ir.types import I32, Shape, SharedType, TensorType
from rocke.ir.utils import all_blocks, remove_unused
from rocke.passes.context import Context
from rocke.passes.gathers.axes import data_of
from rocke.passes.gathers.indices import Indices, long_axes
from rocke.passes.scales.arrays import or_outside

_OUTSIDE = -(2**31)  # Unlike -1, it is as well aligned as any coordinate.
_MAX_DEPTH = 8
_RUN = "0, 1, 2 ..."
_ONE = "1"


def fold_masks(function: Function, context: Context) -> None:
    """It also turns into gathers and scatters the accesses that no load or store can serve."""
    accesses = [op for op in function.body.walk() if isinstance(op, TensorAccess)]
    wanted = {op for op in accesses if op.mask or _needs_indices(op)}
    if not wanted:
        return
    factors: dict[TensorAccess, list[Value]] = {}
    for block in all_blocks(function.body):
        ir = IRBuilder()
        for op in block.ops:
            if isinstance(op, TensorAccess) and op in wanted:
                ir.at = op.at
                factors[op] = _factors(ir, op.mask, _MAX_DEPTH) if op.mask else []
            ir.add(op)
        block.ops = ir.block.ops
    indices, written = Indices(function), written_tensors(function)
    for block in list(all_blocks(function.body)):
        ir = IRBuilder()
        for op in block.ops:
            if isinstance(op, TensorAccess) and op in wanted:
                ir.at = op.at
                access = _Access(ir, op, indices, context)
                access.emit(factors[op], needs_exact_reads(op, written))
            else:
                ir.add(op)
        block.ops = ir.block.ops
    remove_unused(function)


def _shape(op: TensorAccess) -> Shape:
    return getattr((op.value if isinstance(op, TensorWrite) else op.result).type, "shape", ())


def _is_plain(op: TensorAccess) -> bool:
    return getattr(op.tensor.type, "axis", None) is None


def has_rows(op: TensorLoad) -> bool:
    return any(at.is_tile for at in op.coordinates)


def needs_exact_reads(op: TensorAccess, written: Collection[str]) -> bool:
    """Whether other waves or workgroups may be writing the elements that a mask leaves out."""
    may_change = isinstance(op.tensor.type, SharedType) or whole_tensor(op.tensor).name in written
    return may_change and _is_plain(op) and not isinstance(op, TensorWrite)


def _needs_indices(op: TensorAccess) -> bool:
    """Indexed rows do, if they are single elements, in LDS, or updated atomically."""
    if not isinstance(op, TensorLoad | TensorStore):
        return False
    rows = next((at for at in op.coordinates if at.is_tile), None)
    if rows is None or not _is_plain(op):
        return False
    are_elements = len(long_axes(_shape(op))) <= len(long_axes(rows.tile.shape))
    return are_elements or isinstance(op.tensor.type, SharedType) or bool(update_of(op.name))


def _factors(ir: IRBuilder, mask: Value, depth: int) -> list[Value]:
    """Masks of the same shape, which all hold where this one does."""
    op = mask.op
    if op and op.name == "and" and depth:
        return [factor for each in op.operands for factor in _factors(ir, each, depth - 1)]
    if isinstance(op, View) and depth and len(parts := _factors(ir, op.source, depth - 1)) > 1:
        return [ir.op(op.name, part, **op.attrs) for part in parts]
    return [mask]


def _terms(value: Value, depth: int = _MAX_DEPTH) -> Counter[Hashable]:
    """An i32 scalar or vector as a sum. Those with equal terms are equal."""
    op = value.op
    if value.constant is not None:
        return Counter({_ONE: int(value.constant)})
    if isinstance(op, Arange):
        return Counter([_RUN])
    if isinstance(op, Slice) and isinstance(op.source.op, Arange):
        return Counter({_RUN: 1, _ONE: op.start})
    if isinstance(op, Broadcast) and op.source.is_scalar:
        return _terms(op.source, depth)
    if op and op.name in ("add", "sub") and depth:
        total, other = (_terms(each, depth - 1) for each in op.operands)
        (total.update if op.name == "add" else total.subtract)(other)
        return total
    return Counter([_expression(value, depth)])


def _expression(value: Value, depth: int) -> Hashable:
    """What two computations of one value have in common."""
    if value.constant is not None:
        return value.type, repr(value.constant)
    op = value.op
    if not (op and depth and op.effects is Effect.NONE and op.results == [value]):
        return value
    return op.name, *op.attrs.items(), *(_expression(each, depth - 1) for each in op.operands)


class _Access:
    """One access, while its mask is folded into its tensor and its coordinates."""

    def __init__(self, ir: IRBuilder, op: TensorAccess, indices: Indices, context: Context) -> None:
        self.ir = ir
        self.op = op
        self.indices = indices
        self.context = context
        self.shape = _shape(op)
        self.tensor = op.tensor
        self.coordinates = op.coordinates
        self.has_origin = isinstance(op, TensorLoad | TensorStore)

    def emit(self, factors: Sequence[Value], reads_exactly: bool) -> None:
        ir, op, name = self.ir, self.op, self.op.name
        attrs = {key: value for key, value in op.attrs.items() if key != "masked"}
        rest = [factor for factor in factors if not self._into_window(factor)]
        rest = [factor for factor in rest if not self._into_coordinate(factor)]
        if isinstance(op, TensorWrite) and not _is_plain(op):
            self._require_whole_blocks(rest)
        if rest and not self.coordinates and isinstance(op, TensorWrite):
            self._emit_in_branch(reduce(partial(ir.op, "and"), rest), attrs)
            return
        has_tiles = any(at.is_tile for at in self.coordinates)
        is_by_element = bool(rest and (update_of(name) or (reads_exactly and has_tiles)))
        if self.has_origin and (is_by_element or _needs_indices(op)):
            self.coordinates, attrs = self._every_index(), {}
            name = {"load": "gather", "store": "scatter"}.get(name) or f"scatter_{update_of(name)}"
        mask = [reduce(partial(ir.op, "and"), rest)] if rest else []
        if is_by_element:
            self.coordinates[0] = or_outside(ir, mask.pop(), self.coordinates[0])
        values = op.operands[1 : len(op.operand_names) - 1]
        attrs |= {"masked": True} if mask else {}
        ir.effect(name, self.tensor, *values, *self.coordinates, *mask, **attrs).define(op.results)

    def _emit_in_branch(self, mask: Value, attrs: dict[str, object]) -> None:
        """A tensor of rank 0 has no coordinate to move outside."""
        ir, op = self.ir, self.op
        with ir.inside(Block()) as taken:
            taken.yields = ir.effect(op.name, *op.operands[:-1], **attrs).results
        skipped = Block(yields=[ir.full(value.tile, 0) for value in op.results])
        ir.control("if", [mask], [taken, skipped])
        ir.block.ops[-1].define(op.results)

    def _require_whole_blocks(self, factors: Sequence[Value]) -> None:
        """Elements that share a scale or a byte are stored together."""
        type = self.tensor.type
        assert isinstance(type, TensorType) and type.axis is not None
        axes = tile_axes(self.coordinates, len(self.shape))
        shared = [axes.index(type.axis)] if access_unit(type) > 1 else []
        if type.block and type.block.block_rows > 1:
            whole = whole_tensor(self.tensor).type
            assert isinstance(whole, TensorType)
            own = [whole_axis(self.tensor, axis) for axis in axes]
            shared += [along for along, axis in enumerate(own) if axis == whole.row_axis]
        for along in shared:
            if any(along in self._varying(factor) for factor in factors):
                raise CompileError(
                    f"this mask may differ within a block, along the tile's axis {along}",
                    fix="mask other axes, or store to a window of whole blocks",
                    at=self.op.at,
                )

    def _varying(self, value: Value) -> list[int]:
        return [axis for axis, step in enumerate(self.indices.steps(value)) if step != 0]

    def _every_index(self) -> list[Value]:
        ir, shape, indices = self.ir, self.shape, list(self.coordinates)
        for along, axis in enumerate(tile_axes(self.coordinates, len(shape))):
            if indices[axis].is_tile:
                lone = tuple(size if at == along else 1 for at, size in enumerate(shape))
                indices[axis] = ir.op("reshape", indices[axis], shape=lone)
            else:
                indices[axis] = ir.coordinates(indices[axis], shape, along)
        return [ir.expand(index, shape) for index in indices]

    def _coordinate_terms(self, along: int) -> dict[int, Counter[Hashable]]:
        """Of the tensor's axes whose coordinates vary only along one axis of the tile."""
        if not self.has_origin:
            return {
                axis: _terms(self.indices.line(self.ir, index, along))
                for axis, index in enumerate(self.op.coordinates)
                if self._varying(index) == [along]
            }
        axis = tile_axes(self.coordinates, len(self.shape))[along]
        terms = _terms(self.coordinates[axis])
        terms[_RUN] += self.coordinates[axis].is_scalar
        return {axis: terms}

    def _into_window(self, factor: Value) -> bool:
        """`coordinate < stop` ends the tensor there."""
        ir, varying = self.ir, self._varying(factor)
        if len(varying) != 1 or not isinstance(self.tensor.type, TensorType):
            return False
        compare = self.indices.line(ir, factor, varying[0]).op
        if not isinstance(compare, Compare) or compare.name in ("eq", "ne"):
            return False
        index, limit = compare.operands[:: 1 if compare.name in ("lt", "le") else -1]
        if not (isinstance(limit.op, Broadcast) and (stop := limit.op.source).type == I32):
            return False
        candidates = self._coordinate_terms(varying[0]).items()
        axis = next((axis for axis, terms in candidates if terms == _terms(index)), None)
        if axis is None:
            return False
        if compare.name in ("le", "ge"):
            stop = ir.op("add", ir.op("minimum", stop, NO_STOP - 1), 1)
        size = stop.op
        if not (isinstance(size, Size) and (size.tensor, size.axis) == (self.op.tensor, axis)):
            self.tensor = ir.op("window", self.tensor, 0, stop, axis=axis)
        return True

    def _into_coordinate(self, factor: Value) -> bool:
        ir, coordinates, varying = self.ir, self.coordinates, self._varying(factor)
        if not self.has_origin:
            axis = self._index_for(varying)
            if axis is not None:
                coordinates[axis] = or_outside(ir, factor, coordinates[axis])
            return axis is not None
        if not coordinates or len(varying) > 1:
            return False
        if not varying:
            axis = min(range(len(coordinates)), key=self._cost_of_moving)
            counts, start = self.indices.line(ir, factor, None), coordinates[axis]
            outside = ir.full(start.tile, _OUTSIDE)
            coordinates[axis] = ir.op("where", ir.expand(counts, start.tile.shape), start, outside)
            return True
        axis = tile_axes(coordinates, len(self.shape))[varying[0]]
        if not (coordinates[axis].is_tile or self._may_index(axis)):
            return False
        rows = coordinates[axis]
        rows = rows if rows.is_tile else ir.coordinates(rows, (self.shape[varying[0]],), 0)
        coordinates[axis] = or_outside(ir, self.indices.line(ir, factor, varying[0]), rows)
        return True

    def _unit_axis(self) -> int | None:
        """The axis of the tensor along which its elements are adjacent."""
        if isinstance(self.tensor.type, SharedType):
            return self.tensor.type.rank - 1
        unit_axis = self.context.assumptions.unit_axis(data_of(self.tensor))
        axes = range(len(self.coordinates))
        return next((axis for axis in axes if whole_axis(self.tensor, axis) == unit_axis), None)

    def _cost_of_moving(self, axis: int) -> tuple[bool, bool]:
        """Least for an axis in front of the tile; most for one that blocks or vectors lie along."""
        is_in_tile = axis in tile_axes(self.coordinates, len(self.shape))
        return axis in (self._unit_axis(), getattr(self.tensor.type, "axis", None)), is_in_tile

    def _may_index(self, axis: int) -> bool:
        """Whether a load is no worse with indexed rows. A store keeps its vectors as it is."""
        type = self.tensor.type
        if not (isinstance(self.op, TensorLoad) and isinstance(type, TensorType)):
            return False
        return (
            len(long_axes(self.shape)) > 1
            and not any(at.is_tile for at in self.coordinates)
            and axis not in (type.axis, self._unit_axis())
            and not type.is_swizzled
        )

    def _index_for(self, varying: list[int]) -> int | None:
        """An index that varies wherever a mask does, so that rows stay rows."""
        unit_axis, suited = self._unit_axis(), []
        for axis, index in enumerate(self.op.coordinates):
            own = self._varying(index)
            is_run = axis == unit_axis and 1 in self.indices.steps(index)
            if set(own).issuperset(varying) and not is_run:
                suited.append((len(own), axis))
        return min(suited)[1] if suited else None
