"""The backward pass's kernels that have no product.

Each query has two terms, in fp32 of [items, heads, blocks, 2, ROW_BLOCK]. With them, a key's weight
is `2 ** (its score * log2(e) + LEVEL)`, and its score's gradient `weight * (d_out . value - MEAN)`.
"""

import math

from rocke.dtypes import DType
from rocke.jit.kernel import kernel
from rocke.language import functions as rk, memory
from rocke.language.values import Tensor, Tile
from rocke.library.attention.backward_places import ROW_BLOCK, Side

LEVEL, MEAN = 0, 1
_MAX_LSE = 2.0**17  # From here on, the last bit of an fp32 changes a weight by more than 1%.


def headroom(dtype: DType) -> int:
    """LEVEL makes weights larger by 2 to this power, so that small ones survive in `dtype`.

    MEAN is smaller by as much.
    """
    return 14 if dtype.largest < 2**16 else 0


@kernel
def row_terms(
    out: Tensor, lse: Tensor, d_out: Tensor, d_lse: Tensor | None, sinks: Tensor | None,
    q_offsets: Tensor | None, terms: Tensor, sink_parts: Tensor | None, copy: Tensor | None,
    DV: rk.Const,
) -> None:  # fmt: skip
    """Write the terms, any `copy` of d_out, and each block's part of its sink's gradient.

    `sink_parts` is [heads, items * blocks].
    """
    side, heads = Side(out, q_offsets), out.shape[1]

    def compute(head: int, slot: int) -> None:
        item, block = slot // terms.shape[2], slot % terms.shape[2]
        if q_offsets is None:
            sequence, top = item, block * ROW_BLOCK
        else:
            sequence, top = side.tile_in(slot, ROW_BLOCK)

        def own(tensor: Tensor) -> Tensor:
            return side.rows(tensor, sequence)(head)

        gradient = memory.load(own(d_out), (top, 0), (ROW_BLOCK, DV))
        if copy is not None:
            memory.store(own(copy), (top, 0), gradient)
        result = memory.load(own(out), (top, 0), (ROW_BLOCK, DV))
        mean = rk.sum(gradient.astype("fp32") * result.astype("fp32"), 1)
        if d_lse is not None:
            mean -= memory.load(own(d_lse), top, ROW_BLOCK).astype("fp32")
        level = memory.load(own(lse), top, ROW_BLOCK)
        is_idle = (top + rk.arange(ROW_BLOCK) >= side.seen_length(sequence)) | (level == -math.inf)
        is_too_coarse = rk.abs(level) >= _MAX_LSE
        if sinks is not None and sink_parts is not None:
            sink = sinks[head].astype("fp32")
            is_too_coarse &= level != sink
            part = rk.where(is_idle, 0, rk.where(level == sink, 1, rk.exp(sink - level)) * mean)
            memory.store(sink_parts, (head, slot), -rk.sum(part, keepdims=True))
        level = rk.where(is_too_coarse, math.nan, headroom(out.dtype) - level * math.log2(math.e))
        mean = mean * 2.0 ** -headroom(out.dtype)
        memory.store(terms, (item, head, block, LEVEL, 0), rk.where(is_idle, -math.inf, level))
        memory.store(terms, (item, head, block, MEAN, 0), rk.where(is_idle, 0, mean))

    total = terms.shape[0] * heads * terms.shape[2]
    for work in range(rk.program_id(0), total, rk.num_programs(0)):
        compute(work % heads, work // heads)


def load_term(
    terms: Tensor, first: tuple[int, int], head: int, row: int, shape: tuple[int, ...], term: int
) -> Tile:
    """One term of some rows of a sequence, whose item and first block these are."""
    item, block = first
    origin = item, head, block + row // ROW_BLOCK, term, row % ROW_BLOCK
    return memory.load(terms, origin, shape)


@kernel
def sink_gradients(sink_parts: Tensor, d_sinks: Tensor, WIDTH: rk.Const = 1024) -> None:
    head, total = rk.program_id(0), rk.zeros(WIDTH)
    for first in range(0, sink_parts.shape[1], WIDTH):
        total += memory.load(sink_parts, (head, first), WIDTH)
    memory.store(d_sinks, head, rk.sum(total, keepdims=True).astype(d_sinks.dtype))


@kernel
def add_shares(
    k_shares: Tensor, v_shares: Tensor, dk: Tensor, dv: Tensor,
    BN: rk.Const, DK: rk.Const, DV: rk.Const,
) -> None:  # fmt: skip
    """Add up the fp32 gradients of workgroups that shared a group's heads, in their order."""
    heads, is_packed = dk.shape[1], dk.ndim == 3
    per_matrix = max(rk.cdiv(dk.shape[0 if is_packed else 2], BN), 1)
    matrix, row = rk.program_id(0) // per_matrix, rk.program_id(0) % per_matrix * BN
    item, head, count = matrix // heads, matrix % heads, k_shares.shape[1] // heads

    def own(tensor: Tensor, head: int) -> Tensor:
        return tensor[:, head] if is_packed else tensor[item, head]

    for shares, gradient, size in ((k_shares, dk, DK), (v_shares, dv, DV)):
        total = rk.zeros((BN, size))
        for share in range(head * count, (head + 1) * count):
            total += memory.load(own(shares, share), (row, 0), (BN, size))
        memory.store(own(gradient, head), (row, 0), total.astype(gradient.dtype))
