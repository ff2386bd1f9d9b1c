"""Layouts, and a way to order instructions, for all of the ladder's kernels."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.constexpr_function
def _marker(order):
    return f"; order {order}"


@gluon.jit
def in_order(order: gl.constexpr):
    """Put the instructions since the last call in an order such as "MRMRMMG"; see ordering.py."""
    gl.inline_asm_elementwise(_marker(order), "=s", [], gl.int32, is_pure=False, pack=1)


@gluon.constexpr_function
def copy_layout(shared, waves, lane_elems):
    """The layout in which lanes write consecutive vectors of a padded layout."""
    bases = [list(basis) for basis in shared.offset_bases]
    lanes_from = lane_elems.bit_length() - 1
    waves_from = lanes_from + 6
    rest_from = waves_from + waves.bit_length() - 1
    return gl.DistributedLinearLayout(
        reg_bases=bases[:lanes_from] + bases[rest_from:],
        lane_bases=bases[lanes_from:waves_from],
        warp_bases=bases[waves_from:rest_from],
        block_bases=[],
        shape=list(shared.shape),
    )


@gluon.jit
def tile_offsets(pitch, ROWS: gl.constexpr, COLUMNS: gl.constexpr, layout: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    columns = gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))
    return rows[:, None] * pitch + columns[None, :]


@gluon.jit
def store_tile(out, pitch, tile):
    offsets = tile_offsets(pitch, tile.shape[0], tile.shape[1], tile.type.layout)
    gl.amd.cdna3.buffer_store(tile.to(out.dtype.element_ty), out, offsets)


@gluon.jit
def replaced(items, index: gl.constexpr, item):
    return items[:index] + (item,) + items[index + 1 :]  # noqa: RUF005 - Triton has no starring
