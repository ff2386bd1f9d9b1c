"""Spares a store the conversion that widens it, on a target whose copy engine can store tiles.

That conversion takes a tile through LDS and back into registers. The engine takes it from LDS
while the waves go on. Where it cannot, a tile whose lanes fill sectors needs no LDS at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from rocke.ir.lane import MAX_MAP_AXES
from rocke.ir.layout_ops import Convert, TiledMma
from rocke.ir.memory_ops import MemoryAccess, Store
from rocke.ir.nodes import Block, Function, Op
from rocke.ir.tensor_ops import Barrier
from rocke.ir.utils import all_blocks, remove_unused
from rocke.layout.thread import ThreadLayout
from rocke.passes.context import Context
from rocke.passes.layouts.inference import memory_axis
from rocke.passes.layouts.store_boxes import SECTOR_BYTES, box_choices


def plan_stores(function: Function, context: Context) -> None:
    if not (context.options.async_copies and context.instructions("mapped_copy")):
        return
    has_changed = False
    for block in all_blocks(function.body):
        for position, op in enumerate(block.ops):
            if isinstance(op, Store) and not op.update:
                has_changed |= _plan_store(op, block.ops[position + 1 :], context)
    if has_changed:
        remove_unused(function)


def _plan_store(store: Store, following: Sequence[Op], context: Context) -> bool:
    """Let the store take its tile as it was before the conversion, if that is faster."""
    conversion = store.value.op
    if not (isinstance(conversion, Convert) and conversion.widens_store):
        return False
    layout, axis = conversion.source.layout, memory_axis(store, context)
    memref = store.memref.memref
    if layout is None or axis is None or store.rows or store.mask:
        return False
    if memref.is_in_lds or memref.dtype.bits < 8:
        return False
    suits_engine = partial(_suits_engine, store, layout, axis, context)
    if not _is_awaited_at_once(store, following) and context.assumptions.attempt(suits_engine):
        store.by_engine = True
    elif not _fills_sectors(store, layout, axis, context):
        return False
    store.value = conversion.source
    return True


def _fills_sectors(store: Store, layout: ThreadLayout, axis: int, context: Context) -> bool:
    """Whether each instruction of a wave would write whole sectors of memory."""
    dtype, shape = store.value.tile
    elements = 8 * SECTOR_BYTES // dtype.bits
    together = {*layout.vector_bits(shape, axis, elements), *layout.threads[: context.lane_bits]}
    return all((axis, bit) in together for bit in range(elements.bit_length() - 1))


def _is_awaited_at_once(store: Store, following: Sequence[Op]) -> bool:
    """Whether the waves would have to wait for the copy's end with no mma to do meanwhile."""
    for op in following:
        if any(isinstance(each, TiledMma) for each in Block(ops=[op]).walk()):
            return False
        if isinstance(op, Barrier):
            return True
        if isinstance(op, MemoryAccess) and op.memref.memref.name == store.memref.memref.name:
            return True
    return False


def _suits_engine(store: Store, layout: ThreadLayout, axis: int, context: Context) -> bool | None:
    """None if not. The engine writes whole units, so a row must not end inside one."""
    memref, assumptions = store.memref.memref, context.assumptions
    (instruction, *_) = context.instructions("mapped_copy")
    unit_axis = memref.rank - len(store.value.tile.shape) + axis
    unit_elems = instruction.bytes // memref.unit_bytes
    axes = range(memref.rank)
    steps = (tuple(2 if each == along else 1 for each in axes) for along in axes)
    suits = (
        memref.rank <= MAX_MAP_AXES
        and any(box_choices(store, layout, axis, context))
        and store.known[unit_axis].is_multiple_of(unit_elems)
        and assumptions.aligned(memref, instruction.bytes)
        and assumptions.divisible(memref, unit_axis, unit_elems)
        and all(context.has_short_offsets(memref, extents) for extents in steps)
    )
    return suits or None
