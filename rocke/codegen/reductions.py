"""Sums, maxima and minima along an axis: in each lane, then across lanes, then across waves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce as fold

from rocke.codegen import lanes, views
from rocke.codegen.arithmetic import apply
from rocke.codegen.backends.nvidia import pair_arithmetic
from rocke.codegen.casts import narrow, widen
from rocke.codegen.lds import convert
from rocke.codegen.state import State
from rocke.codegen.tiles import Element, LaneTile, pack, unpack
from rocke.dtypes import DType
from rocke.ir.lane import Node
from rocke.ir.types import TileType
from rocke.layout.thread import ThreadLayout

_COMBINE = {"sum": "add", "max": "maximum", "min": "minimum"}


def reduce(state: State, tile: LaneTile, kind: str, axis: int) -> list[Element]:
    """Reduce a tile along `axis`.

    Every thread that shared a row ends with the same bits, since each step commutes.
    """
    dtype, shape = tile.type
    thread_bits = tile.layout.weights(axis)
    masks = [1 << bit for bit in thread_bits if bit < state.context.lane_bits]
    wave_bits = [bit for bit in thread_bits if bit >= state.context.lane_bits]

    def combine(x: Node, y: Node) -> Node:
        return apply(state, _COMBINE[kind], dtype, [x, y], {})

    totals = [_in_lane(state, row, kind, dtype) for row in views.rows_along(tile, axis)]
    totals = _across_lanes(state, totals, combine, masks, tile.layout.copies_mask)
    elements = [narrow(state, [total], dtype)[0] for total in totals]
    if not wave_bits:
        return elements
    # Each wave's totals are one slice of a short axis, of which every thread then takes all.
    copied = [None if at in thread_bits else bit for at, bit in enumerate(tile.layout.threads)]
    by_wave = list(copied)
    for position, at in enumerate(wave_bits):
        by_wave[at] = axis, position
    type = TileType(dtype, (*shape[:axis], 1 << len(wave_bits), *shape[axis + 1 :]))
    partial_totals = LaneTile(type, ThreadLayout(tuple(by_wave)), elements)
    return reduce(state, convert(state, partial_totals, ThreadLayout(tuple(copied))), kind, axis)


def sum_parts(state: State, tile: LaneTile, thread_bits: Sequence[int]) -> list[Element]:
    """Sum over some bits of the thread's number, as over a new first axis."""
    threads = list(tile.layout.mapped(lambda bit: (bit[0] + 1, bit[1])).threads)
    for position, at in enumerate(thread_bits):
        threads[at] = 0, position
    type = TileType(tile.type.dtype, (1 << len(thread_bits), *tile.type.shape))
    return reduce(state, LaneTile(type, ThreadLayout(tuple(threads)), tile.elements), "sum", 0)


def _across_lanes(
    state: State,
    totals: list[Node],
    combine: Callable[[Node, Node], Node],
    masks: Sequence[int],
    copies: int,
) -> list[Node]:
    """Combine the totals of lanes that differ by each mask in turn. Every way has the same tree.

    Lanes that differ only in the bits of `copies` hold the same totals.
    """
    if not masks:
        return totals
    mask, *later = masks
    ends_in_one_value = ~(copies | sum(masks)) & (state.target.wave_size - 1) == 0
    if ends_in_one_value and all(lanes.has_carry(state, each) for each in masks):
        for each in masks:
            totals = [combine(total, lanes.carry(state, total, each)) for total in totals]
        return [lanes.of_last_lane(state, total) for total in totals]
    if lanes.has_only_swap(state, mask) and len(totals) % 2 == 0:
        # Each of the two lanes finishes half of the rows, and they share the results at the end.
        pairs = zip(totals[::2], totals[1::2], strict=True)
        halves = [combine(*lanes.swap(state, first, second, mask)) for first, second in pairs]
        halves = _across_lanes(state, halves, combine, later, copies)
        return [total for half in halves for total in lanes.swap(state, half, half, mask)]
    totals = [combine(*lanes.both(state, total, mask, copies)) for total in totals]
    return _across_lanes(state, totals, combine, later, copies | mask)


def _in_lane(state: State, row: Sequence[Element], kind: str, dtype: DType) -> Node:
    """Reduce the elements of a row that one thread holds."""
    b = state.b

    def combine(x: Node, y: Node) -> Node:
        return apply(state, _COMBINE[kind], dtype, [x, y], {})

    def pairs() -> list[Node]:
        return [pack(b, row[at : at + 2], dtype) for at in range(0, len(row), 2)]

    features = state.target.features
    paired = dtype is DType.FP32 and "packed_fp32" in features and len(row) % 4 == 0
    if kind == "sum" and paired:
        total = fold(combine, pairs())
        return combine(b.slice(total, 0), b.slice(total, 1))
    has_halves = dtype.is_float and dtype.bits == 16 and "packed_halves" in features
    if kind == "max" and has_halves and len(row) % 4 == 0:
        row = unpack(fold(partial(pair_arithmetic, b, "max.NaN", dtype), pairs()), 2)
    values = [widen(b, element, dtype) for element in row]
    if kind == "sum" or not dtype.is_float or "nan_maximum" in features or len(values) < 3:
        return fold(combine, values)
    # The plain instruction skips NaN. A sum of squares is NaN exactly when one of the values is.
    extreme = fold(lambda x, y: b.real(f"{kind}num", x, y), values)
    first, *others = pairs() if paired else values
    squares = fold(lambda sum, x: b.real("fma", x, x, sum), others, b.real("fmul", first, first))
    has_nan = b.compare("uno", b.slice(squares, 0), b.slice(squares, squares.type.length - 1))
    return b.select(has_nan, float("nan"), extreme)
