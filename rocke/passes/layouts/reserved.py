"""Keeps threads off the bits that slices and joins cut, and off those that sorts and scans cross.

The former then only rename registers, and the latter need fewer exchanges between threads.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from rocke.integers import trailing_zeros
from rocke.ir.memory_ops import Load, Store
from rocke.ir.nodes import Op, Value
from rocke.ir.scan_ops import Combining, Sort
from rocke.layout.thread import Bit, ThreadLayout
from rocke.passes.layouts.views import Move

# Each thread bit that a view has no place for doubles a lane's share. Past these, LDS does it.
MAX_LOST_BITS = 2
# A lane may hold this many elements of a tile even if other threads then only repeat its work.
FEW_ELEMS = 32
# In a larger tile, lanes that are further apart than this would waste too much of each access.
_FEW_IN_ALL = 1024
_MAX_RUN_BYTES = 64
_SORTED_BITS_IN_LANES = 5  # So that lanes side by side still load a cache line of fp32.

Edges = Mapping[Value, Sequence[tuple[Value, Move]]]


def liked_in_registers(
    ops: Sequence[Op], natural: Callable[[Value, Op], ThreadLayout]
) -> dict[Value, list[Bit]]:
    """For some tiles, the bits that threads should take only if there are no others."""
    liked: dict[Value, list[Bit]] = defaultdict(list)
    for op in ops:
        if isinstance(op, Load | Store) and op.tile.is_tile:
            liked[op.tile] += natural(op.tile, op).packed
        elif isinstance(op, Sort):
            bits = range(_SORTED_BITS_IN_LANES, trailing_zeros(op.tiles[0].tile.shape[op.axis]))
            liked[op.tiles[0]] += [(op.axis, at) for at in reversed(bits)]
    return liked


def scanned_bits(ops: Sequence[Op]) -> dict[Value, list[Bit]]:
    """The bits of each scan's axis. Each low one in registers halves what threads exchange."""
    return {
        tile: [(op.axis, at) for at in range(trailing_zeros(tile.tile.shape[op.axis]))]
        for op in ops
        if isinstance(op, Combining)
        for tile in op.tiles
    }


def reserving(
    tile: Value,
    natural: Callable[[Collection[Bit]], ThreadLayout],
    edges: Edges,
    liked: Mapping[Value, Sequence[Bit]],
    scanned: Mapping[Value, Sequence[Bit]],
) -> ThreadLayout:
    """A layout for `tile` that also suits the tiles to which it will spread.

    `natural` gives one with some bits in registers.
    """
    cut, wishes = _wanted_in_registers(tile, edges, liked)
    usual = natural(())
    most = _spread_bits(usual)
    if scanned and (first := next(filter(None, (*usual.packed, *usual.threads)), None)):
        # Along the axis that is contiguous in memory, lanes must stay side by side.
        _, along_scans = _wanted_in_registers(tile, edges, scanned)
        wishes += [bit for bit in along_scans if bit[0] != first[0]]

    def is_shared(layout: ThreadLayout, lost_bits: int) -> bool:
        spread = _spread_bits(layout)
        return most - spread <= lost_bits or tile.tile.size >> spread <= FEW_ELEMS

    def layout_with(kept: set[Bit]) -> ThreadLayout:
        for bit in wishes:
            if _spread_bits(natural({*kept, bit})) == _spread_bits(natural(kept)):
                kept = {*kept, bit}
        layout = natural(kept)
        # A shorter vector is better than having most threads repeat the others' work.
        while not is_shared(layout, 1) and layout.packed and layout.packed[-1] not in cut:
            layout = ThreadLayout((layout.packed[-1], *layout.threads[:-1]), layout.packed[:-1])
        return layout

    uncut = layout_with(cut)
    is_coalesced = tile.tile.size <= _FEW_IN_ALL or _run_bytes(tile, uncut) <= _MAX_RUN_BYTES
    return uncut if is_coalesced and is_shared(uncut, MAX_LOST_BITS) else layout_with(set())


def _spread_bits(layout: ThreadLayout) -> int:
    return sum(bit is not None for bit in layout.threads)


def _run_bytes(tile: Value, layout: ThreadLayout) -> int:
    """How much of a row a lane holds in one piece, which keeps the lanes' accesses apart."""
    dtype, shape = tile.tile
    if not layout.packed:
        return 0
    axis, _ = layout.packed[0]
    return min([shape[axis], *layout.weights(axis).values()]) * dtype.bits // 8


def _wanted_in_registers(
    tile: Value, edges: Edges, liked: Mapping[Value, Sequence[Bit]]
) -> tuple[set[Bit], list[Bit]]:
    """The tile's bits that some view cuts, and those that become a liked one."""
    shape = tile.tile.shape
    bits = [(axis, at) for axis, size in enumerate(shape) for at in range(trailing_zeros(size))]
    cut: set[Bit] = set()
    wishes: list[Bit] = []
    # With a thread for every bit, one layout shows where each of them goes.
    queue, seen = [(tile, ThreadLayout(tuple(bits)))], {tile}
    for value, layout in queue:
        origins = dict(zip(layout.threads, bits, strict=True))
        wishes += [origins[bit] for bit in liked.get(value, ()) if bit in origins]
        for other, move in edges.get(value, ()):
            moved = move.change(layout)
            if move.must_keep_threads:
                changes = zip(bits, layout.threads, moved.threads, strict=True)
                cut.update(bit for bit, old, new in changes if old and not new)
            if other not in seen and other.layout is None:
                seen.add(other)
                queue.append((other, moved))
    return cut, wishes
