"""Keeps threads off the bits that slices and joins cut, so that those only rename registers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from rocke.integers import trailing_zeros
from rocke.ir.nodes import Value
from rocke.layout.thread import Bit, ThreadLayout
from rocke.passes.layouts.views import Move

# A lane may hold this many elements of a tile even if other threads then only repeat its work.
FEW_ELEMS = 32
# In a larger tile, lanes that are further apart than this would waste too much of each access.
_FEW_IN_ALL = 1024
_MAX_RUN_BYTES = 64

Edges = Mapping[Value, Sequence[tuple[Value, Move]]]


def reserving(
    tile: Value,
    natural: Callable[[Collection[Bit]], ThreadLayout],
    edges: Edges,
    vectors: Mapping[Value, Sequence[Bit]],
) -> ThreadLayout:
    """A layout for `tile` that also suits the tiles to which it will spread.

    `natural` gives one with some bits in registers. `vectors` has the bits of each wide access.
    """
    cut, in_vectors = _wanted_in_registers(tile, edges, vectors)
    plain, uncut, wide = natural(()), natural(cut), natural(cut | in_vectors)
    spread = sum(bit is not None for bit in uncut.threads)
    is_small = tile.tile.size >> spread <= FEW_ELEMS
    if not (is_small or uncut.copies_mask == plain.copies_mask):
        return plain
    if tile.tile.size > _FEW_IN_ALL and _run_bytes(tile, uncut) > _MAX_RUN_BYTES:
        return plain
    return wide if wide.copies_mask == uncut.copies_mask else uncut


def _run_bytes(tile: Value, layout: ThreadLayout) -> int:
    """How much of a row a lane holds in one piece, which keeps the lanes' accesses apart."""
    dtype, shape = tile.tile
    if not layout.packed:
        return 0
    axis, _ = layout.packed[0]
    return min([shape[axis], *layout.weights(axis).values()]) * dtype.bits // 8


def _wanted_in_registers(
    tile: Value, edges: Edges, vectors: Mapping[Value, Sequence[Bit]]
) -> tuple[set[Bit], set[Bit]]:
    """The tile's bits that some view cuts, and those that become part of some access's vector."""
    shape = tile.tile.shape
    bits = [(axis, at) for axis, size in enumerate(shape) for at in range(trailing_zeros(size))]
    cut: set[Bit] = set()
    in_vectors: set[Bit] = set()
    # With a thread for every bit, one layout shows where each of them goes.
    queue, seen = [(tile, ThreadLayout(tuple(bits)))], {tile}
    for value, layout in queue:
        places = zip(bits, layout.threads, strict=True)
        in_vectors.update(bit for bit, place in places if place in vectors.get(value, ()))
        for other, move in edges.get(value, ()):
            moved = move.change(layout)
            if move.must_keep_threads:
                changes = zip(bits, layout.threads, moved.threads, strict=True)
                cut.update(bit for bit, old, new in changes if old and not new)
            if other not in seen and other.layout is None:
                seen.add(other)
                queue.append((other, moved))
    return cut, in_vectors
