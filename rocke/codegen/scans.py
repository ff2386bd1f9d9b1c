"""Scans and reductions by any associative function.

The bits of the coordinate along the axis are taken from the lowest up, whether they choose a
register, a lane or a wave. Only totals travel, and only those of waves go through LDS.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from rocke.codegen import arithmetic, lanes, threads
from rocke.codegen.padding import is_below
from rocke.codegen.tiles import node_of
from rocke.codegen.values import Values
from rocke.codegen.views import registers_along
from rocke.ir.lane import I1, Node
from rocke.ir.nodes import Op
from rocke.ir.scan_ops import Combining, Fold
from rocke.layout.thread import ThreadLayout

Item = tuple[Node, ...]  # One element of each tile.
LowerOp = Callable[[Values, Op], None]

_COMMUTATIVE = ("add", "mul", "minimum", "maximum", "and", "or", "xor")


class _Level(NamedTuple):
    """Neighbouring bits of the coordinate: a number of registers, or bits of the thread."""

    registers: int = 1
    thread_bits: tuple[int, ...] = ()


class _Totals(NamedTuple):
    """A thread's items, row after row. Each stands for a part of its row."""

    items: list[Item]
    starts: list[int]
    """Where each part starts in thread 0."""
    layout: ThreadLayout
    """Threads whose parts have been combined hold copies."""


class _Prefix(NamedTuple):
    """The combination of what comes before an item. There is no identity to stand for nothing."""

    item: Item
    exists: Node


def lower_combining(values: Values, op: Combining, lower_op: LowerOp) -> None:
    b, tiles = values.b, [*map(values.tile, op.tiles)]
    rows = registers_along(tiles[0].layout, tiles[0].type.shape, op.axis)
    held = [each for row in rows for each in row]
    items = [tuple(node_of(b, t.elements[at], t.type.dtype) for t in tiles) for _, at in held]
    totals = _Totals(items, [start for start, _ in held], tiles[0].layout)
    combiner = _Combiner(values, op, lower_op)
    if isinstance(op, Fold):
        results = combiner.fold(totals)
    else:
        scanned = dict(zip((at for _, at in held), combiner.scan(totals), strict=True))
        results = [scanned[at] for at in range(len(held))]
    for index, result in enumerate(op.results):
        values.bind(result, [item[index] for item in results])
        if result.is_scalar:
            values.make_uniform(result)


def _operations(op: Combining) -> list[str | None]:
    """For each tile, the one operation that the function applies to its two elements, if so."""
    function, count = op.combine, len(op.tiles)
    pairs = zip(function.arguments[:count], function.arguments[count:], strict=False)
    return [
        result.op.name if result.op and {*result.op.operands} == {*pair} else None
        for result, pair in zip(function.yields, pairs, strict=True)
    ]


class _Combiner:
    def __init__(self, values: Values, op: Combining, lower_op: LowerOp) -> None:
        self.values, self.op, self.lower_op = values, op, lower_op
        self.state, self.b = values.state, values.b
        self.scalars = values.scalars(op.scalars)
        self.size = op.tiles[0].tile.shape[op.axis]
        self.extent = op.attrs.get("extent") or self.size
        operations = _operations(op)
        self.commutes = all(name in _COMMUTATIVE for name in operations)
        self.identity: Item | None = None
        if all(name == "add" for name in operations):
            dtypes = (tile.tile.dtype for tile in op.tiles)
            self.identity = tuple(arithmetic.constant(self.b, -0.0, dtype) for dtype in dtypes)

    def fold(self, totals: _Totals) -> list[Item]:
        levels = self._levels(totals.layout)
        if self.commutes:
            held = self.size >> len(totals.layout.weights(self.op.axis))
            levels = [_Level(held), *self._by_kind(sorted(totals.layout.weights(self.op.axis)))]
        for level in levels:
            if not level.thread_bits:
                totals = self._over_registers(totals, level.registers)
            elif self._is_wave_bit(level.thread_bits[0]):
                totals, _ = self._over_waves(totals, level.thread_bits)
            else:
                for at in level.thread_bits:
                    totals, _ = self._over_lanes(totals, at)
        return totals.items

    def scan(self, totals: _Totals) -> list[Item]:
        prefixes = self._prefixes(totals, self._levels(totals.layout))
        return [self._through(*each).item for each in zip(prefixes, totals.items, strict=True)]

    def _is_wave_bit(self, thread_bit: int) -> bool:
        return thread_bit >= self.state.context.lane_bits

    def _by_kind(self, thread_bits: Sequence[int]) -> list[_Level]:
        return [_Level(1, tuple(bits)) for _, bits in groupby(thread_bits, self._is_wave_bit)]

    def _levels(self, layout: ThreadLayout) -> list[_Level]:
        axis = self.op.axis
        by_weight = {weight: at for at, weight in layout.weights(axis).items()}
        period = layout.period(axis)
        weights = (1 << position for position in range(period.bit_length() - 1))
        levels = []
        for in_threads, run in groupby(weights, lambda weight: weight in by_weight):
            if in_threads:
                levels += self._by_kind([by_weight[weight] for weight in run])
            else:
                levels.append(_Level(1 << len([*run])))
        return [*levels, _Level(self.size // period)]

    def _prefixes(self, totals: _Totals, levels: Sequence[_Level]) -> list[_Prefix | None]:
        """Totals go up the levels, and prefixes come back down. What nothing uses is dropped."""
        if not levels:
            return [None] * len(totals.items)
        level, *higher = levels
        own: list[_Prefix | None] = [None] * len(totals.items)
        if not level.thread_bits:
            outer = self._prefixes(self._over_registers(totals, level.registers), higher)
            for at in range(len(own)):
                group, place = divmod(at, level.registers)
                own[at] = (
                    self._through(own[at - 1], totals.items[at - 1]) if place else outer[group]
                )
            return own
        if self._is_wave_bit(level.thread_bits[0]):
            totals, before = self._over_waves(totals, level.thread_bits)
            own = [*before]
        else:
            for at in level.thread_bits:
                totals, before = self._over_lanes(totals, at)
                own = [*map(self._joined, before, own)]
        return [*map(self._joined, self._prefixes(totals, higher), own)]

    def _over_registers(self, totals: _Totals, count: int) -> _Totals:
        items, starts, layout = totals
        combined = items[::count]
        for at, item in enumerate(items):
            if at % count:
                inside = self._is_inside(layout, starts[at])
                combined[at // count] = self._extended(combined[at // count], item, inside)
        return _Totals(combined, starts[::count], layout)

    def _over_lanes(self, totals: _Totals, thread_bit: int) -> tuple[_Totals, list[_Prefix]]:
        """Combine the items of two lanes. The lower one's are prefixes of the upper one's."""
        state, mask = self.state, 1 << thread_bit
        layout, is_upper = _merged(totals.layout, [thread_bit]), lanes.is_upper(state, mask)
        weight, copies = totals.layout.weights(self.op.axis)[thread_bit], totals.layout.copies_mask
        items, prefixes = [], []
        for item, start in zip(totals.items, totals.starts, strict=True):
            inside = self._is_inside(layout, start + weight)
            if lanes.has_only_swap(state, mask):
                lower, upper = zip(*(lanes.swap(state, x, x, mask) for x in item), strict=True)
                other = lower
            else:
                other = tuple(lanes.exchange(state, x, mask, copies) for x in item)
                lower, upper = other, item
                if not (self.commutes and inside.constant):
                    lower = self.b.select_each(is_upper, other, item)
                    upper = self.b.select_each(is_upper, item, other)
            items.append(self._extended(lower, upper, inside))
            prefixes.append(self._prefix(other, is_upper))
        return _Totals(items, totals.starts, layout), prefixes

    def _over_waves(
        self, totals: _Totals, thread_bits: Sequence[int]
    ) -> tuple[_Totals, list[_Prefix]]:
        """Every wave reads the items of all, and combines them in the same order."""
        state, b, width = self.state, self.b, len(self.op.tiles)
        layout, weights = _merged(totals.layout, thread_bits), totals.layout.weights(self.op.axis)
        waves = range(1 << len(thread_bits))
        bits_of = [[at for n, at in enumerate(thread_bits) if (wave >> n) & 1] for wave in waves]
        first = b.integer("and", state.thread, ~sum(1 << at for at in thread_bits))
        holders = [b.add(first, sum(1 << at for at in bits)) for bits in bits_of]
        nodes = [node for item in totals.items for node in item]
        received = threads.of_threads(state, nodes, holders, totals.layout.copies_mask)
        own_wave = b.spread(state.thread, {at: 1 << n for n, at in enumerate(thread_bits)})
        items, prefixes = [], []
        for index, start in enumerate(totals.starts):
            parts = [tuple(each[index * width : (index + 1) * width]) for each in received]
            total = before = parts[0]
            for wave in waves[1:]:
                before = self.b.select_each(b.compare("eq", own_wave, wave), total, before)
                inside = self._is_inside(layout, start + sum(weights[at] for at in bits_of[wave]))
                total = self._extended(total, parts[wave], inside)
            items.append(total)
            prefixes.append(self._prefix(before, b.compare("ne", own_wave, 0)))
        return _Totals(items, totals.starts, layout), prefixes

    def _is_inside(self, layout: ThreadLayout, start: int) -> Node:
        """Whether a part starts in front of the padding."""
        return is_below(self.state, layout, self.op.axis, start, self.extent)

    def _extended(self, total: Item, following: Item, is_inside: Node) -> Item:
        return self.b.select_each(is_inside, self._combine(total, following), total)

    def _prefix(self, item: Item, exists: Node) -> _Prefix:
        if self.identity is None:
            return _Prefix(item, exists)
        return _Prefix(self.b.select_each(exists, item, self.identity), self.b.bits(1, I1))

    def _through(self, prefix: _Prefix | None, item: Item) -> _Prefix:
        """The prefix of what follows `item`."""
        if prefix:
            item = self.b.select_each(prefix.exists, self._combine(prefix.item, item), item)
        return _Prefix(item, self.b.bits(1, I1))

    def _joined(self, first: _Prefix | None, second: _Prefix | None) -> _Prefix | None:
        if not (first and second):
            return first or second
        item = self.b.select_each(second.exists, self._through(first, second.item).item, first.item)
        return _Prefix(item, self.b.integer("or", first.exists, second.exists))

    def _combine(self, earlier: Item, later: Item) -> Item:
        values, function = self.values, self.op.combine
        for value, node in zip(function.arguments, (*earlier, *later, *self.scalars), strict=True):
            values.bind(value, [node])
        for op in function.ops:
            self.lower_op(values, op)
        return tuple(values.scalars(function.yields))


def _merged(layout: ThreadLayout, thread_bits: Sequence[int]) -> ThreadLayout:
    bits = [layout.threads[at] for at in thread_bits]
    return layout.mapped(lambda bit: None if bit in bits else bit)
