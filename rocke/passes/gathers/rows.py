"""Turns a gather or scatter into a load or store, if its indices run along contiguous memory.

One more axis of the tile may have any indices, along any axes of the tensor. They become
the indexed rows of that access.
"""

from __future__ import annotations

from rocke.ir.builder import IRBuilder
from rocke.ir.control import AnyLoop
from rocke.ir.known import Known
from rocke.ir.layout_ops import TiledMma
from rocke.ir.memory_ops import Argument, Gather, Load, Scatter, Store
from rocke.ir.nodes import Block, Function, Value
from rocke.ir.ops import Reshape
from rocke.ir.utils import replace
from rocke.passes.analysis import Flow
from rocke.passes.context import Context
from rocke.passes.gathers.axes import Axis, access_axes
from rocke.passes.gathers.carried import carry_offsets
from rocke.passes.gathers.indices import Indices, long_axes
from rocke.passes.gathers.offsets import by_offset
from rocke.passes.integers import Integers
from rocke.passes.remarks import GATHER_ROWS


def gather_rows(function: Function, context: Context) -> None:
    accesses = [op for op in function.body.walk() if isinstance(op, Gather | Scatter)]
    accesses = [op for op in accesses if _may_become_tile_access(op)]
    if not (accesses and context.options.loads_gathered_rows):
        return
    indices = [index for op in accesses for index in op.indices]
    carry_offsets(function.body, Flow(function).sources(indices))
    rewriter = _Rewriter(Indices(function), context)
    rewriter.rewrite(function.body)
    function.body.ops[:0] = rewriter.memrefs.block.ops
    context.has_gathered_rows = bool(rewriter.made)
    _remark_on_operands(function, context)
    integers = Integers(function)
    for op in rewriter.made:
        op.known = tuple(integers[coordinate] for coordinate in op.origin)


def _remark_on_operands(function: Function, context: Context) -> None:
    """Even with wide accesses, a gather that is left is slow as the operand of an mma.

    That hardly matters outside all loops, if the mmas are in one.
    """
    ops = list(function.body.walk())
    in_loops = {inner for op in ops if isinstance(op, AnyLoop) for inner in op.body.walk()}
    mmas = [op for op in ops if isinstance(op, TiledMma)]
    if in_loops.issuperset(mmas):
        ops = [op for op in ops if op in in_loops]
    operands = [value for op in mmas for value in (op.a, op.b)]
    feeding = Flow(function).sources(operands, through_mmas=False)
    for op in ops:
        if not (isinstance(op, Gather) and op.memref.memref.part == "data"):
            continue
        if op.result in feeding and len(long_axes(op.result.tile.shape)) > 1:
            cause = "this gather is not staged or prefetched, so each wave gathers its own part"
            context.remark(op.at, cause, GATHER_ROWS)


def _may_become_tile_access(op: Gather | Scatter) -> bool:
    is_atomic = isinstance(op, Scatter) and op.update is not None
    is_flat = len(long_axes(op.tile.tile.shape)) in (1, 2)
    return op.memref.memref.part == "data" and is_flat and not is_atomic


class _Rewriter:
    def __init__(self, indices: Indices, context: Context) -> None:
        self.indices = indices
        self.context = context
        self.memrefs = IRBuilder()
        self.made: list[Load | Store] = []

    def rewrite(self, block: Block) -> None:
        ir = IRBuilder()
        for op in block.ops:
            ir.at = op.at
            for inner in op.blocks:
                self.rewrite(inner)
            if isinstance(op, Gather | Scatter) and (axes := self._axes(op)):
                self._replace(ir, op, axes)
            else:
                ir.block.ops.append(op)
        block.ops = ir.block.ops

    def _axes(self, op: Gather | Scatter) -> list[Axis]:
        if not _may_become_tile_access(op):
            return []
        coordinates = dict(enumerate(op.indices))
        return access_axes(op.memref.memref, coordinates, self.indices, self.context.assumptions)

    def _replace(self, ir: IRBuilder, op: Gather | Scatter, axes: list[Axis]) -> None:
        rank, shape = op.memref.memref.rank, op.tile.tile.shape
        inner = [axis.of_memref for axis in axes]
        order = (*(axis for axis in range(rank) if axis not in inner), *inner)
        memref = _in_order(ir if op.memref.memref.cuts else self.memrefs, op.memref, order)
        indexed = {axis.of_memref: axis.of_tile for axis in axes if not axis.is_run}
        origin = [self.indices.line(ir, op.indices[axis], indexed.get(axis)) for axis in order]
        if len(axes) > 2:
            memref, origin = by_offset(ir, self.context.assumptions, memref, origin)
            axes = axes[-2:]
        unknown = (Known(),) * rank
        # With at most two axes, this order is its own inverse.
        tile_order = tuple(long_axes(shape).index(axis.of_tile) for axis in axes)
        if isinstance(op, Gather):
            sizes = tuple(shape[axis.of_tile] for axis in axes)
            self.made.append(ir.append(Load(memref, origin, sizes, unknown)))
            tile = ir.op("transpose", self.made[-1].result, order=tile_order)
            ir.add(replace(op, Reshape(tile, shape)))
        else:
            tile = ir.op("reshape", op.value, shape=tuple(size for size in shape if size > 1))
            tile = ir.op("transpose", tile, order=tile_order)
            self.made.append(ir.append(Store(memref, tile, origin, unknown)))


def _in_order(ir: IRBuilder, memref: Value, order: tuple[int, ...]) -> Value:
    argument = memref.op
    assert isinstance(argument, Argument) and not argument.order
    if order == tuple(range(len(order))):
        return memref
    return ir.value(argument.in_order(order))
