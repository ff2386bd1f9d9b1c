"""Which tile of which sequence a workgroup of the backward pass takes. These run inside a kernel.

Packed sequences number their tiles in slots: sequence s starts at slot `its start // block + s`,
which leaves it enough. The tokens in front of the first sequence and behind the last count as two
more sequences that see nothing, so that they get gradients of zero.
"""

from collections.abc import Callable
from typing import NamedTuple

from rocke.language import functions as rk
from rocke.language.values import Tensor
from rocke.library.attention import order

ROW_BLOCK = 128
"""A sequence's terms are padded to this many queries. Every tile's height divides it."""
OUTER_SEQUENCES = 2


class Side(NamedTuple):
    """The queries or the keys of all sequences."""

    tensor: Tensor
    offsets: Tensor | None
    """None for [batch, heads, sequence, size]."""

    def start(self, sequence: int) -> int:
        assert self.offsets is not None
        tokens = self.tensor.shape[0]
        # In front of the offsets, a read gives zero.
        offset = rk.clip(self.offsets[sequence - 1], 0, tokens).astype("i32")
        return rk.where(sequence > self.offsets.shape[0], tokens, offset)

    def rows(self, tensor: Tensor, sequence: int) -> Callable[[int], Tensor]:
        """Gives the sequence's matrix for each head, of a tensor that is laid out as this side."""
        if self.offsets is None:
            return lambda head: tensor[sequence, head]
        start, stop = self.start(sequence), self.start(sequence + 1)
        return lambda head: tensor[start:stop, head]

    def length(self, sequence: int) -> int:
        return self.rows(self.tensor, sequence)(0).shape[0]

    def seen_length(self, sequence: int) -> int:
        """How many rows the other side meets."""
        if self.offsets is None:
            return self.length(sequence)
        is_real = (sequence > 0) & (sequence < self.offsets.shape[0])
        return rk.where(is_real, self.length(sequence), 0)

    def first_slot(self, sequence: int, block: int) -> int:
        return self.start(sequence) // block + sequence

    def first_block(self, sequence: int) -> tuple[int, int]:
        """The item of the queries' terms in which a sequence lies, and its first block there."""
        if self.offsets is None:
            return sequence, 0
        return 0, self.first_slot(sequence, ROW_BLOCK)

    def tile_in(self, slot: int, block: int) -> tuple[int, int]:
        """The packed sequence and the first row of a slot, which may be past its end."""
        assert self.offsets is not None
        low, high = 0, self.offsets.shape[0]
        while low < high:
            middle = (low + high + 1) // 2
            if self.first_slot(middle, block) <= slot:
                low = middle
            else:
                high = middle - 1
        return low, (slot - self.first_slot(low, block)) * block


def for_each_tile(
    compute: Callable[[int, int, int], None], side: Side, heads: int, block: int,
    section: int | None, workers: int | None, is_last_longest: bool,
) -> None:  # fmt: skip
    """Call `compute` with the sequence, the head and the first row of this workgroup's tiles.

    `section` and `workers` are as for the forward pass. Packed sequences have a workgroup for each
    slot and head.
    """
    if side.offsets is not None:
        work = rk.num_programs(0) - 1 - rk.program_id(0) if is_last_longest else rk.program_id(0)
        sequence, row = side.tile_in(work // heads, block)
        if row < side.length(sequence):
            compute(sequence, work % heads, row)
        return

    batch, _, length, _ = side.tensor.shape
    per_matrix = max(rk.cdiv(length, block), 1)
    tiles = order.Tiles(batch * heads, per_matrix, 1 if section is None else section)

    def run(work: int) -> None:
        if section is None:
            matrix, tile = order.in_turn(work, tiles)
        elif workers is None:
            matrix, tile = order.longest_first(work, tiles)
        else:
            matrix, tile = order.balanced(work, tiles, workers)
        tile = tile if is_last_longest else per_matrix - 1 - tile
        compute(matrix // heads, matrix % heads, tile * block)

    if workers is None:
        run(rk.program_id(0))
    else:
        for work in range(rk.program_id(0), tiles.matrices * per_matrix, workers):
            run(work)
