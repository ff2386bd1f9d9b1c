"""Sorts rows, or selects their first keys, by a bitonic network.

A step compares keys in two registers, in two lanes, or through LDS in two waves.
"""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen import lanes, threads
from rocke.codegen.state import State
from rocke.codegen.tiles import node_of
from rocke.codegen.values import Values
from rocke.codegen.views import registers_along
from rocke.dtypes import DType
from rocke.integers import next_power_of_two, trailing_zeros
from rocke.ir.lane import I1, Node
from rocke.ir.scan_ops import Sort
from rocke.passes.layouts.selection import Places, Selection, after_merge, plan_selection

Key = tuple[Node, ...]  # Its words, the highest first.
Runs = list[list[Key]]  # For each row, the keys that this thread holds of one run.


def lower_sort(values: Values, op: Sort) -> None:
    b, tiles = values.b, [*map(values.tile, op.tiles)]
    layout, shape = tiles[0].layout, tiles[0].type.shape
    rows = [
        [tuple(node_of(b, tile.elements[at], DType.U32) for tile in tiles) for _, at in row]
        for row in registers_along(layout, shape, op.axis)
    ]
    if op.first is None:
        by_weight = {weight: at for at, weight in layout.weights(op.axis).items()}
        positions = range(trailing_zeros(next_power_of_two(shape[op.axis])))
        selection = Selection(tuple(by_weight.get(1 << at) for at in positions), merges=())
    else:
        selection = plan_selection(op, layout)
    runs = _Network(values.state, selection, layout.copies_mask, len(tiles)).select(rows)
    places = registers_along(values.layout(op.result), op.result.tile.shape, op.axis)
    keys = {
        at: run[index % len(run)]  # What lies beyond the run is padding.
        for row, run in zip(places, runs, strict=True)
        for index, (_, at) in enumerate(row)
    }
    for word, result in enumerate(op.results):
        values.bind(result, [keys[at][word] for at in range(len(keys))])


class _Network:
    def __init__(self, state: State, selection: Selection, copies: int, words: int) -> None:
        self.state, self.b = state, state.b
        self.places: Places = selection.places
        self.merges = selection.merges
        self.copies = copies
        self.no, self.yes = self.b.bits(0, I1), self.b.bits(1, I1)
        # It fills runs up to a power of two. Wherever it is known to stay, it costs nothing.
        self.last: Key = (self.b.bits(-1),) * words

    def select(self, rows: Runs) -> Runs:
        """The first run of each sorted row."""
        length = 1 << self.places.count(None)
        starts = range(0, len(rows[0]), length)
        padded = [row + [self.last] * (-len(row) % length) for row in rows]
        parts = [[row[start : start + length] for row in padded] for start in starts]
        # Of two runs that are to merge one descends, so that no key need move to meet its partner.
        directions = [*(lanes.is_upper(self.state, 1 << at) for at in self.merges), self.no]
        runs = self._merged_in_registers(parts, directions[0])
        for thread_bit, descends in zip(self.merges, directions[1:], strict=True):
            runs = self._merged_in_threads(runs, thread_bit, descends)
        return runs

    def _merged_in_registers(self, parts: Sequence[Runs], descends: Node) -> Runs:
        if len(parts) == 1:
            return self._sorted(parts[0], descends)
        half = len(parts) // 2
        rising = self._merged_in_registers(parts[:half], self.no)
        falling = self._merged_in_registers(parts[half:], self.yes)
        return self._cleaned(self._smaller(rising, falling), len(self.places), descends)

    def _merged_in_threads(self, runs: Runs, thread_bit: int, descends: Node) -> Runs:
        mask, half = 1 << thread_bit, len(runs[0]) // 2
        kept = sent = runs
        if half:
            is_upper = lanes.is_upper(self.state, mask)
            pairs = [[*zip(run[:half], run[half:], strict=True)] for run in runs]
            kept = [[self.b.select_each(is_upper, high, low) for low, high in row] for row in pairs]
            sent = [[self.b.select_each(is_upper, low, high) for low, high in row] for row in pairs]
        smaller = self._smaller(kept, self._exchanged(sent, mask))
        self.places = after_merge(self.places, thread_bit)
        if not half:
            self.copies |= mask
        return self._cleaned(smaller, len(self.places), descends)

    def _smaller(self, rising: Runs, falling: Runs) -> Runs:
        """The first half of all the keys of two runs. It rises and then falls."""
        return [
            [self._first(*pair, self.no) for pair in zip(*both, strict=True)]
            for both in zip(rising, falling, strict=True)
        ]

    def _sorted(self, runs: Runs, descends: Node) -> Runs:
        for bit in range(len(self.places)):
            # Meeting the mirror image, rather than turning every other part, keeps padding last.
            runs = self._cleaned(self._step(runs, (2 << bit) - 1, descends), bit, descends)
        return runs

    def _cleaned(self, runs: Runs, bits: int, descends: Node) -> Runs:
        """Sort each part of 2**bits keys, which rises and falls once."""
        for bit in reversed(range(bits)):
            runs = self._step(runs, 1 << bit, descends)
        return runs

    def _step(self, runs: Runs, mask: int, descends: Node) -> Runs:
        """Order each two keys whose positions differ by `mask`."""
        crossed = [place for bit, place in enumerate(self.places) if (mask >> bit) & 1]
        in_registers = [bit for bit, place in enumerate(self.places) if place is None]
        register_mask = sum(((mask >> bit) & 1) << at for at, bit in enumerate(in_registers))
        thread_mask = sum(1 << place for place in crossed if place is not None)
        registers = range(len(runs[0]))
        if not thread_mask:
            runs = [list(run) for run in runs]
            for run, low in ((run, low) for run in runs for low in registers):
                if (high := low ^ register_mask) > low:
                    run[low], run[high] = self._ordered(run[low], run[high], descends)
            return runs
        if crossed[-1] is None:
            are_later = [self.yes if at ^ register_mask < at else self.no for at in registers]
        else:
            are_later = [lanes.is_upper(self.state, 1 << crossed[-1])] * len(registers)
        takes_larger = [self.b.integer("xor", descends, is_later) for is_later in are_later]
        return [
            [self._first(run[at], other[at ^ register_mask], takes_larger[at]) for at in registers]
            for run, other in zip(runs, self._exchanged(runs, thread_mask), strict=True)
        ]

    def _exchanged(self, runs: Runs, mask: int) -> Runs:
        words = [word for run in runs for key in run if key != self.last for word in key]
        received = iter(threads.exchange(self.state, words, mask, self.copies))
        return [
            [key if key == self.last else tuple(next(received) for _ in key) for key in run]
            for run in runs
        ]

    def _first(self, x: Key, y: Key, descends: Node) -> Key:
        if len(x) > 1 or self.last in (x, y):
            return self._ordered(x, y, descends)[0]
        smaller, larger = (self.b.integer(name, x[0], y[0]) for name in ("umin", "umax"))
        return (self.b.select(descends, larger, smaller),)

    def _ordered(self, x: Key, y: Key, descends: Node) -> tuple[Key, Key]:
        b = self.b
        if self.last in (x, y):
            rises = self.yes if y == self.last else self.no
        elif len(x) == 1 and descends.constant is not None:
            return self._first(x, y, descends), self._first(x, y, b.integer("xor", descends, 1))
        else:
            rises = self._is_less(x, y)
        stays = b.integer("xor", rises, descends)
        return self.b.select_each(stays, x, y), self.b.select_each(stays, y, x)

    def _is_less(self, x: Key, y: Key) -> Node:
        b = self.b
        if len(x) == 1:
            return b.compare("ult", x[0], y[0])
        if len(x) == 2:
            return b.compare("ult", *(b.bitcast(b.concat(key[::-1]), "i64") for key in (x, y)))
        by_rest = b.all([b.compare("eq", x[0], y[0]), self._is_less(x[1:], y[1:])])
        return b.integer("or", b.compare("ult", x[0], y[0]), by_rest)
