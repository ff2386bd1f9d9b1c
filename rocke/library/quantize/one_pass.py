"""Kernels that quantise whole tiles: fp32 must hold the input, and a tile whole blocks."""

from __future__ import annotations

from typing import Any

import rocke as rk
from rocke.formats.codec import encode
from rocke.jit.internal import serve_any_size
from rocke.library.convert_scales import ScaleStorage, scale_indices
from rocke.library.quantize.tiles import matrix_of, place_of

_BANKS_BYTES = 128
_VECTOR_BYTES = 16


@rk.kernel
def quantize_rows(
    x: rk.Tensor,
    out: rk.Tensor,
    padded: rk.Tensor | None,
    down: int,
    *,
    TILING: rk.Const,
    RULE: rk.Const,
    LAYOUT: rk.Const,
) -> None:
    """`padded` is the buffer of out's scales, if it has padding. The tiles then cover that too."""
    row_axis, rows, width, _ = TILING
    matrix, i, j = place_of(x, row_axis, down)
    origin = i * rows, j * width
    tile = rk.load(matrix_of(x, matrix), origin, (rows, width))
    _store(matrix_of(out, matrix), origin, tile, RULE)
    if padded is not None:
        _pad(matrix_of(padded, matrix), out, origin, tile.shape, LAYOUT)


serve_any_size(quantize_rows, x=0, out=0)


@rk.kernel
def quantize_columns(
    x: rk.Tensor,
    out: rk.Tensor,
    padded: rk.Tensor | None,
    down: int,
    *,
    TILING: rk.Const,
    RULE: rk.Const,
    LAYOUT: rk.Const,
) -> None:
    """The same, where x is contiguous across its blocks. The tile is transposed in LDS."""
    row_axis, rows, width, _ = TILING
    matrix, i, j = place_of(x, row_axis, down)
    origin = i * rows, j * width
    tile = rk.load(matrix_of(x, matrix), origin, (rows, width))
    # A lane takes a run of neighbours along a block, as many as it stores at once. Lanes read the
    # same place of several runs together, so each run starts in other banks.
    run = 32 if out.dtype.bits == 4 else 16
    runs = width // run
    skew = max(_BANKS_BYTES // runs, _VECTOR_BYTES) * 8 // x.dtype.bits
    lds = rk.shared((run, runs, rows + skew), x.dtype)
    rk.store(lds, (0, 0, 0), tile.reshape((rows, runs, run)).transpose((2, 1, 0)))
    rk.barrier()
    # Two runs of 32 at once would take so many registers that few workgroups are resident.
    in_halves = run == 32 and out.format.block_rows == 1 and x.dtype.bits <= 16
    slab = rows // 2 if in_halves else rows

    def store_slab(row: int) -> None:
        part = rk.load(lds, (0, 0, row), (run, runs, slab)).transpose((2, 1, 0))
        _store(
            matrix_of(out, matrix), (i * rows + row, j * width), part.reshape((slab, width)), RULE
        )

    if in_halves:
        for row in range(0, rows, slab):
            store_slab(row)
    else:
        store_slab(0)
    if padded is not None:
        _pad(matrix_of(padded, matrix), out, origin, (rows, width), LAYOUT)


def _store(out: rk.Tensor, origin: tuple[Any, Any], tile: rk.Tile, rule: str) -> None:
    rk.store(out, origin, rk.quantize(tile, out.format, rule=rule, tensor_scale=out.tensor_scale))


def _pad(
    buffer: rk.Tensor, out: Any, origin: tuple[Any, Any], shape: tuple[int, ...], layout: Any
) -> None:
    """Give the code for 1.0 to those scales of a tile that lie beyond the tensor."""
    (top, left), (rows, width), block_k = origin, shape, out.format.block_k
    if top > out.shape[-2] - rows or left > out.shape[-1] - width:
        row = top + rk.arange(rows)[:, None]
        column = left // block_k + rk.arange(width // block_k)[None, :]
        is_padding = (row >= out.shape[-2]) | (column >= rk.cdiv(out.shape[-1], block_k))
        indices = scale_indices(buffer, row, column, ScaleStorage(layout, block_k), False)
        ones = rk.full(is_padding.shape, int(encode(1.0, out.format.scale)), "u8")
        rk.scatter(buffer, indices, ones, mask=is_padding)
