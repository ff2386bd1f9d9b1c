"""Atomic updates, whose old values reach every thread that holds a copy of their element."""

from __future__ import annotations

from rocke.codegen.addressing import Atomic
from rocke.codegen.repack import lds_array, repack
from rocke.codegen.state import State
from rocke.codegen.tile_access import IndexedAccess, TileAccess
from rocke.codegen.tiles import LaneTile
from rocke.ir.known import Known


def add(
    state: State, access: TileAccess | IndexedAccess, tile: LaneTile, gives_old: bool
) -> LaneTile:
    old = access.update(tile, Atomic("atomic_add", gives_old))
    if not (gives_old and tile.layout.copies_mask):
        return old
    shape = tile.type.shape
    return repack(state, old, (0,) * len(shape), shape, shape, shape, tile.layout)


def ordered_add(state: State, access: TileAccess, scalar: LaneTile) -> LaneTile:
    """One thread releases and acquires for the whole workgroup, between two barriers."""
    state.require_all_waves()
    state.backend.finish_global_accesses()
    state.backend.barrier("all")
    start = state.allocate(scalar.type.dtype.bits // 8, follows_barrier=True)
    array = lds_array(state, start, scalar.type.dtype, (1,))
    origin, known = [state.b.bits(0)], [Known(0, non_negative=True)]
    slot = TileAccess(state, array, origin, known, scalar.type, scalar.layout)
    slot.store(access.update(scalar, Atomic("atomic_add", gives_old=True, ordering="acq_rel")))
    state.backend.finish_global_accesses()
    state.backend.barrier("all")
    old = slot.load()
    state.release(start)
    return old
